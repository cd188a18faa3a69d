"""`cfl translate`."""

from cfl.checks import checks_arguments
from cfl.evaluation.side_by_side.outputs import best_lines
from cfl.logging.corpus import Corpus
from cfl.policies.calls import counts_calls
from cfl.policies.loading import check_lists_are_given, open_only_policy
from cfl.runtime.devices import mixed_precision
from cfl.settings.shipping import TranslateSettings


@checks_arguments
@counts_calls
def translate(settings: TranslateSettings) -> list[str]:
    """Return the policy's best output for each source line."""
    corpus = Corpus(settings.source, None, settings.nbest, settings.systems)
    inputs = [source for source, _ in corpus]
    policy = open_only_policy(settings.policy, settings.device, settings.decoding, corpus.has_lists)
    check_lists_are_given(policy, corpus.has_lists)
    with mixed_precision(settings.mixed_precision):
        return best_lines(policy, inputs)
