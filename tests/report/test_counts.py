"""The headline, the table and results.json agree on seeded runs, in the comment and in the full report."""

import json
import random
import re
from dataclasses import replace

import pytest

from cinn_diff.core.faults.triage import ranked
from cinn_diff.core.results import ModelResult
from cinn_diff.formats.results_file import read_results
from cinn_diff.report.report_files import write_report_folder
from tests.report.pages import Page
from tests.report.samples import failing, fault, passing, run, speed
from tests.report.test_untrusted_text import HOSTILE


def random_row(dice, name, has_base):
    """Return a row, and the mark that it should get."""
    kind = dice.choice(["pass", "pass", "noise", "fault", "fault", "known", "error", "slow", "skipped"])
    if kind in ("pass", "noise"):
        return passing(name, status=kind), "✅"
    if kind in ("error", "skipped"):
        return ModelResult(name, kind, message=dice.choice(HOSTILE)), "⚠️" if kind == "error" else "⏭️"
    if kind == "slow":
        return passing(name, speed=speed(failed_gates=["It is slow."])), "❌"
    faults = [
        fault(
            op=f"pd_op.op{number}",
            on_base=dice.choice(["pass", "fail"]) if has_base else None,
            known_reason="listed" if kind == "known" else None,
        )
        for number in dice.sample(range(6), dice.randint(1, 3))
    ]
    row = failing(name, known=kind == "known").with_faults(ranked(faults))
    row = replace(row, on_base=row.faults[0].on_base, base_status="mismatch" if has_base else None)
    if all(fault.on_base == "fail" for fault in faults):
        return row, "🟡"
    return row, "📌" if kind == "known" else "❌"


def counted_in(headline):
    """Return how many rows the headline is about, and how many it says that there are."""
    if found := re.search(r"(\d+) of (\d+)", headline):
        return int(found[1]), int(found[2])
    number = re.search(r"\d+", headline)
    total = int(number[0]) if number else 2 if "both" in headline else 1
    return total, total


@pytest.mark.parametrize("seed", range(60))
def test_every_count_agrees_with_every_other(tmp_path, seed):
    dice = random.Random(seed)
    has_base = dice.random() < 0.5
    names = [f"m{number} {dice.choice(HOSTILE)[:40]}" for number in range(dice.choice([1, 2, 5, 30]))]
    rows, marks = zip(*(random_row(dice, name, has_base) for name in names), passing_row(), strict=True)
    write_report_folder(run(*rows), tmp_path)
    results = read_results(tmp_path / "results.json")
    stored = json.loads((tmp_path / "results.json").read_text())
    comment = Page((tmp_path / "report.md").read_text())
    full = Page(html=(tmp_path / "report.html").read_text())

    headline = comment.text.splitlines()[0]
    assert headline in full.text and headline.startswith(
        {"pass": "✅", "fail": "❌", "error": "⚠️"}[stored["verdict"]]
    )
    measured = [mark for mark in marks if mark != "⏭️"]
    about = "❌" if "❌" in marks else {"fail": "🟡", "error": "⚠️", "pass": None}[stored["verdict"]]
    assert counted_in(headline) == (measured.count(about) if about else len(measured), len(results.measured))
    for page, shown in ((comment, measured), (full, marks)):
        lines = [cells for cells in page.rows if re.match(r"\W+\sm\d+", cells[0]) and cells[0][0] != "m"]
        lines = [cells for cells in lines if len(cells) in (3, 4) or page is full]
        assert sorted(cells[0].split()[0] for cells in lines) == sorted(shown)
        assert not {"img", "em", "h4"} & set(page.tags) and not page.comments
    further = sum(map(int, re.findall(r"op\d grad and (\d+) more", "".join(map(str, comment.rows)))))
    assert further == sum(len(row.other_faults) for row in results.models)


def passing_row():
    return passing("m99"), "✅"
