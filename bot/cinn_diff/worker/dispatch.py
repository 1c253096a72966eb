"""Hands each request to the code that serves it."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from ..wire import requests
from ..wire.capture_request import Capture
from . import device


class Dispatcher:
    def __init__(self, device_name: str, enter: Callable[[requests.Stage], None]) -> None:
        device.prepare(device_name)
        # Imported only now: on an unsupported Paddle they would fail with a message that helps nobody.
        from .replay import Replayer

        self._enter = enter
        self._replayer = Replayer(enter)
        # Paddle's modules live for good, and would make every collection slow.
        gc.freeze()

    def handle(self, request: requests.Request[Any]) -> object:
        answer = self._serve(request)
        # Not between timed steps, which would then pay for allocating.
        if not isinstance(request, requests.StartTiming | requests.TimeSteps):
            device.give_memory_back()
        return answer

    def _serve(self, request: requests.Request[Any]) -> object:
        """Each request's class says the type of its answer."""
        match request:
            case requests.Identify():
                return device.identify()
            case requests.MemoryInUse():
                return device.memory_in_use()
            case requests.CheckPipeline(pipeline):
                from .pipelines.build import build_class

                build_class(pipeline).require(pipeline)
                return None
            case Capture():
                from .capture import capture

                self._enter("capture")
                capture(request)
                return None
            case requests.ListRules():
                from .cases.rules import ops_with_rules

                return ops_with_rules()
            case requests.BuildCases():
                from .cases.building import build_cases

                build_cases(request, self._enter)
                return None
            case requests.Replay():
                return self._replayer.replay(request)
            case requests.RecordDraws(workload):
                return self._replayer.record_draws(workload)
            case requests.OpsToPython():
                from .ops_to_python import ops_to_python

                return ops_to_python(request)
            case requests.TryTest():
                from .try_test import try_test

                self._enter("compile")
                return try_test(request)
            case requests.StartTiming(workload):
                return self._replayer.start_timing(workload)
            case requests.TimeSteps(steps):
                return self._replayer.time_steps(steps)
        raise TypeError(f"There is no such request: {request!r}")
