"""Settings of the commands that run other commands."""

from typing import Annotated, Literal

from annotated_types import Ge

from cfl.records import Location
from cfl.settings.fields import REQUIRED, option, path
from cfl.settings.shared import DeviceFields, OutputFields


class ExperimentSettings(DeviceFields):
    """Compare offline, online and supervised learning as a TOML file lays out."""

    EVERYDAY = ("file", "data", "models", "split", "out")
    file: Location = path(REQUIRED, "The experiment's design.", "FILE.toml", positional=True)
    out: Location = path(REQUIRED, "A new folder, or that of an earlier run of this file.", "DIR")
    data: Location | None = path(
        None, "Where the file's paths start; by default its folder.", "DIR"
    )
    models: Location | None = path(None, "The folder of seed models; by default the cache.", "DIR")
    split: Literal["test", "dev"] = option("test", "The data to score on. Tune on dev.")


class DemoSettings(DeviceFields):
    """Adapt t5-small to software strings from simulated ratings, end to end."""

    EVERYDAY = ("rows", "out")
    out: Location | None = path(None, "Keep the data, log and models in this folder.", "DIR")
    rows: Annotated[int, Ge(40)] | None = option(
        None, "Log only this many strings, for a quicker run."
    )


class SamplesSettings(DeviceFields, OutputFields):
    """Write the sample files for one of the guide's stories."""

    EVERYDAY = ("story", "out")
    story: Literal["corrections", "one-engine", "engines", "gateway", "daily-loop"] = option(
        REQUIRED, "The story to write the files for.", positional=True, metavar="STORY"
    )
