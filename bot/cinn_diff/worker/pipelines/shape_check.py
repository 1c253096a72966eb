"""Compares the shapes from Paddle's symbolic inference with the real shapes of a run on plain kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from ...core.arrays import Array
from ...core.errors import CannotJudge
from ...core.shapes import Inferred, Observed, WrongShapeError, check_shapes, read_inferred
from ..exceptions import summarise
from ..pir.programs import is_dense, nested_ops
from .real_shapes import INPUTS, Real, operands_of, real_shapes

# The numbers in an integer input of up to this size may be sizes.
SMALL = 16
INPUT = "an input"
UNREADABLE = "their expressions could not be read"
RANK_UNKNOWN = "they follow an op, such as squeeze, whose rank depends on an unknown size"
NESTED = "they lie inside an if or a while"


def infer_shapes(program: Any) -> None:
    """Run Paddle's symbolic shape inference, and raise WrongShapeError if that pass fails."""
    manager = pir.PassManager()
    pir.infer_symbolic_shape_pass(manager, program)
    try:
        manager.run(program)
    except Exception as problem:
        raise WrongShapeError(f"Shape inference raised {summarise(problem)}") from problem


@dataclass(frozen=True)
class Outcome:
    # Notes about the shapes that were not checked.
    notes: tuple[str, ...] = ()
    # Whether no op's result could be compared, because the shapes were unreadable.
    is_blind: bool = False
    # The error that stopped the run on plain kernels, which left the later shapes unchecked.
    stopped_by: Exception | None = None


class ShapeCheck:
    """Checks the inferred shapes of one whole program, including its backward ops."""

    def __init__(self, program: Any) -> None:
        self._program = _without_asserts(program)
        self._outcomes: dict[object, Outcome] = {}
        values = [value for op in self._program.global_block().ops for value in _checked_results(op)]
        inferred = _inferred_shapes(self._program, values) if values else []
        if len(inferred) != len(values):
            raise CannotJudge(
                "This Paddle prints its inferred shapes in a form that cinn-diff cannot read. "
                "Upgrade cinn-diff."
            )
        self._inferred = {value.id: shape for value, shape in zip(values, inferred, strict=True)}
        self._with_data = {
            value.id
            for value in values
            if self._inferred[value.id].data is not None and value.dtype in (paddle.int32, paddle.int64)
        }

    def listing(self) -> str:
        """Return one line for each value, with its inferred shape and data."""
        values = ((op, value) for op in self._program.global_block().ops for value in _checked_results(op))
        inferred = ((op.name(), self._inferred[value.id]) for op, value in values)
        return "".join(
            f"{name}: shape[{found.shape}], data[{found.data or 'NULL'}]\n" for name, found in inferred
        )

    def check(self, feeds: Mapping[str, Array]) -> Outcome:
        """Check the shapes for these named inputs, and raise WrongShapeError if a shape is wrong.

        Input sizes that have passed once are not run again.
        """
        key = tuple(
            (array.shape, array.tobytes() if array.dtype.kind == "i" and array.size <= SMALL else None)
            for array in feeds.values()
        )
        if key not in self._outcomes:
            self._outcomes[key] = self._compare(feeds)
        return self._outcomes[key]

    def _compare(self, feeds: Mapping[str, Array]) -> Outcome:
        """Run the program on plain kernels, and check the inferred shapes against the real shapes."""
        real: dict[int, Real] = {}
        unchecked: Counter[str] = Counter()
        stopped_by = None
        try:
            real.update(real_shapes(self._program, feeds, self._with_data))
        except Exception as problem:
            # If the compiled program fails too, its own run will say so.
            stopped_by = problem.with_traceback(None)
            why = f"the program did not run on plain kernels ({summarise(problem)})"
            unchecked[why] = len(self._inferred.keys() - real.keys())
        observed = list(self._observed(real, unchecked))
        unread = check_shapes(observed)
        unchecked[UNREADABLE] = len(unread)
        counts = +unchecked
        notes = tuple(
            f"{count:,} inferred shapes were not checked, because {why}." for why, count in counts.items()
        )
        compared = sum(seen.name != INPUT for seen in observed) - sum(seen.name != INPUT for seen in unread)
        return Outcome(notes, not compared and bool(unread), stopped_by)

    def _observed(self, real: Mapping[int, Real], unchecked: Counter[str]) -> Iterator[Observed]:
        """Yield each value's inferred and real shape, and count skipped values in `unchecked`."""
        guessed: set[int] = set()
        for op in self._program.global_block().ops:
            unchecked[NESTED] += sum(len(_checked_results(inner)) for inner in nested_ops(op))
            results = [value for value in _checked_results(op) if value.id in real]
            operands = operands_of(op)
            other_rank = any(len(value.shape) != len(real[value.id].shape) for value in results)
            if any(
                operand.id in guessed or (other_rank and is_dense(operand) and -1 in operand.shape)
                for operand in operands
            ):
                guessed.update(value.id for value in op.results())
                unchecked[RANK_UNKNOWN] += len(results)
                continue
            for value in results:
                yield Observed(
                    _name(op, value), self._inferred[value.id], real[value.id].shape, real[value.id].data
                )


def _without_asserts(program: Any) -> Any:
    """Return a copy without asserts. Paddle deletes them on its way to CINN, and inference raises on them."""
    copy = program.clone()
    manager = pir.PassManager()
    manager.add_pass("delete_assert_op_pass", {})
    manager.run(copy)
    return copy


def _inferred_shapes(program: Any, values: list[Any]) -> list[Inferred]:
    """Run shape inference on the program, and return what it inferred for these values."""
    # An op shows only its first result's shape, and as it was before later ops made two sizes equal.
    with paddle.static.program_guard(program):
        listed = paddle._pir_ops.builtin_combine(values).get_defining_op()
    infer_shapes(program)
    inferred = read_inferred(listed.attrs().get("sym_shape_str", ""))
    listed.erase()
    return inferred


def _checked_results(op: Any) -> list[Any]:
    """Return the op's results that are dense tensors."""
    return [value for value in op.results() if is_dense(value)]


def _name(op: Any, value: Any) -> str:
    """Return how messages refer to a value, such as "result 1 of pd_op.split"."""
    if op.name() in INPUTS:
        return INPUT
    maker = op.operand_source(0).get_defining_op() if op.name() in ("builtin.split", "builtin.slice") else op
    return (
        f"result {value.index()} of {maker.name()}"
        if op.num_results() > 1
        else f"the result of {maker.name()}"
    )
