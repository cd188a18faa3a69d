import shutil
import subprocess

import pytest
from support.documents import fill, po, segments

from cfl.errors import CflError, CflWarning

pytestmark = pytest.mark.usefixtures("run")
RUSSIAN = (
    "nplurals=3; plural=(n%10==1 && n%100!=11 ? 0 : "
    "n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2);"
)
PLURAL = '#, c-format\nmsgid "One file"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'


def assert_gettext_accepts(name):
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "-c", "--use-fuzzy", "-o", "a.mo", name], check=True)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_filling_changes_no_other_byte(line_end):
    body = (
        '#note\n#: a.c:1\n{}#| msgid "Shut"\nmsgctxt "door"\nmsgid ""\n"Op"\n"en\\n"\nmsgstr {}\n\n'
        '#,{} c-format\nmsgid "Say \\"%s\\"\u2028"\nmsgstr {}\n'
        'msgid "Cat"\nmsgstr "Ch"\n  "at"\n\n#, fuzzy\nmsgid "Dog"\nmsgstr "Chiot"\n\n'
        '#~ msgid "Old"\n#~ msgstr ""\n'
    )
    before = po(body.format("", '""', "", '""')).replace("\n", line_end)
    after = po(body.format("#, fuzzy\n", '"fr Open\\n"', " fuzzy,", '"fr Say \\"%s\\"\u2028"'))
    assert fill("a.po", before) == after.replace("\n", line_end)
    assert_gettext_accepts("filled-a.po")


@pytest.mark.parametrize(
    ("plural_forms", "expected"),
    [
        ("nplurals=2; plural=(n > 1);", ["fr One file", "fr %d files"]),
        ("nplurals=1; plural=0;", ["fr %d files"]),
        (
            "nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;",
            ["fr %d files", "fr One file", "fr %d files"],
        ),
        (RUSSIAN, ["fr %d files"] * 3),
    ],
)
def test_plurals_follow_the_header(plural_forms, expected):
    filled = fill("a.po", po(PLURAL, plural_forms=plural_forms))
    assert [segment.target for segment in segments("b.po", filled)] == expected
    assert_gettext_accepts("filled-a.po")


@pytest.mark.parametrize(
    ("flag", "source", "output", "is_filled"),
    [
        ("c-format", "%s of %d", "%d de %s", False),
        ("c-format", "All %s", "100 % de %s", False),
        ("python-format", "%(a)s %(b)d", "%(b)d %(a)s", True),
        ("python-brace-format", "Hi {name}", "Salut {nom}", False),
        ("java-format", "The {0}", "L'objet {0}", False),
        ("no-c-format", "100% sure", "sûr à 100 %", True),
    ],
)
def test_placeholders_must_fit(flag, source, output, is_filled):
    text = po(f'#, {flag}\nmsgid "{source}"\nmsgstr ""\n')
    assert (output in fill("a.po", text, {source: output})) == is_filled
    assert_gettext_accepts("filled-a.po")


@pytest.mark.parametrize("output", ["des fichiers", ""])
def test_plural_forms_are_filled_together_or_not_at_all(output):
    with pytest.warns(CflWarning, match="unfilled"):
        assert fill("a.po", po(PLURAL), {"%d files": output}) == po(PLURAL)


def test_forms_that_disagree_on_a_final_line_break_stay_unfilled():
    text = po(PLURAL.replace("%d files", "%d files\\n"))
    with pytest.warns(CflWarning, match="line break"):
        assert fill("a.po", text) == text


def test_a_template_is_filled_unless_it_has_plurals():
    template = {"charset": "CHARSET", "plural_forms": "nplurals=INTEGER; plural=EXPRESSION;"}
    filled = fill("a.pot", po('msgid "Tea"\nmsgstr ""\n', **template), {"Tea": "Thé"})
    assert "charset=UTF-8" in filled
    assert filled.endswith('#, fuzzy\nmsgid "Tea"\nmsgstr "Thé"\n')
    with pytest.raises(CflError, match="msginit"):
        fill("b.pot", po(PLURAL, **template))


def test_the_files_encoding_stays():
    text = po('msgid "Tea"\nmsgstr ""\n\nmsgid "Euro"\nmsgstr ""\n', charset="ISO-8859-1")
    with pytest.warns(CflWarning, match="'Euro': .* ISO-8859-1"):
        filled = fill("a.po", text, {"Tea": "Thé", "Euro": "€"}, encoding="latin-1")
    assert filled.endswith('msgstr "Thé"\n\nmsgid "Euro"\nmsgstr ""\n')


def test_a_file_that_was_cut_short_is_refused():
    with pytest.raises(CflError, match=r"a\.po, line 2: this is not PO"):
        segments("a.po", 'msgid "Cat"\nmsgstr "Cha')
    with pytest.raises(CflError, match="'Cat' has no msgstr"):
        fill("a.po", po('msgid "Cat"\n'))
