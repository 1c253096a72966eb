"""Hands each request to the code that serves it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..wire import requests
from ..wire.capture_request import Capture, RankRequest, StartRankTiming, TimeRankSteps, Train
from ..wire.unit_test_files import CaptureTests
from . import device


class Dispatcher:
    def __init__(self, device_name: str, enter: Callable[[requests.Stage], None]) -> None:
        device.prepare(device_name)
        # Import this late: on an unsupported Paddle it would fail with a confusing message.
        from .replay.replayer import Replayer

        self._enter = enter
        self._replayer = Replayer(enter)

    def handle(self, request: requests.Request[Any]) -> object:
        """Return the answer to a request, and release cached GPU memory except during timing."""
        answer = self._serve(request)
        # Keep the memory between timed steps, or each step would pay for allocating it again.
        if not isinstance(request, requests.StartTiming | requests.TimeSteps | RankRequest):
            device.give_memory_back()
        return answer

    def _serve(self, request: requests.Request[Any]) -> object:
        """Serve a request.

        Those that a reproducer makes are handled here, and the rest by `_import_and_serve`.
        """
        match request:
            case requests.Identify():
                return device.identify()
            case requests.MemoryInUse():
                return device.memory_in_use()
            case requests.ReplayRequest():
                return self._replayer.replay(request)
            case requests.RecordDraws():
                return self._replayer.record_draws(request.workload)
            case requests.StartTiming():
                return self._replayer.start_timing(request.workload)
            case requests.TimeSteps():
                return self._replayer.time_steps(request.steps)
        return self._import_and_serve(request)

    def _import_and_serve(self, request: requests.Request[Any]) -> object:
        """Serve the other requests. Their code is imported late, since a reproducer does not carry it."""
        match request:
            case requests.CheckPipeline():
                from .pipelines.build import build_class

                build_class(request.pipeline).require(request.pipeline)
                return None
            case Capture() | CaptureTests() | Train():
                return self._run_users_code(request)
            case requests.ListRules():
                from .cases.rules import ops_with_rules

                return ops_with_rules()
            case requests.BuildCases():
                from .cases.building import build_cases

                build_cases(request, self._enter)
                return None
            case requests.OpsToPython():
                from .replay.ops_to_python import ops_to_python

                return ops_to_python(request)
            case requests.TryTest():
                self._enter("compile")
                from .try_test import try_test

                return try_test(request)
            case StartRankTiming() | TimeRankSteps():
                from .rank_step import serve

                return serve(request, self._enter)
            case requests.Compile():
                from .replay.compiled_code import compile_subgraph

                return compile_subgraph(request, self._replayer, self._enter)
            case requests.DigestPaddle():
                from .replay.compiled_code import digest_paddle

                return digest_paddle()
        raise TypeError(f"The worker cannot serve a request of type {type(request).__name__}.")

    def _run_users_code(self, request: Capture | CaptureTests | Train) -> object:
        """Serve a request that runs a user's model or tests: a capture or a training run."""
        self._enter("capture")
        match request:
            case Capture():
                from .capture.model_capture import capture

                capture(request)
                return None
            case CaptureTests():
                from .unit_tests.capture_tests import capture_tests

                return capture_tests(request, self._enter)
            case Train():
                from .train_model import train

                return train(request, self._enter)
