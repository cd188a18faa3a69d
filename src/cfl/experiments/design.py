"""An experiment's file, checked in full before any work starts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from cfl.estimators.table import ESTIMATORS, estimator_for
from cfl.experiments.demo_data import write_software_strings
from cfl.experiments.toml_tables import Table
from cfl.logging.corpus import Corpus
from cfl.records import Location
from cfl.settings.fields import Count, Natural, Settings
from cfl.settings.learning import BanditSettings, LearnSettings, TrainSettings
from cfl.settings.logs import LogSettings, Responds
from cfl.settings.shared import Decodes
from cfl.storage.folder import Folder, cache_folder

Options = Mapping[str, Any]
SPLITS = ("train", "dev", "test", "old")
FILES = ("source", "reference", "nbest")
MAX_RUNS = 10_000
DECODING = {item.name for item in fields(Decodes)} - {"device", "model"}
FEEDBACK = {"metric", "noise", "stars"}
RESPONSES = [item.name for item in fields(Responds)]
LOGGING = {"mode", "alpha", "explore", *FEEDBACK, *RESPONSES}
# The experiment sets these itself, or they would make the systems' decoding differ.
RESERVED = {
    *FILES,
    *DECODING,
    "model",
    "out",
    "logs",
    "dm",
    "cache",
    "seed",
    "device",
    "policy",
    "feedback",
}
RESERVED |= {"budget", "lexicon", "tokenize", *(f"valid_{name}" for name in FILES)}
COMMON = {"name", "policy", "seeds", "ratings", "validate"}


def _options_of(kind: type[Settings]) -> set[str]:
    return {item.name for item in fields(kind)} - RESERVED


KEYS = {
    "offline": COMMON | LOGGING | _options_of(LearnSettings),
    "online": COMMON | _options_of(BanditSettings),
    "oracle": COMMON - {"ratings"} | {"scratch"} | _options_of(TrainSettings),
}


@dataclass(frozen=True)
class Split:
    corpus: Corpus
    rows: int
    """How many of its first lines are used."""
    is_whole: bool


@dataclass(frozen=True)
class Start:
    """A logging policy: a named one, a seed model to train, or else the data's n-best files."""

    model: str | None
    seed_corpus: Corpus | None
    seed_options: Options
    decoding: Options


@dataclass(frozen=True)
class Run:
    kind: str
    policy: str
    learner: str
    """Its name in the table."""
    seeds: tuple[int, ...]
    options: Options
    feedback: Options
    """For an offline run, with the options of its log."""
    ratings: int | None
    validates: bool
    from_scratch: bool
    encoder: Location | None = None
    """For an offline run's reward model."""

    @property
    def mode(self) -> str:
        return self.feedback.get("mode", "")

    @property
    def responses(self) -> list[str]:
        """The options by which its users do anything but rate every row."""
        return [name for name in RESPONSES if name in self.feedback]


@dataclass(frozen=True)
class Design:
    title: str
    splits: Mapping[str, Split]
    starts: Mapping[str, Start]
    runs: list[Run]
    featured: str | None = None
    """The learner whose outputs the report shows; by default the first."""


def read_design(path: Location, data: Path) -> Design:
    file = Table.read(path).allow({"title", "seeds", "data", "feedback", "policy", *KEYS})
    with (feedback := file.table("feedback").allow(FEEDBACK)).blamed():
        LogSettings.checked(feedback.values)
    splits = _splits(file.table("data"), data)
    policies = file.table("policy")
    starts = {name: _start(policies.table(name), data, splits) for name in policies.values}
    if not starts:
        file.refuse("no logging policy is named. Add a table such as [policy.baseline].")
    runs: dict[tuple[Any, ...], Run] = {}
    for kind, keys in KEYS.items():
        for entry in file.tables(kind):
            for one in _combinations(entry.allow(keys), kind, list(starts)):
                run = _run(kind, one, entry, file, splits, starts, data)
                if (
                    runs.setdefault((kind, run.policy, run.learner, run.mode, run.ratings), run)
                    is not run
                ):
                    entry.refuse(f"there is already a run called {run.learner!r}. Give it a name.")
    if not runs:
        file.refuse("there is nothing to run. Add an [[offline]], [[online]] or [[oracle]] entry.")
    return Design(file.get("title", str, Path(path).stem), splits, starts, list(runs.values()))


def _splits(table: Table, data: Path) -> dict[str, Split]:
    table.allow({"demo", *SPLITS})
    corpora = {}
    if table.get("demo", bool):
        corpora = write_software_strings(Folder(cache_folder() / "demo-data"), None)
    splits = {}
    for name in SPLITS:
        if name in table.values or name in corpora or name in ("train", "test"):
            entry = table.table(name).allow({*FILES, "rows"})
            corpus = corpora.get(name) if not entry.only(FILES) else None
            corpus, wanted = corpus or _corpus(entry, data), entry.get("rows", Count)
            with entry.blamed():
                size = sum(1 for _ in corpus)
            if size < (wanted or 1):
                entry.refuse(f"{corpus.source} has {size:,} lines, fewer than {wanted or 1:,}.")
            splits[name] = Split(corpus, wanted or size, wanted in (None, size))
    return splits


def _corpus(table: Table, data: Path) -> Corpus:
    names = [table.require("source", str), table.require("reference", str), table.get("nbest", str)]
    paths = [None if name is None else _found(table, data / name) for name in names]
    return Corpus(paths[0], paths[1], paths[2])


def _found(table: Table, path: Path) -> Path:
    if not (path := path.resolve()).exists():
        table.refuse(f"{path}: no such file. Name the data's folder with --data.")
    return path


def _folder_or_name(name: str, data: Path) -> Location:
    """A model that is not among the data is a hub's."""
    return (data / name).resolve() if (data / name).exists() else name


def _start(table: Table, data: Path, splits: Mapping[str, Split]) -> Start:
    table.allow({"model", "train", *DECODING})
    model, decoding, corpus = table.get("model", str), table.only(DECODING), None
    training = table.table("train").allow({"source", "reference"} | _options_of(TrainSettings))
    options = training.only(_options_of(TrainSettings))
    with table.blamed():
        Decodes.checked(decoding)
        TrainSettings.checked(options)
    if "train" in table.values:
        corpus = _corpus(training, data)
    listed = [split.corpus.nbest is not None for split in splits.values()]
    if (model is not None) + (corpus is not None) + any(listed) != 1 or any(listed) != all(listed):
        table.refuse("give exactly one of model, train, or an nbest file for every part of [data].")
    if "server" in decoding:
        model, decoding = decoding["server"], {**decoding, "model": model}
    elif model:
        model = str(_folder_or_name(model, data))
    return Start(model, corpus, {"family": "gru", **options}, decoding)


def _combinations(entry: Table, kind: str, policies: list[str]) -> Iterator[Table]:
    """Every choice of one value from each list, but an estimator only on logs that suit it."""
    values = {"policy": policies, **entry.values}
    axes = {k: v if type(v) is list and k != "seeds" else [v] for k, v in values.items()}
    found = 0
    for chosen in (dict(zip(axes, c, strict=True)) for c in product(*axes.values())):
        estimator = ESTIMATORS.get(str(chosen.get("estimator"))) if kind == "offline" else None
        if estimator and estimator.uses_propensity and chosen.get("mode") == "deterministic":
            continue
        if (found := found + 1) > MAX_RUNS:
            entry.refuse(f"its lists make more than {MAX_RUNS:,} runs.")
        yield Table(chosen, entry.place)
    if not found:
        entry.refuse("it makes no run: a list is empty, or its estimators need a stochastic log.")


def _run(
    kind: str,
    one: Table,
    entry: Table,
    file: Table,
    splits: Mapping[str, Split],
    starts: Mapping[str, Start],
    data: Path,
) -> Run:
    if (policy := one.get("policy", str)) not in starts:
        one.refuse(f"there is no [policy.{policy}]. The file has {', '.join(starts)}.")
    if not (seeds := one.get("seeds", list[Natural], file.get("seeds", list[Natural], [0]))):
        one.refuse("seeds is empty.")
    shared = file.table("feedback").values
    feedback = {**shared, **one.only(LOGGING if kind == "offline" else FEEDBACK)}
    options = one.only(set(one.values) - COMMON - {"scratch", *feedback})
    with one.blamed():
        if kind == "offline":
            LogSettings.checked(feedback)
            LearnSettings.checked(options)
            feedback, options = _with_mode_and_estimator(feedback, options)
        elif kind == "online":
            BanditSettings.checked(feedback | options)
        else:
            feedback = {key: feedback[key] for key in feedback.keys() & {"metric"}}
            TrainSettings.checked(feedback | options)
    if anchor := options.get("anchor"):
        options["anchor"] = _found(one, data / anchor)
    encoder = options.pop("encoder", None)
    rows = splits["train"].rows
    ratings = None if kind == "oracle" else one.get("ratings", Count) or rows
    if kind == "offline" and (ratings or 0) > rows:
        one.refuse(f"a log has one rating a source, and there are only {rows:,} sources.")
    if one.get("validate", bool) and "dev" not in splits:
        one.refuse("validate needs a dev set under [data].")
    if options.get("family", "gibbs") != "gibbs" and splits["train"].corpus.nbest:
        one.refuse("n-best files have no network to train. Leave out family.")
    if one.get("scratch", bool) and options.get("family") != "gru":
        one.refuse('only family = "gru" trains from scratch.')
    return Run(
        kind,
        policy,
        _label(kind, one, entry, options),
        tuple(dict.fromkeys(seeds)),
        {"family": "gibbs", **options},
        feedback,
        ratings,
        one.get("validate", bool, False),
        one.get("scratch", bool, False),
        encoder and _folder_or_name(encoder, data),
    )


def _with_mode_and_estimator(log: Options, learn: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """Either one implies the other."""
    named = ESTIMATORS.get(learn.get("estimator", ""))
    explores = log.get("explore") or (named and named.uses_propensity)
    mode = log.get("mode", "stochastic" if explores else "deterministic")
    estimator = learn.get("estimator", estimator_for(None, mode == "stochastic").name)
    return {**log, "mode": mode}, {**learn, "estimator": estimator}


def _label(kind: str, one: Table, entry: Table, options: Options) -> str:
    """The learner, with the entry's name and whatever else sets this run apart from its others."""
    network = options.get("family", "gibbs") != "gibbs"
    defaults = {
        "offline": {"estimator": ""},
        "online": {"objective": "el", "control": "baseline"},
        "oracle": {"objective": "likelihood" if network else "expected-reward"},
    }[kind]
    words = [options.get(key, default) for key, default in defaults.items()]
    for key, value in one.values.items():
        varies = type(entry.values.get(key)) is list or key in ("published", "scratch", *RESPONSES)
        if (
            varies
            and value is not False
            and key not in (*defaults, *COMMON - {"validate"}, "mode", "family")
        ):
            words.append(key if value is True else f"{key} {value}")
    return ", ".join([*words, *["network"] * network, *filter(None, [one.get("name", str)])])
