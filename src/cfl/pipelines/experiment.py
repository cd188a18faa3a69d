"""`cfl experiment`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.experiments.design import read_design
from cfl.experiments.runner import carry_out
from cfl.experiments.steps import Steps
from cfl.experiments.trials import Trials
from cfl.reports.commands.experiment import ExperimentResult
from cfl.reports.experiment_page import write_report
from cfl.reports.experiment_table import as_csv, as_json, summarise
from cfl.runtime.devices import choose_device
from cfl.settings.judging import ExperimentSettings
from cfl.storage.folder import Folder, cache_folder
from cfl.storage.formats import Format
from cfl.storage.jobs import contents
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
    with _claim(Folder(settings.out), models, Path(settings.file).stem) as folder:
        stores = [Steps(Path(home.path), settings.device) for home in (folder / "steps", models)]
        trials = {name: Trials(design, name, *stores) for name in design.starts}
        report = carry_out(design, trials, settings.split)
        rows = summarise(report.outcomes)
        name = "" if settings.split == "test" else f"-{settings.split}"
        folder.write(f"results{name}.csv", as_csv(rows))
        folder.write(f"results{name}.json", as_json(report, rows))
        page = write_report(report, rows, folder, name)
    return ExperimentResult(
        design.title, settings.split, report.sentences, report.signature, rows, page
    )


@contextmanager
def _claim(folder: Folder, models: Folder, name: str) -> Iterator[Folder]:
    if not (folder.is_local and models.is_local):
        raise CflError("An experiment's --out and --models must be local folders.")
    with sole_writer(folder):
        if not contents(folder):
            EXPERIMENT.write(folder, {"name": name})
        if not folder.has(EXPERIMENT.header):
            raise CflError(f"{folder} already holds files. Choose another --out.")
        with EXPERIMENT.read(folder) as header:
            if header["name"] != name:
                raise CflError(
                    f"{folder} holds the experiment {header['name']}. Choose another --out."
                )
        yield folder
