"""A router that has its engines, and so gives texts."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Generator

from cfl.policies.gibbs import GibbsRouter
from cfl.policies.policy import Decisions, Policy
from cfl.policies.proposals import unedited
from cfl.policies.routed.engines import Engines, tokens_of
from cfl.records import PROPOSED, Call, Input, Output
from cfl.storage.folder import Folder
from cfl.storage.formats import ROUTED, digest


@dataclass(eq=False, repr=False)
class RoutedPolicy(Policy):
    """Its candidates and probabilities are of the engines' names, so judging it calls none."""

    decoder: Engines
    router: GibbsRouter

    @classmethod
    def with_engines(cls, routing: Policy, engines: Engines) -> "RoutedPolicy":
        """Give a policy that only names an engine these engines. It names no others from now on."""
        assert isinstance(routing.router, GibbsRouter)
        routing.router.engine_names = list(engines.by_name)
        fields: dict[str, Any] = vars(routing) | {"decoder": engines}
        return cls(**fields)

    @property
    def writes_texts(self) -> bool:
        return True

    @property
    def support(self) -> str:
        return ROUTED

    @property
    def has_learned(self) -> bool:
        return self.router.space is not None

    def only(self, name: str) -> "RoutedPolicy":
        """Give the policy that always calls this engine."""
        engines = Engines({name: self.decoder.by_name[name]}, budget=None)
        return replace(self, decoder=engines, router=GibbsRouter([name]))

    def chain_of(self, name: str) -> Policy:
        """Give one engine's policy, with this one's memory and glossary in the place of its own."""
        engine = self.decoder.by_name[name].policy
        if not self.stages:
            return engine
        chain = replace(engine, decoder=copy.copy(engine.decoder), only_prompts=self.only_prompts)
        for stage in self.stages:
            chain.put_stage(stage)
        return chain

    def decide(self, inputs: Sequence[Input], generator: Generator | None = None) -> Decisions:
        """Draw an engine for each input, whose chance is the propensity, and call only that."""
        self.decoder.connect()
        inputs = [replace(item, candidates=()) for item in inputs]
        drawn = super().decide(inputs, generator)
        outputs, names = drawn.outputs, self.router.engine_names
        for name in self.decoder.by_name:
            rows = [row for row, output in enumerate(outputs) if output.system == name]
            if not rows:
                continue
            written = self.chain_of(name).decide([inputs[row] for row in rows])
            for row, item, output in zip(rows, written.inputs, written.outputs, strict=True):
                chances = {name: 1.0}
                if drawn.chances:
                    chances = dict(zip(names, drawn.chances[row], strict=True))
                call = replace(output.call or Call(), chances=chances)
                output = replace(output, log_prob=outputs[row].log_prob, call=call)
                inputs[row], outputs[row] = self.as_logged(name, item, output)
        return Decisions(inputs, outputs)

    def best(self, inputs: Sequence[Input]) -> list[str]:
        return [output.text for output in self.decide(inputs).outputs]

    def as_logged(self, name: str, item: Input, output: Output) -> tuple[Input, Output]:
        """Give an engine's output its name and price. Of its list, only an edit's texts stay."""
        call, price = output.call or Call(), self.decoder.by_name[name].price
        if price:
            call = replace(call, price=price.of_tokens(*tokens_of(item, output.text, call)))
        bare = replace(item, candidates=())
        if original := unedited(item, output.text):
            edit = item.candidates[-1]
            edit = replace(edit, features={**edit.features, PROPOSED: 0.0})
            bare = replace(item, candidates=[replace(original, token_ids=None), edit])
        return bare, Output(output.text, output.log_prob, system=name, call=call)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.decoder.describe()

    def fingerprint(self) -> str:
        return digest([super().fingerprint(), self.decoder.fingerprint()])

    def save(self, folder: Folder, provenance: Mapping[str, Any] | None = None) -> None:
        self.decoder.write_weights(folder)
        super().save(folder, provenance)
