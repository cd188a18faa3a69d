"""Taking forgotten rows' texts out of a saved model's memory."""

from cfl.features.tokens import Hashes
from cfl.policies import remembering
from cfl.policies.remembering import MemoryStage
from cfl.runtime.devices import CPU
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY, STAGE_FOLDER


def erase_from_memory(model: Folder, rows: Hashes) -> tuple[MemoryStage, MemoryStage] | None:
    """Give its memory before and after, if it has one. After a kill, it can be done again."""
    if not model.has(POLICY.header):
        return None
    with POLICY.read(model) as header:
        for number, stored in enumerate(header.get("stages", ())):
            if stored["family"] == remembering.FAMILY:
                folder = model / STAGE_FOLDER.format(number)
                before = remembering.read(folder, stored, CPU)
                after = before.without(rows)
                if after is not before:
                    stored |= after.describe() | after.write_weights(folder)
                    model.write_json(POLICY.header, header)
                for name in set(folder.names()).difference(stored["sha256"]):
                    folder.remove(name)
                return before, after
    return None
