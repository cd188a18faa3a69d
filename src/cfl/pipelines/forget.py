"""`cfl forget`."""

from dataclasses import replace

from cfl.checks import checks_arguments
from cfl.errors import CflError, first_line, warn
from cfl.features.tokens import Hashes
from cfl.logging.cells import as_id
from cfl.logging.current import open_log
from cfl.logging.forgetting import find_rows_to_forget, remove_rows
from cfl.logging.forgotten import ForgottenHashes, clear_caches
from cfl.logging.journal.connecting import is_copy
from cfl.logging.store import Log
from cfl.logging.writing import writing
from cfl.memory.recurring import recurring_edits
from cfl.policies.erasing import erase_from_memory
from cfl.policies.saved_models import learned_from
from cfl.reports.commands.forget import ForgetResult
from cfl.reports.glossary_file import GLOSSARY_FILE, glossary_csv
from cfl.settings.logs import ForgetSettings
from cfl.storage.folder import Folder
from cfl.storage.text_files import iter_lines


@checks_arguments
def forget(settings: ForgetSettings) -> ForgetResult:
    """Remove rows from a log and from memories for good, and name the models that they taught."""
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
    found = learned_from(hashes.rows, log.folder)
    models = [learned for _, learned in found]
    if not settings.dry_run:
        models = [replace(learned, erased=_erase(folder, hashes.rows)) for folder, learned in found]
    return ForgetResult(
        log=str(log),
        forgotten=unwanted.rows,
        rows=unwanted.log.rows - unwanted.rows,
        unknown_ids=len(unwanted.unknown_ids),
        dry_run=settings.dry_run,
        models=models,
    )


def _erase(model: Folder, rows: Hashes) -> int:
    """Take the rows out of a model's memory and its glossary, and count them."""
    try:
        memories = erase_from_memory(model, rows)
        if memories is None or memories[0] is memories[1]:
            return 0
        before, after = (memory.entries for memory in memories)
        if model.has(GLOSSARY_FILE):
            if model.read(GLOSSARY_FILE) == glossary_csv(recurring_edits(before)):
                model.write(GLOSSARY_FILE, glossary_csv(recurring_edits(after)))
            else:
                warn(f"{model}/{GLOSSARY_FILE} was edited, so it stays. It may quote those rows.")
        return len(before) - len(after)
    except OSError as error:
        raise CflError(
            f"The rows have left the log, but not the memory of {model}: {first_line(error)}. "
            "Mend that, and run the command again."
        ) from None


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
