"""A policy: the one chain of stages that `translate`, `serve`, `log` and `evaluate` run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from cfl.checks import check_records
from cfl.errors import CflError, warn
from cfl.features.space import Features
from cfl.policies.decoder import BaseDecoder, checked_lists
from cfl.policies.drawing import Exploration, log_prob_of_texts, ragged_of, sample_candidates
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.neural import NeuralDecoder
from cfl.policies.outside import OutsideDecoder
from cfl.policies.placeholder_guard import PlaceholderGuard
from cfl.policies.proposals import proposal_of, with_proposal, without_proposal
from cfl.policies.stages import Draw, Guard, Prompter, Proposer, Ranker, Router, Stage
from cfl.policies.trainable import Trainable
from cfl.policies.trained_on import TrainedOn
from cfl.records import Candidate, Input, Output
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import DECODER_FOLDER, POLICY, STAGE_FOLDER, UNKNOWN_CONTENT, digest

# So many samples of each input stand for a network's distribution.
DISTRIBUTION_SAMPLES = 2
# In nats. A request that explores still gets the unedited output a quarter of the time.
PROPOSAL_LEAD = math.log(3)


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


def as_output(candidate: Candidate, log_prob: float) -> Output:
    return Output(candidate.text, log_prob, candidate.token_ids, candidate.system, candidate.call)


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
    only_prompts: bool = False
    """Whether its stages propose and guard nothing, as while a ranker or a network learns."""
    trained_on: TrainedOn = field(default_factory=TrainedOn)
    was_saved: bool = False
    """Whether it comes from a log or a saved model, and so remembers how it is prompted."""

    def put_stage(self, stage: Stage) -> None:
        """Run this prompter, proposer or guard, in the place of any of its type or else last."""
        stages = [stage if type(one) is type(stage) else one for one in self.stages]
        self.set_stages(stages if stage in stages else [*stages, stage])

    def set_stages(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.decoder.prompters = [stage for stage in stages if isinstance(stage, Prompter)]
        if stages and self.scorer is None and isinstance(self.decoder, OutsideDecoder):
            # An outside decoder is never stored, so the ranker's header carries the stages.
            self.ranker = GibbsRanker(device=self.device)

    def configure_stages(self, decoding: Mapping[str, Any]) -> None:
        """Tell the stages what the user's decoding options say of all inputs."""
        field_values = dict(decoding.get("field_values", {}))
        language = decoding.get("target_language") or self.decoder.settings.get("target_language")
        if language and "{" not in language and not field_values:
            field_values["target_language"] = language
        for stage in self.stages:
            stage.use_fields(field_values)

    # The chain.

    def with_candidates(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Route, prompt, generate and propose."""
        return self.with_proposals(self.with_lists(inputs))

    def with_lists(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Route, prompt and generate. An input that brings a list is not decoded."""
        check_records(inputs, Input, "inputs")
        if missing := [item for item in inputs if not item.candidates]:
            lists = iter(self._new_lists(missing))
            inputs = [i if i.candidates else replace(i, candidates=next(lists)) for i in inputs]
        return inputs

    @torch.no_grad()
    def with_proposals(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Propose. What an earlier run proposed for these lists makes way."""
        proposers = self._list_stages(Proposer)
        if not (proposers and inputs):
            return inputs
        inputs = list(map(without_proposal, inputs))
        lists = Features(inputs)
        favourites = lists.starts
        if len(lists) > len(inputs):
            favourites = lists.best_entries(self.logits(lists).cpu().numpy())
        versions = [[lists.candidates[entry].text for entry in favourites.tolist()]]
        for stage in proposers:
            versions.append(list(stage.propose(inputs, versions[-1])))
        names = [stage.describe()["family"] for stage in proposers]
        for row, texts in enumerate(zip(*versions, strict=True)):
            if texts[-1] != texts[0]:
                editors = [
                    name for name, (a, b) in zip(names, pairwise(texts), strict=True) if a != b
                ]
                place = int(lists.rank[favourites[row]])
                inputs[row] = with_proposal(inputs[row], place, texts[-1], editors)
        return inputs

    def _new_lists(self, inputs: Sequence[Input]) -> Sequence[Sequence[Candidate]]:
        if self.router:
            engines = [Candidate(name, system=name) for name in self.router.engine_names]
            return [engines] * len(inputs)
        return checked_lists(self.decoder.candidates(inputs), len(inputs))

    def logits(self, lists: Features) -> Tensor:
        """Guard and rank: each candidate's score, [N], with -inf for those that are ruled out."""
        is_proposal = np.zeros(len(lists), dtype=bool)
        is_proposal[lists.starts + lists.sizes - 1] = [bool(proposal_of(i)) for i in lists.inputs]
        logits = self._ranked(lists, is_proposal)
        # A logged list may hold a proposal that this policy cannot make.
        allowed = ~is_proposal | self.edits_outputs
        guards = [] if self.router else [PlaceholderGuard(), *self._list_stages(Guard)]
        for guard in guards:
            passes = allowed & guard.passes(lists)
            allowed = np.where(lists.list_mean(passes) > 0, passes, allowed)
        if allowed.all():
            return logits
        return logits.masked_fill(torch.tensor(~allowed, device=logits.device), -torch.inf)

    def _ranked(self, lists: Features, is_proposal: NDArray[np.bool_]) -> Tensor:
        """The ranker scores what the decoder wrote, and a proposal leads all of that."""
        ranker = self.scorer or GibbsRanker(device=self.device)
        if not is_proposal.any():
            return ranker.logits(lists)
        written = lists.only(~is_proposal)
        scores = ranker.logits(written)
        leading = scores[ragged_of(written, scores.device).argmax(scores)] + PROPOSAL_LEAD
        is_written = torch.tensor(~is_proposal, device=scores.device)
        return leading[ragged_of(lists, scores.device).row].masked_scatter(is_written, scores)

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
            return Decisions(inputs, [as_output(candidate, 0.0) for candidate in best])
        if network := self.token_sampler:
            return Decisions(inputs, network.sample(inputs, generator))
        return self.draw_from(self.with_candidates(inputs), generator)

    @torch.no_grad()
    def draw_from(self, inputs: Sequence[Input], generator: Generator) -> Decisions:
        """Guard, rank and draw, for inputs that have been through `with_candidates`."""
        lists = Features(inputs)
        log_probs = self._chances(lists)
        chosen, propensities = sample_candidates(lists, log_probs, generator)
        outputs = list(map(as_output, chosen, propensities.tolist()))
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
        return self.with_lists(inputs) if self.chooses_from_lists else inputs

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
    def writes_texts(self) -> bool:
        """False for a router that only names the engine to call."""
        return self.router is None

    @property
    def answers_chats(self) -> bool:
        """Whether it writes a text from a request alone."""
        return self.writes_texts and not self.needs_lists

    @property
    def chooses_from_lists(self) -> bool:
        """False for a network or a server alone, which has no use for a request's own list."""
        if self.scorer or isinstance(self.decoder, OutsideDecoder):
            return True
        return bool(self._list_stages(Proposer) or self._list_stages(Guard))

    def _list_stages(self, kind: Any) -> list[Any]:
        """Its proposers or its guards. A router's candidates are names, which need neither."""
        if self.only_prompts or self.router:
            return []
        return [stage for stage in self.stages if isinstance(stage, kind)]

    @property
    def needs_lists(self) -> bool:
        """Whether it cannot decode, so that every input must bring its candidates."""
        is_outside = isinstance(self.decoder, OutsideDecoder) and self.decoder.system is None
        return is_outside and self.router is None

    @property
    def edits_outputs(self) -> bool:
        return bool(self._list_stages(Proposer))

    @property
    def only_edits(self) -> bool:
        """Whether it has proposers, and has learned no ranking, so one output a request will do."""
        has_learned = bool(getattr(self.ranker, "space", None))
        return self.needs_lists and self.edits_outputs and not has_learned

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
            if self.only_prompts:
                description["only_prompts"] = True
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
        if self.scorer or not self.decoder.export(folder, form):
            raise CflError(
                f"This model is of the family {self.family}, which has no Hugging Face form. "
                "Only models learned with --family neural can be exported."
            )
        for stage in self.stages:
            warn(f"The export is the network alone, without its {stage.describe()['family']}.")
