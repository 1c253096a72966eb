"""Builds a case, one call at a time.

A *draw* is the random source that a recipe works with. It hands out choices and tensors, and runs each call
as it is made, so a recipe sees real shapes and numbers and needs no rule for either.

In the sweep, a recipe's tensors are new. In a generated graph, its first tensor is the draw's *focus*: an
earlier result. A recipe that cannot use the focus raises `Unfit`, and the generator tries another.
"""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..core.arrays import Array, dtype_name, precision
from .case import Case, Input, Packaging, Ref, Rejected, Shape, Step, replace_leaves
from .values import ANY, DATA_SETS, Domain, Fill, Style

T = TypeVar("T")
# Runs a call in eager mode, given the array behind each Ref. Raises Rejected.
Evaluate = Callable[[Step, Callable[[Ref], Array]], tuple[list[Array], Packaging]]
# One way to draw a plan's case.
Form = Callable[[Evaluate], Case]

HALVES = ("float16", "bfloat16")
# A dtype that is listed several times is drawn that much more often.
FLOATS = (*["float32"] * 10, *["float64"] * 4, *HALVES)
INTEGERS = ("int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS * 2)
EVERY_DTYPE = (*NUMBERS, "bool", "bool")
RANKS = (0, 1, 2, 2, 3, 3, 4, 5)
SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8)
# Sizes at the width of a vector register or of a warp, and just past it.
LONG_SIZES = (16, 17, 33, 64, 130)
MAX_CASE_LENGTH = 4096
MAINSTREAM_ODDS = 5


class Unfit(Exception):
    """The recipe cannot be applied to the tensor at hand."""


@dataclass(frozen=True, eq=False)
class Tensor:
    ref: Ref
    # One for each data set.
    arrays: tuple[Array, ...] = field(repr=False)

    @property
    def shape(self) -> Shape:
        return self.arrays[0].shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> str:
        return dtype_name(self.arrays[0])

    def within(self, domain: Domain) -> bool:
        return domain == ANY or all(map(domain.holds, self.arrays))


@dataclass(frozen=True)
class Traits:
    """The properties that all the tensors of one case share."""

    style: Style = "normal"
    # The first tensor has an axis of size 0.
    empty: bool = False
    dynamic: bool = False
    channels_last: bool = False
    half_precision: bool = True
    # The case mostly uses the forms that passes look for. The sweep of each op alone covers the rare forms.
    mainstream: bool = False


class Draw:
    # Whether it draws corner cases, for which a recipe may make calls that its usual cases do not.
    corners = False

    def __init__(self, evaluate: Evaluate, series: str, index: int, *, balanced: bool) -> None:
        """Start an empty case.

        With `balanced`, a series uses each option of a choice in turn, so none is missed.
        """
        self.traits = Traits()
        self.focus: Tensor | None = None
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        self.results: list[Tensor] = []
        self._evaluate = evaluate
        self._series = series
        self._index = index
        self._balanced = balanced
        self._random = random.Random(f"{series}/{index}")
        self._asked: Counter[str] = Counter()
        self._given: list[Tensor] = []

    def pick(self, *options: T) -> T:
        if not options:
            raise Unfit
        if not self._balanced:
            return self._random.choice(options)
        # An option that holds a function shows its address, which differs in every process.
        self._asked[question := re.sub(r" at 0x\w+", "", repr(options))] += 1
        lap, place = divmod(self._index, len(options))
        order = random.Random(f"{self._series}/{question}/{self._asked[question]}/{lap}")
        return order.sample(options, len(options))[place]

    def in_corners(self, *options: T) -> tuple[T, ...]:
        """Return these options for a corner case. A usual case gets none, so its label keeps its meaning."""
        return ()

    def one_in(self, count: int) -> bool:
        return not self.pick(*range(count))

    def rarely(self, count: int) -> bool:
        """Return True once in `count` draws, or less often in a mainstream case.

        Recipes use this for a form that would stop most rewrites.
        """
        return self.one_in(count * MAINSTREAM_ODDS if self.traits.mainstream else count)

    def flag(self) -> bool:
        return self.one_in(2)

    def between(self, low: int, high: int) -> int:
        if low > high:
            raise Unfit
        return self._random.randint(low, high)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._random.sample(items, len(items))

    def size(self) -> int:
        return self._random.choice(SIZES)

    def axis(self, x: Tensor | int) -> int:
        """Return an axis, counted from either end. As in Paddle, a 0-D tensor has the axes 0 and -1."""
        rank = max(1, x if isinstance(x, int) else x.rank)
        return int(self.pick(*range(-rank, rank)))

    def axes(self, x: Tensor) -> list[int]:
        """Return some axes of the tensor, in any order, each counted from either end."""
        chosen = self.shuffled(range(x.rank))[: self.between(1, max(1, x.rank))]
        return [axis - x.rank * self.between(0, 1) for axis in chosen]

    def scalar(self) -> float:
        """Return a constant of the size of the case's numbers, or one that a pass may treat as a no-op."""
        if self.traits.style == "tiny":
            return self.pick(1e-9, 1e-7, 1e-6, 1e-5, -1e-7, 0.0)
        return self.pick(0.0, 0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 1e-6)

    def shape(self, ranks: Sequence[int], least: int = 1) -> Shape:
        rank = self.pick(*ranks)
        sizes = [max(least, self.size()) for _ in range(rank)]
        form = self._shape_form()
        if rank and form == "equal":
            sizes = [max(least, self.between(2, 4))] * rank
        elif rank and form == "long":
            sizes[self.between(0, rank - 1)] = self._random.choice(LONG_SIZES)
        while math.prod(sizes) > MAX_CASE_LENGTH and (larger := [size for size in sizes if size > least]):
            sizes[sizes.index(min(larger))] = least
        return tuple(sizes)

    def tensor(
        self,
        dtypes: Sequence[str] = FLOATS,
        ranks: Sequence[int] = RANKS,
        domain: Domain = ANY,
        *,
        least: int = 0,
    ) -> Tensor:
        """Return a recipe's first operand: the focus, or else a new input.

        `least` is each axis's minimum size.
        """
        if (x := self.focus) is not None:
            self.focus = None
            if (
                x.dtype in dtypes
                and x.rank in ranks
                and x.within(domain)
                and min(x.shape, default=9) >= least
            ):
                return x
            raise Unfit
        shape = list(self.shape(ranks, max(1, least)))
        if self.traits.empty and shape and not least:
            shape[self.between(0, len(shape) - 1)] = 0
        dtype = self.pick(*dtypes)
        plain = self.traits.mainstream and "float32" in dtypes and not self.one_in(MAINSTREAM_ODDS)
        if plain or (dtype in HALVES and not self.traits.half_precision):
            dtype = "float32"
        return self.new(shape, dtype, domain)

    def new(
        self,
        shape: Sequence[int],
        dtype: str,
        domain: Domain = ANY,
        style: Style | None = None,
        *,
        weight: bool = False,
    ) -> Tensor:
        """Add an input with seeded values to the case, and return its tensor."""
        fill = Fill(style or self.traits.style, domain, self._random.getrandbits(31))
        # A decomposition rule takes another path for each gradient that is not needed.
        frozen = bool(self.inputs) and self.one_in(6)
        unknown = self._unknown_axes(len(shape)) if self.traits.dynamic and not weight else ()
        return self.add(Input(tuple(shape), dtype, fill, weight, frozen, unknown))

    def add(self, given: Input) -> Tensor:
        arrays = tuple(map(given.array, range(DATA_SETS)))
        self._given.append(Tensor(Ref(True, len(self.inputs)), arrays))
        self.inputs.append(given)
        return self._given[-1]

    def weight(self, x: Tensor, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        """Return a new parameter for an op on `x`, or sometimes an ordinary input in its place."""
        style: Style = "tiny" if self.traits.style == "tiny" and self.flag() else "normal"
        return self.new(shape, x.dtype, domain, style, weight=not self.rarely(6))

    def optional_weight(self, x: Tensor, shape: Sequence[int]) -> Tensor | None:
        return None if self.rarely(3) else self.weight(x, shape)

    def statistic(self, shape: Sequence[int], dtype: str, domain: Domain = ANY) -> Tensor:
        """Return a new parameter that is not trained, such as a running mean."""
        fill = Fill("normal", domain, self._random.getrandbits(31))
        return self.add(Input(tuple(shape), dtype, fill, weight=True, frozen=True))

    def like(self, x: Tensor, domain: Domain = ANY) -> Tensor:
        """Return an operand of the same shape and dtype as `x`.

        It may be an earlier tensor, or `x` itself.
        """
        earlier = [
            other
            for other in (*self._given, *self.results)
            if not (other.ref.is_input and self.inputs[other.ref.index].weight)
            if (other.shape, other.dtype) == (x.shape, x.dtype) and other.within(domain)
        ]
        if earlier and self.one_in(2 if len(earlier) > 1 else 8):
            return self._random.choice(earlier)
        return self.new(x.shape, x.dtype, domain)

    def partner(self, x: Tensor, domain: Domain = ANY) -> Tensor:
        """Return an operand that broadcasts with `x`. Either of the two may be stretched, or both."""
        way = self.pick("same", "same", "narrower", "narrower", "wider", "both", "scalar")
        if way == "same":
            return self.like(x, domain)
        shape = list(() if way == "scalar" else x.shape if way == "wider" else self.narrower(x.shape))
        if way in ("wider", "both") and x.size < MAX_CASE_LENGTH // 8:
            own = x.shape[x.rank - len(shape) :]
            shape = [self.between(2, 3) if was == 1 else size for size, was in zip(shape, own, strict=True)]
            shape = [2, *shape] if len(shape) == x.rank < 5 and self.flag() else shape
        return self.new(shape, x.dtype, domain, weight=self.one_in(4))

    def narrower(self, shape: Shape) -> Shape:
        """Return a shape that broadcasts to `shape`."""
        kept = shape[self.between(0, max(0, len(shape) - 1)) :]
        return tuple(1 if self.between(0, 2) == 0 else size for size in kept)

    def indices(self, shape: Sequence[int], size: int, *, negative: bool = False) -> Tensor:
        """Return a tensor of positions along an axis of `size`. Positions may repeat."""
        if not size and 0 not in shape:
            raise Unfit
        domain = Domain(-size if negative and self.one_in(3) else 0, max(0, size - 1))
        return self.new(shape, self.pick("int64", "int64", "int32"), domain)

    def distinct_indices(self, size: int) -> Tensor:
        """Return positions that do not repeat, since a write to a repeated position has no defined result."""
        return self.new([self.between(1, size)], "int64", Domain(0, size - 1), "distinct")

    def make_known(self, x: Tensor, axis: int) -> None:
        """Make the size of an axis known to the compiler.

        If `x` is a result, all input sizes become known.
        """
        for index in [x.ref.index] if x.ref.is_input else range(len(self.inputs)):
            unknown = set(self.inputs[index].unknown) - {axis % x.rank} if x.ref.is_input else set()
            self.inputs[index] = replace(self.inputs[index], unknown=tuple(sorted(unknown)))

    def ask_for_gradients(self, wanted: bool) -> None:
        """Request the gradients of all the inputs so far, or of none of them."""
        self.inputs[:] = [
            given if wanted and given.weight else replace(given, frozen=not wanted) for given in self.inputs
        ]

    def call(self, api: str, *args: Any, **kwargs: Any) -> Tensor:
        """Add a call of `paddle.<api>`, and return its first result."""
        args, kwargs = replace_leaves(
            (args, kwargs), lambda leaf: leaf.ref if isinstance(leaf, Tensor) else leaf
        )
        step = Step(api, args, kwargs)
        runs, packagings = zip(*(self._run(step, number) for number in range(DATA_SETS)), strict=True)
        if len({len(run) for run in runs}) > 1:
            raise Rejected("the number of its results depends on its data")
        first = len(self.results)
        for arrays in zip(*runs, strict=True):
            self.results.append(Tensor(Ref(False, len(self.results)), arrays))
        self.steps.append(replace(step, results=len(runs[0]), packaging=packagings[0]))
        return self.results[first]

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Undo what the block added to the case, if the block raises.

        Each attempt has its own random numbers. So if only some Paddle versions reject an attempt, the later
        attempts still draw the same numbers.
        """
        lists: tuple[list[Any], ...] = (self.inputs, self._given, self.steps, self.results)
        lengths = [len(items) for items in lists]
        self._random.seed(f"{self._series}/{self._index}/{name}")
        try:
            yield
        except Exception:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            raise
        finally:
            self.focus = None

    def finish(self, also: Sequence[Tensor] = ()) -> Case:
        """Return the case. Its outputs are the results that no call reads, and those in `also`."""
        read = {ref for step in self.steps for ref in step.operands}
        outputs = [result.ref.index for result in self.results if result.ref not in read or result in also]
        inputs = [given if precision(given.dtype) else replace(given, frozen=True) for given in self.inputs]
        return Case(tuple(inputs), tuple(self.steps), tuple(outputs))

    def _run(self, step: Step, data_set: int) -> tuple[list[Array], Packaging]:
        def array(ref: Ref) -> Array:
            return (self._given if ref.is_input else self.results)[ref.index].arrays[data_set]

        return self._evaluate(step, array)

    def _shape_form(self) -> str:
        return self.pick("any", "any", "any", "any", "equal", "long")

    def _unknown_axes(self, rank: int) -> tuple[int, ...]:
        way = self.pick("first", "all", "some")
        if way == "some":
            return tuple(axis for axis in range(rank) if self.between(0, 1))
        return tuple(range(rank if way == "all" else min(1, rank)))
