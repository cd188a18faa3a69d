"""Adding the rows of one run of `cfl log` to the log of earlier ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.authors import store_author, with_author
from cfl.logging.forgotten import ForgottenIds
from cfl.logging.kept_columns import widened
from cfl.logging.schema import VERSION, id_hashes, with_all_columns, with_columns
from cfl.logging.store import Log, Manifest
from cfl.logging.writing import writing
from cfl.policies.loading import load_policy
from cfl.storage.formats import UNKNOWN_CONTENT, digest
from cfl.storage.jobs import Job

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
    """Rows that the log holds already, as when the sources have only grown, are left out.

    So are those that it has forgotten.
    """
    author = store_author(log.folder, version, load_policy(day.folder.url, "cpu"))
    with writing(log.folder.url) as writer, writer.change() as change:
        assert change.log is not None
        old, new = change.log.manifest, day.manifest
        stored = (id_hashes(table) for table in change.log.tables(["id"]))
        known = np.concatenate([np.zeros(0, np.uint64), *stored])
        kept, forgotten = widened(old.kept, new.kept), ForgottenIds(change.log)
        for table in day.tables():
            is_unwanted = np.isin(id_hashes(table), known) | forgotten.among(table)
            if len(table := table.filter(~is_unwanted)):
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
