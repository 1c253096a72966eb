"""Compares the code that two Paddles compile from the same programs, and their results bit for bit."""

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
# These attributes say where an op came from, or count things in its process. They do not change its result.
PROVENANCE = re.compile(
    r" \[id:\d+\]|\b(origin_id|struct_name|op_callstack|comp_op_name|stop_gradient|persistable|kernel_key"
    r"|kernel_name|op_name|is_inplace|name|output_name|parameter_name|trainable|need_clip|is_distributed|is_parameter"
    r'|op_role|chunk_id|col):("[^"]*"|\[[^\]]*\]|<[^>]*>|[\w.-]+),?'
)
VALUE = re.compile(r"%(arg_?|kwarg__eager_param_base_)?\d+")
# The backward program declares its arguments in any order.
DECLARATIONS = re.compile(r"^ *(\^kw:|%kwarg_).*", re.MULTILINE)
KERNEL = "__global__"
# Matches one program in a log.
IR_PROGRAM = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Compiled:
    # The code as `stable_form` returns it.
    code: str
    # A digest of the program's results or, if it failed, the signature of the failure.
    results: str
    failed: bool = False


def stable_form(raw: str) -> str:
    """Return the IR without what varies between processes, with values numbered in order of appearance."""
    numbers: dict[str, int] = {}
    text = VALUE.sub(
        lambda found: f"%{numbers.setdefault(found[0], len(numbers))}",
        PROVENANCE.sub("", DECLARATIONS.sub("", raw)),
    )
    text = re.sub(
        r",}| {}|(builtin|pd_op)\.(?=tensor|vec)| : \(.*\)(?= -> )",
        lambda found: "}" if found[0] == ",}" else "",
        text,
    )
    return "\n".join(line.strip() for line in text.splitlines() if line.strip("{} "))


def unified_diff(before: str, after: str) -> list[str]:
    """Return the lines of a unified diff of two programs.

    One new op renumbers every later value, so lines that differ only in those numbers count as equal.
    """
    old = before.splitlines()
    new = after.splitlines()
    matcher = difflib.SequenceMatcher(
        None, VALUE.sub("%", before).splitlines(), VALUE.sub("%", after).splitlines()
    )
    groups = list(matcher.get_grouped_opcodes(2))
    if not groups:
        # Only the numbers differ, so they are the change.
        groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(2))
    lines = []
    for group in groups:
        _, old_start, _, new_start, _ = group[0]
        _, _, old_end, _, new_end = group[-1]
        lines.append(f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@")
        for tag, old_from, old_to, new_from, new_to in group:
            if tag == "equal":
                lines += [f" {line}" for line in new[new_from:new_to]]
            else:
                lines += [f"-{line}" for line in old[old_from:old_to]]
                lines += [f"+{line}" for line in new[new_from:new_to]]
    return lines


def shown(diff: Sequence[str]) -> list[str]:
    """Return the start of a diff for the report, with long lines cut and a count of the lines left out."""
    more = [f"@@ {len(diff) - SHOWN_LINES:,} more lines @@"] if diff[SHOWN_LINES:] else []
    return [line[:MAX_LINE_LENGTH] for line in diff[:SHOWN_LINES]] + more


@dataclass(frozen=True)
class ProgramDiff:
    """A case, a pack or a row, as each Paddle compiled it. Where they differ, each has compiled it twice."""

    label: str
    pipeline: str
    # The ops that a case tests. A pack or a row has none.
    ops: tuple[str, ...]
    base: Sequence[Compiled]
    head: Sequence[Compiled]
    # How many cases the program holds: none for a row, and several for a pack.
    cases: int = 0

    def _changed(self, part: str) -> bool | None:
        """Return whether `part` differs between the Paddles, or None if one Paddle's two compiles differ."""
        before, after = ({getattr(compiled, part) for compiled in side} for side in (self.base, self.head))
        if before == after:
            return False
        return None if len(before) + len(after) > 2 else True

    @property
    def code_changed(self) -> bool | None:
        """Return whether the base and the head compile different code, or None if that is unknown."""
        return self._changed("code")

    @property
    def results_changed(self) -> bool | None:
        """Return whether the base and the head give different results, or None if that is unknown."""
        return self._changed("results")

    @property
    def is_unchanged(self) -> bool:
        """Return whether both the code and the results are known to be the same on the base and the head."""
        return self.code_changed is False and self.results_changed is False

    @property
    def shows_nothing(self) -> bool:
        """Return whether the code is the same, but the base's results vary and so cannot be compared."""
        return self.code_changed is False and len({compiled.results for compiled in self.base}) > 1

    @property
    def lines(self) -> list[str]:
        """Return the lines of the unified diff from the base's code to the head's code."""
        return unified_diff(self.base[0].code, self.head[0].code)


def ops_to_test(diffs: Sequence[ProgramDiff]) -> set[str]:
    """Return the ops that may have changed.

    An op counts as unchanged if some program shows that, and no program shows a change.
    """
    informative = [diff for diff in diffs if not diff.shows_nothing]
    changed = {op for diff in informative if not diff.is_unchanged for op in diff.ops}
    unchanged = {op for diff in informative for op in diff.ops} - changed
    return {op for diff in diffs for op in diff.ops} - unchanged


def diff_text(diffs: Iterable[ProgramDiff]) -> str:
    """Return the text of base.diff."""
    files = (
        (f"--- base/{diff.pipeline}/{diff.label}", f"+++ head/{diff.pipeline}/{diff.label}", *diff.lines)
        for diff in diffs
        if diff.code_changed
    )
    return "".join(f"{line}\n" for line in itertools.chain.from_iterable(files))


def summary_of(diffs: Sequence[ProgramDiff]) -> BaseDiff:
    """Count the programs whose code or results changed, and list their ops, for results.json."""
    changed = [diff for diff in diffs if diff.code_changed]
    moved = [diff for diff in diffs if diff.results_changed]
    return BaseDiff(
        len(diffs),
        len(changed),
        len(moved),
        sorted({op for diff in changed for op in diff.ops}),
        FILE,
        sum(diff.code_changed is None for diff in diffs),
        sorted({name for diff in moved for name in diff.ops or (diff.label,)}),
        sum(not diff.cases for diff in diffs),
        sorted({diff.pipeline for diff in diffs}),
        _by_name(_change(name, diff) for diff in changed for name in diff.ops or (diff.label,)),
        sum(diff.cases > 1 for diff in diffs),
    )


def join_diffs(parts: Iterable[BaseDiff | None]) -> BaseDiff | None:
    """Join the summaries of different programs. Return None if there is no summary."""
    if not (given := [part for part in parts if part]):
        return None
    counts = ("compared", "code_changed", "results_changed", "unknown", "rows", "packs")
    lists = ("ops", "results_changed_in", "pipelines")
    joined = BaseDiff(file=FILE, changes=_by_name(change for part in given for change in part.changes))
    vars(joined).update({key: sum(getattr(part, key) for part in given) for key in counts})
    vars(joined).update(
        {key: sorted({name for part in given for name in getattr(part, key)}) for key in lists}
    )
    return joined


def _change(name: str, diff: ProgramDiff) -> CodeChange:
    """Describe how one program's code changed: its size on each Paddle, and the start of its diff."""
    codes = diff.base[0].code, diff.head[0].code
    has_kernels = any(KERNEL in code for code in codes)
    before, after = (code.count(KERNEL) if has_kernels else code.count(') = "') for code in codes)
    return CodeChange(
        name, 1, diff.label, before, after, "kernels" if has_kernels else "ops", shown(diff.lines)
    )


def _by_name(changes: Iterable[CodeChange]) -> list[CodeChange]:
    """Join the changes that have the same name, and keep the smallest program as the example."""
    found = defaultdict(list)
    for change in changes:
        found[change.name].append(change)
    return [
        replace(
            min(alike, key=lambda change: (change.before + change.after, change.example)),
            programs=sum(change.programs for change in alike),
        )
        for _, alike in sorted(found.items())
    ]
