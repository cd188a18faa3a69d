"""A sequence network as a decoder, which can also sample, score outputs and learn."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from itertools import groupby, islice
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor

from cfl.checks import check_records
from cfl.errors import CflError, warn
from cfl.features.space import Features
from cfl.policies.decoder import BaseDecoder, lists_key
from cfl.policies.network import Hypothesis, Ids, Network, length_batches
from cfl.policies.next_token import NextToken
from cfl.policies.pairs import sample_pairs
from cfl.policies.prompts import PROMPTING, SERVING, Decoding, prompts_for, refuse_options
from cfl.policies.ragged import Ragged
from cfl.policies.search import beam_search, generate
from cfl.policies.trainable import Drawn, Encoded, ListScores, Trainable
from cfl.records import SYSTEM, Candidate, Input, Output, Prompt, Turn
from cfl.runtime.devices import send, summing_device
from cfl.runtime.progress import progress_bar
from cfl.storage.caches import Cache
from cfl.storage.folder import Folder
from cfl.storage.formats import digest

T = TypeVar("T")
# Source tokens, times beams, that are searched or scored together.
BATCH_TOKENS = {"cpu": 4096, "cuda": 32768}
LIST_CACHE = "lists.sqlite"
MAX_CACHED_LISTS = 1_000_000


class NeuralDecoder(BaseDecoder, Trainable):
    """Within a list, it ranks by `sharpness` times the mean token log-probability, as beams do."""

    def __init__(self, network: Network, decoding: Decoding, sharpness: float = 1.0) -> None:
        self.network, self.decoding, self.sharpness = network, decoding, sharpness
        self.family, self.device = network.family, summing_device(network.device)
        self._cache_key: str | None = None

    @property
    def _sampling(self) -> NextToken:
        return NextToken(self.network, self.decoding)

    @property
    def untempered(self) -> NextToken:
        plain = replace(self.decoding, temperature=1.0, top_k=None, top_p=None)
        return NextToken(self.network, plain)

    @property
    def max_length(self) -> int:
        return min(self.decoding.max_length, self.network.max_target_length)

    @property
    def length_limit(self) -> int:
        return self.max_length

    @property
    def support(self) -> str:
        """What its samples can be: `all` sequences, or a `truncated` set of them."""
        return "truncated" if self.decoding.truncates else "all"

    def configure(self, decoding: Mapping[str, Any]) -> None:
        # Beside a server, as in a comparison, the server's options are not meant for the network.
        decoding = {name: value for name, value in decoding.items() if name not in SERVING}
        refuse_options((name for name in decoding if not self.accepts(name)), "this model")
        self.decoding = replace(self.decoding, **decoding)
        is_instructed = "prefix" in decoding or self.decoding.prefix or self.decoding.template
        if self.network.known_prefixes and not is_instructed:
            known = ", ".join(map(repr, self.network.known_prefixes))
            warn(f"This model expects a --prefix, such as {known}.")

    @property
    def settings(self) -> dict[str, Any]:
        return self.decoding.stored()

    def accepts(self, option: str) -> bool:
        if option in PROMPTING:
            return option in self.network.prompting
        return option in vars(self.decoding)

    def cache_lists(self) -> None:
        self._cache_key = lists_key(self.describe())

    def parameters(self) -> list[Tensor]:
        return [weight for weight in self.network.module.parameters() if weight.requires_grad]

    @property
    def trains(self) -> str:
        return self.network.trains

    def _prompts(self, inputs: Sequence[Input]) -> Sequence[Prompt]:
        return prompts_for(inputs, self.decoding, self.prompters, self.is_chat)

    def whole_sources(self, inputs: Sequence[Input]) -> list[Ids]:
        """The token ids of each input's prompt, however long."""
        return self.network.encode_sources(self._prompts(inputs), self.decoding)

    def encode_sources(self, inputs: Sequence[Input]) -> list[Ids]:
        """The token ids of each input's prompt, cut to what the network can read."""
        sources, limit = self.whole_sources(inputs), self.network.max_source_length
        if cut := sum(len(ids) > limit for ids in sources):
            warn(f"{cut} sources are longer than the model's {limit} tokens, and were cut short.")
        return [self._shortened(*pair) for pair in zip(inputs, sources, strict=True)]

    def _shortened(self, item: Input, ids: Ids) -> Ids:
        """Only the source is cut, oldest turns first, so that the instructions stay."""
        limit = self.network.max_source_length
        while len(ids) > limit:
            if not item.text:
                raise CflError(
                    f"Even without a source, the prompt has over the model's {limit} tokens."
                )
            item = _shorter(item, limit / len(ids), self.is_chat)
            (ids,) = self.whole_sources([item])
        return ids

    def encode_targets(self, inputs: Sequence[Input], texts: Sequence[str]) -> list[Ids]:
        """The token ids with which the network would write each text for its input."""
        prompts = self._prompts(inputs) if self.network.continues_prompts else None
        return self.network.encode_targets(texts, prompts) if texts else []

    def _encode_outputs(
        self, inputs: Sequence[Input], outputs: Sequence[Output | Candidate]
    ) -> list[Ids]:
        """Stored ids win over the text, which may tokenise differently."""
        unknown = [place for place, output in enumerate(outputs) if output.token_ids is None]
        texts = [outputs[place].text for place in unknown]
        encoded = iter(self.encode_targets([inputs[place] for place in unknown], texts))
        return [next(encoded) if o.token_ids is None else o.token_ids for o in outputs]

    def _texts(
        self, targets: Sequence[Ids], prompts: Sequence[Prompt], in_training: bool = False
    ) -> list[str]:
        unk = self.decoding.unk
        replaces_unknown = unk == "always" or (unk == "test" and not in_training)
        sources = [prompt.text for prompt in prompts] if replaces_unknown else None
        return self.network.decode(targets, sources)

    def _within_limit(self, ids: Ids) -> Ids:
        return ids if len(ids) <= self.max_length else [*ids[: self.max_length - 1], ids[-1]]

    def _in_batches(
        self, sources: Sequence[Ids], width: int, work: Callable[[list[Ids]], Sequence[T]]
    ) -> list[T]:
        results: dict[int, T] = {}
        budget = BATCH_TOKENS[self.device.type] // width
        with progress_bar("decoding", len(sources), "line") as bar:
            for batch in length_batches([len(ids) for ids in sources], budget):
                results.update(zip(batch, work([sources[i] for i in batch]), strict=True))
                bar.update(len(batch))
        return [results[index] for index in range(len(sources))]

    def _search(self, sources: Sequence[Ids]) -> list[list[Hypothesis]]:
        decoding = replace(self.decoding, max_length=self.max_length)
        beams = self.network.fast_search(sources, decoding)
        if beams is not None:
            return beams
        model, width = self.untempered, decoding.candidates
        return self._in_batches(sources, width, lambda batch: beam_search(model, batch, width))

    def candidates(self, inputs: Sequence[Input]) -> list[list[Candidate]]:
        # An empty line stays empty: asked for a translation of nothing, a network invents one.
        nothing = [as_candidate("", Hypothesis(self.network.end_ids[:1], 0.0))]
        filled = [item for item in inputs if item.text.strip()]
        if not filled:
            return [nothing] * len(inputs)
        prompts = self._prompts(filled)
        distinct = dict(zip(prompts, filled, strict=True))
        beams = dict(zip(distinct, self._beams(list(distinct.values())), strict=True))
        targets = [hypothesis.ids for beam in beams.values() for hypothesis in beam]
        texts = iter(self._texts(targets, [prompt for prompt in beams for _ in beams[prompt]]))
        by_prompt = {
            prompt: [as_candidate(next(texts), hypothesis) for hypothesis in beam]
            for prompt, beam in beams.items()
        }
        lists = (by_prompt[prompt] for prompt in prompts)
        return [next(lists) if item.text.strip() else nothing for item in inputs]

    def _beams(self, inputs: Sequence[Input]) -> list[list[Hypothesis]]:
        sources = self.encode_sources(inputs)
        # What a network writes while it learns is not worth caching.
        if self._cache_key is None or self._cache_key != lists_key(self.describe()):
            return self._search(sources)

        def search(places: list[int]) -> list[bytes]:
            beams = self._search([sources[place] for place in places])
            return [json.dumps(list(map(astuple, beam))).encode() for beam in beams]

        keys = [digest([self._cache_key, list(ids)]) for ids in sources]
        stored = Cache(LIST_CACHE, MAX_CACHED_LISTS).get_or_compute(
            keys, [i.text for i in inputs], search
        )
        return [[Hypothesis(*fields) for fields in json.loads(beam)] for beam in stored]

    def sample(self, inputs: Sequence[Input], generator: Generator) -> list[Output]:
        """Draw an output for each input token by token, with its true log-probability."""
        check_records(inputs, Input, "inputs")
        model = self._sampling
        found = self._in_batches(
            self.encode_sources(inputs), 1, lambda batch: generate(model, batch, generator)
        )
        decoded = self._texts([hypothesis.ids for hypothesis in found], self._prompts(inputs))
        return [Output(text, h.log_prob, h.ids) for text, h in zip(decoded, found, strict=True)]

    def log_prob(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> Tensor:
        """Give log π(y|x) of whole outputs as [B] in float64, with -inf for impossible ones."""
        check_records(inputs, Input, "inputs")
        check_records(outputs, Output, "outputs")
        sources = self.encode_sources(inputs)
        targets = self._encode_outputs(inputs, outputs)
        model, cut = self._sampling, [self._within_limit(ids) for ids in targets]
        lengths = [len(source) + len(ids) for source, ids in zip(sources, cut, strict=True)]
        batches = length_batches(lengths, BATCH_TOKENS[self.device.type])
        parts = [
            model.of_sequences([sources[i] for i in b], [[cut[i]] for i in b]) for b in batches
        ]
        order = torch.tensor([index for batch in batches for index in batch]).argsort()
        pairs = zip(outputs, targets, strict=True)
        unwritable = [o.token_ids is None and self.network.unknown_id in ids for o, ids in pairs]
        if any(unwritable):
            warn(
                f"{sum(unwritable):,} outputs hold characters that the model's tokeniser lacks. It "
                "cannot write them, so their probability is 0."
            )
        too_long = torch.tensor([len(ids) > self.max_length for ids in targets])
        impossible = (too_long | torch.tensor(unwritable)).to(self.device)
        return torch.cat(parts)[order.to(self.device)].masked_fill(impossible, -torch.inf)

    @torch.no_grad()
    def as_candidates(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> list[Candidate]:
        """Outputs from elsewhere, scored as this network's search would score them."""
        ids = [self._within_limit(target) for target in self._encode_outputs(inputs, outputs)]
        scorer = NeuralDecoder(self.network, self.untempered.decoding)
        scorer.prompters = self.prompters
        log_probs = scorer.log_prob(inputs, [Output("", token_ids=target) for target in ids])
        # A banned token has no finite score, and a list needs one.
        log_probs = log_probs.nan_to_num(neginf=-1e4)
        rows = zip(outputs, ids, log_probs.tolist(), strict=True)
        return [as_candidate(o.text, Hypothesis(target, total)) for o, target, total in rows]

    def encode(self, features: Features) -> Encoded:
        sources = self.encode_sources(features.inputs)
        owners = [features.inputs[row] for row in features.row]
        targets = list(map(self._within_limit, self._encode_outputs(owners, features.candidates)))
        sizes = {"sizes": torch.tensor(features.sizes)}
        return _packed(sources, "source") | _packed(targets, "target") | sizes

    def list_scores(self, encoded: Encoded) -> ListScores:
        # A beam's entry may lie outside a truncated distribution, and still needs a rank.
        model = NextToken(self.network, replace(self.decoding, top_k=None, top_p=None))
        targets = iter(_unpacked(encoded, "target"))
        groups = [list(islice(targets, size)) for size in encoded["sizes"].tolist()]
        return self._ranked(model.of_sequences(_unpacked(encoded, "source"), groups), encoded)

    def noted_scores(self, features: Features, encoded: Encoded) -> ListScores | None:
        listed = features.candidates
        if not all(entry.token_ids and "log_prob" in entry.features for entry in listed):
            return None
        totals = torch.tensor([entry.features["log_prob"] for entry in listed], dtype=torch.float64)
        return self._ranked(send(totals, self.device), encoded)

    def _ranked(self, totals: Tensor, encoded: Encoded) -> ListScores:
        totals = totals.clamp(min=-1e4)
        ranking = self.sharpness * totals / send(encoded["target_lengths"], self.device)
        lists = Ragged.of(encoded["sizes"], self.device)
        return ListScores(totals, lists.log_softmax(ranking), ranking)

    def draw(
        self, inputs: Sequence[Input], encoded: Encoded, generator: Generator, pairs: bool
    ) -> Drawn:
        model, sources = self._sampling, _unpacked(encoded, "source")
        if pairs:
            sides, log_prob = sample_pairs(model, sources, generator)
        else:
            sides = [[hypothesis.ids for hypothesis in generate(model, sources, generator)]]
            # Samples of one source share its encoding.
            runs = groupby(zip(sources, sides[0], strict=True), key=lambda pair: pair[0])
            groups = [(source, [ids for _, ids in run]) for source, run in runs]
            log_prob = model.of_sequences([s for s, _ in groups], [ids for _, ids in groups])
        prompts = self._prompts(inputs)
        return Drawn([self._texts(side, prompts, in_training=True) for side in sides], log_prob)

    def describe(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "decoding": self.settings,
            **self.network.describe(),
            "weights_key": self.network.weights_key(),
            "vocabulary_key": self.network.vocabulary_key,
        }

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        return self.network.write_weights(folder)

    def fingerprint(self) -> str:
        return digest([self.network.fingerprint(), self.settings])

    def export(self, folder: Folder, form: str) -> bool:
        decoding = replace(self.decoding, max_length=self.max_length)
        return self.network.export(folder, decoding, form)


def as_candidate(text: str, hypothesis: Hypothesis) -> Candidate:
    """A list's entry for a hypothesis, scored by its mean token log-probability."""
    tokens = len(hypothesis.ids)
    features = {"log_prob": hypothesis.log_prob, "tokens": float(tokens)}
    return Candidate(text, hypothesis.log_prob / tokens, features, hypothesis.ids)


def _shorter(item: Input, share: float, is_chat: bool) -> Input:
    """Drop a conversation's first exchange, or else keep only this share of the text."""
    if not (is_chat and item.turns):
        return replace(item, text=item.text[: int(len(item.text) * share)])
    *earlier, last = item.turns
    instructions = [turn for turn in earlier if turn.role == SYSTEM]
    spoken = [turn for turn in earlier if turn.role != SYSTEM]
    if not spoken:
        last = Turn(last.role, last.text[: int(len(last.text) * share)])
    return replace(item, text=last.text, turns=[*instructions, *spoken[2:], last])


def _packed(sequences: Sequence[Ids], name: str) -> Encoded:
    tokens = torch.tensor([token for ids in sequences for token in ids], dtype=torch.int32)
    return {f"{name}_tokens": tokens, f"{name}_lengths": torch.tensor(list(map(len, sequences)))}


def _unpacked(encoded: Encoded, name: str) -> list[Ids]:
    tokens = iter(encoded[f"{name}_tokens"].tolist())
    return [list(islice(tokens, length)) for length in encoded[f"{name}_lengths"].tolist()]
