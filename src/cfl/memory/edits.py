"""The phrase edits that turn an output into its correction, and making one again elsewhere."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from cfl.memory.sentences import Sentence, Word, texts_of
from cfl.words import split_words

MAX_WORDS = 6
BOUNDARY = "\0"


class Edit(NamedTuple):
    """The words from `start` to `end` of a framed output become those of its framed correction."""

    start: int
    end: int
    new_start: int
    new_end: int


# Turns the first letter's case over, whatever the word.
RECASING = Edit(0, 1, 0, 0)


def boundaries(source: Sequence[str], output: Sequence[str]) -> tuple[str, str]:
    """Give marks to frame an output with. They tell how it and its source start and end.

    So one sentence's edit of a first capital or a last full stop applies to others like it.
    """

    def case(words: Sequence[str]) -> str:
        return "a" if words and words[0][0].islower() else "A"

    def ending(words: Sequence[str]) -> str:
        return words[-1] if words and not words[-1][0].isalnum() else "a"

    closes = ending(output) != "a"
    return f"{BOUNDARY}<{case(source)}{case(output)}", f"{BOUNDARY}>{ending(source)}{closes}"


def edits_between(output: Sequence[str], correction: Sequence[str]) -> tuple[list[Edit], set[int]]:
    """Give the edits between two framed texts, and the places of the output's changed words.

    An edit is a whole change. Its parts would save keystrokes too, but break sentences: "haven't"
    to "have not" would teach "haven't" to "have".
    """
    edits, changed = [], set[int]()
    old_first, new_first = output[1], correction[1]
    if (
        old_first[0].isalpha()
        and new_first[0].isalpha()
        and old_first[0].islower() != new_first[0].islower()
    ):
        edits.append(RECASING)
        changed.add(0)
        if _recased(old_first) == new_first:
            correction = [correction[0], old_first, *correction[2:]]
    changes = list(_changes(output, correction))
    put_in = _words_in(word for c in changes for word in correction[c.new_start : c.new_end])
    for start, end, new_start, new_end in changes:
        changed.update(range(start, end))
        has_moved = new_start == new_end and put_in & _words_in(output[start:end])
        if has_moved or max(end - start, new_end - new_start) > MAX_WORDS:
            continue
        if start == end:
            # An insertion is remembered with the word before it, and with the word after it.
            edits.append(Edit(start - 1, end, new_start - 1, new_end))
            edits.append(Edit(start, end + 1, new_start, new_end + 1))
        else:
            edits.append(Edit(start, end, new_start, new_end))
    return sorted(set(edits)), changed


def _words_in(texts: Iterable[str]) -> set[str]:
    return {text.lower() for text in texts if text[0].isalnum()}


def _changes(output: Sequence[str], correction: Sequence[str]) -> Iterator[Edit]:
    start = new_start = 0
    for block in Indel.opcodes(output, correction).as_matching_blocks():
        if (block.a, block.b) != (start, new_start):
            yield Edit(start, block.a, new_start, block.b)
        start, new_start = block.a + block.size, block.b + block.size


def framed(sentence: Sentence, frame: tuple[str, str] = (BOUNDARY, BOUNDARY)) -> Sentence:
    return [Word("", frame[0]), *sentence, Word("", frame[1])]


def make_edit(
    target: Sentence, start: int, edit: Edit, output: Sentence, correction: Sentence
) -> None:
    """Do to the framed `target`, at `start`, what an editor did to the framed `output`.

    A gap beside the edit changes only where the editor changed it.
    """
    if edit == RECASING:
        target[1] = target[1]._replace(text=_recased(target[1].text))
        return
    end, new = start + edit.end - edit.start, correction[edit.new_start : edit.new_end]
    old_before, old_after = _gap(output, edit.start), _gap(output, edit.end)
    before, after = _gap(target, start), _gap(target, end)
    new_after = _gap(correction, edit.new_end)
    if new:
        new[0] = new[0]._replace(gap=before) if new[0].gap == old_before else new[0]
        following = after if new_after == old_after else new_after
    else:
        # The two gaps become one: that which the editor kept.
        kept = [gap for gap, old in ((before, old_before), (after, old_after)) if old == new_after]
        following = min(kept, key=len, default=new_after)
    if end < len(target):
        target[end] = target[end]._replace(gap=following)
    target[start:end] = new
    for place in (start, start + len(new)):
        _keep_words_apart(target, place)


def _gap(sentence: Sentence, place: int) -> str:
    return sentence[place].gap if place < len(sentence) else ""


def _keep_words_apart(sentence: Sentence, place: int) -> None:
    """A gap that was empty at the edge of one text may fall between two words of another."""
    if 0 < place < len(sentence) and not sentence[place].gap:
        pair = texts_of(sentence[place - 1 : place + 1])
        if len(split_words("".join(pair))) < len(split_words(" ".join(pair))):
            sentence[place] = sentence[place]._replace(gap=" ")


def unframed(sentence: Sentence) -> Sentence:
    return [word for word in sentence if not word.text.startswith(BOUNDARY)]


def _recased(word: str) -> str:
    return word[0].swapcase() + word[1:]
