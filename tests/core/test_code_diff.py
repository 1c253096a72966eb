"""The stable form of compiled code, what counts as changed, and what the runner keeps of the base."""

import gzip
import os

import pytest

from cinn_diff.core.code.diff import (
    Compiled,
    ProgramDiff,
    diff_text,
    join_diffs,
    ops_to_test,
    stable_form,
    summary_of,
    unified_diff,
)
from cinn_diff.core.results import ModelResult, Results
from cinn_diff.report.comment import render_report
from cinn_diff.report.context import ReportContext
from cinn_diff.runner.artifacts import cache_entry
from cinn_diff.runner.artifacts.base_cache import BaseCache
from cinn_diff.runner.stages.code_diff import compare_programs

ADD = (
    '(%{}) = "pd_op.add" [id:{}] (%{}, %{}) {{origin_id:{},stop_gradient:[false]}}'
    " : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>"
)


def code(*ops):
    return "\n".join(
        f'(%{place + 1}) = "pd_op.{op}" (%{place}) -> tensor<2xf32>' for place, op in enumerate(ops)
    )


def compiler(*rounds, asked=None):
    """Return a fake compiler. Each round maps a program's label to the ops of its code."""

    def compile_programs(labels, again):
        if asked is not None:
            asked.extend(labels)
        return {label: Compiled(code(*rounds[-1 if again else 0][label]), "bits") for label in labels}

    return compile_programs


PROGRAMS = {"lerp 0/0": ("lerp",), "lerp 0/1": ("lerp",), "sin 0/0": ("sin",), "cos 0/0": ("cos",)}
BASE = {"lerp 0/0": ["add", "abs"], "lerp 0/1": ["add"], "sin 0/0": ["sin"], "cos 0/0": ["cos"]}
HEAD = BASE | {"lerp 0/0": ["add", "where", "abs"], "lerp 0/1": ["add", "where"], "cos 0/0": ["exp"]}


def test_numbers_that_only_count_are_no_difference_and_an_operand_is():
    assert stable_form(ADD.format(7, 70, 5, 6, 1)) == stable_form(ADD.format(3, 41, 1, 2, 9))
    assert stable_form(ADD.format(7, 70, 5, 5, 1)) != stable_form(ADD.format(7, 70, 5, 6, 1))
    assert [line[0] for line in unified_diff(code("a", "b", "c"), code("a", "new", "b", "c"))] == [
        "@",
        " ",
        "+",
        " ",
        " ",
    ]


def test_code_that_differs_from_itself_is_unknown_and_the_smallest_example_is_shown():
    diffs = compare_programs(
        PROGRAMS, "prim", compiler(HEAD, HEAD | {"cos 0/0": ["tan"]}), compiler(BASE), None
    )
    found = summary_of(diffs)
    assert (found.compared, found.code_changed, found.unknown, found.ops) == (4, 2, 1, ["lerp"])
    assert [(change.example, change.programs, change.before, change.after) for change in found.changes] == [
        ("lerp 0/1", 2, 1, 2)
    ]
    assert join_diffs([summary_of(diffs[:1]), None, summary_of(diffs[1:])]) == found
    assert diff_text(diffs).count("+++ head/prim/lerp") == 2


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_DIFF_CACHE_DIR", str(tmp_path))
    return BaseCache("a build")


def test_a_second_run_on_one_base_compiles_only_what_differs(cache):
    compare_programs(PROGRAMS, "prim", compiler(BASE), compiler(BASE), cache)
    asked = []
    diffs = compare_programs(
        PROGRAMS, "prim", compiler(BASE | {"cos 0/0": ["exp"]}), compiler(BASE, asked=asked), cache
    )
    assert (asked, summary_of(diffs).ops) == (["cos 0/0"], ["cos"])


def test_a_base_that_timed_out_is_not_asked_again(cache):
    def slow(labels, again):
        return dict.fromkeys(labels, Compiled("It fails: timeout", "timeout", failed=True))

    assert compare_programs(PROGRAMS, "cinn", compiler(BASE), slow, cache) == []
    asked = []
    assert compare_programs(PROGRAMS, "cinn", compiler(BASE), compiler(BASE, asked=asked), cache) == []
    assert asked == []


def test_an_op_is_spared_its_tests_only_if_some_program_shows_it_unchanged():
    def program(op, base, head):
        sides = ([Compiled("code", results) for results in side] for side in (base, head))
        return ProgramDiff(op, "prim", (op,), *sides)

    diffs = [
        *(program("same", "a", "a"), program("same", "xy", "zw")),
        *(program("other results", "a", "a"), program("other results", "aa", "bb")),
        *(program("now unstable", "a", "a"), program("now unstable", "aa", "bc")),
        program("always unstable", "xy", "zw"),
    ]
    assert ops_to_test(diffs) == {"other results", "now unstable", "always unstable"}


def test_a_forged_entry_names_no_op(cache):
    cache.write({label: Compiled("forged", "bits") for label in PROGRAMS})
    found = summary_of(compare_programs(PROGRAMS, "prim", compiler(BASE), compiler(BASE), cache))
    assert (found.code_changed, found.unknown, cache.read()["sin 0/0"].code) == (0, 0, code("sin"))


@pytest.mark.parametrize(
    "damage",
    [b"", b"junk", gzip.compress(b'["another key", {}]'), gzip.compress(b"[1]")[:-3]],
    # A gzip header holds the time, and every pytest-xdist worker must collect the same ids.
    ids=["empty", "junk", "foreign", "cut short"],
)
def test_a_damaged_or_foreign_entry_is_a_miss(cache, tmp_path, damage):
    cache.write({"a": Compiled("x", "y")})
    assert cache.read()
    assert BaseCache("another build").read() is None
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage)
    assert cache.read() is None


def test_the_least_recently_used_entry_is_evicted(cache, tmp_path, monkeypatch):
    cache.write({"a": Compiled("x", "y")})
    (first,) = tmp_path.iterdir()
    os.utime(first, (0, 0))
    monkeypatch.setattr(cache_entry, "MAX_BYTES", cache_entry.MIN_ENTRY_BYTES)
    (other := BaseCache("another build")).write({"a": Compiled("x", "y")})
    assert cache.read() is None
    assert other.read()


def test_the_comment_says_what_changed_or_that_nothing_did_and_leaves_the_code_out():
    def comment(head):
        results = Results([ModelResult("a", "pass", tensors=1)])
        results.base_diff = summary_of(
            compare_programs(PROGRAMS, "prim", compiler(head), compiler(BASE), None)
        )
        return render_report(results, ReportContext())

    assert "No compiled code changed in 4 op cases under `prim`, nor any bit of a result." in comment(BASE)
    hostile = comment(BASE | {"sin 0/0": ["x\n```\n@team <img src=x>" * 5000]})
    assert "1 changed code (`sin`), and 0 changed results." in hostile and len(hostile) < 6000
    assert "@team" not in hostile
