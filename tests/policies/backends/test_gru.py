import json
import random
from pathlib import Path

import pytest
from support.toy import write_lines

import cfl
from cfl.features.space import Features
from cfl.policies.backends.gru.lexicon import learn_lexicon, read_lexicon
from cfl.policies.backends.gru.vocabulary import UNKNOWN, VOCABULARY_KINDS
from cfl.policies.loading import open_policy
from cfl.policies.policy import Policy

SMALL = {
    "family": "gru",
    "hidden_size": 48,
    "embedding_size": 32,
    "batch_size": 32,
    "learning_rate": 0.01,
}


def reversal(folder, name, size, seed):
    """Translate word by word and reverse. Names such as N41 occur once, and are copied."""
    draw, sources, references = random.Random(seed), [], []
    for line in range(size):
        words = [f"s{draw.randrange(8)}" for _ in range(draw.randint(2, 5))]
        if line % 3 == 0:
            words[draw.randrange(len(words))] = f"N{seed}{line}"
        sources.append(" ".join(words))
        references.append(" ".join(reversed(words)).replace("s", "t"))
    sides = {"source": sources, "reference": references}
    return {side: write_lines(folder / f"{name}.{side}", lines) for side, lines in sides.items()}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reversal")
    training, test = reversal(folder, "train", 1500, 1), reversal(folder, "test", 120, 2)
    cfl.train(
        cfl.TrainSettings(**training, **SMALL, vocabulary="words", steps=300, out=folder / "model")
    )
    return folder / "model", test


def accuracy(model, test, **options):
    outputs = cfl.translate(cfl.TranslateSettings(policy=model, source=test["source"], **options))
    return sum(map(str.__eq__, outputs, test["reference"].read_text().splitlines())) / len(outputs)


@pytest.mark.parametrize("beam", [1, 4])
def test_it_learns_to_reverse_and_to_copy_unknown_words(task, beam):
    assert accuracy(*task, candidates=beam) > 0.9
    assert accuracy(*task, candidates=beam, unk="never") <= 2 / 3


@pytest.mark.parametrize(("unk", "in_training"), [("test", "<unk>"), ("always", "Kurzweil")])
def test_replacement_at_test_time_or_before_feedback_too(task, unk, in_training):
    policy = open_policy(task[0], "cpu", {"unk": unk, "temperature": 0.1}).decoder
    policy.network.lexicon = {"Ray": "Kurzweil"}
    inputs = [cfl.Input("s1 Ray s2")]
    assert Policy(policy).best(inputs) == ["t2 Kurzweil t1"]
    drawn = policy.draw(
        inputs, policy.encode(Features(inputs)), Policy(policy).generator(0), pairs=False
    )
    assert drawn.texts == [[f"t2 {in_training} t1"]]


@pytest.mark.slow
def test_it_works_in_every_command(run, task):
    model, test = task
    run("log", policy=model, **test, mode="stochastic", candidates=3, out="lists")
    run(
        "log",
        policy=model,
        **test,
        mode="stochastic",
        sampler="network",
        temperature=1.5,
        out="samples",
    )
    reports = [
        run("learn", "lists", "--json", steps=2, out="reranker"),
        run("learn", "lists", "--json", family="gru", steps=2, out="offline"),
        run("bandit", "--json", policy=model, **test, objective="pr-cont", steps=2, out="online"),
        run("train", "--json", policy=model, **test, steps=2, out="tuned"),
    ]
    assert [json.loads(report.stdout)["family"] for report in reports] == [
        "gibbs",
        "gru",
        "gru",
        "gru",
    ]
    assert json.loads(run("evaluate", "samples", "--json", policy="samples").stdout)[
        "ess"
    ] == pytest.approx(120)
    compared = cfl.compare(
        cfl.CompareSettings(policies=["reranker", "offline", "online", "tuned"], trials=1, **test)
    )
    assert min(system.bleu.value for system in compared.systems) > 80


@pytest.mark.parametrize("vocabulary", VOCABULARY_KINDS)
def test_awkward_lines_are_counted_in_training_and_aligned_in_translation(run, vocabulary):
    lines = ["a b", "b a", "", "a " * 2000, "b b"]
    files = {
        "source": write_lines(Path("source"), lines),
        "reference": write_lines(Path("reference"), lines),
    }
    report = json.loads(
        run("train", "--json", **files, **SMALL, vocabulary=vocabulary, steps=2, out="model").stdout
    )
    assert (report["skipped_empty"], report["skipped_too_long"]) == (1, 1)
    source = write_lines(Path("unseen"), ["☃ 雪", "", "a " * 2000, "a\u2028b", "\u200b"])
    outputs = run("translate", policy="model", source=source, max_length=5).stdout.split("\n")
    assert (len(outputs), outputs[1]) == (6, "")


def test_the_paper_preset(run, task):
    run("train", **task[1], family="gru", preset="paper", steps=1, out="model")
    model = cfl.load_policy("model").decoder.network.module
    assert (model.encoder.hidden_size, model.encoder.input_size, model.dropout.p) == (800, 300, 0.5)
    run("train", **task[1], policy="model", hidden_size=8, out="other", fails="is for a new GRU")


@pytest.mark.parametrize("kind", VOCABULARY_KINDS)
def test_vocabularies_give_the_text_back(kind):
    text = "L'eau, c'est « bon » !"
    vocabulary = VOCABULARY_KINDS[kind].learn([text] * 3, 100)
    assert vocabulary.decode(vocabulary.encode([text])[0]) == text
    assert UNKNOWN in vocabulary.encode(["雪"])[0]


SOURCES = ["la maison bleue.", "la maison", "la fleur bleue", "une fleur.", "une maison", "bleue"]
TARGETS = ["the blue house.", "the house", "the blue flower", "a flower.", "a house", "blue"]
WANTED = {"maison": "house", "bleue": "blue", "fleur": "flower"}


def test_a_lexicon_is_learned_by_alignment():
    assert WANTED.items() <= learn_lexicon(SOURCES, TARGETS).items()


@pytest.mark.parametrize(
    "lines",
    [
        ["0-0 1-2 2-1", "0-0 1-1", "0-0 1-2 2-1", "0-0 1-1", "", "0-0"],
        ["maison\thouse\t-0.1", "maison\thome\t-2.5", "", "bleue blue", "fleur flower 0.9"],
    ],
    ids=["links", "table"],
)
def test_a_lexicon_is_read_from_an_aligners_output(tmp_path, lines):
    assert (
        WANTED.items()
        <= read_lexicon(write_lines(tmp_path / "file", lines), SOURCES, TARGETS).items()
    )


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["0-0"] * 5, "5 lines of links, for 6"),
        (["0-0"] * 5 + ["0-1"], "line 6"),
        (["a b c d"], "line 1"),
    ],
)
def test_a_wrong_aligner_file_is_refused(tmp_path, lines, cause):
    with pytest.raises(cfl.CflError, match=cause):
        read_lexicon(write_lines(tmp_path / "file", lines), SOURCES, TARGETS)


def test_fine_tuning_skips_references_with_characters_that_bpe_never_saw(tmp_path, letters):
    small = {"hidden_size": 4, "embedding_size": 4, "steps": 2}
    cfl.train(cfl.TrainSettings(family="gru", **letters, **small, out=tmp_path / "seed"))
    files = letters | {"reference": write_lines(tmp_path / "new", ["a a", "a ☃"] * 100)}
    result = cfl.train(
        cfl.TrainSettings(policy=tmp_path / "seed", **files, steps=4, out=tmp_path / "tuned")
    )
    assert (result.skipped_unwritable, result.skipped_empty, result.skipped_too_long) == (100, 0, 0)
