"""Saves what an engineer opens next for a located fault: a reproducer, and the compiler's own dumps."""

from __future__ import annotations

import shutil
import time
from dataclasses import replace
from pathlib import Path

from ..core.cut import Piece
from ..core.pipelines import STATIC, Pipeline
from ..core.runs import Failure
from ..wire.capture_files import GRAPH, PROGRAM, TENSORS, Call, write_call
from ..wire.tensors import append_tensor
from .child_process import Child
from .piece_runner import WorkerPieceRunner
from .reproduce import EXIT_STATUS, Reproduction
from .worker_client import START_SECONDS

PACKAGE = Path(__file__).resolve().parent.parent
REPRO, REPRO_DATA, IR = "repro.py", "repro_data", "ir"
# The part of this package that a reproducer carries. It needs only Paddle and NumPy.
KIT = (
    *("__init__.py", "core/*.py", "wire/*.py", "worker/*.py", "worker/pipelines/*.py", "runner/worker_*.py"),
    *(f"runner/{name}.py" for name in ("__init__", "child_process", "piece_runner", "reproduce", "stopping")),
)
SCRIPT = f'''#!/usr/bin/env python3
"""Runs one failing slice on both sides, with the Paddle of the Python that runs this file.

Exits with 1 while the fault is there, 0 once it is gone, and 125 when it cannot tell, so that
`git bisect run` can use it. It needs Paddle, NumPy and the folder {REPRO_DATA} beside it.
"""

import runpy
import sys
import traceback
from pathlib import Path

data = Path(__file__).resolve().parent / "{REPRO_DATA}"
try:
    load = runpy.run_path(str(data / "{PACKAGE.name}" / "worker" / "boot.py"))["load"]
    sys.exit(load("runner.reproduce").reproduce(data))
except Exception:
    traceback.print_exc()
    sys.exit({EXIT_STATUS["unusable"]})
'''


def write_reproducer(
    runner: WorkerPieceRunner, case: Reproduction, folder: Path, try_it: bool = True
) -> bool:
    """True when it was written and, if it was tried, showed the fault. One that did not is removed."""
    inputs = runner.cutter.cut(case.nodes).inputs
    sets = [each.feeds(inputs) for each in (runner.first_set, runner) if each]
    if len(usable := [feeds for feeds in sets if not isinstance(feeds, Failure)]) < len(sets):
        return False
    data = folder / REPRO_DATA
    for source in (file for pattern in KIT for file in PACKAGE.glob(pattern)):
        copy = data / PACKAGE.name / source.relative_to(PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    for name in (PROGRAM, GRAPH):
        shutil.copyfile(runner.call.folder / name, data / name)
    copies = {
        at: append_tensor(data / TENSORS, at.read())
        for at in dict.fromkeys(at for feeds in usable for at in feeds.values())
    }
    first, *second = (
        Call(data, {value: copies[at] for value, at in feeds.items()}, {}, runner.call.training, runner.seed)
        for feeds in usable
    )
    write_call(replace(first, second=second[0] if second else None))
    case.write(data)
    (folder / REPRO).write_text(SCRIPT)

    if shows_fault := not try_it or _run(runner, case, folder / REPRO) == EXIT_STATUS["bad"]:
        for cache in list(data.rglob("__pycache__")):
            shutil.rmtree(cache)
    else:
        shutil.rmtree(data)
        (folder / REPRO).unlink()
    return shows_fault


def _run(runner: WorkerPieceRunner, case: Reproduction, script: Path) -> int | None:
    pool, deadlines = runner.pool, case.setup.deadlines
    # The baseline, the candidate and its control each have their own deadlines inside it.
    limit = time.monotonic() + START_SECONDS + 3 * (deadlines.compile + 2 * deadlines.run)
    child = Child([pool.python, str(script)], pool.environment(Pipeline(STATIC.name)), pool.scratch)
    try:
        while child.exit_status is None and time.monotonic() < limit:
            child.wait_briefly(pool.log)
        return child.exit_status
    finally:
        child.end()


def save_dumps(
    runner: WorkerPieceRunner, piece: Piece, candidate: Pipeline, guilty_pass: str | None, folder: Path
) -> list[Path]:
    dumps = folder / IR
    dumps.mkdir(parents=True, exist_ok=True)
    flags = {name: value.format(folder=dumps) for name, value in candidate.kind.dump_env.items()}
    runner.save_ir(piece, candidate.with_env(flags), dumps, guilty_pass)
    return sorted(file for file in dumps.rglob("*") if file.is_file() and file.stat().st_size)
