"""Compares the code that two Paddles make of the same programs, and their results bit for bit."""

from __future__ import annotations

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..results import BaseDiff, CodeChange

FILE = "base.diff"
SHOWN_LINES = 40
MAX_LINE_LENGTH = 240
# What says where an op came from or counts things in its process, and not what it computes.
PROVENANCE = re.compile(
    r" \[id:\d+\]|\b(origin_id|struct_name|op_callstack|comp_op_name|stop_gradient|persistable|kernel_key"
    r"|kernel_name|op_name|is_inplace|name|output_name|parameter_name|trainable|need_clip|is_distributed|is_parameter"
    r'|op_role|chunk_id|col):("[^"]*"|\[[^\]]*\]|<[^>]*>|[\w.-]+),?'
)
VALUE = re.compile(r"%(arg_?|kwarg__eager_param_base_)?\d+")
# The backward program declares its arguments in any order.
DECLARATIONS = re.compile(r"^ *(\^kw:|%kwarg_).*", re.MULTILINE)
KERNEL = "__global__"
# One program in a log.
IR_PROGRAM = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Compiled:
    # In its stable form.
    code: str
    # A digest of its results, or the signature of what kept it from giving any.
    results: str
    failed: bool = False


def stable_form(raw: str) -> str:
    """Values are numbered in the order in which they appear."""
    numbers: dict[str, int] = {}
    text = VALUE.sub(
        lambda found: f"%{numbers.setdefault(found[0], len(numbers))}",
        PROVENANCE.sub("", DECLARATIONS.sub("", raw)),
    )
    text = re.sub(
        r",}| {}|(builtin|pd_op)\.(?=tensor|vec)| : \(.*\)(?= -> )", lambda it: "}" * (it[0] == ",}"), text
    )
    return "\n".join(line.strip() for line in text.splitlines() if line.strip("{} "))


def unified_diff(before: str, after: str) -> list[str]:
    """One new op renumbers every later value, so lines that differ only in those numbers count as equal."""
    old, new = before.splitlines(), after.splitlines()
    matcher = difflib.SequenceMatcher(
        None, VALUE.sub("%", before).splitlines(), VALUE.sub("%", after).splitlines()
    )
    groups = list(matcher.get_grouped_opcodes(2)) or difflib.SequenceMatcher(
        None, old, new
    ).get_grouped_opcodes(2)
    lines = []
    for group in groups:
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        lines.append(f"@@ -{a + 1},{a_end - a} +{b + 1},{b_end - b} @@")
        for tag, i, j, k, m in group:
            same = [f" {line}" for line in new[k:m]]
            lines += (
                same if tag == "equal" else [*(f"-{it}" for it in old[i:j]), *(f"+{it}" for it in new[k:m])]
            )
    return lines


def shown(diff: Sequence[str]) -> list[str]:
    more = [f"@@ {len(diff) - SHOWN_LINES:,} more lines @@"] if diff[SHOWN_LINES:] else []
    return [line[:MAX_LINE_LENGTH] for line in diff[:SHOWN_LINES]] + more


@dataclass(frozen=True)
class ProgramDiff:
    """A case, a pack or a row, as each Paddle compiled it. Where they differ, each has compiled it twice."""

    label: str
    pipeline: str
    # Those that a case is about. A pack or a row has none.
    ops: tuple[str, ...]
    base: Sequence[Compiled]
    head: Sequence[Compiled]
    # A row has none, and a pack several.
    cases: int = 0

    def _changed(self, part: str) -> bool | None:
        """None where a Paddle differs from itself."""
        before, after = ({getattr(it, part) for it in side} for side in (self.base, self.head))
        return False if before == after else None if len(before) + len(after) > 2 else True

    @property
    def code_changed(self) -> bool | None:
        return self._changed("code")

    @property
    def results_changed(self) -> bool | None:
        return self._changed("results")

    @property
    def is_unchanged(self) -> bool:
        return self.code_changed is False and self.results_changed is False

    @property
    def shows_nothing(self) -> bool:
        """The code is the same, and the base's own results vary, so the results cannot be compared."""
        return self.code_changed is False and len({each.results for each in self.base}) > 1

    @property
    def lines(self) -> list[str]:
        return unified_diff(self.base[0].code, self.head[0].code)


def ops_to_test(diffs: Sequence[ProgramDiff]) -> set[str]:
    """Return the ops that were not shown to be unchanged: by some program, and with none against that."""
    telling = [diff for diff in diffs if not diff.shows_nothing]
    changed = {op for diff in telling if not diff.is_unchanged for op in diff.ops}
    unchanged = {op for diff in telling for op in diff.ops} - changed
    return {op for diff in diffs for op in diff.ops} - unchanged


def diff_text(diffs: Iterable[ProgramDiff]) -> str:
    """For base.diff."""
    files = (
        (f"--- base/{diff.pipeline}/{diff.label}", f"+++ head/{diff.pipeline}/{diff.label}", *diff.lines)
        for diff in diffs
        if diff.code_changed
    )
    return "".join(f"{line}\n" for line in itertools.chain.from_iterable(files))


def summary_of(diffs: Sequence[ProgramDiff]) -> BaseDiff:
    changed = [diff for diff in diffs if diff.code_changed]
    moved = [diff for diff in diffs if diff.results_changed]
    return BaseDiff(
        len(diffs),
        len(changed),
        len(moved),
        sorted({op for it in changed for op in it.ops}),
        FILE,
        sum(diff.code_changed is None for diff in diffs),
        sorted({name for it in moved for name in it.ops or (it.label,)}),
        sum(not diff.cases for diff in diffs),
        sorted({diff.pipeline for diff in diffs}),
        _by_name(_change(name, it) for it in changed for name in it.ops or (it.label,)),
        sum(diff.cases > 1 for diff in diffs),
    )


def join_diffs(parts: Iterable[BaseDiff | None]) -> BaseDiff | None:
    """Of different programs."""
    if not (given := [part for part in parts if part]):
        return None
    counts = ("compared", "code_changed", "results_changed", "unknown", "rows", "packs")
    lists = ("ops", "results_changed_in", "pipelines")
    joined = BaseDiff(file=FILE, changes=_by_name(change for part in given for change in part.changes))
    vars(joined).update({key: sum(getattr(part, key) for part in given) for key in counts})
    vars(joined).update({key: sorted({it for part in given for it in getattr(part, key)}) for key in lists})
    return joined


def _change(name: str, diff: ProgramDiff) -> CodeChange:
    codes = diff.base[0].code, diff.head[0].code
    has_kernels = any(KERNEL in code for code in codes)
    before, after = (code.count(KERNEL) if has_kernels else code.count(') = "') for code in codes)
    return CodeChange(
        name, 1, diff.label, before, after, "kernels" if has_kernels else "ops", shown(diff.lines)
    )


def _by_name(changes: Iterable[CodeChange]) -> list[CodeChange]:
    found = defaultdict(list)
    for change in changes:
        found[change.name].append(change)
    return [
        replace(
            min(alike, key=lambda it: (it.before + it.after, it.example)),
            programs=sum(it.programs for it in alike),
        )
        for _, alike in sorted(found.items())
    ]
