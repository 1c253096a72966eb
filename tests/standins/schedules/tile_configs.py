"""The tile configuration that a later CINN than that of `arithmetic.py` gives a kernel, by name.

It leaves out vectorised kernels. S is the number of elements kept, and R the number reduced.
"""

import math

from tests.standins.schedules.arithmetic import ceil_div, floor_pow2

EVERY_CONFIG = {
    *("rows, warp", "rows, warp, loop", "rows, block", "rows, grid", "rows, grid of split blocks"),
    *("columns, thread", "columns, block", "columns, grid", "columns, grid of split blocks"),
    *("elementwise, 1", "elementwise, 2", "elementwise, 4"),
    *("rows, R unknown, short", "rows, R unknown, long", "rows, R unknown, grid"),
    *("columns, R unknown, block", "columns, R unknown, grid"),
    *("rows, S unknown, short", "rows, S unknown, medium", "rows, S unknown, long"),
    *("elementwise, S unknown, small", "elementwise, S unknown, large"),
    *("columns, S unknown, thread", "columns, S unknown, block"),
    *("rows, both unknown, short", "rows, both unknown, medium", "rows, both unknown, long"),
    "columns, both unknown",
}


def tile_config(work, kept, reduced, unknown, sm):
    """Name the configuration that runs at these sizes. `unknown` holds 0 for S and 1 for R."""
    if not unknown:
        return f"{work}, {with_known_sizes(work, kept, reduced, sm)}"
    length = "short" if reduced <= 256 else "medium" if reduced <= 2048 else "long"
    if unknown == (0, 1):
        return f"rows, both unknown, {length}" if work == "rows" else "columns, both unknown"
    if unknown == (0,):
        layouts = {
            "rows": length,
            "columns": "thread" if reduced <= 16 else "block",
            "elementwise": "small" if kept < 1024 else "large",
        }
        return f"{work}, S unknown, {layouts[work]}"
    blocks = floor_pow2(sm // (kept if work == "rows" else ceil_div(kept, 32)))
    if blocks > 1 and reduced > blocks * 4 * (1024 if work == "rows" else 16):
        return f"{work}, R unknown, grid"
    return f"{work}, R unknown, {'block' if work == 'columns' else 'short' if reduced <= 2048 else 'long'}"


def with_known_sizes(work, kept, reduced, sm):
    warps = ceil_div(reduced, 32)
    if work == "elementwise":
        per_thread = ceil_div(kept, 256) // (4 * sm)
        return 1 if per_thread < 2 else 2 if per_thread == 2 else 4
    if work == "columns":
        return "thread" if reduced <= 16 else block_or_grid(ceil_div(kept, 32), reduced, 32, 16, sm)
    if (warps <= 8 and kept > 1) or kept > warps * 128:
        return "warp, loop" if warps == 1 and ceil_div(kept, 8) // (4 * sm) > 1 else "warp"
    return block_or_grid(kept, reduced, 1, 32 * min(warps, 32), sm)


def block_or_grid(kept_blocks, reduced, kept_threads, reducing_threads, sm):
    """CINN tries whole, half and quarter blocks, and takes the first that fills the GPU best."""
    options = []
    for split in (1, 2, 4):
        threads = reducing_threads // split
        available = sm * (1024 // (kept_threads * threads))
        loops = ceil_div(reduced, threads)
        blocks = max(1, min(available // kept_blocks, sm, math.isqrt((loops + 1) // 2), ceil_div(loops, 32)))
        name = "block" if blocks == 1 else "grid" if split == 1 else "grid of split blocks"
        options.append((kept_blocks * blocks / available, name))
    return max(options, key=lambda option: option[0])[1]
