"""Opens a program that a newer Paddle wrote, as a reproducer must while `git bisect` goes back in time.

Paddle upgrades older programs, but not the reverse. The usual change is an attribute widened to 64 bits.
"""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import paddle
from paddle.base import core

WRONG_TYPE = re.compile(r"Type of attribute: (\w+) is not ")


def deserialise(path: Path) -> Any:
    """Read a program file, and narrow the 64-bit attributes that this Paddle refuses."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "program.json")
        core.serialize_pir_program(paddle.pir.Program(), str(copy))
        if _version(path) <= _version(copy):
            return _read(path)
        document = json.loads(path.read_text())
        narrowed = set()
        while True:
            copy.write_text(json.dumps(document))
            name = _refused_attribute(_read(copy))
            if name is None or name in narrowed:
                return _read(copy)
            narrowed.add(name)
            _narrow(document, name)


def _read(path: Path) -> Any:
    """Read a program file with Paddle's own reader, with no changes."""
    program = paddle.pir.Program()
    core.deserialize_pir_program(str(path), program)
    return program


def _version(path: Path) -> int:
    """Return the format version of a program file, or 0 if none is found."""
    with path.open() as file:
        found = re.search(r'"version":\s*(\d+)', file.read(200))
    return int(found[1]) if found else 0


def _refused_attribute(program: Any) -> str | None:
    """Return the name of an attribute whose type this Paddle refuses, or None."""
    # Any pass verifies the ops.
    passes = paddle.pir.PassManager()
    passes.add_pass("common_subexpression_elimination_pass", {})
    try:
        passes.run(program)
    except ValueError as problem:
        if found := WRONG_TYPE.search(str(problem)):
            return found[1]
    return None


def _narrow(node: Any, name: str) -> None:
    """Change each attribute of this name in a program's JSON from 64 to 32 bits, in place."""
    if isinstance(node, dict) and node.get("N") == name:
        node["AT"] = json.loads(json.dumps(node["AT"]).replace("a_f64", "a_f32").replace("a_i64", "a_i32"))
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _narrow(child, name)
