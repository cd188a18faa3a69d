"""`cfl experiment`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.experiments.design_file import read_design
from cfl.experiments.policy_runs import PolicyRuns
from cfl.experiments.runner import run_design
from cfl.experiments.steps import StepCache
from cfl.reports.commands.experiment import ExperimentResult
from cfl.reports.experiment_page import write_report
from cfl.reports.experiment_table import as_csv, as_json, summarise
from cfl.runtime.devices import choose_device
from cfl.settings.experiments import ExperimentSettings
from cfl.storage.folder import Folder, cache_folder
from cfl.storage.formats import Format
from cfl.storage.jobs import stored_names
from cfl.storage.locks import sole_writer

EXPERIMENT = Format("cfl-experiment", 1, "experiment.json", "experiment")


@checks_arguments
def experiment(settings: ExperimentSettings) -> ExperimentResult:
    """Do the runs that are not done yet, and write the table and the report."""
    choose_device(settings.device)
    data = Path(settings.data or Path(settings.file).parent)
    design = read_design(settings.file, data)
    if settings.split not in design.splits:
        raise CflError(f"{settings.file} has no {settings.split} set under [data].")
    models = Folder(settings.models or cache_folder() / "seed-models")
    with _experiment_folder(Folder(settings.out), models, Path(settings.file).stem) as folder:
        steps = StepCache(Path(folder.path, "steps"), settings.device)
        seed_models = StepCache(Path(models.path), settings.device)
        policies = {name: PolicyRuns(design, name, steps, seed_models) for name in design.policies}
        report = run_design(design, policies, settings.split)
        rows = summarise(report.outcomes)
        suffix = "" if settings.split == "test" else f"-{settings.split}"
        folder.write(f"results{suffix}.csv", as_csv(rows))
        folder.write(f"results{suffix}.json", as_json(report, rows))
        page = write_report(report, rows, folder, suffix)
    return ExperimentResult(
        design.title, settings.split, report.sentences, report.signature, rows, page
    )


@contextmanager
def _experiment_folder(folder: Folder, models: Folder, name: str) -> Iterator[Folder]:
    """Lock a folder that is empty, or that an earlier run of this experiment wrote."""
    if not (folder.is_local and models.is_local):
        raise CflError("An experiment's --out and --models must be local folders.")
    with sole_writer(folder):
        if not stored_names(folder):
            EXPERIMENT.write(folder, {"name": name})
        if not folder.has(EXPERIMENT.header):
            raise CflError(f"{folder} already holds files. Choose another --out.")
        with EXPERIMENT.read(folder) as header:
            if header["name"] != name:
                raise CflError(
                    f"{folder} holds the experiment {header['name']}. Choose another --out."
                )
        yield folder
