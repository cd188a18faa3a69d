"""`cfl export`."""

from dataclasses import dataclass

from cfl.pipelines.opening import load_policy
from cfl.pipelines.settings import ExportSettings
from cfl.policies.neural import NeuralPolicy
from cfl.support.errors import CflError
from cfl.support.outputs import claim_output


@dataclass(frozen=True)
class ExportResult:
    out: str
    prefix: str
    """Callers of the exported model must put this before each source themselves."""


def export(settings: ExportSettings) -> ExportResult:
    """Write a learned network as a plain Hugging Face folder, with any adapter merged in."""
    policy = load_policy(settings.model, "cpu")
    if not isinstance(policy, NeuralPolicy) or policy.family != "neural":
        raise CflError(
            f"{settings.model} is of the family {policy.family}, which has no Hugging Face form. "
            "Only models learned with --family neural can be exported."
        )
    from cfl.policies.pretrained import Pretrained

    assert isinstance(policy.network, Pretrained)
    checkpoint = policy.network.checkpoint
    with claim_output(settings.out, policy.describe()) as folder:
        checkpoint.search_by_default(policy.decoding.candidates, policy.max_length)
        with checkpoint.plain_folder() as path:
            folder.copy_from(path)
    return ExportResult(str(folder), policy.decoding.prefix)
