"""Measures how near a process is to its `ulimit -v`.

At that limit, Paddle's executor hangs and does not fail.
"""

from __future__ import annotations

import math
import resource
from pathlib import Path


def address_space_left(pid: int) -> float:
    """Return the bytes of address space that the process can still use, or infinity if it has no limit."""
    limit = resource.prlimit(pid, resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    return limit - int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
