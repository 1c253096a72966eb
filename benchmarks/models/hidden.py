"""Models whose outputs hide most of what they compute."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle import nn

from cinn_diff.worker.models.builtin import build_builtin


class Gated(nn.Layer):
    """Each block's branch starts shut, as in ReZero and DiT."""

    def __init__(self) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.LayerNorm(24), nn.Linear(24, 40), nn.GELU(), nn.Linear(40, 12), nn.Softmax(), nn.Linear(12, 16)
        )
        self.gate = self.create_parameter([16], default_initializer=nn.initializer.Constant(0.0))

    def forward(self, x: Any) -> Any:
        return x[:, :16] + self.gate * self.branch(x)


class Discrete(nn.Layer):
    def __init__(self, scores: Any, kind: str) -> None:
        super().__init__()
        self.scores, self.kind = scores, kind

    def forward(self, x: Any) -> Any:
        scores = self.scores(x)
        return scores.argmax(-1) if self.kind == "labels" else paddle.argsort(scores.flatten())


def build(kind: str, host: str = "vit") -> tuple[Any, list[Any]]:
    if kind == "gate":
        return Gated(), [np.random.randn(6, 24).astype("float32")]
    layer, inputs = build_builtin(host, np.random.randint(1 << 30))
    return Discrete(layer, kind), inputs
