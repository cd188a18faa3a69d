"""The result of `cfl export`."""

from dataclasses import dataclass
from typing import Any

from cfl.reports.result import Result


@dataclass(frozen=True)
class ExportResult(Result):
    out: str
    prefix: str
    """Callers of the exported model must put this before each source themselves."""
    template: str | None = None
    system_prompt: str | None = None
    chat_arguments: dict[str, Any] | None = None
    source_language: str | None = None
    target_language: str | None = None
    """They must also prompt it with the template, system prompt, arguments and languages."""
    format: str = "transformers"
