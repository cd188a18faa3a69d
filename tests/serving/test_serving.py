"""A server in this process, and the log that it writes."""

import json
import math
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from support.served import DAY, copies_at_each_step, skip_ahead, wait_until
from support.toy import write_lines

import cfl
from cfl.feedback.logged_lists import usable_rows
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log
from cfl.serving import background, batching

LISTED = [cfl.Candidate("un 😀 a", -1.0, {"lm": 2.0}), cfl.Candidate("deux", -2.0)]


@pytest.fixture(scope="module")
def model(toy, logs):
    cfl.learn(cfl.LearnSettings(logs=logs["stochastic"], steps=20, out=toy.folder / "to-serve"))
    return toy.folder / "to-serve"


def rate_toy(server, files, rating=lambda text: text.count("good") / len(text.split())):
    for item, _ in Corpus(**files):
        response = server.respond(item.text, item.candidates)
        server.feedback(response.id, rating(response.y))


def test_a_row_has_its_propensity_its_list_its_time_its_version_and_its_feedback(serve):
    server, before = serve(explore=1.0, reward_range=(1, 5)), pd.Timestamp.now("UTC")
    first = server.respond("NA", LISTED, {"language": "de", "size": 3, "paid": True})
    server.flush()
    second = server.respond("two\nlines", LISTED[:1], {"language": 7, "size": None})
    assert server.feedback(first.id, 4, rater=7)
    spans = [{"start": 6, "end": 7, "severity": "major"}]
    assert server.feedback(second.id, correction="une", spans=spans, offsets="utf-16", rater="u")
    server.close()
    rows = pd.read_parquet("live").set_index("id")
    one, two = rows.loc[first.id], rows.loc[second.id]
    assert (len(rows), one.x, one.y, one.reward, one.cfl_rater) == (2, "NA", first.y, 0.75, "7")
    # Two scores lie one deviation from their mean, and α spreads that to 0.7.
    assert [c["probability"] for c in one.candidates] == pytest.approx([0.8022, 0.1978], abs=1e-4)
    assert {c["text"]: c["probability"] for c in one.candidates}[one.y] == pytest.approx(
        one.propensity
    )
    assert list(one.candidates[0]["features"]) == [{"name": "lm", "value": 2.0}]
    assert before <= one.cfl_time <= two.cfl_time <= pd.Timestamp.now("UTC")
    assert one.cfl_model_version == first.model_version == server.versions[0]
    assert (one.language, one["size"], one.paid, two.language) == ("de", 3, "true", "7")
    assert (two.cfl_correction, two.cfl_editor, pd.isna(two.reward)) == ("une", "u", True)
    assert list(two.cfl_spans) == [{"start": 5, "end": 6, "severity": 5.0}]
    found = cfl.inspect_log(cfl.InspectSettings(log="live"))
    assert (found.problems, found.scale.best, found.mode) == ([], 5, "stochastic")


def test_repeated_feedback_changes_nothing_even_after_a_restart(serve):
    server = serve(reward_range=(1, 5))
    id = server.respond("a", LISTED).id
    assert [server.feedback(id, 2, correction="b") for _ in range(2)] == [True, False]
    server.close()
    stored, server = Log("live").fingerprint, serve()
    assert not server.feedback(id, 2)
    for wrong, cause in [
        ({"reward": 3}, "already has"),
        ({"correction": "c"}, "already has"),
        ({"reward": 6}, "outside 1 to 5"),
        ({"spans": [{"start": 0, "end": 99}]}, "outside the output"),
        ({}, "no reward"),
    ]:
        with pytest.raises(cfl.CflError, match=cause):
            server.feedback(id, **wrong)
    server.close()
    assert Log("live").fingerprint == stored


def test_old_responses_leave_the_journal_and_take_feedback_by_import(serve, run, monkeypatch):
    server = serve()
    id = server.respond("a", LISTED).id
    skip_ahead(monkeypatch, 30 * DAY)
    server.flush()
    with pytest.raises(cfl.CflError, match="cfl import"):
        server.feedback(id, 1)
    run("import", write_lines(Path("r.csv"), ["id,r", f"{id},1"]), id="id", reward="r", out="live")
    server.respond("b", LISTED)
    server.close()
    assert pd.read_parquet("live")["reward"].fillna(-1).tolist() == [1, -1]


def test_a_copy_taken_at_any_step_of_a_flush_has_each_row_once(serve, monkeypatch):
    server = serve()
    ids = [server.respond(f"s{k}", LISTED).id for k in range(3)]
    server.flush()
    ids += [server.respond(f"s{k}", LISTED, {"new": "x"}).id for k in range(3)]
    for id in ids[::2]:
        server.feedback(id, 1)
    with copies_at_each_step(monkeypatch) as copies:
        server.flush()
    for copy in copies:
        serve(out=copy).close()
        rows = pd.read_parquet(copy)
        assert (rows["id"].tolist(), rows["reward"].fillna(0).tolist()) == (ids, [1, 0] * 3)


def test_rows_reach_the_shards_unasked_and_a_reader_outlasts_their_replacement(serve, monkeypatch):
    monkeypatch.setattr(background, "FLUSH_SECONDS", 0.05)
    skip_ahead(monkeypatch, DAY)
    server = serve()
    ids = [server.respond(f"s{k}", LISTED).id for k in range(3)]
    server.feedback(ids[0], 1)
    wait_until(lambda: (Log("live").rows, Log("live").rated) == (3, 1))
    reader = RatedLogs("live").newest
    for id in ids[1:]:
        server.feedback(id, 1)
        server.flush()
    assert [sum(map(len, log.rated_rows())) for log in (reader, Log("live"))] == [1, 3]


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(serve):
    sizes, release = [], threading.Event()

    class Decoder:
        def candidates(self, inputs):
            sizes.append(len(inputs))
            release.wait(30)
            return [[cfl.Candidate(item.text.upper())] for item in inputs]

    server = serve(policy=Decoder())
    with ThreadPoolExecutor(6) as threads:
        fields = [{}, {}, {}, {}, {}, {"Reward": 1}]
        asked = [threads.submit(server.respond, f"s{k}", (), own) for k, own in enumerate(fields)]
        while not sizes or sizes[0] + server.queued < 6:
            release.wait(0.01)
        release.set()
    assert [one.result().y for one in asked[:5]] == [f"S{k}" for k in range(5)]
    assert "another name" in str(asked[5].exception())
    server.close()
    assert (max(sizes) > 2, Log("live").rows) == (True, 5)


@pytest.mark.parametrize(
    ("candidates", "context", "cause"),
    [
        (LISTED, {"size": "large"}, "holds numbers"),
        (LISTED, {"Size": 1}, "spells"),
        (LISTED, {f"field {k}": 1 for k in range(32)}, "limit of 32"),
        ([cfl.Candidate("a", system="one")], {}, "did not name"),
        ([cfl.Candidate("a", system="one"), *LISTED], {}, "or of none"),
        ([], {}, "with its candidates"),
    ],
)
def test_a_request_that_the_log_cannot_hold_leaves_no_trace(serve, candidates, context, cause):
    server = serve()
    server.respond("a", LISTED, {"size": 1})
    with pytest.raises(cfl.CflError, match=cause):
        server.respond("b", candidates, context)
    server.close()
    assert (Log("live").rows, Log("live").manifest.kept) == (1, {"size": "number"})


def test_a_log_is_only_continued_as_it_began(serve, logs):
    server = serve(reward_range=(1, 5))
    server.feedback(server.respond("a", LISTED).id, 3)
    with pytest.raises(cfl.CflError, match="in use"):
        serve()
    server.close()
    for options, cause in [
        ({"explore": 0.0}, "is stochastic"),
        ({"reward_range": (0, 100)}, "from 1 to 5"),
        ({"out": logs["stochastic"]}, "no server wrote"),
        ({"out": "memory://live"}, "local disk"),
    ]:
        with pytest.raises(cfl.CflError, match=cause):
            serve(**options)


def test_propensities_are_the_shares_shown_under_a_split(serve, model, toy):
    server = serve(policy=model, baseline=toy.folder / "deterministic", explore=0.3, out=None)
    item = next(iter(Corpus(**toy.test)))[0]
    waiting = []
    for _ in range(100):
        waiting += [server.submit(item) for _ in range(32)]
        waiting[-1].result()
    responses = [one.result() for one in waiting]
    shares = Counter((one.y, round(one.propensity, 6)) for one in responses)
    assert len(shares) == len({text for text, _ in shares}) > 2
    assert all(count / 3200 == pytest.approx(p, abs=0.025) for (_, p), count in shares.items())
    versions = Counter(one.model_version for one in responses)
    assert [versions[name] / 3200 for name in server.versions] == pytest.approx([0.5] * 2, abs=0.03)


def test_a_split_is_judged_on_its_own_rows_alone(serve, run, model, toy, logs):
    server = serve(policy=logs["deterministic"])
    # Happier users before and after the split must not count for the baseline.
    rate_toy(server, toy.test, lambda text: 1.0)
    server.swap(model, logs["deterministic"])
    assert server.versions[0].startswith("to-serve-")
    server.flush()
    assert "no rated rows yet" in run("evaluate", "live").stdout
    rate_toy(server, toy.train)
    server.close()
    server = serve()
    assert len(server.versions) == 2
    server.swap(logs["deterministic"])
    rate_toy(server, toy.test, lambda text: 1.0)
    server.close()
    found = json.loads(run("evaluate", "live", "--json", "--exit-code").stdout)
    rows = pd.read_parquet("live")[150:750]
    means = rows.groupby("cfl_model_version")["reward"].mean()
    gain = means[found["target"]] - means[found["baseline"]]
    assert (found["verdict"], found["sequential"]) == ("better", True)
    assert found["difference"]["value"] == pytest.approx(gain, abs=0.005)
    winner = cfl.load_policy(found["next_command"].split()[3])
    inputs = Corpus(**toy.test).read()[0]
    assert winner.best(inputs) == cfl.load_policy(model).best(inputs)
    assert cfl.load_policy("live").best(inputs) != winner.best(inputs)


def test_a_swap_that_fails_leaves_the_model_in_place(serve, model, tiny_models):
    server = serve(policy=tiny_models["t5"], candidates=2, max_length=4, engine="torch")
    version = server.respond("a b").model_version
    for policy, cause in [(Path("nowhere"), "no such"), (model, "fails on the latest request")]:
        with pytest.raises(cfl.CflError, match=cause):
            server.swap(policy)
    assert server.respond("a").model_version == version


def test_each_row_keeps_its_list_only_for_the_decoder_that_wrote_it(serve, tiny_models):
    decoding = {"candidates": 2, "max_length": 4, "engine": "torch"}
    server = serve(policy=tiny_models["t5"], **decoding)
    server.respond("a b")
    server.swap(tiny_models["marian"])
    server.respond("a b")
    server.close()
    log = Log("live")
    for author, expected in zip(log.manifest.authors, ([2, 0], [0, 2]), strict=True):
        rows = usable_rows(cfl.load_policy(f"live/{author.folder}"), log, log.all_rows())
        assert [len(item.candidates) for block in rows for item in block.inputs] == expected


def test_a_manifest_cannot_point_outside_its_log(serve, model):
    serve(policy=model).close()
    manifest = json.loads((file := Path("live/_manifest.json")).read_text())
    shutil.copytree(model, "outside")
    file.write_text(json.dumps(manifest | {"policy_folder": "../outside"}))
    with pytest.raises(cfl.CflError, match="damaged"):
        cfl.load_policy("live")


def test_learn_reads_a_log_that_is_being_served(serve, toy):
    server = serve(explore=1.0)
    rate_toy(server, toy.train)
    server.flush()
    learned = cfl.learn(cfl.LearnSettings(logs="live", steps=20, out="next"))
    assert (learned.rows, learned.improved) == (600, True)


def test_a_batch_waits_for_as_many_callers_as_the_last_had(monkeypatch):
    sizes, clock, release = [], count(step=1000), threading.Event()

    def choose(requests):
        sizes.append(len(requests))
        release.wait(30)
        return requests

    # A batch seems to take long, so the pause after it is long too.
    monkeypatch.setattr(batching, "MAX_PAUSE_SECONDS", 1e6)
    monkeypatch.setattr(batching, "time", SimpleNamespace(monotonic=lambda: min(next(clock), 2000)))
    queue = batching.Batcher(choose, list)
    first = queue.submit("first", 1)
    wait_until(lambda: sizes)
    others = [queue.submit("early", 1) for _ in range(2)]
    release.set()
    first.result()
    wait_until(lambda: queue._expected_callers == 3)
    assert not wait(others, 0.05).done
    queue.submit("again", 1).result(30)
    assert sizes == [1, 3]


def test_a_batch_is_bounded_by_its_size():
    sizes, release = [], threading.Event()
    queue = batching.Batcher(
        lambda some: (sizes.append(len(some)), release.wait(30), some)[2], list
    )
    half = batching.MAX_BATCH_SIZE // 2
    answers = [queue.submit(k, size) for k, size in enumerate([3 * half, half, half, half, 1])]
    release.set()
    assert ([answer.result(30) for answer in answers], sizes) == ([0, 1, 2, 3, 4], [1, 2, 2])


def test_a_restart_goes_on_as_the_log_was_served(serve, model):
    options = {"explore": 0.02, "alpha": 3.0, "reward_range": (1, 5)}
    first = serve(**options)
    chances = [first.respond("a", LISTED).propensity]
    first.close()
    steps = len(Log("live").manifest.history)
    chances.append((again := serve()).respond("a", LISTED).propensity)
    assert chances == pytest.approx([1 - 0.02 / (1 + math.e**3)] * 2)
    assert len(Log("live").manifest.history) == steps
    again.close()
    assert serve(policy=model).served.settings.explore == 0.02


def test_any_earlier_version_can_serve_again_under_its_own_name(serve, model, run):
    server = serve()
    none = server.versions[0]
    server.swap(model)
    learned, copy = server.versions[0], f"live/{Log('live').manifest.policy_folder}"
    for policy, baseline, versions in [
        (None, None, [none]),
        (learned, none, [learned, none]),
        ("candidates", None, [none]),
        (copy, "candidates", [learned, none]),
        (Path("live"), None, [learned]),
    ]:
        server.swap(policy, baseline)
        assert server.versions == versions
    server.close()
    assert serve(policy="candidates").versions == [none]
    assert len(list(Path("live").glob("_policy-*"))) == 1


def test_a_copy_that_decodes_otherwise_is_another_version(serve, tiny_models):
    first = serve(policy=tiny_models["t5"], candidates=2, max_length=4, engine="torch")
    first.close()
    (before,), (after,) = first.versions, serve(max_length=3).versions
    assert (before == after, before[:-8] == after[:-8]) == (False, True)
