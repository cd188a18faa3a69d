"""The result of `cfl translate --out`."""

from collections.abc import Iterable


class WrittenOutputs(list[str]):
    """Outputs that went to a file. The command line prints the `summary` in their place."""

    def __init__(self, outputs: Iterable[str], summary: str) -> None:
        super().__init__(outputs)
        self.summary = summary
