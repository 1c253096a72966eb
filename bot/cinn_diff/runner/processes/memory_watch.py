"""Decides when a command uses too much memory.

The keeper loads this file, so it imports no cinn-diff code.
"""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Collection, Iterator
from pathlib import Path

MEMORY_VARIABLE = "CINN_DIFF_MEMORY_GB"
GIGABYTE = 1 << 30
# With no limit given, this share of the memory is kept free for the rest of the machine.
RESERVED_SHARE = 0.1
# For each version of cgroups: its folder, its limit, its usage, and the part of that which can be reclaimed.
CGROUP_FILES = (
    ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class MemoryWatch:
    """Detects when processes exceed their memory limit or, with no limit, use the machine's reserve."""

    def __init__(self, limit: int | None, root: Path = Path("/")) -> None:
        self._limit = limit
        self._root = root
        self._last = 0

    def excess(self, pids: Collection[int]) -> int | None:
        """Return the bytes that the processes hold, if that is too much."""
        held = sum(map(resident_bytes, pids))
        has_grown = held > self._last
        self._last = held
        if not has_grown:
            return None
        limit = self._limit or min((size * RESERVED_SHARE for size in self._nearly_full()), default=held)
        if held <= limit:
            return None
        # Forked processes share pages, which the quick sum has counted for each of them.
        held = sum(map(_proportional_bytes, pids))
        return held if held > limit else None

    def _nearly_full(self) -> Iterator[int]:
        """Yield the memory size of the machine and of each enclosing cgroup, if it is nearly full."""
        machine = _numbers(self._root / "proc/meminfo")
        spaces = [(machine["MemTotal"] << 10, machine["MemAvailable"] << 10), *self._cgroups()]
        return (size for size, free in spaces if free < size * RESERVED_SHARE)

    def _cgroups(self) -> Iterator[tuple[int, int]]:
        """Yield the memory limit and the free bytes of each enclosing cgroup that has a limit."""
        lines = (self._root / "proc/self/cgroup").read_text().splitlines()
        own = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
        for group in own | {parent for path in own for parent in path.parents}:
            for top, limit, usage, reclaimable in CGROUP_FILES:
                folder = self._root / top / group
                # A cgroup with no limit has no such file, or the word "max" in it.
                with contextlib.suppress(OSError, ValueError):
                    size = int((folder / limit).read_text())
                    used = int((folder / usage).read_text()) - _numbers(folder / "memory.stat")[reclaimable]
                    yield size, size - used


def describe_excess(held: int, limit: int | None) -> str:
    """Return the end of a sentence that says how much memory a stopped process used, and what to do."""
    took = f"ran out of memory: it was stopped at {held / GIGABYTE:.1f} GB"
    fix = "Look for an allocation that never ends, use smaller inputs"
    if limit:
        return f"{took}, over its limit. {fix}, or raise {MEMORY_VARIABLE}."
    return f"{took}, when the machine had little left. {fix}, or use a runner with more memory."


def _numbers(file: Path) -> dict[str, int]:
    """Parse a file of `name number` lines, such as /proc/meminfo."""
    rows = (line.split() for line in file.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1].isdigit()}


def resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
    return 0


def _proportional_bytes(pid: int) -> int:
    """Return the process's share of the pages that no file backs, since the kernel can drop the others."""
    with contextlib.suppress(OSError):
        sizes = _numbers(Path(f"/proc/{pid}/smaps_rollup"))
        return (sizes.get("Pss", 0) - sizes.get("Pss_File", 0)) << 10
    return resident_bytes(pid)
