"""Tries, on this machine, each thing that cinn-diff assumes of a CINN build and a GPU.

The CINN route was written from Paddle's source. `doctor --full` is how a runner shows that it holds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...core.compare.noise_check import UNBIASED_VARIANCE
from ...core.compare.runs import Failure
from ...core.pipelines import FRONTEND, PRIM, Pipeline
from ...core.results import ModelResult, Results
from ...core.search.blame import DENY_FLAG, FALLBACK, OPTIONAL_STAGES, accuracy_check
from ...wire.requests import MemoryInUse
from ..artifacts.fault_files import save_dumps
from ..planning.case_queue import BATCH
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool
from ..stages.code_diff import compiled
from ..stages.job import RunPlan
from ..stages.replay import Replay
from ..stages.run_task import Depth, run_task
from ..suites.single_model import SEARCH_SECONDS, single_task
from ..suites.suite import Suite
from .rounding import check_rounding
from .self_test import Observation, job_on

SMALL_NET = """import paddle
from paddle import nn

def build():
    layers = nn.Conv2D(3, 8, 3, bias_attr=False), nn.BatchNorm2D(8), nn.GELU(), nn.Softmax()
    return nn.Sequential(*layers), [paddle.randn([2, 3, 6, 6])]
"""
SAMPLE_OPS = ["add", "exp", "sigmoid", "transpose"]
REPEATS = 5
# What a worker's memory may grow by over those runs.
GROWTH_BYTES = 64 << 20


@dataclass
class _Machine:
    pool: WorkerPool
    candidate: str

    def task(self, **keys: Any) -> Task:
        """Return the task for a model with these config keys, under this candidate."""
        return single_task("doctor", {"name": "doctor", "candidate": self.candidate, **keys}, Path.cwd())

    def rows(self, **keys: Any) -> list[ModelResult]:
        """Run the model with these config keys, and return its rows."""
        with run_task(self.task(**keys), job_on(self.pool), Depth.CLASSIFY) as runs:
            return [run.result for run in runs]


def check_assumptions(pool: WorkerPool, candidate: str, on_gpu: bool) -> Iterator[Observation]:
    """Run small models under the candidate, and yield an observation for each assumption."""
    machine = _Machine(pool, candidate)
    file = pool.new_folder() / "small_net.py"
    file.write_text(SMALL_NET)
    kind = Pipeline(candidate).kind
    task = machine.task(file=str(file), mode="train" if kind.trains else "eval")
    with run_task(task, job_on(pool), Depth.CLASSIFY) as (run,):
        row = run.result
        yield Observation(
            "Compilation",
            bool(row.rewrites),
            f"{row.rewrites or 0} kernels or rewrites. {row.message or ''}".strip(),
        )
        estimate = (
            "; the sides use different estimates of the variance" if UNBIASED_VARIANCE in row.notes else ""
        )
        yield _passing("Batch norm", [row], f" in {row.mode} mode{estimate}")
        if row.verdict == "pass":
            replay = run.captured.replays[0]
            yield from (_repeatability(replay), _memory(replay), _dumps(replay), _compiled_code(replay))
            for subject, observe in _stage_probes(replay):
                yield observe() if kind.blame == "stages" else Observation(subject, None, "it needs CINN")
    yield _passing("Dynamic shapes", machine.rows(builtin="llama", dynamic=True, shapes=[[4, 32], [3, 7]]))
    if on_gpu and kind.trains:
        yield _passing("AMP", machine.rows(builtin="bert", mode="train", amp="O1"))
    else:
        yield Observation("AMP", None, "it needs a GPU, and a pipeline that trains")
    yield from check_rounding(pool, candidate, on_gpu)
    yield _sweep(machine)


def _passing(subject: str, rows: list[ModelResult], how: str = "") -> Observation:
    """Return an observation that is healthy only if every row passed."""
    for row in rows:
        if row.verdict != "pass":
            faults = ", ".join(fault.op or "an op" for fault in row.faults)
            return Observation(subject, False, f"{row.status}. {row.message or faults}")
    return Observation(subject, True, f"max abs error {max(row.max_abs_error or 0 for row in rows):.1e}{how}")


def _repeatability(replay: Replay) -> Observation:
    """Check that repeated runs of the candidate give the same bits."""
    runs = [replay.prober.run_candidate(replay.extractor.whole(), twice=True) for _ in range(REPEATS)]
    if failure := next((run.failure for run in runs if run.failure), None):
        return Observation("Repeatability", False, failure.message)
    varied = sorted({name for run in runs for name in run.varied})
    if varied:
        return Observation("Repeatability", False, f"these change from run to run: {', '.join(varied)}")
    return Observation("Repeatability", True, f"{REPEATS} pairs of runs gave the same bits")


def _memory(replay: Replay) -> Observation:
    """Check that the candidate's memory does not grow too much over repeated runs."""
    sizes = []
    for _ in range(REPEATS):
        replay.prober.run_candidate(replay.extractor.whole())
        if isinstance(size := replay.runner.ask("candidate", replay.task.candidate, MemoryInUse()), Failure):
            return Observation("Memory", False, size.message)
        sizes.append(size)
    detail = (
        f"the candidate held {sizes[0] >> 20} MiB after one run and {sizes[-1] >> 20} MiB after {REPEATS}"
    )
    return Observation("Memory", sizes[-1] - sizes[0] <= GROWTH_BYTES, detail)


def _dumps(replay: Replay) -> Observation:
    """Check that the compiler writes every dump file that its pipeline asks for."""
    candidate = replay.task.candidate
    folder = replay.runner.new_scratch()
    names = sorted(
        file.name for file in save_dumps(replay.runner, replay.extractor.whole(), candidate, None, folder)
    )
    promised = [Path(path).name for path in candidate.kind.dump_env.values() if Path(path).suffix]
    missing = [name for name in promised if name not in names]
    detail = f"missing: {', '.join(missing)}" if missing else ", ".join(names[:8]) or "none was written"
    return Observation("Dumps", bool(names) and not missing, detail)


def _compiled_code(replay: Replay) -> Observation:
    """Check that one Paddle makes the same code twice. Otherwise a diff with the base means nothing."""
    codes = []
    for _ in range(2):
        replay.runner.pool.close()
        if isinstance(
            made := compiled(replay, replay.extractor.whole(), replay.task.candidate, run=False), Failure
        ):
            return Observation("Compiled code", False, made.message)
        codes.append(made.code)
    if not all(codes) or codes[0].startswith("It fails"):
        return Observation("Compiled code", False, "no code could be read, so the code diff will be empty")
    if codes[0] != codes[1]:
        return Observation(
            "Compiled code", False, "two processes made different code, so changes are reported as unknown"
        )
    return Observation(
        "Compiled code", True, f"two processes made the same {len(codes[0].splitlines())} lines"
    )


def _stage_probes(replay: Replay) -> Iterator[tuple[str, Callable[[], Observation]]]:
    """Yield a check for each probe, which can blame a stage only if a healthy model passes under it."""
    prober = replay.prober
    subgraph = replay.extractor.whole()
    candidate = replay.task.candidate
    decomposing = replace(candidate, name=PRIM.name)

    def probe(subject: str, pipeline: Pipeline, fewer_kernels: bool = False) -> Observation:
        """Check that the model passes under a pipeline, with fewer kernels if that is required."""
        found = prober.probe_subgraph(subgraph, pipeline)
        if found.outcome != "good":
            reason = found.failure.message if found.failure else "its results differ"
            return Observation(subject, False, f"a healthy model does not pass under it: {reason}")
        usual = prober.run_candidate(subgraph, candidate).compile_stats.cinn_kernels
        now = prober.run_candidate(subgraph, pipeline).compile_stats.cinn_kernels
        return Observation(
            subject, now < usual or not fewer_kernels, f"it passes, with {now} of {usual} kernels"
        )

    def denying(subject: str) -> Observation:
        """Check that denying all the model's ops gives fewer kernels and correct results."""
        names = prober.run_candidate(subgraph, decomposing).compile_stats.switches
        return probe(subject, candidate.with_env({DENY_FLAG: ";".join(names)}), fewer_kernels=True)

    probes: dict[str, tuple[Pipeline, bool]] = {
        "decomposition": (decomposing, True),
        "the front end": (replace(candidate, name=FRONTEND.name), True),
        "fusion fallback": (candidate.with_env(FALLBACK), True),
        **{stage: (candidate.with_env(off), False) for stage, off in OPTIONAL_STAGES.items()},
        "accuracy check": (accuracy_check(prober), False),
    }
    for name, arguments in probes.items():
        yield f"Probe for {name}", partial(probe, f"Probe for {name}", *arguments)
    yield "Deny list", partial(denying, "Deny list")


def _sweep(machine: _Machine) -> Observation:
    """Run one pack of the sweep. A fault that the sweep finds is Paddle's, so this check still passes."""
    results = Results([])
    pool = machine.pool
    # The suite starts workers of its own.
    pool.close()
    plan = RunPlan(pool.new_folder(), pool.python, SearchBudget(SEARCH_SECONDS))
    Suite(
        [machine.task(ops=SAMPLE_OPS, cases_per_op=BATCH // len(SAMPLE_OPS))],
        plan,
        results,
        lambda _: None,
        lambda *_: None,
    ).run(1)
    (row,) = results.models
    faults = ", ".join(fault.op or "an op" for fault in row.faults) or "none"
    took = f"{BATCH} cases took {row.seconds:.0f} s, with {row.tensors} tensors; faults: {faults}"
    detail = row.message if row.verdict == "error" else took
    return Observation("Sweep", row.verdict != "error", str(detail))
