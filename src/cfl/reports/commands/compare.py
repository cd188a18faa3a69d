"""The result of `cfl compare`."""

from dataclasses import dataclass
from typing import Any

from cfl.evaluation.side_by_side.reference_scores import Comparison, Score
from cfl.reports.result import Result, json_values
from cfl.reports.sections import table


@dataclass(frozen=True)
class CompareResult(Comparison, Result):
    def sections(self) -> list[str]:
        rows = [
            [system.policy, *_score_cells(system.bleu), *_score_cells(system.chrf)]
            for system in self.systems
        ]
        return [
            table(rows, ("policy", "BLEU", "gain", "p", "chrF", "gain", "p")),
            f"{self.sentences:,} sentences; p by approximate randomisation against the first row, "
            f"{self.trials:,} trials\n"
            f"BLEU {self.signatures['bleu']}\nchrF {self.signatures['chrf']}",
        ]

    def records(self) -> list[dict[str, Any]]:
        return json_values(self.systems)


def _score_cells(score: Score) -> list[str]:
    if score.gain is None:
        return [f"{score.value:.2f}", "", ""]
    return [f"{score.value:.2f}", f"{score.gain:+.2f}", f"{score.p_value:.4f}"]
