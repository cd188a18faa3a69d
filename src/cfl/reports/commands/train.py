"""The result of `cfl train`."""

from dataclasses import dataclass

from cfl.reports.result import Result


@dataclass(frozen=True)
class TrainResult(Result):
    out: str
    family: str
    objective: str
    rows: int
    skipped_empty: int
    skipped_too_long: int
    skipped_unwritable: int
    """References with a token that the network cannot write."""
    step: int
    valid_bleu: float | None
