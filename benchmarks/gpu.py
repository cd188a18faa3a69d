"""A random network of t5-small's shape, on the GPU and on the CPU. It downloads nothing."""

import argparse
import random
import warnings
from pathlib import Path

import torch
import transformers
from common import scratch, show, timed
from tokenizers import Tokenizer, models, pre_tokenizers

import cfl
from cfl.runtime.devices import mixed_precision

WORDS, LENGTH = 32_000, 24
DECODING = {"max_length": LENGTH, "candidates": 4, "engine": "torch"}


def save_network(folder: Path) -> Path:
    words = ["<pad>", "</s>", "<unk>", *(f"w{number}" for number in range(WORDS))]
    core = Tokenizer(models.WordLevel({word: k for k, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.T5Config(vocab_size=len(words), decoder_start_token_id=0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


def write_texts(home: Path, rows: int) -> dict[str, Path]:
    draw = random.Random(0)
    texts = {side: home / side for side in ("source", "reference")}
    for file in texts.values():
        lines = (
            " ".join(f"w{draw.randrange(200)}" for _ in range(LENGTH - 4)) for _ in range(rows)
        )
        file.write_text("\n".join(lines) + "\n")
    return texts


def rates(network: Path, home: Path, rows: int, device: str, mixed: bool) -> list[str]:
    """Rows a second for whole commands, and the range of the weights of a policy's own samples."""
    home.mkdir()
    texts = write_texts(home, rows)
    shared = {"device": device, "mixed_precision": mixed}
    start = {"policy": network, **texts, **DECODING, **shared}
    learning = {"family": "neural", "epochs": 1}
    jobs = [
        (cfl.log, cfl.LogSettings(**start, out=home / "log")),
        (
            cfl.learn,
            cfl.LearnSettings(
                logs=home / "log", **shared, **learning, published=True, out=home / "dc"
            ),
        ),
        (cfl.bandit, cfl.BanditSettings(**start, **learning, held_out=0, out=home / "el")),
        (cfl.train, cfl.TrainSettings(**start, **learning, out=home / "references")),
    ]
    found = [f"{rows / timed(*job)[1]:.1f}" for job in jobs]
    policy = cfl.load_policy(network, device)
    policy.decoder.configure(DECODING)
    inputs = [cfl.Input(line) for line in texts["source"].read_text().splitlines()[:64]]
    with torch.no_grad(), mixed_precision(mixed):
        samples = policy.sample(inputs, policy.generator(0))
        logged = torch.tensor([sample.log_prob for sample in samples])
        weights = (policy.log_prob(inputs, samples).cpu() - logged).exp()
    return [*found, f"{weights.min():.4f} to {weights.max():.4f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", cfl.CflWarning)
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "--rows", type=int, default=1024, help="on the GPU; the CPU gets a sixteenth"
    )
    given = arguments.parse_args()
    cases = {"CPU, float32": (given.rows // 16, "cpu", False)}
    if torch.cuda.is_available():
        name = torch.cuda.get_device_name()
        cases |= {
            f"{name}, float32": (given.rows, "cuda", False),
            f"{name}, bfloat16": (given.rows, "cuda", True),
        }
    with scratch() as folder:
        saved = save_network(folder / "network")
        table = [
            [case, *rates(saved, folder / str(k), *cases[case])] for k, case in enumerate(cases)
        ]
    show(table, ["rows a second", "log", "learn", "bandit", "train", "weights that should be 1"])
