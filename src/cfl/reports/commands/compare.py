"""The result of `cfl compare`."""

from dataclasses import dataclass
from typing import Any

from cfl.evaluation.comparison import Comparison, Score
from cfl.reports.layout import plain, table
from cfl.reports.result import Result


@dataclass(frozen=True)
class CompareResult(Comparison, Result):
    def sections(self) -> list[str]:
        def cells(score: Score) -> list[str]:
            against = (
                ["", ""] if score.gain is None else [f"{score.gain:+.2f}", f"{score.p_value:.4f}"]
            )
            return [f"{score.value:.2f}", *against]

        rows = [
            [system.policy, *cells(system.bleu), *cells(system.chrf)] for system in self.systems
        ]
        return [
            table(rows, ("policy", "BLEU", "gain", "p", "chrF", "gain", "p")),
            f"{self.sentences:,} sentences; p by approximate randomisation against the first row, "
            f"{self.trials:,} trials\n"
            f"BLEU {self.signatures['bleu']}\nchrF {self.signatures['chrf']}",
        ]

    def records(self) -> list[dict[str, Any]]:
        return plain(self.systems)
