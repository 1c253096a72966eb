"""The capture format: a folder for each program, with a file for each call of it.

program.json   the undecomposed program, in Paddle's own serialisation
graph.json     the same program as a Graph
call-N.json    where the inputs, weights and original outputs of one call are
tensors.bin    their bytes
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import CannotJudge
from ..core.graph import Graph, Op, Value
from .tensors import Stored

VERSION = 1
PROGRAM = "program.json"
GRAPH = "graph.json"
TENSORS = "tensors.bin"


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

    def inputs(self, graph: Graph) -> list[Stored]:
        """The feeds that are not weights."""
        return [stored for value, stored in self.feeds.items() if not graph.values[value].parameter]


def write_graph(folder: Path, graph: Graph) -> None:
    ops, values = [vars(op) for op in graph.ops], [vars(value) for value in graph.values]
    _write(folder / GRAPH, {"ops": ops, "values": values, "outputs": graph.outputs})


def read_graph(folder: Path) -> Graph:
    data = _read(folder / GRAPH)
    return Graph(
        [Op(**op) for op in data["ops"]], [Value(**value) for value in data["values"]], data["outputs"]
    )


def write_call(call: Call) -> None:
    def located(tensors: Mapping[int, Stored]) -> dict[int, dict[str, Any]]:
        return {
            value: {**asdict(stored), "path": Path(stored.path).name} for value, stored in tensors.items()
        }

    data = {**vars(call), "feeds": located(call.feeds), "reference": located(call.reference)}
    del data["folder"]
    _write(call.folder / f"call-{call.order}.json", data)


def read_calls(root: Path) -> list[Call]:
    """Every finished call below `root`: by process, then in the order in which they were made."""
    calls = []
    for path in root.rglob("call-*.json"):
        data = _read(path)
        for key in ("feeds", "reference"):
            data[key] = {
                int(value): Stored(
                    str(path.parent / at["path"]), at["offset"], at["dtype"], tuple(at["shape"])
                )
                for value, at in data[key].items()
            }
        calls.append(Call(path.parent, **data))
    return sorted(calls, key=lambda call: (call.folder.parent, call.order))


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
