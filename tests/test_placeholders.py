import pytest

from cfl.placeholders import first_difference, is_intact

PLURAL = "{n, plural, one {# file} other {# files}}"


@pytest.mark.parametrize(
    ("source", "intact", "broken"),
    [
        ("%d of %s", "%2$s : %1$d", "%s : %d"),
        ("%(name)s left", "%(name)s est parti", "%(nom)s est parti"),
        ("%1$s", "à %1$s", "à %1 $s"),
        ("%-5.2lf m", "%-5.2lf mètres", "%-5,2lf mètres"),
        ("Hi %@", "Salut %@", "Salut"),
        ("%1 of %2", "%2, %1", "%1, %1"),
        ("{count} {0:.2f}", "{0:.2f} {count}", "{compte} {0:.2f}"),
        ("{{ page }}", "{{page}}", "{{ feuille }}"),
        ("${user}", "à ${user}", "à $ {user}"),
        ("<b>a</b> <i>b</i>", "<i>d</i> <b>c</b>", "<b>c <i>d</b></i>"),
        ('<a href="x" title="go">a</a>', '<a href="x" title="va">b</a>', '<a href="y">b</a>'),
        ("a<br/>b", "c<br />d", "c d"),
        (
            PLURAL,
            "{n, plural, one {# a} few {# b} other {# c}}",
            "{n, pluriel, un {# a} autre {# c}}",
        ),
        (PLURAL, "{n, plural, other {# c}}", "{n, plural, one {# a} other {# c}"),
    ],
)
def test_a_translation_may_move_placeholders_but_not_change_them(source, intact, broken):
    assert is_intact(source, intact)
    assert not is_intact(source, broken)


@pytest.mark.parametrize(
    "source", ["50% sure", "100%s", "a < b > c", "<no name>", "{ a set, or two }"]
)
def test_prose_is_no_placeholder(source):
    assert is_intact(source, "texte")


def test_a_message_names_what_was_lost():
    assert first_difference("{a} and {b}", "{a} et {c}") == "{b}"
