"""Makes the process that imports it segfault on the tenth run of a program."""

import ctypes
import itertools

from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

original, runs = PartialProgramLayer.__call__, itertools.count(1)


def run(self, *args, **kwargs):
    if next(runs) >= 10:
        ctypes.string_at(0)
    return original(self, *args, **kwargs)


PartialProgramLayer.__call__ = run
