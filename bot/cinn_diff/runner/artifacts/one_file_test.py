"""Writes a fault as a *one-file test*: a short unittest of plain Paddle calls, which is also a model file.

The failing subgraph is written as calls and run. Then its data is simplified while the failure stays.
"""

from __future__ import annotations

import itertools
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import numpy as np

from ...core.arrays import EPSILON, dtype_name, widen
from ...core.code.printing import C_OPS, TO_NUMPY, WIDTH, call_lines, is_plain
from ...core.code.snippet import MAX_INLINE_IF_NEEDED, Datum, Snippet, croppings
from ...core.compare.runs import PROCESS_ENDED, Failure
from ...core.compare.tensors import EXACT, Tolerance, tolerance_for
from ...core.errors import CannotJudge
from ...core.graphs.half_paths import half_paths
from ...core.graphs.subgraphs import readings
from ...core.pipelines import FRONTEND, Pipeline
from ...core.results import Assertion, Code, Mismatch
from ...core.rows.coverage import bare_name
from ...core.search.locate import Located
from ...report.rendering import bundled_folder, render
from ...wire.requests import OpsToPython, TryTest
from ..processes.subgraph_runner import WorkerSubgraphRunner
from .reproduce import Reproduction

TEST_FILES = "test_fault_*"
# The number of trials that simplifying the data may use. A trial that kills its worker counts as several.
MAX_TRIALS = 24
TRIALS_PER_RESTART = 5
SEEDS = (0, 1)
# A simpler snippet that hangs is useless. Its deadline is SPARE_SECONDS plus PATIENCE times the duration of
# the first run.
SPARE_SECONDS = 10
PATIENCE = 3


@dataclass(frozen=True)
class OneFileTest:
    path: Path
    code: Code
    # How the pasted block of Python compares the two sides. None if no block can show the fault.
    assertion: Assertion | None
    # The pipeline under which the test fails. Of the config's variables, it has only the flags that the file
    # sets itself.
    pipeline: Pipeline


@dataclass(frozen=True)
class _Form:
    # Whether the predictor first runs on other inputs. This exposes a build that keeps its first input.
    second_run: bool
    # Whether in-place ops are called in their in-place form. Some passes match only that form.
    in_place: bool
    training: bool


def write_test(
    runner: WorkerSubgraphRunner, reproduction: Reproduction, located: Located, folder: Path
) -> OneFileTest:
    """Write the simplest one-file test that shows the fault into `folder`.

    Raise CannotJudge if the fault cannot be written as such a test. Its message is a clause that says why.
    """
    if located.probe.symptom == "timeout":
        raise CannotJudge("it would hang")
    if located.probe.symptom == "inferred_shape":
        # Shape inference is in every wheel, so its test needs no GPU.
        reproduction = replace(reproduction, candidate=replace(reproduction.candidate, name=FRONTEND.name))
    for side in (reproduction.setup.baseline, reproduction.candidate):
        if not (bundled_folder() / _side_template(side)).exists():
            raise CannotJudge(f"there is no plain code for the pipeline {side.name}")
    for form in _forms(runner, reproduction, located):
        writer = _Writer(runner, reproduction, located, form)
        if writer.shows_the_fault():
            snippet = writer.simplest()
            code = snippet.code(writer.outputs)
            return OneFileTest(
                writer.write(snippet, folder), code, writer.assertion(snippet), writer.pipeline
            )
    raise CannotJudge("as plain Paddle calls, its ops do not fail in that way")


def _forms(runner: WorkerSubgraphRunner, reproduction: Reproduction, located: Located) -> Iterator[_Form]:
    """Return the forms of the test to try, shortest first.

    An option is tried only if the fault may need it.
    """
    subgraph = runner.extractor.cut(reproduction.nodes)
    trains = bool(subgraph.gradients)
    overwrites = any(runner.extractor.graph.ops[index].name.endswith("_") for index in subgraph.ops)
    choices = (
        (False, bool(runner.first_set) and reproduction.candidate.kind.exports),
        (False, overwrites),
        (trains and located.fault.phase == "backward", trains),
    )
    return itertools.starmap(_Form, itertools.product(*map(dict.fromkeys, choices)))


def _side_template(side: Pipeline) -> str:
    """Return the name of the template that runs a one-file test under this pipeline."""
    return f"test/{side.name}.py.j2"


class _Writer:
    def __init__(
        self, runner: WorkerSubgraphRunner, reproduction: Reproduction, located: Located, form: _Form
    ) -> None:
        self.runner = runner
        self.reproduction = reproduction
        self.located = located
        self.training = form.training
        self.second_run = form.second_run
        flags = tuple(pair for pair in reproduction.candidate.env if pair[0].startswith("FLAGS_"))
        self.pipeline = Pipeline(reproduction.candidate.name, env=flags)
        self.evidence = located.cause or located.probe
        self.subgraph = runner.extractor.cut(reproduction.nodes)
        self.data = self._data()
        names = tuple(datum.variable for datum in self.data.values())
        request = OpsToPython(str(runner.call.folder), self.subgraph, names, form.in_place)
        python = runner.ask("baseline", reproduction.setup.baseline, request)
        if isinstance(python, Failure):
            python = runner.ask("baseline", reproduction.setup.baseline, replace(request, public=False))
        if isinstance(python, Failure):
            raise CannotJudge(python.message.rstrip("."))
        self.snippet = Snippet(tuple(self.data.values()), tuple(python.calls))
        self.outputs = python.outputs
        self.in_place = python.in_place
        if not is_plain(self.snippet.code(self.outputs)):
            raise CannotJudge("an attribute of its ops cannot be written in Python")
        self.tolerances, self.place, self.around = self._comparison()
        values = (
            runner.extractor.graph.values[value] for value in (*self.subgraph.inputs, *self.subgraph.outputs)
        )
        self.has_bfloat16 = any(value.dtype == "bfloat16" for value in values)
        self._shown: str | None = None
        self._trials = 0
        self._deadlines = runner.setup.deadlines

    def shows_the_fault(self) -> bool:
        """Run the unsimplified snippet, and return whether it fails in the same way as the fault."""
        start = time.monotonic()
        self._shown = self._try(self.snippet)
        enough = SPARE_SECONDS + PATIENCE * (time.monotonic() - start)
        self._deadlines = replace(self._deadlines, compile=min(enough, self._deadlines.compile))
        if self.evidence.failure:
            # Any other exception could come from the test's own set-up code.
            return self._shown == self.evidence.failure.signature
        return self._shown in ("values", "nan", "shape", "dtype")

    def simplest(self) -> Snippet:
        """Return the snippet with the smallest and simplest data on which the same failure occurs."""
        snippet = self.snippet
        for sizes in croppings(snippet.sizes):
            if self._trials < MAX_TRIALS and set(sizes) <= set(snippet.sizes):
                snippet = self._better(snippet.cropped(sizes, self.around)) or snippet
        for axis, size in snippet.long_axes:
            # Cropping has left the worst element at one end.
            ends = (snippet.at_index(axis, size, index) for index in (0, size - 1))
            tried = (self._better(end) for end in ends if self._trials < MAX_TRIALS)
            snippet = next(filter(None, tried), snippet)
        snippet = self._better(snippet.rounded()) or snippet
        drawn = (self._better(replace(snippet, seed=seed)) for seed in SEEDS if snippet.large)
        return next(filter(None, drawn), replace(snippet, max_inline=MAX_INLINE_IF_NEEDED))

    def assertion(self, snippet: Snippet) -> Assertion | None:
        """Return how a pasted block compares the two sides, or None for a wrong inferred shape."""
        if self.evidence.symptom == "inferred_shape":
            return None
        setup = self.reproduction.setup
        candidate = self.reproduction.candidate
        leaves = sorted(
            (datum for datum in snippet.data if datum.differentiable), key=attrgetter("is_weight")
        )
        gradient = None
        if leaves and self.place >= len(self.outputs):
            gradient = leaves[self.place - len(self.outputs)].variable
        elif leaves and self.located.fault.phase == "backward":
            gradient = leaves[0].variable
        tolerance = self.tolerances[self.place]
        return Assertion(
            setup.baseline.name,
            candidate.name,
            tolerance.rtol,
            tolerance.atol,
            output=0 if gradient else self.place,
            gradient=gradient,
            form_only=self._shown in ("shape", "dtype"),
            passes=list(candidate.passes),
            variables={**candidate.kind.env, **dict(self.pipeline.env)},
            on_cpu=setup.device == "cpu",
            training=self.training,
            second_run=self.second_run,
            as_float32=self.has_bfloat16,
        )

    def write(self, snippet: Snippet, folder: Path) -> Path:
        """Write the snippet as a test file, with a .npz for large data, and return its path."""
        reproduction = self.reproduction
        fault = self.located.fault
        path = folder / f"test_fault_{bare_name(fault.op or 'slice')}.py"
        saved = snippet.large if snippet.seed is None else {}
        data = (f"{datum.name} = {snippet.expression(datum)}" for datum in snippet.data)
        calls = [
            replace(call, module="") if call.function in self.in_place else call for call in snippet.calls
        ]
        values = {
            "fault": fault,
            "sides": {"baseline": reproduction.setup.baseline, "candidate": reproduction.candidate},
            "templates": [
                _side_template(side) for side in (reproduction.setup.baseline, reproduction.candidate)
            ],
            "device": reproduction.setup.device,
            "variables": {**reproduction.candidate.kind.env, **dict(self.pipeline.env)},
            "training": self.training,
            "checks_shapes": self.evidence.symptom == "inferred_shape",
            "inputs": [datum for datum in snippet.data if not datum.is_weight],
            "weights": [datum for datum in snippet.data if datum.is_weight],
            "saved": bool(saved),
            "data": [
                line
                for text in data
                for line in textwrap.wrap(text, WIDTH - 4, subsequent_indent="    ", break_on_hyphens=False)
            ],
            "second_run": self.second_run,
            "to_numpy": TO_NUMPY[self.has_bfloat16],
            "in_place": self.in_place,
            "calls": [line for call in calls for line in call_lines(call, WIDTH - 8)],
            "uses_c_ops": any(call.module == C_OPS for call in snippet.calls),
            "outputs": self.outputs,
            "tolerances": [(tolerance.rtol, tolerance.atol) for tolerance in self.tolerances],
        }
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(render("test/test.py.j2", values))
        if saved:
            np.savez_compressed(path.with_suffix(".npz"), **saved)  # type: ignore[arg-type]
        return path

    def _better(self, snippet: Snippet) -> Snippet | None:
        """Return the snippet if it still fails in the same way, or else None."""
        return snippet if self._try(snippet) == self._shown else None

    def _try(self, snippet: Snippet) -> str | None:
        """Run a snippet, and return its mismatch's symptom or its crash's signature.

        Return None if the candidate does not fail.
        """
        request = TryTest(
            str(self.write(snippet, self.runner.new_scratch())), self.place, self.tolerances[self.place]
        )
        answer = self._ask(request)
        self._trials += 1
        if not isinstance(answer, Failure):
            return answer.symptom if answer else None
        if answer.kind == "timeout" or answer.message.startswith(PROCESS_ENDED):
            self._trials += TRIALS_PER_RESTART
        if answer.kind != "crash":
            return answer.signature if answer.kind == "inferred_shape" else None
        baseline = self._ask(replace(request, baseline_only=True))
        return None if isinstance(baseline, Failure) else answer.signature

    def _ask(self, request: TryTest) -> Mismatch | Failure | None:
        """Try a test file in the candidate's worker, and return how the test failed, or None."""
        runner = self.runner
        return runner.pool.ask("candidate", self.pipeline, runner.setup.device, request, self._deadlines)

    def _data(self) -> dict[int, Datum]:
        """Return the data of each input and weight of the subgraph, by value id."""
        found: dict[int, Datum] = {}
        for value in self.subgraph.inputs:
            described = self.runner.extractor.graph.values[value]
            array = self.runner.read(value)
            if array is None:
                raise CannotJudge("one of its inputs could not be read")
            is_bfloat16 = dtype_name(array) == "bfloat16"
            number = sum(datum.is_weight == described.parameter for datum in found.values())
            found[value] = Datum(
                f"{'w' if described.parameter else 'x'}{number}",
                widen(array).astype("float32") if is_bfloat16 else array,
                described.parameter,
                self.training and value in self.subgraph.gradients,
                tuple(axis for axis, size in enumerate(described.shape) if size < 0),
                is_bfloat16,
            )
        return found

    def _comparison(self) -> tuple[list[Tolerance], int, dict[int, int]]:
        """Return each result's tolerance, the index of the wrong result, and where its worst element is.

        The last of these maps the size of each axis to an index. Only the wrong result has its `atol` scaled
        down, because the test cannot distinguish noise from a fault.
        """
        reads = readings(self.runner.extractor.graph, self.subgraph)
        gradients = sorted(
            (name for name, read in reads.items() if read.role == "gradient" and self.training),
            key=lambda name: self.data[reads[name].value].is_weight,
        )
        names = [*(name for name, read in reads.items() if read.role == "output"), *gradients]
        expected = self.runner.run_baseline(self.subgraph).tensors
        mismatch = self.evidence.mismatch
        paths = half_paths(self.runner.extractor, self.subgraph)
        tolerances: list[Tolerance] = []
        place = 0
        around = {}
        for name in names:
            half = paths[name].dtype if name in paths else None
            rules = self.reproduction.rules.in_half(half) if half else self.reproduction.rules
            tolerance = tolerance_for(expected[name], rules.tolerances) if name in expected else EXACT
            if mismatch and name == mismatch.tensor:
                place = len(tolerances)
                if half and mismatch.passing_tolerance:
                    # The fault may be within the half type's tolerance, but it is above a few ulps.
                    bound = float(f"{max(mismatch.passing_tolerance / 2, 2 * EPSILON[half]):.2g}")
                    tolerance = min(tolerance, Tolerance(bound, bound), key=attrgetter("rtol"))
                if name in expected:
                    tolerance = replace(
                        tolerance, atol=float(f"{tolerance.atol * tolerance.unit(expected[name]):.2g}")
                    )
                    around = {
                        size: at
                        for worst in mismatch.worst[:1]
                        for size, at in zip(expected[name].shape, worst.index, strict=True)
                    }
            tolerances.append(replace(tolerance, scaled=False))
        return tolerances, place, around
