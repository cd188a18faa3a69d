import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.documents import Engine, fill, po, segments, write

import cfl
from cfl.errors import CflError, CflWarning

pytestmark = pytest.mark.usefixtures("run")
BODY = 'msgid "Cat"\nmsgstr "{}"\n\nmsgid "Dog"\nmsgstr "Chien"\n\nmsgid "Bird"\nmsgstr "{}"\n'
CATALOGUE = po(BODY.format("", ""))


def targets(text):
    return [segment.target for segment in segments("read.po", text)]


def test_lines_go_to_a_new_file():
    settings = cfl.TranslateSettings(policy=Engine(), source=["a", "b"], out="new/out.txt")
    assert cfl.translate(settings) == ["fr a", "fr b"]
    with pytest.raises(CflError, match="exists already"):
        cfl.translate(settings)
    assert Path("new/out.txt").read_text() == "fr a\nfr b\n"
    assert len(settings.policy.inputs) == 2


def test_an_engines_outputs_may_be_lines(run):
    write("a.txt", "Chat\nOiseau\n")
    assert targets(fill("a.po", CATALOGUE, systems=["a=a.txt"])) == ["Chat", "Chien", "Oiseau"]
    with pytest.raises(CflError, match=r"missing segments in b\.po has 2 lines, b\.txt has 1"):
        fill("b.po", CATALOGUE, systems=[("a", write("b.txt", "Chat\n"))])


def test_an_engines_document_is_matched_by_key():
    write("mt.po", po('#, fuzzy\nmsgid "Bird"\nmsgstr "Oiseau"\n\nmsgid "Dog"\nmsgstr "Toutou"\n'))
    with pytest.warns(CflWarning, match="'Cat': it has no output"):
        assert targets(fill("a.po", CATALOGUE, systems=["a=mt.po"])) == ["", "Chien", "Oiseau"]
    write("mt.json", '{"b": "Chien", "a": "Chat"}')
    filled = fill("a.json", '{"a": "Cat", "b": "Dog"}', systems=["a=mt.json"])
    assert json.loads(filled) == {"a": "Chat", "b": "Chien"}
    with pytest.raises(CflError, match="none of the missing segments"):
        fill("b.po", CATALOGUE, systems=["a=mt.json"])


def test_the_command_line_says_what_it_filled(run):
    write("a.en", "Cat\nDog\n")
    write("a.fr", "Chat\nChien\n")
    run(
        "log",
        "--system",
        "a=a.fr",
        "--system",
        "b=a.en",
        source="a.en",
        reference="a.fr",
        out="log",
    )
    write("a.po", CATALOGUE)
    write("mt.po", po(BODY.format("Chat", "Oiseau")))
    result = run("translate", policy="log", source="a.po", system="a=mt.po", out="b.po")
    assert result.stdout == "Filled 2 of 2 missing segments in b.po.\n"
    assert targets(Path("b.po").read_text()) == ["Chat", "Chien", "Oiseau"]


def test_what_translate_refuses(run):
    write("a.po", CATALOGUE)
    run("translate", policy="m", source="a.po", fails="--out FILE")
    run("translate", policy="m", source="a.po", out="a.po", fails="exists already")
    run("translate", policy="m", source="a.po", out="b.xlf", fails="another format")
    run("translate", policy="m", source="a.txt", out="b.po", fails="plain lines")
    run("translate", policy="m", source=write("a.tmx", "<tmx/>"), out="b.tmx", fails="no targets")


@pytest.mark.parametrize(
    "words",
    [
        "log --policy m --source a.po --reference a.fr --out o",
        "compare --policy m --policy n --source a.en --reference a.po",
        "review --policy m --baseline n --source a.po --out o",
        "bandit --policy m --source a.po --reference a.fr --out o",
        "train --source a.po --reference a.fr --out o",
        "translate --policy m --source a.en --system a=a.po",
    ],
)
def test_a_document_is_never_read_as_lines(run, words):
    write("a.po", CATALOGUE)
    write("a.fr", "Chat\n")
    run(*words.split(), fails="a.po is a document (PO)")


def test_the_formats_libraries_load_only_for_their_files():
    script = (
        "import sys, cfl.logging.presets.records, cfl.documents.filling;"
        "print({'lxml', 'polib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
