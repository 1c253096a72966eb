"""Finds the first op at which a traced program differs from eager mode, by matching their values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ..arrays import Array, all_finite
from ..compare.difference import Difference
from ..compare.tensors import Tolerance, compare_tensors, tolerance_for
from ..graphs.graph import Graph, Op

SAMPLE_SIZE = 4096
MAX_READERS = 4


@dataclass(frozen=True)
class TensorSample:
    """Enough of a tensor to recognise it."""

    shape: tuple[int, ...]
    elements: Array

    @classmethod
    def of(cls, array: Array) -> TensorSample:
        """Sample an array: keep its shape, and a few thousand evenly spread elements at most."""
        # An odd stride does not keep to one column of the usual shapes.
        stride = (array.size // SAMPLE_SIZE) | 1
        return cls(array.shape, array.reshape(-1)[::stride].copy())

    def is_close_to(self, other: TensorSample, tolerances: Mapping[str, Tolerance]) -> bool:
        if self.shape != other.shape or self.elements.dtype != other.elements.dtype:
            return False
        tolerance = tolerance_for(self.elements, tolerances)
        return not compare_tensors("", self.elements, other.elements, tolerance, detailed=False).mismatch


@dataclass(frozen=True)
class OpResult:
    """The result of an op, sampled before anything could overwrite it."""

    op: Op
    value: TensorSample
    operands: Sequence[TensorSample]


def steady_values(graph: Graph) -> list[int]:
    """Return the dense values that ops compute, that are used, and that no random draw reaches."""
    random: set[int] = set()
    for op in graph.ops:
        if op.draws or op.unrecorded or not random.isdisjoint(op.inputs):
            random.update(op.outputs, op.mutates)
    used = {value for op in graph.ops for value in op.inputs}.union(graph.outputs) - random
    results = (value for op in graph.ops if op.role in ("compute", "unpack") for value in op.outputs)
    return [value for value in results if value in used and graph.values[value].dtype]


def op_results(
    graph: Graph, fed: Mapping[int, TensorSample], computed: Mapping[int, TensorSample]
) -> list[OpResult]:
    """List the sampled results in the order of the ops, each with its op and that op's operands."""
    known = {**fed, **computed}
    results = []
    for op in graph.ops:
        operands = [known[value] for value in op.inputs if value in known]
        named = op
        if op.role == "unpack":
            named = next(maker for maker in graph.ops if op.inputs[0] in maker.outputs)
        results += [OpResult(named, computed[value], operands) for value in op.outputs if value in computed]
    return results


@dataclass(frozen=True)
class ValueMatcher:
    # Both are in the order in which they were computed.
    static: Sequence[OpResult]
    eager: Sequence[tuple[str, TensorSample]]
    tolerances: Mapping[str, Tolerance]

    def locate(
        self, difference: Difference, expected: TensorSample | None, actual: TensorSample | None
    ) -> Difference:
        """Add the op and its line. `expected` and `actual` are the tensor that differs, on each side."""
        if op := self._first_wrong_line():
            return _at(difference, op, f"The first line with a wrong result is {op.source}, at {op.name}.")
        if expected and actual and (op := self._overwriter(expected, actual)):
            return _at(difference, op, f"{_named(op)} overwrites it with its own result.")
        if expected and (op := self._producer(expected)):
            return _at(difference, op, f"{_named(op)} computes the right value, and to_static then loses it.")
        return difference

    def _alike(self, first: TensorSample, second: TensorSample) -> bool:
        return first.is_close_to(second, self.tolerances)

    def _first_wrong_line(self) -> Op | None:
        """Return the last op of the first line whose ops do not give what the line gave in eager mode."""
        # A line may run many times, so the search goes on from the last match.
        done = 0
        for line, records in groupby(self.eager, lambda record: record[0]):
            samples = [sample for _, sample in records]
            ahead = self.static[done:]
            for wanted in samples:
                match = next((place for place, op in enumerate(ahead) if self._alike(wanted, op.value)), None)
                is_last = wanted is samples[-1]
                if match is not None:
                    done = max(done, len(self.static) - len(ahead) + match + 1)
                # A copy of an earlier value needs no op, unless it is the line's own result.
                elif (is_last or not self._is_known(wanted)) and (op := _last_of_line(ahead, line, wanted)):
                    return op
        return None

    def _is_known(self, wanted: TensorSample) -> bool:
        """Return whether some result or operand of the traced program is close to this sample."""
        values = (value for result in self.static for value in (result.value, *result.operands))
        return any(self._alike(wanted, value) for value in values)

    def _overwriter(self, victim: TensorSample, content: TensorSample) -> Op | None:
        """Return the op that reads `victim` and computes `content`, or starts a chain that computes it."""
        for result in reversed(self.static):
            if not self._alike(content, result.value):
                continue
            if any(self._alike(victim, operand) for operand in result.operands):
                return result.op
            # An in-place op reuses the memory of its first operand.
            content = result.operands[0] if result.operands else content
        return None

    def _producer(self, value: TensorSample) -> Op | None:
        """Return the first op of the traced program whose result is close to this sample, or None."""
        return next((result.op for result in self.static if self._alike(value, result.value)), None)


@dataclass(frozen=True)
class GradientMatcher:
    graph: Graph
    # By value, in the order of the ops: what the program computed, and the gradient that it got.
    values: Mapping[int, TensorSample]
    gradients: Mapping[int, TensorSample]
    # What eager mode computed, in order: the line, the value and its gradient.
    eager: Sequence[tuple[str, TensorSample, TensorSample]]
    tolerances: Mapping[str, Tolerance]

    def locate(self, difference: Difference) -> Difference:
        """Add the op whose backward goes wrong first or, where several ops may be it, name them all."""
        if difference.mismatch.symptom == "nan" and (op := self._first_to_give_nan()):
            return _at(difference, op, f"The backward of {_named(op)} is the first to give no finite number.")
        names = {f"gradient of {value.name}": place for place, value in enumerate(self.graph.values)}
        lines_of = dict(self._wrong_values())
        wrong_values = sorted(lines_of)
        if cut_off := [value for value in wrong_values if not self.graph.values[value].differentiable]:
            op = next(op for op in self.graph.ops if cut_off[0] in op.outputs)
            # Paddle notes no line for some ops, such as `if`.
            op = replace(op, source=op.source or lines_of[cut_off[0]])
            return _at(difference, op, f"Under to_static, no gradient goes back through {_named(op)}.")
        wrong = max(wrong_values, default=names.get(difference.mismatch.tensor))
        readers = [op for op in self.graph.ops if wrong in op.inputs and op.role in ("compute", "pack")]
        if not readers:
            return difference
        cause = (
            f"The first wrong gradient comes back through {' or '.join(map(_named, readers[:MAX_READERS]))}."
        )
        if len(readers) == 1 and readers[0].role == "compute":
            return _at(difference, readers[0], cause)
        lines = {op.source for op in readers}
        source = lines.pop() if len(lines) == 1 else None
        return replace(difference, source=source, causes=[*difference.causes, cause])

    def _first_to_give_nan(self) -> Op | None:
        """Return the first op of the backward pass that turns finite gradients into NaN or infinity."""

        def is_finite(value: int) -> bool:
            """Return whether the value's sampled gradient is finite.

            A value with no gradient counts as finite.
            """
            return value not in self.gradients or all_finite(self.gradients[value].elements)

        for op in reversed(self.graph.ops):
            has_gradient = not self.gradients.keys().isdisjoint(op.outputs)
            if op.role != "compute" or not has_gradient or not all(map(is_finite, op.outputs)):
                continue
            # The gradient of a value with several readers is a sum, which does not show whose part is NaN.
            if any(not is_finite(value) and self._readers_of(value) == 1 for value in op.inputs):
                return op
        return None

    def _readers_of(self, value: int) -> int:
        """Count the ops that read a value."""
        return sum(value in op.inputs for op in self.graph.ops if op.role != "sink")

    def _wrong_values(self) -> Iterator[tuple[int, str]]:
        """Yield each value that eager mode computed too, but with another gradient, and its line."""
        for line, computed, gradient in self.eager:
            equal_values = [
                value for value, own in self.values.items() if computed.is_close_to(own, self.tolerances)
            ]
            got = (self.gradients[value] for value in equal_values if value in self.gradients)
            is_right = any(gradient.is_close_to(own, self.tolerances) for own in got)
            if equal_values and not is_right and gradient.elements.any():
                yield equal_values[-1], line


def _last_of_line(results: Sequence[OpResult], line: str, wanted: TensorSample) -> Op | None:
    """Return, from the next run of a line, the last op whose result has the wanted shape."""
    runs = (run for source, run in groupby(results, lambda result: result.op.source) if source == line)
    alike = [result.op for result in next(runs, ()) if result.value.shape == wanted.shape]
    return alike[-1] if alike else None


def _named(op: Op) -> str:
    """Return the op's name for a message, with its source line if that is known."""
    return f"{op.name} at {op.source}" if op.source else op.name


def _at(difference: Difference, op: Op, cause: str) -> Difference:
    """Return the difference with this op as its place, and with `cause` added to its causes."""
    return replace(difference, op=op.name, source=op.source, causes=[*difference.causes, cause])
