"""`accept`, the file that it keeps, and how far an entry reaches."""

import html
import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.faults.known_failures import first_match
from cinn_diff.core.results import (
    CaseCounts,
    Element,
    Fault,
    Mismatch,
    ModelResult,
    Results,
    Series,
    UnsupportedCases,
)
from cinn_diff.formats.atomic_write import locked_folder
from cinn_diff.formats.config_file import load_config, parse_config
from cinn_diff.formats.known_failures_file import parse_known_failures
from cinn_diff.formats.results_file import write_results
from cinn_diff.report.page import render_page
from tests.engine.support import command

NORM = Fault("pd_op.p_norm", "forward", ["pd_op.p_norm"], symptom="values")
CRASH = Fault("pd_op.any", "forward", ["pd_op.any"], symptom="crash", message="ValueError: rank 3 is not 2")
CONFIG = "known_failures: known.yml\nmodels: [{name: a, builtin: bert}]\n"


def row(name, *faults, known=False, **more):
    faults = [replace(fault, known_reason="old") if known else fault for fault in faults]
    found = {"first_failing_op": faults[0], "other_faults": faults[1:]} if faults else {}
    return ModelResult(name, "mismatch" if faults else "pass", known=known, tensors=1, **found, **more)


@pytest.fixture
def accept(tmp_path):
    def run(*rows, **more):
        write_results(Results(list(rows), **more), tmp_path / "out/results.json")
        done = CliRunner().invoke(
            main, ["accept", str(tmp_path / "out"), "--file", str(tmp_path / "known.yml")]
        )
        assert done.exit_code == 0, done.output
        (tmp_path / "c.yml").write_text(CONFIG)
        run.output = done.output
        return load_config(tmp_path / "c.yml").known

    return run


def is_expected(entries, fault, name, cases=(), candidate=None):
    holding = (
        entry.for_cases([[label] for label in cases])
        for entry in entries
        if entry.holds_in([name], candidate)
    )
    entry = first_match(filter(None, holding), fault)
    return bool(entry and entry.allows(fault))


def test_an_accepted_fault_is_expected_only_where_and_as_it_was_seen(accept):
    entries = accept(row("zoo[a: #1.py]", NORM), row("b", CRASH, NORM), row("c"))
    assert [(entry.op, sorted(entry.rows)) for entry in entries] == [
        ("pd_op.any", ["b"]),
        ("pd_op.p_norm", ["b", "zoo[a: #1.py]"]),
    ]
    assert is_expected(entries, NORM, "b")
    assert is_expected(entries, replace(CRASH, message="ValueError: rank 4 is not 1"), "b")
    assert not is_expected(entries, NORM, "c")
    assert not is_expected(entries, replace(CRASH, message="ValueError: the dtype is wrong"), "b")
    others = {"symptom": "nan", "phase": "backward", "slice": ["pd_op.abs", NORM.op], "occurrences": 2}
    assert [
        key for key, value in others.items() if is_expected(entries, replace(NORM, **{key: value}), "b")
    ] == []


def sweep(*labels, known=None, again=(), fault=NORM, name="a", drawn=9):
    counts = CaseCounts(
        9, 9, 9 - len(labels), len(labels), again=dict(again), series={"p_norm 0": Series(drawn)}
    )
    found = replace(fault, case_labels=list(labels), known_reason=known, case=["y0 = paddle.norm(x0)"])
    return replace(row(name, *[found][: len(labels)], cases=counts, candidate="prim"), known=bool(known))


def test_a_fault_in_cases_is_expected_in_those_and_in_later_ones_until_they_pass(accept):
    (entry,) = accept(sweep("p_norm 0/1", "p_norm 0/2"))
    labels = ("p_norm 0/1", "p_norm 0/2", "p_norm 0/3", "p_norm 0/9", "p_norm 1/9")
    assert [is_expected([entry], NORM, "a", [label], "prim") for label in labels] == [
        True,
        True,
        False,
        True,
        False,
    ]
    assert not is_expected([entry], NORM, "a", labels[:1], "cinn")
    assert accept(sweep("p_norm 0/2", known=entry.reason, again={"p_norm 0/1": "error"})) == [entry]
    (left,) = accept(sweep("p_norm 0/2", "p_norm 0/12", known=entry.reason, again={"p_norm 0/1": "pass"}))
    assert left.cases == {"p_norm 0/2", "p_norm 0/12"}
    assert accept(sweep(again=dict.fromkeys(left.cases, "pass"))) == []


@pytest.mark.parametrize(
    ("message", "is_shared"), [("The process was ended by SIGSEGV", True), ("ValueError: rank", False)]
)
def test_cases_may_swap_their_errors_only_at_an_op_that_ends_the_process(accept, message, is_shared):
    crash = replace(NORM, symptom="crash", message=message, case_labels=["p_norm 0/1"])
    inferred = replace(NORM, symptom="inferred_shape", case_labels=["p_norm 0/2"])
    wrong = replace(NORM, case_labels=["p_norm 0/3"])
    run = sweep().with_faults([crash, inferred, wrong])
    entries = accept(run)

    def cases_that_may_show(fault):
        labels = [f"p_norm 0/{number}" for number in range(5)]
        return [label[-1] for label in labels if is_expected(entries, fault, "a", [label], "prim")]

    assert cases_that_may_show(crash) == (["1", "2"] if is_shared else ["1"])
    assert cases_that_may_show(inferred) == (["1", "2"] if is_shared else ["2"])
    assert cases_that_may_show(wrong) == ["3"]
    assert accept(run) == entries


def test_an_entry_for_a_process_that_ends_covers_another_error_and_goes_when_only_that_is_left(accept):
    died = replace(NORM, symptom="crash", message="The process was ended by SIGSEGV")
    inferred = replace(NORM, symptom="inferred_shape")
    (entry,) = accept(sweep("p_norm 0/1", fault=died))
    hung = replace(NORM, symptom="timeout")
    found = [is_expected([entry], fault, "a", ["p_norm 0/1"], "prim") for fault in (inferred, hung, NORM)]
    assert found == [True, True, False]
    drawn_later = [is_expected([entry], fault, "a", ["p_norm 0/9"], "prim") for fault in (died, inferred)]
    assert drawn_later == [True, False]
    assert not replace(entry, in_a_pack=True).for_program([["p_norm 0/2"], ["p_norm 0/3"]]).matches(inferred)
    assert entry not in accept(sweep("p_norm 0/1", fault=inferred, again={"p_norm 0/1": "fail"}))


def test_an_entry_for_cases_outlives_its_rows_name_but_reaches_no_second_row(accept):
    (renamed,) = accept(sweep("p_norm 0/1", name="before"))
    assert is_expected([renamed], NORM, "a", ["p_norm 0/1"], "prim")
    both = replace(renamed, rows=frozenset(["a"])).among({"a", "b"})
    assert not is_expected([both], NORM, "b", ["p_norm 0/1"], "prim")


def test_runs_of_two_configs_each_get_their_entry(accept, tmp_path):
    accept(sweep("p_norm 0/1", name="one"))
    accept(sweep("p_norm 0/1", name="two"))
    assert all(f"- {name}\n" in (tmp_path / "known.yml").read_text() for name in ("one", "two"))


def test_an_entry_shows_its_call_its_values_and_its_signal_and_bounds_its_error(accept, tmp_path):
    mismatch = Mismatch("output 0", "values", 1, 4, [Element([2], "1.5", "3")], 0.6)
    wrong = replace(NORM, mismatch=mismatch, largest_error=0.6, wrong_side="candidate")
    died = replace(CRASH, message="The process was ended by SIGSEGV (Segmentation fault) while running.")
    entries = accept(sweep("p_norm 0/1", fault=wrong), row("b", died))
    text = (tmp_path / "known.yml").read_text()
    shown = (
        "prim gives 3 where",
        "call: y0 = paddle.norm(x0)",
        "baseline: '1.5'",
        "wrong_side: candidate",
        "signal: SIGSEGV",
    )
    assert [words for words in shown if words not in text] == []
    grown = [replace(wrong, largest_error=error) for error in (5.9, 6.1)]
    assert [is_expected(entries, fault, "a", ["p_norm 0/1"], "prim") for fault in grown] == [True, False]
    others = [replace(died, message="The process was ended by SIGABRT"), CRASH]
    assert [is_expected(entries, fault, "b") for fault in others] == [True, False]


def test_a_stored_entry_has_no_bound_until_accept_brings_it_up_to_date(accept, tmp_path):
    stored = (Path(__file__).parent / "version_1/known-failures.yml").read_bytes()
    (tmp_path / "known.yml").write_bytes(stored)
    old = [entry.fault for entry in parse_known_failures(stored, "stored").entries]
    huge = replace(NORM, largest_error=1e9)
    assert is_expected(old, huge, "traced", ["line 3"], "prim")
    run = sweep(
        "linalg.norm 0123456789", known=old[-1].reason, again={"line 3": "fail"}, fault=huge, name="traced"
    )
    *others, entry = accept(run)
    assert (others, entry.cases, entry.max_error) == (old[:-1], {"linalg.norm 0123456789"}, 1e9)


def test_only_the_whole_suite_removes_an_entry_that_holds_everywhere(accept, tmp_path):
    (tmp_path / "known.yml").write_text("- {op: p_norm}\n")
    skipping = sweep()
    skipping.cases.set_aside = [UnsupportedCases("skipped: slow", 1, "p_norm 0/1")]
    assert len(accept(row("explore"), selected=["explore"])) == 1
    assert len(accept(row("a"), ModelResult("b", "skipped"))) == len(accept(skipping)) == 1
    assert accept(row("a"), selected=["a"], config_digest="0") == []


COMMENTED = """\
# ---
# Ours
# ---
known_failures:
  # above tanh
  - {op: tanh, rows: [a]}  # beside tanh
  - op: sin  # beside sin
    rows:
    # inside sin
    - a
    - elsewhere
  # above cos
  - {op: cos, reason: "no", rows: [elsewhere]}  # beside cos
  - op: exp
    rows: [a]

# The end
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_accept_keeps_every_comment_in_order_and_the_files_link_mode_and_line_ends(accept, tmp_path, newline):
    file = tmp_path / "shared.yml"
    file.write_bytes(COMMENTED.replace("\n", newline).encode())
    file.chmod(0o660)
    (tmp_path / "known.yml").symlink_to(file.name)
    entries = accept(row("a"), row("b", NORM))
    assert [(entry.op, *entry.rows) for entry in entries] == [
        ("pd_op.sin", "elsewhere"),
        ("pd_op.cos", "elsewhere"),
        (NORM.op, "b"),
    ]
    written = file.read_bytes()
    assert re.findall("#.*", file.read_text()) == re.findall("#.*", COMMENTED)
    assert written.count(newline.encode()) == written.count(b"\n") and b'reason: "no"' in written
    assert ((tmp_path / "known.yml").is_symlink(), file.stat().st_mode & 0o777) == (True, 0o660)
    accept(row("a"), row("b", NORM))
    assert file.read_bytes() == written


def test_a_second_accept_waits_for_the_first(tmp_path):
    write_results(Results([row("b", NORM)]), tmp_path / "out/results.json")
    with locked_folder(tmp_path):
        second = subprocess.Popen(command("accept", "out"), cwd=tmp_path, stdout=subprocess.DEVNULL)
        while f" {second.pid} " not in Path("/proc/locks").read_text():
            assert second.poll() is None
            time.sleep(0.05)
        (tmp_path / "known-failures.yml").write_text("- {op: sin, rows: [a]}\n")
    assert second.wait(60) == 0
    assert re.findall(r"op: (\w+)", (tmp_path / "known-failures.yml").read_text()) == ["sin", "p_norm"]


def test_a_row_leaves_an_entry_only_when_it_was_checked_without_the_fault(accept):
    accept(*(row(name, NORM) for name in "abcde"))
    unresolved = [ModelResult("c", "error", message="it broke"), ModelResult("d", "skipped")]
    (entry,) = accept(row("a"), row("b", NORM, known=True), *unresolved)
    assert entry.rows == set("bcde")
    assert "c: it broke" in accept.output
    assert accept(*map(row, "bcde")) == []


def test_an_entry_that_was_outgrown_goes(accept):
    twice = replace(NORM, occurrences=2)
    accept(row("a", NORM))
    accept(row("a", twice))
    assert [entry.places for entry in accept(row("a", twice, known=True))] == [2]


def test_written_entries_and_comments_stay_for_as_long_as_they_match(accept, tmp_path):
    file = tmp_path / "known.yml"
    file.write_text(
        "# Ours\nknown_failures:\n  # See the tracker\n  - {op: p_norm, reason: 'a #1'}  # soon\n"
    )
    entries = accept(row("a", NORM, known=True), row("b", NORM, CRASH))
    assert (entries[0].op, entries[0].rows, entries[0].reason) == ("pd_op.p_norm", set(), "a #1")
    text = file.read_text()
    assert re.findall("# .*", text) == ["# Ours", "# See the tracker", "# soon"]
    accept(row("a", NORM, known=True), row("b", NORM, CRASH))
    assert file.read_text() == text
    assert len(accept(row("a"), partial=True)) == 2
    assert [entry.op for entry in accept(row("a"))] == ["pd_op.any"]


CONFIGS = {
    "yaml": b"version: 1\n# The suite.\nmodels:\n  - {name: a, builtin: bert}\n",
    "json": b'{"version": 1, "models": [{"name": "a", "builtin": "bert"}]}',
    "from Windows": "# \u6a21\u578b\r\nmodels: [{name: a, builtin: bert}]\r\n".encode("utf-16"),
    "another file": b"known_failures: ci/known.yml\nmodels: [{name: a, builtin: bert}]\n",
    "no value": b"known_failures:\nmodels: [{name: a, builtin: bert}]\n",
    "its own list": b"known_failures:\n  # Issue 12.\n  - {op: sum}\n\nmodels: [{name: a, builtin: bert}]\n",
}


@pytest.mark.parametrize("text", CONFIGS.values(), ids=CONFIGS)
def test_accept_alone_makes_the_config_expect_the_fault_and_loses_nothing(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "cinn-diff.yml"
    config.write_bytes(text)
    write_results(Results([row("a", CRASH)]), tmp_path / "out/results.json")
    before = load_config(config)
    done = CliRunner().invoke(main, ["accept", "out"])
    assert done.exit_code == 0, done.output
    after = load_config(config)
    assert is_expected(after.known, CRASH, "a") and after.known[:-1] == before.known
    assert after.measuring_digest == before.measuring_digest
    written = config.read_bytes() + (tmp_path / after.known_failures_file).read_bytes()
    assert all(comment in written for comment in re.findall(rb"# [\w .]+", text))


def test_the_entry_in_the_full_report_can_be_pasted():
    page = render_page(Results([row("a", CRASH)]))
    text = html.unescape(page.split("known failure:</p>\n<pre>")[1].split("</pre>")[0])
    (entry,) = parse_known_failures(text.encode(), "pasted").entries
    assert (is_expected([entry.fault], CRASH, "a"), is_expected([entry.fault], CRASH, "b")) == (True, False)


def test_the_digest_follows_the_entries_wherever_they_are_written():
    def config(entries):
        return parse_config(CONFIG.encode(), "c.yml", {"known.yml": entries}.get)

    inline = parse_config(CONFIG.replace("known.yml", "[{op: sum}]").encode(), "c.yml")
    assert config(b"- op: sum").digest == inline.digest != config(None).digest
    assert config(b"- op: sum").measuring_digest == config(None).digest


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version: 2\nentries: []", "k.yml:1: version: this cinn-diff reads version 1"),
        ("- op: sum\n- {op: sum, symptom: valeus}", "k.yml:2: known_failures[1].symptom"),
        ("- {reason: all}", "op: this key is missing"),
    ],
)
def test_a_wrong_file_is_explained(text, words):
    with pytest.raises(CannotJudge) as refusal:
        parse_known_failures(text.encode(), "k.yml")
    assert words in str(refusal.value)
