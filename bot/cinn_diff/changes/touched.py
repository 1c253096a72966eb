"""Maps a change to the ops that it touches.

A changed line belongs to the declaration around it. A rule, a gradient, a shape function, a kernel or a
lowering is named after its op. A pass's pattern touches the ops that it mentions. A helper touches the ops of
whatever uses it in its file, or else the op that the file is named after. The rest of the compiler touches no
one op.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from ..core.rows.coverage import PLUMBING
from .declarations import Declaration, declarations
from .op_names import op_named
from .patches import Version, both_versions

NAMED_AFTER_OPS = re.compile(
    r"(^|/)(paddle/(fluid/(prim|primitive|pir/dialect/operator)|phi/(kernels|infermeta|ops/yaml|api/yaml)"
    r"|cinn/hlir/(op|pe|dialect/operator/ir))|python/paddle/decomposition)/"
)
PASSES = re.compile(r"(^|/)paddle/(fluid/pir|cinn/hlir/dialect/operator)/transforms/")
# Tests, and the ops of other devices and other kinds of tensor.
NOT_COMPILED_HERE = re.compile(r"/(xpu|sparse|selected_rows|strings|spmd_rules)/|_test\.\w+$")
SOURCE_FILES = (".h", ".cc", ".cu", ".cuh", ".py", ".yaml")
WORD = re.compile(r"\w+")
MENTION = re.compile(r'dialect::(\w+Op)\b|"(?:pd_op|onednn_op|cinn_op)\.(\w+)"')


@dataclass(frozen=True)
class ChangedFile:
    path: str
    # Its unified diff. None when that is not to be had; the whole file then counts as changed.
    patch: str | None
    # The file after the change; None when it was removed.
    text: str | None


def may_hold_ops(path: str) -> bool:
    in_compiler = NAMED_AFTER_OPS.search(path) or PASSES.search(path)
    return bool(in_compiler) and path.endswith(SOURCE_FILES) and not NOT_COMPILED_HERE.search(path)


def touched_ops(files: Iterable[ChangedFile]) -> list[str]:
    """Sorted, without `pd_op.` or `_grad`."""
    found: set[str] = set()
    for file in files:
        if may_hold_ops(file.path):
            for version in both_versions(file.patch, file.text):
                found |= _touched_in(file.path, version)
    return sorted(found)


def _touched_in(path: str, version: Version) -> set[str]:
    if not version.changed:
        return set()
    everything = declarations(path, version.lines)
    of_file = op_named(posixpath.basename(path).partition(".")[0]) if "/kernels/" in path else None
    own = [_own_ops(path, declaration, of_file) for declaration in everything]
    changed = [place for place, it in enumerate(everything) if not version.changed.isdisjoint(it.lines)]
    # A helper leads to its name, and a name to each declaration that uses it.
    onward: dict[Hashable, list[Hashable]] = defaultdict(list)
    back: dict[Hashable, list[Hashable]] = defaultdict(list)
    for place, declaration in enumerate(everything):
        links: list[tuple[Hashable, Hashable]] = [
            (word, place) for word in set(WORD.findall(declaration.text))
        ]
        links += [] if own[place] else [(place, declaration.name.rpartition("::")[2])]
        for start, end in links:
            onward[start].append(end)
            back[end].append(start)
    served = _reached(changed, onward)
    serving = _reached([place for place, ops in enumerate(own) if ops], back)
    found = {op for place, ops in enumerate(own) if place in served for op in ops}
    return found | ({of_file} if of_file and not serving.issuperset(changed) else set())


def _reached(starts: Iterable[Hashable], links: Mapping[Hashable, list[Hashable]]) -> set[Hashable]:
    found = set(pending := list(starts))
    while pending:
        new = set(links.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _own_ops(path: str, declaration: Declaration, of_file: str | None) -> set[str]:
    name = declaration.name
    if PASSES.search(path) or path.endswith(".py"):
        mentioned = (
            op_named(found[1] or found[2]) for found in MENTION.finditer(declaration.text.replace("'", '"'))
        )
        return {op for op in mentioned if op and op not in PLUMBING}
    # In one op's file, a helper such as `Transpose` is not the op of that name.
    if of_file and name[:1].isupper() and not name.endswith("Kernel"):
        return set()
    return {op} if (op := op_named(name)) else set()
