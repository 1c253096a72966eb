"""The regime that CINN chooses for a kernel. It follows group_tile_config.cc, and not the product's table."""

import math

SM, UNBOUNDED = 108, 2**31 - 1


def ceil_div(above, below):
    return -(-above // below)


def floor_pow2(number):
    return 1 << (max(number, 1).bit_length() - 1)


def known_regime(kept, reduced, innermost, sm=SM):
    if not innermost:
        if reduced <= 16:
            return "thread-reduce"
        blocks = min(sm // ceil_div(kept, 32), ceil_div(ceil_div(reduced, 16), 32))
        return "column-grid-reduce" if blocks > 1 else "column-reduce"
    warps = ceil_div(reduced, 32)
    if (warps <= 8 and kept > 1) or kept > warps * 128:
        return "warp-reduce-loop" if warps == 1 and ceil_div(kept, 8) // (4 * sm) > 1 else "warp-reduce"
    loops = ceil_div(reduced, 32 * min(warps, 32))
    if min(sm // kept, ceil_div(loops, 32)) > 1:
        return "grid-reduce"
    return "block-reduce-loop" if loops > 1 else "block-reduce"


def reduce_ranges(kept, reduced, innermost, sm=SM):
    """For each regime of the build, the range of reduced elements in which it runs. -1 is unknown."""
    if kept < 0 and reduced < 0:
        rows = {"unknown-both": (1, 2048), "unknown-both-long": (2049, UNBOUNDED)}
        return rows if innermost else {"unknown-both-column": (1, UNBOUNDED)}
    if kept < 0 and innermost:
        name = "warp" if reduced <= 256 else "block" if reduced <= 2048 else "long"
        return {f"unknown-kept-{name}": (1, UNBOUNDED)}
    if kept < 0:
        return {"unknown-kept-thread" if reduced <= 16 else "unknown-kept-column": (1, UNBOUNDED)}
    if reduced > 0:
        return {known_regime(kept, reduced, innermost, sm): (1, UNBOUNDED)}
    if innermost:
        end = floor_pow2(sm // kept) * 4096
        return {
            "unknown-row-short": (1, 2048),
            "unknown-row-long": (2049, end),
            "unknown-row-grid": (end + 1, UNBOUNDED),
        }
    end = floor_pow2(sm // ceil_div(kept, 32)) * 64
    return {"unknown-column": (1, end), "unknown-column-grid": (end + 1, UNBOUNDED)}


def elementwise_ranges(shape, sm=SM):
    if -1 in shape:
        ends = {"small": (1, 1023), "medium": (1024, 2**20 - 1), "large": (2**20, UNBOUNDED)}
        return {f"unknown-elementwise-{name}": ends_of_regime for name, ends_of_regime in ends.items()}
    if len(shape) == 3:
        low = shape[2]
        name = "plain" if low % 32 else "small" if low <= 256 else "medium" if low <= 2048 else "large"
        return {f"broadcast-{name}": (1, UNBOUNDED)}
    per_thread = ceil_div(math.prod(shape), 256) // (4 * sm)
    return {f"elementwise-{1 if per_thread < 2 else 2 if per_thread == 2 else 4}": (1, UNBOUNDED)}
