"""The page about a user's own log."""

import json
import random
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import worlds

import cfl
from cfl.evaluation.study.adjustment import Adjustment
from cfl.evaluation.study.study import Study
from cfl.logging.corpus import Corpus

SCRIPT, ARABIC = "<script>alert(1)</script>", "احفظ الملف"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.source = [], [], Path(path).read_text()
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            self.texts.append(" ".join(data.split()))

    def after(self, text, count):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]


def imported(days):
    draw = random.Random(0)
    rows = [
        {"x": f"open file {k}", "y": f"ouvrir le fichier {k}", "stars": 2 + 2 * (k % 2) + k // 60}
        | {"team": [SCRIPT, ARABIC][k % 2], "user": draw.randrange(10**9, 2 * 10**9)}
        | {"created": days[k // 60], "fixed": f"ouvrez le fichier {k}" * (k < 5)}
        for k in range(120)
    ]
    rows += [rows[0] | {"x": SCRIPT, "y": ARABIC, "stars": 1, "fixed": "", "team": None}] * 2
    rows += [rows[3]]
    roles = {"x": "x", "y": "y", "reward": "stars", "reward_range": (1, 5), "correction": "fixed"}
    kept = ["user", "team", "created"]
    cfl.import_log(cfl.ImportSettings(files=pd.DataFrame(rows), **roles, keep=kept, out="log"))
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "days",
    [("2026-03-14", "2026-03-20"), ("14 March 2026", "20/03/2026"), (1773446400, 1773964800)],
)
def test_the_page_has_the_logs_own_figures_and_runs_none_of_its_text(run, days):
    rows = imported(days)
    assert run("report", "log", out="report.html").stdout.startswith(
        f"Wrote report.html. The mean rating is {rows['stars'].mean():.2f} (stars, 1 to 5)."
    )
    page = Page("report.html")
    assert "script" not in {tag for tag, _ in page.tags}
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert len(links) == 3
    assert all(link.startswith("data:") for link in links)
    for name, chosen in [
        ("2026-03-20", rows["created"] == days[1]),
        (SCRIPT, rows["team"] == SCRIPT),
    ]:
        count, mean = page.after(name, 2)
        assert (int(count), float(mean)) == (
            chosen.sum(),
            pytest.approx(rows["stars"][chosen].mean(), abs=0.01),
        )
    assert page.after("Worst-rated outputs", 6)[1::2] == [SCRIPT, ARABIC, "1, the mean of 2"]
    assert page.after("Most-corrected outputs", 2)[1] == "open file 3"
    assert "<del>ouvrir</del> le fichier 3" in page.source


def page_of(rows, keep=(), **roles):
    frame = pd.DataFrame(rows)
    roles = {"x": "x", "y": "y", "reward": "reward"} | roles
    cfl.import_log(cfl.ImportSettings(files=frame, **roles, keep=keep, out="log"))
    cfl.report(cfl.ReportSettings(logs="log", out="report.html"))
    return Page("report.html")


def test_the_page_says_what_it_left_out(run):
    days = ["2026-03-14"] * 97 + ["soon", "1970-01-01", "2026-03-14"]
    rows = [
        {"x": f"s{k}", "y": f"t{k}", "reward": ["poor", "good"][k % 2], "day": days[k]}
        | {"team": f"{'a long name ' * 9}{k % 24}", "ticket": f"t{k}"}
        for k in range(100)
    ]
    page = page_of(rows, ["day", "team", "ticket"], reward_map="poor=0,good=1")
    text = " ".join(page.texts)
    assert "Of the ratings, 50% are good and 50% are poor." in text
    assert "All dated ratings are from 2026-03-14." in text
    assert "far from all others: 2 ratings." in text
    assert page.after("(all other values)", 1) == ["16"]
    assert len({text for text in page.texts if text.startswith("a long name")}) == 20
    assert "too many different values: ticket." in text
    assert page.after("Worst-rated outputs", 6)[1::2] == ["s98", "t98", "poor"]
    assert "50 rows have the lowest rating" in text


def test_a_correction_shows_the_change_itself_in_its_texts_direction(run):
    long = "un mot " * 300
    pairs = [
        ("请保存所有文件", "请保存所有文档"),
        ("PDF احفظ الملف الآن", "PDF احفظ الملف هنا"),
        (f"{long}faux", f"{long}juste"),
    ]
    rows = [{"x": "z" * len(y), "y": y, "fixed": fixed, "reward": 0} for y, fixed in pairs]
    source = page_of(rows, correction="fixed").source
    assert "请保存所有文<ins>档</ins>" in source
    assert '<dd dir="rtl">PDF احفظ الملف <ins>هنا</ins>' in source
    assert "un mot <ins>juste</ins>" in source


def test_recurring_corrections_stand_with_their_counts(run):
    rows = [
        {"x": f"open the folder {k}", "y": f"ouvrir le classeur {k}", "reward": 0.5}
        | {"fixed": f"ouvrir le {'dossier' if k else 'classeur'} {k}"}
        for k in range(8)
    ]
    for k in range(30):
        rows.append({"x": f"open the {k}", "y": f"ouvrir le {k}", "fixed": f"ouvrir le {k}"})
    page = page_of(rows, correction="fixed")
    assert page.after("left alone", 5) == ["classeur", "dossier", "folder", "7", "1"]


def test_the_first_screen_says_what_to_ship_at_what_gain_and_cost(run):
    draw = random.Random(0)
    rows = []
    for k in range(600):
        engine, language = draw.choice(["old"] * 4 + ["new"]), draw.choice(["de"] + ["fr"] * 3)
        is_good = (engine == "new") == (language == "fr")
        rows.append(
            {"x": f"s{k}", "y": "t", "engine": engine, "language": language}
            | {"p": 0.8 if engine == "old" else 0.2, "cost": 0.001 if engine == "old" else 0.003}
            | {"reward": int(draw.random() < 0.2 + 0.7 * is_good)}
        )
    page = page_of(rows, ["language", "cost"], system="engine", propensity="p")
    assert page.after("Ship", 1) == ["new, in place of old. It beats each other engine."]
    assert "new costs 3 per 1,000 requests. Each cheaper" in page.after("Cost", 1)[0]
    run("learn", "log", out="model")
    run("report", "log", policy="model", out="report.html")
    page = Page("report.html")
    assert page.after("Ship", 1) == ["The new model (model), in place of old alone."]
    assert "over the best single engine, new" in page.after("Gain", 1)[0]
    assert re.search(r"about [23][.\d]* per 1,000 requests, against 1 ", page.after("Cost", 1)[0])
    assert "logging policy" not in page.source


def test_a_policy_gets_the_verdict_of_evaluate_or_else_of_learn(run, toy, logs):
    learned = json.loads(run("learn", logs["stochastic"], "--json", steps=20, out="m").stdout)
    run("log", **toy.test, mode="stochastic", out="fresh")
    judged = json.loads(run("evaluate", "fresh", "--json", policy="m", baseline="fresh").stdout)
    for log, expected in [(logs["stochastic"], learned), ("fresh", judged)]:
        result = json.loads(run("report", log, "--json", policy="m", out="report.html").stdout)
        page = Page("report.html")
        assert result["verdict"] == expected["verdict"]
        assert expected["reason"] in " ".join(page.texts)
        assert int(re.search(r"It changes (\d+) of", page.source)[1]) > 50
        assert "<ins>good" in page.source


def test_the_model_in_production_is_not_praised_for_ceasing_to_explore(run, logs):
    run("learn", logs["deterministic"], steps=20, out="m")
    toy = {
        name: logs["stochastic"].with_name(f"test.{name}")
        for name in ("source", "reference", "nbest")
    }
    run("log", **toy, policy="m", alpha=0.05, mode="stochastic", out="live")
    result = json.loads(run("evaluate", "live", "--json", policy="m").stdout)
    assert result["estimates"]["ips-r"]["value"] > result["logging_value"]["value"] + 0.1
    assert result["difference"]["value"] == 0
    assert (
        cfl.report(cfl.ReportSettings(logs="live", policy="m", out="r.html")).verdict
        == "cannot tell"
    )
    assert "It changes 0 of" in Path("r.html").read_text()


def test_a_servers_ab_test_gets_the_verdict_of_evaluate(serve, toy, logs):
    model = worlds.learned(logs["stochastic"], steps=20).out
    server = serve(policy=model, baseline=logs["deterministic"])
    for item, _ in Corpus(**toy.train):
        shown = server.respond(item.text, item.candidates)
        server.feedback(shown.id, shown.y.count("good") / len(shown.y.split()))
    server.close()
    judged = worlds.evaluated("live")
    result = cfl.report(cfl.ReportSettings(logs="live", out="report.html"))
    assert (result.verdict, result.next_command) == ("better", judged.next_command)
    text = " ".join(Page("report.html").texts)
    assert judged.reason in text
    assert f"This rests on {result.rated:,} rated rows" in text


def test_a_report_on_engines_studies_its_log_once(run, monkeypatch):
    draw = np.random.default_rng(0)
    for log in ("log", "fresh"):
        liked, chances = np.tile([0.3, 0.6, 0.9], (600, 1)), np.full((600, 3), 1 / 3)
        worlds.imported(worlds.with_lists(draw, liked, chances), log)
    model, made = worlds.learned().out, []

    def noting(initialise):
        return lambda self, *args, **named: (
            made.append(type(self)) or initialise(self, *args, **named)
        )

    for kind in (Study, Adjustment):
        monkeypatch.setattr(kind, "__init__", noting(kind.__init__))
    result = cfl.report(cfl.ReportSettings(logs="fresh", policy=model, out="report.html"))
    assert result.verdict == "better"
    assert "gamma is the best engine" in " ".join(Page("report.html").texts)
    assert made == [Study, Adjustment]


def test_a_policy_is_not_judged_on_logs_of_which_only_some_explore(run, toy, logs):
    run("log", **toy.test, out="fixed")
    both, policy = (logs["stochastic"], "fixed"), logs["deterministic"]
    run("evaluate", *both, policy=policy, fails="cannot be evaluated together")
    run("report", *both, policy=policy, out="report.html", fails="cannot be evaluated together")


def test_only_a_report_is_replaced(run, logs):
    Path("mine.html").write_text("mine")
    run("report", logs["stochastic"], out="mine.html", fails="no report of cfl's")
    run("report", logs["stochastic"], out=".", fails="is a folder")
    assert Path("mine.html").read_text() == "mine"
