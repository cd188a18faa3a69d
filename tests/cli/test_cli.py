import inspect
import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
from click.testing import CliRunner
from support.files import STORED
from support.toy import write_lines

import cfl
from cfl.cli.main import COMMANDS, main

V1 = STORED / "v1"


def test_help_loads_no_heavy_library():
    heavy = {"torch", "numpy", "pyarrow", "pydantic"}
    code = f"import sys, cfl.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def help_groups(run, command):
    """The first word of each entry in a command's help, by its heading."""
    groups = re.findall(r"(?m)^(\S.*):\n((?: .*\n)+)", run(command, "--help").stdout)
    return {heading: re.findall(r"(?m)^  (?:-h, )?(\S+)", entries) for heading, entries in groups}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_every_option_exactly_once(run, command):
    shown = [word for words in help_groups(run, command).values() for word in words]
    parameters = main.commands[command].params
    expected = [p.opts[0] if p.param_type_name == "option" else p.metavar for p in parameters]
    assert sorted(shown) == sorted([*expected, "--help"])
    settings = {setting.name for setting in fields(COMMANDS[command][1])}
    python_only = {"feedback"} if command == "bandit" else set()
    assert settings - {parameter.name for parameter in parameters} == python_only


@pytest.mark.parametrize("command", COMMANDS)
def test_help_starts_with_a_few_options_and_all_that_are_required(run, command):
    groups = help_groups(run, command)
    heading, everyday = next(iter(groups.items()))
    assert heading == "Everyday options"
    assert max(map(len, groups.values())) <= 12
    assert "Other options" not in groups
    required = [p for p in main.commands[command].params if p.required]
    assert all(p.opts[0] in everyday or p.metavar in everyday for p in required)


def test_an_option_has_its_own_heading_unless_the_command_needs_it_every_day(run):
    learn, fit_dm = help_groups(run, "learn"), help_groups(run, "fit-dm")
    assert learn["Reward model"] == ["--dm", "--encoder"]
    assert "--encoder" in fit_dm["Everyday options"]
    assert {"--seed", "--cache"} <= set(learn["Running"])


@pytest.mark.parametrize(
    "words",
    [["--steps", "1", "--steps", "2"], ["--steps=1", "--steps=1"], ["--refit", "--no-refit"]],
)
def test_a_repeated_option_is_a_wrong_command_line(run, words):
    flag = words[0].partition("=")[0]
    assert run("learn", "log", *words, out="model", fails=f"{flag} is repeated").exit_code == 2


def test_only_the_commands_with_a_verdict_take_exit_code(run):
    takers = {name for name in COMMANDS if "--exit-code" in run(name, "--help").stdout}
    assert takers == {"learn", "evaluate"}


def test_the_exit_status_tells_the_verdict_only_when_asked(run, logs):
    words = ["evaluate", str(logs["deterministic"]), "--policy", str(logs["deterministic"])]
    assert "Verdict: cannot tell" in run(*words).stdout
    assert CliRunner().invoke(main, [*words, "--exit-code"]).exit_code == 3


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


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "\\x1b[2J\n"), (False, "\x1b[2J\n")])
def test_translations_are_escaped_only_for_a_terminal(run, monkeypatch, capsys, is_terminal, shown):
    lists = write_lines(Path("lists"), ["0 ||| \x1b[2J ||| f= 1 ||| 0"])
    cfl.log(cfl.LogSettings(source=["a"], nbest=lists, out="log"))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    main(["translate", "--policy", "log", "--nbest", "log"], standalone_mode=False)
    assert capsys.readouterr().out == shown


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
