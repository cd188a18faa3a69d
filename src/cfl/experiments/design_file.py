"""Reads an experiment's TOML file, and checks all of it before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from cfl.estimators.formula import ESTIMATORS, estimator_for
from cfl.experiments.demo_data import write_software_strings
from cfl.experiments.design import USER_OPTIONS, DataSplit, Design, Options, PolicyDesign, Run
from cfl.logging.corpus import Corpus
from cfl.records import Location
from cfl.settings.fields import Count, Natural, Settings
from cfl.settings.learning import BanditSettings, LearnSettings, TrainSettings
from cfl.settings.logs import LogSettings
from cfl.settings.shared import DecodingFields
from cfl.storage.folder import Folder, cache_folder
from cfl.storage.toml_tables import TomlTable

MAX_RUNS = 10_000
SPLITS = ("train", "dev", "test", "old")
FILE_KEYS = {"source", "reference", "nbest"}
DECODING_KEYS = {setting.name for setting in fields(DecodingFields)} - {"device", "model"}
FEEDBACK_KEYS = {"metric", "noise", "stars"}
LOG_KEYS = {"mode", "alpha", "explore", *FEEDBACK_KEYS, *USER_OPTIONS}
RUN_KEYS = {"name", "policy", "seeds", "ratings", "validate"}
# The experiment sets these itself, or they would make the systems' decoding differ.
RESERVED = (
    FILE_KEYS
    | DECODING_KEYS
    | {"valid_source", "valid_reference", "valid_nbest", "logs", "dm", "cache", "out", "lexicon"}
    | {"policy", "model", "device", "seed", "feedback", "budget", "tokenize"}
)


def _keys_of(settings_class: type[Settings]) -> set[str]:
    return {setting.name for setting in fields(settings_class)} - RESERVED


ENTRY_KEYS = {
    "offline": RUN_KEYS | LOG_KEYS | _keys_of(LearnSettings),
    "online": RUN_KEYS | _keys_of(BanditSettings),
    "oracle": (RUN_KEYS - {"ratings"}) | {"scratch"} | _keys_of(TrainSettings),
}


def read_design(path: Location, data: Path) -> Design:
    """Read the experiment in a TOML file, whose paths start in the folder `data`."""
    file = TomlTable.read(path).allow({"title", "seeds", "data", "feedback", "policy", *ENTRY_KEYS})
    feedback = file.table("feedback").allow(FEEDBACK_KEYS)
    with feedback.naming_errors():
        LogSettings.checked(feedback.values)
    splits = _read_splits(file.table("data"), data)
    tables = file.table("policy")
    policies = {name: _read_policy(tables.table(name), data, splits) for name in tables.values}
    if not policies:
        file.refuse("no logging policy is named. Add a table such as [policy.baseline].")
    reader = _RunReader(file, data, splits, list(policies))
    runs: dict[tuple[Any, ...], Run] = {}
    for kind, keys in ENTRY_KEYS.items():
        for entry in file.tables(kind):
            for run in reader.runs(kind, entry.allow(keys)):
                identity = kind, run.policy, run.learner, run.mode, run.ratings
                if identity in runs:
                    entry.refuse(f"there is already a run called {run.learner!r}. Give it a name.")
                runs[identity] = run
    if not runs:
        file.refuse("there is nothing to run. Add an [[offline]], [[online]] or [[oracle]] entry.")
    return Design(file.get("title", str, Path(path).stem), splits, policies, list(runs.values()))


def _read_splits(table: TomlTable, data: Path) -> dict[str, DataSplit]:
    table.allow({"demo", *SPLITS})
    demo_corpora = {}
    if table.get("demo", bool):
        demo_corpora = write_software_strings(Folder(cache_folder() / "demo-data"), None)
    splits = {}
    for name in SPLITS:
        if name not in ("train", "test", *table.values):
            continue
        entry = table.table(name).allow({*FILE_KEYS, "rows"})
        is_demo = name in demo_corpora and not entry.only(FILE_KEYS)
        corpus = demo_corpora[name] if is_demo else _read_corpus(entry, data)
        wanted = entry.get("rows", Count)
        with entry.naming_errors():
            size = sum(1 for _ in corpus)
        if size < (wanted or 1):
            entry.refuse(f"{corpus.source} has {size:,} lines, fewer than {wanted or 1:,}.")
        splits[name] = DataSplit(corpus, wanted or size, is_whole=wanted in (None, size))
    return splits


def _read_corpus(table: TomlTable, data: Path) -> Corpus:
    source, reference = table.require("source", str), table.require("reference", str)
    nbest = table.get("nbest", str)
    return Corpus(
        _existing(table, data / source),
        _existing(table, data / reference),
        None if nbest is None else _existing(table, data / nbest),
    )


def _existing(table: TomlTable, path: Path) -> Path:
    if not path.exists():
        table.refuse(f"{path.resolve()}: no such file. Name the data's folder with --data.")
    return path.resolve()


def _folder_or_hub_name(name: str, data: Path) -> Location:
    return (data / name).resolve() if (data / name).exists() else name


def _read_policy(table: TomlTable, data: Path, splits: Mapping[str, DataSplit]) -> PolicyDesign:
    table.allow({"model", "train", *DECODING_KEYS})
    model, decoding = table.get("model", str), table.only(DECODING_KEYS)
    training = table.table("train").allow({"source", "reference"} | _keys_of(TrainSettings))
    options = training.only(_keys_of(TrainSettings))
    with table.naming_errors():
        DecodingFields.checked(decoding)
        TrainSettings.checked(options)
    corpus = _read_corpus(training, data) if "train" in table.values else None
    has_lists = [split.corpus.nbest is not None for split in splits.values()]
    origins = [model is not None, corpus is not None, any(has_lists)]
    if origins.count(True) != 1 or any(has_lists) != all(has_lists):
        table.refuse("give exactly one of model, train, or an nbest file for every part of [data].")
    if "server" in decoding:
        # The server is the policy, and the model is what it is asked for.
        decoding["model"] = model
        model = decoding["server"]
    elif model:
        model = str(_folder_or_hub_name(model, data))
    return PolicyDesign(model, decoding, corpus, {"family": "gru", **options})


@dataclass(frozen=True)
class _RunReader:
    file: TomlTable
    data: Path
    splits: Mapping[str, DataSplit]
    policies: list[str]

    def runs(self, kind: str, entry: TomlTable) -> list[Run]:
        """A run for each choice of one value from each of the entry's lists."""
        values = {"policy": self.policies, **entry.values}
        varied = [key for key, value in values.items() if type(value) is list and key != "seeds"]
        runs: list[Run] = []
        for choice in product(*(values[key] for key in varied)):
            chosen = values | dict(zip(varied, choice, strict=True))
            if chosen.get("mode") == "deterministic" and _needs_stochastic_log(chosen):
                continue
            if len(runs) == MAX_RUNS:
                entry.refuse(f"its lists make more than {MAX_RUNS:,} runs.")
            runs.append(self._run(kind, TomlTable(chosen, entry.place), varied))
        if not runs:
            entry.refuse(
                "it makes no run: a list is empty, or its estimators need a stochastic log."
            )
        return runs

    def _run(self, kind: str, table: TomlTable, varied: list[str]) -> Run:
        policy = table.get("policy", str)
        if policy not in self.policies:
            table.refuse(f"there is no [policy.{policy}]. The file has {', '.join(self.policies)}.")
        seeds = table.get("seeds", list[Natural], self.file.get("seeds", list[Natural], [0]))
        if not seeds:
            table.refuse("seeds is empty.")
        feedback, options = self._feedback_and_options(kind, table)
        encoder = options.pop("encoder", None)
        train = self.splits["train"]
        ratings = table.get("ratings", Count, train.rows)
        if kind == "offline" and ratings > train.rows:
            table.refuse(
                f"a log has one rating a source, and there are only {train.rows:,} sources."
            )
        if table.get("validate", bool) and "dev" not in self.splits:
            table.refuse("validate needs a dev set under [data].")
        if options["family"] != "gibbs" and train.corpus.nbest:
            table.refuse("n-best files have no network to train. Leave out family.")
        if table.get("scratch", bool) and options["family"] != "gru":
            table.refuse('only family = "gru" trains from scratch.')
        return Run(
            kind=kind,
            policy=policy,
            learner=_label(kind, table, varied, options),
            options=options,
            feedback=feedback,
            ratings=None if kind == "oracle" else ratings,
            seeds=tuple(dict.fromkeys(seeds)),
            validates=table.get("validate", bool, False),
            from_scratch=table.get("scratch", bool, False),
            encoder=encoder and _folder_or_hub_name(encoder, self.data),
        )

    def _feedback_and_options(self, kind: str, table: TomlTable) -> tuple[Options, dict[str, Any]]:
        """Part a run's values into those of its simulated feedback and those of its learner."""
        feedback_keys = LOG_KEYS if kind == "offline" else FEEDBACK_KEYS
        feedback = {**self.file.table("feedback").values, **table.only(feedback_keys)}
        learner_keys = ENTRY_KEYS[kind] - RUN_KEYS - feedback_keys - {"scratch"}
        options = {"family": "gibbs", **table.only(learner_keys)}
        with table.naming_errors():
            if kind == "offline":
                LogSettings.checked(feedback)
                LearnSettings.checked(options)
                # The mode and the estimator each imply the other.
                explores = feedback.get("explore") or _needs_stochastic_log(options)
                mode = feedback.setdefault("mode", "stochastic" if explores else "deterministic")
                options.setdefault("estimator", estimator_for(None, mode == "stochastic").name)
            elif kind == "online":
                BanditSettings.checked(feedback | options)
            else:
                feedback = {key: value for key, value in feedback.items() if key == "metric"}
                TrainSettings.checked(feedback | options)
        if options.get("anchor"):
            options["anchor"] = _existing(table, self.data / options["anchor"])
        return feedback, options


def _needs_stochastic_log(options: Options) -> bool:
    estimator = ESTIMATORS.get(str(options.get("estimator")))
    return estimator is not None and estimator.uses_propensity


def _label(kind: str, table: TomlTable, varied: list[str], options: Options) -> str:
    """The learner, with the entry's name and whatever else sets this run apart from its others."""
    is_network = options["family"] != "gibbs"
    if kind == "offline":
        words = [options["estimator"]]
    elif kind == "online":
        words = [options.get("objective", "el"), options.get("control", "baseline")]
    else:
        words = [options.get("objective", "likelihood" if is_network else "expected-reward")]
    # These are among the words already, or have columns of their own.
    told = {"estimator", "objective", "control", "family", "name", "policy", "mode", "ratings"}
    notable = {*varied, "published", "scratch", *USER_OPTIONS} - told
    for key, value in table.only(notable).items():
        if value is not False:
            words.append(key if value is True else f"{key} {value}")
    if is_network:
        words.append("network")
    if name := table.get("name", str):
        words.append(name)
    return ", ".join(words)
