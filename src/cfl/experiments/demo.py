"""`cfl demo`: the whole pipeline on real text."""

import tempfile
from pathlib import Path

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.evaluation.side_by_side.reference_scores import compare_outputs
from cfl.experiments.demo_data import write_software_strings
from cfl.experiments.demo_design import MODEL, demo_design
from cfl.experiments.design import Design
from cfl.experiments.policy_runs import PolicyRuns
from cfl.experiments.runner import run_design
from cfl.experiments.steps import StepCache
from cfl.reports.commands.compare import CompareResult
from cfl.reports.commands.demo import DemoResult
from cfl.reports.experiment_page import write_report
from cfl.reports.experiment_table import ExperimentReport, summarise
from cfl.settings.experiments import DemoSettings
from cfl.settings.judging import CompareSettings
from cfl.storage.folder import Folder
from cfl.storage.jobs import finished_result, lock_output


@checks_arguments
def demo(settings: DemoSettings) -> DemoResult:
    """Log, learn and compare on JupyterLab's strings, with no input from the user."""
    job = settings.job("demo")
    if settings.out and (done := finished_result(settings.out, job, DemoResult)):
        return done
    with (
        tempfile.TemporaryDirectory() as scratch,
        lock_output(settings.out or scratch, job, resumes_after_error=False) as output,
    ):
        if not output.folder.is_local:
            raise CflError("The demo's --out must be a local folder.")
        design = demo_design(write_software_strings(output.folder, settings.rows))
        steps = StepCache(Path(output.folder.path), settings.device, plain_names=True)
        runs = PolicyRuns(design, MODEL, steps, steps)
        report = run_design(design, {MODEL: runs}, "test")
        comparison, compare_command = _compare_models(design, runs, report)
        commands = [
            step_settings.command_line(name, steps.home)
            for name, step_settings in steps.commands.values()
        ]
        # The report must outlive the scratch folder.
        page_folder = (
            output.folder if settings.out else Folder(tempfile.mkdtemp(prefix="cfl-demo-"))
        )
        result = DemoResult(
            title=design.title,
            ratings=design.splits["train"].rows,
            comparison=comparison,
            examples=list(report.examples),
            commands=[*commands, compare_command],
            out=str(output.folder) if settings.out else None,
            report=write_report(report, summarise(report.outcomes), page_folder),
        )
        output.finish(result)
    return result


def _compare_models(
    design: Design, runs: PolicyRuns, report: ExperimentReport
) -> tuple[CompareResult, str]:
    """Score the stored outputs as `cfl compare` would, and spell out that command too."""
    log, _ = runs.log_and_dm(design.runs[0], seed=0)
    models = [runs.model(run, seed=0) for run in design.runs]
    outputs = [runs.outputs(model, "test") for model in [None, *models]]
    _, references = design.splits["test"].corpus.read()
    names = [outcome.learner for outcome in report.outcomes]
    comparison = CompareResult(**vars(compare_outputs(names, outputs, references)))
    settings = CompareSettings(
        policies=[step.path for step in [log, *models]],
        nbest=runs.lists("test").path,
        **runs.texts("test"),
    )
    return comparison, settings.command_line("compare", runs.steps.home)
