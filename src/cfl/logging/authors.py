"""The policies that wrote a log that grows over time."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from cfl.logging.store import Author, Manifest
from cfl.policies.policy import Policy
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY, POLICY_FOLDER, UNKNOWN_CONTENT, digest

NO_MODEL = "candidates"
"""The name of serving the first of each request's own candidates."""


def version_of(given: object, policy: Policy) -> str:
    """Its name, and a hash that tells apart two models that have had that name."""
    name = NO_MODEL if given is None else type(given).__name__
    if isinstance(given, str | os.PathLike):
        name = Path(given).resolve().name if Path(given).exists() else Path(given).name
    return f"{name}-{digest(policy.fingerprint())[:8]}"


def store_author(log: Folder, version: str, policy: Policy) -> Author:
    """Each policy has a folder of its own, so that none changes while it is read."""
    if not policy.describe():
        return Author(version, None, None)
    content = policy.fingerprint()
    key = uuid.uuid4().hex if content == UNKNOWN_CONTENT else digest([version, content])
    name = f"{POLICY_FOLDER}-{key[:12]}"
    if not (log / name).has(POLICY.header):
        policy.save(log / name)
    return Author(version, policy.describe(), name)


def with_author(manifest: Manifest, author: Author) -> Manifest:
    """The manifest, with this as the log's policy from now on."""
    earlier = manifest.authors
    if manifest.policy and not earlier:
        earlier = [Author(None, manifest.policy, manifest.policy_folder)]
    return replace(
        manifest,
        policy=author.policy,
        policy_folder=author.folder or POLICY_FOLDER,
        authors=[*(one for one in earlier if one.version != author.version), author],
    )
