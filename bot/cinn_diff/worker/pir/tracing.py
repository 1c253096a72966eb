"""Adjusts Paddle's tracing in a process that captures, so that it traces what the candidate would get."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.autograd import ir_backward
from paddle.base import framework
from paddle.base.dygraph.base import in_to_static_mode
from paddle.base.framework import flag_guard
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import program_translator
from paddle.jit.dy2static.utils import prim_guard

MAX_REASON_LENGTH = 200
# The module has moved in Paddle 3.3.
RECORDER_MODULES = ("paddle.jit.pir_dy2static.parameter_recorder", "paddle.jit.dy2static.parameter_recorder")


class Tracing:
    def __init__(self) -> None:
        # Paddle traces with the backend's flags on, so a paddle.grad inside forward is decomposed there and
        # then. Without that, the capture would hold gradient ops that no user's program does.
        self.decompose_gradients = False
        # How many such calls have been decomposed.
        self.decomposed = 0
        self.on_fallback: Callable[[str], None] = lambda reason: None
        # The backward of each PyLayer that was traced, by the number that its op holds.
        self.backward_functions: dict[int, Any] = {}
        self._hook_gradients()
        self._note_backward_functions()
        _convert_each_function_from_its_own_file()
        _keep_generators_while_converting()

    def _hook_gradients(self) -> None:
        """Make a paddle.grad inside to_static decompose its ops while `decompose_gradients` is set."""
        differentiate = ir_backward.calc_gradient_helper

        def as_the_candidate_would(*args: Any, **kwargs: Any) -> Any:
            """Build the gradient ops, decomposed if the candidate would decompose them."""
            if not (self.decompose_gradients and in_to_static_mode()):
                return differentiate(*args, **kwargs)
            self.decomposed += 1
            with prim_guard(), flag_guard("FLAGS_prim_enable_dynamic", True):
                return differentiate(*args, **kwargs)

        ir_backward.calc_gradient_helper = as_the_candidate_would

    def _note_backward_functions(self) -> None:
        """Make Paddle keep each PyLayer's backward in `backward_functions` too."""
        register = pir.PyLayerOp.register_backward_function

        def register_and_note(op: Any, function: Any) -> None:
            register(op, function)
            self.backward_functions[op.as_operation().attrs()["backward_function_id"]] = function

        pir.PyLayerOp.register_backward_function = register_and_note

    @functools.cache  # noqa: B019
    def watch_sot(self) -> None:
        """Report each of SOT's fallbacks to `on_fallback`.

        This is a separate step, as importing SOT is slow.
        """
        from paddle.jit.sot.utils import FallbackError, exceptions

        initialise = FallbackError.__init__

        def initialise_and_report(error: Exception, *args: Any, **kwargs: Any) -> None:
            initialise(error, *args, **kwargs)
            self.on_fallback(" ".join(str(error).split())[:MAX_REASON_LENGTH])

        FallbackError.__init__ = initialise_and_report

        # SOT also leaves a function to eager mode when its simulation raises, though the real code may not.
        def report_simulated(error: Exception, *args: Any, **kwargs: Any) -> None:
            """Initialise an exception of SOT's simulation, and report a fallback."""
            exceptions.SotErrorBase.__init__(error, *args, **kwargs)
            kind = type(error).__name__.removeprefix("SotCaptured")
            self.on_fallback(f"its simulation raised {kind}: {error}"[:MAX_REASON_LENGTH])

        if hasattr(exceptions, "SotCapturedException"):
            exceptions.SotCapturedException.__init__ = report_simulated
        _keep_sot_source_lines()


@functools.cache
def tracing() -> Tracing:
    """Return the single Tracing object of this process."""
    return Tracing()


def forget_failed_traces() -> None:
    """Drop the values that a failed trace left behind, since a later program may get the same address."""
    for name in RECORDER_MODULES:
        if module := sys.modules.get(name):
            module._global_parameter_recorder.params_dict.clear()
            module._global_parameter_recorder.tensor2value.clear()
            module._global_inplace_map.params_dict.clear()


def restart_layer_numbers() -> None:
    """Restart Paddle's numbering of layers, so that a model's layer paths do not depend on earlier models."""
    framework._name_struct = framework.NameStruct()


def under_sot(function: Any, specs: Any = None) -> Any:
    """Return the function under SOT, with SOT's cache cleared.

    SOT caches by a function's code, which a second import of the same file shares.
    """
    from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache

    OpcodeExecutorCache().clear()
    return paddle.jit.to_static(function, specs, backend=None, full_graph=False)


def _convert_each_function_from_its_own_file() -> None:
    """Make Paddle cache converted code by file and line.

    Paddle caches by source text, so a function would get the line numbers of an earlier, identical function.
    """
    cache = program_translator._FUNCTION_CACHE
    convert = cache._convert
    by_place: dict[object, dict[str, Any]] = defaultdict(dict)

    def convert_in_place(function: Any) -> Any:
        """Convert a function with the cache that belongs to its file and line."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        cache._code_to_ast_caches = by_place[code and (code.co_filename, code.co_firstlineno)]
        return convert(function)

    cache._convert = convert_in_place


def _keep_generators_while_converting() -> None:
    """Undo the draws that Paddle makes when it evaluates `np.random.rand(8).astype` to classify it."""
    cache = program_translator._FUNCTION_CACHE
    convert = cache._convert

    def convert_without_drawing(function: Any) -> Any:
        state = np.random.get_state()
        try:
            return convert(function)
        finally:
            np.random.set_state(state)

    cache._convert = convert_without_drawing


def _keep_sot_source_lines() -> None:
    """Make SOT record the source line of each op. By itself it does so only at log level 3."""
    from paddle.jit.sot.opcode_translator.executor import function_graph
    from paddle.jit.sot.symbolic import interpreter
    from paddle.jit.sot.utils import log_do

    def log_or_note_line(level: int, action: Any) -> None:
        """Run an action that records a source line at any log level, and other actions as usual."""
        notes_line = {"get_opcode_executor_stack", "_append_opstack_between"} & set(action.__code__.co_names)
        log_do(0 if notes_line else level, action)

    function_graph.log_do = interpreter.log_do = log_or_note_line
