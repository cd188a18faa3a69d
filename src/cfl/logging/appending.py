"""Adding the rows of one run of `cfl log` to the log of earlier ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.authors import store_author, with_author
from cfl.logging.forgotten import ForgottenIds
from cfl.logging.kept_columns import union_of_columns
from cfl.logging.manifest import Manifest
from cfl.logging.schema import VERSION, id_hashes, with_all_columns, with_columns
from cfl.logging.store import Log
from cfl.logging.writing import writing
from cfl.policies.loading import load_policy
from cfl.storage.formats import UNKNOWN_CONTENT, digest
from cfl.storage.jobs import Job

ELSEWHERE = "Choose another --out: learn and evaluate take several logs."


def has_done(log: Log, job: Job) -> bool:
    """Say whether this job has written to the log. One with a user's own decoder never counts."""
    return UNKNOWN_CONTENT not in job["inputs"] and digest(job) in map(digest, log.manifest.history)


def check_can_add(log: Log, new: Manifest) -> None:
    """Refuse a run, given its manifest, whose rows do not belong in this log."""
    old = log.manifest
    if old.written_by != "log":
        raise CflError(f"{log} already holds files that cfl log did not write. {ELSEWHERE}")
    if any(step.get("inputs") == new.history[0]["inputs"] for step in old.history):
        raise CflError(
            f"{log} already holds files for these sources and this policy, logged with other "
            f"settings. {ELSEWHERE}"
        )
    traits = {
        "mode": (old.mode, new.mode),
        "support": (old.support, new.support),
        "feedback": (old.reward or new.reward, new.reward or old.reward),
        "choice among engines": (bool(old.systems), bool(new.systems)),
    }
    for name, (before, now) in traits.items():
        if before != now:
            raise CflError(
                f"{log} already holds files whose {name} is {before}, and not {now}. {ELSEWHERE}"
            )


def append_run(log: Log, run: Log, version: str) -> None:
    """Add a run's rows to the log under this model version, less those it has or has forgotten."""
    author = store_author(log.folder, version, load_policy(run.folder.url, "cpu"))
    with writing(log.folder.url) as writer, writer.change() as change:
        log = change.existing_log
        old, new = log.manifest, run.manifest
        stored = [id_hashes(table) for table in log.tables(["id"])]
        known = np.concatenate([np.zeros(0, np.uint64), *stored])
        kept, forgotten = union_of_columns(old.kept, new.kept), ForgottenIds(log)
        for table in run.tables():
            is_unwanted = np.isin(id_hashes(table), known) | forgotten.contains(table)
            table = table.filter(~is_unwanted)
            if len(table):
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
