"""Helpers for a worker that is one of several ranks. The runner sets its rank through the environment."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import paddle
import paddle.distributed as dist


def join() -> None:
    """Connect this process to the other ranks, unless already connected."""
    if not dist.is_initialized():
        dist.init_parallel_env()


def any_rank(holds: bool) -> bool:
    """Return whether `holds` is true on any rank.

    Every rank must call this. All then take the same path, which a model's collectives require.
    """
    count = paddle.to_tensor([int(holds)], "int32")
    dist.all_reduce(count)
    return bool(count.item())


class _Weighted(paddle.nn.Layer):
    def __init__(self, function: Callable[[list[Any]], Any], weights: Iterable[Any]) -> None:
        super().__init__()
        self.function = function
        self.weights = paddle.nn.ParameterList(list(weights))

    def forward(self, tensors: list[Any]) -> Any:
        return self.function(tensors)


def data_parallel(
    function: Callable[[list[Any]], Any], tensors: Iterable[Any], some_unused: bool
) -> Callable[[list[Any]], Any]:
    """Wrap the function so that its backward averages the gradients of the weights over all the ranks."""
    weights = [
        tensor
        for tensor in tensors
        if isinstance(tensor, paddle.base.framework.EagerParamBase) and tensor.trainable
    ]
    if not weights:
        return function
    wrapped: Callable[[list[Any]], Any] = paddle.DataParallel(
        _Weighted(function, weights), find_unused_parameters=some_unused
    )
    return wrapped
