"""Beam search with CTranslate2, on a model that is converted once and cached."""

import importlib.util
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from cfl.errors import CflError, first_line
from cfl.policies.network import Hypothesis
from cfl.policies.prompts import Decoding
from cfl.runtime.progress import tracked
from cfl.storage.folder import cache_folder

# By the value of --engine. int8 is twice as fast, and costs t5-small 0.4 BLEU.
PRECISIONS = {"auto": "float32", "int8": "int8"}
CACHED_MODELS = 8
BEAMS_AT_ONCE = {"cpu": 128, "cuda": 1024}


class Unavailable(CflError):
    """CTranslate2 is not installed, or cannot run this model here."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"CTranslate2 is of no use: {reason}.")


@dataclass(frozen=True)
class Request:
    sources: Sequence[Sequence[str]]
    prefixes: Sequence[Sequence[str]]
    """The tokens that each output is made to start with."""
    forced_steps: int
    """How many steps those take."""
    banned: Sequence[str]


@contextmanager
def _library() -> Iterator[Any]:
    if importlib.util.find_spec("ctranslate2") is None:
        raise Unavailable("it is not installed")
    import ctranslate2

    threads = torch.get_num_threads()
    try:
        yield ctranslate2
    except (ValueError, RuntimeError, NotImplementedError, AttributeError, KeyError) as error:
        raise Unavailable(first_line(error)) from error
    finally:
        # Its `intra_threads` sets OpenMP's count, which PyTorch would keep for the whole process.
        torch.set_num_threads(threads)


class Translator:
    def __init__(
        self,
        key: str,
        converted: Callable[[str], AbstractContextManager[Path]],
        precision: str,
        device: torch.device,
        trial: Request,
    ) -> None:
        """`key` identifies the weights, and `converted` gives them as a CTranslate2 folder."""
        self._device_type = "cuda" if device.type == "cuda" else "cpu"
        with _library() as ctranslate2:
            name = f"{key[:32]}-{precision}-{ctranslate2.__version__}"
            folder = cache_folder() / "ctranslate2" / name
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.parent / ".lock"):
                if not folder.exists():
                    _add_to_cache(partial(converted, precision), folder)
                folder.touch()
                self._translator = ctranslate2.Translator(
                    str(folder),
                    device=self._device_type,
                    device_index=device.index or 0,
                    compute_type=precision,
                    # One batch a core is faster than all cores on one batch.
                    inter_threads=torch.get_num_threads() if self._device_type == "cpu" else 1,
                    intra_threads=1,
                )
            # A GPU's libraries load only now, and may be of another CUDA version than PyTorch's.
            self._translator.translate_batch(
                trial.sources[:1], trial.prefixes[:1], beam_size=1, max_decoding_length=3
            )

    def search(
        self,
        request: Request,
        decoding: Decoding,
        to_ids: Callable[[list[str]], list[int]],
        end_id: int,
    ) -> list[list[Hypothesis]]:
        """Give each source's n-best list, best first, in the network's own token ids."""
        size = max(1, BEAMS_AT_ONCE[self._device_type] // decoding.candidates)
        submit = partial(
            self._translator.translate_batch,
            asynchronous=True,
            beam_size=decoding.candidates,
            num_hypotheses=decoding.candidates,
            max_batch_size=size,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=decoding.max_length - 1 + request.forced_steps,
            suppress_sequences=[[token] for token in request.banned],
            return_scores=True,
            return_end_token=True,
        )
        pending: dict[int, Any] = {}
        for part in _split_among_cores(request.sources, self._translator.num_translators, size):
            sources = [request.sources[place] for place in part]
            prefixes = [request.prefixes[place] for place in part]
            pending |= zip(part, submit(sources, prefixes if any(prefixes) else None), strict=True)
        lists = []
        for place in tracked(range(len(pending)), "decoding", len(pending), "line"):
            result = pending[place].result()
            beam = []
            for tokens, mean in zip(result.hypotheses, result.scores, strict=True):
                ids = to_ids(tokens[request.forced_steps :])
                # Its scores are means over steps, and at the limit it adds no end token.
                closed = ids if ids[-1:] == [end_id] else [*ids, end_id]
                beam.append(Hypothesis(closed, mean * (len(ids) + request.forced_steps)))
            if request.forced_steps:
                beam.sort(key=lambda entry: -entry.log_prob / len(entry.ids))
            lists.append(beam)
        return lists


def _split_among_cores(
    sources: Sequence[Sequence[str]], cores: int, batch_size: int
) -> list[Sequence[int]]:
    """Sources too few to fill a batch on each core are dealt out, the long and the short alike."""
    if len(sources) > cores * batch_size:
        return [range(len(sources))]
    order = sorted(range(len(sources)), key=lambda place: -len(sources[place]))
    # There and back, so that the first core does not get the longest of every round.
    turn = 2 * cores
    return [order[k::turn] + order[turn - 1 - k :: turn] for k in range(min(cores, len(order)))]


def convert(plain: Path, folder: Path, settings: Mapping[str, Any], precision: str) -> None:
    """Write a Hugging Face folder as a CTranslate2 one, with `settings` added to its config."""
    with _library() as ctranslate2:
        converter = ctranslate2.converters.TransformersConverter(str(plain))
        converter.convert(str(folder), quantization=precision)
    file = folder / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **settings}, indent=2))


def _add_to_cache(converted: Callable[[], AbstractContextManager[Path]], folder: Path) -> None:
    with converted() as source, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        Path(shutil.move(source, scratch)).rename(folder)
    cached = [path for path in folder.parent.iterdir() if path.is_dir()]
    for stale in sorted(cached, key=lambda path: path.stat().st_mtime)[:-CACHED_MODELS]:
        shutil.rmtree(stale, ignore_errors=True)
