"""`cfl experiment`: its file, its table, its reuse of finished steps, and its report."""

import csv
import json
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from statistics import fmean, stdev

import pytest
from support.files import TESTS
from support.toy import write_lines

import cfl
from cfl.experiments import policy_runs
from cfl.experiments.design_file import read_design
from cfl.reports.html import word_changes

pytestmark = pytest.mark.slow
SCRIPT = "<script>alert(1)</script>"
DATA = """
[data]
dev = { source = "test.source", reference = "test.reference", nbest = "test.nbest", rows = 40 }
test = { source = "test.source", reference = "test.reference", nbest = "test.nbest" }
old = { source = "train.source", reference = "train.reference", nbest = "train.nbest", rows = 50 }
[data.train]
source = "train.source"
reference = "train.reference"
nbest = "train.nbest"
rows = 300
[policy.toy]
"""
DESIGN = f"""
title = "{SCRIPT} $x^$"
{DATA}
[[offline]]
mode = ["deterministic", "stochastic"]
estimator = ["dc", "ips"]
steps = 5

[[offline]]
estimator = "dpm-r"
published = true
validate = true
steps = 3
name = "{SCRIPT} $x^$"

[[online]]
ratings = [100, 300]
seeds = [3, 4]
held_out = 0

[[oracle]]
objective = "mert"
"""


@pytest.fixture(scope="module")
def finished(toy, tmp_path_factory):
    home = tmp_path_factory.mktemp("experiment")
    for path in [*toy.train.values(), *toy.test.values()]:
        (home / path.name).write_text(path.read_text().replace("good", SCRIPT))
    (home / "toy.toml").write_text(DESIGN.replace("[policy.toy]", '[policy."=toy"]'))
    return home, cfl.experiment(cfl.ExperimentSettings(file=home / "toy.toml", out=home / "out"))


def test_the_table_agrees_with_comparing_the_models_by_hand(finished):
    home, result = finished
    assert [(row.learner.split(",")[0], row.mode, row.ratings) for row in result.rows] == [
        ("logging policy", "", None),
        ("dc", "deterministic", 300),
        ("dc", "stochastic", 300),
        ("ips", "stochastic", 300),
        ("dpm-r", "deterministic", 300),
        ("el", "", 100),
        ("el", "", 300),
        ("mert", "", None),
    ]
    outcomes = json.loads((home / "out/results.json").read_text())["outcomes"]
    models = [outcome["model"] for outcome in outcomes if outcome["budget"] == 100]
    test = {name: home / f"test.{name}" for name in ("source", "reference", "nbest")}
    cfl.log(cfl.LogSettings(**test, out=home / "first"))
    first, *seeds = cfl.compare(
        cfl.CompareSettings(policies=[home / "first", *models], **test)
    ).systems
    row, scores = result.rows[5], [system.bleu.value for system in seeds]
    assert len(set(scores)) == row.seeds == 2
    assert (row.bleu, row.deviation) == pytest.approx((fmean(scores), stdev(scores)))
    assert row.gain == pytest.approx(fmean(scores) - first.bleu.value)
    assert row.gain_low < row.gain < row.gain_high
    assert f"{row.gain_low:+.2f} to {row.gain_high:+.2f}" in Page(result.report).text
    assert row.p_value == max(system.bleu.p_value for system in seeds)
    assert row.oracle_share == pytest.approx(row.gain / result.rows[-1].gain)
    assert row.old_gain == pytest.approx(row.old_bleu - result.rows[0].old_bleu)
    assert row.seconds is not None


def test_it_writes_the_files_that_the_docs_name(finished):
    manual = (TESTS.parent / "experiments/README.md").read_text().split("\n## The output\n")[1]
    documented = set(re.findall(r"(?m)^\| `([\w.]+)/?` \|", manual))
    written = {path.name for path in (finished[0] / "out").glob("[!._]*")}
    assert documented == written - {"experiment.json"}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_the_page_needs_no_other_file(finished):
    home, result = finished
    page = Page(result.report)
    assert SCRIPT in page.text
    assert {"img", "del", "ins"} <= {tag for tag, _ in page.tags}
    assert "script" not in {tag for tag, _ in page.tags}
    links = [
        value for _, named in page.tags for key, value in named.items() if key in ("src", "href")
    ]
    assert all(link.startswith("data:") for link in links)
    assert b"<script" not in (home / "out/gains.svg").read_bytes()
    with (home / "out/results.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert {row["policy"] for row in rows} == {"'=toy"}
    assert [float(row["bleu"]) for row in rows] == [row.bleu for row in result.rows]


def test_changed_words_are_marked_and_none_is_lost():
    before, after = word_changes("Open the  file.", "Open a  file now.")
    assert ["".join(text for text, _ in side) for side in (before, after)] == [
        "Open the  file.",
        "Open a  file now.",
    ]
    assert [[text for text, changed in side if changed] for side in (before, after)] == [
        ["the"],
        ["a", " now"],
    ]


def test_a_rerun_does_only_what_is_missing_wherever_the_files_moved(finished, run, monkeypatch):
    shutil.copytree(finished[0], "moved")
    shutil.rmtree(next(Path("moved/out/steps").glob("ips-*/")))
    learned = []

    def learn(settings):
        learned.append(settings.estimator)
        if len(learned) == 1:
            with monkeypatch.context() as patch:
                patch.setattr("cfl.learners.training.Training.finish", lambda *_: 1 / 0)
                cfl.learn(settings)
        return cfl.learn(settings)

    monkeypatch.setattr(policy_runs, "learn", learn)
    for name in ("log", "fit_dm", "bandit", "train"):
        monkeypatch.setattr(policy_runs, name, lambda _: pytest.fail("done again"))
    with pytest.raises(ZeroDivisionError):
        run("experiment", "moved/toy.toml", out="moved/out")
    again = json.loads(run("experiment", "moved/toy.toml", "--json", out="moved/out").stdout)
    assert learned == ["ips", "ips"]
    assert [row["bleu"] for row in again["rows"]] == [row.bleu for row in finished[1].rows]


def test_changed_data_is_not_mistaken_for_finished_work(finished, run):
    shutil.copytree(finished[0], "copy")
    Path("copy/toy.toml").write_text(DATA + '[[oracle]]\nobjective = "mert"')
    write_lines(Path("copy/train.reference"), ["bad1 bad2 bad3 bad4"] * 600)
    rows = json.loads(run("experiment", "copy/toy.toml", "--json", out="copy/out").stdout)["rows"]
    assert rows[-1]["gain"] < finished[1].rows[-1].gain


def test_an_encoder_reaches_the_reward_model_and_paths_start_at_the_data(run, toy, monkeypatch):
    shutil.copytree(toy.folder, "data")
    Path("data/reader").mkdir()
    run("log", source="data/test.source", nbest="data/test.nbest", out="data/kept")
    entry = "[[offline]]\nsteps = 2\nanchor = 'kept'\nencoder = ['reader', 'some/model']"
    Path("data/toy.toml").write_text(DATA + entry)
    encoders = []

    def fit_dm(settings):
        encoders.append(settings.encoder)
        return cfl.fit_dm(replace(settings, encoder=None))

    monkeypatch.setattr(policy_runs, "fit_dm", fit_dm)
    run("experiment", "data/toy.toml", out="out")
    assert list(map(str, encoders)) == [str(Path("data/reader").resolve()), "some/model"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[[offline]]\nestimater = 'dc'",
            "number 1: unknown key 'estimater'. Did you mean estimator?",
        ),
        ("[[ofline]]", "unknown key 'ofline'. Did you mean offline?"),
        ("[[online]]\n[[oracle]]\nratings = 5", "[[oracle]] number 1: unknown key 'ratings'"),
        ("[offline]", "with two brackets"),
        ("[[offline]]\nestimator = ['dc', 'dx']", "must be one of"),
        ("[[offline]]\nsteps = 'many'", "must be a whole number"),
        ("[[offline]]\nestimator = 'dr'\nmode = 'deterministic'", "need a stochastic log"),
        ("[[offline]]\nratings = 301", "only 300 sources"),
        ("[[offline]]\npolicy = 'other'", "no [policy.other]"),
        ("[[offline]]\nseeds = 2", "seeds must be a list"),
        ("[[offline]]\nfamily = 'neural'", "no network"),
        ("[[offline]]\n[[offline]]\nsteps = 3", "already a run called 'dc'"),
        ("[[online]]\nanchor = 'missing.txt'", "missing.txt: no such file"),
        ("[[online]]\n[feedback]\nstars = 1", "at least 2"),
        ("model = 'some/model'\n[[online]]", "exactly one of"),
        ("[[online]", "not valid TOML"),
        ("", "nothing to run"),
    ],
)
def test_a_fault_in_the_file_is_named_before_any_work(run, toy, text, message):
    Path("bad.toml").write_text(DATA + text)
    run("experiment", "bad.toml", data=toy.folder, out="out", fails=message)
    assert not Path("out").exists()


def test_other_peoples_folders_are_left_alone(finished, run, toy):
    Path("other.toml").write_text(DATA + "[[online]]")
    run("experiment", "other.toml", out="out", fails="Name the data's folder with --data")
    run(
        "experiment", "other.toml", data=toy.folder, out=finished[0] / "out", fails="experiment toy"
    )
    run("experiment", "other.toml", data=toy.folder, out=toy.folder, fails="already holds files")


def test_a_seed_model_is_trained_once_and_its_network_learns(run, letters):
    files = '{ source = "source", reference = "reference", rows = 60 }'
    Path("gru.toml").write_text(f"""
        data = {{ train = {files}, test = {files} }}
        [policy.tiny]
        candidates = 2
        max_length = 4
        [policy.tiny.train]
        source = "source"
        reference = "reference"
        vocabulary = "words"
        hidden_size = 16
        embedding_size = 16
        steps = 1
        [[oracle]]
        family = "gru"
        steps = 30
        learning_rate = 0.03
        [[online]]
        family = ["gru", "gibbs"]
        [[offline]]
        family = "gru"
        steps = 2
    """)
    options = {"data": letters["source"].parent, "models": "models"}
    rows = json.loads(run("experiment", "gru.toml", "--json", out="out", **options).stdout)["rows"]
    assert [row["family"] for row in rows] == ["", "gru", "gru", "gibbs", "gru"]
    assert len(list(Path("models").glob("*/policy.json"))) == 1
    oracle = json.loads(Path("out/results.json").read_text())["outcomes"][-1]["model"]
    assert cfl.load_policy(oracle).best([cfl.Input("b c")]) == ["a a"]


@pytest.mark.parametrize(
    "path",
    sorted(TESTS.parent.glob("experiments/*.toml")),
    ids=lambda path: path.stem,
)
def test_the_shipped_experiments_are_valid(path, tmp_path):
    pytest.importorskip("jupyterlab_language_pack_fr_FR")
    for corpus in ("ted", "news", "multi30k", "tatoeba"):
        (tmp_path / corpus).mkdir()
        for name in ("train", "dev", "val", "test"):
            for language in ("en", "de", "fr"):
                write_lines(tmp_path / corpus / f"{name}.{language}", ["a"] * 30_000)
    assert len(read_design(path, tmp_path).runs) > 1
