"""Pairs each file of one dump with its counterpart in the other dump, and lists the unpaired files."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from .folder import Dump, TensorFile


class Pair(NamedTuple):
    base: TensorFile
    candidate: TensorFile
    # True if the op updates the variable in place. Files are written after the op ran, so even the input file
    # then holds the result.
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
    """Return whether Paddle generated this name for an op's result, rather than for a weight or an input."""
    return "tmp_" in variable


def pair_up(base: Dump, candidate: Dump) -> Pairing:
    """Pair the files by name, or else by variable, because CINN replaces a cluster's ops with its own."""
    base_files: dict[str, list[TensorFile]] = defaultdict(list)
    for file in base.tensors.values():
        base_files[file.variable].append(file)
    spare = {file for name, file in base.tensors.items() if name not in candidate.tensors}
    updated = _updated(base) | _updated(candidate)
    clustered = {name for cluster in candidate.clusters for name in cluster.variables}
    borders = {name for cluster in candidate.clusters for name in cluster.inputs + cluster.outputs}

    pairing = Pairing()
    for name, file in candidate.tensors.items():
        other = base.tensors.get(name)
        if other is None:
            other = _counterpart(file, base_files[file.variable], spare, updated)
            if other is None and is_compiled(file.op) and file.variable not in borders:
                pairing.fused_away.add(file.variable)
            elif other is None or not (other in spare or is_compiled(file.op) or file.variable in clustered):
                pairing.only_candidate.append(file)
        if other:
            pairing.pairs.append(Pair(other, file, (other.op, other.variable) in updated))
    _place_spare_files(pairing, spare, clustered, borders)
    return pairing


def _place_spare_files(
    pairing: Pairing, spare: set[TensorFile], clustered: set[str], borders: set[str]
) -> None:
    """Classify the `spare` files: the base's files for which the candidate has no file of the same name."""
    compared = {pair.variable for pair in pairing.pairs}
    replaced = {(pair.variable, pair.base.is_output) for pair in pairing.pairs if pair.base in spare}
    for file in sorted(spare):
        if file.variable in clustered and file.variable not in borders:
            pairing.fused_away.add(file.variable)
        elif (file.variable, file.is_output) in replaced:
            continue
        elif not (file.variable in clustered and file.variable in compared):
            pairing.only_base.append(file)
    pairing.fused_away -= compared
    for files in (pairing.only_base, pairing.only_candidate):
        pairing.freed |= {file for file in files if _reads_only_the_shape(file) and file.variable in compared}
        files[:] = [file for file in files if file not in pairing.freed]


def _reads_only_the_shape(file: TensorFile) -> bool:
    """Return whether the file is an input whose op may need only its shape.

    Paddle may free such an input before it is dumped, so only one of two equal runs may have its file.
    """
    return not file.is_output and (file.op.endswith(("_grad", "_like")) or file.op in ("shape", "size"))


def _updated(dump: Dump) -> set[tuple[str, str]]:
    """Return each op type and variable where the op updates the variable in place."""
    files = [file for file in dump.tensors.values() if not is_compiled(file.op)]
    read = {(file.op, file.variable) for file in files if not file.is_output}
    written = {(file.op, file.variable) for file in files if file.is_output}
    writers = Counter(variable for _, variable in written)
    # A temporary that one op type both writes and reads is not updated in place. It passes between two ops of
    # that type.
    return {(op, name) for op, name in written & read if writers[name] > 1 or not is_temporary(name)}


def _counterpart(
    file: TensorFile, choices: list[TensorFile], spare: set[TensorFile], updated: set[tuple[str, str]]
) -> TensorFile | None:
    """Return the base's file, among those of the same variable, that best matches a candidate's file."""

    # A weight has several values in one dump: as initialised, as read, and as the optimiser left it.
    def distance(other: TensorFile) -> tuple[bool, ...]:
        return other not in spare, other.is_output != file.is_output, (other.op, other.variable) in updated

    return min(choices, key=distance, default=None)
