"""Replaces the C++ entry points that a CINN build with a GPU would have, and no Python of Paddle's.

The CPU poses as the GPU, and "compiling" marks the ops that CINN would fuse. STAND_IN_CINN chooses how it
behaves: healthy, idle (no kernels), or a wrong exp from codegen, passes, layout or recompute. With
`fragile`, it is codegen and the fallback crashes too. Plain batch norm updates its variance as cuDNN does.
With `unwritten`, the kernel of exp writes nothing. With `uncompilable`, it logs STAND_IN_CAUSE as CINN's
compile threads do, and then raises their fixed text or, with a second kernel, aborts.
STAND_IN_LOG names a file that gets one JSON line for each program that reaches the pass.
"""

import json
import math
import os
import sys
from types import SimpleNamespace

import paddle
from paddle.base import core, framework
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import pir_partial_program
from planted import replace_result

FUSED = ("exp", "add", "multiply", "divide", "subtract", "scale", "tanh", "sum", "maximum", "sqrt", "rsqrt")
MARK = "stand_in_kernel"
# The bounds on unknown dimensions that were last bound to a program.
BOUNDS = []


class CpuAsGpu(type):
    def __call__(cls, index):
        return core.CPUPlace()

    def __instancecheck__(cls, place):
        return isinstance(place, core.CPUPlace) and not os.environ.get("STAND_IN_NO_GPU")


class FlagsOfACinnBuild:
    def __init__(self, real):
        self.real = real
        self.own = {
            "FLAGS_use_cinn": os.environ.get("FLAGS_use_cinn") == "1",
            "FLAGS_cinn_debug": False,
            "FLAGS_conv2d_disable_cudnn": False,
        }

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


def apply_cinn_pass(program, *added_later):
    behaviour = os.environ["STAND_IN_CINN"]
    denied = os.environ.get("FLAGS_deny_cinn_ops", "").split(";")
    fallback = paddle.get_flags("FLAGS_enable_fusion_fallback")["FLAGS_enable_fusion_fallback"]
    if fallback and (behaviour == "fragile" or os.environ.get("STAND_IN_BROKEN_FALLBACK")):
        raise RuntimeError("The fallback has no handler for this op.")
    wrong_pass = {
        "passes": True,
        "layout": paddle.get_flags("FLAGS_enable_auto_layout_pass")["FLAGS_enable_auto_layout_pass"],
        "recompute": core._enable_auto_recompute(),
    }.get(behaviour)
    ops = program.global_block().ops
    if behaviour == "uncompilable" and "pd_op.exp" in [op.name() for op in ops]:
        fail_to_compile(sum(op.name().removeprefix("pd_op.") in FUSED for op in ops))
    if log := os.environ.get("STAND_IN_LOG"):
        flags = {name: value for name, value in os.environ.items() if name.startswith(("FLAGS_", "NVIDIA"))}
        with open(log, "a") as file:
            print(
                json.dumps(
                    {"ops": [op.name() for op in ops], "env": flags, "pid": os.getpid(), "bounds": BOUNDS}
                ),
                file=file,
            )
    if path := os.environ.get("FLAGS_cinn_source_code_save_path"):
        with open(path, "a") as file:
            print("// a stand-in generates no code", file=file)

    for op in ops:
        name = op.name().removeprefix("pd_op.")
        compiled = behaviour != "idle" and name in FUSED and name not in denied and not fallback
        wrong_kernel = behaviour in ("codegen", "fragile") and compiled
        if name == "exp" and wrong_kernel and os.environ.get("FLAGS_enable_cinn_accuracy_check") == "1":
            raise RuntimeError(
                "(PreconditionNotMet) Accuracy check failed, kernel name fn_exp_0, res index 0"
            )
        if name == "exp" and (wrong_pass or wrong_kernel):
            with paddle.static.program_guard(program):
                replace_result(op, lambda result: result * 1.05)
        if name == "exp" and behaviour == "unwritten":
            with paddle.static.program_guard(program):
                replace_result(op, paddle.empty_like)
        if compiled:
            op.set_bool_attr(MARK, True)


def fail_to_compile(kernels):
    cause = os.environ["STAND_IN_CAUSE"]
    print(f"E0101 00:00:00.000000  1 multi_threading.cc:103] (Fatal) {cause}", file=sys.stderr, flush=True)
    if kernels > 1:
        print("terminate called without an active exception", file=sys.stderr, flush=True)
        os.abort()
    raise SystemError("(Fatal) Parallel compile Paddle enforce error")


def record(event):
    if path := os.environ.get("STAND_IN_EVENTS"):
        with open(path, "a") as file:
            print(event, file=file)


def with_cudnn_variance(make_partial):
    """In a replay on plain kernels, adds what the n/(n-1) estimate would add to each running variance."""

    def rewritten(concrete, from_method=False):
        if (
            concrete.function.__qualname__.startswith("Replay")
            and not core._is_fwd_prim_enabled()
            and os.environ.get("ENABLE_CINN_IN_DY2ST") != "1"
        ):
            with paddle.pir_utils.IrGuard(), paddle.static.program_guard(concrete.main_program):
                for op in list(concrete.main_program.global_block().ops):
                    if op.name() == "pd_op.batch_norm_" and not op.attrs()["is_test"]:
                        pir.set_insertion_point(op)
                        x = op.operand_source(0).detach()
                        count, axes = math.prod(x.shape) // x.shape[1], [0, *range(2, x.ndim)]
                        extra = x.var(axes, unbiased=False) * ((1 - op.attrs()["momentum"]) / (count - 1))
                        extra = extra * float(os.environ.get("STAND_IN_VARIANCE_FACTOR", "1"))
                        pir.set_insertion_point_after(op)
                        paddle._C_ops.assign_out_(op.result(2) + extra, op.operand_source(2))
                        pir.reset_insertion_point_to_end()
        return make_partial(concrete, from_method)

    return rewritten


def install():
    pir.apply_cinn_pass = apply_cinn_pass
    pir.bind_symbolic_constraints = lambda program, constraints: BOUNDS.__setitem__(slice(None), constraints)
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
    core.get_device_properties = lambda index: SimpleNamespace(
        name="Stand-in GPU", multi_processor_count=80, total_memory=16 << 30
    )
    core._device_synchronize = lambda index: None
    core.cudnn_version = lambda: 90000
    core.cuda_empty_cache = lambda: record("empty_cache")
    core.device_memory_stat_current_value = lambda kind, index: 0
    core.get_cuda_current_device_id = lambda: 0
    tf32 = {"cudnn": True, "cublas": True}
    for library in tf32:
        setattr(core, f"get_{library}_switch", lambda library=library: tf32[library])
        setattr(core, f"set_{library}_switch", lambda on, library=library: tf32.update({library: on}))
    pir_partial_program.partial_program_from = with_cudnn_variance(pir_partial_program.partial_program_from)
    framework._global_flags_ = FlagsOfACinnBuild(framework._global_flags_)
