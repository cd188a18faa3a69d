"""`cfl samples`."""

from cfl.checks import checks_arguments
from cfl.experiments.samples import STORIES
from cfl.reports.commands.samples import SamplesResult
from cfl.settings.judging import SamplesSettings
from cfl.storage.jobs import claim_output, finished_result


@checks_arguments
def samples(settings: SamplesSettings) -> SamplesResult:
    """Write the files that one of the guide's stories starts from."""
    job = settings.job("samples")
    if done := finished_result(settings.out, job, SamplesResult):
        return done
    with claim_output(settings.out, job) as claim:
        files = STORIES[settings.story](settings.device)
        for name, (_, content) in files.items():
            claim.folder.write(name, content)
        result = SamplesResult(str(claim.folder), {name: one[0] for name, one in files.items()})
        claim.finish(result)
    return result
