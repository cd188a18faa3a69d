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
    SupervisedFit,
    maximise_expected_reward,
    maximise_likelihood,
    minimise_error_rate,
)
from cfl.learners.training import RunOptions, Training, start_training
from cfl.logging.corpus import Corpus
from cfl.policies.backends.gru.untrained import GruOptions, new_gru
from cfl.policies.calls import counts_calls
from cfl.policies.loading import check_lists_are_used, open_only_policy
from cfl.policies.policy import Policy
from cfl.records import Input, Reference
from cfl.reports.commands.train import TrainResult
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import reference_texts, tokenizer_for
from cfl.rewards.simulated import SentenceMetric, SimulatedFeedback
from cfl.runtime.devices import choose_device
from cfl.settings.learning import TrainSettings
from cfl.storage.jobs import finished_result
from cfl.storage.text_files import file_digest


@checks_arguments
@counts_calls
def train(settings: TrainSettings) -> TrainResult:
    """Train a policy on references, and save it."""
    if settings.reference is None:
        raise CflError("Training needs --reference FILE. To learn from feedback, use cfl learn.")
    run_options, gru_options = settings.fill(RunOptions), settings.fill(GruOptions)
    from_scratch = settings.family == "gru" and settings.policy is None
    if gru_options.given and not from_scratch:
        flag = "--" + next(iter(gru_options.given)).replace("_", "-")
        raise CflError(f"{flag} is for a new GRU: --family gru, and no --policy.")
    corpus = Corpus(settings.source, settings.reference, settings.nbest)
    if from_scratch:
        start = None
        origin = None if gru_options.lexicon is None else file_digest(gru_options.lexicon)
    else:
        start = open_only_policy(
            settings.policy, settings.device, settings.decoding, settings.nbest
        )
        origin = start.fingerprint()
    job = settings.job("train", corpus.fingerprint(), origin, run_options.fingerprint())
    if finished := finished_result(settings.out, job, TrainResult):
        return finished

    with start_training(run_options, job) as training:
        inputs, references = corpus.read()
        if start is None:
            start = _untrained_gru(inputs, references, settings)
            check_lists_are_used(start, settings.nbest)
        policy, fit = _fit(start, inputs, references, settings, training)
        validator = training.bleu_validator(policy)
        result = TrainResult(
            out=str(training.folder),
            family=policy.family,
            objective=fit.objective,
            rows=len(inputs),
            skipped_empty=fit.skipped["empty"],
            skipped_too_long=fit.skipped["too_long"],
            skipped_unwritable=fit.skipped["unwritable"],
            step=fit.step,
            valid_bleu=validator()["score"] if validator else None,
        )
        training.finish(policy, fit.metrics, result)
    return result


def _untrained_gru(
    inputs: Sequence[Input], references: Sequence[Reference], settings: TrainSettings
) -> Policy:
    sources = [item.text for item in inputs]
    targets = [reference_texts(reference)[0] for reference in references]
    device = choose_device(settings.device)
    decoder = new_gru(sources, targets, settings.fill(GruOptions), device, settings.seed)
    decoder.configure(settings.decoding)
    return Policy(decoder)


def _fit(
    start: Policy,
    inputs: Sequence[Input],
    references: Sequence[Reference],
    settings: TrainSettings,
    training: Training,
) -> tuple[Policy, SupervisedFit]:
    options = settings.fill(TrainingOptions)
    family = settings.family or default_family(start)
    if family != "gibbs":
        if settings.objective:
            raise CflError("--objective is for --family gibbs. A network maximises likelihood.")
        policy, decoder = learning_network(start, family, options)
        return policy, maximise_likelihood(decoder, inputs, references, options, training)
    inputs = with_known_lists(settings.policy, start, inputs)
    policy, inputs = learning_reranker(start, inputs, options, settings.alpha)
    tokenizer = tokenizer_for(settings.tokenize, references)
    if settings.objective == "mert":
        bleu = CorpusMetric("bleu", tokenizer)
        return policy, minimise_error_rate(policy, inputs, references, bleu, settings.seed)
    true_reward = SimulatedFeedback(SentenceMetric(settings.metric, tokenizer), references)
    return policy, maximise_expected_reward(policy, inputs, true_reward, options, training)
