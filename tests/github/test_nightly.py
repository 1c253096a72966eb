"""The nightly run and its tracking issue."""

import itertools
import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from cinn_diff.core.results import CaseCounts, Fault
from cinn_diff.github.nightly.night_faults import NightState, TrackedFault, TrackedKey
from cinn_diff.github.nightly.night_issue import AS_JSON, MARK
from cinn_diff.github.pull.packing import unpack
from tests.github.hostile_text import HOSTILE, assert_text_is_inert
from tests.github.hub import BASE, BOT, Issue
from tests.github.routes import Reply
from tests.github.world import row
from tests.report.samples import tried_code

GRAPH = "graph 7/12"


def fault(op, graph=GRAPH, **more):
    values = {"repro": f"explore/{op}/repro.py", "code": tried_code(op), "case_label": graph}
    return Fault(f"pd_op.{op}", "forward", [f"pd_op.{op}"], **(values | more))


def cases_row(name, faults, **counts):
    cases = CaseCounts(**({"total": 9, "planned": 9, "passed": 9} | counts))
    first = faults[0] if faults else None
    return row(
        name, "mismatch" if faults else "pass", cases=cases, first_failing_op=first, other_faults=faults[1:]
    )


def measured(world, suite="pass", explored=(), again="fail"):
    """Start a night's run, and upload its results.

    `suite` is a status or a row for the first model. `again` is the verdict on each earlier graph.
    """
    world.hub.commit_to(BASE, {})
    run = world.nightfall()
    results = world.results(run, suite if isinstance(suite, str) else "pass")
    if suite is not None:
        results.models[0] = results.models[0] if isinstance(suite, str) else suite
        world.upload(run, results)
    if explored is not None:
        graphs = json.loads(world.plan(run).outputs["plan"])["exploration"]["again"]
        found = cases_row("explore", list(explored), again=dict.fromkeys(graphs, again))
        world.upload(run, replace(results, models=[found]), "cinn-diff-explore")
    return run


def night(world, *arguments, exit_code=0, **more):
    step = world.step_of(measured(world, *arguments, **more), "nightly")
    assert step.exit_code == exit_code, step.output
    (issue,) = [issue for issue in world.hub.issues.values() if issue.author == BOT]
    return issue


def counts(issue):
    found = (re.search(rf"^#+ (\d+) {kind}", issue.body, re.MULTILINE) for kind in ("new", "fixed", "still"))
    return "{} new, {} fixed, {} still open".format(*(count[1] if count else 0 for count in found))


def test_one_issue_reports_what_is_new_and_fixed_and_comments_only_on_the_new(world):
    issue = night(world)
    first = world.hub.branches[BASE]
    assert (counts(issue), issue.comments) == ("0 new, 0 fixed, 0 still open", [])

    night(world, "mismatch", [fault("lerp")])
    (comment,) = issue.comments
    assert counts(issue) == "2 new, 0 fixed, 0 still open"
    assert "9 within tolerance, 1 distinct fault" in issue.body and "may be older" in issue.body
    for text in (issue.body, comment.body):
        assert f"/compare/{first}...{world.hub.branches[BASE]}" in text
        assert "`explore/lerp/repro.py`" in text
        assert "`p_norm`** in `bert`" in text and "y0 = paddle.lerp(x0)" in text
        assert (
            f"gh run download {max(world.hub.runs)} --repo paddle/compiler --name cinn-diff-explore-1" in text
        )

    night(world, "mismatch", [fault("lerp", "graph 8/1", test="explore/test_lerp.py")])
    assert counts(issue) == "0 new, 0 fixed, 2 still open" and "`explore/test_lerp.py`" in issue.body
    night(world, again="pass")
    assert (counts(issue), len(issue.comments)) == ("0 new, 2 fixed, 0 still open", 1)
    assert counts(night(world)) == "0 new, 0 fixed, 0 still open"


def test_each_night_has_a_new_seed_and_runs_the_tracked_graphs_again(world):
    world.configure(nightly={"minutes": 5}, release={"config": "cinn-diff.yml"})
    night(world, explored=[fault("lerp"), fault("any")])
    plans = [json.loads(world.plan(world.nightfall()).outputs["plan"])["exploration"] for _ in range(2)]
    assert plans[0]["seed"] != plans[1]["seed"]
    assert (plans[0]["again"], plans[0]["minutes"]) == ([GRAPH], 5)


@pytest.mark.parametrize(
    ("tonight", "exit_code"),
    [
        ({"suite": None, "explored": None}, 2),
        ({"suite": "missing", "again": "error"}, 2),
        ({"suite": row("bert", "mismatch", first_failing_op=None)}, 0),
    ],
    ids=["no results", "unresolved", "not located"],
)
def test_a_fault_is_not_fixed_by_not_being_seen(world, tonight, exit_code):
    night(world, "mismatch", [fault("lerp")])
    issue = night(world, **tonight, exit_code=exit_code)
    assert (counts(issue), issue.comments) == ("0 new, 0 fixed, 2 still open", [])
    assert ("⚠️" in issue.body) == bool(exit_code)


def test_the_commit_range_spans_a_night_without_a_verdict(world):
    night(world)
    last_checked = world.hub.branches[BASE]
    night(world, None, exit_code=2)
    issue = night(world, "mismatch")
    assert f"/compare/{last_checked}...{world.hub.branches[BASE]}" in issue.body


@pytest.mark.parametrize(("passed", "fixed"), [(9, 1), (3, 0)])
def test_one_fault_of_a_sweep_is_fixed_once_every_case_has_run_without_it(world, passed, fixed):
    night(world, cases_row("bert", [fault("lerp"), fault("any")]))
    issue = night(world, cases_row("bert", [fault("any")], passed=passed))
    assert counts(issue) == f"0 new, {fixed} fixed, {2 - fixed} still open"


def test_a_known_failure_is_neither_new_nor_fixed(world):
    night(world, explored=[fault("lerp")])
    known = [fault(op, known_reason="") for op in ("lerp", "any")]
    assert counts(night(world, explored=known)) == "0 new, 0 fixed, 0 still open"


def test_results_of_another_commit_fix_nothing(world):
    issue = night(world, "mismatch")
    run = measured(world)
    run.head = world.hub.commit_to(BASE, {})
    assert world.step_of(run, "nightly").exit_code == 2
    assert counts(issue) == "0 new, 0 fixed, 1 still open" and issue.body.count("another commit") == 2


def test_a_closed_issue_is_reopened_only_for_news_and_a_strangers_copy_is_ignored(world):
    issue = night(world)
    world.hub.issues[900] = Issue(900, "outsider", issue.title, issue.body)
    issue.state = "closed"
    assert night(world).state == "closed"
    assert night(world, "mismatch").state == "open"
    assert "p_norm" not in world.hub.issues[900].body


def test_a_rerun_of_the_report_or_of_an_older_night_changes_nothing(world):
    night(world)
    older = measured(world)
    run = measured(world, "mismatch")
    world.step_of(run, "nightly")
    (issue,) = world.hub.issues.values()
    body = issue.body
    for repeated in (run, older):
        world.hub.rerun(repeated)
        assert (world.step_of(repeated, "nightly").exit_code, issue.body, len(issue.comments)) == (0, body, 1)


def test_a_write_that_only_seemed_to_fail_is_not_made_twice(world):
    answered = itertools.cycle([False, True])

    def lose_the_answer(call, serve):
        reply = serve()
        return (
            Reply(502) if call.method == "POST" or (call.method == "PATCH" and not next(answered)) else reply
        )

    world.server.intercept = lose_the_answer
    night(world)
    issue = night(world, "mismatch")
    assert (counts(issue), len(issue.comments)) == ("1 new, 0 fixed, 0 still open", 1)


def test_very_many_faults_fit_and_their_text_stays_text(world):
    rng = random.Random(0)
    hostile = fault(HOSTILE, HOSTILE, repro=HOSTILE, case=[HOSTILE], guilty_pass=HOSTILE)
    faults = [hostile, *(fault(rng.randbytes(30).hex()) for _ in range(900))]
    night(world)
    for _ in range(2):
        issue = night(world, explored=faults)
        assert "too many faults" in issue.body and "did not fit" in issue.body
        assert_text_is_inert([issue.body, *(comment.body for comment in issue.comments)])


def test_another_branch_is_refused(world):
    run = replace(world.nightfall(), branch="experiment")
    for step in ("nightly --recall", "nightly"):
        assert "follows develop" in world.step_of(run, step).output
    assert world.hub.issues == {}


def test_the_wheel_of_a_pull_request_does_not_serve_a_night(world):
    wheel = f"{world.server.url}/blobs/{{sha}}/p.whl"
    paddle = {"wheel": wheel.replace("{sha}", "{pr}/{sha}")}
    world.configure(paddle=paddle)
    assert "Set nightly.wheel" in world.plan(world.nightfall()).output
    sha = world.configure(paddle=paddle, nightly={"wheel": wheel})
    world.hub.blobs[f"{sha}/p.whl"] = b"wheel"
    assert json.loads(world.plan(world.nightfall()).outputs["plan"])["paddle"]["wheel"] == wheel.format(
        sha=sha
    )


def test_an_issue_written_by_version_1_still_opens():
    body = (Path(__file__).parent / "fixtures" / "nightly-v1.md").read_text(encoding="utf-8")
    key = TrackedKey("explore", "explore", "pd_op.lerp", "backward", "values", "decomposition")
    tracked = TrackedFault(key, "1a2b3c4", (7, 1), "explore/repro.py", GRAPH)
    assert unpack(AS_JSON, MARK.match(body)[2]) == NightState("1a2b3c4d" * 5, (7, 2), (tracked,))


def test_an_issue_of_a_newer_version_is_left_alone(world):
    world.hub.issues[900] = issue = Issue(900, BOT, "Faults", "<!-- cinn-diff nightly 2 AAAA -->")
    assert "A newer cinn-diff" in world.step_of(world.nightfall(), "nightly").output
    assert issue.body.endswith("AAAA -->")


@pytest.mark.parametrize("stops_edits", [True, False])
@pytest.mark.slow(ci=True)
def test_a_locked_issue_hands_a_new_fault_to_a_new_one(world, stops_edits):
    locked = night(world)
    locked.locked = True
    world.hub.locks_stop_edits = stops_edits
    assert world.step_of(measured(world), "nightly").exit_code == 0
    assert len(world.hub.issues) == 1 + stops_edits
    for _ in range(2):
        assert world.step_of(measured(world, "mismatch"), "nightly").exit_code == 0
    _, successor = world.hub.issues.values()
    assert "p_norm" in successor.body and len(successor.comments) == stops_edits


@pytest.mark.slow(ci=True)
def test_the_issue_gets_its_labels_and_assignees_when_it_opens_and_with_each_new_fault(world):
    world.configure(nightly={"labels": ["cinn"], "assignees": ["writer", "gone"]})
    issue = night(world)
    assert (issue.labels, issue.assignees) == ({"cinn"}, {"writer"})
    issue.labels = {"triaged"}
    issue.assignees = set()
    assert (night(world).labels, issue.assignees) == ({"triaged"}, set())
    assert (night(world, "mismatch").labels, issue.assignees) == ({"cinn", "triaged"}, {"writer"})


def test_a_label_that_github_refuses_loses_no_fault(world):
    world.configure(nightly={"labels": ["cinn"]})
    world.server.intercept = lambda call, serve: Reply(422) if call.path.endswith("/labels") else serve()
    step = world.step_of(measured(world, "mismatch"), "nightly")
    assert "p_norm" in step.summary and "nightly.labels" in step.summary and len(world.hub.issues) == 1
