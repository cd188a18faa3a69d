"""Streams of (source, output, correction), in the order in which they were written."""

from pathlib import Path

import numpy as np
import pandas as pd

Stream = list[tuple[str, str, str]]
# By name: the folder, the pair, the engine, and the rows.
REPORTED = {
    "MAIA en-fr": ("maia", "en-fr", None, slice(None)),
    "MAIA fr-en": ("maia", "fr-en", None, slice(None)),
    "MTPEdocs, Google": ("mtpedocs", "ja-en", "Google", slice(None)),
    "MTPEdocs, TexTra": ("mtpedocs", "ja-en", "TexTra", slice(None)),
    "SAP en-de": ("sap-term-postedits", "en-de", None, slice(None)),
    "SAP en-es": ("sap-term-postedits", "en-es", None, slice(None)),
    "SAP en-ru": ("sap-term-postedits", "en-ru", None, slice(None)),
    "WMT24 chat, baseline": ("wmt24-chat", "en-de", "baseline", slice(None)),
    "WMT24 chat, unbabel+it": ("wmt24-chat", "en-de", "unbabel+it", slice(None)),
    "WMT post-editing": ("wmt-ape-it", "en-de", None, slice(8000)),
}
# The features, the settings and the priors come from these alone.
DEVELOPMENT = {
    "ja-zh": ("mtpedocs", "ja-zh", None, slice(None)),
    "de-en": ("wmt24-chat", "de-en", "baseline", slice(None)),
    "de-en 2": ("wmt24-chat", "de-en", "unbabel+it", slice(None)),
    "en-ko": ("wmt24-chat", "en-ko", "unbabel+it", slice(None)),
    "ko-en": ("wmt24-chat", "ko-en", "baseline", slice(None)),
    "post-editing": ("wmt-ape-it", "en-de", None, slice(8000, 12_000)),
    "terms de": ("wmt25-terminology", "en-de", "tower.noterm", slice(None)),
    "terms ru": ("wmt25-terminology", "en-ru", "salamandrata.noterm", slice(None)),
    "MLQE de": ("mlqe-pe-postedits", "en-de", None, slice(1500)),
    "MLQE ru": ("mlqe-pe-postedits", "ru-en", None, slice(1500)),
}


def read_stream(data: Path, folder: str, pair: str, engine: str | None, rows: slice) -> Stream:
    frame = pd.read_parquet(data / folder / f"{folder}.parquet").query("pair == @pair")
    if engine:
        frame = frame[frame["system"] == engine]
    if folder == "mlqe-pe-postedits":
        frame = frame[frame["split"] == "train"].rename(columns={"post_edit": "correction"})
    else:
        frame = frame.sort_values("order")
    return list(frame[["source", "output", "correction"]].itertuples(index=False, name=None))[rows]


def development_streams(data: Path) -> dict[str, Stream]:
    """With one more, whose made-up editors mostly leave an output alone, and otherwise disagree."""
    streams = {name: read_stream(data, *place) for name, place in DEVELOPMENT.items()}
    others = read_stream(data, "wmt24-chat", "de-en", "HW-TSC", slice(None))
    random = np.random.default_rng(0)
    streams["disagreeing"] = [
        (source, output, [output, reference, other[1]][random.choice(3, p=[0.6, 0.2, 0.2])])
        for (source, output, reference), other in zip(streams["de-en"], others, strict=True)
    ]
    return streams
