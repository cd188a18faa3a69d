"""What a network's step asks of its device, counted by PyTorch's profiler. It needs no GPU.

A GPU waits for Python to launch each operator, and Python waits for it at each read of a value.
"""

import warnings
from collections import Counter

import torch
from common import scratch, show
from gpu import DECODING, save_network, write_texts

import cfl
from cfl.learners.recipes import FORWARD_TOKENS

READS = ("aten::item", "aten::nonzero")
STEPS = (1, 3)
# A step is cut into as many passes as on a GPU.
LEARNING = {"family": "neural", "batch_tokens": FORWARD_TOKENS["cuda"]}


def counted(function, settings):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(settings)
    names = Counter()
    for event in profile.events():
        parent = event.cpu_parent
        while parent and not parent.name.startswith("aten::"):
            parent = parent.cpu_parent
        if parent is None and event.name.startswith("aten::"):
            names[event.name] += 1
    return names


if __name__ == "__main__":
    warnings.simplefilter("ignore", cfl.CflWarning)
    with scratch() as home:
        start = {"policy": save_network(home / "network"), **write_texts(home, 16), **DECODING}
        cfl.log(cfl.LogSettings(**start, out=home / "log"))
        jobs = {
            "learn": (cfl.learn, cfl.LearnSettings, {"logs": home / "log", "published": True}),
            "bandit": (cfl.bandit, cfl.BanditSettings, {**start, "held_out": 0}),
            "train": (cfl.train, cfl.TrainSettings, start),
        }
        rows = []
        for name, (function, settings, options) in jobs.items():
            few, more = (
                counted(function, settings(**options, **LEARNING, steps=n, out=home / f"{name}{n}"))
                for n in STEPS
            )
            extra, steps = more - few, STEPS[1] - STEPS[0]
            rows.append([name, extra.total() // steps, sum(extra[read] for read in READS) // steps])
    show(rows, ["a step of", "operators", "reads"])
