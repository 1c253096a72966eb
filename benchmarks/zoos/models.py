"""Architectures from Paddle's model zoos, with their own initialisation, at sizes that suit a CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

SMALL_TRANSFORMER = {
    "vocab_size": 500,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def build(zoo: str, name: str, size: int = 64) -> tuple[Any, list[Any]]:
    return {"nlp": language, "clas": classifier, "seg": segmenter, "sci": physics}[zoo](name, size)


def images(size: int) -> list[Any]:
    return [np.random.randn(2, 3, size, size).astype("float32")]


def language(name: str, size: int) -> tuple[Any, list[Any]]:
    from paddlenlp import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**SMALL_TRANSFORMER)), [np.random.randint(5, 500, (2, size // 4))]


def classifier(name: str, size: int) -> tuple[Any, list[Any]]:
    from paddleclas.ppcls.arch import backbone

    return getattr(backbone, name)(class_num=10), images(size)


def segmenter(name: str, size: int) -> tuple[Any, list[Any]]:
    from paddleseg import models

    return getattr(models, name)(num_classes=3), images(size)


class Laplacian(paddle.nn.Layer):
    """The residual that a physics-informed network is trained on."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any, y: Any) -> Any:
        from ppsci import autodiff

        x.stop_gradient = y.stop_gradient = False
        u = self.network({"x": x, "y": y})["u"]
        residual = autodiff.hessian(u, x) + autodiff.hessian(u, y)
        autodiff.clear()
        return residual


def physics(name: str, size: int) -> tuple[Any, list[Any]]:
    from ppsci import arch

    points = [np.random.rand(size, 1).astype("float32") for _ in range(2)]
    return Laplacian(getattr(arch, name)(("x", "y"), ("u",), 2, 16, "tanh")), points
