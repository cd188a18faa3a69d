"""Subword and word vocabularies. Both give back the text with its original spacing."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import sentencepiece

from cfl.errors import CflError, first_line
from cfl.policies.network import Ids
from cfl.words import CURRENT_RULE, word_places

END, UNKNOWN = 0, 1
SPECIAL = ("</s>", " <unk>")


class Vocabulary(Protocol):
    data: bytes

    def __len__(self) -> int: ...

    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    def decode(self, ids: Ids) -> str: ...


class Subwords:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=data)

    @classmethod
    def learn(cls, texts: Sequence[str], size: int) -> "Subwords":
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                eos_id=END,
                unk_id=UNKNOWN,
                bos_id=-1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise CflError(
                f"No BPE vocabulary of {size:,} fits this text. Raise --vocabulary-size. "
                f"({first_line(error)})"
            ) from None
        return cls(model.getvalue())

    def __len__(self) -> int:
        return int(self._pieces.get_piece_size())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._pieces.encode(list(texts), num_threads=1)

    def decode(self, ids: Ids) -> str:
        return self._pieces.decode(list(ids))


def spaced_words(text: str, rule: int) -> list[str]:
    """Split a text into words, each with the space before it if it has one."""
    text = " " + " ".join(text.split())
    words = []
    for start, end in word_places(text, rule):
        space = " " if text[start - 1] == " " else ""
        words.append(space + text[start:end])
    return words


class Words:
    def __init__(self, data: bytes, rule: int = CURRENT_RULE) -> None:
        self.data, self.rule = data, rule
        self.words: list[str] = json.loads(data)
        self._ids = {word: index for index, word in enumerate(self.words)}

    @classmethod
    def learn(cls, texts: Sequence[str], size: int) -> "Words":
        counts = Counter(word for text in texts for word in spaced_words(text, CURRENT_RULE))
        # Words seen once stay unknown, or a small corpus would never teach the model <unk>.
        common = [word for word, n in counts.most_common(size - len(SPECIAL)) if n > 1]
        return cls(json.dumps([*SPECIAL, *common], ensure_ascii=False).encode())

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        sentences = (spaced_words(text, self.rule) for text in texts)
        return [[self._ids.get(word, UNKNOWN) for word in words] for words in sentences]

    def decode(self, ids: Ids) -> str:
        return "".join(self.words[token] for token in ids).strip()


VOCABULARY_KINDS: dict[str, type[Subwords] | type[Words]] = {"bpe": Subwords, "words": Words}
