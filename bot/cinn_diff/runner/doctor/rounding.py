"""Measures how the candidate rounds in half precision, against the limits that the verdict allows.

The limits were chosen on emulated kernels. `doctor --full` shows whether they hold for CINN on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ...core.arrays import HALF_PRECISION
from ...core.compare.half import PRECISION_LIMIT, SUM_LIMIT, precision_ratio
from ..processes.worker_pool import WorkerPool
from ..stages.capture import capture
from ..stages.replay import Replay
from ..suites.single_model import single_task
from .self_test import Observation

HALF_NET = """import paddle

class Net(paddle.nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.half_type = dtype

    def forward(self, x):
        h = x.astype(self.half_type)
        chain = paddle.exp(h * h * -0.3) * (h + 0.7)
        round_trip = (x * 1.1).astype(self.half_type).astype("float32") * x
        return chain, round_trip, h.sum(1)

def build(dtype):
    return Net(dtype), [paddle.randn([64, 4096]) + 0.3]
"""
# For each output of that model: what the output tests, and the limit of its error.
OUTPUTS = (("fused ops", PRECISION_LIMIT), ("a round trip of casts", PRECISION_LIMIT), ("a sum", SUM_LIMIT))


def check_rounding(pool: WorkerPool, candidate: str, on_gpu: bool) -> Iterator[Observation]:
    """Yield an observation on the candidate's rounding for each half-precision type."""
    file = pool.new_folder() / "half_net.py"
    file.write_text(HALF_NET)
    for dtype in HALF_PRECISION:
        subject = f"Rounding in {dtype}"
        keys = {"name": "doctor", "candidate": candidate, "file": str(file), "options": {"dtype": dtype}}
        with capture(single_task("doctor", keys, Path.cwd()), pool) as (row,):
            failure = row.result.failure or row.replays[0].prober.whole.baseline().failure
            if not failure:
                yield _measure(subject, row.replays[0], dtype)
            elif on_gpu:
                yield Observation(subject, False, f"the baseline cannot run: {failure.message}")
            else:
                yield Observation(subject, None, "it needs a GPU")


def _measure(subject: str, replay: Replay, dtype: str) -> Observation:
    """Check each output's error against float32, as a multiple of the baseline's error."""
    baseline = replay.prober.whole.baseline()
    candidate = replay.prober.whole.candidate()
    reference = replay.prober.noise_check.reference(replay.extractor.whole())
    if candidate.failure:
        return Observation(subject, False, f"the candidate cannot run: {candidate.failure.message}")
    if not reference:
        return Observation(subject, False, "the float32 reference cannot run")
    is_healthy = True
    figures = []
    for value, (what, limit) in zip(replay.graph.outputs, OUTPUTS, strict=True):
        name = replay.graph.name(value)
        ratio = precision_ratio(baseline.tensors[name], candidate.tensors[name], reference[name], dtype)
        is_healthy &= ratio <= limit
        figures.append(f"{ratio:.1f} times for {what} (limit {limit:g})")
    return Observation(
        subject, is_healthy, f"the error against float32, over the baseline's: {', '.join(figures)}"
    )
