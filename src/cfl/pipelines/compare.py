"""`cfl compare`."""

from collections.abc import Iterator, Sequence
from typing import cast

from cfl.checks import checks_arguments
from cfl.evaluation.side_by_side.outputs import outputs_of_systems
from cfl.evaluation.side_by_side.reference_scores import compare_outputs
from cfl.logging.corpus import Corpus
from cfl.policies.calls import counts_calls
from cfl.policies.loading import load_policy
from cfl.policies.protocols import PolicyLike
from cfl.policies.routed.policy import RoutedPolicy
from cfl.records import Location
from cfl.reports.commands.compare import CompareResult
from cfl.settings.judging import CompareSettings
from cfl.storage.folder import display_name
from cfl.storage.formats import is_engines_file


@checks_arguments
@counts_calls
def compare(settings: CompareSettings) -> CompareResult:
    """Score each policy by corpus BLEU and chrF, and test it against the first."""
    corpus = Corpus(settings.source, settings.reference, settings.nbest, settings.systems)
    inputs, references = corpus.read()
    names, policies = zip(*_named_policies(settings), strict=True)
    outputs = outputs_of_systems(policies, corpus, inputs, settings.device, settings.decoding)
    comparison = compare_outputs(
        names, outputs, references, settings.tokenize, trials=settings.trials, seed=settings.seed
    )
    return CompareResult(**vars(comparison))


def _named_policies(settings: CompareSettings) -> Iterator[tuple[str, PolicyLike]]:
    """An engines file stands for each of its engines."""
    for policy in cast("Sequence[PolicyLike]", settings.policies):
        if is_engines_file(policy):
            routed = cast(RoutedPolicy, load_policy(cast(Location, policy), settings.device))
            yield from ((name, routed.only(name)) for name in routed.decoder.by_name)
        else:
            yield display_name(policy, type(policy).__name__), policy
