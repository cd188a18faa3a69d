import pytest
from support.documents import Engine, fill, segments, unit, write, xliff_1, xliff_2

from cfl.documents.xml_files import parse_xml
from cfl.errors import CflError, CflWarning

pytestmark = pytest.mark.usefixtures("run")
MARKS = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


@pytest.mark.parametrize(
    ("on_unit", "on_target", "is_confirmed"),
    [
        ("", "", True),
        ("", ' state="translated"', True),
        ("", ' state="final" state-qualifier="mt-suggestion"', True),
        (' approved="yes"', ' state="needs-review-translation"', True),
        (' m:confirmed="2"', "", True),
        ("", ' state="needs-review-translation"', False),
        ("", ' state="x-draft"', False),
        ("", ' state-qualifier="fuzzy-match"', False),
        (' approved="no"', "", False),
        (' m:confirmed="0"', "", False),
    ],
)
def test_what_counts_as_confirmed(on_unit, on_target, is_confirmed):
    text = xliff_1(unit("Cat", f"<target{on_target}>Chat</target>", on_unit))
    [segment] = segments("a.xlf", text)
    assert (segment.target, segment.is_confirmed) == ("Chat", is_confirmed)


def test_only_an_engines_alternative_for_the_same_source_is_a_proposal():
    alternatives = (
        '<alt-trans origin="machine-trans"><target/></alt-trans>'
        '<alt-trans origin="memsource-tm"><target>Matou</target></alt-trans>'
        '<alt-trans origin="MT"><source>Cats</source><target>Chats</target></alt-trans>'
        '<alt-trans origin="DeepL"><target>Minet</target></alt-trans>'
    )
    [segment] = segments("a.xlf", xliff_1(unit("Cat", f"<target>Chat</target>{alternatives}")))
    assert (segment.proposal, segment.engine) == ("Minet", "DeepL")


def test_version_2_has_states_and_matches_for_each_segment():
    text = xliff_2(
        '<unit id="u"><mtc:matches>'
        '<mtc:match ref="#b"><source>Dog</source><target>Toutou</target></mtc:match>'
        '<mtc:match ref="#m" type="mt"><source>Cat</source><target>Minet</target></mtc:match>'
        '</mtc:matches><segment state="reviewed"><source><mrk id="m" type="mtc:match">Cat</mrk>'
        '</source><target>Chat</target></segment><segment id="b" state="initial">'
        "<source>Dog</source><target>Chien</target></segment></unit>"
    )
    read = [(s.source, s.proposal, s.is_confirmed) for s in segments("a.xlf", text)]
    assert read == [("Cat", "Minet", True), ("Dog", "", False)]


def test_tags_count_from_one_and_a_reviewers_marks_are_no_text():
    source = '<g id="41">A &amp; B</g><bpt id="7">&lt;b></bpt>C<ept id="7">&lt;/b></ept>'
    target = (
        '<target><bpt id="7"/>c<ept id="7"/><g id="41"><mrk mtype="x-sdl-deleted">old</mrk>'
        '<mrk mtype="x-sdl-added">a</mrk><!-- why --> &lt; b</g></target>'
    )
    [segment] = segments("a.xlf", xliff_1(unit(source, target)))
    assert segment.source == '<g id="1">A & B</g><bpt id="2"/>C<ept id="2"/>'
    assert segment.target == '<bpt id="2"/>c<ept id="2"/><g id="1">a < b</g>'


@pytest.mark.parametrize(
    ("encoding", "declared", "mark", "euro"),
    [("utf-8", "UTF-8", "\ufeff", "€"), ("utf-16-be", "UTF-16", "\ufeff", "€"),
     ("latin-1", "ISO-8859-1", "", "&#8364;")],
)  # fmt: skip
def test_filling_changes_no_other_byte(encoding, declared, mark, euro):
    source = (
        "<source> Pay <g id='9' ctype='a>b'>é &#38;\r\nnow</g><ph id='3' >&lt;br></ph></source>"
    )
    body = (
        "<!-- <trans-unit> --><trans-unit  id = '1'>\r\n\t" + source + "{}\r\n"
        "<note><![CDATA[<target/>]]></note></trans-unit>"
        f'<group translate="no">{unit("Brand")}</group>{unit("Cat", "<target >Chat</target>")}'
    )
    start = f"{mark}<?xml version='1.0' encoding='{declared}'?>\r\n<!DOCTYPE xliff SYSTEM 'x.dtd'>"
    engine = Engine(
        {'Pay <g id="1">é &\nnow</g><ph id="2"/>': '<ph id="2" />€ <g id="1">é <\nlà</g>'}
    )
    target = (
        f"\r\n\t<target {MARKS}> <ph id='3' >&lt;br></ph>{euro} "
        "<g id='9' ctype='a>b'>é &lt;\r\nlà</g></target>"
    )
    filled = fill("a.xlf", start + xliff_1(body.format("")), encoding=encoding, policy=engine)
    assert filled == start + xliff_1(body.format(target))
    assert [x.context for x in engine.inputs] == [
        {"source_language": "en", "target_language": "fr-FR"}
    ]


@pytest.mark.parametrize(
    "output",
    [
        'a b <sc id="3"/>c<ec id="3"/>',
        '<pc id="1">a</pc><pc id="2">b</pc><sc id="3"/>c<ec id="3"/><ph id="4"/>',
        '</pc>a<pc id="1"><pc id="2">b</pc><sc id="3"/>c<ec id="3"/>',
        '<pc id="1">a</pc><pc id="2">b</pc><ec id="3"/>c<sc id="3"/>',
        '<pc id="1">a</pc><pc id="2">b\0</pc><sc id="3"/>c<ec id="3"/>',
        " ",
    ],
)
def test_an_output_that_would_break_the_file_is_left_out(output):
    source = '<pc id="1">A</pc><pc id="2">B</pc><sc id="3"/>C<ec startRef="3"/>'
    text = xliff_2(f'<unit id="u"><segment><source>{source}</source></segment></unit>')
    with pytest.warns(CflWarning, match="Left 1 segment unfilled. The first is '<pc"):
        assert fill("a.xlf", text, {source.replace("startRef", "id"): output}) == text


def test_a_copy_of_the_source_is_filled_and_stays_unconfirmed():
    body = '<unit id="u"><segment state="initial"{}><source>A</source><target>{}</target></segment></unit>'  # noqa: E501
    filled = fill("a.xlf", xliff_2(body.format("", "A")))
    assert filled == xliff_2(body.format(' subState="cfl:machine-translation"', "fr A"))


def test_trados_has_a_state_for_each_segment():
    markers = '<g id="5"><mrk mtype="seg" mid="1">{}</mrk></g> <mrk mtype="seg" mid="2">{}</mrk>'
    rest = (
        f"<seg-source>{markers.format('A.', 'B.')}</seg-source>"
        '{}<sdl:seg-defs><sdl:seg id="1"{}/><sdl:seg id="2" locked="true"/></sdl:seg-defs>'
    )
    filled = fill("a.sdlxliff", xliff_1(unit("A. B.", rest.format("", ' percent="0"'))))
    target = f"<target>{markers.format('fr A.', '')}</target>"
    marks = ' conf="Draft" origin="mt" origin-system="cfl"'
    assert filled == xliff_1(unit("A. B.", rest.format(target, marks)))
    assert not segments("b.sdlxliff", filled)[0].is_confirmed
    assert segments("b.sdlxliff", filled.replace("Draft", "Translated"))[0].is_confirmed


def test_phrase_has_its_tags_in_the_text():
    bad = unit("{1&gt;B&lt;1}", "<target/>", ' m:confirmed="0"')
    text = xliff_1(unit("A{1}", "<target/>", ' m:confirmed="1"') + bad)
    with pytest.warns(CflWarning, match="tags differ"):
        filled = fill("a.mxliff", text, {"{1>B<1}": "<1}b{1>"})
    good = unit("A{1}", "<target>fr A{1}</target>", ' m:confirmed="0" m:trans-origin="mt"')
    assert filled == xliff_1(good + bad)


def test_version_2_needs_a_target_language():
    text = xliff_2('<unit id="u"><segment><source>A</source></segment></unit>')
    with pytest.raises(CflError, match="trgLang"):
        fill("a.xlf", text.replace(' trgLang="fr"', ""))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><a>&e;</a>', "expands no entities"),
        ("<a><b></a>", "not well-formed XML: .*line 1"),
        ("", "not well-formed"),
    ],
)
def test_xml_that_is_refused(text, message):
    write("other.txt", "other")
    with pytest.raises(CflError, match=message):
        parse_xml(write("a.xml", text))
