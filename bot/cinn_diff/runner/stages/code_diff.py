"""Has the head and the base compile the same programs, to see what a change did to the compiled code."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ...core.code.diff import FILE, Compiled, ProgramDiff, diff_text, shown, summary_of, unified_diff
from ...core.compare.runs import PROCESS_ENDED, Failure
from ...core.graphs.subgraphs import Subgraph
from ...core.pipelines import Pipeline
from ...core.results import BaseDiff
from ...core.search.locate import Located
from ...wire.requests import Compile, DigestPaddle
from ..artifacts.base_cache import BaseCache
from ..planning.file_digests import digest_of_files
from ..planning.read_digests import ReadDigester
from ..planning.tasks import Task
from ..processes.worker_client import Deadlines
from ..processes.worker_pool import WorkerPool
from .capture import CapturedRow, identify
from .job import Job
from .replay import Replay
from .validate import Checked

# If the two Paddles trace a graph differently, the whole graph is compared in place of the failing subgraph,
# provided that it has at most this many nodes.
MAX_NODES = 48

# Compiles as many as it can of the programs with these labels. The second argument is True for a repeat.
Compiler = Callable[[Sequence[str], bool], Mapping[str, Compiled]]


def compiled(replay: Replay, subgraph: Subgraph, pipeline: Pipeline, run: bool = True) -> Compiled | Failure:
    """Compile a subgraph, and return its code with a digest of its results.

    If the program crashes, hangs or runs out of memory, that failure takes the place of the results or of the
    code. Any other problem is returned as a Failure.
    """
    runner = replay.runner
    folder = runner.pool.new_folder()
    pipeline = _giving_code(pipeline)
    workload = runner.workload(subgraph, pipeline, folder)
    if isinstance(workload, Failure):
        return workload
    answer = runner.ask("candidate", pipeline, Compile(workload, run))
    shutil.rmtree(folder)
    if not (isinstance(answer, Failure) and (answer.blames_pipeline or answer.kind == "memory")):
        return answer
    # A crash or a timeout in the compiler would only happen again, and cost another process.
    has_code = run and not (answer.is_expensive and "compiling" in answer.message)
    unrun = (
        compiled(replay, subgraph, pipeline, run=False)
        if has_code
        else Compiled(_in_place_of_code(answer), "")
    )
    return unrun if isinstance(unrun, Failure) else replace(unrun, results=answer.signature, failed=True)


def _in_place_of_code(failure: Failure) -> str:
    """Return the text that a code diff shows for a program that could not be compiled."""
    cause = "the compiler's process dies" if failure.signature == PROCESS_ENDED else failure.signature
    return f"It fails: {cause}"


def _giving_code(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline with its kernel dumps switched on.

    A pipeline without such dumps is unchanged, so that its cached builds can be reused.
    """
    return replace(pipeline, keeps_code=bool(pipeline.kind.dump_env))


def compare_programs(
    programs: Mapping[str, tuple[str, ...]],
    pipeline: str,
    head: Compiler,
    base: Compiler,
    cache: BaseCache | None,
) -> list[ProgramDiff]:
    """Compile the programs on the base and the head, and return their diffs.

    `programs` gives the ops of each label. The result is empty if the base can run none of the programs.
    """
    before = (cache.read() if cache else None) or {}
    if missing := [label for label in programs if label not in before]:
        before |= base(missing, False)
    if all(before[label].failed for label in programs if label in before):
        # A timeout is a property of the program, and too expensive to find again on every run.
        if cache and missing and before and all(result.results == "timeout" for result in before.values()):
            cache.write(before)
        return []
    after = head([label for label in programs if label in before], False)
    differing = [label for label in after if after[label] != before[label]]
    again = [compiler(differing, True) if differing else {} for compiler in (base, head)]
    if cache and (missing or any(before[label] != result for label, result in again[0].items())):
        cache.write({**before, **again[0]})
    diffs = []
    for label, first in after.items():
        old, new = ([repeated[label]] if label in repeated else [] for repeated in again)
        # Ignore the cached result if the base now gives the same result as the head, since it may be stale.
        olds = old if old == [first] == new else [before[label], *old]
        if label not in differing or (old and new):
            ops = programs[label]
            diffs.append(ProgramDiff(label, pipeline, ops, olds, [first, *new], cases=1 if ops else 0))
    return diffs


def model_cache(task: Task, pool: WorkerPool, content: object) -> BaseCache | None:
    """Return the cache entry for a model's code on the base, or None if `content` is unknown.

    `content` identifies what the model's config keys do not: the files that it read, or its cases.
    """
    if content is None:
        return None
    left_out = {"known_failure", "skip", *(["options"] if task.program else [])}
    keys = task.model.model_dump_json(exclude=left_out)
    return base_cache(task, pool, task.rows, keys, content)


def base_cache(task: Task, pool: WorkerPool, *more: object) -> BaseCache | None:
    """Return the cache entry for the task on this base, or None if the base's build cannot be identified."""
    paddle = _build_of(pool, task.setup.device, task.candidate)
    if not (paddle and (environment := identify(task, pool))):
        return None
    variables = pool.environment(task.candidate).items()
    flags = sorted(
        variable
        for variable in variables
        if variable[0].startswith("FLAGS_") and str(pool.scratch) not in variable[1]
    )
    return BaseCache(
        paddle, environment.device_name, task.candidate, flags, task.model.mode, task.model.seed, *more
    )


@lru_cache(maxsize=8)
def _build_of(pool: WorkerPool, device: str, pipeline: Pipeline) -> tuple[bytes, bytes] | None:
    """Return Paddle's digest and the first bytes of its interpreter, or None on a failure."""
    answer = pool.ask("candidate", pipeline, device, DigestPaddle(), Deadlines())
    # The interpreter may be a script that sets Paddle up.
    with Path(pool.python).open("rb") as file:
        return None if isinstance(answer, Failure) else (answer, file.read(1 << 16))


def diff_row(
    row: CapturedRow, calls: Sequence[Checked], on_base: Callable[[str], CapturedRow | None], job: Job
) -> list[ProgramDiff]:
    """Return the code diffs of a model that the candidate ran to the end. Cases have their own code diff."""
    if not job.base_pool or row.task.program or not any(checked.comparison.tensors for checked in calls):
        return []
    reads = ReadDigester(row.task.root).digest(job.pool.reads()).content
    return diff_program(row, lambda: on_base(row.name), job, reads and (digest_of_files(row.task), reads))


def diff_program(
    head: CapturedRow, base: Callable[[], CapturedRow | None], job: Job, content: object
) -> list[ProgramDiff]:
    """Return the code diffs of one program. `content` has the same meaning as in `model_cache`.

    The base captures the program only if it must compile it.
    """
    task = head.task
    budget = job.plan.diff_budget
    if not (job.base_pool and budget.has_time()):
        return []

    def compiler(captured: Callable[[], CapturedRow | None]) -> Compiler:
        """Return a Compiler for the row that `captured` gives."""

        def compile_row(labels: Sequence[str], again: bool) -> dict[str, Compiled]:
            """Return the row's code by its name, or an empty dict. `again` uses a new worker."""
            if not (labels and (row := captured()) and row.calls):
                return {}
            if again:
                row.pool.worker("candidate", _giving_code(task.candidate), task.setup.device).close()
            result = _compiled_row(row, task.candidate)
            return {head.name: result} if result else {}

        return compile_row

    with budget.spending():
        cache = model_cache(task, job.base_pool, content)
        programs: dict[str, tuple[str, ...]] = {head.name: ()}
        return compare_programs(programs, task.candidate.name, compiler(lambda: head), compiler(base), cache)


def keep_diffs(diffs: Sequence[ProgramDiff], folder: Path) -> BaseDiff | None:
    """Append the diffs to the folder's diff file, and return their summary.

    A full disk loses only the file.
    """
    if text := diff_text(diffs):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / FILE).open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)
    return summary_of(diffs) if diffs else None


def _compiled_row(row: CapturedRow, pipeline: Pipeline) -> Compiled | None:
    """Compile each graph of a row and join the results, or return None if a graph gives none."""
    parts: list[Compiled] = []
    for replay in {replay.call.folder: replay for replay in reversed(row.replays)}.values():
        if isinstance(part := compiled(replay, replay.extractor.whole(), pipeline), Failure):
            return None
        parts.insert(0, part)
    code = "\n".join(part.code for part in parts)
    return Compiled(code, " ".join(part.results for part in parts), any(part.failed for part in parts))


def subgraph_diff(checked: Checked, located: Located, on_base: Sequence[Checked]) -> list[str] | None:
    """Return how the code of a failing subgraph differs from the base's, or None if it cannot be compared."""
    head = checked.replay
    base = next((other.replay for other in on_base if other.replay.call.order == head.call.order), None)
    if not (base and located.nodes) or located.fault.symptom == "timeout":
        return None
    head_ops, base_ops = ([(op.name, op.inputs) for op in replay.graph.ops] for replay in (head, base))
    if head_ops != base_ops and len(head.extractor.nodes) > MAX_NODES:
        return None
    codes = []
    for replay in (base, head):
        subgraph = replay.extractor.cut(located.nodes) if head_ops == base_ops else replay.extractor.whole()
        if isinstance(result := compiled(replay, subgraph, replay.task.candidate, run=False), Failure):
            return None
        codes.append(result.code)
    return shown(unified_diff(*codes))
