"""Times one rank's real step: the graph with its collectives live and, in training, the gradient exchange."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle

from ..core.graphs.made_up_data import output_gradient
from ..wire.capture_request import RankRequest, StartRankTiming
from ..wire.requests import Stage
from .containment import contained
from .device import synchronize
from .eager.ranks import data_parallel, join
from .pipelines.build import LiveRequest, build_class
from .pipelines.to_static import StaticBuild
from .pir.programs import load_program
from .replay.replayer import WARM_UP_STEPS
from .sources.model import load_model

# Every step function is kept, since Paddle caches executors by the addresses of their programs. The last one
# is being timed.
_steps: list[Callable[[], None]] = []


def serve(request: RankRequest, enter: Callable[[Stage], None]) -> float:
    """Start this rank's timing or time its steps, and return the seconds measured."""
    if isinstance(request, StartRankTiming):
        return _start(request, enter)
    enter("run")
    return _seconds(request.steps)


def _start(request: StartRankTiming, enter: Callable[[Stage], None]) -> float:
    """Compile and warm up this rank's step. Return the seconds until its first result."""
    workload = request.workload
    model = request.model
    enter("capture")
    join()
    if model and not _steps:
        with contained(model.root, model.seed):
            load_model(model)
    build_request = LiveRequest(load_program(Path(workload.folder)), workload)
    enter("compile")
    start = time.perf_counter()
    build = build_class(workload.pipeline)(build_request)
    compiling = time.perf_counter() - start
    enter("first run")
    build.load(lambda place: workload.feeds[workload.subgraph.inputs[place]].read(), _cotangent)
    _steps.append(build.step)
    first = _seconds(1)
    if workload.subgraph.gradients and isinstance(build, StaticBuild):
        _steps.append(_training_step(build))
    _seconds(WARM_UP_STEPS)
    return compiling + first


def _cotangent(place: int, shape: list[int], dtype: str) -> Any:
    """Return a generated gradient for the output with this index."""
    return output_gradient(0, place, shape, dtype)


def _training_step(build: StaticBuild) -> Callable[[], None]:
    """Return a training step that exchanges gradients between ranks. The build must have made one step.

    The build's own step uses paddle.grad, which does not start the exchange.
    """
    weights = list(build._weights.values())
    places = list(build._cotangents)
    # Users switch on `find_unused_parameters` only when they must, because it costs time.
    unused = not build._undefined.isdisjoint(build._weights)
    forward = data_parallel(lambda tensors: paddle.utils.flatten(build.partial([tensors])), weights, unused)
    trained = [tensor for tensor in build._inputs if not tensor.stop_gradient]

    def step() -> None:
        outputs = forward(build._arguments)
        paddle.autograd.backward([outputs[at] for at in places], [build._cotangents[at] for at in places])
        for tensor in trained:
            tensor.clear_gradient()

    return step


def _seconds(steps: int) -> float:
    """Return the median seconds of a step. The ranks start together, so that no wait for a rank is timed."""
    paddle.distributed.barrier()
    seconds = []
    for _ in range(steps):
        synchronize()
        start = time.perf_counter()
        _steps[-1]()
        synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
