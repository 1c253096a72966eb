"""Gives a traced call its eager reference: the model's results in eager mode, to compare the replay with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import paddle

from ...core.arrays import same_bits
from ...core.checks import not_applicable, unresolved
from ...wire.capture_files import TENSORS, Call
from ...wire.capture_request import Capture
from ...wire.tensors import append_tensor
from ..eager.caller import Caller
from ..eager.inputs import Inputs
from ..eager.live_check import EagerCheck
from ..eager.live_model import IN_MODEL, LiveModel, Ran
from ..exceptions import as_failure
from ..replay.recorder import Recorder
from ..tensors import set_value

NOT_CHECKED = "so to_static was not checked against eager mode."
NOT_DIFFERENTIATED = "so to_static's gradients were not checked against eager mode."


class ReferenceWriter:
    def __init__(
        self,
        request: Capture,
        recorder: Recorder,
        partial: Any,
        stop_gradient: Sequence[bool],
        paths: Mapping[str, str],
    ) -> None:
        """Set up the writer. `paths` maps each tensor's name to its path in the model."""
        self.request = request
        self.recorder = recorder
        self.partial = partial
        self.stop_gradient = stop_gradient
        self.program = program = recorder.programs[id(partial)]
        # The path of each of the program's weights. A newly built model has its own weight at the same path.
        self.paths = {
            value: paths.get(weight.name, weight.name)
            for value, weight in zip(program.parameters, partial._params, strict=True)
        }
        # The value id of each tensor that the model returns. The program returns a repeated tensor only once.
        returned = (
            leaf
            for leaf in paddle.utils.flatten(partial._outputs._raw_input)
            if isinstance(leaf, paddle.pir.Value)
        )
        self.keys = [program.graph.outputs[partial._outputs._var_map[value]] for value in returned]

    def add_from_fresh_models(self, call: Call, check: EagerCheck, traced: Caller) -> None:
        """Add the reference from the first eager call of `check`.

        If that call had views or several ranks, which a replay does not have, run a new model instead.
        """
        check.keys = self.keys
        first = check.finish_first()
        weights = self._own_weights()
        hidden = [path for path in weights if path not in check.eager.tensors]
        trained = [path for path in hidden if self.request.training and not weights[path].stop_gradient]
        if trained and check.has_all_gradients:
            self._add_with_hidden_weights(call, traced, trained[0])
        elif not self.program.as_traced:
            return
        elif check.inputs.are_apart and self.request.world_size == 1:
            self._keep(call, first, check.has_all_gradients)
        else:
            self._run(call, LiveModel(self.request, check.fresh(), self._inputs(call)))
        if call.second and self.request.eager_baseline and not hidden and self.request.world_size == 1:
            model = LiveModel(self.request, check.fresh(), self._inputs(call.second))
            self._load(call.second, model.tensors)
            self._run(call.second, model)

    def _add_with_hidden_weights(self, call: Call, traced: Caller, name: str) -> None:
        """Add the reference from the traced model, whose weights are known from its program.

        This is for a model with weights, such as `name`, that cannot be found in a newly built copy.
        """
        self.add_from_traced_model(call, traced)
        self.restore_weights(call)
        if call.gradients is None:
            reason = (
                f"The gradient of {name} could not be checked against eager mode, since the model reaches "
                "that weight through no attribute, closure or global. Make its layer a sublayer."
            )
            call.checks = [*call.checks, unresolved("eager_gradients", reason)]

    def add_from_traced_model(self, call: Call, caller: Caller) -> None:
        """Add the reference by running the traced model eagerly.

        The model must have no state but its weights.
        """
        if not self.program.as_traced:
            call.checks = [*call.checks, not_applicable("eager", "no_eager_model")]
            return

        def on_data_of(data_call: Call) -> LiveModel:
            """Return the traced model, ready to run eagerly on this call's inputs."""
            return LiveModel(self.request, caller, self._inputs(data_call), state=self._own_weights())

        for data_call in filter(None, (call, call.second if self.request.eager_baseline else None)):
            if data_call is not call:
                self.restore_weights(data_call)
            self._run(data_call, on_data_of(data_call))
            if data_call.eager and self.program.graph.is_random:
                # Some ops draw from a generator that no seed reaches.
                self.restore_weights(data_call)
                again = dict(zip(self.keys, on_data_of(data_call).forward().outputs, strict=True))
                if not all(same_bits(at.read(), again[value]) for value, at in data_call.reference.items()):
                    data_call.next_draw = None

    def add_from_program(self, call: Call) -> None:
        """Add the reference by running the traced program, for a model that cannot run eagerly."""
        if self.program.as_traced:
            training = self.partial.training
            self.partial.training = False
            outputs = paddle.utils.flatten(self.partial([self._inputs(call).made().arguments]))
            self.partial.training = training
            self._keep_outputs(call, [output for output in outputs if isinstance(output, paddle.Tensor)])
            self.restore_weights(call)

    def restore_weights(self, call: Call) -> None:
        """Set the traced program's weights to the values that were recorded for the call."""
        self._load(call, self._own_weights())

    def _own_weights(self) -> dict[str, Any]:
        """Return the traced program's weights by their paths in the model."""
        return dict(zip(self.paths.values(), self.partial._params, strict=True))

    def _load(self, call: Call, tensors: Mapping[str, Any]) -> None:
        """Copy the call's recorded weights into `tensors`, which are keyed by path."""
        for value, path in self.paths.items():
            set_value(tensors[path], call.feeds[value].read())

    def _inputs(self, call: Call) -> Inputs:
        """Return the call's recorded inputs, each in its own memory."""
        return Inputs.apart([call.feeds[value].read() for value in self.program.inputs], self.stop_gradient)

    def _run(self, call: Call, model: LiveModel) -> None:
        """Run the model eagerly for the call's reference, and note any part that cannot run."""
        try:
            ran = model.forward()
        except Exception as problem:
            # Some op bindings take arguments in a static program that they refuse eagerly.
            call.note = f"It cannot run eagerly ({_refusal(problem)}), {NOT_CHECKED}"
            call.checks = [*call.checks, not_applicable("eager", "no_eager_model")]
            self.add_from_program(call)
            return
        try:
            model.backward(ran, self.keys)
        except Exception as problem:
            call.note = f"Its backward cannot run eagerly ({_refusal(problem)}), {NOT_DIFFERENTIATED}"
            call.checks = [*call.checks, not_applicable("eager_gradients", "no_eager_model")]
        self._keep(call, ran, with_gradients=True)

    def _keep(self, call: Call, ran: Ran, with_gradients: bool) -> None:
        """Save the results of an eager run as the call's reference."""
        call.eager = True
        call.next_draw = ran.next_draw
        self._keep_outputs(call, ran.outputs)
        # A replay's gradients stop at a collective and restart from generated ones, so they have no
        # reference.
        if with_gradients and not self.program.graph.collectives and ran.gradients is not None:
            names = {value: f"input {at}" for at, value in enumerate(self.program.inputs)} | self.paths
            found = {value: ran.gradients[name] for value, name in names.items() if name in ran.gradients}
            call.gradients = {
                value: append_tensor(call.folder / TENSORS, gradient) for value, gradient in found.items()
            }

    def _keep_outputs(self, call: Call, outputs: Sequence[Any]) -> None:
        """Save the outputs as the call's reference. Raise ValueError if their number is wrong."""
        if len(outputs) != len(self.keys):
            raise ValueError(
                f"The model returns {len(outputs)} tensors eagerly and {len(self.keys)} under to_static."
            )
        self.recorder.keep_reference(call, self.partial, dict(zip(self.keys, outputs, strict=True)))


def _refusal(problem: Exception) -> str:
    """Return the type name of an exception that the model raised in eager mode.

    Raise any other exception again, since it does not show that the model cannot run eagerly.
    """
    if IN_MODEL not in vars(problem) or not as_failure(problem).blames_pipeline:
        raise problem
    return type(problem).__name__
