"""What an engine's name stands for in a log."""

from cfl.errors import CflError
from cfl.logging.manifest import Manifest
from cfl.policies.policy import Policy


def check_names_mean_the_same(manifest: Manifest, policy: Policy) -> None:
    """The ratings of an engine's name must all be of one engine."""
    identities = {one["name"]: one["identity"] for one in policy.describe().get("engines", ())}
    writers = [manifest.policy, *(author.policy for author in manifest.authors)]
    for earlier in (one for writer in writers if writer for one in writer.get("engines", ())):
        if identities.get(earlier["name"], earlier["identity"]) != earlier["identity"]:
            raise CflError(
                f"In this log, {earlier['name']} has had another model, prompt or setting. Give "
                "the changed engine a new name, so that the ratings of the two stay apart."
            )
