"""A file's rows in blocks of columns, without a row of units or a total."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.errors import CflError, warn
from cfl.logging.cells import is_quantity
from cfl.logging.columnwise import as_list, pack_strings, take_rows
from cfl.logging.importing.layout import Layout
from cfl.logging.readers.columns import PATH_STEP
from cfl.logging.readers.protocol import Block, Cells, NumberedRow
from cfl.records import Location

BLOCK_ROWS = 16_384
BLOCK_CHARACTERS = 16 << 20
TOTAL_LABEL = re.compile(
    r"((grand |sub)?totals?|sum(me)?|mean|average|avg|gesamt\w*|mittelwert|moyenne)?\W*",
    re.IGNORECASE,
)
# What stands under the name of a column of texts, in a row of units.
NO_UNIT = re.compile(r"|-|[(\[](text|string|-)[)\]]", re.IGNORECASE)


def blocks_of(file: Cells, layout: Layout, path: Location) -> Iterator[Block]:
    """Yield a file's rows as blocks. At the end, refuse a path that found nothing in any row."""
    empty_paths = [place for place, name in enumerate(layout.names) if PATH_STEP.search(name)]
    blocks = (block for block in _in_blocks(file.rows) if len(block.numbers))
    next_block = next(blocks, None)
    if next_block is not None and _starts_with_units(next_block, layout):
        warn(f"{path}, {file.unit} {next_block.numbers[0]} has no texts, and is left out.")
        next_block = take_block_rows(next_block, np.arange(1, len(next_block.numbers)))
    while next_block is not None:
        block, next_block = next_block, next(blocks, None)
        empty_paths = [
            place
            for place in empty_paths
            if all(cell is None for cell in as_list(block.columns[place]))
        ]
        if next_block is None and _ends_with_total(block, layout):
            warn(f"{path}, {file.unit} {block.numbers[-1]} looks like a total, and is left out.")
            block = take_block_rows(block, np.arange(len(block.numbers) - 1))
        yield Block(block.numbers, [pack_strings(column) for column in block.columns])
    if empty_paths:
        name = layout.names[empty_paths[0]]
        raise CflError(f"{path} has no value at {name!r} in any {file.unit}. Check the path.")


def take_block_rows(block: Block, rows: NDArray[np.intp]) -> Block:
    return Block(block.numbers[rows], [take_rows(column, rows) for column in block.columns])


def _in_blocks(items: Iterable[NumberedRow | Block]) -> Iterator[Block]:
    """Gather a reader's single rows into blocks, or pass on the blocks that it gives."""
    numbers, rows, size = [], [], 0
    for item in items:
        if isinstance(item, Block):
            yield item
            continue
        number, row = item
        numbers.append(number)
        rows.append(row)
        for cell in row:
            size += len(str(cell))
        if len(rows) == BLOCK_ROWS or size > BLOCK_CHARACTERS:
            yield _as_block(numbers, rows)
            numbers, rows, size = [], [], 0
    if rows:
        yield _as_block(numbers, rows)


def _as_block(numbers: list[int], rows: list[Any]) -> Block:
    return Block(np.array(numbers), [list(column) for column in zip(*rows, strict=True)])


def _starts_with_units(block: Block, layout: Layout) -> bool:
    first_row = {
        name: as_list(column[:1])[0]
        for name, column in zip(layout.names, block.columns, strict=False)
    }
    names = [*layout.key, *(layout.roles[role] for role in ("x", "y") if role in layout.roles)]
    cells = [first_row[name] for name in names]
    has_no_texts = all(isinstance(cell, str) and NO_UNIT.fullmatch(cell.strip()) for cell in cells)
    is_rated = is_quantity(str(first_row.get(layout.roles.get("reward", ""))))
    return has_no_texts and not is_rated and len(block.numbers) > 1


def _ends_with_total(block: Block, layout: Layout) -> bool:
    if "y" not in layout.roles:
        return False
    last_row = [as_list(column[-1:])[0] for column in block.columns]
    source = last_row[layout.names.index(layout.roles["x"])]
    output = last_row[layout.names.index(layout.roles["y"])]
    return output == "" and TOTAL_LABEL.fullmatch(str(source).strip()[:40]) is not None
