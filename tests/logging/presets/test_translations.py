import gzip
from pathlib import Path

import pandas as pd
from support.documents import po, unit, write, xliff_1

PROPOSAL = '<alt-trans origin="machine-trans"><target>Minet</target></alt-trans>'


def logged(*columns):
    return pd.read_parquet("log")[list(columns)].fillna("").to_numpy().tolist()


def job(cat="Chat", dog="Chien", bird_state="needs-review-translation"):
    return xliff_1(
        unit("Cat", f"<target>{cat}</target>{PROPOSAL}", ' m:confirmed="1" m:modified-by="7"')
        + unit(" Dog", f"<target> {dog}</target>")
        + unit("Bird", f'<target state="{bird_state}">Oiseau</target>')
    ).replace("</xliff>", '<m:user id="7" username="ana"/></xliff>')


def test_confirmed_segments_become_rows(run):
    result = run("import", write("a.mxliff", job()), out="log")
    assert logged("x", "y", "cfl_correction", "origin", "target_language", "cfl_editor") == [
        ["Cat", "Minet", "Chat", "post-edit", "fr-FR", "ana"],
        ["Dog", "Chien", "Chien", "approved", "fr-FR", ""],
    ]
    assert "segment 3 cannot be imported: its translation is unconfirmed" in result.stderr


def test_a_later_version_corrects_the_rows_and_doubles_none(run):
    run("import", write("a.xlf", job()), out="log")
    assert "Added nothing" in run("import", "a.xlf", out="log").stdout
    run("import", write("b.xml", job("Matou", "Toutou", "final")), format="xliff", out="log")
    assert sorted(logged("x", "y", "cfl_correction")) == [
        ["Bird", "Oiseau", "Oiseau"],
        ["Cat", "Minet", "Matou"],
        ["Dog", "Chien", "Toutou"],
    ]
    assert "Added nothing" in run("import", "a.xlf", "b.xml", format="xliff", out="log").stdout


def test_where_and_keep_see_the_columns(run):
    run("import", write("a.xlf", job()), where="origin=post-edit", keep="engine", out="log")
    assert logged("x", "engine") == [["Cat", "machine-trans"]]


def test_a_memory_gives_a_row_for_each_target_language(run):
    memory = (
        '<tmx><header srclang="en"/><body><tu creationid="bo">'
        '<tuv xml:lang="DE"><seg><bpt i="8" x="4">[</bpt>Katze<ept i="8">]</ept></seg></tuv>'
        '<tuv xml:lang="en-us"><seg><bpt i="3" x="4">[</bpt>Cat<ept i="3">]</ept></seg></tuv>'
        '<tuv lang="fr" changeid="ana"><seg>Chat</seg></tuv>'
        '<tuv xml:lang="es" creationid="MT!"><seg>Gato</seg></tuv></tu></body></tmx>'
    )
    Path("a.tmx.gz").write_bytes(gzip.compress(memory.encode()))
    run("import", "a.tmx.gz", out="log")
    source = '<bpt id="1"/>Cat<ept id="1"/>'
    assert logged("x", "y", "source_language", "target_language", "cfl_editor") == [
        [source, '<bpt id="1"/>Katze<ept id="1"/>', "en-US", "de", "bo"],
        [source, "Chat", "en-US", "fr", "ana"],
    ]


def test_catalogues_of_several_languages_share_a_log(run):
    body = (
        'msgid "Open"\nmsgstr "{}"\n\nmsgctxt "state"\nmsgid "Open"\nmsgstr "{}"\n\n'
        '#, fuzzy\nmsgid "Shut"\nmsgstr "A"\n\n#~ msgid "Old"\n#~ msgstr "B"\n'
    )
    write("fr.po", po(body.format("Ouvrir", "Ouvert")))
    write("de.po", po(body.format("Öffnen", "Offen"), language="de"))
    run("import", "fr.po", "de.po", out="log")
    assert logged("y", "target_language") == [
        ["Ouvrir", "fr"],
        ["Ouvert", "fr"],
        ["Öffnen", "de"],
        ["Offen", "de"],
    ]


def test_what_is_refused(run):
    write("a.po", po('#, fuzzy\nmsgid "A"\nmsgstr "a"\n\nmsgid "B"\nmsgstr ""\n'))
    run("import", "a.po", out="log", fails="nothing is confirmed. Of 2 segments")
    run("import", "a.po", "b.csv", out="log", fails="Import the other files apart")
    run("import", "a.po", encoding="cp1252", out="log", fails="--encoding has no effect")
    run("import", write("a.tmx", xliff_1("")), out="log", fails="is not TMX")
