"""Progress bars on standard error, shown at a terminal once work has taken a second."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class _Bar(tqdm):
    # With a thread that watches the bars, the process could no longer fork.
    monitor_interval = 0


def progress_bar(label: str, total: int | None, unit: str, initial: int = 0) -> Any:
    return _Bar(
        desc=label, total=total, unit=unit, initial=initial, disable=None, delay=1, leave=False
    )


def tracked(items: Iterable[T], label: str, total: int | None, unit: str) -> Iterator[T]:
    """Give the items, while a bar counts them."""
    with progress_bar(label, total, unit) as bar:
        for item in items:
            yield item
            bar.update()


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Give the items in lists of `size`, and the rest in a last one."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
