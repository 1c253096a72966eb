"""Saves the files for debugging a located fault: a test, a reproducer and the compiler's dumps.

The files are written and tried in a scratch folder, and only then copied to the output folder. Rows with the
same fault share the files of the first of those rows.
"""

from __future__ import annotations

import itertools
import shutil
import time
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.code.diff import IR_PROGRAM, shown, stable_form
from ...core.errors import CannotJudge
from ...core.faults.key import key_of
from ...core.graphs.subgraphs import Subgraph
from ...core.pipelines import STATIC, Pipeline
from ...core.results import Code, SliceIr
from ...core.search.diagnosis import Diagnosis
from ...core.search.locate import Located
from ...report.pasted_block import BLOCK_FILE, pasted_block, shows_fault
from ..processes.child_process import Child
from ..processes.subgraph_runner import WorkerSubgraphRunner
from ..processes.worker_client import START_SECONDS
from ..processes.worker_pool import WorkerPool
from .one_file_test import TEST_FILES, OneFileTest, write_test
from .repro_kit import PACKAGE, kit_files
from .reproduce import EXIT_STATUS, Reproduction
from .slice_data import SavedPlaces, write_subgraph

REPRO = "repro.py"
REPRO_DATA = "repro_data"
IR = "ir"
SCRIPT = f'''#!/usr/bin/env python3
"""Runs one failing subgraph on both sides, with the Paddle of the Python that runs this file.

Exits with 1 while the fault is there, 0 once it is gone, and 125 if it cannot be checked, so that
`git bisect run` can use it. It needs Paddle, NumPy and the folder {REPRO_DATA} beside it.
"""

import runpy
import sys
import traceback
from pathlib import Path

data = Path(__file__).resolve().parent / "{REPRO_DATA}"
try:
    load = runpy.run_path(str(data / "{PACKAGE.name}" / "worker" / "boot.py"))["load"]
    sys.exit(load("runner.artifacts.reproduce").reproduce(data))
except Exception:
    traceback.print_exc()
    sys.exit({EXIT_STATUS["unusable"]})
'''


@dataclass(frozen=True)
class FaultRequest:
    runner: WorkerSubgraphRunner
    reproduction: Reproduction
    located: Located
    with_dumps: bool
    # Whether each file is also run in a separate process before it is reported.
    try_it: bool


class SharedFiles:
    """The files that a run has written, by their fault."""

    def __init__(self) -> None:
        self._by_fault: dict[Hashable, tuple[Diagnosis, SavedPlaces]] = {}
        self._faults_in: dict[Path, list[Hashable]] = {}

    def get(self, fault: Hashable) -> tuple[Diagnosis, SavedPlaces] | None:
        return self._by_fault.get(fault)

    def add(self, fault: Hashable, row: Path, files: Diagnosis, places: SavedPlaces) -> None:
        """Remember a fault's files, and the row folder that holds them."""
        self._by_fault[fault] = files, places
        self._faults_in.setdefault(row, []).append(fault)

    def forget(self, row: Path) -> None:
        """Forget the files of a row, because its folder is about to be written again."""
        for fault in self._faults_in.pop(row, ()):
            self._by_fault.pop(fault, None)


@dataclass
class FaultFolders:
    """Allocates folders: the row's folder for its first fault, and a subfolder for each further fault."""

    out: Path
    row: Path
    shared: SharedFiles = field(default_factory=SharedFiles)
    _count: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def next(self) -> Path:
        """Return the folder for the row's next fault."""
        number = next(self._count)
        return self.row if number == 1 else self.row / f"fault-{number}"


def with_files(found: Diagnosis, request: FaultRequest, folders: FaultFolders) -> Diagnosis:
    """Return the diagnosis with the fault's files, and write them if no other row has done so.

    If writing fails, the diagnosis gets a note in place of the files. The verdict never changes.
    """
    fault = request.located.fault
    reproduction = request.reproduction
    key = key_of(replace(fault, guilty_pass=found.blame.guilty_pass, stage=found.blame.stage))
    identity = (reproduction.setup, reproduction.candidate, key)
    files, places = folders.shared.get(identity) or (Diagnosis(), None)
    try:
        if not places:
            files = _write_files(request, found.blame.guilty_pass, folders)
        if fault.op and files.repro:
            if not places:
                places = SavedPlaces(
                    (folders.out / files.repro).with_name(REPRO_DATA), request.runner, reproduction
                )
                folders.shared.add(identity, folders.row, files, places)
            places.add(request.runner, reproduction, request.located)
    except OSError as problem:
        reason = problem.strerror or "the disk may be full"
        files = Diagnosis(notes=(f"No reproducer could be written: {reason}.",))
    except Exception as problem:
        request.runner.pool.log.add(traceback.format_exc().encode())
        files = Diagnosis(notes=(f"cinn-diff itself failed while it wrote the reproducer: {problem!r}",))
    return replace(files, blame=found.blame, side=found.side, notes=found.notes + files.notes)


@contextmanager
def whole_or_absent(*paths: Path) -> Iterator[None]:
    """Remove all of these files and folders if the block fails to write them."""
    try:
        yield
    except OSError:
        for path in paths:
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def _write_files(request: FaultRequest, failing_pass: str | None, folders: FaultFolders) -> Diagnosis:
    """Write a fault's dumps, reproducer and one-file test, and return their paths and any notes."""
    # Use a subfolder, because copytree would copy the private permissions of the scratch folder.
    draft = request.runner.new_scratch() / "files"
    folder = folders.next()
    notes = []
    draft.mkdir()

    def final(path: Path) -> str:
        """Return the path that a draft file will have, relative to the output folder."""
        return str((folder / path.relative_to(draft)).relative_to(folders.out))

    subgraph = request.runner.extractor.cut(request.reproduction.nodes)
    dumps = (
        save_dumps(request.runner, subgraph, request.reproduction.candidate, failing_pass, draft)
        if request.with_dumps
        else []
    )
    files = Diagnosis(files=tuple(map(final, dumps)), ir=_subgraph_ir(draft / IR))
    if write_reproducer(request.runner, request.reproduction, draft, request.try_it):
        files = replace(files, repro=final(draft / REPRO))
        op = request.located.fault.op or "the failing subgraph"
        try:
            test = _tried_test(request, draft)
            files = replace(files, test=final(test.path), code=_with_tried_block(request, test))
        except CannotJudge as reason:
            notes.append(f"There is no one-file test of {op}, only {REPRO}: {reason}.")
    else:
        notes.append("There is no reproducer: the failing subgraph did not fail again in a fresh process.")
    with whole_or_absent(*(folder / made.name for made in draft.iterdir())):
        shutil.copytree(draft, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return replace(files, notes=tuple(notes))


def _tried_test(request: FaultRequest, folder: Path) -> OneFileTest:
    """Write the one-file test, and raise CannotJudge if it was tried and did not fail."""
    test = write_test(request.runner, request.reproduction, request.located, folder)
    if request.try_it and not run_script(request.runner.pool, request.reproduction, test.path, test.pipeline):
        for file in folder.glob(TEST_FILES):
            file.unlink()
        raise CannotJudge("as plain Paddle calls, it did not fail again in a fresh process")
    return test


def _with_tried_block(request: FaultRequest, test: OneFileTest) -> Code:
    """Return the test's code, with its assertion only if the block of Python fails in a fresh process."""
    code = replace(test.code, assertion=test.assertion)
    block = pasted_block(code)
    if not block:
        return test.code
    script = request.runner.new_scratch() / BLOCK_FILE
    script.write_text(block)
    pool = request.runner.pool
    start = pool.log.size
    status = run_script(pool, request.reproduction, script, test.pipeline)
    crashes = (request.located.cause or request.located.probe).failure is not None
    return code if shows_fault(block, status, pool.log.text(start), crashes) else test.code


def _subgraph_ir(dumps: Path) -> SliceIr | None:
    """Read the IR before and after the failing pass, or before and after all of to_static's passes."""
    if (dumps / "passes.ir").exists():
        programs = IR_PROGRAM.findall((dumps / "passes.ir").read_text(errors="replace"))
        texts = programs[:1] + programs[1:][-1:]
    else:
        files = (dumps / "before.ir", dumps / "after.ir")
        texts = [file.read_text(errors="replace") for file in files if file.exists()]
    sides = [shown(stable_form(text).splitlines()) for text in texts]
    # If the compiler crashed, there is no IR from after the pass.
    return SliceIr(sides[0], sides[1] if sides[1:] else []) if sides else None


def write_reproducer(
    runner: WorkerSubgraphRunner, reproduction: Reproduction, folder: Path, try_it: bool = True
) -> bool:
    """Write a reproducer, and return whether that succeeded.

    With `try_it`, a reproducer that does not show the fault is removed, and the result is False.
    """
    data = folder / REPRO_DATA
    if not write_subgraph(runner, reproduction, data):
        return False
    for file in kit_files((reproduction.setup.baseline, reproduction.candidate)):
        copy = data / PACKAGE.name / file
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PACKAGE / file, copy)
    (folder / REPRO).write_text(SCRIPT)

    if (
        fails_again := not try_it
        or run_script(runner.pool, reproduction, folder / REPRO, Pipeline(STATIC.name)) == EXIT_STATUS["bad"]
    ):
        for cache in list(data.rglob("__pycache__")):
            shutil.rmtree(cache)
    else:
        shutil.rmtree(data)
        (folder / REPRO).unlink()
    return fails_again


def run_script(pool: WorkerPool, reproduction: Reproduction, script: Path, pipeline: Pipeline) -> int | None:
    """Run a written script in a new process. Return its exit status, or None if it timed out."""
    deadlines = reproduction.setup.deadlines
    # The script runs the baseline, the candidate and the candidate's control, each with its own deadlines.
    limit = time.monotonic() + START_SECONDS + 3 * (deadlines.compile + 2 * deadlines.run)
    child = Child([pool.python, "-B", str(script)], pool.environment(pipeline), script.parent)
    try:
        return child.wait(limit, pool.log)
    finally:
        child.end()


def save_dumps(
    runner: WorkerSubgraphRunner,
    subgraph: Subgraph,
    candidate: Pipeline,
    failing_pass: str | None,
    folder: Path,
) -> list[Path]:
    """Compile the subgraph with the compiler's dumps on, and return the files that it wrote."""
    dumps = folder / IR
    dumps.mkdir(parents=True, exist_ok=True)
    flags = {name: value.format(folder=dumps) for name, value in candidate.kind.dump_env.items()}
    runner.save_ir(subgraph, candidate.with_env(flags), dumps, failing_pass)
    return sorted(file for file in dumps.rglob("*") if file.is_file() and file.stat().st_size)
