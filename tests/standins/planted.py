"""A rewriting pass that plants a fault in every real program which holds its pattern.

PLANTED_FAULT is a JSON object, or the path of a file that holds one: `kind`, the `op` to rewrite, and
optionally its result's `shape` and a chain of ops that it must come `after`, nearest first. Like a real
fusion, the chain matches only where nothing else reads the values along it. With `beside`, the program must
also hold that op, and with `fewer_than` fewer of its own. A list of objects plants each.
"""

import ctypes
import json
import math
import os
import resource
import signal
import time
from pathlib import Path

import paddle
from paddle import _C_ops
from paddle.base.libpaddle import pir
from paddle.jit.dy2static import pir_partial_program


def replace_result(op, change):
    result = op.result(0)
    uses = [(user, place) for user in result.all_used_ops() for place in range(user.num_operands())]
    pir.set_insertion_point_after(op)
    changed = change(result)
    for user, place in uses:
        if user.operand_source(place).is_same(result):
            user.operand(place).set_source(changed)
    pir.reset_insertion_point_to_end()
    return changed


def without_epsilon(op, y):
    x, *rest = (value if value.initialized() else None for value in op.operands_source())
    attrs = op.attrs()
    if op.name() == "pd_op.layer_norm":
        return _C_ops.layer_norm(x, *rest, 0.0, attrs["begin_norm_axis"])
    if op.name() == "pd_op.group_norm":
        return _C_ops.group_norm(x, *rest, 0.0, attrs["groups"], attrs["data_format"])
    return _C_ops.scale(x, rest[0], 0.0, True)


def along_wrong_axis(op, y):
    x = op.operand_source(0)
    if op.name() == "pd_op.softmax":
        return _C_ops.softmax(x, -2)
    return (
        x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]).reshape(x.shape).mean(-1).reshape(y.shape)
    )


def with_swapped_operands(op, y):
    first, second = op.operands_source()[:2]
    if op.name() == "pd_op.concat":
        return _C_ops.concat(first.get_defining_op().operands_source()[::-1], second)
    return getattr(_C_ops, op.name().removeprefix("pd_op."))(second, first)


def with_wrong_last_element(op, y):
    count = math.prod(y.shape)
    last = (paddle.arange(count) == count - 1).astype(y.dtype).reshape(y.shape)
    return y + last * (y * y).mean().sqrt().detach()


def hang(op, y, spec):
    time.sleep(3600)


def deadlock(op, y, spec):
    """Aborts into a handler that never returns, as Paddle's does after a crash inside malloc."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGABRT, libc.pause)
    os.abort()


def starve(op, y, spec):
    """Hangs at its limit of address space, as the executor does when it gets no threads."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20),) * 2)
    time.sleep(3600)


def spin(op, y, spec):
    """Compiles at once, and runs for ever."""
    count = paddle.zeros([1])
    (count,) = paddle.static.nn.while_loop(lambda count: count >= 0, lambda count: [count + 1], [count])
    loop = count.get_defining_op()
    pir.set_insertion_point_after(loop)
    return y + count


def raise_error(op, y, spec):
    raise OSError(spec["message"])


def refuse_memory(op, y, spec):
    raise MemoryError("std::bad_alloc")


def refuse_unknown_input(op, y, spec):
    """As a compiler that can work out the size of an inner value, but not that of an input."""
    fed = op.operand_source(0)
    if fed.get_defining_op().name() == "pd_op.data" and -1 in fed.shape:
        raise ValueError("no kernel for an unknown size")
    return y


def fail_once(op, y, spec):
    marker = Path(spec["marker"])
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), spec["signal"])
    return y


KINDS = {
    "scale": lambda op, y, spec: y * spec.get("factor", 1.01),
    # The forward value stays exactly as it was.
    "gradient": lambda op, y, spec: y + (y - y.detach()) * (spec.get("factor", 1.01) - 1),
    "epsilon": lambda op, y, spec: without_epsilon(op, y),
    "swap": lambda op, y, spec: with_swapped_operands(op, y),
    "axis": lambda op, y, spec: along_wrong_axis(op, y),
    "last": lambda op, y, spec: with_wrong_last_element(op, y),
    # Right in exact arithmetic.
    "cancel": lambda op, y, spec: (y + 1e6) - 1e6,
    "nan": lambda op, y, spec: y / paddle.zeros_like(y) * 0.0,
    "shape": lambda op, y, spec: y.unsqueeze(0),
    "unsteady": lambda op, y, spec: y * (1 + paddle.rand([1])),
    "segfault": lambda op, y, spec: ctypes.string_at(0),
    "raise": raise_error,
    "dtype": lambda op, y, spec: y.astype("float64"),
    "bad_alloc": refuse_memory,
    "unknown input": refuse_unknown_input,
    "hang": hang,
    "deadlock": deadlock,
    "starve": starve,
    "spin": spin,
    "once": fail_once,
}


def matches(op, spec):
    if op.name() != spec["op"] or list(op.result(0).shape) != spec.get("shape", list(op.result(0).shape)):
        return False
    names = [other.name() for other in op.get_parent_block().ops]
    if spec.get("beside", op.name()) not in names or names.count(op.name()) >= spec.get(
        "fewer_than", math.inf
    ):
        return False
    for name in spec.get("after", []):
        value = op.operand_source(0)
        op = value.get_defining_op()
        if op.name() != name or len(value.all_used_ops()) != 1:
            return False
    return True


def keep_first_results(op):
    """Each build returns for that op what it gave on its first run."""
    layer = pir_partial_program.PartialProgramLayer
    run = layer.__call__

    def stale(self, inputs):
        results = paddle.utils.flatten(run(self, inputs))
        first = vars(self).setdefault("first_results", [result.clone() for result in results])
        makers = [value.get_defining_op().name() for value in self._outputs.var_list]
        return [
            old.clone() if maker == op else new
            for old, new, maker in zip(first, results, makers, strict=True)
        ]

    layer.__call__ = stale


def install():
    original = pir_partial_program.partial_program_from

    def rewritten(concrete, from_method=False):
        given = os.environ["PLANTED_FAULT"]
        specs = json.loads(given if given.startswith(("{", "[")) else Path(given).read_text())
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(concrete.main_program):
            ops = concrete.main_program.global_block().ops
            for op, spec in [
                (op, it)
                for it in (specs if isinstance(specs, list) else [specs])
                for op in ops
                if matches(op, it)
            ]:
                old = op.result(0)
                new = replace_result(op, lambda y, op=op, spec=spec: KINDS[spec["kind"]](op, y, spec))
                concrete.outputs = paddle.utils.map_structure(
                    lambda value, old=old, new=new: new if value.is_same(old) else value, concrete.outputs
                )
        return original(concrete, from_method)

    pir_partial_program.partial_program_from = rewritten
    if op := os.environ.get("PLANTED_STALE"):
        keep_first_results(op)
    # The worker seeds before every run, which would steady the `unsteady` fault.
    paddle.seed = lambda seed: None
