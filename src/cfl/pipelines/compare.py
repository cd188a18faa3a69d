"""`cfl compare`."""

from collections.abc import Sequence
from typing import cast

from cfl.checks import checks_arguments
from cfl.evaluation.comparison import compare_outputs
from cfl.evaluation.outputs import outputs_of
from cfl.logging.corpus import Corpus
from cfl.policies.protocols import PolicyLike
from cfl.reports.commands.compare import CompareResult
from cfl.settings.judging import CompareSettings
from cfl.storage.folder import name_of


@checks_arguments
def compare(settings: CompareSettings) -> CompareResult:
    """Corpus BLEU and chrF of each policy, with p-values against the first."""
    corpus = Corpus(settings.source, settings.reference, settings.nbest, settings.systems)
    inputs, references = corpus.read()
    policies = cast("Sequence[PolicyLike]", settings.policies)
    names = [name_of(given, type(given).__name__) for given in policies]
    outputs = outputs_of(policies, corpus, inputs, settings.device, settings.decoding)
    comparison = compare_outputs(
        names, outputs, references, settings.tokenize, settings.trials, settings.seed
    )
    return CompareResult(**vars(comparison))
