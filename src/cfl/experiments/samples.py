"""Sample files for the guide: real software strings, with made-up engines and users."""

import json
import random
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from importlib import resources
from itertools import chain
from typing import Any

import pandas as pd

from cfl.experiments.demo_data import Pairs, software_strings
from cfl.policies.loading import open_policy
from cfl.records import Input
from cfl.rewards.simulated import SentenceMetric
from cfl.storage.text_files import as_lines

Files = dict[str, tuple[str, bytes]]
"""By name, what each file holds in words, and its content."""
MODEL = "google-t5/t5-small"
DECODING = {"prefix": "translate English to French: ", "candidates": 4, "engine": "int8"}
RATED, NEW = 400, 100
FIRST_DAY, DAYS = date(2026, 3, 2), 14
PRODUCTS = ("desktop", "mobile")
# The share of the words that each engine spoils, by product.
FAULTS = {"alpha": (0.08, 0.3), "beta": (0.3, 0.1), "gamma": (0.25, 0.3)}


def one_engine(device: str) -> Files:
    draw, chrf = random.Random(0), SentenceMetric("chrf")
    pairs = _strings(2, 4)[: RATED + NEW]
    policy = open_policy(MODEL, device, DECODING)
    policy.decoder.cache_lists()
    outputs, rows = policy.best([Input(source) for source, _ in pairs]), []
    for number, ((source, truth), output) in enumerate(zip(pairs[:RATED], outputs, strict=False)):
        is_liked = chrf(output, truth) + draw.gauss(0, 0.1) > 0.6
        fixed = truth if not is_liked and draw.random() < 0.7 else ""
        feedback = {"thumb": "up" if is_liked else "down", "fixed": fixed}
        rows.append({**_request(number, RATED), "source": source, "output": output, **feedback})
    return {
        "ratings.csv": ("t5-small's outputs, with thumbs and corrections", _csv(rows)),
        "new.en": ("further sources", as_lines(source for source, _ in pairs[RATED:])),
        "new.fr": ("t5-small's outputs for them", as_lines(outputs[RATED:])),
    }


def engines(device: str) -> Files:
    draw, (*requests, one, two, three) = random.Random(0), _offers(_strings(3, 12))
    rows = []
    for number, request in enumerate(requests):
        shown, known = draw.choice(list(FAULTS)), _request(number, len(requests))
        known |= {"product": request["product"], "source": request["source"]}
        for offer, stars in zip(request["candidates"], request["stars"], strict=True):
            is_shown = offer["system"] == shown
            row = {"engine": offer["system"], "output": offer["text"], "shown": int(is_shown)}
            rows.append(known | row | {"chance": 1 / 3, "stars": stars if is_shown else ""})
    new = one, two, three
    return {
        "ratings.csv": ("three engines' outputs; one of each request was shown", _csv(rows)),
        "new.en": ("further sources", as_lines(request["source"] for request in new)),
        **{
            f"{name}.fr": (f"{name}'s outputs", as_lines(r["candidates"][k]["text"] for r in new))
            for k, name in enumerate(FAULTS)
        },
    }


def daily_loop(device: str) -> Files:
    requests = (json.dumps(request, ensure_ascii=False) for request in _offers(_strings(3, 12)))
    users = resources.files("cfl.experiments").joinpath("sample_users.py").read_bytes()
    return {
        "traffic.jsonl": (
            "requests, with the stars that each output would get",
            as_lines(requests),
        ),
        "users.py": ("sends them to a server, and rates its answers", users),
    }


STORIES: dict[str, Callable[[str], Files]] = {
    "one-engine": one_engine,
    "engines": engines,
    "daily-loop": daily_loop,
}


def _strings(fewest: int, most: int) -> Pairs:
    return [pair for pair in chain(*software_strings()) if fewest <= len(pair[0].split()) <= most]


def _offers(pairs: Pairs) -> list[dict[str, Any]]:
    draw, chrf, requests = random.Random(0), SentenceMetric("chrf"), []
    for source, truth in pairs:
        product = draw.randrange(len(PRODUCTS))
        texts = {name: _spoilt(source, truth, own[product], draw) for name, own in FAULTS.items()}
        ratings = (7 * chrf(text, truth) - 2 + draw.gauss(0, 0.5) for text in texts.values())
        requests.append(
            {
                "source": source,
                "product": PRODUCTS[product],
                "candidates": [{"system": name, "text": text} for name, text in texts.items()],
                "stars": [min(max(round(rating), 1), 5) for rating in ratings],
            }
        )
    return requests


def _spoilt(source: str, truth: str, share: float, draw: random.Random) -> str:
    """Some words are dropped, or left in English."""
    words = (
        word if draw.random() >= share else draw.choice(["", draw.choice(source.split())])
        for word in truth.split()
    )
    return " ".join(filter(None, words)) or source


def _request(number: int, requests: int) -> dict[str, Any]:
    return {"request": number + 1, "day": FIRST_DAY + timedelta(number * DAYS // requests)}


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    return pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode()
