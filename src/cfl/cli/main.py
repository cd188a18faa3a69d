"""Builds each command from its settings class."""

import errno
import json
import os
import sys
import warnings
from collections import Counter
from dataclasses import MISSING, Field, fields
from typing import Any, get_args

import click

import cfl
from cfl.checks import alternatives
from cfl.errors import CflError, CflWarning, without_secrets
from cfl.reports.escaping import printable
from cfl.runtime.tuning import tune_for_a_command
from cfl.settings.fields import Heading, Settings, flag_of, option_of

# Each command's function in `cfl`, which loads only when it runs, and its settings.
COMMANDS: dict[str, tuple[str, type[Settings]]] = {
    "demo": ("demo", cfl.DemoSettings),
    "samples": ("samples", cfl.SamplesSettings),
    "log": ("log", cfl.LogSettings),
    "import": ("import_log", cfl.ImportSettings),
    "inspect": ("inspect_log", cfl.InspectSettings),
    "fit-dm": ("fit_dm", cfl.FitDmSettings),
    "learn": ("learn", cfl.LearnSettings),
    "evaluate": ("evaluate", cfl.EvaluateSettings),
    "report": ("report", cfl.ReportSettings),
    "review": ("review", cfl.ReviewSettings),
    "serve": ("serve", cfl.ServeSettings),
    "forget": ("forget", cfl.ForgetSettings),
    "bandit": ("bandit", cfl.BanditSettings),
    "train": ("train", cfl.TrainSettings),
    "translate": ("translate", cfl.TranslateSettings),
    "compare": ("compare", cfl.CompareSettings),
    "experiment": ("experiment", cfl.ExperimentSettings),
    "export": ("export", cfl.ExportSettings),
}
EXIT_CODE_HELP = "Exit with 0 for better, 3 for cannot tell, and 4 for worse or nothing learned."


class _Command(click.Command):
    def __init__(self, name: str, function_name: str, settings_class: type[Settings]) -> None:
        summary = settings_class.__doc__
        super().__init__(name, callback=self._run, help=summary, short_help=summary)
        self.function_name, self.settings_class = function_name, settings_class
        annotations = settings_class.annotations()
        by_name = {setting.name: setting for setting in fields(settings_class)}
        everyday = [by_name.pop(name) for name in settings_class.EVERYDAY]
        for setting in [*everyday, *by_name.values()]:
            if not option_of(setting).python_only:
                self.params.append(_parameter(setting, annotations[setting.name]))
        self.params.append(
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON.")
        )
        if settings_class.GIVES_VERDICT:
            self.params.append(click.Option(["--exit-code"], is_flag=True, help=EXIT_CODE_HELP))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        settings = {setting.name: setting for setting in fields(self.settings_class)}
        groups: dict[Heading, list[Any]] = {heading: [] for heading in Heading}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            setting = settings.get(parameter.name or "")
            if setting is None:
                groups[Heading.EVERYDAY].append(record)
                continue
            details = option_of(setting)
            if details.positional:
                record = str(details.metavar), details.help
            groups[self.settings_class.heading_of(setting)].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a repeated option that takes one value, of which click would use the last."""
        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        for parameter, times in Counter(typed).items():
            if times > 1 and not parameter.multiple and not ctx.resilient_parsing:
                ctx.fail(f"{parameter.opts[0]} is repeated. Give it only once.")
        return super().parse_args(ctx, args)

    def _run(self, as_json: bool, exit_code: bool = False, **values: Any) -> None:
        from cfl.reports.commands.translate import WrittenOutputs
        from cfl.reports.result import Result, json_values

        result = self._call(values)
        if not _is_first_rank():
            return
        if as_json:
            lines = [json.dumps(json_values(result), indent=1, allow_nan=False)]
        elif isinstance(result, Result):
            lines = ["\n\n".join(result.sections())]
        elif isinstance(result, WrittenOutputs):
            lines = [printable(result.summary)]
        else:
            # Translations are the user's data, so only a terminal gets them escaped.
            lines = list(map(printable, result)) if sys.stdout.isatty() else result
        # Bytes, so that the output is UTF-8 whatever the locale.
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
        sys.stdout.buffer.flush()
        if isinstance(result, Result):
            status = result.exit_status(by_verdict=exit_code)
            if result.is_model_busy:
                # Python would wait for that thread, or abort with it.
                os._exit(status)
            if status:
                sys.exit(status)

    def _call(self, values: dict[str, Any]) -> Any:
        """Call the command's function, and tell its warnings and errors without a traceback."""
        tune_for_a_command()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("default", CflWarning)
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            try:
                settings = self.settings_class(**values)
                return getattr(cfl, self.function_name)(settings)
            except CflError as error:
                message = str(error)
            except OSError as error:
                message = without_secrets(f"{error}.")
                if error.errno == errno.ENOSPC:
                    message += " Free some space and run the command again."
        raise click.ClickException(printable(message))


def _parameter(setting: Field[Any], annotation: Any) -> click.Parameter:
    details, flag = option_of(setting), flag_of(setting)
    if details.positional:
        count = -1 if details.many else 1
        return click.Argument([setting.name], nargs=count, required=True, metavar=details.metavar)
    value_type = alternatives(annotation)[0]
    if value_type is bool:
        if setting.default is not False:
            flag += f"/--no-{flag.removeprefix('--')}"
        return click.Option(
            [flag, setting.name], is_flag=True, default=setting.default, help=details.help
        )
    if choices := get_args(value_type):
        value_type = click.Choice(choices, case_sensitive=False)
    default: dict[str, Any] = {} if setting.default is MISSING else {"default": setting.default}
    return click.Option(
        [flag, setting.name],
        type=value_type,
        multiple=details.many,
        nargs=details.count,
        metavar=details.metavar,
        help=details.help,
        required=not default,
        show_default=True,
        **default,
    )


def _is_first_rank() -> bool:
    """Under torchrun, every process has the same result, and one prints it."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def _show_warning(message: Warning | str, *_: Any) -> None:
    from tqdm import tqdm

    if _is_first_rank():
        tqdm.write(f"Warning: {printable(str(message))}", sys.stderr)


class _CommandsInOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_CommandsInOrder,
    commands=[_Command(name, *entry) for name, entry in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="cfl")
def main() -> None:
    """Improve a translation model, or any text generator, from logged user feedback."""
