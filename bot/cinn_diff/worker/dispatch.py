"""Hands each request to the code that serves it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from ..wire import requests
from ..wire.capture_request import Capture, RankRequest, StartRankTiming, TimeRankSteps
from . import device

FIRST_STAGE: dict[type, requests.Stage] = {Capture: "capture", requests.TryTest: "compile"}


class Dispatcher:
    def __init__(self, device_name: str, enter: Callable[[requests.Stage], None]) -> None:
        device.prepare(device_name)
        # Imported only now: on an unsupported Paddle they would fail with a message that helps nobody.
        from .replay.replayer import Replayer

        self._enter = enter
        self._replayer = Replayer(enter)

    def handle(self, request: requests.Request[Any]) -> object:
        answer = self._serve(request)
        # Not between timed steps, which would then pay for allocating.
        if not isinstance(request, requests.StartTiming | requests.TimeSteps | RankRequest):
            device.give_memory_back()
        return answer

    def _serve(self, request: requests.Request[Any]) -> object:
        """Each request's class says the type of its answer."""
        replayer, enter = self._replayer, self._enter
        if stage := FIRST_STAGE.get(type(request)):
            enter(stage)
        servers: dict[type, Callable[[Any], object]] = {
            requests.Identify: lambda _: device.identify(),
            requests.MemoryInUse: lambda _: device.memory_in_use(),
            requests.CheckPipeline: lambda it: (
                _module("pipelines.build").build_class(it.pipeline).require(it.pipeline)
            ),
            Capture: lambda it: _module("capture.model_capture").capture(it),
            requests.ListRules: lambda _: _module("cases.rules").ops_with_rules(),
            requests.BuildCases: lambda it: _module("cases.building").build_cases(it, enter),
            requests.Replay: replayer.replay,
            requests.RecordDraws: lambda it: replayer.record_draws(it.workload),
            requests.OpsToPython: lambda it: _module("replay.ops_to_python").ops_to_python(it),
            requests.TryTest: lambda it: _module("try_test").try_test(it),
            requests.StartTiming: lambda it: replayer.start_timing(it.workload),
            requests.TimeSteps: lambda it: replayer.time_steps(it.steps),
            StartRankTiming: lambda it: _module("rank_step").serve(it, enter),
            TimeRankSteps: lambda it: _module("rank_step").serve(it, enter),
            requests.Compile: lambda it: _module("replay.compiled_code").compile_piece(it, replayer, enter),
            requests.DigestPaddle: lambda _: _module("replay.compiled_code").digest_paddle(),
        }
        return servers[type(request)](request)


def _module(name: str) -> Any:
    """Imported when it is needed, since a reproducer carries only some of them."""
    return importlib.import_module(f".{name}", __package__)
