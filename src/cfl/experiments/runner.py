"""Carrying out a design: every run with every seed, scored against its logging policy."""

import json
from dataclasses import replace

from cfl.evaluation.reward_checks.calibration import calibration_points
from cfl.experiments.design import Design, Run
from cfl.experiments.outcomes import ScoredSplit, changed_outputs, model_outcome
from cfl.experiments.policy_runs import PolicyRuns
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log
from cfl.reports.experiment_table import ExperimentReport, RunOutcome
from cfl.rewards.registry import load_reward_model
from cfl.runtime.progress import tracked


def run_design(design: Design, policies: dict[str, PolicyRuns], split: str) -> ExperimentReport:
    """Do all of a design's runs, and score them on this split and on any old domain."""
    outcomes, calibrations, examples, compared = [], {}, [], ""
    for policy, runs in policies.items():
        test = _scored_split(runs, split)
        old = _scored_split(runs, "old") if "old" in design.splits else None
        bleu, old_bleu = test.bleu.first.value, old.bleu.first.value if old else None
        outcomes.append(RunOutcome(policy, "logging", "logging policy", bleu, old_bleu=old_bleu))
        planned = [run for run in design.runs if run.policy == policy]
        for run in tracked(planned, "experiment", len(planned), "learner"):
            outcomes += _outcomes_by_seed(runs, run, test, old)
            if not _has_largest_budget(run, design):
                continue
            label = f"{policy}, {run.mode}" if len(policies) > 1 else run.mode
            if run.kind == "offline" and label not in calibrations and not run.user_options:
                calibrations[label] = _calibration(runs, run)
            if not compared and design.featured in (None, run.learner):
                outputs = runs.outputs(runs.model(run, run.seeds[0]), split)
                compared, examples = run.learner, changed_outputs(test, outputs)
    return ExperimentReport(
        title=design.title,
        split=split,
        sentences=len(test.sources),
        signature=test.bleu.metric.signature,
        outcomes=outcomes,
        calibrations=calibrations,
        compared=compared,
        examples=examples,
    )


def _scored_split(runs: PolicyRuns, name: str) -> ScoredSplit:
    return ScoredSplit(name, Corpus(**runs.texts(name)), runs.outputs(None, name))


def _outcomes_by_seed(
    runs: PolicyRuns, run: Run, test: ScoredSplit, old: ScoredSplit | None
) -> list[RunOutcome]:
    outcomes, outputs_by_seed = [], []
    for seed in run.seeds:
        model = runs.model(run, seed)
        outputs = runs.outputs(model, test.name)
        old_score = old.bleu(runs.outputs(model, old.name)) if old else None
        outcome = model_outcome(run, model.path, test.bleu(outputs), old_score)
        seconds = model.seconds
        if run.kind == "offline" and seconds is not None:
            _, dm = runs.log_and_dm(run, seed)
            seconds = None if dm.seconds is None else seconds + dm.seconds
        outcomes.append(replace(outcome, seed=seed, seconds=seconds))
        outputs_by_seed.append(outputs)
    interval = test.bleu.interval(outputs_by_seed)
    return [replace(outcome, gain_interval=interval) for outcome in outcomes]


def _has_largest_budget(run: Run, design: Design) -> bool:
    budgets = [other.ratings or 0 for other in design.runs if other.kind == run.kind]
    return (run.ratings or 0) == max(budgets)


def _calibration(runs: PolicyRuns, run: Run) -> list[tuple[float, float]]:
    log, dm = runs.log_and_dm(run, run.seeds[0])

    def measure() -> bytes:
        return json.dumps(calibration_points(Log(log.path), load_reward_model(dm.path))).encode()

    stored = runs.steps.file(f"calibration of {dm.path.name}", measure, of=dm)
    return json.loads(stored.read_bytes())
