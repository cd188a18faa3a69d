"""What an import changes in a log's manifest, and which rows cannot share a log."""

from dataclasses import replace

from cfl.errors import CflError
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.manifest import Manifest
from cfl.logging.scale import scales_differ, served_range, served_signature
from cfl.logging.schema import SYSTEM
from cfl.logging.store import Log
from cfl.records import MAX_SYSTEMS


def check_rows_fit(log: Log, incoming: IncomingRows) -> None:
    """Refuse new rows that differ from the log's in their lists, engines or propensities."""
    roles = incoming.layout.roles
    if log.manifest.policy is not None:
        raise CflError(
            f"{log} was written by a policy, and takes only ratings. Import new rows into "
            "another log."
        )
    names_candidates = "shown" in roles or "system" in roles
    for noun, in_log, in_rows in (
        ("lists of candidates", log.has_candidates, "candidates" in incoming.filled),
        ("engines", bool(log.manifest.systems), SYSTEM in incoming.filled),
    ):
        if log.rows and in_log != in_rows and (in_log or names_candidates):
            raise CflError(
                f"Of {log} and these rows, only one has {noun}. Import them into another log."
            )
    mode_differs = "propensity" not in roles if log.is_stochastic else incoming.explored
    if mode_differs:
        raise CflError(
            f"{log} is {log.manifest.mode}, and these rows are not. Import them into another log."
        )


def manifest_with(log: Log | None, incoming: IncomingRows) -> Manifest:
    """Return the log's manifest, or a new one, with the columns, engines and scale of the rows."""
    roles = incoming.layout.roles
    if log is not None:
        manifest = log.manifest
    elif incoming.explored:
        manifest = Manifest("stochastic", "candidates" if "shown" in roles else "unknown", [])
    else:
        manifest = Manifest("deterministic", "one", [])
    filled = {name for name in incoming.filled if name.startswith("cfl_")}
    short_decimals = {column.name for column in incoming.kept if column.has_short_decimals}
    manifest = replace(
        manifest,
        filled=sorted(filled.union(manifest.filled)),
        systems=sorted(incoming.systems.union(manifest.systems)),
        short_decimals=sorted(short_decimals.union(manifest.short_decimals)),
    )
    if len(manifest.systems) > MAX_SYSTEMS:
        raise CflError(f"--system names more than the limit of {MAX_SYSTEMS} engines.")
    if "reward" not in roles:
        return manifest

    signature = incoming.layout.scale.signature
    stored = served_signature(manifest) if served_range(manifest) else ""
    difference = scales_differ(stored, signature) if stored.startswith("imported") else None
    if difference:
        raise CflError(
            f"The ratings of {log} and these cannot share a log, since {difference}. Give the "
            "log's own --reward-range and --reward-map, or import these into another log."
        )
    return replace(manifest, reward=manifest.reward or signature)
