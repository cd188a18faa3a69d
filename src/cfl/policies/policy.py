"""A policy: the one chain of stages that `translate`, `serve`, `log` and `evaluate` run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from cfl.checks import check_records
from cfl.errors import CflError
from cfl.features.space import Features
from cfl.policies.decoder import BaseDecoder, checked_lists
from cfl.policies.drawing import Exploration, log_prob_of_texts, ragged_of, sample_candidates
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.neural import NeuralDecoder
from cfl.policies.outside import OutsideDecoder
from cfl.policies.stages import Draw, Guard, Prompter, Proposer, Ranker, Router, Stage
from cfl.policies.trainable import Trainable
from cfl.policies.trained_on import TrainedOn
from cfl.records import Candidate, Input, Output
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import DECODER_FOLDER, POLICY, UNKNOWN_CONTENT, digest
from cfl.texts import canonical

# So many samples of each input stand for a network's distribution.
DISTRIBUTION_SAMPLES = 2
STAGE_FOLDER = "stage-{}"


@dataclass(frozen=True)
class Decisions:
    """What a policy shows for B inputs."""

    inputs: Sequence[Input]
    """With the lists that it chose from, if it had any."""
    outputs: list[Output]
    chances: Sequence[Sequence[float]] | None = None
    """Of each entry of those lists, where the outputs were drawn from them."""


@dataclass(frozen=True)
class Distribution:
    """What a policy may show for each of B inputs: N outputs in all, with their weights."""

    outputs: Sequence[Sequence[Candidate]]
    log_probs: Tensor
    """[N]. Each input's weights sum to 1."""
    is_complete: bool = True
    """False where the outputs are only a few samples, of equal weight."""


@dataclass(eq=False, repr=False)
class Policy:
    """Turns requests into outputs, by the stages that `cfl.policies.stages` describes."""

    decoder: BaseDecoder = field(default_factory=OutsideDecoder)
    router: Router | None = None
    """With one, the output is an engine's name, and the application calls that engine."""
    ranker: Ranker | None = None
    """Without one, the decoder's scores rank its lists."""
    draw: Draw = field(default_factory=Exploration)
    stages: Sequence[Stage] = ()
    """Its prompters, proposers and guards. One stage may be several of these."""
    trained_on: TrainedOn = field(default_factory=TrainedOn)
    was_saved: bool = False
    """Whether it comes from a log or a saved model, and so remembers how it is prompted."""

    def add_stage(self, stage: Stage) -> None:
        """Run this prompter, proposer or guard after the others of its kind."""
        self.stages = [*self.stages, stage]
        self.decoder.prompters = [one for one in self.stages if isinstance(one, Prompter)]
        if self.scorer is None and isinstance(self.decoder, OutsideDecoder):
            # An outside decoder is never stored, so the ranker's header carries the stages.
            self.ranker = GibbsRanker(device=self.device)

    # The chain.

    def with_candidates(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Route, prompt, generate and propose. An input that brings a list is not decoded."""
        check_records(inputs, Input, "inputs")
        if missing := [item for item in inputs if not item.candidates]:
            lists = iter(self._new_lists(missing))
            inputs = [i if i.candidates else replace(i, candidates=next(lists)) for i in inputs]
        for stage in self.stages:
            if isinstance(stage, Proposer):
                pairs = zip(inputs, stage.propose(inputs), strict=True)
                inputs = [_with_proposals(item, proposals) for item, proposals in pairs]
        return inputs

    def _new_lists(self, inputs: Sequence[Input]) -> Sequence[Sequence[Candidate]]:
        if self.router:
            engines = [Candidate(name, system=name) for name in self.router.engine_names]
            return [engines] * len(inputs)
        return checked_lists(self.decoder.candidates(inputs), len(inputs))

    def logits(self, lists: Features) -> Tensor:
        """Guard and rank: each candidate's score, [N], with -inf for those that are ruled out."""
        logits = (self.scorer or GibbsRanker(device=self.device)).logits(lists)
        allowed = np.ones(len(lists), dtype=bool)
        for stage in self.stages:
            if isinstance(stage, Guard):
                passes = allowed & stage.passes(lists)
                allowed = np.where(lists.list_mean(passes) > 0, passes, allowed)
        if allowed.all():
            return logits
        return logits.masked_fill(torch.tensor(~allowed, device=logits.device), -torch.inf)

    def _chances(self, lists: Features) -> Tensor:
        """Draw: the log-probability [N] with which each candidate is shown."""
        return self.draw.log_probs(self.logits(lists), ragged_of(lists, self.device))

    def decide(self, inputs: Sequence[Input], generator: Generator | None = None) -> Decisions:
        """Run the whole chain. With a random generator it samples, and without takes the best."""
        if generator is None:
            if self.chooses_from_lists:
                inputs = self.with_candidates(inputs)
                lists = self._best_first(Features(inputs))
            else:
                lists = self.candidates(inputs)
            best = [candidates[0] for candidates in lists]
            return Decisions(inputs, [Output(c.text, 0.0, c.token_ids, c.system) for c in best])
        if network := self.token_sampler:
            return Decisions(inputs, network.sample(inputs, generator))
        return self.draw_from(self.with_candidates(inputs), generator)

    @torch.no_grad()
    def draw_from(self, inputs: Sequence[Input], generator: Generator) -> Decisions:
        """Guard, rank and draw, for inputs that have been through `with_candidates`."""
        lists = Features(inputs)
        log_probs = self._chances(lists)
        chosen, propensities = sample_candidates(lists, log_probs, generator)
        outputs = [
            Output(candidate.text, log_prob, candidate.token_ids, candidate.system)
            for candidate, log_prob in zip(chosen, propensities.tolist(), strict=True)
        ]
        chances = iter(log_probs.exp().tolist())
        return Decisions(inputs, outputs, [list(islice(chances, size)) for size in lists.sizes])

    @torch.no_grad()
    def ranked(self, lists: Features) -> list[list[Candidate]]:
        """As `candidates`, for inputs whose features a reward model will need too."""
        inputs = lists.inputs
        if not self.chooses_from_lists:
            inputs = [replace(item, candidates=()) for item in inputs]
        inputs = self.with_candidates(inputs)
        if inputs is not lists.inputs:
            lists = Features(inputs)
        return self._best_first(lists)

    @torch.no_grad()
    def _best_first(self, lists: Features) -> list[list[Candidate]]:
        order = np.lexsort((-self.logits(lists).cpu().numpy(), lists.row))
        candidates = (lists.candidates[entry] for entry in order.tolist())
        return [list(islice(candidates, size)) for size in lists.sizes]

    def candidates(self, inputs: Sequence[Input]) -> list[list[Candidate]]:
        """Give each input's list, best first."""
        check_records(inputs, Input, "inputs")
        return self.ranked(Features(inputs))

    def best(self, inputs: Sequence[Input]) -> list[str]:
        """Give the text that it ships for each input."""
        return [candidates[0].text for candidates in self.candidates(inputs)]

    def sample(self, inputs: Sequence[Input], generator: Generator) -> list[Output]:
        """Draw an output for each input, with its true log-probability."""
        return self.decide(inputs, generator).outputs

    def log_prob(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> Tensor:
        """Give log π(y|x) as [B] in float64, with -inf for what it cannot show."""
        if network := self.token_sampler:
            return network.log_prob(inputs, outputs)
        check_records(outputs, Output, "outputs")
        lists = Features(self.with_candidates(inputs))
        return log_prob_of_texts(lists, self._chances(lists), [output.text for output in outputs])

    @torch.no_grad()
    def distribution(self, inputs: Sequence[Input], seed: int) -> Distribution:
        """Give outputs over which a weighted mean estimates the expectation under π unbiasedly."""
        if self.token_sampler is None:
            lists = Features(self.with_candidates(inputs))
            return Distribution([item.candidates for item in lists.inputs], self._chances(lists))
        repeated = [item for item in inputs for _ in range(DISTRIBUTION_SAMPLES)]
        drawn = [Candidate(output.text) for output in self.sample(repeated, self.generator(seed))]
        weights = torch.full((len(drawn),), -math.log(DISTRIBUTION_SAMPLES), dtype=torch.float64)
        return Distribution(list(chunks(drawn, DISTRIBUTION_SAMPLES)), weights, is_complete=False)

    def with_fixed_lists(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Decode now any lists that it chooses from, so that asking it again decodes nothing."""
        return self.with_candidates(inputs) if self.chooses_from_lists else inputs

    def expect(self, inputs: Iterable[Input]) -> None:
        """Tell the decoder of all that it will be asked for, before a job asks in parts."""
        brings_list = self.chooses_from_lists
        self.decoder.expect(item for item in inputs if not (brings_list and item.candidates))

    def generator(self, seed: int) -> Generator:
        """A seeded random generator for `sample`."""
        return Generator(self.device).manual_seed(seed)

    # What its stages make it.

    @property
    def scorer(self) -> Ranker | None:
        return self.router or self.ranker

    @property
    def neural_decoder(self) -> NeuralDecoder | None:
        return self.decoder if isinstance(self.decoder, NeuralDecoder) else None

    @property
    def token_sampler(self) -> NeuralDecoder | None:
        """The network, where no later stage needs a list, so that it draws token by token."""
        return None if self.chooses_from_lists else self.neural_decoder

    @property
    def trainable(self) -> Trainable:
        """The stage whose parameters learning changes."""
        stage = self.scorer or self.decoder
        assert isinstance(stage, Trainable)
        return stage

    @property
    def chooses_from_lists(self) -> bool:
        """False for a network or a server alone, which has no use for a request's own list."""
        if self.scorer or isinstance(self.decoder, OutsideDecoder):
            return True
        return any(isinstance(stage, Proposer | Guard) for stage in self.stages)

    @property
    def needs_lists(self) -> bool:
        """Whether it cannot decode, so that every input must bring its candidates."""
        is_outside = isinstance(self.decoder, OutsideDecoder) and self.decoder.system is None
        return is_outside and self.router is None

    @property
    def support(self) -> str:
        """What its samples can be: `candidates`, `all` sequences or a `truncated` set of them."""
        return self.token_sampler.support if self.token_sampler else "candidates"

    @property
    def engines(self) -> Sequence[str]:
        """The engines that it needs, if it chooses among engines."""
        return self.scorer.engines if self.scorer else ()

    @property
    def family(self) -> str:
        return self.describe().get("family", self.decoder.family)

    @property
    def device(self) -> torch.device:
        return (self.scorer or self.decoder).device

    # Its stored form. A ranker's or a router's header holds what makes its lists as `decoder`.

    def describe(self) -> dict[str, Any]:
        """The settings that define it, as JSON values. An outside decoder alone has none."""
        description = self.decoder.describe()
        if self.router:
            description = {"family": "engines", "names": list(self.router.engine_names)}
        if self.scorer:
            own = self.scorer.describe() | self.draw.describe()
            description = own | {"decoder": description or None}
        if self.stages:
            description["stages"] = [stage.describe() for stage in self.stages]
        return description

    def fingerprint(self) -> str:
        """A hash that is equal for policies that behave alike, wherever their files are."""
        fingerprint = self.decoder.fingerprint()
        if fingerprint == UNKNOWN_CONTENT:
            return fingerprint
        if self.router:
            fingerprint = digest(self.describe()["decoder"])
        if self.scorer:
            alpha, *weights = self.scorer.content()
            fingerprint = digest([alpha, *self.draw.describe().values(), fingerprint, *weights])
        if self.stages:
            fingerprint = digest([fingerprint, *(stage.content() for stage in self.stages)])
        return fingerprint

    def save(self, folder: Folder, provenance: Mapping[str, Any] | None = None) -> None:
        """Write every stage into the folder. `provenance` holds further fields of its header."""
        header = self.describe()
        if self.router:
            no_rows = TrainedOn().write(folder / DECODER_FOLDER)
            POLICY.write(folder / DECODER_FOLDER, header["decoder"] | no_rows)
        elif self.ranker and header["decoder"]:
            Policy(self.decoder, trained_on=self.decoder.trained_on).save(folder / DECODER_FOLDER)
        header |= (self.scorer or self.decoder).write_weights(folder)
        for number, stage in enumerate(self.stages):
            header["stages"][number] |= stage.write_weights(folder / STAGE_FOLDER.format(number))
        POLICY.write(folder, {**header, **(provenance or {}), **self.trained_on.write(folder)})

    def export(self, folder: Folder, form: str) -> None:
        """Write a network that is the whole policy in a form that runs without cfl."""
        if self.scorer or self.stages or not self.decoder.export(folder, form):
            raise CflError(
                f"This model is of the family {self.family}, which has no Hugging Face form. "
                "Only models learned with --family neural can be exported."
            )


def _with_proposals(item: Input, proposals: Sequence[Candidate]) -> Input:
    """A logged list may hold them already."""
    listed = {canonical(candidate.text) for candidate in item.candidates}
    new = [candidate for candidate in proposals if canonical(candidate.text) not in listed]
    return replace(item, candidates=[*item.candidates, *new])
