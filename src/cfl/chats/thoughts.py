"""Separating a model's answer from the thoughts that it wrote before it."""

import re

# Each mark that opens thoughts, with the one that closes them.
MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reason", "reasoning")},
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    ":::thinking": ":::",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
# A chat template may write the opening mark itself. These closing ones mean nothing else.
LONE_CLOSERS = (
    "</think>",
    "</seed:think>",
    "</mm:think>",
    "<|END_THINKING|>",
    "<channel|>",
    "<|channel|>final<|message|>",
    "assistantfinal",
)
# Open WebUI folds thoughts away in such a block.
FOLDED_START = '<details type="reasoning"'
FOLDED = re.compile(rf"{FOLDED_START}.*?(</details>|\Z)", re.DOTALL)
OPENER = re.compile(rf"\s*({'|'.join(map(re.escape, MARKS))})", re.IGNORECASE | re.ASCII)
ANSWER_START = re.compile(r"<answer>|<\|(begin_of_solution|START_TEXT|START_RESPONSE)\|>")
ANSWER_END = re.compile(
    r"(</answer>|<turn\|>|<\|(end_of_solution|END_TEXT|END_RESPONSE|return|end)\|>)\Z"
)
# In a syntax that Arrow knows too. A text that this does not find holds no thoughts.
MAY_HOLD_THOUGHTS = "|".join(
    [rf"\A(?i:{OPENER.pattern})", *map(re.escape, [*LONE_CLOSERS, FOLDED_START])]
)


def without_thoughts(text: str, source: str = "") -> str:
    """Give the answer alone, which is empty if the thoughts never end.

    Where the `source` has such marks itself, they are its markup, and the text stays whole.
    """
    answer = _after_thoughts(text)
    if answer == text or _after_thoughts(source) != source:
        return text
    answer = answer.strip()
    if start := ANSWER_START.match(answer):
        answer = answer[start.end() :]
    return ANSWER_END.sub("", answer).strip()


def may_open_thoughts(start: str) -> bool:
    """Say whether a text that starts like this is thoughts, or could yet turn out to be."""
    start = start.lstrip().lower()
    return any(mark.startswith(start) or start.startswith(mark) for mark in [*MARKS, FOLDED_START])


def _after_thoughts(text: str) -> str:
    text, end = FOLDED.sub("", text), 0
    while opener := OPENER.match(text, end):
        pattern = re.compile(re.escape(MARKS[opener[1].lower()]), re.IGNORECASE)
        closer = pattern.search(text, opener.end())
        if closer is None:
            return ""
        end = closer.end()
    if end:
        return text[end:]
    for mark in LONE_CLOSERS:
        before, found, after = text.partition(mark)
        # A text that names both tags is about them.
        if found and mark.replace("</", "<") not in before:
            return after
    return text
