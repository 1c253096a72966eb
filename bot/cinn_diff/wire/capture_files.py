"""The capture format: a folder for each program, with a file for each call of it.

program.json   the undecomposed program, in Paddle's own serialisation
graph.json     the same program as a Graph
call-N.json    where the inputs, weights and reference outputs of one call are
tensors.bin    their bytes

Beside those folders, model.json holds the facts about the model as a whole.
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
    # By value id: the outputs that the model itself returned.
    reference: dict[int, Stored] = field(default_factory=dict)
    training: bool = False
    # For the output gradients, and for random ops whose draws cannot be recorded.
    seed: int = 0
    # The call's index among all the calls of its process, and the index of the model's input shape.
    order: int = 0
    row: int = 0
    # Whether the call needed a compilation, and whether an earlier compiled program should have been reused.
    compiled: bool = False
    recompiled: bool = False
    trace_seconds: float = 0.0
    # A note to show in the report.
    note: str | None = None
    # Whether the reference comes from eager mode, and then its gradients by value id, if they were taken.
    eager: bool = False
    gradients: dict[int, Stored] | None = None
    # The next random number after the eager run. A replay that makes the same draws gets the same number.
    next_draw: float | None = None
    # Whether the graph holds gradients that the model computed itself, decomposed as the candidate does it.
    decomposed_gradients: bool = False
    # The same call on the second input set.
    second: Call | None = None
    # The rank that made the call, if there were several ranks.
    rank: int | None = None
    # For a synthetic call: the number of the branch that each control-flow op is forced to take.
    branch: int | None = None
    # The checks that could not be made for this call alone.
    checks: list[Check] = field(default_factory=list)
    # The training step in which the call was made, if the run records a loss curve.
    step: int | None = None

    def inputs(self, graph: Graph) -> list[Stored]:
        """Return the feeds that are not weights and did not come from other ranks."""
        own = (value for value in self.feeds if value not in graph.received)
        return [self.feeds[value] for value in own if not graph.values[value].parameter]


@dataclass
class ModelFacts:
    notes: list[str] = field(default_factory=list)
    # The names of the model's weights, and of the weights that reached a captured graph.
    weights: list[str] = field(default_factory=list)
    reached: list[str] = field(default_factory=list)
    # Why SOT ran parts eagerly. None when the whole model is one graph.
    fallbacks: list[str] | None = None
    # Whether to_static was compared with eager mode on the model as a whole, and what that found in each row.
    checked_eagerly: bool = False
    differences: list[Difference | None] = field(default_factory=list)
    # Whether a to_static call of a script returned a tensor that has a gradient.
    trains: bool = False
    # Whether the model replaced some of Paddle's functions. The process must then not capture another model.
    patched_paddle: bool = False
    # The number of the call that a live model is making under to_static. It stays in the file if the call
    # kills the process.
    live_call: int | None = None
    rank: int | None = None
    # The checks that the capture could not make. They are added to the checks of each row of the model.
    checks: list[Check] = field(default_factory=list)


def write_facts(folder: Path, facts: ModelFacts) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / FACTS, asdict(facts))


def read_facts(root: Path) -> list[ModelFacts]:
    """Return the facts that each process wrote below `root`."""
    found = [ModelFacts(**_read(path)) for path in sorted(root.rglob(FACTS))]
    for facts in found:
        facts.differences = [data and _difference(cast("dict[str, Any]", data)) for data in facts.differences]
        facts.checks = [Check(**cast("dict[str, Any]", data)) for data in facts.checks]
    return found


def _difference(data: dict[str, Any]) -> Difference:
    """Rebuild a Difference from its JSON form."""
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
    """Return every finished call below `root`, sorted by process and then by the order of the calls."""
    calls = [_call(path.parent, _read(path)) for path in root.rglob("call-*.json")]
    return sorted(calls, key=lambda call: (call.folder.parent, call.order))


def _call_data(call: Call) -> dict[str, Any]:
    """Return a call's JSON form, with tensor paths relative to the call's folder."""
    data = {**vars(call), "second": call.second and _call_data(call.second)}
    del data["folder"]
    data["checks"] = [asdict(check) for check in call.checks]
    for key in (key for key in _TENSOR_FIELDS if data[key]):
        data[key] = {value: {**asdict(at), "path": Path(at.path).name} for value, at in data[key].items()}
    return data


def _call(folder: Path, data: dict[str, Any]) -> Call:
    """Rebuild a Call from its JSON form, with its tensors in `folder`."""
    for key in (key for key in _TENSOR_FIELDS if data.get(key)):
        data[key] = {
            int(value): Stored(str(folder / at["path"]), at["offset"], at["dtype"], tuple(at["shape"]))
            for value, at in data[key].items()
        }
    data["checks"] = [Check(**check) for check in data.get("checks", ())]
    second = data.pop("second", None)
    return Call(folder, **data, second=_call(folder, second) if second else None)


def _write(path: Path, data: dict[str, Any]) -> None:
    """Write the data as JSON with the format version, replacing the file atomically."""
    # A script may be stopped at any moment, and half a file must not look like a capture.
    unfinished = path.with_suffix(".part")
    unfinished.write_text(json.dumps({"version": VERSION, **data}))
    unfinished.replace(path)


def _read(path: Path) -> dict[str, Any]:
    """Read a JSON file of a capture. Raise CannotJudge if its format version differs."""
    data: dict[str, Any] = json.loads(path.read_text())
    if (version := data.pop("version", None)) != VERSION:
        raise CannotJudge(f"{path} is a capture of version {version}; upgrade cinn-diff to open it.")
    return data
