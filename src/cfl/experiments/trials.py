"""Carrying out an experiment's runs as ordinary commands, and decoding their test outputs."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from cfl.experiments.design import Design, Run
from cfl.experiments.steps import Step, Steps
from cfl.features.space import Features
from cfl.logging.corpus import Corpus
from cfl.logging.store import BLOCK_ROWS
from cfl.pipelines.bandit import bandit
from cfl.pipelines.fit_dm import fit_dm
from cfl.pipelines.learn import learn
from cfl.pipelines.log import log
from cfl.pipelines.train import train
from cfl.policies.loading import load_policy
from cfl.records import Location
from cfl.runtime.progress import chunks
from cfl.settings.learning import BanditSettings, FitDmSettings, LearnSettings, TrainSettings
from cfl.settings.logs import LogSettings
from cfl.storage.text_files import as_lines, iter_lines

# The names of each mode's log and reward model.
FOLDERS = {"deterministic": ("log", "dm"), "stochastic": ("sampled", "sampled-dm")}


class Trials:
    """The runs that start from one logging policy. Its lists are decoded once, for all of them."""

    def __init__(self, design: Design, policy: str, steps: Steps, seed_models: Steps) -> None:
        self.splits, self.start = design.splits, design.starts[policy]
        self.steps, self.seed_models = steps, seed_models
        self._features = cache(self._read_features)

    def texts(self, split: str, rows: int | None = None) -> dict[str, Any]:
        """The source and reference files of a split's first rows."""
        part = self.splits[split]
        rows = min(rows or part.rows, part.rows)
        files = {"source": part.corpus.source, "reference": part.corpus.references[0]}
        if part.is_whole and rows == part.rows:
            return files
        return {side: self._head(path, rows) for side, path in files.items() if path}

    def _head(self, path: Location, rows: int) -> Path:
        return self.steps.file(
            "head", lambda: as_lines(islice(iter_lines(path), rows)), of=path, rows=rows
        )

    def _network(self) -> dict[str, Any]:
        start, model = self.start, self.start.model
        policy: Any = Path(model) if model and Path(model).is_absolute() else model
        if (corpus := start.seed_corpus) is not None:
            files = {"source": corpus.source, "reference": corpus.reference}
            policy = self.seed_models.command(
                "seed", train, TrainSettings, **files, **start.seed_options
            )
        return {"policy": policy, **start.decoding}

    def lists(self, split: str) -> Step:
        """An unrated log, which holds the lists and stands for the logging policy."""
        corpus = self.splits[split].corpus
        if corpus.nbest:
            given: dict[str, Any] = {"source": corpus.source, "nbest": corpus.nbest}
        else:
            given = {"source": self.texts(split)["source"], **self._network()}
        # Only the training lists need α, and choosing it splits their decoding in two.
        alpha = None if split == "train" else 1.0
        return self.steps.command(f"{split} lists", log, LogSettings, **given, alpha=alpha)

    def logged(self, run: Run, seed: int) -> tuple[Step, Step]:
        """An offline run's log, and its reward model."""
        lists = self.lists("train")
        is_random = run.mode == "stochastic" or run.feedback.get("noise") or run.responses
        log_name, dm_name = (" ".join([*run.responses, name]) for name in FOLDERS[run.mode])
        written = self.steps.command(
            log_name,
            log,
            LogSettings,
            policy=lists,
            nbest=lists,
            seed=seed if is_random else 0,
            **self.texts("train", run.ratings),
            **run.feedback,
        )
        return written, self.steps.command(
            dm_name, fit_dm, FitDmSettings, logs=written, seed=seed, encoder=run.encoder
        )

    def model(self, run: Run, seed: int) -> Step:
        options, reranks = {**run.options, "seed": seed}, run.options["family"] == "gibbs"
        if run.validates:
            options |= {f"valid_{side}": path for side, path in self.texts("dev").items()}
            options["valid_nbest"] = self.lists("dev") if reranks else None
        if run.kind == "offline":
            written, dm = self.logged(run, seed)
            cached = Step(self.steps.home / "cache") if reranks else None
            return self.steps.command(
                " ".join([*run.responses, options["estimator"], *["network"] * (not reranks)]),
                learn,
                LearnSettings,
                logs=written,
                dm=dm,
                cache=cached,
                **options,
            )
        options |= {**self.texts("train", run.ratings), **run.feedback}
        if reranks:
            options["policy"] = options["nbest"] = self.lists("train")
        else:
            options |= self.start.decoding if run.from_scratch else self._network()
        if run.kind == "online":
            return self.steps.command(
                options.get("objective", "el"),
                bandit,
                BanditSettings,
                budget=run.ratings,
                **options,
            )
        return self.steps.command("oracle", train, TrainSettings, **options)

    def outputs(self, model: Step | None, split: str) -> list[str]:
        """A model's best outputs, or for None the logging policy's."""
        model = model or self.lists(split)
        label = f"outputs of {model.path.name} on {split}"

        @torch.no_grad()
        def decode() -> bytes:
            policy = load_policy(model.path, self.steps.device)
            ranked = (policy.ranked(block) for block in self._features(split))
            return as_lines(candidates[0].text for lists in ranked for candidates in lists)

        source = self.texts(split)["source"]
        stored = self.steps.file(label, decode, of=model, on=source, lists=self.lists(split))
        return stored.read_bytes().decode().split("\n")[:-1]

    def _read_features(self, split: str) -> Sequence[Features]:
        inputs, _ = Corpus(self.texts(split)["source"], nbest=self.lists(split).path).read()
        return [Features(block) for block in chunks(inputs, BLOCK_ROWS)]
