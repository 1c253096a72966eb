"""`accept`, the file that it keeps, and how far an entry reaches."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.faults.known_failures import first_match
from cinn_diff.core.results import CaseCounts, Fault, ModelResult, Results
from cinn_diff.formats.config_file import load_config, parse_config
from cinn_diff.formats.known_failures_file import parse_known_failures
from cinn_diff.formats.results_file import write_results
from cinn_diff.report.comment import render_report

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


def excuses(entries, fault, name, cases=()):
    entry = first_match((it for it in entries if it.holds_in([name], cases)), fault)
    return bool(entry and entry.allows(fault.occurrences))


def test_an_accepted_fault_is_excused_only_where_and_as_it_was_seen(accept):
    entries = accept(row("zoo[a: #1.py]", NORM), row("b", CRASH, NORM), row("c"))
    assert [(it.op, sorted(it.rows)) for it in entries] == [
        ("pd_op.any", ["b"]),
        ("pd_op.p_norm", ["b", "zoo[a: #1.py]"]),
    ]
    assert excuses(entries, NORM, "b")
    assert excuses(entries, replace(CRASH, message="ValueError: rank 4 is not 1"), "b")
    assert not excuses(entries, NORM, "c")
    assert not excuses(entries, replace(CRASH, message="ValueError: the dtype is wrong"), "b")
    others = {"symptom": "nan", "phase": "backward", "slice": ["pd_op.abs", NORM.op], "occurrences": 2}
    assert [
        key for key, value in others.items() if excuses(entries, replace(NORM, **{key: value}), "b")
    ] == []


def test_a_fault_in_cases_is_excused_in_those_cases_until_they_pass(accept):
    def sweep(*labels, known=False, finished=9):
        counts = CaseCounts(total=9, planned=9, passed=finished - len(labels), failed=len(labels))
        return row("sweep", replace(NORM, case_labels=list(labels)), known=known, cases=counts)

    entries = accept(sweep("p_norm 0/1", "p_norm 0/2"))
    assert [excuses(entries, NORM, "sweep", [f"p_norm 0/{n}"]) for n in (1, 2, 3)] == [True, True, False]
    assert accept(sweep("p_norm 0/2", known=True, finished=4)) == entries
    assert accept(sweep("p_norm 0/2", known=True))[0].cases == {"p_norm 0/2"}


def test_a_row_leaves_an_entry_only_when_it_was_judged_without_the_fault(accept):
    accept(*(row(name, NORM) for name in "abcde"))
    unjudged = [ModelResult("c", "error", message="it broke"), ModelResult("d", "skipped")]
    (entry,) = accept(row("a"), row("b", NORM, known=True), *unjudged)
    assert entry.rows == set("bcde")
    assert "c: it broke" in accept.output
    assert accept(*map(row, "bcde")) == []


def test_an_entry_that_was_outgrown_goes(accept):
    twice = replace(NORM, occurrences=2)
    accept(row("a", NORM))
    accept(row("a", twice))
    assert [it.places for it in accept(row("a", twice, known=True))] == [2]


def test_written_entries_and_comments_stay_for_as_long_as_they_match(accept, tmp_path):
    file = tmp_path / "known.yml"
    file.write_text(
        "# Ours\nknown_failures:\n  # See the tracker\n  - {op: p_norm, reason: 'a #1'}  # soon\n"
    )
    entries = accept(row("a", NORM, known=True), row("b", NORM, CRASH))
    assert [(it.op, it.rows, it.reason) for it in entries][1] == ("pd_op.p_norm", set(), "a #1")
    text = file.read_text()
    assert ("# Ours\nversion" in text, "# See the tracker\n# soon\n- op: p_norm" in text) == (True, True)
    accept(row("a", NORM, known=True), row("b", NORM, CRASH))
    assert file.read_text() == text
    assert len(accept(row("a"), partial=True)) == 2
    assert [it.op for it in accept(row("a"))] == ["pd_op.any"]


def test_the_entry_in_the_comment_can_be_pasted():
    report = render_report(Results([row("a", CRASH)]))
    (entry,) = parse_known_failures(report.split("```yaml\n")[1].split("```")[0].encode(), "pasted").entries
    assert (excuses([entry.fault], CRASH, "a"), excuses([entry.fault], CRASH, "b")) == (True, False)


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
