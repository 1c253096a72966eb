from dataclasses import replace

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import Mismatch, ModelResult, Ratio
from cinn_diff.report.comment import ReportContext, render_report, status_line
from cinn_diff.report.rendering import load_overrides, render
from tests.report.pages import Page
from tests.report.samples import CONTEXT, ENVIRONMENT, everything, failing, fault, passing, run, speed

NOT_COMPILED = ModelResult("a", "not_compiled", message="This Paddle has no CINN. Install a GPU build.")
KNOWN = failing(known=True, first_failing_op=fault(known_reason="an old bug"))
OPENINGS = [
    (run(passing(), passing("b")), "✅ cinn-diff: all 2 models are within tolerance", "Nothing to fix"),
    (run(passing(), failing()), "❌ cinn-diff: 1 of 2 models is out of tolerance", "Run the reproducer"),
    (
        run(failing(status="crash", first_failing_op=None)),
        "❌ cinn-diff: 1 model crashed",
        "Start with `bert`",
    ),
    (run(failing(on_base="fail")), "❌", "It also fails on base"),
    (run(passing(speed=speed(failed_gates=["too slow"]))), "1 model failed a speed gate", "too slow"),
    (run(passing(), NOT_COMPILED), "⚠️ cinn-diff: 1 of 2 models could not be judged", "not a pass"),
    (run(passing(tensors=0)), "⚠️ cinn-diff: 1 model could not be judged", "not a pass"),
    (run(), "⚠️ cinn-diff: no model ran", "not a pass"),
    (
        run(passing(), partial=True),
        "⚠️ cinn-diff: 1 model is within tolerance (partial run)",
        "does not count",
    ),
    (run(passing(), KNOWN), "✅ cinn-diff: no new failure in 2 models (1 known failure)", "Nothing new"),
    (run(*(passing(f"a[batch={n}]", model="a") for n in (1, 2))), "all 2 rows", "Nothing to fix"),
]


def page(*rows, **changes):
    return Page(render_report(run(*rows, **changes), CONTEXT))


@pytest.mark.parametrize(("results", "what_happened", "what_to_do"), OPENINGS)
def test_the_first_two_lines_say_what_happened_and_what_to_do(results, what_happened, what_to_do):
    first, second, *_ = render_report(results, CONTEXT).splitlines()
    assert what_happened in first
    assert what_to_do in second


def test_the_table_gives_errors_and_the_first_failing_op_with_failures_first():
    rows = page(passing(), replace(KNOWN, name="old"), NOT_COMPILED, failing(on_base="pass")).rows
    assert rows[:2] == [
        ["", "Model", "Mode", "Max error", "Tolerance used", "First failing op"],
        [
            "❌",
            "bert",
            "train",
            "2.1e-01",
            "170×",
            "layer_norm (backward), encoder.py:88 · new in this PR",
        ],
    ]
    assert [row[1] for row in rows[2:5]] == ["a", "old", "resnet50"]


def test_mixed_pipelines_get_a_column():
    found = page(passing(), passing("b", candidate="prim"))
    assert [row[3] for row in found.rows[:3]] == ["Candidate", "cinn", "prim"]
    assert "baseline static" in found.unfolded
    assert page(passing(), passing("b", baseline="prim")).rows[2][3] == "cinn vs prim"


@pytest.mark.parametrize(
    "detail",
    [
        "models/encoder.py:88 in Bert/Encoder/LayerNorm",
        "add → layer_norm",
        "comes in with add_norm_fuse_pass",
        "Stage: generated code",
        "FLAGS_deny_cinn_ops=rsqrt;sum",
        "312 of 4,096 values in grad of x",
        "atol of 0.17",
        "[0, 7, 3]",
        "bert/kernels.cu",
        'op0 -- "4×?×64 float32" --> op1',
        "gh run download 7 --repo owner/repo --name cinn-diff-results --dir cinn-diff-out\n"
        "python cinn-diff-out/bert/repro.py",
        "Segmentation fault",
        "speed.max_first_call",
        "models/x.py has no build(). Add one.",
        "plain: pd_op.pow",
        "nothing to rewrite",
        "The search budget ran out.",
        "automerge was removed",
    ],
)
def test_what_the_author_must_act_on_is_not_folded(detail):
    assert detail in Page(render_report(everything(), CONTEXT)).unfolded


def test_the_rest_is_folded():
    found = Page(render_report(everything(), CONTEXT))
    for detail in (
        "NHWC folding",
        "recorded draws",
        "Device: Tesla V100",
        "gather_kernel",
        "/cinn-diff hold",
    ):
        assert detail in found.text and detail not in found.unfolded
    assert [
        "deep",
        "160 of 163",
        "grad of conv1.weight",
        "3.1e-02",
        "2.4e-02",
        "1.3",
        "8",
        "44",
        "352",
    ] in found.rows
    assert "|" not in found.prose


def test_speed_is_marked_only_when_the_whole_interval_is_on_one_side():
    ratios = [Ratio(1.5, 1.4, 1.6), Ratio(0.8, 0.7, 0.9), Ratio(1.1, 0.9, 1.3)]
    rows = [passing(str(n), speed=speed(relative=ratio, recompilations=n)) for n, ratio in enumerate(ratios)]
    timed = [[cell.replace("\xa0", " ") for cell in row] for row in page(*rows).rows if len(row) == 8][1:]
    assert timed[0] == ["0", "eval", "4×3×64×64", "12.5", "8.31", "🟢 1.50× (1.40–1.60)", "0.42 → 31.2", "1"]
    assert [row[5][0] for row in timed] == ["🟢", "🔴", "⚪"]
    assert "2 again" in timed[2][7]


def test_the_same_fault_is_told_once_with_its_models_and_a_second_fault_too():
    second = fault(op="pd_op.pow", slice=["pd_op.pow"], minimal=False)
    text = page(failing("a"), failing("b", other_faults=[second])).unfolded
    assert text.count("layer_norm (backward) gives") == 1 and "Models: a, b" in text
    assert "pow (backward) gives different values in b" in text
    assert "slice so far: pow. The search stopped early" in text


def test_a_fault_that_is_new_in_one_model_is_not_hidden_behind_an_old_one():
    found = page(failing("old", on_base="fail"), failing("new", on_base="pass"))
    assert "1 new fault, 1 old; " in found.unfolded and "New in this PR." in found.unfolded
    assert "Also fails on base." in found.text and "Also fails on base." not in found.unfolded


def test_a_known_fault_does_not_hide_that_the_rest_of_the_model_fails():
    assert (
        "the rest differs too" in page(replace(KNOWN, known=False, message="the rest differs too")).unfolded
    )


def test_a_failure_that_was_not_located_still_shows_its_difference():
    mismatch = Mismatch("output 0", "shape", detail="[2, 3] against [3]")
    text = page(failing(first_failing_op=None, mismatch=mismatch)).unfolded
    assert "not located · shape differs" in text and "output 0: [2, 3] against [3]" in text


def test_many_faults_do_not_fold_away_a_broken_set_up():
    found = page(
        *(failing(f"m{n}", first_failing_op=fault(op=f"op{n}", guilty_pass=f"p{n}")) for n in range(5)),
        NOT_COMPILED,
    )
    assert "Install a GPU" in found.unfolded
    assert "op4 (backward) gives" in found.text and "op4 (backward) gives" not in found.unfolded


def test_one_broken_set_up_is_told_once():
    assert page(*(replace(NOT_COMPILED, name=f"m{n}") for n in range(9))).text.count("Install a GPU") == 1


def test_a_release_lists_new_and_fixed_failures():
    rows = [failing("new", base_status="pass"), passing("fixed", base_status="crash"), passing("unknown")]
    rows += [failing("old", base_status="mismatch", on_base="fail"), passing(base_status="noise")]
    text = Page(
        render_report(run(*rows, base_environment=ENVIRONMENT), ReportContext(compare_releases=True))
    ).text
    for line in ("New failures: new", "Fixed: fixed", "Failing in both: old", "Not judged in both: unknown"):
        assert f"{line}\n" in text


def test_the_reproducer_command_suits_shards_and_local_runs():
    results = run(failing(first_failing_op=fault(repro="a $(b)/repro.py")))
    assert "\npython 'a $(b)/repro.py'\n" in render_report(results)
    sharded = render_report(results, replace(CONTEXT, artifact="shard-*"))
    assert "--pattern 'shard-*'" in sharded and "cinn-diff-out/*/'a $(b)/repro.py'" in sharded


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
    assert [row[1] for row in found.rows[1:][: min(failures, 7)]] == [
        f"bad {n}" for n in range(min(failures, 7))
    ]
    assert not found.open_tags and "|" not in found.prose
    if failures and limit == 60_000:
        assert "python cinn-diff-out/bert/repro.py" in found.unfolded


def test_a_limit_too_small_for_a_table_still_gives_the_verdict():
    report = render_report(everything(), limit=200)
    assert len(report.encode()) <= 200 and "3 of 8 models failed" in report


def test_the_status_line_fits_a_commit_status():
    assert status_line(run(passing(), failing())) == "1 of 2 models is out of tolerance: bert at layer_norm"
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
    assert "3 of 8 models failed" in text and "custom templates failed" in text and reason in text


def test_render_names_the_template_at_fault():
    with pytest.raises(CannotJudge, match=r"Template mine\.j2, line 1"):
        render("mine.j2", {}, {"mine.j2": "{{"})
