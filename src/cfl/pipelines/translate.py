"""`cfl translate`."""

from collections.abc import Sequence

from cfl.logging.store import BLOCK_ROWS
from cfl.pipelines.corpus import Corpus
from cfl.pipelines.opening import check_lists_are_used, open_policy
from cfl.pipelines.settings import TranslateSettings
from cfl.policies.base import Policy
from cfl.support.progress import chunks
from cfl.support.records import Input
from cfl.support.text import single_line


def translate(settings: TranslateSettings) -> list[str]:
    """The policy's best output for each source line."""
    inputs = [item for item, _ in Corpus(settings.source, nbest=settings.nbest)]
    policy = open_policy(settings.policy, settings)
    check_lists_are_used(policy, settings.nbest)
    return best_lines(policy, inputs)


def best_lines(policy: Policy, inputs: Sequence[Input]) -> list[str]:
    return [
        single_line(text) for block in chunks(inputs, BLOCK_ROWS) for text in policy.best(block)
    ]
