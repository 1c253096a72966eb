"""Turns the config's models into tasks.

A *task* is one source to capture, with the rows that it gives. A model is one task, and a glob is one task
for each match.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...cases.plans import Plan, names_of
from ...core.compare.probe import Rules
from ...core.compare.tensors import DEFAULT_TOLERANCES, Tolerance
from ...core.errors import CannotJudge
from ...core.faults.known_failures import KnownFault, place_in_series
from ...core.names import name_matches
from ...core.pipelines import PIPELINES, STATIC, Pipeline
from ...core.results import ModelResult
from ...core.rows.model_row import RowSpec
from ...core.search.blame import DENY_FLAG
from ...formats.config import ModelConfig
from ...formats.settings import LossCurveSettings, Timeouts
from ...formats.sources import FILE, UNIT_TESTS, SourceKind
from ..processes.subgraph_runner import Setup
from ..processes.worker_client import Deadlines
from ..processes.worker_environment import HEAP_CHECKS
from .case_program import Entry
from .case_queue import CaseQueue, in_batches, queue_for
from .file_kinds import holds_unit_tests

# Cases take a second or two if no kernel is generated. A case that damages the heap can hang.
CASE_TIMEOUTS = Timeouts(capture=60, compile=30, run=15)


@dataclass(frozen=True)
class OpSelection:
    """The ops and areas that `ops: changed` selects."""

    # The ops and areas that the change's diff touches. `named` is None if no change was given.
    named: tuple[str, ...] | None = None
    areas: tuple[str, ...] = ()
    # The further ops that this shard's share of the code diff found.
    found: tuple[str, ...] = ()
    # Why the code diff failed, if it did. Some ops may then be missing.
    problem: str | None = None

    @property
    def ops(self) -> list[str] | None:
        """Return the ops that the change names and the code diff found, or None with no change."""
        return None if self.named is None else [*self.named, *self.found]


@dataclass(frozen=True, eq=False)
class Task:
    """One source to capture, and the rows that it gives."""

    model: ModelConfig
    root: Path
    target: str
    rows: tuple[str, ...]
    # A capture that was made beforehand, by the Python API.
    captured: Path | None = None
    # The queue of cases, for a model that is made of cases.
    cases: CaseQueue | None = None
    # How many cases each series has, over all shards.
    drawn: tuple[tuple[str, int], ...] = ()
    # The patterns of the model's `skip` that name none of its cases or files.
    idle_skips: tuple[str, ...] = ()
    # Why the task is skipped, if it is.
    skip: str | None = None
    # The suite's known failures.
    known_failures: tuple[KnownFault, ...] = ()
    # If this is False, known failures get no search for their failing pass, and no files.
    diagnoses_known: bool = True
    # Whether the windows of a `noise` row are skipped when an earlier run gave the same results.
    reuse_proofs: bool = False
    # The built cases that the task runs side by side as one program.
    program: tuple[Entry, ...] = ()
    # For a unittest file: the prefix of each test's row name. The single entry of `rows` then names the file.
    test_prefix: str | None = None
    # The patterns of the rows of the tests that are to run.
    chosen_tests: tuple[str, ...] = ("*",)

    @property
    def source(self) -> SourceKind:
        return UNIT_TESTS if self.test_prefix else self.model.source_kind

    def has_row(self, name: str) -> bool:
        """Return whether a row of this name belongs to the task.

        A file's tests are not known until it runs.
        """
        return name in self.rows or bool(self.test_prefix and name.startswith(self.test_prefix))

    @property
    def training_steps(self) -> int:
        """Return the maximum number of steps of the task's loss curve, or 0 if it has no curve."""
        if not (self.source.trains and self.may_train):
            return 0
        curve = self.model.loss_curve or (None if self.source.loader else LossCurveSettings())
        return curve.steps if curve else 0

    @property
    def candidate(self) -> Pipeline:
        """Return the pipeline under test, with the config's variables and denied ops."""
        model = self.model
        denied = {DENY_FLAG: ";".join(model.deny_ops)} if model.deny_ops else {}
        return self._pipeline(model.candidate, model.candidate_env | denied)

    @property
    def capturing(self) -> Pipeline:
        """Return the pipeline of plain kernels under which the model is captured."""
        return self._pipeline(STATIC.name, self.model.baseline_env)

    @property
    def setup(self) -> Setup:
        """Return the baseline, the device and the deadlines with which the task runs."""
        model = self.model
        device = "cpu" if any(kind.device == "cpu" for kind in model.pipeline_kinds) else model.device
        return Setup(
            self._pipeline(model.baseline, model.baseline_env), device, Deadlines(**dict(model.timeout))
        )

    @property
    def rules(self) -> Rules:
        """Return the tolerances and noise settings by which the two sides are compared."""
        tolerances = {dtype: self._tolerance(dtype) for dtype in DEFAULT_TOLERANCES}
        is_raised = any(
            tolerances[dtype].rtol > usual.rtol or tolerances[dtype].atol > usual.atol
            for dtype, usual in DEFAULT_TOLERANCES.items()
        )
        return Rules(tolerances, self.model.noise, precision=self.model.noise and not is_raised)

    @cached_property
    def known_in_rows(self) -> list[KnownFault]:
        """Return the model's and the suite's known failures that apply to the task's rows."""
        entries = (*(entry.fault for entry in self.model.known_failure), *self.known_failures)
        return [entry for entry in entries if entry.holds_in(self.rows, self.model.candidate)]

    @property
    def known(self) -> list[KnownFault]:
        """Return the known failures that apply to all of the task's rows and cases."""
        names = [case.names for case in self.program]
        return [found for entry in self.known_in_rows if (found := entry.for_program(names))]

    def of_cases(self, entries: Sequence[Entry]) -> Task:
        """Return the task that runs these cases side by side, as one model."""
        options = {"cases": [entry.built.case for entry in entries]}
        return replace(self, model=self.model.model_copy(update={"options": options}), program=tuple(entries))

    def in_row(self, row: str) -> Task:
        """Return a copy of the task that has only this row."""
        return replace(self, rows=(row,))

    @property
    def may_train(self) -> bool:
        """Return whether the task may be checked in training mode.

        A script chooses its own mode, unless the config sets `mode` or a pipeline cannot train.
        """
        model = self.model
        if self.source.chooses_mode and "mode" not in model.model_fields_set:
            return all(kind.trains for kind in model.pipeline_kinds)
        return model.mode == "train"

    def spec(self, row: str) -> RowSpec:
        """Return the settings and known failures by which this row gets its verdict."""
        model = self.model
        own = (entry.fault for entry in model.known_failure)
        return RowSpec(
            row,
            model.name,
            model.mode,
            model.baseline,
            model.candidate,
            (
                *(
                    known_failure
                    for known_failure in own
                    if row in known_failure.rows or not known_failure.rows
                ),
                *(known_failure for known_failure in self.known_failures if row in known_failure.rows),
            ),
            bool(model.amp),
            model.speed.gates,
            must_train=model.mode == "train",
            must_rewrite=not self.source.is_cases,
            excuse_base_faults=model.excuse_base_faults,
            min_compiled_share=model.min_compiled_share,
        )

    def _pipeline(self, name: str, env: dict[str, str]) -> Pipeline:
        """Return the named pipeline with the model's passes and variables, plus `env`."""
        passes = tuple(self.model.passes) if PIPELINES[name].takes_passes else ()
        # Without heap checks, a kernel that writes past its tensor would crash a different later case on each
        # run. The checks put a global lock on malloc, which would stall a compiler of GPU kernels.
        checks_heap = self.source.is_cases and PIPELINES[self.model.candidate].device != "gpu"
        variables = (HEAP_CHECKS if checks_heap else {}) | self.model.env | env
        return Pipeline(name, passes, env=tuple(sorted(variables.items())))

    def _tolerance(self, dtype: str) -> Tolerance:
        """Return the default tolerance of a dtype, with the config's bounds applied."""
        tolerance = DEFAULT_TOLERANCES[dtype]
        for bounds in (self.model.tolerance, getattr(self.model.tolerance, dtype)):
            given = {key: getattr(bounds, key, None) for key in ("rtol", "atol")}
            tolerance = replace(
                tolerance, **{key: value for key, value in given.items() if value is not None}
            )
        return tolerance


def tasks_for(
    model: ModelConfig,
    root: Path,
    selection: OpSelection | None = None,
    shard: tuple[int, int] | None = None,
    only: Sequence[str] = (),
) -> list[Task]:
    """Return the tasks of a model. If `only` is given, keep only the cases whose label or op matches it."""
    kind = model.source_kind
    written = model.source[1]
    target = str(root / os.path.expanduser(written)) if kind.is_path else written
    if kind.is_cases:
        selection = selection if selection and model.ops == "changed" else OpSelection()
        return _with_cases(cases_task(model, root, selection.areas), selection, shard, only)
    samples = _samples(kind, root, os.path.expanduser(written)) if model.is_glob else {}
    if not samples or os.path.exists(target):
        tasks = [_file_task(model, root, target, None)]
    else:
        tasks = [_file_task(model, root, path, sample) for sample, path in samples.items()]
    # A pattern may name a test, and the tests are not known yet.
    has_tests = any(task.test_prefix for task in tasks)
    names = [*samples, *(f"{model.name}[{sample}]" for sample in samples)]
    return [replace(task, idle_skips=() if has_tests else _idle_skips(model, names)) for task in tasks]


def _file_task(model: ModelConfig, root: Path, target: str, sample: str | None) -> Task:
    """Return the task for one file or folder. `sample` is its name among the matches of a glob."""
    row = f"{model.name}[{sample}]" if sample else model.name
    skip = skip_reason(model, sample, row) if sample else skip_reason(model)
    if model.source_kind is FILE and holds_unit_tests(Path(target)):
        if model.shapes or model.batch_sizes:
            raise CannotJudge(
                f"{model.name}: {target} is a unittest file, and its tests choose their own inputs. "
                "Remove `shapes` and `batch_sizes` from this model."
            )
        prefix = f"{model.name}[{sample}::" if sample else f"{model.name}["
        return Task(model, root, target, (row,), skip=skip, test_prefix=prefix)
    return Task(model, root, target, tuple(model.sized_rows(row)), skip=skip)


def cases_task(model: ModelConfig, root: Path, areas: Sequence[str] = ()) -> Task:
    """Return the task of a model that is made of cases, with its mode and deadlines set but no cases yet."""
    task = Task(
        model, root, str(root / os.path.expanduser(model.source[1])), (model.name,), skip=skip_reason(model)
    )
    # Only a backward pass recomputes.
    recomputes = (
        "recompute" in areas
        and model.ops == "changed"
        and all(pipeline_kind.trains for pipeline_kind in model.pipeline_kinds)
    )
    settled: dict[str, object] = {"mode": "train" if task.may_train or recomputes else "eval"}
    if "timeout" not in model.model_fields_set and task.candidate.kind.device != "gpu":
        settled["timeout"] = CASE_TIMEOUTS
    return replace(task, model=model.model_copy(update=settled))


def _with_cases(
    task: Task, selection: OpSelection, shard: tuple[int, int] | None, only: Sequence[str]
) -> list[Task]:
    """Return the task with this shard's cases, or no task if the shard has none."""
    model = task.model
    number, count = shard or (1, 1)
    if task.skip:
        # The model is in every shard, but only one shard may report its skipped row.
        return [task] if number == 1 else []

    def chosen(plans: Iterable[Plan]) -> list[Plan]:
        """Return the plans that match a pattern in `only`, or all plans if `only` is empty."""
        return [plan for plan in plans if not only or any(is_named(plan, pattern) for pattern in only)]

    whole = queue_for(model, Path(task.target), selection.named, selection.areas)
    shared = [plan for batch in whole.batches for plan in batch]
    further: list[Plan] = []
    if selection.found:
        labels = {plan.label for plan in shared}
        batches = queue_for(model, Path(task.target), selection.found, selection.areas).batches
        further = [plan for batch in batches for plan in batch if plan.label not in labels]
    own = chosen(further)
    share = [*list(in_batches(chosen(shared)))[number - 1 :: count], *in_batches(own)]
    queue = replace(
        whole,
        batches=iter(share),
        total=len(chosen(shared)) + len(own),
        planned=sum(map(len, share)),
        selected_here=len(own),
        problem=whole.problem or selection.problem,
    )
    names = [name for plan in (*shared, *further) for name in names_of(plan)]
    drawn = {series: index + 1 for series, index in map(place_in_series, names) if series}
    # The cases of `ops: changed` differ with each change, so an unused pattern is no mistake there.
    idle = () if model.ops == "changed" else _idle_skips(model, names)
    task = replace(task, cases=queue, drawn=tuple(drawn.items()), idle_skips=idle)
    return [task] if queue.planned or queue.problem else []


def is_named(plan: Plan, pattern: str) -> bool:
    """Return whether the pattern matches a case's label, its op or function, or its graph's central op."""
    first = plan.label.partition(" ")[0]
    names = (*names_of(plan), first, first.rpartition(".")[2], getattr(plan, "centre", None) or first)
    return any(name_matches(name, pattern.removeprefix("pd_op.")) for name in names)


def _idle_skips(model: ModelConfig, names: Sequence[str]) -> tuple[str, ...]:
    """Return the model's `skip` patterns that match none of these names."""
    patterns = model.skip if isinstance(model.skip, dict) else ()
    return tuple(pattern for pattern in patterns if not any(name_matches(name, pattern) for name in names))


def _samples(kind: SourceKind, root: Path, pattern: str) -> dict[str, str]:
    """Return the path of each match of a glob, by the match's name."""
    if kind.sample_file:
        found = glob.glob(os.path.join(glob.escape(str(root)), pattern, kind.sample_file), recursive=True)
        paths = sorted(map(os.path.dirname, found))
        top = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    else:
        found = glob.glob(os.path.join(glob.escape(str(root)), pattern), recursive=True)
        paths = sorted(
            path for path in found if path.endswith(".py") and os.path.basename(path) != "__init__.py"
        )
        # The names depend only on the pattern, so that a new file never renames rows that known failures
        # list.
        top = os.path.join(root, os.path.dirname(re.split(r"[*?[]", pattern)[0]))
    return {os.path.relpath(path, top): path for path in paths}


def skip_reason(model: ModelConfig, *names: str) -> str | None:
    """Return why the config skips the whole model, or the file or case with these names. Otherwise None."""
    if not isinstance(model.skip, dict):
        return model.skip
    matching = (
        reason for pattern, reason in model.skip.items() if any(name_matches(name, pattern) for name in names)
    )
    return next(matching, None)


def rows_by_task(tasks: Sequence[Task], rows: Sequence[ModelResult]) -> dict[Task, list[ModelResult]]:
    """Return, for each task, those of `rows` that belong to that task."""
    by_name = {row.name: row for row in rows}
    found = {task: [by_name[name] for name in task.rows if name in by_name] for task in tasks}
    for task in (task for task in tasks if task.test_prefix):
        found[task] = [row for row in rows if task.has_row(row.name)]
    return found
