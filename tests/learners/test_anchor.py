"""`--anchor`: sources whose outputs stay while the policy learns from others."""

import pytest
from support.tiny_models import FORGETFUL, log_prob_change
from support.toy import write_lines

import cfl
from cfl.learners import anchor


def outputs(policy, **files):
    return list(cfl.translate(cfl.TranslateSettings(policy=policy, **files)))


def share_unchanged(before, after):
    return sum(map(str.__eq__, before, after)) / len(before)


def unrated_log_of_another_domain(toy, sources, seed, out):
    """That domain shares only the decoder's score with the toy's."""
    files = toy.write(f"elsewhere-{seed}", sources, seed)
    del files["reference"]
    for file in files.values():
        file.write_text(file.read_text().replace("good", "fine").replace("bad", "poor"))
    cfl.log(cfl.LogSettings(**files, out=out))
    return out


@pytest.fixture(scope="module")
def elsewhere(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    return [unrated_log_of_another_domain(toy, 300, seed, folder / str(seed)) for seed in (3, 4)]


@pytest.mark.parametrize("command", ["learn", "bandit"])
def test_a_reranker_keeps_its_choices_in_another_domain(
    command, toy, logs, reward_models, elsewhere, tmp_path
):
    def learned(name, **options):
        if command == "learn":
            given = {"logs": logs["stochastic"], "dm": reward_models["stochastic"]}
            return cfl.learn(cfl.LearnSettings(**given, **options, out=tmp_path / name))
        return cfl.bandit(cfl.BanditSettings(**toy.train, epochs=3, **options, out=tmp_path / name))

    free, anchored = learned("free"), learned("anchored", anchor=elsewhere[0])
    unseen = {"nbest": elsewhere[1], "source": toy.folder / "elsewhere-4.source"}
    first = outputs(elsewhere[1], **unseen)
    assert free.anchor is None
    assert share_unchanged(first, outputs(free.out, **unseen)) < 0.9
    assert share_unchanged(first, outputs(anchored.out, **unseen)) > 0.95
    assert (anchored.anchor.sources, anchored.anchor.checked) == (300, 200)
    assert anchored.anchor.unchanged > 190
    assert not anchored.anchor.are_held_out
    systems = cfl.compare(
        cfl.CompareSettings(policies=[elsewhere[1], free.out, anchored.out], **toy.test)
    )
    start, free_bleu, anchored_bleu = (one.bleu.value for one in systems.systems)
    assert anchored_bleu - start > (free_bleu - start) / 2


def test_spare_sources_are_held_out_to_check_on(toy, logs, reward_models, tmp_path):
    log = unrated_log_of_another_domain(toy, 1250, 5, tmp_path / "log")
    given = {"logs": logs["deterministic"], "dm": reward_models["deterministic"], "anchor": log}
    result = cfl.learn(cfl.LearnSettings(**given, steps=3, out=tmp_path / "model"))
    start = cfl.load_policy(log)
    spare = anchor.anchor_sources(log, start)[1000:]
    unchanged = sum(map(str.__eq__, start.best(spare), cfl.load_policy(result.out).best(spare)))
    assert result.anchor == anchor.AnchorResult(1000, 200, unchanged, are_held_out=True)
    assert unchanged < 200
    assert f"{unchanged} unchanged, of 200 held out" in "\n".join(result.sections())


@pytest.mark.parametrize("kind", ["t5", "gru"])
def test_a_network_keeps_its_distribution(kind, tiny_models, letters, tmp_path):
    old = ["d " * count for count in range(1, 7)]
    given = {"policy": tiny_models[kind], "family": "gru" if kind == "gru" else "neural"}
    given |= letters | FORGETFUL
    free, anchored = (
        cfl.bandit(cfl.BanditSettings(**given, anchor=sources, out=tmp_path / name))
        for name, sources in (("free", None), ("anchored", old))
    )

    def change(result, *asked):
        return log_prob_change(tiny_models[kind], result.out, *asked)

    old_pair, rewarded = [old[2]], ("a b c", "a a")
    assert abs(change(anchored, *old_pair)) < -change(free, *old_pair) / 4
    assert change(anchored, *rewarded) > change(free, *rewarded) / 2 > 0
    assert anchored.anchor.checked == 6


def test_the_sources_are_distinct_and_drawn_from_the_whole_file(tmp_path, tiny_models):
    lines, start = [f"line {k}" for k in range(3000)], cfl.load_policy(tiny_models["gru"])
    found = [
        [item.text for item in anchor.anchor_sources(write_lines(tmp_path / "f", some), start)]
        for some in (lines, ["", *lines[::-1], " ", *lines])
    ]
    assert found[0] == found[1]
    assert len(set(found[0])) == 1200


def test_an_anchor_that_cannot_serve_is_refused(run, logs, toy, tmp_path):
    blank = write_lines(tmp_path / "blank", ["", " "])
    run("learn", logs["stochastic"], anchor=blank, out="m", fails="holds no source")
    run("learn", logs["stochastic"], anchor=toy.test["source"], out="m", fails="must be a log")
    run("learn", logs["stochastic"], anchor="absent", out="m", fails="absent")
    assert not (tmp_path / "m").exists()
