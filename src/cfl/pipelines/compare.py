"""`cfl compare`."""

from collections.abc import Sequence
from typing import cast

from cfl.checks import checks_arguments
from cfl.evaluation.side_by_side.outputs import outputs_of_systems
from cfl.evaluation.side_by_side.reference_scores import compare_outputs
from cfl.logging.corpus import Corpus
from cfl.policies.calls import counts_calls
from cfl.policies.protocols import PolicyLike
from cfl.reports.commands.compare import CompareResult
from cfl.settings.judging import CompareSettings
from cfl.storage.folder import display_name


@checks_arguments
@counts_calls
def compare(settings: CompareSettings) -> CompareResult:
    """Score each policy by corpus BLEU and chrF, and test it against the first."""
    corpus = Corpus(settings.source, settings.reference, settings.nbest, settings.systems)
    inputs, references = corpus.read()
    policies = cast("Sequence[PolicyLike]", settings.policies)
    names = [display_name(policy, type(policy).__name__) for policy in policies]
    outputs = outputs_of_systems(policies, corpus, inputs, settings.device, settings.decoding)
    comparison = compare_outputs(
        names, outputs, references, settings.tokenize, trials=settings.trials, seed=settings.seed
    )
    return CompareResult(**vars(comparison))
