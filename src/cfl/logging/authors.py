"""The authors of a log that grows over time: the policies that wrote its rows."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from cfl.logging.manifest import Author, Manifest
from cfl.policies.policy import Policy
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY, POLICY_FOLDER, UNKNOWN_CONTENT, digest

NO_MODEL = "candidates"
"""The name of serving the first of each request's own candidates."""


def version_of(origin: object, policy: Policy) -> str:
    """Name a policy after the folder or object that it came from, and a hash of its content."""
    if origin is None:
        name = NO_MODEL
    elif isinstance(origin, str | os.PathLike):
        path = Path(origin)
        name = path.resolve().name if path.exists() else path.name
    else:
        name = type(origin).__name__
    return f"{name}-{digest(policy.fingerprint())[:8]}"


def store_author(log: Folder, version: str, policy: Policy) -> Author:
    """Save a policy in the log, in a folder of its own so that none changes while it is read."""
    if not policy.describe():
        return Author(version, None, None)
    content = policy.fingerprint()
    key = uuid.uuid4().hex if content == UNKNOWN_CONTENT else digest([version, content])
    name = f"{POLICY_FOLDER}-{key[:12]}"
    if not (log / name).has(POLICY.header):
        policy.save(log / name)
    return Author(version, policy.describe(), name)


def with_author(manifest: Manifest, author: Author) -> Manifest:
    """Give the manifest with this author as the log's policy from now on."""
    earlier = manifest.authors
    if manifest.policy and not earlier:
        earlier = [Author(None, manifest.policy, manifest.policy_folder)]
    return replace(
        manifest,
        policy=author.policy,
        policy_folder=author.folder or POLICY_FOLDER,
        authors=[other for other in earlier if other.version != author.version] + [author],
    )
