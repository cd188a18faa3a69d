"""The one rule for words."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfl.features.tokens import Words
from cfl.feedback.corrections import edit_distance
from cfl.reports.escaping import csv_bytes, printable
from cfl.reports.html import word_changes
from cfl.words import CURRENT_RULE, split_words, word_places


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("सीता किताब पढ़ती है।", "सीता|किताब|पढ़ती|है|।"),
        ("நான் வருகிறேன்", "நான்|வருகிறேன்"),
        ("می\u200cخواهم مَرْحَبًا", "می\u200cخواهم|مَرْحَبًا"),
        ("打开𠮷PDF文件", "打|开|𠮷|PDF|文|件"),
        ("ファイルを開く", "ファイル|を|開|く"),
        ("น้ำ\u200bดี", "น้ำ|ดี"),
        ("ខ្ញុំទៅ", "ខ្ញុំ|ទៅ"),
        ("l'e\u0301te\u0301\u202f? a_b", "l|'|e\u0301te\u0301|?|a_b"),
        ("👍🏽👨\u200d👩\u200d👧", "👍🏽|👨\u200d👩\u200d👧"),
    ],
)
def test_a_word_keeps_its_signs_and_a_sentence_is_no_word(text, words):
    assert "|".join(split_words(text)) == words
    assert "|".join(text[start:end] for start, end in word_places(text)) == words


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("aé1_ \u00a0\u200b\u200d\x1c\n.कि字ァน้👍🏽"))
def test_features_count_the_same_words(text):
    words = Words.from_texts([text], CURRENT_RULE)
    assert [words.vocabulary[code] for code in words.codes] == split_words(text)


def test_edits_and_the_report_see_one_changed_word():
    assert edit_distance("सीता रोज किताब पढ़ता", "सीता रोज किताब पढ़ती") == 0.25
    before, after = word_changes("请打开文件。", "请打开文档。")
    assert [text for text, is_changed in before + after if is_changed] == ["件", "档"]
    assert "".join(text for text, _ in after) == "请打开文档。"


def test_typography_is_shown_and_controls_are_spelled_out():
    typography = "保存\u3000\u200f\u061c\u200b\u2009\u00ad\u2060🫩"
    assert printable(typography) == typography
    assert csv_bytes([[f"\u2068{typography}\u2069"]]).decode() == f"\u2068{typography}\u2069\r\n"
    assert printable("\x1b[2J\x9b\u202e\u2068\n") == r"\x1b[2J\x9b\u202e\u2068\n"
    assert csv_bytes([["a\x1b\u202e"]]).decode() == "a\\x1b\\u202e\r\n"
