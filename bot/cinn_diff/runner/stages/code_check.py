"""Has the head and the base compile the same programs, to see what a change did to the compiled code."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ...core.code.diff import Compiled, ProgramDiff, shown, unified_diff
from ...core.graphs.cut import Piece
from ...core.judge.runs import Failure
from ...core.pipelines import Pipeline
from ...core.search.locate import Located
from ...wire.requests import Compile, DigestPaddle
from ..artifacts.base_cache import BaseCache
from ..planning.tasks import Task
from ..processes.worker_client import Deadlines
from ..processes.worker_pool import WorkerPool
from .call_check import CallCheck
from .model_check import identify
from .row_check import RowCheck

# Where the two Paddles trace a graph differently, it stands for its slice if it has at most this many nodes.
MOST_NODES = 48

# Compiles the programs that have these labels, as far as it can. It is told whether this is the second time.
Compiler = Callable[[Sequence[str], bool], Mapping[str, Compiled]]


def compiled(check: CallCheck, piece: Piece, pipeline: Pipeline, run: bool = True) -> Compiled | Failure:
    """A program that fails gives that as its result, or as its code. Other trouble is a Failure."""
    runner, folder = check.runner, check.runner.pool.new_folder()
    pipeline = _giving_code(pipeline)
    workload = runner.workload(piece, pipeline, folder)
    if isinstance(workload, Failure):
        return workload
    answer = runner.ask("candidate", pipeline, Compile(workload, run))
    shutil.rmtree(folder)
    if not (isinstance(answer, Failure) and (answer.blames_pipeline or answer.kind == "memory")):
        return answer
    # A death in the compiler would only cost another process.
    has_code = run and not (answer.is_expensive and "while compiling" in answer.message)
    unrun = (
        compiled(check, piece, pipeline, run=False)
        if has_code
        else Compiled(f"It fails: {answer.signature}", "")
    )
    return unrun if isinstance(unrun, Failure) else replace(unrun, results=answer.signature, failed=True)


def _giving_code(pipeline: Pipeline) -> Pipeline:
    """One that makes kernels must be told to write them down. Any other serves as it is, with its builds."""
    return replace(pipeline, keeps_code=bool(pipeline.kind.dump_env))


def compare_programs(
    programs: Mapping[str, tuple[str, ...]],
    pipeline: str,
    head: Compiler,
    base: Compiler,
    cache: BaseCache | None,
) -> list[ProgramDiff]:
    """`programs` gives the ops of each label. Empty unless the base runs some of them."""
    before = cache.read() if cache else {}
    if missing := [label for label in programs if label not in before]:
        before |= base(missing, False)
    if all(before[label].failed for label in programs if label in before):
        return []
    after = head([label for label in programs if label in before], False)
    differing = [label for label in after if after[label] != before[label]]
    again = [compiler(differing, True) if differing else {} for compiler in (base, head)]
    if cache and (missing or any(before[label] != it for label, it in again[0].items())):
        cache.write({**before, **again[0]})
    diffs = []
    for label, first in after.items():
        old, new = ([it[label]] if label in it else [] for it in again)
        # What was kept may be stale, and the base itself has just said that nothing changed.
        olds = old if old == [first] == new else [before[label], *old]
        if label not in differing or (old and new):
            ops = programs[label]
            diffs.append(ProgramDiff(label, pipeline, ops, olds, [first, *new], cases=1 if ops else 0))
    return diffs


def model_cache(task: Task, pool: WorkerPool, content: object) -> BaseCache | None:
    """`content` stands for what the model's keys do not show: its files, or its cases."""
    keys = task.model.model_dump_json(exclude={"known_failure", "skip"})
    return base_cache(task, pool, task.rows, keys, content)


def base_cache(task: Task, pool: WorkerPool, *more: object) -> BaseCache | None:
    """None for a base that does not say which build it is."""
    paddle = _build_of(pool, task.setup.device, task.candidate)
    if not (paddle and (environment := identify(task, pool))):
        return None
    variables = pool.environment(task.candidate).items()
    flags = sorted(it for it in variables if it[0].startswith("FLAGS_") and str(pool.scratch) not in it[1])
    return BaseCache(
        paddle, environment.device_name, task.candidate, flags, task.model.mode, task.model.seed, *more
    )


@lru_cache(maxsize=8)
def _build_of(pool: WorkerPool, device: str, pipeline: Pipeline) -> tuple[bytes, bytes] | None:
    answer = pool.ask("candidate", pipeline, device, DigestPaddle(), Deadlines())
    # The interpreter may be a script that sets Paddle up.
    with Path(pool.python).open("rb") as file:
        return None if isinstance(answer, Failure) else (answer, file.read(1 << 16))


def compare_rows(
    task: Task, head: Sequence[RowCheck], base: Callable[[], Sequence[RowCheck]], cache: BaseCache | None
) -> list[ProgramDiff]:
    """The base captures the model only if it must compile it."""

    def compiler(rows: Callable[[], Sequence[RowCheck]]) -> Compiler:
        def compile_rows(names: Sequence[str], again: bool) -> dict[str, Compiled]:
            chosen = [row for row in rows() if row.evidence.spec.name in names and row.captured]
            if again and chosen:
                chosen[0].captured[0].runner.pool.worker(
                    "candidate", _giving_code(task.candidate), task.setup.device
                ).close()
            found = ((row.evidence.spec.name, _compiled_row(row, task.candidate)) for row in chosen)
            return {name: it for name, it in found if it}

        return compile_rows

    names = {row.evidence.spec.name: () for row in head}
    return compare_programs(names, task.candidate.name, compiler(lambda: head), compiler(base), cache)


def _compiled_row(row: RowCheck, pipeline: Pipeline) -> Compiled | None:
    parts: list[Compiled] = []
    for check in {check.call.folder: check for check in reversed(row.captured)}.values():
        if check.graph.draws:
            check.runner.record_draws()
        if isinstance(part := compiled(check, check.cutter.whole(), pipeline), Failure):
            return None
        parts.insert(0, part)
    code, results = "\n".join(it.code for it in parts), " ".join(it.results for it in parts)
    return Compiled(code, results, any(it.failed for it in parts))


def slice_diff(row: RowCheck, located: Located) -> list[str] | None:
    """How the code of a fault's slice differs from the base's. None where that cannot be told."""
    check = row.found_by(located)
    twin = next(
        (it for it in (row.base.captured if row.base else ()) if it.call.order == check.call.order), None
    )
    if not (twin and located.nodes) or located.fault.symptom == "timeout":
        return None
    is_alike = [(op.name, op.inputs) for op in check.graph.ops] == [
        (op.name, op.inputs) for op in twin.graph.ops
    ]
    if not is_alike and len(check.cutter.nodes) > MOST_NODES:
        return None
    old, new = (
        compiled(
            it, it.cutter.cut(located.nodes) if is_alike else it.cutter.whole(), it.task.candidate, run=False
        )
        for it in (twin, check)
    )
    return (
        None
        if isinstance(old, Failure) or isinstance(new, Failure)
        else shown(unified_diff(old.code, new.code))
    )
