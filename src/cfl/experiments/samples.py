"""`cfl samples`: the guide's files, of real software strings with made-up engines and users."""

import json
import random
import re
from collections.abc import Sequence
from datetime import date, timedelta
from importlib import resources
from typing import Any

import pandas as pd

from cfl.checks import checks_arguments
from cfl.experiments import demo_design
from cfl.experiments.demo_data import Pairs, software_strings
from cfl.policies.loading import open_policy
from cfl.records import Input
from cfl.reports.commands.samples import SamplesResult
from cfl.rewards.simulated import SentenceMetric
from cfl.settings.experiments import SamplesSettings
from cfl.storage.jobs import finished_result, lock_output
from cfl.storage.text_files import as_lines

Files = dict[str, tuple[str, bytes]]
"""Each file's description and content, by its name."""
RATED, NEW = 400, 100
EDITED, SLIPS = 1000, 0.02
# What the made-up engine writes in place of the right word.
WRONG_TERMS = {
    "fichier": "document",
    "dossier": "classeur",
    "Impossible": "Incapable",
    "afficher": "montrer",
    "Afficher": "Montrer",
    "paramètres": "arguments",
    "valide": "valable",
    "champ": "terrain",
}
FIRST_DAY, DAYS = date(2026, 3, 2), 14
PRODUCTS = ("desktop", "mobile")
# The share of the words that each engine spoils, by product.
ERROR_RATES = {"alpha": (0.08, 0.3), "beta": (0.3, 0.1), "gamma": (0.25, 0.3)}
GATEWAY_ERROR_RATES = {"small": 0.35, "careful": 0.06, "large": 0.06}
ENGINES_FILE = b"""[engines.small]
server = "http://127.0.0.1:8080/v1"
model = "small"
system_prompt = "Translate into French."
price = { input = 0.1, output = 0.4 }

[engines.careful]
server = "http://127.0.0.1:8080/v1"
model = "small"
system_prompt = "Translate this software string into French. Leave no word out."
price = { input = 0.1, output = 0.4 }

[engines.large]
server = "http://127.0.0.1:8080/v1"
model = "large"
system_prompt = "Translate into French."
price = { input = 2.5, output = 10 }
"""


@checks_arguments
def samples(settings: SamplesSettings) -> SamplesResult:
    """Write the files that one of the guide's stories starts from."""
    job = settings.job("samples")
    if done := finished_result(settings.out, job, SamplesResult):
        return done
    with lock_output(settings.out, job) as output:
        if settings.story == "corrections":
            files = _corrections_files()
        elif settings.story == "one-engine":
            files = _one_engine_files(settings.device)
        elif settings.story == "engines":
            files = _engines_files()
        elif settings.story == "gateway":
            files = _gateway_files()
        else:
            files = _daily_loop_files()
        descriptions = {}
        for name, (description, content) in files.items():
            output.folder.write(name, content)
            descriptions[name] = description
        result = SamplesResult(str(output.folder), descriptions)
        output.finish(result)
    return result


def _corrections_files() -> Files:
    """Strings come again, as they do from one release to the next, and some editors slip."""
    draw, strings = random.Random(0), _strings(min_words=2, max_words=12)
    rows = []
    for source, reference in draw.choices(strings[:EDITED], k=EDITED):
        edited = _with_errors(source, reference, SLIPS, draw)
        rows.append({"source": source, "output": _with_wrong_terms(reference), "edited": edited})
    later = [pair for pair in strings[EDITED:] if 4 <= len(pair[0].split()) <= 6]
    wrong = [pair for pair in later if _with_wrong_terms(pair[1]) != pair[1]]
    today = [*wrong[:3], next(pair for pair in later if pair not in wrong)]
    outputs = [_with_wrong_terms(reference) for _, reference in today]
    return {
        "edits.csv": ("an engine's outputs, and what editors made of them", _csv(rows)),
        "today.en": ("further sources", as_lines(source for source, _ in today)),
        "today.fr": ("the engine's outputs for them", as_lines(outputs)),
    }


def _with_wrong_terms(reference: str) -> str:
    return re.sub(r"\w+", lambda word: WRONG_TERMS.get(word[0], word[0]), reference)


def _one_engine_files(device: str) -> Files:
    draw, chrf = random.Random(0), SentenceMetric("chrf")
    pairs = _strings(min_words=2, max_words=4)[: RATED + NEW]
    # In float32, so that every kind of processor gives the figures that the guide shows.
    decoding = {"prefix": demo_design.DECODING["prefix"], "candidates": 4}
    policy = open_policy(demo_design.MODEL, device, decoding)
    policy.decoder.cache_lists()
    outputs = policy.best([Input(source) for source, _ in pairs])
    rows = []
    for number, (source, reference) in enumerate(pairs[:RATED]):
        is_liked = chrf(outputs[number], reference) + draw.gauss(0, 0.1) > 0.6
        row = _id_and_day(number, RATED) | {"source": source, "output": outputs[number]}
        row["thumb"] = "up" if is_liked else "down"
        row["fixed"] = reference if not is_liked and draw.random() < 0.7 else ""
        rows.append(row)
    return {
        "ratings.csv": ("t5-small's outputs, with thumbs and corrections", _csv(rows)),
        "new.en": ("further sources", as_lines(source for source, _ in pairs[RATED:])),
        "new.fr": ("t5-small's outputs for them", as_lines(outputs[RATED:])),
    }


def _engines_files() -> Files:
    draw, requests = random.Random(0), _engine_requests()
    rated, new = requests[:-3], requests[-3:]
    rows = []
    for number, request in enumerate(rated):
        shown = draw.choice(list(ERROR_RATES))
        for candidate, stars in zip(request["candidates"], request["stars"], strict=True):
            is_shown = candidate["system"] == shown
            row = _id_and_day(number, len(rated))
            row |= {"product": request["product"], "source": request["source"]}
            row |= {"engine": candidate["system"], "output": candidate["text"]}
            row |= {"shown": int(is_shown), "chance": 1 / 3, "stars": stars if is_shown else ""}
            rows.append(row)
    files = {
        "ratings.csv": ("three engines' outputs; one of each request was shown", _csv(rows)),
        "new.en": ("further sources", as_lines(request["source"] for request in new)),
    }
    for index, engine in enumerate(ERROR_RATES):
        outputs = [request["candidates"][index]["text"] for request in new]
        files[f"{engine}.fr"] = f"{engine}'s outputs", as_lines(outputs)
    return files


def _daily_loop_files() -> Files:
    traffic = as_lines(json.dumps(request, ensure_ascii=False) for request in _engine_requests())
    users = resources.files("cfl.experiments").joinpath("sample_users.py").read_bytes()
    return {
        "traffic.jsonl": ("requests, with the stars that each output would get", traffic),
        "users.py": ("sends them to a server, and rates its answers", users),
    }


def _gateway_files() -> Files:
    draw, requests = random.Random(0), []
    for source, reference in dict(_strings(min_words=3, max_words=12)).items():
        rates = GATEWAY_ERROR_RATES.items()
        outputs = {engine: _with_errors(source, reference, rate, draw) for engine, rate in rates}
        stars = {text.strip(): _stars(text, reference, draw) for text in outputs.values()}
        request = {"source": source, "outputs": outputs, "stars": stars}
        requests.append(json.dumps(request))
    engines = resources.files("cfl.experiments").joinpath("sample_engines.py").read_bytes()
    return {
        "engines.toml": ("two models, one of them with two prompts", ENGINES_FILE),
        "engines.py": ("a chat server that stands in for them", engines),
        "requests.jsonl": (
            "sources, with the stars that each output would get",
            as_lines(requests),
        ),
    }


def _stars(output: str, reference: str, draw: random.Random) -> int:
    rating = 7 * SentenceMetric("chrf")(output, reference) - 2 + draw.gauss(0, 0.5)
    return min(max(round(rating), 1), 5)


def _strings(min_words: int, max_words: int) -> Pairs:
    training, test = software_strings()
    return [pair for pair in training + test if min_words <= len(pair[0].split()) <= max_words]


def _engine_requests() -> list[dict[str, Any]]:
    """Requests with each engine's output, and the stars that it would get."""
    draw, requests = random.Random(0), []
    for source, reference in _strings(min_words=3, max_words=12):
        product = draw.randrange(len(PRODUCTS))
        outputs = {
            engine: _with_errors(source, reference, rates[product], draw)
            for engine, rates in ERROR_RATES.items()
        }
        requests.append(
            {
                "source": source,
                "product": PRODUCTS[product],
                "candidates": [{"system": name, "text": text} for name, text in outputs.items()],
                "stars": [_stars(text, reference, draw) for text in outputs.values()],
            }
        )
    return requests


def _with_errors(source: str, reference: str, rate: float, draw: random.Random) -> str:
    """The reference, with some of its words dropped or left in English."""
    words = []
    for word in reference.split():
        if draw.random() < rate:
            word = draw.choice(["", draw.choice(source.split())])
        words.append(word)
    return " ".join(filter(None, words)) or source


def _id_and_day(number: int, requests: int) -> dict[str, Any]:
    return {"request": number + 1, "day": FIRST_DAY + timedelta(number * DAYS // requests)}


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    return pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode()
