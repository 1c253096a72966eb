"""Loss functions."""

from __future__ import annotations

from ..case import Rejected
from ..draw import Draw, Tensor, Unfit
from ..values import ANY, POSITIVE, PROBABILITY, Domain
from .table import F, options, recipe

LABELS = Domain(0, 1)
REDUCTIONS = ("none", "none", "mean", "sum")


def loss(op: str, api: str, scores: Domain, labels: Domain, **choices: tuple[object, ...]) -> None:
    @recipe(op, "loss")
    def make(d: Draw) -> Tensor:
        x = d.tensor(ranks=(1, 2, 2, 3, 4), domain=scores)
        label = d.new(x.shape, x.dtype, labels)
        return d.call(F + api, x, label, **options(d, reduction=REDUCTIONS, **choices))


loss("bce_loss", "binary_cross_entropy", LABELS, LABELS)
loss("huber_loss", "smooth_l1_loss", ANY, ANY, delta=(1.0, 0.5, 3.0))
loss("kldiv_loss", "kl_div", ANY, LABELS, log_target=(False, True))


@recipe("log_loss", "loss")
def log_loss(d: Draw) -> Tensor:
    x = d.call("reshape", d.tensor(("float32",), (1, 2), PROBABILITY, least=1), [-1, 1])
    return d.call(F + "log_loss", x, d.new(x.shape, x.dtype, LABELS), d.pick(1e-4, 1e-7, 0.1))


@recipe("sigmoid_cross_entropy_with_logits", "loss")
def sigmoid_cross_entropy(d: Draw) -> Tensor:
    x = d.tensor(ranks=(1, 2, 2, 3), least=1)
    label = d.new(x.shape, x.dtype, LABELS)
    positive = d.new(x.shape, x.dtype, Domain(0.5, 3)) if d.one_in(3) else None
    if d.one_in(3):
        # The op's own attributes, which the public function never sets.
        normalize = d.flag()
        ignored = d.pick(-100, 0)
        return d.call("_C_ops.sigmoid_cross_entropy_with_logits", x, label, positive, normalize, ignored)
    reduction = d.pick(*REDUCTIONS)
    return d.call(F + "binary_cross_entropy_with_logits", x, label, reduction=reduction, pos_weight=positive)


@recipe("cross_entropy_with_softmax", "loss")
def cross_entropy(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2, 2, 3, 4), least=1)
    axis = d.pick(-1, -1, 1, *d.in_corners(0))
    chosen = options(d, reduction=REDUCTIONS)
    if axis >= x.rank:
        raise Unfit
    if d.one_in(3):
        label = d.call(F + "softmax", d.new(x.shape, x.dtype, style="normal"), axis)
        return d.call(F + "cross_entropy", x, label, soft_label=True, axis=axis, **chosen)
    shape = list(x.shape)
    classes = shape[axis]
    shape[axis] = 1
    label = d.new(shape, "int64", Domain(0, classes - 1))
    if d.corners and axis == -1 and d.flag():
        chosen["weight"] = d.statistic([classes], x.dtype, POSITIVE)
    return d.call(F + "cross_entropy", x, label, ignore_index=d.pick(-100, 0), axis=axis, **chosen)


@recipe("nll_loss", "loss")
def nll_loss(d: Draw) -> Tensor:
    x = d.tensor(ranks=(2,), least=1)
    classes = x.shape[1]
    label = d.new((x.shape[0], *x.shape[2:]), "int64", Domain(0, classes - 1))
    chosen = options(d, ignore_index=(-100, 0), reduction=REDUCTIONS)
    ignores_later_label = bool((label.arrays[0].ravel()[1:] == chosen["ignore_index"]).any())
    # A generated graph keeps the call, or its label would name another graph.
    if ignores_later_label and chosen["reduction"] != "none" and not d.traits.mainstream:
        raise Rejected("the plain kernel writes past a reduced result when it ignores a label")
    if d.corners and d.flag():
        chosen["weight"] = d.statistic([classes], x.dtype, POSITIVE)
    return d.call(F + "nll_loss", x, label, **chosen)
