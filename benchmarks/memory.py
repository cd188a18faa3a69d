"""The memory and the glossary: on real streams of corrections, in prompts, and at scale."""

import json
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import sacrebleu
from common import parser, scratch, show
from streams import REPORTED, read_stream

import cfl
from cfl.feedback.corrections import SPAM
from cfl.learners.memory.replay import PlainMemory
from cfl.memory.entries import Entry, Scope
from cfl.memory.memory import Memory
from cfl.memory.sentences import distance
from cfl.policies.remembering import MemoryStage
from cfl.runtime.progress import chunks

BLOCK = 20
CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SIZES, REQUESTS = (10_000, 100_000, 1_000_000), 500


def served_outputs(stream, language, junk):
    """Answer a block, send its corrections, flush, and go on."""
    draw, outputs = random.Random(0), []
    with (
        scratch() as folder,
        cfl.Server(cfl.ServeSettings(out=folder / "live", memory=True, seed=0)) as server,
    ):
        for block in chunks(stream, BLOCK):
            fields = {"language": language}
            answers = [server.respond(x, [cfl.Candidate(y)], fields) for x, y, _ in block]
            for answer, (source, _, correction) in zip(answers, block, strict=True):
                if draw.random() < junk:
                    keys = "".join(draw.choices("asdfghjkl", k=draw.randint(5, 30)))
                    other = draw.choice(stream)[2]
                    correction = draw.choice([draw.choice(SPAM), source, other, keys])
                if correction.strip():
                    server.feedback(answer.id, correction=correction)
            server.flush()
            outputs += [answer.y for answer in answers]
    return outputs


def plain_outputs(stream):
    """Also say of each row whether its source came in an earlier block."""
    memory, outputs, sources, are_seen = PlainMemory(), [], set(), []
    for block in chunks((Entry(0, *texts) for texts in stream), BLOCK):
        outputs += map(memory.output_for, block)
        are_seen += [entry.source in sources for entry in block]
        memory.add(block)
        sources.update(entry.source for entry in block)
    return outputs, np.array(are_seen)


def streams(data):
    rows = []
    for name, place in REPORTED.items():
        stream = read_stream(data, *place)
        _, engine, corrections = zip(*stream, strict=True)
        plain, are_seen = plain_outputs(stream)
        clean, with_junk = (served_outputs(stream, place[1][-2:], junk) for junk in (0, 0.2))
        before, *after = (
            np.array(list(map(distance, outputs, corrections)))
            for outputs in (engine, plain, clean, with_junk)
        )
        changes = [100 * (edits.sum() / before.sum() - 1) for edits in after]
        unseen = 100 * (after[1][~are_seen].sum() / before[~are_seen].sum() - 1)
        old, new = (sacrebleu.corpus_chrf(y, [corrections]).score for y in (engine, clean))
        rows.append([name, len(stream), *changes[:2], unseen, changes[2], new - old])
        print(rows[-1], flush=True)
    rows.append(["mean", sum(row[1] for row in rows), *np.mean([row[2:] for row in rows], 0)])
    cells = [[n, f"{size:,}", *(f"{v:+z.1f}%" for v in p), f"{c:+z.1f}"] for n, size, *p, c in rows]
    show(cells, ["stream", "rows", "plain memory", "cfl", "unseen sources", "a fifth junk", "chrF"])


class RandomExamples(MemoryStage):
    def prompt(self, inputs, prompts):
        draw = random.Random(0)
        chosen = (draw.sample(self.entries, self.examples) for _ in prompts)
        pairs = (tuple((entry.source, entry.correction) for entry in three) for three in chosen)
        return [cfl.records.Prompt(p.text, examples=e) for p, e in zip(prompts, pairs, strict=True)]


def examples(data):
    """The memory has the stream's first two thirds. The sources come later, and are not in it."""
    stream = read_stream(data, "wmt24-chat", "de-en", "baseline", slice(None))
    entries = [Entry(row, *texts) for row, texts in enumerate(stream[: 2 * len(stream) // 3])]
    known = {entry.source for entry in entries}
    later = {x: z for x, _, z in stream if x not in known}
    sources, references = list(later), list(later.values())
    policy, rows = cfl.load_policy(CHAT_MODEL), []
    template = "Translate from German into English: {source}"
    policy.decoder.configure({"template": template, "candidates": 1, "max_length": 80})
    stages = {
        "none": MemoryStage(proposes=False),
        "random": RandomExamples(entries, proposes=False, examples=3),
        "nearest": MemoryStage(entries, proposes=False, examples=3),
    }
    for name, stage in stages.items():
        policy.set_stages([stage])
        outputs = policy.best([cfl.Input(source) for source in sources])
        scores = (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)
        rows.append([name, *(f"{score(outputs, [references]).score:.1f}" for score in scores)])
    show(rows, ["examples", "BLEU", "chrF"])


def terms(data):
    """All of a language's terms make one glossary. Each engine in turn is today's first choice."""
    frame = pd.read_parquet(data / "wmt25-terminology/wmt25-terminology.parquet")
    rows = []
    for pair, group in frame[frame["system"].str.endswith(".noterm")].groupby("pair"):
        outputs = group.pivot(index="order", columns="system", values="output").dropna(axis=1)
        outputs = outputs.replace(r"\s+", " ", regex=True)
        lines = group.drop_duplicates("order").set_index("order").loc[outputs.index]
        wanted, references = list(map(json.loads, lines["terms"])), [list(lines["correction"])]
        glossary = pd.DataFrame(
            [p for w in wanted for p in w.items()], columns=["source", "target"]
        )

        def scores(texts, wanted=wanted, references=references):
            pairs = zip(wanted, texts, strict=True)
            found = [term.lower() in text.lower() for w, text in pairs for term in w.values()]
            return 100 * np.mean(found), sacrebleu.corpus_chrf(texts, references).score

        alone, chosen = [], []
        for first in outputs:
            systems = {name: list(outputs[name]) for name in dict.fromkeys([first, *outputs])}
            settings = cfl.TranslateSettings(
                source=list(lines["source"]), systems=systems, glossary=glossary
            )
            alone.append(scores(systems[first]))
            chosen.append(scores(cfl.translate(settings)))
        best = np.argmax([chrf for _, chrf in alone])
        for label, without, with_terms in [
            (f"mean of {len(alone)} engines", np.mean(alone, 0), np.mean(chosen, 0)),
            ("the best by chrF", alone[best], chosen[best]),
        ]:
            figures = [without[0], with_terms[0], without[1], with_terms[1]]
            rows.append([pair, label, *(f"{figure:.1f}" for figure in figures)])
    show(rows, ["", "first choice", "terms right, %", "with the glossary", "chrF", "with it"])


def made_up_entries(stream, count):
    """Real rows, in which two words become rare ones, so that nearly all the sources differ."""
    draw = random.Random(count)
    for row in range(count):
        name, number = f"x{draw.randrange(200_000):x}", draw.randrange(10_000)
        texts = (f"{name} {text} {number}" for text in draw.choice(stream))
        yield Entry(row, *texts, scope=Scope("de"))


def scale(data):
    stream, rows = read_stream(data, "wmt-ape-it", "en-de", None, slice(None)), []
    memory, process, seconds = Memory(), psutil.Process(), 0.0
    start_bytes = process.memory_info().rss
    for size in SIZES:
        entries = list(made_up_entries(stream, size - len(memory.index.entries)))
        start = time.perf_counter()
        memory.add(entries)
        seconds += time.perf_counter() - start
        times = []
        for entry in made_up_entries(stream, REQUESTS):
            start = time.perf_counter()
            memory.suggest(entry.source, entry.output, entry.scope)
            times.append(1000 * (time.perf_counter() - start))
        gigabytes = (process.memory_info().rss - start_bytes) / 1e9
        figures = [seconds, np.median(times), np.percentile(times, 99)]
        rows.append([f"{size:,}", *(f"{figure:.1f}" for figure in figures), f"{gigabytes:.2f}"])
    show(rows, ["corrections", "to index, s", "a request, ms", "99th percentile", "GB, with texts"])


PARTS = {part.__name__: part for part in (streams, examples, terms, scale)}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=PARTS)
    options = arguments.parse_args()
    for name, part in PARTS.items():
        if options.only in (None, name):
            part(Path(options.data))
