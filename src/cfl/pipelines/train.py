"""`cfl train`."""

from collections.abc import Sequence

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.learners.recipes import TrainingOptions
from cfl.learners.starting import (
    default_family,
    learning_network,
    learning_reranker,
    with_known_lists,
)
from cfl.learners.supervised.oracles import (
    Trace,
    maximise_expected_reward,
    maximise_likelihood,
    minimise_error_rate,
)
from cfl.learners.training import RunOptions, Training, start_training
from cfl.logging.corpus import Corpus
from cfl.policies.backends.gru.untrained import GruOptions, new_gru
from cfl.policies.loading import check_lists_are_used, open_policy
from cfl.policies.policy import Policy
from cfl.records import Input, Reference
from cfl.reports.commands.train import TrainResult
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import each_of, tokenizer_for
from cfl.rewards.simulated import SentenceMetric, SimulatedFeedback
from cfl.runtime.devices import choose_device
from cfl.settings.learning import TrainSettings
from cfl.storage.jobs import finished_result
from cfl.storage.text_files import file_digest


@checks_arguments
def train(settings: TrainSettings) -> TrainResult:
    """Train a policy on references, and save it."""
    if settings.reference is None:
        raise CflError("Training needs --reference FILE. To learn from feedback, use cfl learn.")
    run_options, shape = settings.pick(RunOptions), settings.pick(GruOptions)
    from_scratch = settings.family == "gru" and settings.policy is None
    for name in () if from_scratch else shape.given:
        raise CflError(
            f"--{name.replace('_', '-')} is for a new GRU: --family gru, and no --policy."
        )
    corpus = Corpus(settings.source, settings.reference, settings.nbest)
    named = (
        None
        if from_scratch
        else open_policy(settings.policy, run_options.device, settings.decoding)
    )
    lexicon = None if shape.lexicon is None else file_digest(shape.lexicon)
    origin = named.fingerprint() if named else lexicon
    job = settings.job("train", corpus.fingerprint(), origin, run_options.fingerprint())
    if done := finished_result(settings.out, job, TrainResult):
        return done
    with start_training(run_options, job) as training:
        inputs, references = corpus.read()
        if (start := named) is None:
            sources, device = [item.text for item in inputs], choose_device(run_options.device)
            targets = [each_of(one)[0] for one in references]
            start = Policy(new_gru(sources, targets, shape, device, settings.seed))
            start.decoder.configure(settings.decoding)
        check_lists_are_used(start, settings.nbest)
        policy, objective, trace = _learn(start, inputs, references, settings, training)
        validator = training.bleu_validator(policy)
        result = TrainResult(
            str(training.folder),
            policy.family,
            objective,
            len(inputs),
            trace.skipped.get("empty", 0),
            trace.skipped.get("too_long", 0),
            trace.skipped.get("unwritable", 0),
            trace.step,
            validator()["score"] if validator else None,
        )
        training.finish(policy, trace.metrics, result)
    return result


def _learn(
    start: Policy,
    inputs: Sequence[Input],
    references: Sequence[Reference],
    settings: TrainSettings,
    training: Training,
) -> tuple[Policy, str, Trace]:
    """The policy that learned, its objective, and how that went."""
    user = settings.pick(TrainingOptions)
    if (family := settings.family or default_family(start)) != "gibbs":
        if settings.objective:
            raise CflError("--objective is for --family gibbs. A network maximises likelihood.")
        policy, network = learning_network(start, family, user)
        pairs = [
            (i, text) for i, some in zip(inputs, references, strict=True) for text in each_of(some)
        ]
        trace = maximise_likelihood(
            network, [i for i, _ in pairs], [t for _, t in pairs], user, training
        )
        return policy, "likelihood", trace
    known = with_known_lists(settings.policy, start, inputs)
    policy, listed = learning_reranker(start, known, user, settings.alpha)
    if settings.objective == "mert":
        bleu = CorpusMetric("bleu", tokenizer_for(settings.tokenize, references))
        return policy, "mert", minimise_error_rate(policy, listed, references, bleu, user.seed)
    truth = SimulatedFeedback(
        SentenceMetric(settings.metric, tokenizer_for(settings.tokenize, references)), references
    )
    trace = maximise_expected_reward(policy, listed, truth, user, training)
    return policy, "expected-reward", trace
