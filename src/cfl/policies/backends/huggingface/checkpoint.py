"""Loading, adapting and storing Hugging Face models: the one user of transformers and peft."""

import copy
import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from cfl.errors import CflError, first_line
from cfl.policies.backends.huggingface import t5
from cfl.runtime.fast_linear import use_fast_adapters, use_fast_linear
from cfl.storage.folder import Folder
from cfl.storage.formats import Arrays, digest, read_arrays, read_checked, write_arrays
from cfl.storage.text_files import file_digest

ADAPTER = "adapter.safetensors"
NETWORK_FOLDER = "network"
DEFAULT_LORA_RANK = 16
TOKEN_SETTINGS = (
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "decoder_start_token_id",
    "forced_bos_token_id",
    "bad_words_ids",
    "suppress_tokens",
)

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Checkpoint:
    """A hub model or a folder. Its weights load on first use, since CTranslate2 needs none."""

    def __init__(self, name: str, revision: str | None, device: torch.device) -> None:
        self.is_folder = Path(name).is_dir()
        self.name = str(Path(name).resolve()) if self.is_folder else name
        self.device, self.revision = device, revision
        self.lora_rank = 0
        self.owns_weights = False
        self._adapted: Any = None
        # Becoming trainable changes how the weights are hashed, but not what they compute.
        self._earlier_keys: dict[str, str] = {}
        self.config = self._load(transformers.AutoConfig)
        if not self.is_folder and revision is None:
            # The cache names a snapshot's folder after its commit.
            config_file = transformers.utils.cached_file(name, transformers.utils.CONFIG_NAME)
            self.revision = Path(config_file).parent.name
        self.tokenizer = self._load(transformers.AutoTokenizer)
        try:
            self.generation = self._load(transformers.GenerationConfig)
        except CflError:
            self.generation = transformers.GenerationConfig.from_model_config(self.config)

    def _load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **options
            )
        except (OSError, ValueError, SafetensorError) as error:
            raise CflError(
                f"Cannot load the model {self.name}: {first_line(error)} "
                "Give a hub name, a Hugging Face folder, a saved model or a log."
            ) from None

    @property
    def text_config(self) -> Any:
        """The settings of the part that writes, which some models nest."""
        return self._part("decoder")

    @property
    def source_config(self) -> Any:
        return self._part("encoder")

    def _part(self, name: str) -> Any:
        part: Any = getattr(self.config, name, None)
        return (part if hasattr(part, "get_text_config") else self.config).get_text_config()

    @cached_property
    def model(self) -> Any:
        seq2seq = self.config.is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
        # Kernels from the hub would be code from elsewhere, and need not give the same numbers.
        model = self._load(kind, dtype=torch.float32, use_kernels=False)
        use_fast_linear(model)
        t5.fuse_norms(model)
        # Only the settings that cfl follows. Others may be ones that transformers will not save.
        known = {name: getattr(self.generation, name, None) for name in TOKEN_SETTINGS}
        model.generation_config = transformers.GenerationConfig(**known)
        return model.to(self.device).eval().requires_grad_(False)

    def bare_encoder(self) -> Any:
        model = self._load(transformers.AutoModel, dtype=torch.float32, use_kernels=False)
        model = model.get_encoder() if self.config.is_encoder_decoder else model
        return model.to(self.device).eval().requires_grad_(False)

    @property
    def is_changed(self) -> bool:
        return self.owns_weights or self.lora_rank > 0

    def new_cache(self) -> Any:
        if self.config.is_encoder_decoder:
            caches = (transformers.DynamicCache(config=self.config) for _ in range(2))
            return transformers.EncoderDecoderCache(*caches)
        return transformers.DynamicCache(config=self.config)

    @staticmethod
    def encoder_output(hidden: torch.Tensor) -> Any:
        return transformers.modeling_outputs.BaseModelOutput(last_hidden_state=hidden)

    def unfreeze(self, lora_rank: int | None) -> None:
        earlier = self.weights_key()
        self._unfreeze(lora_rank)
        self._earlier_keys = {}
        self._earlier_keys = {self.weights_key(): earlier}

    def _unfreeze(self, lora_rank: int | None) -> None:
        if lora_rank is None:
            lora_rank = self.lora_rank if self.is_changed else DEFAULT_LORA_RANK
        if self.lora_rank and lora_rank != self.lora_rank:
            self.model = self._adapted.merge_and_unload()
            self._adapted, self.lora_rank, self.owns_weights = None, 0, True
        if lora_rank == 0:
            self.owns_weights = True
            # Marian's sinusoidal tables are never saved, so they must not learn.
            unsaved = self.model._keys_to_ignore_on_save or ()
            for name, weight in self.model.named_parameters():
                weight.requires_grad_(name not in unsaved)
        elif not self.lora_rank:
            self._add_adapter(lora_rank)

    def _add_adapter(self, rank: int) -> None:
        import peft

        settings = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        # A state-space layer uses its weights without calling them, so an adapter would do nothing.
        names = (name for name, _ in self.model.named_modules())
        settings.exclude_modules = {n for n in names if ".mamba." in n} or None
        # peft rewires `self.model` in place, and the wrapper serves to merge and to store.
        self._adapted = peft.get_peft_model(self.model, settings).eval()
        use_fast_adapters(self.model)
        self.lora_rank = rank

    def _adapter(self) -> dict[str, torch.Tensor]:
        import peft

        return peft.get_peft_model_state_dict(self._adapted, save_embedding_layers=False)

    def _base_weights(self) -> dict[str, torch.Tensor] | None:
        import peft

        return peft.get_base_model_state_dict(self._adapted) if self.lora_rank else None

    def _load_adapter(self, rank: int, stored: Arrays, version: int) -> None:
        import peft

        self._add_adapter(rank)
        if version == 1:
            # These names are those within the model, and not peft's.
            stored = {f"base_model.model.{k.replace('.default', '')}": v for k, v in stored.items()}
        weights = {name: torch.tensor(stored[name]) for name in self._adapter()}
        peft.set_peft_model_state_dict(self._adapted, weights)

    def weights_key(self) -> str:
        """Changes whenever the weights do. It reads no file, so it is quick."""
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in self._files]
        key = self._with_changes([self.name, self.revision, stamps])
        return self._earlier_keys.get(key, key)

    def fingerprint(self) -> str:
        contents = [file_digest(file) for file in self._files if file.is_file()]
        return self._with_changes(contents or [self.name, self.revision])

    @property
    def _files(self) -> list[Path]:
        return sorted(Path(self.name).iterdir()) if self.is_folder else []

    def _with_changes(self, origin: Any) -> str:
        key = hashlib.sha256(digest(None if self.owns_weights else origin).encode())
        if self.is_changed:
            changed = self.model.parameters() if self.owns_weights else self._adapter().values()
            for weight in changed:
                key.update(weight.detach().cpu().contiguous().numpy().data)
        return key.hexdigest()

    @contextmanager
    def plain_folder(self, search: Mapping[str, Any] | None = None) -> Iterator[Path]:
        """The model with its adapter merged in, as `from_pretrained` reads it."""
        model = copy.deepcopy(self._adapted).merge_and_unload() if self.lora_rank else self.model
        # peft unties the output layer where it is the decoder's embedding alone, and so loses it.
        model.config.tie_word_embeddings = getattr(self.model.config, "tie_word_embeddings", False)
        with self._saved(model, None) as path:
            if search:
                settings = model.generation_config.to_diff_dict() | search
                transformers.GenerationConfig(**settings).save_pretrained(path)
            yield path

    @contextmanager
    def adapter_folder(self) -> Iterator[Path]:
        """The adapter alone, as peft writes it."""
        if self.owns_weights or not self.lora_rank:
            raise CflError(
                "This model is not an adapter on an unchanged network, so it has no peft form. "
                "Leave out --format, to export all its weights."
            )
        with tempfile.TemporaryDirectory() as scratch:
            self._adapted.peft_config["default"].revision = self.revision
            self._adapted.save_pretrained(scratch, save_embedding_layers=False)
            Path(scratch, "README.md").unlink(missing_ok=True)
            yield Path(scratch)

    @contextmanager
    def _saved(self, model: Any, weights: dict[str, torch.Tensor] | None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            model.save_pretrained(scratch, state_dict=weights)
            self.tokenizer.save_pretrained(scratch)
            yield Path(scratch)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "lora_rank": self.lora_rank}

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        checksums = {}
        if self.owns_weights:
            with self._saved(self.model, self._base_weights()) as path:
                for file in sorted(filter(Path.is_file, path.iterdir())):
                    data = file.read_bytes()
                    folder.write(f"{NETWORK_FOLDER}/{file.name}", data)
                    checksums[f"{NETWORK_FOLDER}/{file.name}"] = digest(data)
        if self.lora_rank:
            arrays = {name: p.detach().cpu().numpy() for name, p in self._adapter().items()}
            checksums[ADAPTER] = write_arrays(folder, ADAPTER, arrays)
        return {
            "owns_weights": self.owns_weights,
            "earlier_keys": self._earlier_keys,
            "sha256": checksums,
        }

    @classmethod
    def read(cls, folder: Folder, header: Mapping[str, Any], device: torch.device) -> "Checkpoint":
        if header["owns_weights"]:
            for name, checksum in header["sha256"].items():
                read_checked(folder, name, checksum)
            path = (folder / NETWORK_FOLDER).on_disk(digest(header["sha256"]))
            checkpoint = cls(str(path), None, device)
            checkpoint.model.eval()
            checkpoint.name, checkpoint.is_folder = header["name"], False
            checkpoint.owns_weights = True
        else:
            checkpoint = cls(header["name"], header["revision"], device)
        if header["lora_rank"]:
            stored = read_arrays(folder, ADAPTER, header["sha256"][ADAPTER])
            checkpoint._load_adapter(header["lora_rank"], stored, header["version"])
        checkpoint._earlier_keys = header.get("earlier_keys", {})
        return checkpoint
