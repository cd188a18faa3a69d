"""Writes the manual's page of options from the settings: `make docs`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import fields

import click

from cfl.cli.main import COMMANDS, main
from cfl.settings.fields import Heading

INTRODUCTION = """\
# Options

`make docs` writes this page from the settings. Shared options come first, and
`cfl COMMAND --help` shows which of them a command takes. Defaults are in brackets.
"""
SHARED_BY = 2


def options_page() -> str:
    options = list(_options())
    counts = Counter(entry for _, _, entry in options)
    own: dict[str, list[str]] = defaultdict(list)
    shared: dict[str, Heading] = {}
    for command, heading, entry in options:
        if counts[entry] < SHARED_BY:
            own[command].append(entry)
        elif shared.get(entry, Heading.EVERYDAY) == Heading.EVERYDAY:
            shared[entry] = heading
    groups = {
        str(heading): [entry for entry in shared if shared[entry] == heading] for heading in Heading
    }
    sections = [
        "\n".join([f"## {title}", "", *entries, ""])
        for title, entries in (groups | own).items()
        if entries
    ]
    return "\n".join([INTRODUCTION, *sections])


def _options() -> Iterator[tuple[str, Heading, str]]:
    """Yield each option's command, its group in `--help`, and its line of the page."""
    for command, (_, settings_class) in COMMANDS.items():
        headings = {
            field.name: settings_class.heading_of(field) for field in fields(settings_class)
        }
        for parameter in main.commands[command].params:
            if isinstance(parameter, click.Option):
                heading = headings.get(str(parameter.name), Heading.EVERYDAY)
                yield command, heading, _entry(parameter)


def _entry(option: click.Option) -> str:
    usage = "/".join(option.opts + option.secondary_opts)
    if isinstance(option.type, click.Choice):
        usage += " " + "|".join(option.type.choices)
    has_default = isinstance(option.default, str | int | float) and not option.is_flag
    default = f" [{option.default}]" if has_default else ""
    help_text = str(option.help).replace("<", "\\<")
    return f"* `{usage}`: {help_text}{default}"


if __name__ == "__main__":
    print(options_page(), end="")
