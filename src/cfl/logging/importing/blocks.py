"""A file's rows in blocks of columns, without a total at their foot."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.errors import CflError, warn
from cfl.logging.importing.columnwise import as_list, packed, taken
from cfl.logging.importing.layout import Layout
from cfl.logging.readers.columns import PATH_STEP
from cfl.logging.readers.protocol import Block, Cells
from cfl.records import Location

BLOCK_ROWS = 16_384
BLOCK_CHARACTERS = 16 << 20
FOOTER = re.compile(
    r"((grand |sub)?totals?|sum(me)?|mean|average|avg|gesamt\w*|mittelwert|moyenne)?\W*",
    re.IGNORECASE,
)


def blocks_of(table: Cells, layout: Layout, path: Location) -> Iterator[Block]:
    empty_paths = {place for place, name in enumerate(layout.names) if PATH_STEP.search(name)}
    end: list[Any] = [None]
    blocks = (block for block in _gathered(table) if len(block.numbers))
    for block, following in pairwise(chain(blocks, end)):
        empty_paths = {k for k in empty_paths if all(c is None for c in as_list(block.columns[k]))}
        if following is None and _ends_with_total(block, layout):
            warn(f"{path}, {table.unit} {block.numbers[-1]} looks like a total, and is left out.")
            block = rows_of(block, np.arange(len(block.numbers) - 1))
        yield Block(block.numbers, list(map(packed, block.columns)))
    for name in (layout.names[place] for place in empty_paths):
        raise CflError(f"{path} has no value at {name!r} in any {table.unit}. Check the path.")


def rows_of(block: Block, rows: NDArray[np.intp]) -> Block:
    return Block(block.numbers[rows], [taken(column, rows) for column in block.columns])


def _gathered(table: Cells) -> Iterator[Block]:
    for are_blocks, items in groupby(table.rows, lambda item: isinstance(item, Block)):
        given: Iterator[Any] = items
        yield from given if are_blocks else iter(partial(_next_block, given), None)


def _next_block(rows: Iterator[tuple[int, Any]]) -> Block | None:
    numbers, cells, size = [], [], 0
    for number, row in rows:
        numbers.append(number)
        cells.append(row)
        size += sum(len(str(cell)) for cell in row)
        if len(numbers) == BLOCK_ROWS or size > BLOCK_CHARACTERS:
            break
    columns = list(map(list, zip(*cells, strict=True)))
    return Block(np.array(numbers), columns) if numbers else None


def _ends_with_total(block: Block, layout: Layout) -> bool:
    if "y" not in layout.roles:
        return False
    x, y = (as_list(block.columns[layout.names.index(layout.roles[r])][-1:])[0] for r in "xy")
    return y == "" and FOOTER.fullmatch(str(x).strip()[:40]) is not None
