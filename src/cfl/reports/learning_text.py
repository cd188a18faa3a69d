"""What `learn` and `fit-dm` print."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfl.reports.advice import what_next
from cfl.reports.feedback_text import edits_text, tallies_text
from cfl.reports.layout import paragraph, table
from cfl.reports.verdict_text import best_engine_text
from cfl.texts import in_words

if TYPE_CHECKING:
    from cfl.learners.anchor import AnchorResult
    from cfl.learners.outcome import LearnResult
    from cfl.pipelines.bandit import BanditResult
    from cfl.pipelines.fit_dm import FitDmResult

IMPORTANCES_SHOWN = 8
# A reward model that removes less of the ratings' variance than this explains little.
LITTLE_EXPLAINED = 0.2
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FAMILIES = {"gibbs": "a reranker", "neural": "a fine-tuned network", "gru": "a fine-tuned GRU"}
CHOICES = {"engines": "a choice among the engines", "router": "a router"}


def _unchanged_text(result: LearnResult | BanditResult) -> str:
    return (
        f"No better model was found. {result.why_unchanged}, so {result.out} holds the policy that "
        "learning started from."
    )


def _answer(result: LearnResult) -> str:
    kind = CHOICES.get(result.estimator) or FAMILIES.get(result.family, "a model")
    model, scale, gain = f"{kind}, saved in {result.out}", result.scale, result.difference
    if result.why_unchanged:
        return paragraph(_unchanged_text(result), "More ratings may change that.")
    over_best = best_engine_text(result.best_engine, scale)
    if result.verdict == "better" and gain:
        amount = scale.gain(gain.value, gain.high - gain.low).lstrip("+")
        return paragraph(
            f"Learned a better model: {model}. It gains {amount} over {result.baseline} ({scale}).",
            result.reason,
            over_best,
        )
    told_by = "feedback favours" if result.stand_in or result.feedback[1:] else "ratings favour"
    over = " over the starting policy" if result.start else ""
    favoured = f"The {told_by} it{over}, but cannot" if result.improved else "The log cannot"
    return paragraph(
        f"Learned {model}. {favoured} prove that it is better than {result.baseline}: the verdict "
        f'is "{result.verdict}".',
        f"The estimate is {scale.gain(gain.value, gain.high - gain.low)} ({scale})."
        if gain
        else "",
        result.reason,
        over_best,
    )


def _left_out(result: LearnResult) -> list[str]:
    if not (left_out := result.engines_left_out):
        return []
    verb = "is" if len(left_out) == 1 else "are"
    return [
        paragraph(
            f"It needs only {in_words(result.engines)}: {in_words(left_out)} would add next to "
            f"nothing, and {verb} left out."
        )
    ]


def learn_text(result: LearnResult) -> list[str]:
    p_value, drift = result.dependence_p_value or 0, result.drift
    chance = f"p = {p_value:.2g}" if p_value >= 1e-4 else "p < 0.0001"
    asked = f", as {result.fit_chosen_by} asks" if result.fit_chosen_by else ""
    objective = (
        f"gradient steps on {result.estimator}{asked}: step {result.step}, "
        f"KL strength {result.kl:.2g}"
    )
    rated = "rows with feedback" if result.stand_in else "rated rows"
    evidence = [
        (
            rated,
            f"{result.rows:,}, of which {result.held_out_rows:,} were held out to test it",
        ),
        (
            "ratings depend on the output",
            None if result.stand_in else f"{'yes' if p_value < 0.05 else 'not shown'} ({chance})",
        ),
        ("fit", "Bayesian regression" if result.fit == "regression" else objective),
        ("validation BLEU", None if result.valid_bleu is None else f"{result.valid_bleu:.2f}"),
        ("the anchor's outputs", result.anchor and _unchanged(result.anchor)),
        ("drift from the logged log-probabilities", drift and f"{drift.per_token:.2g} a token"),
    ]
    caution = [paragraph(result.start.warning)] if result.start and result.start.warning else []
    facts = table(row for row in evidence if row[1])
    habits = [paragraph(*result.preferences)] if result.preferences else []
    told = [
        *tallies_text(result.feedback),
        *edits_text(result.edits, "held-out corrections", ("before", "after")),
    ]
    assumed = [paragraph(result.assumed)] if result.assumed else []
    opening = [_answer(result), *_left_out(result), *caution]
    return [*opening, *habits, *told, facts, *assumed, *what_next(result.next_command)]


def bandit_answer(result: BanditResult) -> str:
    if result.why_unchanged:
        return paragraph(_unchanged_text(result))
    kind = FAMILIES.get(result.family, "a model")
    return paragraph(f"Learned {kind} from {result.ratings:,} ratings, saved in {result.out}.")


def anchor_text(anchor: AnchorResult | None) -> list[str]:
    return [f"The anchor's outputs: {_unchanged(anchor)}."] if anchor else []


def _unchanged(anchor: AnchorResult) -> str:
    which = "held out" if anchor.are_held_out else "trained on; fewer others will be"
    return f"{anchor.unchanged:,} unchanged, of {anchor.checked:,} {which}"


def fit_dm_text(result: FitDmResult) -> list[str]:
    scale, fit = result.scale, result.test or result.out_of_fold

    def error(value: float) -> str:
        return scale.gain(value).lstrip("+")

    explained = max(1 - (fit.rmse / max(fit.rmse_of_mean, 1e-12)) ** 2, 0.0)
    amount = "little" if explained < LITTLE_EXPLAINED else "much" if explained > 0.5 else "some"
    answer = paragraph(
        f"The reward model explains {amount} of the ratings: {explained:.0%} of their variance.",
        f"On ratings that it has not seen, it is typically off by {error(fit.rmse)} ({scale}),",
        f"where always guessing the mean is off by {error(fit.rmse_of_mean)}.",
        f"It is saved in {result.out}.",
    )
    fits = {"this log, on unseen sources": result.out_of_fold, "the test log": result.test}
    accuracy = [
        (name, one.rows, error(one.rmse), error(one.rmse_of_mean), one.correlation)
        for name, one in fits.items()
        if one
    ]
    remarks = []
    if within := result.within_source:
        remarks.append(
            f"Among the outputs of one source, which is what learning needs, the correlation is "
            f"{'at least about ' * within.is_lower_bound}{within.correlation:.2f} "
            f"({within.rows:,} rows)."
        )
    remarks += [
        f"Of two texts, it picks the one that the {one.kind} favour in {one.accuracy:.0%} of "
        f"{one.pairs:,} pairs that it has not seen; guessing gets 50%."
        for one in result.agreements
    ]
    if explained < LITTLE_EXPLAINED and result.encoder is None:
        remarks.append(f"A model that reads the texts may explain more: add --encoder {ENCODER}.")
    ranked = [(name, f"{share:.0%}") for name, share in result.importances.items()]
    return [
        answer,
        table(accuracy, ("", "rows", "error", "error of the mean", "correlation")),
        *[paragraph(*remarks)] * bool(remarks),
        *tallies_text(result.feedback),
        table(ranked[:IMPORTANCES_SHOWN], ("what its trees look at, besides words", "share")),
        *what_next(result.next_command),
    ]
