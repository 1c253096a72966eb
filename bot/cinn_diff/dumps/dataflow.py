"""Finds the op at which two dumps start to differ, from tensor files alone.

A file's name gives an op's type, but not which op of that type it was, nor when it ran. So this module
reasons about op types: a type whose inputs all agree while an output differs is certainly an origin. If the
file times still show the order of execution, everything after the first difference is ignored, which nearly
always leaves such a type. Otherwise, counting the wrong inputs and outputs gives a likely type.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from ..core.results import Phase
from .folder import TensorFile
from .pairing import Pair, is_compiled, is_temporary

# How many writers must come before their readers for the file times to be trusted. In a dump that was copied
# in arbitrary order, each writer comes first only half of the time.
ENOUGH_ORDERED_EDGES = 8


@dataclass(frozen=True)
class Origin:
    """An op whose inputs agree, or seem to, while `output` differs."""

    output: Pair
    certain: bool


@dataclass
class DumpDataflow:
    # The first origin is the earliest, or the likeliest.
    origins: list[Origin]
    # Inputs that differ although no op in the dump made them so.
    unexplained: list[Pair]
    ordered_by: Literal["file times", "file names"]


def phase(file: TensorFile) -> Phase:
    return "backward" if file.op.endswith("_grad") or "@GRAD" in file.variable else "forward"


def trace(pairs: Sequence[Pair], differing: Collection[Pair], unseen_inputs: Collection[str]) -> DumpDataflow:
    """Return the ops at which the differences start, and the differing inputs that no op explains.

    `unseen_inputs` are the op types that have an input which could not be compared.
    """
    pairs = [pair for pair in pairs if pair.is_output or not pair.in_place]
    early = _up_to_first_difference(pairs, differing)
    unexplained = _unexplained(early or pairs, differing)
    origins = _origins(early or pairs, differing, unseen_inputs)
    if early:
        known = {origin.output.candidate.op for origin in origins}
        later = _origins(pairs, differing, unseen_inputs)
        origins = [origin for origin in origins[:1] if not origin.certain] or [
            origin for origin in origins if origin.certain
        ]
        origins += [origin for origin in later if origin.certain and origin.output.candidate.op not in known]
    if unexplained or (origins and origins[0].certain):
        origins = [origin for origin in origins if origin.certain]
    return DumpDataflow(origins, unexplained, "file times" if early else "file names")


def _up_to_first_difference(pairs: Sequence[Pair], differing: Collection[Pair]) -> list[Pair] | None:
    """Return the pairs written up to the first difference, or None if the file times give no order."""
    for files in ([pair.base for pair in pairs], [pair.candidate for pair in pairs]):
        times = [file.written_ns for pair, file in zip(pairs, files, strict=True) if pair in differing]
        if times and _times_follow_dataflow(files):
            first = min(times)
            return [pair for pair, file in zip(pairs, files, strict=True) if file.written_ns <= first]
    return None


def _times_follow_dataflow(files: Sequence[TensorFile]) -> bool:
    """Return whether the file times show temporaries being written before they are read."""
    made: dict[str, int] = {}
    for file in files:
        if file.is_output:
            made[file.variable] = min(file.written_ns, made.get(file.variable, file.written_ns))
    # Only values of the step itself: a weight that came from a checkpoint is read before it is written.
    reads = [
        file for file in files if not file.is_output and is_temporary(file.variable) and file.variable in made
    ]
    waits = [file.written_ns - made[file.variable] for file in reads]
    return min(waits, default=0) >= 0 and sum(wait > 0 for wait in waits) >= ENOUGH_ORDERED_EDGES


def _unexplained(pairs: Sequence[Pair], differing: Collection[Pair]) -> list[Pair]:
    """Return the differing inputs of forward ops that no dumped op made wrong, one for each variable."""
    made_wrong = {
        pair.variable for pair in pairs if pair.is_output and pair in differing and not pair.in_place
    }
    made_wrong |= {
        pair.variable for pair in pairs if pair in differing and pair.in_place and is_temporary(pair.variable)
    }
    reads = (
        pair
        for pair in pairs
        if pair in differing and not pair.is_output and phase(pair.candidate) == "forward"
    )
    return list({pair.variable: pair for pair in reads if pair.variable not in made_wrong}.values())


def _origins(
    pairs: Sequence[Pair], differing: Collection[Pair], unseen_inputs: Collection[str]
) -> list[Origin]:
    """Return the op types at which a difference may start, the likeliest first."""
    by_type: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_type[pair.candidate.op].append(pair)
    readers = {pair.candidate.op for pair in pairs if not pair.is_output} | {"feed"}
    activations = {
        pair.variable
        for pair in pairs
        if pair.is_output and pair.candidate.op in readers and not pair.in_place
    }

    ranked = []
    for op, files in by_type.items():
        inputs = [file for file in files if not file.is_output]
        outputs = [file for file in files if file.is_output]
        wrong_outputs = [output for output in outputs if output in differing]
        wrong_inputs = sum(pair in differing for pair in inputs)
        # A weight's gradient is a second output of the same op, so it does not count as another op.
        counted = [
            wrong_output
            for wrong_output in wrong_outputs
            if wrong_output.variable.partition("@")[0] in activations
        ]
        if not wrong_outputs or (wrong_inputs and len(_instances(counted)) <= wrong_inputs):
            continue
        # One wrong input that several ops share also gives more wrong ops than wrong inputs. Stronger
        # evidence is that there are more right inputs than right ops.
        right_inputs = sum(pair not in differing and pair.variable in activations for pair in inputs)
        corroborated = right_inputs > len(_instances(outputs) - _instances(wrong_outputs))
        certain = not wrong_inputs and op not in unseen_inputs and not is_compiled(op)
        backward = phase(wrong_outputs[0].candidate) == "backward"
        optimiser = not backward and any("@GRAD" in pair.variable for pair in inputs)
        results = [pair for pair in counted if is_temporary(pair.variable)] or wrong_outputs
        first = (max if backward else min)(results, key=lambda pair: _natural_sort_key(pair.variable))
        rank = (
            optimiser,
            backward,
            not certain,
            not corroborated,
            bool(inputs),
            _natural_sort_key(first.variable),
        )
        ranked.append((rank, Origin(first, certain)))
    return [origin for _, origin in sorted(ranked, key=lambda entry: entry[0])]


def _instances(outputs: Sequence[Pair]) -> set[str]:
    """Return a name for each op that wrote these outputs.

    Outputs of one op share the part before `.tmp_N`.
    """
    return {output.variable.partition(".tmp_")[0] for output in outputs}


def _natural_sort_key(name: str) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
