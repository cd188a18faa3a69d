"""From what a user gives as `--policy` to a policy that is ready to use."""

import copy
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.policies.decoder import BaseDecoder
from cfl.policies.outside import OutsideDecoder
from cfl.policies.policy import Policy
from cfl.policies.prompts import PROMPTING, decoding_flag
from cfl.policies.protocols import PolicyLike
from cfl.policies.registry import named_decoder, read_policy
from cfl.policies.routed.file import read_engines_file
from cfl.records import Location
from cfl.runtime.devices import choose_device
from cfl.storage.folder import Folder
from cfl.storage.formats import (
    JOB_FILE,
    LOG,
    POLICY,
    POLICY_FOLDER,
    ROUTED,
    is_engines_file,
    is_log,
    policy_folder,
)


@checks_arguments
def load_policy(name: Location, device: str = "auto") -> Policy:
    """Open a hub name, a Hugging Face folder, a saved model, an engines file, or a log's policy."""
    if is_engines_file(name):
        return read_engines_file(name, partial(load_policy, device=device))
    target = choose_device(device)
    if decoder := named_decoder(name, target):
        return Policy(decoder)
    if re.fullmatch(r"https?://.*/v\d+/?", str(name)) and not _holds_policy(name):
        raise CflError("That address looks like a chat server's. Name its model with --model NAME.")
    folder = Folder(name)
    if is_log(name):
        with LOG.read(folder) as manifest:
            if manifest["policy"] is None:
                raise CflError(
                    f"{name} was imported, or served without a model, so its policy is unknown. "
                    "Give --policy NAME, or name the model itself in its place."
                )
            place = policy_folder(folder, manifest.get("policy_folder", POLICY_FOLDER))
        return read_policy(place, target)
    if not folder.has():
        raise CflError(f"{name}: no such model or log.")
    if not (folder.has(POLICY.header) or folder.has(JOB_FILE)):
        raise CflError(f"{name} is not a saved model, a log or a Hugging Face folder.")
    return read_policy(folder, target)


def _holds_policy(url: Location) -> bool:
    with suppress(CflError):
        return Folder(url).has(POLICY.header) or is_log(url)
    return False


def _opened(given: PolicyLike | None, device: str) -> Policy:
    if isinstance(given, str | os.PathLike):
        return load_policy(given, device)
    # Learning and decoding options must not change the caller's object.
    if isinstance(given, Policy):
        return copy.deepcopy(given)
    if isinstance(given, BaseDecoder):
        return Policy(copy.deepcopy(given))
    return Policy(OutsideDecoder(given, choose_device(device)))


def open_policy(given: PolicyLike | None, device: str, decoding: Mapping[str, Any]) -> Policy:
    """Open what a user gave, with their decoding options. None takes each list's first line."""
    policy = _opened(given, device)
    policy.decoder.configure(decoding)
    policy.configure_stages(decoding)
    return policy


def open_only_policy(
    given: PolicyLike | None, device: str, decoding: Mapping[str, Any], lists: object
) -> Policy:
    """As `open_policy`, where no other policy could be meant by an option or by the `lists`."""
    policy = _opened(given, device)
    if isinstance(policy.decoder, OutsideDecoder):
        for name in sorted(decoding.keys() - {"field_values"}):
            raise CflError(
                f"{decoding_flag(name)} has no effect: the lists come from another decoder. "
                "Leave it out."
            )
    policy.decoder.configure(decoding)
    policy.configure_stages(decoding)
    check_lists_are_used(policy, lists)
    return policy


def open_baseline(
    given: PolicyLike | None, device: str, decoding: Mapping[str, Any], target: Policy | None
) -> Policy:
    """Open the policy that `target` is compared with.

    One that was saved has its own prompt and model. Any other takes the target's settings.
    """
    policy = _opened(given, device)
    policy.configure_stages(decoding)
    if policy.was_saved:
        policy.decoder.configure(
            {k: v for k, v in decoding.items() if k not in (*PROMPTING, "model")}
        )
        return policy
    inherited = {**(target.decoder.settings if target else {}), **decoding}
    # Truncation belongs to the log that the target wrote.
    wanted = inherited.keys() - {"top_k", "top_p"}
    policy.decoder.configure(
        {k: inherited[k] for k in wanted if policy.decoder.accepts(k) and inherited[k] != ""}
    )
    return policy


def check_lists_are_used(policy: Policy, lists: object) -> None:
    """Raise if the user gave `lists` to a policy that would ignore them."""
    if lists and policy.support == ROUTED:
        raise CflError("These engines write their own outputs. Leave out --nbest and --system.")
    if lists and not policy.chooses_from_lists:
        raise CflError(
            "A network writes its own candidates. Leave out --nbest and --system, or the network."
        )


def check_lists_are_given(policy: Policy, lists: object) -> None:
    """Raise if the policy cannot decode, and the user gave no `lists`."""
    if policy.needs_lists and not lists:
        raise CflError(
            "This policy reranks the lists of an outside decoder, and has none for these "
            "sources. Give them with --nbest, or each engine's outputs with --system NAME=FILE."
        )
