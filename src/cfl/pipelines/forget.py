"""`cfl forget`."""

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.logging.current import open_log
from cfl.logging.forgetting import RowsToForget, remove
from cfl.logging.forgotten import Forgotten, clear_caches
from cfl.logging.importing.cells import as_id
from cfl.logging.journal.opening import is_copy
from cfl.logging.store import Log
from cfl.logging.writing import writing
from cfl.policies.saved_models import learned_from
from cfl.reports.commands.forget import ForgetResult
from cfl.settings.logs import ForgetSettings
from cfl.storage.text_files import iter_lines


@checks_arguments
def forget(settings: ForgetSettings) -> ForgetResult:
    """Remove rows from a log for good, and name the models that learned from them."""
    ids, log = _ids(settings), Log(settings.log)
    if is_copy(log):
        warn(f"{log} is a copy. The log that it was copied from, and its journal, keep their rows.")
    if settings.dry_run:
        unwanted = RowsToForget.of(open_log(settings.log), settings.where, ids)
        hashes = unwanted.hashes()
    else:
        with writing(settings.log) as writer:
            writer.flush()
            unwanted = RowsToForget.of(Log(settings.log), settings.where, ids)
            hashes = unwanted.hashes()
            remove(writer, unwanted, hashes)
        log = Log(settings.log)
        clear_caches(log)
        if not len(hashes.ids) and log.manifest.forgotten:
            # That run may have been killed before it could name them.
            hashes = Forgotten.read(log, log.manifest.forgotten[-1])
    models = learned_from(hashes.rows, log.folder)
    return ForgetResult(
        str(log),
        unwanted.rows,
        unwanted.log.rows - unwanted.rows,
        len(unwanted.unknown_ids),
        settings.dry_run,
        models,
    )


def _ids(settings: ForgetSettings) -> list[str]:
    lines = [*settings.id, *(iter_lines(settings.ids) if settings.ids else ())]
    ids = [as_id(line) for line in lines if line.strip()]
    if (settings.id or settings.ids) and not ids:
        raise CflError("The list of ids is empty.")
    if not (ids or settings.where):
        raise CflError("Say which rows to forget, with --where, --id or --ids.")
    return ids
