"""`cfl demo`: the whole pipeline on real text."""

import tempfile
from pathlib import Path

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.evaluation.comparison import compare_outputs
from cfl.experiments.demo_data import write_software_strings
from cfl.experiments.demo_design import MODEL, demo_design
from cfl.experiments.runner import carry_out
from cfl.experiments.steps import Steps
from cfl.experiments.trials import Trials
from cfl.reports.commands.compare import CompareResult
from cfl.reports.commands.demo import DemoResult
from cfl.reports.experiment_page import write_report
from cfl.reports.experiment_table import summarise
from cfl.settings.judging import CompareSettings, DemoSettings
from cfl.storage.folder import Folder
from cfl.storage.jobs import claim_output, finished_result


@checks_arguments
def demo(settings: DemoSettings) -> DemoResult:
    """Log, learn and compare on JupyterLab's strings, with no input from the user."""
    job = settings.job("demo")
    if settings.out and (done := finished_result(settings.out, job, DemoResult)):
        return done
    with (
        tempfile.TemporaryDirectory() as scratch,
        claim_output(settings.out or scratch, job, mendable=False) as claim,
    ):
        if not claim.folder.is_local:
            raise CflError("The demo's --out must be a local folder.")
        design = demo_design(write_software_strings(claim.folder, settings.rows))
        steps = Steps(Path(claim.folder.path), settings.device, plain_names=True)
        trials = Trials(design, MODEL, steps, steps)
        report = carry_out(design, {MODEL: trials}, "test")
        models = [trials.logged(design.runs[0], 0)[0], *(trials.model(r, 0) for r in design.runs)]
        outputs = [trials.outputs(model, "test") for model in [None, *models[1:]]]
        test = design.splits["test"].corpus
        comparison = compare_outputs([o.learner for o in report.outcomes], outputs, test.read()[1])
        last = CompareSettings(
            policies=[model.path for model in models],
            nbest=trials.lists("test").path,
            **trials.texts("test"),
        )
        commands = [*steps.commands.values(), ("compare", last)]
        kept = claim.folder if settings.out else Folder(tempfile.mkdtemp(prefix="cfl-demo-"))
        result = DemoResult(
            design.title,
            design.splits["train"].rows,
            CompareResult(**vars(comparison)),
            list(report.examples),
            [chosen.command_line(name, steps.home) for name, chosen in commands],
            None if settings.out is None else str(claim.folder),
            write_report(report, summarise(report.outcomes), kept),
        )
        claim.finish(result)
    return result
