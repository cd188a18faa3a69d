"""`cfl export`."""

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.policies.loading import load_policy
from cfl.policies.prompts import PROMPTING
from cfl.reports.commands.export import ExportResult
from cfl.settings.shipping import ExportSettings
from cfl.storage.folder import Folder
from cfl.storage.jobs import finished_result, lock_output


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
    with lock_output(settings.out, job) as output:
        policy.export(output.folder, settings.format)
        decoding = policy.decoder.settings
        prompting = {name: value for name, value in decoding.items() if name in PROMPTING}
        result = ExportResult(str(output.folder), **prompting, format=settings.format)
        output.finish(result)
    return result
