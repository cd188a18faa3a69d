"""Adding the rows of one run of `cfl log` to the log of earlier ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.authors import store_author, with_author
from cfl.logging.schema import VERSION, id_hashes, with_all_columns, with_columns
from cfl.logging.store import Log, Manifest
from cfl.logging.update import updating
from cfl.policies.loading import load_policy
from cfl.storage.formats import UNKNOWN_CONTENT, digest
from cfl.storage.jobs import Job

DAY_FOLDER = "_adding"
ELSEWHERE = "Choose another --out: learn and evaluate take several logs."


def has_done(log: Log, job: Job) -> bool:
    """A user's own decoder may have changed, so its jobs never count as done."""
    return UNKNOWN_CONTENT not in job["inputs"] and digest(job) in map(digest, log.manifest.history)


def check_can_add(log: Log, day: Manifest) -> None:
    old = log.manifest
    if old.written_by != "log":
        raise CflError(f"{log} already holds files that cfl log did not write. {ELSEWHERE}")
    if any(step.get("inputs") == day.history[0]["inputs"] for step in old.history):
        raise CflError(
            f"{log} already holds files for these sources and this policy, logged with other "
            f"settings. {ELSEWHERE}"
        )
    traits = {
        "mode": (old.mode, day.mode),
        "support": (old.support, day.support),
        "feedback": (old.reward or day.reward, day.reward or old.reward),
        "choice among engines": (bool(old.systems), bool(day.systems)),
    }
    for name, (before, now) in traits.items():
        if before != now:
            raise CflError(
                f"{log} already holds files whose {name} is {before}, and not {now}. {ELSEWHERE}"
            )


def add_day(log: Log, day: Log, version: str) -> None:
    """Rows that the log holds already, as when the sources have only grown, are left out."""
    author = store_author(log.folder, version, load_policy(day.folder.url, "cpu"))
    with updating(log.folder.url) as change:
        assert change.log is not None
        old, new = change.log.manifest, day.manifest
        known = np.concatenate([id_hashes(table) for table in change.log.tables(["id"])])
        kept = old.kept | new.kept
        for table in day.tables():
            if len(table := table.filter(~np.isin(id_hashes(table), known))):
                versions = pa.array([version] * len(table))
                change.append(with_columns(with_all_columns(table, kept), {VERSION: versions}))
        change.commit(
            replace(
                with_author(old, author),
                kept=kept,
                reward=old.reward or new.reward,
                history=[*old.history, *new.history],
                filled=sorted({*old.filled, *new.filled, VERSION}),
                systems=sorted({*old.systems, *new.systems}),
            )
        )
