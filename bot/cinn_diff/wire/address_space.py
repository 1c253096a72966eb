"""How near a process is to its `ulimit -v`. There, Paddle's executor hangs rather than fail."""

from __future__ import annotations

import math
import resource
from pathlib import Path


def address_space_left(pid: int) -> float:
    """In bytes. Infinite without a limit."""
    limit = resource.prlimit(pid, resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    return limit - int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
