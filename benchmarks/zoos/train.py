"""Calls one zoo's own training entry point on made-up data: python train.py nlp|seg|sci"""

from __future__ import annotations

import sys
import tempfile
from typing import Any

import numpy as np
import paddle
from models import language, segmenter


class Samples(paddle.io.Dataset):
    def __init__(self, make: Any) -> None:
        self.make = make

    def __len__(self) -> int:
        return 64

    def __getitem__(self, index: int) -> Any:
        return self.make()


def nlp(out: str) -> None:
    from paddlenlp.trainer import Trainer, TrainingArguments

    def sample() -> dict[str, Any]:
        return {"input_ids": np.random.randint(5, 500, 16), "labels": np.random.randint(0, 2, 1)}

    model = language("ErnieForSequenceClassification", 64)[0]
    arguments = TrainingArguments(
        out, device="cpu", per_device_train_batch_size=2, report_to=[], to_static=True
    )
    Trainer(model, args=arguments, train_dataset=Samples(sample)).train()


def seg(out: str) -> None:
    from paddleseg.core import train

    def sample() -> dict[str, Any]:
        return {
            "img": np.random.randn(3, 64, 64).astype("float32"),
            "label": np.random.randint(0, 3, (64, 64)),
        }

    model = segmenter("FastSCNN", 64)[0]
    optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters())
    # PaddleSeg's own loss multiplies a float by an integer, which Paddle 3 refuses.
    losses = {"types": [paddle.nn.CrossEntropyLoss(axis=1)] * 2, "coef": [1.0, 0.4]}
    # PaddleSeg's log line indexes a 0-D loss, which raises under Paddle 3 without cinn-diff too.
    settings = {"save_dir": out, "losses": losses, "log_iters": 10_000}
    train(model, Samples(sample), optimizer=optimizer, to_static_training=True, **settings)


def sci(out: str) -> None:
    import ppsci

    model = ppsci.arch.MLP(("x", "y"), ("u",), 2, 16)
    equation = ppsci.equation.Laplace(2)
    loader = {"dataset": "IterableNamedArrayDataset", "iters_per_epoch": 1, "batch_size": 64}
    square = ppsci.geometry.Rectangle((0, 0), (1, 1))
    inside = ppsci.constraint.InteriorConstraint(
        equation.equations, {"laplace": 0}, square, loader, ppsci.loss.MSELoss(), name="inside"
    )
    optimizer = ppsci.optimizer.Adam(0.001)(model)
    ppsci.solver.Solver(
        model, {"inside": inside}, out, optimizer, epochs=9, iters_per_epoch=1, device="cpu", to_static=True
    ).train()


if __name__ == "__main__":
    {"nlp": nlp, "seg": seg, "sci": sci}[sys.argv[1]](tempfile.mkdtemp())
