"""The patterns that CINN fuses into one kernel, each as a case of any size.

All compute forward only: a gradient is another kernel, in another regime.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .case import Case, Input, Ref, Shape, Step
from .schedules import Regime, Work
from .values import PEAK, Domain, Fill

# Far from zero, which is what a lost element most often reads as.
CLEAR_OF_ZERO = Domain(1, 3)


class Sketch:
    """Builds a case for the work of one regime at one size."""

    def __init__(
        self, regime: Regime, sizes: Shape, seed: int, half_precision: bool, dtype: str | None
    ) -> None:
        """Start a case.

        `dtype` is the half type of every tensor. Without it, `half_precision` makes some float16.
        """
        self.work = regime.work
        self._seed = seed
        self._dtype = dtype
        self.half = "float16" if half_precision else "float32"
        # The axis that is reduced.
        self.axis = 0 if regime.work == "columns" else 1
        self.shape = sizes[::-1] if regime.work == "columns" else sizes
        self.unknown = tuple(1 - place if regime.work == "columns" else place for place in regime.unknown)
        self._inputs: list[Input] = []
        self._steps: list[Step] = []

    def tensor(self, dtype: str = "float32", shape: Shape | None = None) -> Ref:
        seed = 8 * self._seed + len(self._inputs)
        fill = Fill("normal", CLEAR_OF_ZERO, seed)
        if self.work == "rows":
            fill = Fill("sparse rows" if self._dtype else "rows", seed=seed)
        elif self.work == "columns":
            fill = Fill("sparse columns" if self._dtype else "columns", seed=seed)
        given = Input(shape or self.shape, self._dtype or dtype, fill, frozen=True, unknown=self.unknown)
        self._inputs.append(given)
        return Ref(True, len(self._inputs) - 1)

    def call(self, api: str, *args: Any, **kwargs: Any) -> Ref:
        self._steps.append(Step(api, args, kwargs))
        return Ref(False, len(self._steps) - 1)

    def reduce(self, api: str, x: Ref, **kwargs: Any) -> Ref:
        return self.call(api, x, axis=self.axis, **kwargs)

    def split(self, axis: int) -> list[int]:
        """Return two sizes into which `reshape` can split an axis.

        An unknown size must not show in the program.
        """
        size = self.shape[axis]
        factors = (factor for factor in range(2, min(size, 64)) if size % factor == 0)
        return [1 if axis in self.unknown else next(factors, 1), -1]

    def finish(self, results: list[Ref]) -> Case:
        return Case(tuple(self._inputs), tuple(self._steps), tuple(result.index for result in results))


Pattern = Callable[[Sketch], list[Ref]]


def _reduced_alone(sketch: Sketch) -> list[Ref]:
    return [sketch.reduce("sum", sketch.tensor())]


def _reductions_of_one_input(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    # Below zero, so that a tail which is padded with zeros shows.
    largest = sketch.reduce("max", sketch.call("scale", x, bias=-4.0 * PEAK))
    return [
        sketch.reduce("sum", x),
        largest,
        sketch.reduce("any", sketch.call("Tensor.__gt__", x, PEAK + 0.5)),
    ]


def _reductions_side_by_side(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    y = sketch.tensor(sketch.half)
    return [sketch.reduce("sum", x), sketch.reduce("sum", y), sketch.reduce("max", y)]


def _reduced_amid_work(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    return [
        sketch.call(
            "scale", sketch.reduce("sum", sketch.call("add", sketch.call("scale", x, 2.0), x)), 0.5, 1.0
        )
    ]


def _broadcast_back(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    return [sketch.call("add", x, sketch.reduce("sum", x, keepdim=True))]


def _reduced_across_transpose(sketch: Sketch) -> list[Ref]:
    turned = sketch.call("transpose", sketch.call("scale", sketch.tensor(), 2.0), [1, 0])
    return [sketch.call("sum", turned, axis=1 - sketch.axis)]


def _reduced_across_reshape(sketch: Sketch) -> list[Ref]:
    doubled = sketch.call("scale", sketch.tensor(), 2.0)
    # 0 copies a size, so only the last axis can be split.
    split = sketch.call("reshape", doubled, [0, *sketch.split(1)])
    return [sketch.call("sum", split, axis=[1, 2] if sketch.axis else 0)]


def _chain(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    return [sketch.call("add", sketch.call("multiply", x, sketch.call("scale", x, 2.0)), x)]


def _two_readers(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    shared = sketch.call("sqrt", x)
    return [sketch.call("add", shared, x), sketch.call("multiply", shared, x)]


def _chains_side_by_side(sketch: Sketch) -> list[Ref]:
    return [
        sketch.call("scale", sketch.call("multiply", x, x), 2.0)
        for x in (sketch.tensor(), sketch.tensor(sketch.half))
    ]


def _chain_across_transpose(sketch: Sketch) -> list[Ref]:
    split = sketch.call("reshape", sketch.call("scale", sketch.tensor(), 2.0), sketch.split(0))
    return [sketch.call("sqrt", sketch.call("transpose", split, [1, 0]))]


def _by_channel(sketch: Sketch) -> Ref:
    return sketch.call("sqrt", sketch.tensor(shape=(1, sketch.shape[1], 1)))


def _broadcast_alone(sketch: Sketch) -> list[Ref]:
    return [sketch.call("expand", _by_channel(sketch), list(sketch.shape))]


def _broadcast_amid_work(sketch: Sketch) -> list[Ref]:
    return [
        sketch.call("add", sketch.call("multiply", sketch.tensor(), _by_channel(sketch)), _by_channel(sketch))
    ]


def _broadcast_to_two_readers(sketch: Sketch) -> list[Ref]:
    x = sketch.tensor()
    factor = _by_channel(sketch)
    return [sketch.call("multiply", x, factor), sketch.call("add", x, factor)]


# The first two patterns get the sizes that have a tail, so they hold `max`, `any` and half precision.
_REDUCING: dict[str, Pattern] = {
    "shared": _reductions_of_one_input,
    "side-by-side": _reductions_side_by_side,
    "alone": _reduced_alone,
    "back": _broadcast_back,
    "amid": _reduced_amid_work,
    "transpose": _reduced_across_transpose,
    "reshape": _reduced_across_reshape,
}
PATTERNS: dict[Work, dict[str, Pattern]] = {
    "rows": _REDUCING,
    "columns": _REDUCING,
    "elementwise": {
        "shared": _two_readers,
        "side-by-side": _chains_side_by_side,
        "amid": _chain,
        "transpose": _chain_across_transpose,
    },
    "broadcast": {
        "shared": _broadcast_to_two_readers,
        "amid": _broadcast_amid_work,
        "alone": _broadcast_alone,
    },
}
# The patterns for a regime whose every case takes minutes. One reads a whole tensor, and the other also
# writes one.
FEWEST_PATTERNS = ("alone", "back")
