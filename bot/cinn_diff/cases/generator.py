"""Generates graphs of 2 to 12 calls from the table of recipes.

A graph grows by *motifs*, each a shape that compilers rewrite: an op with one that usually follows it, the
same op twice, a value with two readers, a reduction that is broadcast back, and a change of layout or dtype
that is undone later. A motif that does not fit the tensor at hand is undone, so every graph is valid as
built.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from .case import Case, Rejected
from .draw import Draw, Tensor, Traits, Unfit
from .recipes import RECIPES, Family, Recipe
from .values import ORDINARY, Domain, Style

LENGTHS = (2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 10, 12)
MAX_CALLS = 12
MAX_ATTEMPTS = 60
MAX_ELEMENTS = 16_384
# Beyond this, a later sine or difference would show only rounding.
TAME = Domain(-3e3, 3e3)
STYLES: tuple[Style, ...] = (*ORDINARY * 6, "ties", "zeros", "large", "tiny", "tiny", "tiny")

# In these lists, a name is a family, one op, `folded` or `bias`. A name that is listed twice is twice as
# likely.
FIRST = (
    *("matmul", "convolution") * 4,
    *("matmul", "conv2d", "conv2d", "arithmetic", "arithmetic", "layout", "transpose", "norm", "norm"),
    *("activation", "math", "scale", "cast", "reduction", "indexing", "image", "loss"),
)
ANYTHING = (*FIRST[6:], "math", "math", "activation", "logic", "creation", "reduction", "indexing", "layout")
# The activations that passes fold into the op before them.
FOLDED = (
    *("abs", "clip", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "mish"),
    *("relu", "relu6", "sigmoid", "sqrt", "swish", "tanh"),
)
POINTWISE = ("activation", "folded", "math", "math", "scale")
FOLLOWERS: dict[Family, tuple[str, ...]] = {
    "matmul": (
        "bias",
        "bias",
        "scale",
        "scale",
        "scale",
        "activation",
        "add",
        "transpose",
        "reshape",
        "norm",
    ),
    "convolution": (*["batch_norm", "folded"] * 3, "activation", "bias", "add", "scale", "concat", "image"),
    "norm": ("folded", "activation", "scale", "add", "matmul", "convolution"),
    "arithmetic": ("folded", "activation", "scale", "scale", "norm", "reduction", "arithmetic"),
    "activation": ("activation", "scale", "multiply", "matmul", "convolution", "reduction", "image"),
    "scale": ("scale", "scale", "matmul", "activation", "math", "softmax"),
    "layout": ("transpose", "reshape", "layout", "matmul", "matmul", "scale", "reduction", "activation"),
    "cast": ("cast", "arithmetic", "reduction"),
    "logic": ("cast", "logic", "any", "all", "sum"),
}

# The patterns that Paddle's passes match, as the calls that make them. `a|b` is either call, and `a?` may be
# left out. It would take thousands of random graphs to try each pattern with all its activations and
# attributes, so the sweep goes through this list.
FUSIONS = {
    "conv_activation": "conv2d folded",
    "conv_norm": "conv2d|conv2d|depthwise_conv2d|conv2d_transpose batch_norm folded?",
    "conv_bias": "conv2d|conv2d_transpose|conv3d bias folded?",
    "conv_residual": "conv2d add|concat folded?",
    "matmul_activation": "matmul|linear bias? folded",
    "matmul_scale": "matmul scale",
    "matmul_add": "matmul add|bias reshape|layer_norm?",
    "matmul_transpose": "matmul transpose reshape?",
    "before_matmul": "scale|transpose|reshape transpose? matmul",
    "dense_scales": "matmul|linear bias? scale scale",
    "scales": "scale|add|multiply|transpose scale scale?",
    "arithmetic_activation": "add|subtract|multiply|divide folded",
    "norm_activation": "batch_norm|group_norm|softplus folded|silu",
    "add_norm": "add layer_norm",
    "layouts": "transpose|squeeze|reshape transpose|unsqueeze|reshape|flatten",
    "round_trip": "activation|arithmetic there_and_back",
    "two_readers": "matmul|conv2d|arithmetic|reduction fork",
    "reduce_broadcast": "activation|arithmetic broadcast_back",
}


class Generator:
    def __init__(self, d: Draw) -> None:
        self.d = d
        self.length = d.pick(*LENGTHS)
        # The tensor that the graph grows from, and the recipe that made it.
        self.tip: Tensor | None = None
        self.last: Recipe | None = None
        self._attempts = 0

    def graph(self, centre: Recipe | None) -> Case:
        """Generate a graph. If `centre` is given, the graph holds that op, first or after a few others."""
        d = self.d
        if centre:
            self._try(lambda: self._lead_up_to(centre), times=d.pick(0, 6))
        if not d.steps:
            self._try(lambda: self._apply(centre or self._choose(FIRST), None), times=6)
        if not d.steps:
            raise Rejected(f"eager mode cannot run {centre.op if centre else 'any first op'}")
        motifs = (*[self._follow] * 6, self._anything, self._anything, self._twice, self._twice)
        rarer = (self._fork, self._fork, self._broadcast_back, self._there_and_back)
        while len(d.steps) < self.length and self._attempts < MAX_ATTEMPTS:
            self._try(lambda: d.pick(*motifs, *rarer)())
        # A result that is both read and returned must survive fusion and reuse of memory.
        return d.finish(also=[d.pick(*d.results)] if d.one_in(6) else [])

    def fusion(self, name: str) -> Case:
        """Return a case with the ops of the named fusion pattern. A stage with `?` is optional."""
        d = self.d
        motifs = {
            "fork": self._fork,
            "there_and_back": self._there_and_back,
            "broadcast_back": self._broadcast_back,
        }
        for stage in FUSIONS[name].split():
            if stage.endswith("?") and d.flag():
                continue
            if stage in motifs:
                motifs[stage]()
            else:
                self._apply(self._choose(stage.rstrip("?").split("|"), exactly=True), self.tip)
        return d.finish()

    def _try(self, motif: Callable[[], object], times: int = 1) -> None:
        for _ in range(times):
            self._attempts += 1
            before = self.tip, self.last
            with suppress(Unfit, Rejected), self.d.attempt(str(self._attempts)):
                motif()
                if len(self.d.steps) <= MAX_CALLS:
                    return
                raise Unfit
            self.tip, self.last = before

    def _choose(self, names: Sequence[str], exactly: bool = False) -> Recipe:
        """Pick a recipe by one of `names`, which may name a family. `exactly` prefers an op's name."""
        name = self.d.pick(*names)
        name = self.d.pick(*FOLDED) if name == "folded" else name
        if name == "bias":
            return BIAS
        family = [recipe for recipe in RECIPES.values() if recipe.family == name]
        # An op that gives its name to a family is as likely as the rest of it.
        return (
            RECIPES[name]
            if name in RECIPES and (exactly or not family or self.d.flag())
            else self.d.pick(*family)
        )

    def _apply(self, recipe: Recipe, x: Tensor | None) -> Tensor:
        d = self.d
        made = len(self.d.results)
        d.focus = x
        result = recipe.make(d)
        if d.focus is not None:
            raise Unfit
        return self._keep(result, recipe, made)

    def _call(self, op: str, *args: object, **kwargs: object) -> Tensor:
        made = len(self.d.results)
        return self._keep(self.d.call(op, *args, **kwargs), RECIPES[op], made)

    def _keep(self, result: Tensor, recipe: Recipe, made: int) -> Tensor:
        for new in self.d.results[made:]:
            if new.dtype.startswith("complex") or not (0 < new.size <= MAX_ELEMENTS and new.within(TAME)):
                raise Unfit
        self.tip = result
        self.last = recipe
        return result

    def _lead_up_to(self, centre: Recipe) -> None:
        self._apply(self._choose(FIRST), None)
        if self.d.flag():
            self._anything()
        self._apply(centre, self.tip)

    def _follow(self) -> None:
        assert self.last
        self._apply(self._choose(FOLLOWERS.get(self.last.family, ANYTHING)), self.tip)

    def _anything(self) -> None:
        self._apply(self._choose(ANYTHING), self.d.pick(self.tip, self.tip, self.d.pick(*self.d.results)))

    def _twice(self) -> None:
        assert self.last
        self._apply(self.last, self.tip)

    def _fork(self) -> None:
        x = self.tip
        left = self._apply(self._choose(POINTWISE), x)
        right = self._apply(self._choose(POINTWISE), x) if self.d.one_in(3) else x
        self._call(self.d.pick("add", "add", "multiply", "subtract"), *self.d.shuffled([left, right]))

    def _broadcast_back(self) -> None:
        d = self.d
        x = self.tip
        assert x
        reduced = self._call(d.pick("sum", "mean", "max", "min"), x, axis=d.axes(x), keepdim=True)
        if d.flag():
            reduced = self._apply(self._choose(POINTWISE), reduced)
        self._call(d.pick("subtract", "multiply", "add"), x, reduced)

    def _there_and_back(self) -> None:
        d = self.d
        x = self.tip
        assert x
        op = d.pick("cast", "cast", "transpose", "reshape")
        order = d.shuffled(range(x.rank))
        there = self._call(op, x, order) if op == "transpose" else self._apply(RECIPES[op], x)
        if d.one_in(3):
            there = self._apply(self._choose(POINTWISE), there)
        back = {"cast": x.dtype, "reshape": list(x.shape), "transpose": [*map(order.index, range(x.rank))]}
        self._call(op, there, back[op])


def _bias(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 3, 4, 5))
    by_channel = x.rank > 3 and not d.traits.channels_last
    return d.call("add", x, d.weight(x, [1, x.shape[1], *[1] * (x.rank - 2)] if by_channel else x.shape[-1:]))


# A bias, which passes fold into the product before it. It is not an op of its own, so it is not in the table.
BIAS = Recipe("add", "matmul", _bias)


def new_generator(d: Draw) -> Generator:
    # Half precision is left to the sweep of each op, because its rounding along a chain would hide faults.
    d.traits = Traits(d.pick(*STYLES), False, d.one_in(4), d.one_in(3), half_precision=False, mainstream=True)
    return Generator(d)


def fusions_holding(op: str) -> list[str]:
    return [name for name, calls in FUSIONS.items() if op in re.findall(r"\w+", calls)]
