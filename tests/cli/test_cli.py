import inspect
import json
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
from support.files import STORED
from support.toy import write_lines

import cfl
from cfl.cli.main import COMMANDS
from cfl.reports.terminal import render

V1 = STORED / "v1"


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
    assert render([escape], as_json=False, to_terminal=True) == "\\x1b[2Jgone\n"
    assert render([escape], as_json=False, to_terminal=False) == escape + "\n"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: cfl.learn("log"), "settings must be a cfl.LearnSettings"),
        (lambda: cfl.log(cfl.DemoSettings()), "settings must be a cfl.LogSettings"),
        (lambda: cfl.LearnSettings(logs=5, out="model"), "logs must be a path"),
        (lambda: cfl.LogSettings(source=b"file", out="log"), "--source must be a path"),
        (lambda: cfl.LogSettings(policy=len, out="log"), "must be a path or a cfl.Decoder"),
        (lambda: cfl.LogSettings(seed=True, out="log"), "--seed must be a whole number"),
        (lambda: cfl.BanditSettings(feedback="bleu", out="model"), "must be a cfl.Reward"),
        (lambda: cfl.load_policy(None), "name must be a path"),
        (lambda: cfl.load_reward_model(5), "location must be a path"),
        (lambda: cfl.LearnSettings(logs="a", dm=5, out="b"), "must be a path or a cfl.Reward"),
        (lambda: cfl.load_policy(V1 / "gru").best(["a"]), "list of cfl.Input"),
        (lambda: cfl.load_policy(V1 / "gibbs").best(["a"]), "list of cfl.Input"),
        (lambda: cfl.load_policy(V1 / "gru").log_prob([], ["a"]), "list of cfl.Output"),
        (lambda: cfl.load_policy(V1 / "gru", "gpu"), "device must be one of"),
        (lambda: cfl.load_reward_model(V1 / "dm")(["a"], ["b"]), "list of cfl.Input"),
        (lambda: cfl.Server({}), "settings must be a cfl.ServeSettings"),
        (lambda: cfl.Server(cfl.ServeSettings()).respond(5), "source must be text"),
        (lambda: cfl.Server(cfl.ServeSettings()).respond("x", ["y"]), "list of cfl.Candidate"),
    ],
)
def test_a_wrong_type_is_a_cfl_error(call, cause):
    with pytest.raises(cfl.CflError, match=cause):
        call()


def test_numpys_numbers_and_any_path_are_taken():
    class Where:
        def __fspath__(self):
            return "log"

    settings = cfl.LearnSettings(logs=Where(), out=Path("m"), steps=np.int64(3), kl=np.float32(1))
    assert [settings.as_json()[name] for name in ("logs", "steps", "kl")] == [["log"], 3, 1]


@pytest.mark.parametrize("name", cfl.__all__)
def test_type_hints_resolve(name):
    value = getattr(cfl, name)
    methods = [member for _, member in inspect.getmembers(value, inspect.isfunction)]
    for annotated in [value, *methods]:
        assert set(inspect.get_annotations(annotated)) <= set(get_type_hints(annotated))
