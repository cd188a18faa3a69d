"""Named engines with their prices, as one decoder."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cfl.errors import CflError, warn
from cfl.policies.backends.server.decoder import ServerDecoder
from cfl.policies.decoder import BaseDecoder
from cfl.policies.policy import Policy
from cfl.policies.prompts import decoding_flag
from cfl.records import Call, Candidate, Input
from cfl.storage.folder import Folder
from cfl.storage.formats import ENGINE_FOLDER, digest

# Where an engine does not say how many tokens it has used.
BYTES_A_TOKEN = 4
FOR_ALL_ENGINES = ("field_values", "concurrency")


@dataclass(frozen=True)
class Price:
    """For a million tokens."""

    input: float
    output: float

    def of_tokens(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


def tokens_of(request: Input, output: str, call: Call) -> tuple[float, float]:
    """Give the tokens that went in and came out, or else an estimate from the texts."""
    if call.input_tokens is not None and call.output_tokens is not None:
        return call.input_tokens, call.output_tokens
    asked = "".join(turn.text for turn in request.turns) or request.text
    return len(asked.encode()) / BYTES_A_TOKEN, len(output.encode()) / BYTES_A_TOKEN


@dataclass(frozen=True)
class Engine:
    policy: Policy
    price: Price | None = None

    @property
    def server(self) -> ServerDecoder | None:
        decoder = self.policy.decoder
        return decoder if isinstance(decoder, ServerDecoder) else None

    @property
    def identity(self) -> str:
        """A hash of all that decides its outputs. Its address, key and price may change."""
        if self.server is None:
            return digest(self.policy.fingerprint())
        parts = [self.policy.scorer, *self.policy.stages]
        return digest([self.server.model, self.server.settings, [p and p.content() for p in parts]])


class Engines(BaseDecoder):
    """The first is the incumbent. A `budget` caps the mean price of a served request."""

    family = "engines"

    def __init__(self, by_name: Mapping[str, Engine], budget: float | None) -> None:
        self.by_name, self.budget = dict(by_name), budget

    @property
    def _decoders(self) -> list[BaseDecoder]:
        return [engine.policy.decoder for engine in self.by_name.values()]

    @property
    def servers(self) -> list[ServerDecoder]:
        return [engine.server for engine in self.by_name.values() if engine.server]

    def candidates(self, inputs: Sequence[Input]) -> Sequence[Sequence[Candidate]]:
        return next(iter(self.by_name.values())).policy.candidates(inputs)

    @property
    def is_chat(self) -> bool:
        return any(decoder.is_chat for decoder in self._decoders)

    def configure(self, decoding: Mapping[str, Any]) -> None:
        for name in decoding.keys() - {"server", *FOR_ALL_ENGINES}:
            warn(f"{decoding_flag(name)} has no effect: each engine has its own settings.")
        if "server" in decoding:
            self.trust(decoding["server"].split(","))
        for engine in self.by_name.values():
            names = FOR_ALL_ENGINES if engine.server else ["field_values"]
            engine.policy.decoder.configure({n: decoding[n] for n in names if n in decoding})
            engine.policy.configure_stages(decoding)

    def trust(self, addresses: Collection[str]) -> None:
        for decoder in self._decoders:
            decoder.trust(addresses)

    def connect(self) -> None:
        """Raise now if any engine's address is not trusted, or its key is missing."""
        if untrusted := [server for server in self.servers if not server.is_trusted]:
            addresses = ",".join(dict.fromkeys(server.address for server in untrusted))
            keys = sorted({server.key_variable for server in untrusted if server.key_variable})
            sent = f"your texts and {', '.join(keys)}" if keys else "your texts"
            raise CflError(
                f"This policy remembers servers that would get {sent}. If you trust them, add "
                f"--server {addresses}, or give the engines file as --policy."
            )
        for server in self.servers:
            server.connect()

    def give_up_after(self, seconds: float, retries: int = 1) -> None:
        # Asking another engine is quicker than asking one again.
        for decoder in self._decoders:
            decoder.give_up_after(seconds, retries if len(self.by_name) == 1 else 0)

    def describe(self) -> dict[str, Any]:
        engines = [
            {"name": name, "identity": one.identity, "price": one.price and asdict(one.price)}
            for name, one in self.by_name.items()
        ]
        return {"engines": engines, "budget": self.budget}

    def content(self) -> Any:
        return [self.describe(), [one.policy.fingerprint() for one in self.by_name.values()]]

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        for number, engine in enumerate(self.by_name.values()):
            engine.policy.save(folder / ENGINE_FOLDER.format(number))
        return {}
