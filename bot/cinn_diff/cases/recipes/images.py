"""Ops on batches of images, in either layout: pooling, resizing, padding and shuffling."""

from __future__ import annotations

from ..draw import Draw, Tensor
from .layout import divisors
from .table import F, options, recipe


def channels(d: Draw, x: Tensor) -> int:
    return x.shape[-1 if d.traits.channels_last else 1]


def extents(d: Draw, x: Tensor) -> tuple[int, ...]:
    return x.shape[1:-1] if d.traits.channels_last else x.shape[2:]


def data_format(d: Draw, x: Tensor) -> str:
    space = {2: "", 3: "L", 4: "HW", 5: "DHW"}[x.rank]
    return f"N{space}C" if d.traits.channels_last else f"NC{space}"


def pooling(dimensions: int) -> None:
    """Register the recipe of pooling over this many dimensions."""

    @recipe(f"pool{dimensions}d", "image")
    def make(d: Draw) -> Tensor:
        x = d.tensor(ranks=(dimensions + 2,), least=2)
        window = [d.between(1, min(3, size)) for size in extents(d, x)]
        kind = d.pick("max", "avg", "adaptive_avg")
        api = f"{F}{kind}_pool{dimensions}d"
        layout = data_format(d, x)
        if kind == "adaptive_avg":
            # In corner cases, the result may be as large as the input, or larger.
            sizes = [d.between(1, size + 1) for size in extents(d, x)] if d.corners else window
            return d.call(api, x, sizes, data_format=layout)
        chosen = options(d, stride=(None, 1, 2), padding=(0, "SAME", [size // 2 for size in window]))
        chosen |= options(d, exclusive=(True, False)) if kind == "avg" else {}
        # With a stride wider than the window, the last window of ceil_mode could hold nothing.
        ceil_mode = min(window) > 1 and d.flag()
        return d.call(api, x, window, ceil_mode=ceil_mode, data_format=layout, **chosen)


def resizing(mode: str, rank: int) -> None:
    """Register the recipe of one interpolation mode."""

    @recipe(f"{mode}_interp", "image")
    def make(d: Draw) -> Tensor:
        x = d.tensor(ranks=(rank,), least=2)
        size = [d.between(1, 7) for _ in range(rank - 2)]
        if d.corners:
            size = [d.pick(1, old, old, new) for old, new in zip(extents(d, x), size, strict=True)]
        factors = (2, 0.5, 1.5, *d.in_corners(1, 1.1))
        chosen: dict[str, object] = {"size": size} if d.flag() else {"scale_factor": d.pick(*factors)}
        if mode != "nearest":
            chosen |= options(d, align_corners=(False, True), align_mode=(0, 1))
        return d.call(F + "interpolate", x, mode=mode, data_format=data_format(d, x), **chosen)


pooling(2)
pooling(3)
resizing("nearest", 4)
resizing("bilinear", 4)
resizing("bicubic", 4)
resizing("trilinear", 5)


@recipe("pad3d", "image")
def pad3d(d: Draw) -> Tensor:
    x = d.tensor(ranks=(3, 4, 4, 5), least=2)
    chosen = options(d, mode=("constant", "reflect", "replicate", "circular"), value=(0.0, 1.5))
    widest = min(extents(d, x)) - 1 if d.corners else 1
    widths = [d.between(0, widest) for _ in range(2 * (x.rank - 2))]
    return d.call(F + "pad", x, widths, data_format=data_format(d, x), **chosen)


@recipe("channel_shuffle", "image")
def channel_shuffle(d: Draw) -> Tensor:
    x = d.tensor(ranks=(4,), least=1)
    return d.call(F + "channel_shuffle", x, d.pick(*divisors(channels(d, x))), data_format(d, x))


@recipe("pixel_shuffle", "image")
def pixel_shuffle(d: Draw) -> Tensor:
    x = d.tensor(ranks=(4,), least=1)
    if channels(d, x) % 4:
        x = d.call("concat", [x] * 4, -1 if d.traits.channels_last else 1)
    return d.call(F + "pixel_shuffle", x, 2, data_format(d, x))


@recipe("unfold", "image")
def unfold(d: Draw) -> Tensor:
    x = d.tensor(ranks=(4,), least=2)
    window = [d.between(1, 2), 2]
    chosen = options(d, strides=(1, 2), paddings=(0, 1, *d.in_corners([0, 1, 2, 1])))
    chosen |= options(d, dilations=(1, 2)) if d.corners else {}
    return d.call(F + "unfold", x, window, **chosen)
