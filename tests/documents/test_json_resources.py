import json

import pytest
from support.documents import fill

from cfl.errors import CflWarning

pytestmark = pytest.mark.usefixtures("run")


def test_only_the_strings_change():
    text = '\ufeff{"b" : {"c:": ["@A", 1.50, {"d": "@\\"B\\"\\nC"}], "e": ""},\r\n\t"a":"@é" }'
    filled = fill("a.json", text.replace("@", ""))
    assert filled == text.replace("@", "fr ")


def test_chromes_descriptions_and_placeholders_stay():
    message = {"message": "Hi $U$", "description": "D", "placeholders": {"u": {"content": "$1"}}}
    filled = json.loads(fill("messages.json", json.dumps({"hi": message})))
    assert filled == {"hi": message | {"message": "fr Hi $U$"}}


def test_flutters_metadata_stays():
    resource = {"@@locale": "en", "hi": "Hi", "@hi": {"description": "D"}}
    with pytest.warns(CflWarning, match="@@locale is still 'en'"):
        assert json.loads(fill("a.arb", json.dumps(resource))) == resource | {"hi": "fr Hi"}


@pytest.mark.parametrize(
    ("source", "output", "is_filled"),
    [
        ("Hi {{name}}", "Salut {{nom}}", False),
        ("{a} <1>to</1> {b}", "{b} <1>à</1> {a}", True),
        ("<b>Hi</b>", "<b>Salut", False),
        (
            "{n, plural, one{cat} other{{n} cats}}",
            "{n, plural, one {chat} other {{n} chats}}",
            True,
        ),
        ("{n, plural, one{cat} other{{n} cats}}", "{n, plural, un{chat} other{{n} chats}}", False),
    ],
)
def test_placeholders_must_fit(source, output, is_filled):
    filled = json.loads(fill("a.json", json.dumps([source]), {source: output}))
    assert filled == [output if is_filled else source]
