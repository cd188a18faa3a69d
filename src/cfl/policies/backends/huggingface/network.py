"""What Hugging Face seq2seq and causal models share as networks."""

import inspect
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cfl.errors import CflError
from cfl.policies.backends.huggingface import ctranslate
from cfl.policies.backends.huggingface.checkpoint import Checkpoint
from cfl.policies.network import Ids, Network
from cfl.policies.prompts import Decoding
from cfl.runtime.devices import autocast, mixed_precision
from cfl.storage.folder import Folder
from cfl.storage.formats import digest

# For models with relative positions, which state no limit of their own.
DEFAULT_POSITIONS = 1024
# These would score what follows a written pad token otherwise than they had sampled it.
SKIPS_PADDING = ("m2m_100", "nllb-moe", "t5gemma", "t5gemma2")
# In nats. A shortcut that is further than this from the model's own answer is not taken.
TOLERANCE = 2e-3


def positions_of(config: Any) -> int:
    """How many tokens a model of this configuration can attend to."""
    return getattr(config, "max_position_embeddings", None) or DEFAULT_POSITIONS


@dataclass(frozen=True)
class Shortcuts:
    projects: bool = False
    """Whether cfl makes the logits itself, for only the tokens that need them."""
    reads_trees: bool = False


class Pretrained(Network):
    family = "neural"
    may_read_trees = False

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.tokenizer = checkpoint, checkpoint.tokenizer
        self.device = checkpoint.device
        self._shortcuts: Shortcuts | None = None
        generation = checkpoint.generation
        ends = generation.eos_token_id
        if ends is None:
            ends = self.tokenizer.eos_token_id
        if ends is None:
            raise CflError(f"{checkpoint.name} has no end token, so it is not a text generator.")
        self.end_ids = [ends] if isinstance(ends, int) else list(ends)
        # Bans of single tokens are part of the model. Its top-k, top-p and minimum length are not.
        banned = {words[0] for words in generation.bad_words_ids or [] if len(words) == 1}
        if checkpoint.config.model_type in SKIPS_PADDING:
            banned.add(self.tokenizer.pad_token_id)
        self.banned_ids = sorted(banned.union(generation.suppress_tokens or []) - {*self.end_ids})
        config = checkpoint.text_config
        self.vocabulary_size = getattr(config, "vocab_size", None) or len(self.tokenizer)
        # Some tokenisers give this role to their end token.
        if self.tokenizer.unk_token_id not in self.end_ids:
            self.unknown_id = self.tokenizer.unk_token_id
        tasks = getattr(checkpoint.config, "task_specific_params", None) or {}
        self.known_prefixes = [task["prefix"] for task in tasks.values() if task.get("prefix")]
        self.positions = positions_of(config)

    @property
    def module(self) -> nn.Module:
        return self.checkpoint.model

    @property
    def shortcuts(self) -> Shortcuts:
        """Those that give this model's own probabilities on a trial. They rely on its insides."""
        if self._shortcuts is None:
            self._shortcuts = safe = Shortcuts()
            try:
                exact = self._trial()
                for name in ["projects", "reads_trees"] if self.may_read_trees else ["projects"]:
                    self._shortcuts = replace(safe, **{name: True})
                    with suppress(AttributeError, IndexError, TypeError, ValueError, RuntimeError):
                        if (self._trial() - exact).abs().max() < TOLERANCE:
                            safe = self._shortcuts
            finally:
                self._shortcuts = safe
        return self._shortcuts

    @torch.no_grad()
    def _trial(self) -> Tensor:
        one, two, three = (self.vocabulary_size * k // 6 for k in (2, 3, 4))
        sources = [[one, two, three, two], [three, one, two]]
        targets = [[[one, two, one], [one, three], [two]], [[three, three, one]]]
        with mixed_precision(False), autocast(self.device):
            hidden = self.hidden_states(sources, targets)
            return self.project(hidden).softmax(1).clamp(min=1e-4).log()

    @property
    def projection_is_frozen(self) -> bool:
        head = self.checkpoint.model.get_output_embeddings()
        return not (self.shortcuts.projects and head.weight.requires_grad)

    def unfreeze(self, lora_rank: int | None) -> None:
        self.checkpoint.unfreeze(lora_rank)

    @property
    def trains(self) -> str:
        return "adapter" if self.checkpoint.lora_rank else "network"

    @property
    def has_learned(self) -> bool:
        return self.checkpoint.is_changed

    @cached_property
    def vocabulary_key(self) -> str:
        return digest(self.tokenizer.get_vocab())

    def weights_key(self) -> str:
        return self.checkpoint.weights_key()

    def describe(self) -> dict[str, Any]:
        return self.checkpoint.describe()

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        return self.checkpoint.write_weights(folder)

    def fingerprint(self) -> str:
        return self.checkpoint.fingerprint()

    def export(self, folder: Folder, decoding: Decoding, form: str) -> bool:
        if form == "ctranslate2":
            written = self.converted(ctranslate.PRECISIONS["int8"])
        elif form == "peft":
            written = self.checkpoint.adapter_folder()
        else:
            search = {"num_beams": decoding.candidates, "max_new_tokens": decoding.max_length}
            search |= {"early_stopping": decoding.candidates > 1, **self.prepare_export(decoding)}
            written = self.checkpoint.plain_folder(search)
        with written as path:
            folder.copy_from(path)
        return True

    def prepare_export(self, decoding: Decoding) -> dict[str, Any]:
        """Set the tokeniser up, and give what a bare `generate` needs to write as cfl does."""
        return {"eos_token_id": list(self.end_ids)}

    def converter_settings(self) -> dict[str, Any]:
        """What to change in the settings that CTranslate2's converter writes."""
        return {}

    @contextmanager
    def converted(self, precision: str) -> Iterator[Path]:
        """The model as a CTranslate2 folder, with its tokeniser."""
        settings = self.converter_settings()
        with self.checkpoint.plain_folder() as plain, tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            ctranslate.convert(plain, folder, settings, precision)
            self.tokenizer.save_pretrained(folder)
            yield folder

    def decode(self, targets: Sequence[Ids], sources: Sequence[str] | None) -> list[str]:
        bodies = [list(ids[:-1] if ids[-1] in self.end_ids else ids) for ids in targets]
        texts = self.tokenizer.batch_decode(bodies, skip_special_tokens=True) if bodies else []
        return [text.strip() for text in texts]

    def project(self, hidden: Tensor) -> Tensor:
        if not self.shortcuts.projects:
            return hidden
        model, config = self.checkpoint.model, self.checkpoint.text_config
        logits = model.get_output_embeddings()(hidden)
        if (bias := getattr(model, "final_logits_bias", None)) is not None:
            logits = logits + bias
        if scale := getattr(config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(config, "final_logit_softcapping", None):
            logits = cap * (logits / cap).tanh()
        return logits

    @cached_property
    def _cache_argument(self) -> str:
        known = inspect.signature(self.checkpoint.model.forward).parameters
        return "cache" if "cache" in known else "past_key_values"

    def run(self, cache: Any = None, **arguments: Any) -> Tensor:
        """The model's last hidden states [B, L, H], caught before it makes logits of them all.

        Where cfl cannot make the same logits of those, the logits stand in for them.
        """
        model, caught = self.checkpoint.model, []
        arguments |= {self._cache_argument: cache, "use_cache": cache is not None}
        if not self.shortcuts.projects:
            return model(**arguments).logits

        def catch(_: nn.Module, given: tuple[Tensor, ...]) -> Tensor:
            caught.append(given[0])
            return given[0][:, :0]

        with model.get_output_embeddings().register_forward_pre_hook(catch):
            model(**arguments)
        return caught[0]
