from dataclasses import replace

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import Element, Mismatch, ModelResult, Ratio
from cinn_diff.report.comment import render_report, status_line
from cinn_diff.report.context import ReportContext
from cinn_diff.report.page import render_page
from cinn_diff.report.rendering import load_overrides, render
from tests.report.pages import Page
from tests.report.samples import CONTEXT, ENVIRONMENT, everything, failing, fault, passing, run, speed

NOT_COMPILED = ModelResult("a", "not_compiled", message="This Paddle has no CINN. Install a GPU build.")
KNOWN = failing(known=True, first_failing_op=fault(known_reason="an old bug"))
NEW = failing("new", on_base="pass", base_status="pass", base_max_abs_error=2e-7)
PRE_EXISTING = failing("old", on_base="fail", base_status="mismatch", base_max_abs_error=0.21)
HEADLINES = [
    (run(passing(), passing("b")), "✅ cinn-diff: both models match", None),
    (run(passing(), failing()), "❌ cinn-diff: 1 of 2 models fails", "it is unknown whether this is new"),
    (
        run(passing(), NEW, PRE_EXISTING),
        "❌ cinn-diff: 1 of 3 models has a new failure",
        "🟡 fails on the base too",
    ),
    (
        run(passing(), PRE_EXISTING),
        "❌ cinn-diff: 1 of 2 models fails, as on the base",
        "have it fixed on the base",
    ),
    (run(NEW, failing()), "❌ cinn-diff: both models fail", "(not compared with the base)"),
    (run(passing(speed=speed(failed_gates=["too slow"]))), "❌ cinn-diff: the model fails", "too slow"),
    (run(passing(), NOT_COMPILED), "⚠️ cinn-diff: 1 of 2 models could not be checked", "Install a GPU"),
    (run(passing(tensors=0)), "⚠️ cinn-diff: the model could not be checked", "nothing compared"),
    (run(), "⚠️ cinn-diff: no model ran", "not a pass"),
    (run(passing(), partial=True), "⚠️ cinn-diff: the model matches (partial run)", "does not count"),
    (run(passing(), KNOWN), "✅ cinn-diff: no new failure in 2 models", "📌 known failure"),
    (run(*(passing(f"a[batch={n}]", model="a") for n in (1, 2, 3))), "✅ cinn-diff: all 3 rows match", None),
]


def page(*rows, **changes):
    return Page(render_report(run(*rows, **changes), CONTEXT))


@pytest.mark.parametrize(("results", "headline", "in_sight"), HEADLINES)
def test_the_headline_says_whether_it_passed_and_the_text_whose_fault_it_is(results, headline, in_sight):
    report = render_report(results, CONTEXT)
    assert report.splitlines()[0] == f"## {headline}"
    assert (in_sight or "") in Page(report).unfolded


def test_the_table_follows_the_headline_with_failures_first():
    results = run(passing(), KNOWN, NOT_COMPILED, replace(NEW, base_status=None), PRE_EXISTING)
    report = render_report(results, CONTEXT)
    assert report.splitlines()[2] == "| Model | Max error | First failing op |"
    assert [row[:2] for row in Page(report).rows[1:]] == [
        ["❌ new", "0.21"],
        ["⚠️ a", ""],
        ["🟡 old", "0.21"],
        ["📌 bert", "0.21"],
        ["✅ resnet50", "3.8e-06"],
    ]


def test_the_bases_error_gets_a_column_only_where_it_has_moved():
    assert page(PRE_EXISTING).rows[0] == ["Model", "Max error", "First failing op"]
    assert page(NEW, PRE_EXISTING).rows[1:] == [
        ["❌ new", "0.21", "2.0e-07", "layer_norm grad"],
        ["🟡 old", "0.21", "", "layer_norm grad"],
    ]


def tiny(baseline, candidate):
    mismatch = Mismatch("output 0", "values", 1, 1, [Element([0], baseline, candidate)])
    return failing(max_abs_error=1e-9, first_failing_op=fault(mismatch=mismatch))


@pytest.mark.parametrize(
    ("row", "error"),
    [
        (failing(max_abs_error=4.8e-7, first_failing_op=fault(symptom="nan")), "NaN"),
        (failing(status="crash", max_abs_error=None, first_failing_op=fault(symptom="crash")), "crash"),
        (failing(max_abs_error=0.0, first_failing_op=None, mismatch=Mismatch("y", "shape")), "shape"),
        (failing(status="unstable"), "unstable"),
        (tiny("2e-08", "3e-08"), "1.0e-08 (50% off)"),
        (tiny("0", "4e-28"), "4.0e-28 (should be 0)"),
        (tiny("1", "3"), "2.0"),
        (passing(status="noise", max_abs_error=1.8), "1.8 (within noise)"),
        (passing(max_abs_error=0.5), "0.50 (within tolerance)"),
    ],
)
def test_no_figure_contradicts_its_mark(row, error):
    assert page(row).rows[1][1] == error


def test_one_fault_is_open_with_its_line_its_pass_its_block_and_what_to_do():
    found = Page(render_report(everything(), CONTEXT))
    in_sight = [
        "The backward of add → layer_norm gives different values in bert",
        "models/encoder.py:88 · pass add_norm_fuse_pass · stage generated code",
        "FLAGS_deny_cinn_ops=rsqrt;sum",
        "The gradient of the input of add differs in 312 of 4,096 values",
        "y0 = paddle.abs(x0)",
        "gh run download 7 --repo owner/repo --name cinn-diff-results --dir cinn-diff-out\n"
        "cinn-diff recheck cinn-diff-out/bert",
        "automerge was removed",
    ]
    assert [words for words in in_sight if words not in found.unfolded] == []
    folded = ["Segmentation fault", "speed.max_first_call", "Add one.", "NHWC folding", "The search budget"]
    assert [words for words in folded if words in found.unfolded or words not in found.text] == []
    only_in_the_full_report = ["gather_kernel", "recorded draws", "the IR before", "reason:", "kernels.cu"]
    assert [words for words in only_in_the_full_report if words in found.text] == []
    page_text = Page(html=render_page(everything(), CONTEXT)).text
    assert [words for words in only_in_the_full_report if words not in page_text] == []


def test_it_says_when_cinn_did_not_run():
    assert "CINN did not run" not in page(passing()).text
    assert "static vs prim on Tesla V100: CINN did not run" in page(passing(candidate="prim")).unfolded


def test_speed_is_marked_only_when_the_whole_interval_is_on_one_side():
    ratios = [Ratio(1.5, 1.4, 1.6), Ratio(0.8, 0.7, 0.9), Ratio(1.1, 0.9, 1.3)]
    rows = [passing(str(n), speed=speed(relative=ratio, recompilations=n)) for n, ratio in enumerate(ratios)]
    timed = [[cell.replace("\xa0", " ") for cell in row] for row in page(*rows).rows if len(row) == 8][1:]
    assert timed[0] == ["0", "eval", "4×3×64×64", "12.5", "8.31", "🟢 1.50× (1.40–1.60)", "0.42 → 31.2", "1"]
    assert [row[5][0] for row in timed] == ["🟢", "🔴", "⚪"]
    assert "2 again" in timed[2][7]


def test_the_same_fault_is_reported_once_with_its_models_and_a_second_fault_too():
    second = fault(op="pd_op.pow", slice=["pd_op.pow"], minimal=False)
    found = page(failing("a"), failing("b", other_faults=[second]))
    assert found.text.count("layer_norm gives") == 1 and "in 2 models\na, b" in found.unfolded
    assert found.rows[2][2] == "layer_norm grad and 1 more"
    assert "pow gives different values in b" in found.text and "The search stopped early" in found.text


def test_a_fault_that_is_new_in_one_model_is_not_hidden_behind_a_pre_existing_one():
    found = page(PRE_EXISTING, NEW)
    assert "values in new" in found.unfolded
    assert "values in old" in found.text and "values in old" not in found.unfolded


def test_a_known_fault_does_not_hide_that_the_rest_of_the_model_fails():
    found = page(replace(KNOWN, known=False, message="the rest differs too"))
    assert "the rest differs too" in found.unfolded and found.rows[1][0] == "❌ bert"


def test_a_failure_that_was_not_located_still_shows_its_difference():
    mismatch = Mismatch("output 0", "shape", detail="[2, 3] against [3]")
    text = page(failing(first_failing_op=None, mismatch=mismatch)).unfolded
    assert "not located" in text and "output 0 differs: [2, 3] against [3]" in text


def test_one_broken_set_up_is_reported_once():
    assert page(*(replace(NOT_COMPILED, name=f"m{n}") for n in range(9))).text.count("Install a GPU") == 1


def test_a_release_lists_new_and_fixed_failures():
    rows = [failing("new", base_status="pass"), passing("fixed", base_status="crash"), passing("unknown")]
    rows += [failing("old", base_status="mismatch", on_base="fail"), passing(base_status="noise")]
    text = Page(
        render_report(run(*rows, base_environment=ENVIRONMENT), ReportContext(compare_releases=True))
    ).text
    for line in ("New failures: new", "Fixed: fixed", "Not checked in both: unknown"):
        assert f"{line}\n" in text


def test_commands_name_the_readers_folder_and_config():
    results = run(failing(first_failing_op=fault(repro="a $(b)/repro.py")))
    report = render_report(results, ReportContext(out="-my out", config="ci/check.yml"))
    assert "\ncinn-diff recheck './-my out/a $(b)'\n" in report
    assert "`cinn-diff accept './-my out' --config ci/check.yml`" in report


@pytest.mark.parametrize("limit", [60_000, 9000])
@pytest.mark.parametrize("failures", [0, 7, 500])
def test_500_models_fit_with_failures_first(failures, limit):
    rows = [passing(f"模型 {n}", speed=speed(), notes=[f"Note {n}."]) for n in range(500 - failures)]
    rows += [
        failing(f"bad {n}", first_failing_op=fault(op=f"op{n}"), log_tail="x" * 900) for n in range(failures)
    ]
    report = render_report(run(*rows), CONTEXT, limit=limit)
    found = Page(report)
    assert len(report.encode()) <= limit
    assert "500 models" in report.splitlines()[0] and "did not fit" in found.text
    assert [row[0] for row in found.rows[1:][: min(failures, 7)]] == [
        f"❌ bad {n}" for n in range(min(failures, 7))
    ]
    assert not found.open_tags and "|" not in found.prose
    if failures and limit == 60_000:
        assert "cinn-diff recheck cinn-diff-out/bert" in found.unfolded


def test_a_limit_too_small_for_a_table_still_gives_the_verdict():
    report = render_report(everything(), limit=200)
    assert len(report.encode()) <= 200 and "3 of 8 models fail" in report


def test_the_status_line_fits_a_commit_status():
    assert status_line(run(passing(), failing())) == "1 of 2 models fails: bert at layer_norm"
    line = status_line(run(failing("🔥\n" * 99, first_failing_op=fault(op="x" * 999))))
    assert len(line) == 140 and max(line) <= "\uffff" and "\n" not in line


def test_a_users_template_can_replace_or_extend_a_bundled_one(tmp_path):
    source = '{% extends "bundled/report.md.j2" %}{% block footer %}Ask the compiler team.{% endblock %}'
    (tmp_path / "report.md.j2").write_text(source, encoding="utf-8-sig")
    report = render_report(everything(), templates=load_overrides(tmp_path))
    assert report.startswith("## ❌") and report.endswith("Ask the compiler team.\n")
    assert "MINE" in render_report(everything(), templates={"speed.md.j2": "MINE"})
    with pytest.raises(CannotJudge, match="not a folder"):
        load_overrides(tmp_path / "absent")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\n{% if %}", "line 2"),
        ("{{ nothing }}", "undefined"),
        ("{{ results.__class__.__mro__ }}", "SecurityError"),
        ("{{ results.models.clear() }}", "SecurityError"),
        ("", "no text"),
        ("{{ 'x' * 99999 }}", "more than 60,000 bytes"),
    ],
)
def test_a_broken_template_falls_back_to_the_bundled_one_and_says_why(source, reason):
    text = Page(render_report(everything(), templates={"report.md.j2": source})).text
    assert "3 of 8 models fail" in text and "custom templates failed" in text and reason in text


def test_render_names_the_template_at_fault():
    with pytest.raises(CannotJudge, match=r"Template mine\.j2, line 1"):
        render("mine.j2", {}, {"mine.j2": "{{"})
