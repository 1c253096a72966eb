import random

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.dumps.analysis import analyse
from cinn_diff.dumps.records import diff_dumps
from cinn_diff.dumps.row import result_row
from tests.dumps.handmade import BASE, DOT, GRAPHS, LAST_PASS, compiled, write


@pytest.fixture
def diff(tmp_path):
    def run(candidate, base=BASE):
        paths = write(tmp_path / "base", base), write(tmp_path / "cinn", candidate)
        return diff_dumps(*paths, 1e-3, 1e-3), result_row("dumps", analyse(*paths, 1e-3, 1e-3))

    return run


def without(files, *prefixes):
    return {name: content for name, content in files.items() if not name.startswith(prefixes)}


def test_values_that_fusion_keeps_out_of_memory_are_noted_not_missing(diff):
    records, row = diff(compiled())
    assert (records, row.verdict) == ([], "pass")
    assert row.notes == ["2 values inside compiled code are on one side only: a, b."]


def test_the_group_whose_inputs_agree_is_reported_under_padiffs_keys(diff, tmp_path):
    (group, later), row = diff(compiled(b=3, y=9, z=9, w=9))
    paths = [str(tmp_path / "cinn" / f"{LAST_PASS}.{suffix}") for suffix in ("dot", "txt")]
    assert group == {
        "type": "group_output_diff",
        "event": {
            "cluster_idx": "0",
            "cluster_output_diff_paddle_name": "y",
            "group_idx": "7",
            "group_output_diff_cinn_name": "var_3",
            "group_graphviz_path": paths[0],
            "group_test_py_code_path": paths[1],
            "group_diff_subgraph_id": "1",
            "op": "relu",
            "certain": True,
            "max_abs_error": 5.0,
            "max_rel_error": 1.25,
        },
    }
    assert later["type"] == "cluster_input_diff"
    assert (later["event"]["cluster_idx"], later["event"]["cluster_input_diff_name"]) == ("1", "z")
    (fault,) = row.faults
    assert (fault.slice, fault.layer, fault.files) == (["relu"], "cluster_0/fusion_groups_7/group_1", paths)


def test_a_difference_is_followed_back_to_an_earlier_group(diff):
    records, row = diff(compiled(b=9, y=9, z=9, w=9))
    event = records[0]["event"]
    assert (event["group_diff_subgraph_id"], event["group_output_diff_cinn_name"]) == ("0", "var_2")
    assert (row.first_failing_op.slice, row.mismatch.tensor) == (["scale", "exp"], "b")


def test_with_no_values_from_inside_the_whole_cluster_is_suspect(diff):
    records, row = diff(compiled(y=9, z=9, w=9))
    assert row.first_failing_op.slice == ["scale", "exp", "relu"]
    assert not records[0]["event"]["certain"] and "any op of the subgraph" in row.message


def test_without_pass_graphs_the_cluster_is_still_named(diff):
    records, _ = diff(without(compiled(y=9, z=9, w=9), "cinn_pass"))
    assert records[0]["type"] == "cluster_output_diff"
    assert records[0]["event"]["cluster_output_diff_cinn_name"] == "var_3"


def test_an_output_with_no_cinn_name_is_not_dropped(diff):
    (record,), row = diff(compiled(w=9))
    assert (record["event"]["cluster_idx"], record["event"]["cluster_output_diff_cinn_name"]) == ("1", "")
    assert row.first_failing_op.op == "tanh"


def test_a_plain_op_between_clusters_is_found(diff):
    _, row = diff(compiled(z=9, w=9))
    assert [fault.op for fault in row.faults] == ["matmul"]


def test_a_clusters_output_that_was_never_dumped_is_missing(diff):
    records, row = diff(without(compiled(), "cinn_instruction_run-output-w"))
    assert [(record["type"], record["event"]["name"]) for record in records] == [("tensor_missing", "w")]
    assert row.verdict == "error"


def test_a_compiled_op_without_cluster_files_is_uncertain(diff):
    _, row = diff(without(compiled(y=9), *GRAPHS))
    assert row.verdict == "fail" and "uncertain" in row.message and "exp-output-b" in row.message


def test_a_weight_is_compared_as_it_was_read_not_as_the_optimiser_left_it(diff):
    shared = {"uniform_random-output-x": 0, "sgd-input-x": 7, "sgd-output-x": 7}
    records, _ = diff({**without(compiled(), "feed"), **shared}, {**without(BASE, "feed"), **shared})
    assert records == []


def test_independent_faults_are_all_listed(diff):
    files = {"exp-input-a": 1, "exp-output-b": 2, "sin-input-scope/a-1": 1, "sin-output-c": 3}
    _, row = diff({**files, "exp-output-b": 9, "sin-output-c": 9}, files)
    assert [fault.op for fault in row.faults] == ["exp", "sin"]
    assert row.tensors == 4 and "order is uncertain" in row.message


def test_forward_comes_before_backward_and_the_optimiser_even_when_less_certain(diff):
    names = ["feed-output-x", "relu-input-x", "relu-output-tmp_9", "relu-input-tmp_9", "relu-output-tmp_10"]
    names += ["exp_grad-input-y@GRAD", "exp_grad-output-x@GRAD", "adam-input-w@GRAD", "adam-output-w"]
    wrong = {name: 9 for name in names if name.endswith(("-tmp_9", "-tmp_10", "x@GRAD", "-w"))}
    _, row = diff({**dict.fromkeys(names, 1), **wrong}, dict.fromkeys(names, 1))
    assert [fault.op for fault in row.faults] == ["relu", "exp_grad", "adam"]
    assert row.mismatch.tensor == "tmp_9" and "order is uncertain" in row.message


def test_a_difference_with_no_visible_origin_is_still_recorded(diff):
    files = {"exp-input-a": 1, "exp-output-b": 2, "sin-input-b": 2, "sin-output-a": 1}
    records, row = diff(dict.fromkeys(files, 9), files)
    assert {record["event"]["cluster_output_diff_paddle_name"] for record in records} == {"a", "b"}
    assert (row.verdict, row.first_failing_op) == ("fail", None)


def test_an_input_that_paddle_freed_early_is_not_missing(diff):
    records, row = diff(BASE, {**BASE, "reduce_mean_grad-input-w": 6})
    assert records == [] and "reduce_mean_grad-input-w" in row.notes[0]


def test_a_later_value_of_a_variable_is_not_taken_for_its_earlier_one(diff):
    files = {"exp-output-a": 1, "scale-output-a": 1}
    _, row = diff({"exp-output-a": 1.0001, "scale-output-a": 9}, files)
    assert [fault.op for fault in row.faults] == ["scale"]


def test_unrelated_dumps_give_no_verdict(diff):
    with pytest.raises(CannotJudge, match="no variable in common"):
        diff({"relu-output-other": 1})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (f"{LAST_PASS}.dot", DOT[: DOT.index("node_1->")]),
        ("cluster_0/cluster_inputs.txt", "(x"),
        ("cluster_0/subgraph.txt", "nodes: \nnode_1 : [x, var]\n"),
        ("paddle2cinn_varmap/paddle2cinn_varmap.txt", "x:x\n"),
    ],
)
def test_a_truncated_graph_file_is_named_and_never_passes(diff, name, text):
    records, row = diff({**compiled(), name: text})
    assert row.verdict == "error" and name in row.message
    assert records[-1]["type"] == "file_damaged"


def test_no_damage_to_the_files_hides_a_difference_or_ends_in_a_traceback(tmp_path):
    dice = random.Random(0)
    base = write(tmp_path / "base", BASE)
    candidate = write(tmp_path / "cinn", compiled(b=9, y=9, z=9, w=9))
    files = sorted(path for path in candidate.rglob("*") if path.is_file())
    for _ in range(300):
        victim = dice.choice(files)
        whole = victim.read_bytes()
        start = dice.randrange(len(whole))
        patch = dice.choice([b"", dice.randbytes(1), b"\xff" * 9, whole[dice.randrange(len(whole)) :][:30]])
        victim.write_bytes(whole[:start] + patch + whole[start + dice.choice([0, len(patch), 20, 9999]) :])
        assert result_row("dumps", analyse(base, candidate, 1e-3, 1e-3)).verdict == "fail"
        assert diff_dumps(base, candidate, 1e-3, 1e-3)
        victim.write_bytes(whole)
