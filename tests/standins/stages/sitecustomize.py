"""Breaks the stage of Paddle's real front end that BROKEN_STAGE names."""

import ctypes
import os

import paddle
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import pir_partial_program


def exps(program):
    return [op for op in program.global_block().ops if op.name() == "pd_op.exp"]


def spoil(program):
    """The product in the gradient of exp. It adds no op, because Paddle counts them between its stages."""
    for op in program.global_block().ops:
        if op.name() == "pd_op.multiply":
            op.operand(0).set_source(op.operand_source(1))


def before(owner, name, harm):
    real = getattr(owner, name)

    def broken(*args, **kwargs):
        harm(*args, **kwargs)
        return real(*args, **kwargs)

    setattr(owner, name, broken)


def unreadable(read):
    return lambda op: (
        read(op)
        | {"sym_shape_str": read(op).get("sym_shape_str", "").replace(*os.environ["RENAMED"].split(">"))}
    )


def refuse_sinh(_place, plan, _scope):
    """Of all the runs of a program under frontend, only the shape check's run uses this executor."""
    if any(op.name() == "pd_op.sinh" for op in plan.ir_program("default").global_block().ops):
        raise ValueError(os.environ["REFUSAL"])


match os.environ["BROKEN_STAGE"]:
    case "auto-recompute":
        before(paddle.decomposition, "auto_recompute", lambda program, *_: spoil(program))
    case "CSE":
        before(
            pir_partial_program,
            "apply_general_passes",
            lambda program, enable_cse, **_: enable_cse and spoil(program),
        )
    case "shape inference":
        before(pir, "infer_symbolic_shape_pass", lambda _, program: exps(program) and ctypes.string_at(0))
    case "plain kernels":
        before(paddle.base.core, "StandaloneExecutor", refuse_sinh)
    case "printing":
        pir.Operation.attrs = unreadable(pir.Operation.attrs)
