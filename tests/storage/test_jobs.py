"""No finished work is lost or done twice, and a job knows its inputs by their content."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
from support.toy import write_lines

import cfl
from cfl.feedback import simulated_log
from cfl.learners.adam import Adam
from cfl.storage.folder import Folder


class Picky:
    """A decoder that gives one source a score that cfl refuses."""

    def __init__(self):
        self.asked = []

    def candidates(self, inputs):
        self.asked += [item.text for item in inputs]
        return [[cfl.Candidate("y", float("nan" if i.text == "bad" else 0))] for i in inputs]


def test_a_log_that_fails_late_goes_on_once_its_input_is_mended(tmp_path):
    lines, decoder = [*map(str, range(7)), "bad", "8", "9"], Picky()

    def log():
        source = write_lines(tmp_path / "source", lines)
        options = {"alpha": 1, "shard_rows": 3, "out": tmp_path / "log"}
        cfl.log(cfl.LogSettings(policy=decoder, source=source, **options))

    with pytest.raises(cfl.CflError, match="not a finite number"):
        log()
    lines[1], lines[7], decoder.asked = "changed", "7", []
    log()
    assert decoder.asked == ["0", "changed", "2", "6", "7", "8", "9"]
    assert pd.read_parquet(tmp_path / "log")["x"].tolist() == lines


def test_a_mended_log_that_is_shorter_keeps_no_stale_shard(tmp_path):
    options = {"policy": Picky(), "alpha": 1, "shard_rows": 1, "out": tmp_path / "log"}
    with pytest.raises(cfl.CflError):
        cfl.log(cfl.LogSettings(source=write_lines(tmp_path / "a", ["1", "2", "bad"]), **options))
    with pytest.raises(cfl.CflError, match="unfinished run"):
        cfl.bandit(cfl.BanditSettings(source=tmp_path / "a", feedback=min, out=options["out"]))
    cfl.log(cfl.LogSettings(source=write_lines(tmp_path / "a", ["1"]), **options))
    assert pd.read_parquet(tmp_path / "log")["x"].tolist() == ["1"]


@pytest.mark.parametrize("kind", ["gru", "t5"])
def test_a_killed_log_refuses_a_policy_whose_weights_changed(
    run, tiny_models, letters, monkeypatch, kind
):
    shutil.copytree(tiny_models[kind], "policy")
    options = {"policy": "policy", **letters, "max_length": 2, "engine": "torch"}
    with monkeypatch.context() as patch:
        patch.setattr(
            simulated_log, "write_shard", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        run("log", **options, out="log", fails="Aborted")
    policy = cfl.load_policy("policy", "cpu")
    with torch.no_grad():
        next(policy.decoder.network.module.parameters()).add_(1)
    policy.save(
        Folder("policy")
    ) if kind == "gru" else policy.decoder.network.module.save_pretrained("policy")
    run("log", **options, out="log", fails="other settings or inputs")
    # Fresh copies of the first files have other dates, and the same content.
    shutil.copytree(tiny_models[kind], "policy", copy_function=shutil.copy, dirs_exist_ok=True)
    run("log", **options, out="log")


@pytest.mark.parametrize("command", ["log", "fit-dm", "learn", "bandit", "train"])
def test_a_finished_command_says_so_and_gives_its_result_again(
    run, toy, logs, reward_models, command
):
    words, options = {
        "log": ([], toy.test),
        "fit-dm": ([logs["stochastic"]], {"trees": 10}),
        "learn": ([logs["stochastic"]], {"dm": reward_models["stochastic"], "steps": 2}),
    }.get(command, ([], {**toy.test, "steps": 2}))
    first = run(command, *words, "--json", **options, out="out")
    written = {file: file.stat().st_mtime_ns for file in Path("out").rglob("*")}
    again = run(command, *words, "--json", **options, out="out")
    assert (again.stdout, "nothing to do" in again.stderr) == (first.stdout, True)
    assert {file: file.stat().st_mtime_ns for file in Path("out").rglob("*")} == written
    run(command, *words, **options, seed=1, out="out", fails="already holds files")


def test_a_finished_command_is_not_taken_for_one_with_other_content(run, logs, reward_models):
    shutil.copytree(reward_models["stochastic"], "dm")
    run("learn", logs["stochastic"], dm="dm", steps=1, out="model")
    shutil.copytree(reward_models["deterministic"], "dm", dirs_exist_ok=True)
    run("learn", logs["stochastic"], dm="dm", steps=1, out="model", fails="already holds files")


def test_a_python_object_may_have_changed_so_its_job_is_never_called_done(tmp_path):
    source = write_lines(tmp_path / "source", ["a"])
    settings = cfl.LogSettings(policy=Picky(), source=source, out=tmp_path / "log")
    cfl.log(settings)
    with pytest.raises(cfl.CflError, match="already holds files"):
        cfl.log(settings)


class Users:
    """Rates outputs, but fails once, at the request with this number."""

    def __init__(self, fails_at=None, error=KeyboardInterrupt):
        self.rated, self.requests, self.fails_at, self.error = [], 0, fails_at, error

    def __call__(self, inputs, outputs):
        self.requests += 1
        if self.requests == self.fails_at:
            raise self.error
        self.rated += [(item.text, text) for item, text in zip(inputs, outputs, strict=True)]
        return [text.count("good") / len(text.split()) for text in outputs]


def bandit(toy, users, out, **options):
    files = {"source": toy.train["source"], "nbest": toy.train["nbest"]}
    return cfl.bandit(cfl.BanditSettings(**files, feedback=users, budget=500, out=out, **options))


@pytest.mark.parametrize("error", [KeyboardInterrupt, cfl.CflError])
@pytest.mark.parametrize("seconds", [0, 1e6])
def test_a_rating_that_was_paid_for_is_never_asked_for_again(toy, tmp_path, seconds, error):
    unbroken, users = Users(), Users(12, error)
    whole = bandit(toy, unbroken, tmp_path / "whole")
    with pytest.raises(error):
        bandit(toy, users, tmp_path / "broken", checkpoint_seconds=seconds)
    resumed = bandit(toy, users, tmp_path / "broken", checkpoint_seconds=seconds)
    assert users.rated == unbroken.rated
    assert vars(resumed) == vars(whole) | {"out": resumed.out}
    kept = map(json.loads, (tmp_path / "broken/ratings.jsonl").read_text().splitlines())
    assert [(row["x"], row["y"]) for row in kept] == users.rated


def test_the_budget_holds_when_the_mended_run_asks_for_other_outputs(toy, tmp_path):
    users = Users(12, cfl.CflError)
    with pytest.raises(cfl.CflError):
        bandit(toy, users, tmp_path, held_out=0)
    assert bandit(toy, users, tmp_path, held_out=0, seed=1).ratings == len(users.rated) == 500
    assert max(Counter(users.rated).values()) == 1


def test_a_checkpoint_outlives_a_users_mistake(run, logs, reward_models, monkeypatch):
    steps, step = [], Adam.step

    def fail_at_the_third(*arguments):
        steps.append(1)
        if len(steps) == 3:
            raise cfl.CflError("a fault that the user then mends")
        step(*arguments)

    words = ["learn", logs["stochastic"], "--published"]
    options = {"dm": reward_models["stochastic"], "steps": 4, "checkpoint_seconds": 0}
    monkeypatch.setattr(Adam, "step", fail_at_the_third)
    run(*words, **options, out="model", fails="then mends")
    run(*words, **options, out="model")
    # Only the step that failed is taken twice.
    assert len(steps) == 5
