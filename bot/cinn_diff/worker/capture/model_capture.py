"""Captures a Layer: its program, its inputs at each size, and how it compares with eager mode."""

from __future__ import annotations

import copy
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ...core.checks import not_applicable
from ...core.errors import CannotJudge
from ...core.graphs.graph import Graph
from ...core.search.eager_difference import Difference, without_training_graph
from ...wire.capture_files import Call, ModelFacts, write_call, write_facts, write_graph
from ...wire.capture_request import Capture
from ..containment import OwnImports, contained, paddle_functions, seed_everything, was_patched
from ..device import require_supported, without_tf32
from ..eager.caller import Caller
from ..eager.inputs import Inputs
from ..eager.live_check import EagerCheck, NoEagerModel, raised
from ..eager.live_model import LiveModel, auto_cast
from ..eager.model_setup import arrays_in, caller_of, input_specs, inputs_of_rows, weight_paths
from ..eager.ranks import join
from ..eager.state import changed, state_of, tensors_of
from ..eager.sublayers import idle_sublayers
from ..exceptions import as_failure, summarise
from ..pir.call_stacks import with_quick_call_stacks
from ..pir.custom_ops import loaded_libraries, loading_once
from ..pir.describe_program import raising_line
from ..pir.tracing import forget_failed_traces, restart_layer_numbers, tracing, under_sot
from ..replay.recorder import ProgramRun, Recorder, intercept_runs
from ..sources.model import Model, load_model, model_with
from .eager_findings import checks_of, locate, unwritten_check
from .eager_reference import NOT_CHECKED, ReferenceWriter
from .fresh_models import FreshModels


def capture(request: Capture) -> None:
    """Load the requested model, and write its programs, calls and facts to `request.out`."""
    functions = paddle_functions()
    facts = ModelFacts(rank=request.rank if request.world_size > 1 else None)
    if request.world_size > 1:
        join()
    imports = OwnImports()

    def build() -> Model:
        """Load the model again, with new imports of its helper modules."""
        imports.undo()
        return load_model(request)

    try:
        with contained(request.root, request.seed), loading_once():
            _LayerCapture(request, build, facts).run()
    except Exception as problem:
        vars(problem)["model_line"] = raising_line(problem, Path(request.root))
        raise
    finally:
        # A custom op cannot be unloaded, and the next model may have another op with the same name.
        patched = was_patched(functions) or (request.live and bool(loaded_libraries()))
        write_facts(Path(request.out), replace(facts, patched_paddle=patched))


def capture_here(request: Capture, layer: Any, inputs: Any) -> None:
    """Capture copies of a layer in the caller's own process, and leave that process's state unchanged."""
    require_supported()
    generators = (paddle.get_rng_state(), np.random.get_state(), random.getstate())
    facts = ModelFacts()

    def build() -> Model:
        """Return a model made from a new copy of the layer."""
        return replace(model_with(copy.deepcopy(layer), inputs), copyable=True)

    try:
        with paddle.set_grad_enabled(True), without_tf32():
            _LayerCapture(request, build, facts).run()
        write_facts(Path(request.out), facts)
    finally:
        paddle.set_rng_state(generators[0])
        np.random.set_state(generators[1])
        random.setstate(generators[2])


class _LayerCapture:
    def __init__(self, request: Capture, build: Callable[[], Model], facts: ModelFacts) -> None:
        def seeded() -> Model:
            """Seed every random generator, and then build the model."""
            seed_everything(request.seed)
            return build()

        self.request = request
        self.facts = facts
        self.recorder = Recorder(Path(request.out), Path(request.root), request.exported, facts.rank)
        model = seeded()
        self.models = FreshModels(model, seeded) if request.live and not model.is_program else None
        self.model = self.models.first if self.models else model
        self._adopt(caller_of(self.model, request))
        self.rows = inputs_of_rows(model, request)

    def run(self) -> None:
        """Capture the model at each input size, and write its calls to disk."""
        request = self.request
        self.facts.notes += self.model.notes
        if self.model.is_program:
            self.facts.checks.append(not_applicable("eager", "no_eager_model"))
            # Write the notes now, in case the program kills the process.
            write_facts(Path(request.out), self.facts)
        self.facts.differences = [None] * len(self.rows)
        tracing().decompose_gradients = request.decompose_gradients
        try:
            for call in (
                self._trace() if request.full_graph and not self.model.is_program else self._intercept()
            ):
                write_call(call)
        finally:
            tracing().decompose_gradients = False
        if self.caller.unpacked:
            self.facts.notes.append(
                f"Tensors inside objects were compared too: {', '.join(self.caller.unpacked[:5])}."
            )

    def _fresh(self) -> Caller:
        """Return a caller of a new model that has not run yet."""
        assert self.models
        return caller_of(self.models(), self.request)

    def _adopt(self, caller: Caller) -> None:
        """Make `caller` the model whose programs are recorded."""
        self.caller = caller
        self.function = paddle.jit.to_static(caller.forward, backend=None, full_graph=True)
        self.recorder.weight_names |= weight_paths(caller)
        self.facts.weights = [weight.name for weight in caller.parameters()]
        self.state = state_of(caller.model) if self.models else {}

    def _trace(self) -> Iterator[Call]:
        """Trace the model as a full graph, compare with eager mode, and yield each row's call."""
        request = self.request
        decomposed = tracing().decomposed
        for row, inputs in enumerate(self.rows):
            # Tracing runs the model's Python, which may leave traced values in it.
            if (
                row
                and self.models
                and not request.dynamic
                and changed(self.state, state_of(self.caller.model))
            ):
                self._adopt(self._fresh())
            check = self._start_eagerly(inputs)
            try:
                call, partial = self._traced_call(row, inputs)
            except Exception as problem:
                if not (check and request.eager_baseline and as_failure(problem).blames_pipeline):
                    raise
                yield self._call_without_program(
                    row, self._with_types(replace(raised(problem, request), call=1))
                )
                continue
            call.decomposed_gradients = tracing().decomposed > decomposed
            if request.second_set:
                given = None if self.model.other_inputs is None else arrays_in(self.model.other_inputs)
                self.recorder.add_second_set(call, partial, given)
            paths = {tensor.name: path for path, tensor in tensors_of(self.state).items()}
            reference = ReferenceWriter(request, self.recorder, partial, inputs.stop_gradient, paths)
            if not self.models:
                reference.add_from_traced_model(call, self.caller)
            elif not check:
                reference.add_from_program(call)
            elif check.first and len(check.first.outputs) != len(reference.keys):
                call = self._compare_other_outputs(call, partial, check)
            else:
                reference.add_from_fresh_models(call, check, self.caller)
                reference.restore_weights(call)
                self._compare_program(call, partial, check)
                reference.restore_weights(call)
            yield call

    def _traced_call(self, row: int, inputs: Inputs) -> tuple[Call, Any]:
        """Trace the model for one row, and record the call. Nothing is compiled until the replay."""
        request = self.request
        arrays = inputs.arrays
        forget_failed_traces()
        restart_layer_numbers()
        seed_everything(request.seed)
        start = time.perf_counter()
        with auto_cast(request), with_quick_call_stacks():
            specs = input_specs(self.model, request, self.rows, row)
            _, partial = self.function.get_concrete_program(specs, is_train=request.training)
        seconds = time.perf_counter() - start
        partial.training = request.training
        seed_everything(request.seed)
        call = self.recorder.begin(partial, arrays, request.seed)
        call.row = row
        call.trace_seconds = seconds
        call.recompiled = call.compiled and row > 0 and request.dynamic
        self.facts.reached = [weight.name for weight in partial._params]
        return call, partial

    def _compare_program(self, call: Call, partial: Any, check: EagerCheck) -> None:
        """Compare the traced program with eager mode.

        to_static runs this same program on every call, so the model is not traced again.
        """
        graph = self.recorder.graph(partial)
        check.may_draw = graph.is_random
        static = LiveModel(self.request, self.caller, check.inputs, program=partial)
        self._conclude(call.row, check, check.compare(static.in_data_parallel()), [call])

    def _compare_other_outputs(self, call: Call, partial: Any, check: EagerCheck) -> Call:
        """Compare a program that returns a different number of tensors than eager mode does."""
        check.finish_first()
        self._compare_program(call, partial, check)
        found = self.facts.differences[call.row]
        return self._call_without_program(call.row, found) if found else call

    def _start_eagerly(self, inputs: Inputs) -> EagerCheck | None:
        """Start a comparison by making the first eager call. Return None if the model cannot run eagerly."""
        if not self.models:
            return None
        check = EagerCheck(self.request, self._fresh, inputs, self._watch)
        try:
            check.start()
        except NoEagerModel as problem:
            if inputs is self.rows[0] and self.models.switch_to_copies():
                self.model = self.models.first
                self._adopt(caller_of(self.model, self.request))
                return self._start_eagerly(inputs)
            # Some op bindings take arguments in a static program that they refuse eagerly.
            self.facts.notes.append(f"{problem}, {NOT_CHECKED}")
            self.facts.checks.append(not_applicable("eager", "no_eager_model"))
            return None
        return check

    def _conclude(self, row: int, check: EagerCheck, found: Difference | None, calls: list[Call]) -> None:
        """Record the outcome of a row's comparison with eager mode."""
        self.facts.differences[row] = locate(check, found and self._with_types(found), calls)
        self.facts.checked_eagerly |= check.has_evidence or found is not None
        self.facts.notes += check.notes
        checks = [] if found else checks_of(check, calls)
        if check.unsteady.unwritten and (unwritten := unwritten_check(check, calls)).outcome == "unresolved":
            # A replay would blame the candidate for the bytes that it happened to find.
            raise CannotJudge(str(unwritten.reason))
        for call in calls:
            call.checks = [*call.checks, *checks]
            if check.unsteady.random:
                call.next_draw = None
            if check.unsteady.unwritten:
                # A replay gets different memory, so the model's results are no reference for it.
                call.reference = {}
                call.gradients = None
                call.eager = False

    def _with_types(self, found: Difference) -> Difference:
        """Add to the difference an argument whose type to_static changed, since that is the likely cause."""
        changes = self.caller.changed_types() if self.request.full_graph and found.call == 1 else []
        return replace(found, causes=[f"to_static passes the argument {change}." for change in changes[:1]])

    @contextmanager
    def _watch(self, call: int) -> Iterator[None]:
        """Record the call's number on disk during the block, in case the call kills the process."""
        out = Path(self.request.out)
        write_facts(out, replace(self.facts, live_call=call))
        try:
            yield
        finally:
            write_facts(out, self.facts)

    def _call_without_program(self, row: int, found: Difference) -> Call:
        """Return a placeholder call for a row where to_static differs from eager mode and gave no program."""
        folder = Path(self.request.out, f"untraced-{row}")
        folder.mkdir(parents=True)
        write_graph(folder, Graph([], [], []))
        self.facts.differences[row] = found
        self.facts.checked_eagerly = True
        return Call(folder, {}, training=self.request.training, row=row, rank=self.facts.rank)

    def _intercept(self) -> Iterator[Call]:
        """Run the model, and yield a call for each program that it runs."""
        compared = [self._compare_under_sot(inputs) for inputs in self.rows]
        request = self.request
        function = self.model.layer
        fallbacks: dict[str, None] = {}
        if not self.model.is_program:
            tracing().watch_sot()
            tracing().on_fallback = fallbacks.setdefault
            dynamic = request.dynamic and isinstance(self.model.inputs, list)
            specs = input_specs(self.model, request, self.rows, 0) if dynamic else None
            function = under_sot(function, specs)
        recorded: list[list[Call]] = []
        for row, (_, found) in enumerate(compared):
            if found and found.message and request.eager_baseline:
                recorded.append([self._call_without_program(row, found)])
            else:
                recorded.append(list(self._run_twice(row, function)))
        self.facts.fallbacks = None if self.model.is_program else list(fallbacks)
        for row, (check, found) in enumerate(compared):
            if check:
                self._conclude(row, check, found, recorded[row])
        calls = [call for of_row in recorded for call in of_row]
        if first := compared[0][0]:
            self._leave_out(idle_sublayers(first))
        trains = first and first.has_gradients and not any(self.facts.differences)
        if trains and calls and not any(call.training for call in calls):
            raise CannotJudge(without_training_graph(list(fallbacks)))
        yield from calls

    def _compare_under_sot(self, inputs: Inputs) -> tuple[EagerCheck | None, Difference | None]:
        """Compare SOT with eager mode, and return the check and any difference."""
        if not (check := self._start_eagerly(inputs)):
            return None, None
        check.finish_first()
        return check, check.compare(check.under_to_static(self._fresh()))

    def _run_twice(self, row: int, function: Any) -> Iterator[Call]:
        """Run the model twice and yield its calls. The second run shows whether it is compiled again."""
        request = self.request
        calls: list[Call] = []

        def hook(run: ProgramRun) -> Any:
            """Record a program's run as a call, make the run, and return its outputs."""
            calls.append(call := self.recorder.begin(run.partial, run.inputs, request.seed))
            names = (tensor.name for tensor in (*run.inputs, *run.weights))
            self.facts.reached = sorted({*self.facts.reached, *names})
            if request.second_set and call.compiled:
                self.recorder.add_second_set(call, run.partial)
            return self.recorder.run_for_reference(call, run)

        for repeat in (False, True):
            args, kwargs = self.caller.fill(self.rows[row].made().arguments)
            restart_layer_numbers()
            try:
                with intercept_runs(hook), auto_cast(request):
                    function(*args, **kwargs)
            except Exception as problem:
                if self.model.notes and as_failure(problem).blames_pipeline:
                    raise CannotJudge(
                        f"{' '.join(self.model.notes)} It failed: {summarise(problem)}"
                    ) from problem
                raise
            for call in calls:
                call.row = row
                call.recompiled = call.compiled and (repeat or (row > 0 and request.dynamic))
                if call.compiled or not repeat:
                    yield call
            calls.clear()

    def _leave_out(self, idle: set[str]) -> None:
        """Remove the weights of unused sublayers from the facts, so that they do not count as run eagerly."""
        unused = {
            weight.name
            for name, weight in self.caller.named_parameters()
            if name.removeprefix("model.").rpartition(".")[0] in idle
        }
        self.facts.weights = [
            name for name in self.facts.weights if name not in unused or name in self.facts.reached
        ]
