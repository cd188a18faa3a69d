"""Carrying out an experiment's runs as ordinary commands, and decoding their test outputs."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from cfl.experiments.design import Design, Run
from cfl.experiments.steps import Step, StepCache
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


class PolicyRuns:
    """The runs that start from one logging policy. Its lists are decoded once, for all of them."""

    def __init__(
        self, design: Design, policy: str, steps: StepCache, seed_models: StepCache
    ) -> None:
        self.splits, self.policy = design.splits, design.policies[policy]
        self.steps, self.seed_models = steps, seed_models
        self._features = cache(self._read_features)

    def texts(self, split: str, rows: int | None = None) -> dict[str, Any]:
        """Return the `source` and `reference` files of a split, or of its first rows."""
        data = self.splits[split]
        rows = min(rows or data.rows, data.rows)
        files = {"source": data.corpus.source, "reference": data.corpus.references[0]}
        if data.is_whole and rows == data.rows:
            return files
        return {name: self._head(path, rows) for name, path in files.items() if path}

    def _head(self, path: Location, rows: int) -> Path:
        return self.steps.file(
            "head", lambda: as_lines(islice(iter_lines(path), rows)), of=path, rows=rows
        )

    def _network_options(self) -> dict[str, Any]:
        """The options that name the logging policy's network, and say how it decodes."""
        model: Any = self.policy.model
        if self.policy.seed_corpus is not None:
            corpus = self.policy.seed_corpus
            options = {"source": corpus.source, "reference": corpus.reference}
            model = self.seed_models.command(
                "seed", train, TrainSettings, **options, **self.policy.seed_options
            )
        elif model and Path(model).is_absolute():
            # As a Path, it counts by its content.
            model = Path(model)
        return {"policy": model, **self.policy.decoding}

    def lists(self, split: str) -> Step:
        """Return an unrated log of a split's n-best lists, which stands for the logging policy."""
        corpus = self.splits[split].corpus
        if corpus.nbest:
            inputs: dict[str, Any] = {"source": corpus.source, "nbest": corpus.nbest}
        else:
            inputs = {"source": self.texts(split)["source"], **self._network_options()}
        # Only the training lists need α, and choosing it splits their decoding in two.
        alpha = None if split == "train" else 1.0
        return self.steps.command(f"{split} lists", log, LogSettings, **inputs, alpha=alpha)

    def log_and_dm(self, run: Run, seed: int) -> tuple[Step, Step]:
        """Return an offline run's rated log, and the reward model that is fitted on it."""
        lists = self.lists("train")
        is_random = run.mode == "stochastic" or run.feedback.get("noise") or run.user_options
        log_name, dm_name = FOLDERS[run.mode]
        rated_log = self.steps.command(
            " ".join([*run.user_options, log_name]),
            log,
            LogSettings,
            policy=lists,
            nbest=lists,
            seed=seed if is_random else 0,
            **self.texts("train", run.ratings),
            **run.feedback,
        )
        label = " ".join([*run.user_options, dm_name])
        dm = self.steps.command(
            label, fit_dm, FitDmSettings, logs=rated_log, seed=seed, encoder=run.encoder
        )
        return rated_log, dm

    def model(self, run: Run, seed: int) -> Step:
        """Return the model that a run learns with this seed."""
        options, reranks = {**run.options, "seed": seed}, run.options["family"] == "gibbs"
        if run.validates:
            options |= {f"valid_{name}": path for name, path in self.texts("dev").items()}
            options["valid_nbest"] = self.lists("dev") if reranks else None
        if run.kind == "offline":
            options["logs"], options["dm"] = self.log_and_dm(run, seed)
            label = " ".join([*run.user_options, options["estimator"]])
            if reranks:
                options["cache"] = Step(self.steps.home / "cache")
            else:
                label += " network"
            return self.steps.command(label, learn, LearnSettings, **options)
        options |= {**self.texts("train", run.ratings), **run.feedback}
        if reranks:
            options["policy"] = options["nbest"] = self.lists("train")
        else:
            options |= self.policy.decoding if run.from_scratch else self._network_options()
        if run.kind == "online":
            label = options.get("objective", "el")
            return self.steps.command(label, bandit, BanditSettings, budget=run.ratings, **options)
        return self.steps.command("oracle", train, TrainSettings, **options)

    def outputs(self, model: Step | None, split: str) -> list[str]:
        """Return a model's best outputs for a split, or for None the logging policy's."""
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
