"""`cfl forget`."""

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.logging.cells import as_id
from cfl.logging.current import open_log
from cfl.logging.forgetting import find_rows_to_forget, remove_rows
from cfl.logging.forgotten import ForgottenHashes, clear_caches
from cfl.logging.journal.connecting import is_copy
from cfl.logging.store import Log
from cfl.logging.writing import writing
from cfl.policies.saved_models import learned_from
from cfl.reports.commands.forget import ForgetResult
from cfl.settings.logs import ForgetSettings
from cfl.storage.text_files import iter_lines


@checks_arguments
def forget(settings: ForgetSettings) -> ForgetResult:
    """Remove rows from a log for good, and name the models that learned from them."""
    ids, log = _read_ids(settings), Log(settings.log)
    if is_copy(log):
        warn(f"{log} is a copy. The log that it was copied from, and its journal, keep their rows.")
    if settings.dry_run:
        unwanted = find_rows_to_forget(open_log(settings.log), settings.where, ids)
        hashes = unwanted.hashes()
    else:
        with writing(settings.log) as writer:
            writer.flush()
            unwanted = find_rows_to_forget(Log(settings.log), settings.where, ids)
            hashes = unwanted.hashes()
            remove_rows(writer, unwanted, hashes)
        log = Log(settings.log)
        clear_caches(log)
        if not len(hashes.ids) and log.manifest.forgotten:
            # The last run may have been killed before it could name the models.
            hashes = ForgottenHashes.read(log, log.manifest.forgotten[-1])
    return ForgetResult(
        log=str(log),
        forgotten=unwanted.rows,
        rows=unwanted.log.rows - unwanted.rows,
        unknown_ids=len(unwanted.unknown_ids),
        dry_run=settings.dry_run,
        models=learned_from(hashes.rows, log.folder),
    )


def _read_ids(settings: ForgetSettings) -> list[str]:
    lines = list(settings.id)
    if settings.ids:
        lines += iter_lines(settings.ids)
    ids = [as_id(line) for line in lines if line.strip()]
    if (settings.id or settings.ids) and not ids:
        raise CflError("The list of ids is empty.")
    if not (ids or settings.where):
        raise CflError("Say which rows to forget, with --where, --id or --ids.")
    return ids
