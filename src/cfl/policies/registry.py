"""The decoders and other stages that cfl can open. Each one's module loads when it is asked."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, Protocol

import torch

from cfl.errors import CflError
from cfl.policies.decoder import BaseDecoder
from cfl.policies.drawing import Exploration
from cfl.policies.gibbs import GibbsRanker, GibbsRouter
from cfl.policies.policy import Policy
from cfl.policies.routed.engines import Engine, Engines, Price
from cfl.policies.routed.policy import RoutedPolicy
from cfl.policies.trained_on import TrainedOn
from cfl.records import Location
from cfl.storage.folder import Folder
from cfl.storage.formats import DECODER_FOLDER, ENGINE_FOLDER, POLICY, STAGE_FOLDER

# By family; each module is a `Backend`. Names are offered to the last one first.
BACKENDS = {
    "neural": "cfl.policies.backends.huggingface",
    "gru": "cfl.policies.backends.gru",
    "server": "cfl.policies.backends.server",
}
# Prompters, proposers and guards, by family. Each module has a `read` like a backend's.
STAGES = {"memory": "cfl.policies.remembering", "glossary": "cfl.policies.glossary"}


class Backend(Protocol):
    def read(self, folder: Folder, header: Mapping[str, Any], device: torch.device) -> BaseDecoder:
        """Open what the decoder's `describe` and `write_weights` stored."""

    def from_name(self, name: Location, device: torch.device) -> BaseDecoder | None:
        """Open a name that a user gave, if it is this backend's. A backend may leave this out."""


def named_decoder(name: Location, device: torch.device) -> BaseDecoder | None:
    """Open a name such as a hub's or a server's. Gives None if no backend takes it."""
    for module in reversed(BACKENDS.values()):
        backend: Backend = resolve_name(module)
        if hasattr(backend, "from_name") and (decoder := backend.from_name(name, device)):
            return decoder
    return None


def read_policy(folder: Folder, device: torch.device) -> Policy:
    """Open what `Policy.save` wrote, with all its stages."""
    with POLICY.read(folder) as header:
        if header["family"] == GibbsRanker.family:
            policy = _read_gibbs(folder, header, device)
            policy.trained_on = TrainedOn.read(folder, header)
        else:
            policy = Policy(_read_stage(BACKENDS, folder, header, device))
            policy.trained_on = policy.decoder.trained_on = TrainedOn.read(folder, header)
        for number, stored in enumerate(header.get("stages", ())):
            stage_folder = folder / STAGE_FOLDER.format(number)
            policy.put_stage(_read_stage(STAGES, stage_folder, stored, device))
        policy.only_prompts = header.get("only_prompts", False)
        policy.was_saved = True
        if "engines" in header:
            return RoutedPolicy.with_engines(policy, _read_engines(folder, header, device))
        return policy


def _read_engines(folder: Folder, header: Mapping[str, Any], device: torch.device) -> Engines:
    engines = {}
    for number, stored in enumerate(header["engines"]):
        policy = read_policy(folder / ENGINE_FOLDER.format(number), device)
        engines[stored["name"]] = Engine(policy, stored["price"] and Price(**stored["price"]))
    return Engines(engines, header["budget"])


def _read_stage(
    modules: Mapping[str, str], folder: Folder, header: Mapping[str, Any], device: torch.device
) -> Any:
    if header["family"] not in modules:
        raise CflError(f"{folder} is of the unknown family {header['family']!r}. Upgrade cfl.")
    return resolve_name(modules[header["family"]]).read(folder, header, device)


def _read_gibbs(folder: Folder, header: Mapping[str, Any], device: torch.device) -> Policy:
    policy = Policy(draw=Exploration(float(header["exploration"])))
    alpha, decoder = float(header["alpha"]), header["decoder"]
    scorer: GibbsRanker
    if decoder and decoder["family"] == "engines":
        scorer = policy.router = GibbsRouter(decoder["names"], alpha, device)
    else:
        scorer = policy.ranker = GibbsRanker(alpha, device)
        if decoder:
            policy.decoder = read_policy(folder / DECODER_FOLDER, device).decoder
    scorer.read_weights(folder, header)
    return policy
