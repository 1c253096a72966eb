"""Replaces the C++ entry points that a CINN build with a GPU would have, and no Python of Paddle's.

The CPU poses as the GPU, and "compiling" marks the ops that CINN would fuse. STAND_IN_CINN chooses how it
behaves: healthy, idle (no kernels), codegen (a wrong exp kernel), passes (a wrong graph pass on exp).
STAND_IN_LOG names a file that gets one JSON line for each program that reaches the pass.
"""

import json
import os
from types import SimpleNamespace

import paddle
from paddle.base import core, framework
from paddle.base.libpaddle import pir
from planted import replace_result

FUSED = ("exp", "add", "multiply", "divide", "subtract", "scale", "tanh", "sum", "maximum", "sqrt", "rsqrt")
MARK = "stand_in_kernel"


class CpuAsGpu(type):
    def __call__(cls, index):
        return core.CPUPlace()

    def __instancecheck__(cls, place):
        return isinstance(place, core.CPUPlace)


class FlagsOfACinnBuild:
    def __init__(self, real):
        self.real = real
        self.own = {"FLAGS_use_cinn": os.environ.get("FLAGS_use_cinn") == "1", "FLAGS_cinn_debug": False}

    def __getattr__(self, name):
        return getattr(self.real, name)

    def is_public(self, name):
        return name in self.own or self.real.is_public(name)

    def __contains__(self, name):
        return name in self.own or name in self.real

    def __getitem__(self, name):
        return self.own[name] if name in self.own else self.real[name]

    def __setitem__(self, name, value):
        (self.own if name in self.own else self.real)[name] = value


def apply_cinn_pass(program):
    behaviour = os.environ["STAND_IN_CINN"]
    denied = os.environ.get("FLAGS_deny_cinn_ops", "").split(";")
    fallback = paddle.get_flags("FLAGS_enable_fusion_fallback")["FLAGS_enable_fusion_fallback"]
    ops = program.global_block().ops
    if log := os.environ.get("STAND_IN_LOG"):
        flags = {name: value for name, value in os.environ.items() if name.startswith(("FLAGS_", "NVIDIA"))}
        with open(log, "a") as file:
            print(json.dumps({"ops": [op.name() for op in ops], "env": flags}), file=file)
    if path := os.environ.get("FLAGS_cinn_source_code_save_path"):
        with open(path, "a") as file:
            print("// a stand-in generates no code", file=file)

    for op in ops:
        name = op.name().removeprefix("pd_op.")
        compiled = behaviour != "idle" and name in FUSED and name not in denied and not fallback
        if name == "exp" and (behaviour == "passes" or (behaviour == "codegen" and compiled)):
            with paddle.static.program_guard(program):
                replace_result(op, lambda result: result * 1.05)
        if compiled:
            op.set_bool_attr(MARK, True)


def install():
    pir.apply_cinn_pass = apply_cinn_pass
    pir.bind_symbolic_constraints = lambda program, constraints: None
    pir.reduce_as_sum_pass = lambda manager, program: None
    pir.get_shape_constraint_ir_analysis = lambda program: SimpleNamespace(
        register_symbol_cstr_from_shape_analysis=lambda other: None,
        get_shape_or_data_for_var=lambda value: None,
        set_shape_or_data_for_var=lambda value, shape: None,
    )
    name = pir.Operation.name
    pir.Operation.name = lambda op: "cinn_runtime.jit_kernel" if op.has_attr(MARK) else name(op)

    core.is_compiled_with_cinn = core.is_compiled_with_cuda = lambda: True
    core.CUDAPlace = CpuAsGpu("CUDAPlace", (), {})
    core.CPUPlace.get_device_id = lambda place: 0
    core.get_cuda_device_count = lambda: 1
    core.default_cuda_generator = lambda index: core.default_cpu_generator()
    core.get_device_properties = lambda index: SimpleNamespace(name="Stand-in GPU")
    core._device_synchronize = lambda index: None
    framework._global_flags_ = FlagsOfACinnBuild(framework._global_flags_)
