"""Carrying out a design: every run with every seed, scored against its logging policy."""

import json
from dataclasses import replace

from cfl.evaluation.calibration import calibration_of
from cfl.experiments.design import Design, Run
from cfl.experiments.outcomes import TestSet, changes, outcome_of
from cfl.experiments.trials import Trials
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log
from cfl.reports.experiment_table import Outcome, Report
from cfl.rewards.registry import load_reward_model
from cfl.runtime.progress import tracked


def carry_out(design: Design, trials: dict[str, Trials], split: str) -> Report:
    scored = [split, *["old"] * ("old" in design.splits)]
    outcomes: list[Outcome] = []
    calibrations, examples, compared = {}, [], None
    for policy, trial in trials.items():
        tests = [TestSet(Corpus(**trial.texts(name)), trial.outputs(None, name)) for name in scored]
        outcomes.append(outcome_of(policy, "logging", "logging policy", tests))
        runs = [run for run in design.runs if run.policy == policy]
        for run in tracked(runs, "experiment", len(runs), "learner"):
            outcomes += _outcomes(trial, run, dict(zip(scored, tests, strict=True)))
            if not _is_largest(run, design):
                continue
            label = f"{policy}, {run.mode}" if len(trials) > 1 else run.mode
            if run.kind == "offline" and label not in calibrations and not run.responses:
                calibrations[label] = _calibration(trial, run, run.seeds[0])
            if compared is None and design.featured in (None, run.learner):
                outputs = trial.outputs(trial.model(run, run.seeds[0]), split)
                compared, examples = run.learner, changes(tests[0], outputs)
    return Report(
        design.title,
        split,
        len(tests[0].sources),
        tests[0].bleu.metric.signature,
        outcomes,
        calibrations,
        compared or "",
        examples,
    )


def _outcomes(trial: Trials, run: Run, tests: dict[str, TestSet]) -> list[Outcome]:
    """One for each seed. `tests` holds the scored split first."""
    outcomes, written, scored = [], [], list(tests.values())
    for seed in run.seeds:
        model = trial.model(run, seed)
        outputs, seconds = [trial.outputs(model, name) for name in tests], [model.seconds]
        if run.kind == "offline":
            seconds.append(trial.logged(run, seed)[1].seconds)
        written.append(outputs[0])
        outcomes.append(
            outcome_of(
                run.policy,
                run.kind,
                run.learner,
                scored,
                outputs,
                model.path,
                mode=run.mode,
                seed=seed,
                budget=run.ratings,
                seconds=None if None in seconds else sum(filter(None, seconds)),
            )
        )
    interval = scored[0].bleu.interval(written)
    return [replace(outcome, gain_interval=interval) for outcome in outcomes]


def _is_largest(run: Run, design: Design) -> bool:
    return run.ratings == max(
        (r.ratings for r in design.runs if r.kind == run.kind), key=lambda n: n or 0
    )


def _calibration(trial: Trials, run: Run, seed: int) -> list[tuple[float, float]]:
    written, dm = trial.logged(run, seed)
    stored = trial.steps.file(
        f"calibration of {dm.path.name}",
        lambda: json.dumps(calibration_of(Log(written.path), load_reward_model(dm.path))).encode(),
        of=dm,
    )
    return json.loads(stored.read_bytes())
