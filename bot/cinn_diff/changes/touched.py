"""Maps a change to the ops that it touches.

A changed line belongs to the declaration around it. A rule, a gradient, a shape function, a kernel or a
lowering is named after its op. A pass's pattern touches the ops that it mentions. A helper touches the ops of
whatever uses it in its file, or else the op that the file is named after. The rest of the compiler touches no
one op.
"""

from __future__ import annotations

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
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
PASS_NAME = re.compile(r'(?:REGISTER_IR_PASS\(\s*|Pass\(\s*")(\w+)')
MAX_PLACES = 5
WORD = re.compile(r"\w+")
MENTION = re.compile(r'dialect::(\w+Op)\b|"(?:pd_op|onednn_op|cinn_op)\.(\w+)"')


@dataclass(frozen=True)
class ChangedFile:
    path: str
    # The file's unified diff. None if that is not available, and the whole file then counts as changed.
    patch: str | None
    # The file after the change; None when it was removed.
    text: str | None


def may_hold_ops(path: str) -> bool:
    in_compiler = NAMED_AFTER_OPS.search(path) or PASSES.search(path)
    return bool(in_compiler) and path.endswith(SOURCE_FILES) and not NOT_COMPILED_HERE.search(path)


def touched_ops(files: Iterable[ChangedFile]) -> list[str]:
    """Return the sorted names of the touched ops, without `pd_op.` or `_grad`."""
    return sorted({op for file in files for op, _ in _op_lines(file)})


def changed_places(files: Iterable[ChangedFile]) -> dict[str, list[str]]:
    """Return the first few changes of each touched op and pass, as `path:line` in the new file."""
    found: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for file in files:
        for name, line in (*_op_lines(file), *_pass_lines(file)):
            found[name].add((file.path, line))
    return {
        name: [f"{path}:{line}" for path, line in sorted(found[name])[:MAX_PLACES]] for name in sorted(found)
    }


def _op_lines(file: ChangedFile) -> Iterator[tuple[str, int]]:
    for version in both_versions(file.patch, file.text) if may_hold_ops(file.path) else ():
        if version.changed:
            yield from _touched_in(file.path, version)


def _pass_lines(file: ChangedFile) -> Iterator[tuple[str, int]]:
    """Yield each pass that a file defines, with the file's changed lines. Any change to the file counts.

    A pass may be logged under another name than it is registered by, so every name is yielded.
    """
    names = {name.replace("mkldnn", "onednn") for name in PASS_NAME.findall(file.text or "")}
    for version in both_versions(file.patch, file.text) if names and PASSES.search(file.path) else ():
        yield from itertools.product(names, _run_starts(version, range(len(version.lines))))


def _run_starts(version: Version, lines: range) -> list[int]:
    """Return the first line of each run of changed lines, up to `MAX_PLACES`."""
    changed = version.changed
    starts = (at for at in lines if at in changed and (at == lines.start or at - 1 not in changed))
    return [changed[at] for at in itertools.islice(starts, MAX_PLACES)]


def _touched_in(path: str, version: Version) -> Iterator[tuple[str, int]]:
    """Yield each op that a file's changes touch, directly or through helpers, with the line."""
    everything = declarations(path, version.lines)
    of_file = op_named(posixpath.basename(path).partition(".")[0]) if "/kernels/" in path else None
    own = [_own_ops(path, declaration, of_file) for declaration in everything]
    changes = [
        (place, line)
        for place, declaration in enumerate(everything)
        for line in _run_starts(version, declaration.lines)
    ]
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
    reaching = _spread(changes, onward)
    for place, ops in enumerate(own):
        yield from itertools.product(ops, reaching[place])
    serving = _spread([(place, 0) for place, ops in enumerate(own) if ops], back)
    yield from ((of_file, line) for place, line in changes if of_file and not serving[place])


def _spread(
    starts: Iterable[tuple[Hashable, int]], links: Mapping[Hashable, list[Hashable]]
) -> dict[Hashable, list[int]]:
    """Return the changed lines that reach each node through `links`.

    Each node keeps only the nearest few, so each link is followed only a few times.
    """
    found: dict[Hashable, list[int]] = defaultdict(list)
    queue = list(starts)
    for node, line in queue:
        if line not in found[node] and len(found[node]) < MAX_PLACES:
            found[node].append(line)
            queue += [(other, line) for other in links.get(node, ())]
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
