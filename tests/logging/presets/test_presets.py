"""Other tools' exports, read with no column named."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support.files import stored
from support.toy import write_lines

RATED = ["x", "y", "reward", "cfl_rater", "cfl_system"]


def write_json(name, records):
    if name.endswith(".jsonl"):
        return write_lines(Path(name), map(json.dumps, records))
    if name.endswith(".csv"):
        frame = pd.DataFrame(records, dtype=object)
        frame.map(lambda c: json.dumps(c) if isinstance(c, list | dict) else c).to_csv(
            name, index=False
        )
    else:
        Path(name).write_text(json.dumps(records, indent=1))
    return name


def marks():
    log = pd.read_parquet("log")
    return [
        None
        if spans is None
        else [
            (None if pd.isna(s["start"]) else y[int(s["start"]) : int(s["end"])], s["severity"])
            for s in spans
        ]
        for y, spans in zip(log["y"], log["cfl_spans"], strict=True)
    ]


def message(id, parent, role, content, **more):
    return {"id": id, "parentId": parent, "role": role, "content": content, **more}


FOLDED = '<details type="reasoning" done="true">\n> Hm\n</details>\n'
MESSAGES = [
    message("q", None, "user", "Open"),
    message("a", "q", "assistant", f"{FOLDED}Akte", model="arena", selectedModelId="small"),
    message("b", "q", "assistant", "Öffnen", model="large"),
    message("again", "b", "user", "Shorter"),
    message("c", "again", "assistant", "Auf", model="large"),
    message("photo", None, "user", "This?", files=[{"type": "image"}]),
    message("d", "photo", "assistant", "Das", model="large"),
]
CHAT = {
    "history": {"currentId": "c", "messages": {one["id"]: one for one in MESSAGES}},
    "messages": [MESSAGES[0], *MESSAGES[2:5]],
}
FEEDBACK = [
    {
        "id": f"f{message_id}",
        "user_id": "ann",
        "data": {"rating": rating, "model_id": model},
        "meta": {"message_id": message_id, "message_index": index},
        "snapshot": {"chat": {"chat": CHAT}},
    }
    for message_id, rating, model, index in [
        ("a", -1, "small", 2),
        ("b", "1", "large", 2),
        ("c", 1, "large", 4),
    ]
]
OPEN_WEBUI_ROWS = [
    ("Open", "Akte", 0, "ann", "small"),
    ("Open", "Öffnen", 1, "ann", "large"),
    ("User: Open\n\nAssistant: Öffnen\n\nUser: Shorter", "Auf", 1, "ann", "large"),
]


def test_open_webui_rates_the_message_that_was_rated(run):
    others = [FEEDBACK[0] | {"meta": {"message_id": "d"}}, FEEDBACK[0] | {"snapshot": None}]
    said = run("import", write_json("a.json", FEEDBACK + others), format="open-webui", out="log")
    assert stored(RATED) == OPEN_WEBUI_ROWS
    assert "item 4 cannot be imported: a message holds an attachment" in said.stderr
    assert "item 5 cannot be imported: the snapshot lacks" in said.stderr
    assert "2 that cannot be imported" in " ".join(said.stdout.split())
    no_texts = write_lines(Path("a.csv"), ["id,rating", "1,1"])
    run("import", no_texts, format="open-webui", out="other", fails="line 2: it has no snapshot")


def test_open_webuis_chats_have_ratings_too(run):
    chat = json.loads(json.dumps(CHAT)) | {"params": {"system": "Be brief."}}
    chat["history"]["messages"]["a"]["annotation"] = {"rating": -1}
    export = write_json("a.json", [{"id": "c1", "user_id": "ann", "chat": chat}])
    run("import", export, format="open-webui", out="log")
    assert stored(RATED) == OPEN_WEBUI_ROWS[:1]
    assert pd.read_parquet("log")["cfl_turns"][0][0]["text"] == "Be brief."


def test_paths_into_open_webuis_snapshot_follow_the_rated_branch(run):
    paths = {"x": "snapshot.chat.chat.messages[0]", "y": "snapshot.chat.chat.messages[1]"}
    options = {"reward": "data.rating", "rater": "user_id", "system": "data.model_id", **paths}
    export = write_json("a.json", FEEDBACK)
    run(
        "import",
        export,
        "--reward-range",
        -1,
        1,
        where="meta.message_index=2",
        **options,
        out="log",
    )
    assert stored(RATED) == OPEN_WEBUI_ROWS[:2]


def generation(id, trace, source, output, **more):
    asked = json.dumps([{"role": "user", "content": source}])
    said = json.dumps({"role": "assistant", "content": output})
    fields = {"type": "GENERATION", "input": asked, "output": said, "provided_model_name": "m"}
    return {"id": id, "trace_id": trace, **fields, **more}


def score(trace, observation, value, name="thumb", **more):
    target = {"trace_id": trace, "observation_id": observation}
    return {"id": f"s{trace}{observation}{name}", **target, "name": name, "value": value, **more}


OBSERVATIONS = [
    generation("o1", "t1", "a", "A"),
    generation("span", "t1", "a", "found", type="SPAN"),
    generation("o2", "t2", "b", "B"),
    generation("o3", "t2", "c", "C"),
]
SCORES = [
    score("t1", None, 0, author_user_id="ann"),
    score("t1", "span", 1),
    score("t2", "o3", 1),
    score("t2", None, 0),
    score("t2", "o2", 0, "output", data_type="CORRECTION", string_value="Bé"),
]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("together", [True, False])
def test_langfuse_joins_each_score_to_its_own_generation(run, suffix, together):
    files = [write_json(f"o.{suffix}", OBSERVATIONS), write_json(f"s.{suffix}", SCORES)]
    for some in [files] if together else [files[:1], files[1:]]:
        said = run("import", *some, format="langfuse", out="log")
    assert stored([*RATED, "cfl_correction"]) == [
        ("a", "A", 0, "ann", "m", None),
        ("b", "B", None, None, "m", "Bé"),
        ("c", "C", 1, None, "m", None),
    ]
    assert "a trace with several generations" in said.stderr


@pytest.mark.parametrize("name", ["t.json", "t.csv"])
def test_langfuses_traces_have_a_column_for_each_score(run, name):
    traces = [
        {"id": "t1", "userId": "u", "tags": ["x"], "input": "a", "output": "A", "stars": [5]},
        {"id": "t2", "userId": "v", "input": "b", "output": "B", "stars": None, "tone": ["rude"]},
    ]
    options = {"format": "langfuse", "out": "log"}
    run("import", write_json(name, traces), **options, fails="--reward which of these to take")
    run("import", name, "--reward-range", 1, 5, reward="stars", **options)
    assert stored(["x", "y", "reward", "user_id"]) == [("a", "A", 1, "u"), ("b", "B", None, "v")]


def test_a_page_of_langfuses_api(run):
    run(
        "import",
        write_json("o.json", {"data": OBSERVATIONS, "meta": {}}),
        format="langfuse",
        out="log",
    )
    subject = {"kind": "observation", "id": "o2", "traceId": "t2"}
    page = {"data": [{"id": "s", "name": "ok", "value": True, "subject": subject}], "meta": {}}
    run("import", write_json("s.json", page), format="langfuse", out="log")
    assert stored(["reward"]) == [(None,), (1,), (None,)]


def result(name, to="output", **value):
    return {"id": f"{name}{value.get('start')}", "from_name": name, "to_name": to, "value": value}


def annotation(id, rater, *results, **more):
    return {"id": id, "completed_by": rater, "result": list(results), **more}


TASKS = [
    {
        "id": 1,
        "data": {"source": "Open it", "translation": "Akte auf", "lang": "de"},
        "annotations": [
            annotation(1, 9, was_cancelled=True),
            annotation(
                2,
                7,
                result("fluent", choices=["No"]),
                result("stars", rating=2),
                result("errors", start=0, end=4, text="Akte", labels=["Major"]),
                result("errors", "source", start=5, end=7, text="it", labels=["Minor"]),
                result("comment", text=["Wrong word"]),
                result("post_edit", text=["Datei auf"]),
            ),
            annotation(3, {"id": 8, "email": "b@example.org"}, result("stars", rating=5)),
        ],
    },
    {"id": 2, "data": {"source": "Close", "translation": "Zu", "lang": "de"}, "annotations": []},
]


def test_label_studio_gives_a_row_for_each_annotation(run):
    run("import", write_json("a.json", TASKS), format="label-studio", keep="lang", out="log")
    assert stored(["id", "y", "reward", "cfl_rater", "cfl_correction", "lang"]) == [
        ("1", "Akte auf", 0.25, "7", "Datei auf", "de"),
        ("1|3", "Akte auf", 1, "8", None, "de"),
        ("2", "Zu", None, None, None, "de"),
    ]
    assert marks() == [[("Akte", 5)], [], None]


def test_a_path_to_label_studios_first_result_finds_its_control(run):
    paths = {"x": "data.source", "y": "data.translation", "rater": "annotations[0].completed_by"}
    reward = "annotations[0].result[0].value.rating"
    run(
        "import",
        write_json("a.json", TASKS),
        "--reward-range",
        1,
        5,
        **paths,
        reward=reward,
        out="log",
    )
    assert stored(["reward", "cfl_rater"]) == [(0.25, "7"), (None, None)]


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_label_studios_flat_exports_and_unusual_keys(run, name):
    flat = [{"id": 1, "en": "Open", "de": "Auf", "annotator": 7, "stars": [{"rating": 4}]}]
    options = {"format": "label-studio", "out": "log"}
    run("import", write_json(name, flat), **options, fails="Name the source with --x")
    run("import", name, x="en", y="de", **options)
    assert stored(RATED[:4]) == [("Open", "Auf", 0.75, "7")]


def test_label_studios_pairs(run):
    data = {"prompt": "Open", "answer1": "Akte", "answer2": "Datei"}
    task = {
        "id": 1,
        "data": data,
        "annotations": [annotation(1, 7, result("pw", selected="right"))],
    }
    run("import", write_json("a.json", [task]), format="label-studio", out="log")
    (pair,) = pd.read_parquet("log")["cfl_preferences"][0]
    assert (stored(["y"]), pair["chosen"], pair["rejected"]) == ([("Akte",)], "Datei", "Akte")


MQM_HEADER = (
    "system\tdoc\tdocSegId\tglobalSegId\trater\tsource\ttarget\tcategory\tseverity\tmetadata"
)
MQM = [
    'A\td\t1\t0\tr1\t"Open" it\t<v>Akte </v>auf ,\tAccuracy\tMajor\t',
    'B\td\t1\t0\tr1\t"Open" it\t"Datei" auf\tNo-error\tNo-error\t',
    'A\td\t1\t0\tr1\t"Open" it\tAkte auf <v>,</v>\tFluency/Punctuation\tminor\t',
    'A\td\t1\t0\tr1\t"Open" <v>it</v>\tAkte auf ,\tAccuracy/Omission\tMinor\t',
    'A\td\t1\t0\tr1\t<v>"Open"</v> it\tAkte auf ,\tSource issue\tMajor\t',
    'A\td\t1\t0\tr1\t"Open" it\t<v>auf Akte</v> ,\tFound\tHOTW-test\t',
    'A\td\t1\t0\tr2\t"Open" it\tDie Akte <v>auf</v>\tStyle\tMinor\t',
    "A\td\t2\t0\tr1\tClose\t<v>Close</v>\tNon-translation!\tMajor\t",
]


@pytest.mark.parametrize("header", [[MQM_HEADER], [f"{MQM_HEADER}\t# Documentation: here"], []])
def test_mqm_gives_one_rating_for_each_segment_and_rater(run, header):
    run("import", write_lines(Path("a.tsv"), header + MQM), format="mqm", out="log")
    assert stored(RATED) == [
        ('"Open" it', "Akte auf ,", round(1 - 6.1 / 25, 12), "r1", "A"),
        ('"Open" it', "Akte auf ,", 0.96, "r2", "A"),
        ('"Open" it', '"Datei" auf', 1, "r1", "B"),
        ("Close", "Close", 0, "r1", "A"),
    ]
    assert marks() == [[("Akte", 5), (",", 0.1), (None, 1)], [("auf", 1)], [], [("Close", 25)]]


def test_mqms_marks_never_reach_a_log(run):
    write_lines(Path("a.tsv"), [MQM_HEADER, *MQM])
    run(
        "import",
        "a.tsv",
        x="source",
        y="target",
        out="log",
        fails="line 2: the output has a rater's",
    )
    write_lines(Path("a.tsv"), [MQM_HEADER, MQM[0].replace("Major", "Awful")])
    run("import", "a.tsv", format="mqm", out="log", fails="line 2: the severity 'awful'")


ERRORS = [
    {"start_i": 3, "end_i": 6, "severity": "minor"},
    {"start_i": "missing", "end_i": "missing", "severity": "major"},
    {"start_i": 0, "end_i": 1, "severity": "undecided"},
]
ESA_ROW = {"src": "Open", "tgt": "🎉 Akte", "esa_score": "75", "esa_spans": ERRORS, "line_id": 0}
ESA_ROW |= {"annotator": "ann", "system": "A", "doc_id": "d"}
PEARMUT = {"user_id": "ann", "item_i": 0, "item": [{"src": "Open", "tgt": {"A": "🎉 Akte"}}]}
PEARMUT_SPANS = [ERRORS[0], {"start_i": 7, "end_i": 7, "severity": "Major"}]
ESA = {
    "flat.csv": [
        {"esa_score": "%"},
        ESA_ROW | {"esa_score": 10},
        ESA_ROW,
        ESA_ROW | {"doc_id": "d#bad4"},
    ],
    "wmt.jsonl": [
        {
            "doc_id": "d_#_0",
            "src_text": "Open",
            "tgt_text": {"A": "🎉 Akte", "B": "unrated"},
            "scores": {"A": [{"score": 75.0, "annotator": "ann", "errors": ERRORS}]},
        }
    ],
    "pearmut.jsonl": [
        PEARMUT | {"item_i": 1, "annotation": [{"A": {"score": 0, "error_spans": []}}]},
        {"user_id": "ann", "annotation": "__RESET__"},
        PEARMUT | {"annotation": 3},
        PEARMUT | {"annotation": [{"A": {"score": 75, "error_spans": PEARMUT_SPANS}}]},
    ],
}


@pytest.mark.parametrize("name", ESA)
def test_esa_counts_as_a_browser_does_with_an_inclusive_end(run, name):
    run("import", write_json(name, ESA[name]), format="esa", out="log")
    assert stored(RATED) == [("Open", "🎉 Akte", 0.75, "ann", "A")]
    assert marks() == [[("Akte", 1), (None, 5)]]


def test_appraises_own_csv_has_no_texts(run):
    write_lines(Path("a.csv"), [f"ann,A,{k},TGT,eng,deu,90,d,False,[],1.0,2.0" for k in (7, 8)])
    run("import", "a.csv", format="esa", out="log", fails="lacks the texts")
