"""Decides which file of one dump stands for which of the other, and which have no counterpart."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from .folder import Dump, TensorFile


class Pair(NamedTuple):
    base: TensorFile
    candidate: TensorFile
    # Files are written after the op ran, so those of a variable that it updates all hold the result.
    in_place: bool

    @property
    def variable(self) -> str:
        return self.candidate.variable

    @property
    def is_output(self) -> bool:
        return self.candidate.is_output


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)
    # Files that one side has and that compilation does not explain.
    only_base: list[TensorFile] = field(default_factory=list)
    only_candidate: list[TensorFile] = field(default_factory=list)
    # Variables inside compiled code, which only one side ever holds in memory.
    fused_away: set[str] = field(default_factory=set)
    # Inputs that one side lacks by chance, and whose variables were compared through other files.
    freed: set[TensorFile] = field(default_factory=set)


def is_compiled(op: str) -> bool:
    return op.startswith("cinn_")


def is_temporary(variable: str) -> bool:
    """Paddle's own name for an op's result, as against a weight or an input."""
    return "tmp_" in variable


def pair_up(base: Dump, candidate: Dump) -> Pairing:
    """By file name, or else by variable, since CINN replaces the ops of a cluster with its own."""
    base_files: dict[str, list[TensorFile]] = defaultdict(list)
    for file in base.tensors.values():
        base_files[file.variable].append(file)
    spare = {file for name, file in base.tensors.items() if name not in candidate.tensors}
    updated = _updated(base) | _updated(candidate)
    clustered = {name for cluster in candidate.clusters for name in cluster.variables}
    borders = {name for cluster in candidate.clusters for name in cluster.inputs + cluster.outputs}

    found = Pairing()
    for name, file in candidate.tensors.items():
        other = base.tensors.get(name)
        if other is None:
            other = _counterpart(file, base_files[file.variable], spare, updated)
            if other is None and is_compiled(file.op) and file.variable not in borders:
                found.fused_away.add(file.variable)
            elif other is None or not (other in spare or is_compiled(file.op) or file.variable in clustered):
                found.only_candidate.append(file)
        if other:
            found.pairs.append(Pair(other, file, (other.op, other.variable) in updated))
    _place_spare_files(found, spare, clustered, borders)
    return found


def _place_spare_files(
    found: Pairing, spare: set[TensorFile], clustered: set[str], borders: set[str]
) -> None:
    """Those of the base that the candidate has under no equal name."""
    compared = {pair.variable for pair in found.pairs}
    replaced = {(pair.variable, pair.base.is_output) for pair in found.pairs if pair.base in spare}
    for file in sorted(spare):
        if file.variable in clustered and file.variable not in borders:
            found.fused_away.add(file.variable)
        elif (file.variable, file.is_output) in replaced:
            continue
        elif not (file.variable in clustered and file.variable in compared):
            found.only_base.append(file)
    found.fused_away -= compared
    for files in (found.only_base, found.only_candidate):
        found.freed |= {file for file in files if _reads_only_the_shape(file) and file.variable in compared}
        files[:] = [file for file in files if file not in found.freed]


def _reads_only_the_shape(file: TensorFile) -> bool:
    """Paddle may free such an input before it is dumped, so two equal runs can differ in having its file."""
    return not file.is_output and (file.op.endswith(("_grad", "_like")) or file.op in ("shape", "size"))


def _updated(dump: Dump) -> set[tuple[str, str]]:
    files = [file for file in dump.tensors.values() if not is_compiled(file.op)]
    read = {(file.op, file.variable) for file in files if not file.is_output}
    written = {(file.op, file.variable) for file in files if file.is_output}
    writers = Counter(variable for _, variable in written)
    # A temporary that one type both writes and reads only passes between two ops of that type.
    return {(op, name) for op, name in written & read if writers[name] > 1 or not is_temporary(name)}


def _counterpart(
    file: TensorFile, choices: list[TensorFile], spare: set[TensorFile], updated: set[tuple[str, str]]
) -> TensorFile | None:
    # A weight has several values in one dump: as initialised, as read, and as the optimiser left it.
    def distance(other: TensorFile) -> tuple[bool, ...]:
        return other not in spare, other.is_output != file.is_output, (other.op, other.variable) in updated

    return min(choices, key=distance, default=None)
