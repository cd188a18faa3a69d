"""What `learn` and `fit-dm` print."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfl.learners.anchor import AnchorResult

FAMILIES = {"gibbs": "a reranker", "neural": "a fine-tuned network", "gru": "a fine-tuned GRU"}


def unchanged_text(why: str, out: str) -> str:
    return (
        f"No better model was found. {why}, so {out} holds the policy that learning started from."
    )


def anchor_text(anchor: AnchorResult | None) -> list[str]:
    return [f"The anchor's outputs: {anchor_counts(anchor)}."] if anchor else []


def anchor_counts(anchor: AnchorResult) -> str:
    which = "held out" if anchor.are_held_out else "trained on; fewer others will be"
    return f"{anchor.unchanged:,} unchanged, of {anchor.checked:,} {which}"
