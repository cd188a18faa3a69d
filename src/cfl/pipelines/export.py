"""`cfl export`."""

from dataclasses import dataclass
from typing import Any

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.policies.loading import load_policy
from cfl.policies.prompts import PROMPTING
from cfl.results import Result
from cfl.settings.shipping import ExportSettings
from cfl.storage.folder import Folder
from cfl.storage.jobs import claim_output, finished_result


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
    """And they must prompt it with these."""
    format: str = "transformers"


@checks_arguments
def export(settings: ExportSettings) -> ExportResult:
    """Write a learned network in a form that runs without cfl."""
    try:
        policy = load_policy(settings.model, "cpu")
    except CflError:
        if Folder(settings.model).has():
            raise
        raise CflError(
            f"{settings.model}: no such model. Name a folder that cfl learn wrote."
        ) from None
    job = settings.job("export", policy.fingerprint())
    if done := finished_result(settings.out, job, ExportResult):
        return done
    with claim_output(settings.out, job) as claim:
        policy.export(claim.folder, settings.format)
        prompting = {k: v for k, v in policy.decoder.settings.items() if k in PROMPTING}
        result = ExportResult(str(claim.folder), **prompting, format=settings.format)
        claim.finish(result)
    return result
