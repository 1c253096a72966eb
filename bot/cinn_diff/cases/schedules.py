"""The table of CINN's schedules. A *regime* is a range of sizes for which it tiles a kernel in one way.

It is drawn from paddle/cinn/ir/group_schedule of January 2025: config/group_tile_config.cc and
tactic/tile_broadcast_tactic.cc. It also has the ranges that a later version of the first file adds for
unknown sizes. Each regime has sizes at its ends, with and without a *tail*, which is what is left over after
the last whole tile. The first two have one. A case's label holds the place of its size, so add new sizes at
the end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .case import Shape

# `rows` reduces the innermost axis, and `columns` the outer one.
Work = Literal["rows", "columns", "elementwise", "broadcast"]
# What each of a work's sizes counts.
KEPT = "kept elements"
REDUCED = "reduced elements"
MEASURES: dict[Work, tuple[str, ...]] = {
    "rows": (KEPT, REDUCED),
    "columns": (KEPT, REDUCED),
    "elementwise": ("elements",),
    "broadcast": ("samples", "channels", "elements in a channel"),
}
# The count of an A100. It is used where there is no GPU.
USUAL_MULTIPROCESSORS = 108


@dataclass(frozen=True)
class Regime:
    name: str
    work: Work
    # Gives the sizes to test, from the GPU's number of multiprocessors.
    sizes: Callable[[int], Sequence[Shape]]
    # The positions, in each shape of `sizes`, of the sizes that the compiler does not know.
    unknown: tuple[int, ...] = ()
    # The regime needs tens of gigabytes, so `all` leaves it out.
    opt_in: bool = False


def _half(sm: int) -> int:
    """Return the most blocks of results for which several blocks still share the work on one result."""
    return max(1, sm // 2)


def _grid_from(sm: int, blocks: int, threads: int) -> int:
    """Return the count of reduced elements past which a build for an unknown count uses several blocks."""
    return (1 << max(1, (sm // blocks).bit_length() - 1)) * 4 * threads


def _unknown_rows(sm: int) -> int:
    return _grid_from(sm, 4, 1024)


def _unknown_columns(sm: int) -> int:
    return _grid_from(sm, 2, 16)


_TABLE = (
    # One warp reduces each row, and a block takes up to 8 rows.
    Regime(
        "warp-reduce",
        "rows",
        lambda sm: [(9, 255), (1153, 257), (2, 256), (8, 32), (17, 33), (64 * sm - 8, 32)],
    ),
    # Like warp-reduce, but each warp takes 2 or 4 short rows, one after another.
    Regime(
        "warp-reduce-loop",
        "rows",
        lambda sm: [(64 * sm - 7, 31), (96 * sm + 1, 7), (64 * sm, 32), (128 * sm, 32)],
    ),
    # One block reduces each row, with a thread for each element.
    Regime(
        "block-reduce", "rows", lambda sm: [(2, 257), (3, 1023), (1152, 257), (3, 1024), (1, 33), (1, 256)]
    ),
    # Like block-reduce, but each of the block's 1,024 threads loops.
    Regime(
        "block-reduce-loop",
        "rows",
        lambda sm: [(3, 1025), (2, 2049), (2, 2048), (2, 32768), (_half(sm) + 1, 32769)],
    ),
    # Several blocks share each row.
    Regime(
        "grid-reduce",
        "rows",
        lambda sm: [(3, 32769), (8, 131073), (2, 65536), (1, 32769), (_half(sm), 32769)],
    ),
    # Each thread reduces a column alone.
    Regime("thread-reduce", "columns", lambda sm: [(257, 15), (33, 2), (32, 16), (256, 16)]),
    # 16 threads reduce each column. For the last size, later builds halve the blocks to fill the GPU.
    Regime(
        "column-reduce",
        "columns",
        lambda sm: [(33, 17), (65, 511), (32, 512), (32 * _half(sm) + 1, 513), (24 * sm, 1025)],
    ),
    # Several blocks share each 32 columns.
    Regime(
        "column-grid-reduce",
        "columns",
        lambda sm: [(33, 513), (250, 2049), (32, 1024), (32 * _half(sm), 513)],
    ),
    # Each thread takes 1, 2 or 4 elements.
    Regime("elementwise-1", "elementwise", lambda sm: [(255,), (1025,), (256,), (2048 * sm - 256,)]),
    Regime(
        "elementwise-2",
        "elementwise",
        lambda sm: [(2048 * sm - 255,), (2048 * sm + 3,), (2048 * sm,), (3072 * sm - 256,)],
    ),
    Regime(
        "elementwise-4",
        "elementwise",
        lambda sm: [(3072 * sm - 255,), (4096 * sm + 3,), (3072 * sm,), (4096 * sm,)],
    ),
    # [1, C, 1] to [N, C, HW]. There are three layouts where HW is a multiple of 32.
    Regime("broadcast-plain", "broadcast", lambda sm: [(5, 3, 33), (2, 3, 2049), (4, 2, 255)]),
    Regime("broadcast-small", "broadcast", lambda sm: [(5, 3, 256), (3, 2, 32), (8, 3, 256)]),
    Regime("broadcast-medium", "broadcast", lambda sm: [(2, 3, 288), (3, 2, 2016), (2, 3, 2048)]),
    Regime("broadcast-large", "broadcast", lambda sm: [(2, 3, 2080), (3, 2, 4128), (2, 3, 4096)]),
    # A build for an unknown size holds a kernel for each range, and chooses at run time. Its ranges have the
    # same known sizes here, so that one build runs in all of them. Up to 2024, a range also ended at 256.
    Regime("unknown-row-short", "rows", lambda sm: [(4, 257), (4, 2047), (4, 2048), (4, 256), (4, 1)], (1,)),
    Regime(
        "unknown-row-long",
        "rows",
        lambda sm: [(4, 2049), (4, _unknown_rows(sm) - 1), (4, _unknown_rows(sm))],
        (1,),
    ),
    Regime(
        "unknown-row-grid",
        "rows",
        lambda sm: [(4, _unknown_rows(sm) + 1), (4, _unknown_rows(sm) + 1023), (4, 2 * _unknown_rows(sm))],
        (1,),
    ),
    Regime(
        "unknown-column",
        "columns",
        lambda sm: [(33, 17), (33, _unknown_columns(sm) - 1), (33, _unknown_columns(sm)), (33, 1)],
        (1,),
    ),
    Regime(
        "unknown-column-grid",
        "columns",
        lambda sm: [
            (33, _unknown_columns(sm) + 1),
            (33, _unknown_columns(sm) + 15),
            (33, 2 * _unknown_columns(sm)),
        ],
        (1,),
    ),
    Regime("unknown-elementwise-small", "elementwise", lambda sm: [(1023,), (33,), (512,), (1,)], (0,)),
    Regime(
        "unknown-elementwise-medium",
        "elementwise",
        lambda sm: [(2**20 - 1,), (4097,), (1024,), (8192,)],
        (0,),
    ),
    Regime(
        "unknown-elementwise-large", "elementwise", lambda sm: [(2**20 + 1,), (2**20 + 4095,), (2**20,)], (0,)
    ),
    # With the number of rows unknown, the layout follows the length of a row.
    Regime("unknown-kept-warp", "rows", lambda sm: [(9, 255), (1025, 3), (8, 256), (1, 32)], (0,)),
    Regime("unknown-kept-block", "rows", lambda sm: [(3, 257), (5, 2047), (4, 2048)], (0,)),
    Regime("unknown-kept-long", "rows", lambda sm: [(3, 2049), (5, 4097), (1, 4096)], (0,)),
    # With both unknown, later builds change the layout after 256 and after 2,048 elements in a row.
    Regime("unknown-both", "rows", lambda sm: [(3, 1025), (5, 1023), (2, 1024), (1, 1), (1025, 2)], (0, 1)),
    Regime("unknown-both-long", "rows", lambda sm: [(3, 2049), (5, 4097), (1, 4096)], (0, 1)),
    # With the number of columns unknown, a thread reduces a short column alone, and 16 share a longer one.
    Regime("unknown-kept-thread", "columns", lambda sm: [(257, 15), (33, 2), (256, 16), (1, 16)], (0,)),
    Regime("unknown-kept-column", "columns", lambda sm: [(33, 17), (65, 511), (32, 512), (1, 32)], (0,)),
    Regime("unknown-both-column", "columns", lambda sm: [(33, 17), (65, 511), (32, 16), (1, 1)], (0, 1)),
    # Past 2**31 elements, where an index no longer fits in 32 bits.
    Regime("wide-index", "rows", lambda sm: [(65537, 32769)], opt_in=True),
)
REGIMES = {regime.name: regime for regime in _TABLE}
USUAL_REGIMES = [regime.name for regime in _TABLE if not regime.opt_in]
