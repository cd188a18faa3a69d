"""Builds each command from its settings class."""

import errno
import gc
import inspect
import os
import sys
import warnings
from dataclasses import MISSING, Field
from importlib import import_module
from typing import Any, get_args

import click

from cfl.checks import alternatives
from cfl.errors import CflError, CflWarning, without_secrets
from cfl.settings.fields import Option, Settings, annotations_of, command_line_fields, flag_of
from cfl.settings.judging import (
    CompareSettings,
    DemoSettings,
    EvaluateSettings,
    ExperimentSettings,
    ReportSettings,
    ReviewSettings,
    SamplesSettings,
)
from cfl.settings.learning import BanditSettings, FitDmSettings, LearnSettings, TrainSettings
from cfl.settings.logs import ForgetSettings, ImportSettings, InspectSettings, LogSettings
from cfl.settings.shipping import ExportSettings, ServeSettings, TranslateSettings

# Each command's pipeline has the name of its module.
COMMANDS: dict[str, tuple[str, type[Settings]]] = {
    "demo": ("demo", DemoSettings),
    "samples": ("samples", SamplesSettings),
    "log": ("log", LogSettings),
    "import": ("import_log", ImportSettings),
    "inspect": ("inspect_log", InspectSettings),
    "fit-dm": ("fit_dm", FitDmSettings),
    "learn": ("learn", LearnSettings),
    "evaluate": ("evaluate", EvaluateSettings),
    "report": ("report", ReportSettings),
    "review": ("review", ReviewSettings),
    "serve": ("serve", ServeSettings),
    "forget": ("forget", ForgetSettings),
    "bandit": ("bandit", BanditSettings),
    "train": ("train", TrainSettings),
    "translate": ("translate", TranslateSettings),
    "compare": ("compare", CompareSettings),
    "experiment": ("experiment", ExperimentSettings),
    "export": ("export", ExportSettings),
}

# 1 is for errors, and 2 for a wrong command line.
EXIT_CODES = {"better": 0, "cannot tell": 3, "worse": 4}
EXIT_CODE_HELP = "Exit with 0 for better, 3 for cannot tell, and 4 for worse or nothing learned."


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Only the last value of a repeated option counts, which should not pass in silence."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for item in dict.fromkeys(given):
            if given.count(item) > 1 and not item.multiple:
                click.echo(
                    f"Warning: {item.opts[0]} is repeated, and only the last counts.", err=True
                )
        return super().parse_args(ctx, args)


@click.group(
    cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="cfl")
def main() -> None:
    """Improve a translation model, or any text generator, from logged user feedback."""


def _parameter(item: Field[Any], annotation: Any) -> click.Parameter:
    details: Option = item.metadata["option"]
    if details.positional:
        arity = -1 if details.many else 1
        return click.Argument([item.name], nargs=arity, required=True, metavar=details.metavar)
    flag, kind = flag_of(item.name, details), alternatives(annotation)[0]
    extra: dict[str, Any] = (
        {"required": True} if item.default is MISSING else {"default": item.default}
    )
    if kind is bool:
        flag = flag if item.default is False else f"{flag}/--no-{flag[2:]}"
        return click.Option([flag, item.name], is_flag=True, help=details.help, **extra)
    choices = get_args(kind)
    return click.Option(
        [flag, item.name],
        type=click.Choice(choices, case_sensitive=False) if choices else kind,
        multiple=details.many,
        nargs=details.count,
        metavar=details.metavar,
        help=details.help,
        show_default=True,
        **extra,
    )


def _is_first_rank() -> bool:
    """Under torchrun, every process has the same result, and one prints it."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def _command(name: str, module: str, kind: type[Settings]) -> click.Command:
    def run(as_json: bool, exit_code: bool = False, **values: Any) -> None:
        from cfl.reports.escaping import printable
        from cfl.reports.terminal import render

        def show(message: Warning | str, *_: Any) -> None:
            from tqdm import tqdm

            if _is_first_rank():
                tqdm.write(f"Warning: {printable(str(message))}", sys.stderr)

        # Logs become millions of small objects, which the collector would scan again and again.
        gc.set_threshold(100_000)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("default", CflWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            try:
                chosen = kind(**values)
                result = getattr(import_module(f"cfl.pipelines.{module}"), module)(chosen)
            except CflError as error:
                raise click.ClickException(printable(str(error))) from None
            except OSError as error:
                full = error.errno == errno.ENOSPC
                remedy = " Free some space and run the command again." if full else ""
                message = without_secrets(f"{error}.{remedy}")
                raise click.ClickException(printable(message)) from None
        if not _is_first_rank():
            return
        stdout = sys.stdout.buffer
        # Bytes, so that the output is UTF-8 whatever the locale.
        stdout.write(render(result, as_json, stdout.isatty()).encode())
        stdout.flush()
        if getattr(result, "is_model_busy", False):
            # Python would wait for that thread, or abort with it.
            os._exit(0)
        if getattr(result, "problems", None):
            sys.exit(1)
        if exit_code:
            sys.exit(EXIT_CODES["worse" if getattr(result, "why_unchanged", 0) else result.verdict])

    as_json = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON.")
    exit_code = click.Option(["--exit-code"], is_flag=True, help=EXIT_CODE_HELP)
    shared = [as_json, *[exit_code] * (name in ("learn", "evaluate"))]
    own = inspect.get_annotations(kind)
    ordered = sorted(
        command_line_fields(kind),
        key=lambda item: (item.default is not MISSING, item.name not in own),
    )
    return _Command(
        name,
        callback=run,
        params=[*(_parameter(item, annotations_of(kind)[item.name]) for item in ordered), *shared],
        help=kind.__doc__,
        short_help=kind.__doc__,
    )


for _name, (_module, _kind) in COMMANDS.items():
    main.add_command(_command(_name, _module, _kind))
