"""One order for faults, one section for each probable cause, and one way to count."""

from dataclasses import replace

from cinn_diff.core.faults.triage import probable_cause, ranked
from cinn_diff.core.results import CaseCounts, Element, Fault, Mismatch, ModelResult, Results
from cinn_diff.core.rows.case_row import join_parts, settle
from cinn_diff.report.comment import render_report
from cinn_diff.report.page import render_page
from cinn_diff.report.plain_lines import describe
from tests.report.samples import CONTEXT


def fault(op, symptom="values", side="candidate", error=1.0, **more):
    mismatch = (
        Mismatch("output 0", "values", 1, 1, [Element([0], "0", str(error))]) if symptom == "values" else None
    )
    case = ["x0 = paddle.rand([2])", f"y0 = paddle.{op}(x0)"]
    found = Fault(
        f"pd_op.{op}",
        "forward",
        [f"pd_op.{op}"],
        symptom=symptom,
        wrong_side=side,
        mismatch=mismatch,
        case=case,
    )
    return replace(found, **more)


def sweep(*faults):
    counts = CaseCounts(9, 9, 9 - len(faults), len(faults))
    row = ModelResult("sweep", "missing", candidate="prim", tensors=9, max_abs_error=99.0, cases=counts)
    return settle(join_parts([row.with_faults(list(faults))]))


FAULTS = [
    fault("crashes", "crash", on_base="pass"),
    fault("wrong", on_base="pass"),
    fault("unclear", side=None, on_base="pass"),
    fault("softmax", side="baseline", error=4e-28, on_base="pass"),
    fault("old", "crash", on_base="fail"),
    fault("known", "crash", known_reason="listed"),
]


def test_the_row_the_terminal_and_the_comment_have_one_order_and_count_alike():
    row = sweep(*reversed(FAULTS))
    names = [fault.op.removeprefix("pd_op.") for fault in FAULTS]
    assert row.faults == ranked(reversed(FAULTS)) == FAULTS
    assert [line.split()[0] for line in describe(row) if line.startswith("pd_op.")] == [
        fault.op for fault in FAULTS
    ]
    comment = render_report(Results([row]))
    assert sorted(names, key=lambda name: comment.rindex(f"`{name}`")) == names
    counts = ("`crashes` and 5 more", "3 more failures<", "1 pre-existing failure<", "1 known failure<")
    assert [words for words in counts if words not in comment] == []
    assert row.max_abs_error == 1.0


def test_faults_with_one_pass_one_line_of_cpp_or_one_slice_share_a_cause():
    def fused(op, symptom="values"):
        return fault(op, symptom, guilty_pass="fuse_pass", slice=["pd_op.conv2d", f"pd_op.{op}"])

    def raised(op, line):
        return fault(op, "crash", message=f"No rank 3 (at /paddle/phi/infermeta/unary.cc:{line})")

    groups = [
        [fused("relu"), fused("gelu")],
        [fused("tanh", "crash")],
        [raised("sum", 7), raised("max", 7)],
        [raised("min", 8)],
        [fault("lerp"), fault("lerp", "nan", phase="backward")],
        [fault("abs", guilty_pass="placement_pass")],
        [fault("exp", guilty_pass="placement_pass")],
    ]
    causes = [{probable_cause(member) for member in group} for group in groups]
    assert (set(map(len, causes)), len(set.union(*causes))) == ({1}, len(groups))
    comment = render_report(Results([sweep(*groups[4])]))
    assert comment.count("probably the same cause as `lerp`") == 1


def test_a_new_fault_links_the_lines_that_changed_and_a_forged_place_stays_text():
    places = ["paddle/fluid/primitive/composite.h:1290", "x](http://evil.example):1"]
    context = replace(CONTEXT, run_url="https://github.example/owner/repo/actions/runs/7")
    row = sweep(
        fault("lerp", changed_in=places, code_diff=["+where"], on_base="pass", repro="sweep/f/repro.py")
    )
    comment = render_report(Results([row]), context)
    link = f"[`composite.h:1290`](https://github.example/owner/repo/blob/{CONTEXT.head_sha}/{places[0][:-5]}#L1290)"
    assert link in comment and "`evil.example):1`" in comment
    assert "+where" in render_page(Results([row]), context)
