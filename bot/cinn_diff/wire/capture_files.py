"""The capture format: a folder for each program, with a file for each call of it.

program.json   the undecomposed program, in Paddle's own serialisation
graph.json     the same program as a Graph
call-N.json    where the inputs, weights and original outputs of one call are
tensors.bin    their bytes

Beside those folders, model.json holds what concerns the model as a whole.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, cast

from ..core.checks import Check
from ..core.compare.difference import Difference
from ..core.errors import CannotJudge
from ..core.graphs.graph import Graph, Op, Value
from ..core.results import Element, ErrorSize, Mismatch
from .tensors import Stored

VERSION = 1
PROGRAM = "program.json"
GRAPH = "graph.json"
TENSORS = "tensors.bin"
FACTS = "model.json"
_TENSOR_FIELDS = ("feeds", "reference", "gradients")


@dataclass
class Call:
    folder: Path
    # By value id: inputs and weights.
    feeds: dict[int, Stored]
    # By value id: what the original model returned.
    reference: dict[int, Stored] = field(default_factory=dict)
    training: bool = False
    # For the output gradients, and for random ops whose draws cannot be recorded.
    seed: int = 0
    # Its place among all the calls of its process, and which of a model's input shapes it belongs to.
    order: int = 0
    row: int = 0
    # Whether it needed a compilation, and whether an earlier one should have served.
    compiled: bool = False
    recompiled: bool = False
    trace_seconds: float = 0.0
    # For the report.
    note: str | None = None
    # Whether the reference comes from eager mode, and then its gradients by value id, if they were taken.
    eager: bool = False
    gradients: dict[int, Stored] | None = None
    # The random number that followed the eager run. A replay that draws as that run did ends at the same.
    next_draw: float | None = None
    # The graph holds gradients that the model took itself, as the candidate decomposes them.
    decomposed_gradients: bool = False
    # The same call on the second set of data.
    second: Call | None = None
    # Which rank made it, when there were several.
    rank: int | None = None
    # For a call that was made up: the number of the branch that each op is made to take.
    branch: int | None = None
    # The checks that could not be made for this call alone.
    checks: list[Check] = field(default_factory=list)
    # In a run whose loss curve is kept: the training step in which it was made.
    step: int | None = None

    def inputs(self, graph: Graph) -> list[Stored]:
        """The feeds that are neither weights nor from other ranks."""
        own = (value for value in self.feeds if value not in graph.received)
        return [self.feeds[value] for value in own if not graph.values[value].parameter]


@dataclass
class ModelFacts:
    notes: list[str] = field(default_factory=list)
    # The names of its weights, and of those that a captured graph was given.
    weights: list[str] = field(default_factory=list)
    reached: list[str] = field(default_factory=list)
    # Why SOT ran parts eagerly. None when the whole model is one graph.
    fallbacks: list[str] | None = None
    # Whether to_static was compared with eager mode on the model as a whole, and what that found in each row.
    checked_eagerly: bool = False
    differences: list[Difference | None] = field(default_factory=list)
    # A to_static call of a script returned a tensor that has a gradient.
    trains: bool = False
    # It replaced some of Paddle's functions, so the process must not capture another model.
    patched_paddle: bool = False
    # The call that a live model is making under to_static. It stays if that ends the process.
    live_call: int | None = None
    rank: int | None = None
    # The checks that the capture could not make. Each row of the model gets them in its ledger.
    checks: list[Check] = field(default_factory=list)


def write_facts(folder: Path, facts: ModelFacts) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / FACTS, asdict(facts))


def read_facts(root: Path) -> list[ModelFacts]:
    """One for each process."""
    found = [ModelFacts(**_read(path)) for path in sorted(root.rglob(FACTS))]
    for facts in found:
        facts.differences = [data and _difference(cast("dict[str, Any]", data)) for data in facts.differences]
        facts.checks = [Check(**cast("dict[str, Any]", data)) for data in facts.checks]
    return found


def _difference(data: dict[str, Any]) -> Difference:
    worst = [Element(**element) for element in data["mismatch"].pop("worst")]
    sizes = {kind: ErrorSize(**size) for kind, size in data.pop("sizes", {}).items()}
    return Difference(Mismatch(**data.pop("mismatch"), worst=worst), sizes=sizes, **data)


def write_graph(folder: Path, graph: Graph) -> None:
    ops = [vars(op) for op in graph.ops]
    values = [vars(value) for value in graph.values]
    rest = {entry.name: getattr(graph, entry.name) for entry in fields(graph)}
    _write(folder / GRAPH, rest | {"ops": ops, "values": values})


def read_graph(folder: Path) -> Graph:
    data = _read(folder / GRAPH)
    ops = [Op(**op) for op in data.pop("ops")]
    values = [Value(**value) for value in data.pop("values")]
    return Graph(ops, values, **data)


def write_call(call: Call) -> None:
    _write(call.folder / f"call-{call.order}.json", _call_data(call))


def read_calls(root: Path) -> list[Call]:
    """Every finished call below `root`: by process, then in the order in which they were made."""
    calls = [_call(path.parent, _read(path)) for path in root.rglob("call-*.json")]
    return sorted(calls, key=lambda call: (call.folder.parent, call.order))


def _call_data(call: Call) -> dict[str, Any]:
    data = {**vars(call), "second": call.second and _call_data(call.second)}
    del data["folder"]
    data["checks"] = [asdict(check) for check in call.checks]
    for key in (key for key in _TENSOR_FIELDS if data[key]):
        data[key] = {value: {**asdict(at), "path": Path(at.path).name} for value, at in data[key].items()}
    return data


def _call(folder: Path, data: dict[str, Any]) -> Call:
    for key in (key for key in _TENSOR_FIELDS if data.get(key)):
        data[key] = {
            int(value): Stored(str(folder / at["path"]), at["offset"], at["dtype"], tuple(at["shape"]))
            for value, at in data[key].items()
        }
    data["checks"] = [Check(**check) for check in data.get("checks", ())]
    second = data.pop("second", None)
    return Call(folder, **data, second=_call(folder, second) if second else None)


def _write(path: Path, data: dict[str, Any]) -> None:
    # A script may be stopped at any moment, and half a file must not look like a capture.
    unfinished = path.with_suffix(".part")
    unfinished.write_text(json.dumps({"version": VERSION, **data}))
    unfinished.replace(path)


def _read(path: Path) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(path.read_text())
    if (version := data.pop("version", None)) != VERSION:
        raise CannotJudge(f"{path} is a capture of version {version}; upgrade cinn-diff to open it.")
    return data
