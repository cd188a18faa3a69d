"""Carrying out a design: every run with every seed, scored against its logging policy."""

import json

from cfl.evaluation.calibration import calibration_of
from cfl.experiments.design import Design, Run
from cfl.experiments.outcomes import TestSet, changes, outcome_of
from cfl.experiments.trials import Trials
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log
from cfl.reports.results import Outcome, Report
from cfl.rewards.registry import load_reward_model
from cfl.runtime.progress import tracked


def carry_out(design: Design, trials: dict[str, Trials], split: str) -> Report:
    scored = [split, *["old"] * ("old" in design.splits)]
    outcomes: list[Outcome] = []
    calibrations, examples, compared = {}, [], None
    for policy, trial in trials.items():
        tests = [TestSet(Corpus(**trial.texts(name)), trial.outputs(None, name)) for name in scored]
        outcomes.append(outcome_of(policy, "logging", "logging policy", tests))
        work = [(run, seed) for run in design.runs if run.policy == policy for seed in run.seeds]
        for run, seed in tracked(work, "experiment", len(work), "run"):
            model = trial.model(run, seed)
            outputs = [trial.outputs(model, name) for name in scored]
            seconds = [model.seconds]
            if run.kind == "offline":
                seconds.append(trial.logged(run, seed)[1].seconds)
                label = f"{policy}, {run.mode}" if len(trials) > 1 else run.mode
                if label not in calibrations and _is_largest(run, design) and not run.responses:
                    calibrations[label] = _calibration(trial, run, seed)
            outcomes.append(
                outcome_of(
                    policy,
                    run.kind,
                    run.learner,
                    tests,
                    outputs,
                    model.path,
                    mode=run.mode,
                    seed=seed,
                    budget=run.ratings,
                    seconds=None if None in seconds else sum(filter(None, seconds)),
                )
            )
            if (
                compared is None
                and _is_largest(run, design)
                and design.featured in (None, run.learner)
            ):
                compared, examples = run.learner, changes(tests[0], outputs[0])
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
