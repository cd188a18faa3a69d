"""Run by torchrun and also alone; the results of the two are then compared."""

import json
import sys
from pathlib import Path

import torch

import cfl
from cfl.estimators.formula import ESTIMATORS
from cfl.learners.loop import gradient_of
from cfl.learners.offline.batches import Batching, Preparer
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.objective import Objective
from cfl.learners.online.objectives import Control
from cfl.learners.recipes import TrainingOptions
from cfl.learners.starting import learning_reranker
from cfl.logging.store import Log
from cfl.runtime import ranks
from cfl.runtime.devices import CPU


def take_gradient(parameters):
    gradients = [gradient_of(parameter) for parameter in parameters]
    ranks.sum_in_place(gradients)
    for parameter in parameters:
        parameter.grad = None
    return torch.cat(gradients)


def gradients(paths):
    rows, policy = next(Log(paths["log"]).rated_rows()), cfl.load_policy(paths["log"], "cpu")
    ranker = learning_reranker(policy, rows.inputs, TrainingOptions())[0].trainable
    own = [range(250)] if ranks.world() == 1 else [range(31), range(31, 250)]
    prepare = Preparer(policy, cfl.load_reward_model(paths["dm"]).predict, Batching())
    batches = list(Dataset(policy, [prepare(rows.take(own[ranks.rank()]))]).training.batches())
    torch.manual_seed(0)
    with torch.no_grad():
        ranker.sparse_weights.normal_()
    found = {}
    for name, estimator in ESTIMATORS.items():
        Objective(estimator, clip=2.0, kl=0.05).backward(ranker, batches)
        found[name] = take_gradient(ranker.parameters())
    logits, losses = torch.randn(7, requires_grad=True), torch.rand(2, 7).double()
    for kind in ("none", "baseline", "score"):
        control, part = Control(kind, [logits]), ranks.share(7)
        for loss in losses:
            control.backward(loss, (logits * loss).log_softmax(0)[part], part)
            found[kind] = take_gradient([logits])
    return found


def main(paths):
    with ranks.joined(CPU):
        world, found = ranks.world(), gradients(paths)
        if ranks.rank() == 0:
            torch.save(found, f"gradients-{world}.pt")
        small = {"hidden_size": 8, "embedding_size": 8, "dropout": 0, "vocabulary": "words"}
        shared = {"device": "cpu", "batch_size": 15}
        cfl.train(
            cfl.TrainSettings(
                family="gru", **paths["letters"], **small, **shared, steps=5, out=f"train-{world}"
            )
        )

        def feedback(inputs, outputs):
            with Path(f"ratings-{world}").open("a") as counts:
                counts.write("." * len(outputs))
            return [output.count("good") / len(output.split()) for output in outputs]

        files = paths["toy"] | {"reference": None}
        cfl.bandit(
            cfl.BanditSettings(
                **files, **shared, feedback=feedback, budget=901, out=f"bandit-{world}"
            )
        )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
