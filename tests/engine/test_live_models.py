"""The comparison with eager mode: each side has a live model of its own, and calls it three times."""

import pytest

from tests.engine.support import PREAMBLE, TESTS, write_model

pytestmark = pytest.mark.slow(ci=True)

EAGER = {"baseline": "eager", "candidate": "static"}
COUNTING = """
    class Warming(nn.Layer):
        steps = 0

        def forward(self, h):
            self.steps += 1
            return h * (1.0 if self.steps < 3 else 2.0)

    self.block = nn.Sequential(nn.Tanh(), Warming())
"""
LAZY = "if self.table is None:\n    self.table = {}\nreturn self.fc(x) * self.table"
SLOPES = "paddle.arange(x.shape[0], dtype='float32').unsqueeze(1) + 1"


def case(name):
    return str(TESTS / "cases" / name / "model.py")


def test_a_lost_update_names_its_buffer_and_its_call(check):
    row = check(file=case("buffer_update_lost"), mode="train", **EAGER)
    assert (row.mismatch.tensor, "begins on call 1 of 3" in row.message) == ("buffer centre", True)


def test_state_in_a_plain_attribute_names_its_call_and_its_sublayer(tmp_path, check):
    model = write_model(tmp_path, "return self.block(self.fc(x))", COUNTING)
    row = check(file=model, **EAGER)
    assert (row.status, row.first_failing_op.layer) == ("mismatch", "Net/block (Sequential)/1 (Warming)")
    assert "call 3 of 3" in row.message and "block.1.steps" in row.message
    assert check(file=model).status == "error"


def test_what_is_kept_of_the_first_input_shows_on_other_data(tmp_path, check):
    row = check(file=write_model(tmp_path, LAZY.format("x.mean(0)"), "self.table = None"), **EAGER)
    assert (row.status, "call 2 of 3" in row.message) == ("mismatch", True)


def test_each_size_builds_its_own_table(tmp_path, check_rows):
    rows = check_rows(
        file=write_model(tmp_path, LAZY.format(SLOPES), "self.table = None"), batch_sizes=[4, 2], **EAGER
    )
    assert [(row.status, row.notes) for row in rows] == [("pass", [])] * 2


@pytest.mark.parametrize(
    "init",
    [
        "self.fc.weight.set_value(np.random.default_rng().random((8, 8), 'float32'))",
        "import threading\nself.lock = threading.Lock()",
        "if not hasattr(np, 'built_once'):\n    np.built_once = True\nelse:\n    self.forward = None",
    ],
    ids=["unseeded", "cannot be copied", "only its first build runs"],
)
def test_both_sides_start_equal_however_the_model_is_built(tmp_path, check, init):
    row = check(file=write_model(tmp_path, "return self.fc(x).sin()", init), mode="train", **EAGER)
    assert (row.status, row.notes) == ("pass", []), row.message


def test_a_model_that_can_be_neither_built_again_nor_copied_does_not_pass(tmp_path, check):
    init = "import threading\nself.lock, self.scale = threading.Lock(), np.random.default_rng().random()"
    row = check(file=write_model(tmp_path, "return self.fc(x) * self.scale", init))
    assert (row.status, "a model of its own" in row.message) == ("error", True)


def test_a_function_keeps_its_layers_and_its_table_outside_itself(tmp_path, check):
    (tmp_path / "tables.py").write_text("KEPT = {}")
    (tmp_path / "model.py").write_text(
        f"""{PREAMBLE}import tables

def build():
    fc = nn.Linear(8, 8)

    def net(x):
        if "slopes" not in tables.KEPT:
            tables.KEPT["slopes"] = {SLOPES}
        return fc(x) * tables.KEPT["slopes"]

    return net, [paddle.randn([4, 8])]
"""
    )
    row = check(file="model.py", mode="train", **EAGER)
    assert (row.status, row.notes) == ("pass", []), row.message


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_views_that_are_only_read_pass(tmp_path, check, mode):
    inputs = "[[(t := paddle.randn([8, 8])).T, t[::2], t, t]]"
    model = write_model(tmp_path, "return self.fc(x[0]) * x[1].sum(0) + x[2] @ x[3]", inputs=inputs)
    row = check(file=model, mode=mode, **EAGER)
    assert (row.status, row.notes) == ("pass", []), row.message


def test_a_raise_under_to_static_is_a_crash_at_its_op_only_against_eager_mode(check):
    row = check(file=case("rank_dtype"), **EAGER)
    fault = row.first_failing_op
    assert (row.status, fault.symptom, fault.source.rpartition("/")[2]) == ("crash", "crash", "model.py:19")
    assert fault.op == "pd_op.divide"
    assert "baseline could not run" in check(file=case("rank_dtype")).message


def test_a_raise_while_tracing_is_a_crash_at_its_line(tmp_path, check):
    model = write_model(tmp_path, "h = self.fc(x)\nh.register_hook(lambda g: g * 2)\nreturn h.sin()")
    row = check(file=model, mode="train", **EAGER)
    assert (row.status, row.first_failing_op.source) == ("crash", "model.py:14"), row.message


def test_a_to_static_that_ends_the_process_on_a_later_call_is_a_crash(tmp_path, check):
    init = """
        import itertools, os
        from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer as Program
        run, calls = Program.__call__, itertools.count(1)
        def end():
            open("ended", "w").close()
            os.abort()
        if not os.path.exists("ended"):
            Program.__call__ = lambda *args: end() if next(calls) == 2 else run(*args)
    """
    row = check(file=write_model(tmp_path, "return self.fc(x)", init), **EAGER)
    assert (row.status, "SIGABRT" in row.message, "begins on call" in row.message) == ("crash", True, True)


def test_a_difference_under_sot_says_how_to_reproduce_it(check):
    row = check(file=case("view_stale"), full_graph=False, **EAGER)
    assert (row.status, "MIN_GRAPH_SIZE=0" in row.message) == ("mismatch", True)
