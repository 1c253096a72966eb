"""For --failed and --resume: reuses rows of the *earlier run*, whose results are in --out.

A results file describes one Paddle build and one config, so both must be unchanged. Only the known failures
and `skip` may differ, and then no row that they could affect is kept. A row is also kept only if every file
and variable that it read is known and unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from ...core.compare.runs import Failure
from ...core.errors import CannotJudge
from ...core.results import Environment, Fault, ModelResult, Results
from ...core.rows.coverage import changed_ops_of
from ...wire.requests import Identify
from ..artifacts.output_folder import row_folder
from ..planning.read_digests import ReadDigester
from ..planning.reads_file import load_reads
from ..planning.tasks import Task, rows_by_task
from ..processes.worker_pool import open_pool

Again = Literal["failed", "resume"]
IS_DUE: dict[Again, Callable[[ModelResult], bool]] = {
    "failed": lambda row: row.verdict != "pass",
    "resume": lambda row: (
        row.status == "missing" or bool(row.cases and row.cases.finished < row.cases.planned)
    ),
}


def require_same_run(
    earlier: Results,
    planned: Results,
    tasks: Sequence[Task],
    changed_ops: Sequence[str] | None,
    pythons: tuple[str, str | None],
) -> None:
    """Raise CannotJudge unless the earlier run had the same config, options, change and Paddle builds.

    `pythons` are the interpreters of the Paddle under test and of the base's Paddle.
    """
    sames = {
        "config": planned.measuring_digest in (earlier.measuring_digest, earlier.config_digest),
        "set of options": all(
            getattr(earlier, key) == getattr(planned, key) for key in ("overrides", "shard", "origin")
        ),
        "change": sorted(changed_ops_of(earlier) or ()) == sorted(changed_ops or ()),
    }
    recorded = (earlier.environment, earlier.base_environment)
    for what, python, before in zip(("Paddle", "base Paddle"), pythons, recorded, strict=True):
        if before and before.paddle and tasks and all(sames.values()):
            sames[f"build of {what}"] = bool(python and _is_same_build(before, _identify(python, tasks[0])))
    for what, same in sames.items():
        if not same:
            raise CannotJudge(
                f"The results in --out come from another {what}, so none of their rows can be kept. "
                "Run without --failed and --resume, or choose rows with --models and another --out."
            )


def rows_to_keep(
    earlier: Results, planned: Results, tasks: Sequence[Task], again: Again, out: Path, digester: ReadDigester
) -> dict[str, ModelResult]:
    """Return the earlier rows that need not run again, by name.

    All sizes of a model are captured together, so if one size must run again, they all do.
    """
    same_config = earlier.config_digest == planned.config_digest

    def may_keep(row: ModelResult, task: Task) -> bool:
        """Return whether an earlier row's result lets this run reuse the row."""
        if row.status == "skipped":
            # A test may skip itself. Any other row was skipped by a config that has changed since.
            return same_config and task.test_prefix is not None
        depends_on_known_failures = bool(row.faults or row.fixed_known_failures or row.cases)
        return (same_config or not depends_on_known_failures) and not IS_DUE[again](row)

    kept: dict[str, ModelResult] = {}
    stale: set[str] = set()
    for task, rows in rows_by_task(tasks, earlier.models).items():
        edited = earlier.file_digests.get(task.rows[0]) != planned.file_digests.get(task.rows[0])
        is_done = len(rows) >= len(task.rows) and all(may_keep(row, task) for row in rows)
        reads = load_reads(row_folder(out, task.rows[0]), rows[0].reads) if is_done else None
        if reads and not (task.skip or edited) and digester.is_current(reads):
            kept.update({row.name: row for row in rows})
        else:
            stale.update(row_folder(out, name).name for name in (*task.rows, *(row.name for row in rows)))

    def own_files(fault: Fault) -> Fault:
        """Return the fault without its files if they are in the folder of a row that will run again."""
        return fault.without_files() if any(Path(path).parts[0] in stale for path in fault.paths) else fault

    return {name: row.with_faults(list(map(own_files, row.faults))) for name, row in kept.items()}


def _identify(python: str, task: Task) -> Environment:
    """Start a worker in this interpreter, and return the description of its Paddle."""
    with open_pool(python) as pool:
        answer = pool.ask("baseline", task.setup.baseline, "cpu", Identify(), task.setup.deadlines)
    if isinstance(answer, Failure):
        raise CannotJudge(answer.message)
    return answer


def _is_same_build(before: Environment, now: Environment) -> bool:
    """Return whether the builds match. Results of older releases have no digest, but keep no rows anyway."""
    return (before.paddle, before.commit) == (now.paddle, now.commit) and before.content_digest in (
        None,
        now.build,
    )
