import json
import subprocess
import sys
from pathlib import Path

import pytest
from toy import write_lines

import cfl
from cfl.cli.main import COMMANDS
from cfl.cli.render import render


def test_help_loads_no_heavy_library():
    code = "import sys, cfl.cli.main; print({'torch', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run, command):
    assert "--json" in run(command, "--help").stdout


def test_every_exported_name_resolves():
    assert all(getattr(cfl, name).__name__ == name for name in cfl.__all__)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"estimator": "snips"}, "--estimator must be one of"),
        ({"steps": 0}, "--steps must be at least 1"),
        ({"steps": 1.5}, "--steps must be a whole number"),
        ({"logs": []}, "logs is required"),
    ],
)
def test_settings_are_checked_from_python_too(options, cause):
    with pytest.raises(cfl.CflError, match=cause):
        cfl.LearnSettings(**{"logs": "log", "out": "model"} | options)


def test_compare_prints_scores_signatures_and_p_values(run, toy, logs):
    policies = [logs["deterministic"], logs["stochastic"], toy.test["reference"]]
    words = [word for policy in policies for word in ("--policy", policy)]
    report = json.loads(run("compare", *words, "--json", **toy.test, trials=999).stdout)
    first, same, perfect = (system["bleu"] for system in report["systems"])
    assert same == {"value": first["value"], "gain": 0, "p_value": 1}
    assert (perfect["value"], perfect["p_value"]) == pytest.approx((100, 0.001))
    assert "tok:13a" in run("compare", *words, **toy.test, trials=9).stdout


def test_users_text_cannot_drive_the_terminal(run):
    escape = "\x1b[2Jgone"
    lists = write_lines(Path("lists"), [f"{escape} ||| a ||| f= 1 ||| 0"])
    assert "\x1b" not in run("log", nbest=lists, out="log", fails="gone").stderr
    assert render("translate", [escape], as_json=False, to_terminal=True) == "\\x1b[2Jgone\n"
    assert render("translate", [escape], as_json=False, to_terminal=False) == escape + "\n"
