"""A model is called as its user calls it. The comparison with eager mode leaves out as little as it can."""

import textwrap

import pytest

from tests.engine.support import PREAMBLE, cinn_diff, rows_in, write_config
from tests.report.pages import Page

pytestmark = pytest.mark.slow(ci=True)

EAGER = {"baseline": "eager", "candidate": "static"}
TRAIN = {"mode": "train", **EAGER}
MISTRACED = "(1.0 if paddle.in_dynamic_mode() else 1.5)"
# Only eager mode makes this draw, so the later draws of the two sides differ.
EXTRA_DRAW = "if paddle.in_dynamic_mode():\n    paddle.rand([3])\n"
TEMPLATE = """import collections, types
Pair = collections.namedtuple("Pair", "keys values")

class Refusing(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        if paddle.in_dynamic_mode():
            raise NotImplementedError
        return gradient * 2

class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x, extra=None):
        h = self.fc(x)
{body}

def build():
    return Net(), [paddle.randn([4, 8]), {extra}]
"""
FIRST_LINE = (PREAMBLE + TEMPLATE).splitlines().index("{body}") + 1
TENSOR = "paddle.randn([4, 8])"
# By name: the rest of forward, its second argument, and the config's keys.
MODELS = {
    "appended": ("extra.append(h)\nreturn h.sin()", "[]", EAGER),
    "popped": ("return h + extra.pop()", f"[{TENSOR}]", EAGER),
    "attribute": ("extra.keys = extra.keys + h\nreturn h", f"types.SimpleNamespace(keys={TENSOR})", EAGER),
    "fields": ("return h + extra.keys", f"Pair({TENSOR}, {TENSOR})", EAGER),
    "tuple": ("return h * (2.0 if isinstance(extra, tuple) else 3.0)", f"({TENSOR},)", EAGER),
    "overwritten": ("h = h.sin()\nreturn extra.detach() * h", TENSOR, EAGER),
    "logged": ("h = h.tanh()\nreturn h.sin(), paddle.sqrt((h - h.detach()) ** 2).mean()", None, TRAIN),
    "against_prim": ("h = h.sin()\nreturn extra.detach() * h", TENSOR, {}),
    "backward": (
        "h = h.tanh()\nh = h.exp() if paddle.in_dynamic_mode() else h.exp().detach()\nreturn h.sin() + x",
        None,
        TRAIN,
    ),
    "line": (f"h = h.tanh()\nh = h * {MISTRACED}\nreturn h.sin()", None, EAGER),
    "beside_empty": (f"return paddle.concat([h * {MISTRACED}, paddle.empty([4, 8])])", None, EAGER),
    "beside_draws": (f"{EXTRA_DRAW}return F.dropout(h, 0.5), h * {MISTRACED}", None, EAGER),
    "frozen_draws": ("return F.dropout(h, 0.5, training=paddle.in_dynamic_mode())", None, EAGER),
    "beside_refusal": (
        "return Refusing.apply(h), h + (h.detach() if paddle.in_dynamic_mode() else h)",
        None,
        TRAIN,
    ),
    "read": ("return h + extra[0] * extra[1]['a']", f"({TENSOR}, dict(a={TENSOR}))", TRAIN),
    "returned": ("extra['h'] = h.sin()\nreturn extra", f"dict(a={TENSOR})", EAGER),
    "appended_sot": ("extra.append(h)\nreturn h.sin()", "[]", {"full_graph": False, **EAGER}),
    "losses": ("return h.sin().mean(), (h * h).mean(), h", None, TRAIN),
    "empty": ("return paddle.concat([h, paddle.empty([4, 8])])", None, {}),
    "draws": (f"{EXTRA_DRAW}return F.dropout(h, 0.5), h.sin()", None, {}),
    "refusal": ("return Refusing.apply(h), h.sin()", None, {"mode": "train"}),
    "drawn_once": (
        "if not hasattr(self, 'table'):\n    self.table = np.random.rand(8).astype('float32').tolist()\n"
        "return h * paddle.to_tensor(self.table)",
        None,
        {},
    ),
    "static_only": ("assert not paddle.in_dynamic_mode()\nreturn h.sin()", None, {}),
}
IDS = """
def build():
    return nn.Embedding(10, 4), [np.array([[1, 2, 3]])]
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "ids.py").write_text(PREAMBLE + IDS)
    models = [{"name": "ids", "file": "ids.py"}]
    for name, (body, extra, keys) in MODELS.items():
        text = TEMPLATE.format(body=textwrap.indent(body, " " * 8), extra=extra)
        (folder / f"{name}_model.py").write_text(PREAMBLE + text)
        models.append({"name": name, "file": f"{name}_model.py", **keys})
    write_config(folder, models)
    cinn_diff("run", "--jobs", 1, "--out", "out", cwd=folder)
    return folder / "out"


@pytest.fixture(scope="module")
def rows(out):
    return rows_in(out)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("appended", "mismatch", "argument extra.0: only eager mode gives one"),
        ("popped", "mismatch", "length of argument extra"),
        ("attribute", "mismatch", "argument extra.keys"),
        ("fields", "crash", "passes the argument extra, a Pair, as a list"),
        ("tuple", "mismatch", "passes the argument extra, a tuple, as a list"),
        ("logged", "mismatch", "backward starts from output 0 alone"),
        ("beside_empty", "mismatch", "output 0: 32 of 64 values differ"),
        ("beside_draws", "mismatch", "output 1"),
        ("frozen_draws", "mismatch", "output 0"),
        ("beside_refusal", "mismatch", "gradient of"),
    ],
)
def test_what_to_static_gets_wrong_is_found(rows, name, status, words):
    assert rows[name]["status"] == status, rows[name]["message"]
    assert words in rows[name]["message"]


@pytest.mark.parametrize(
    ("name", "tensor", "op"),
    [
        ("overwritten", "memory of input 1", "pd_op.multiply"),
        ("line", "output 0", "pd_op.scale"),
        ("backward", "gradient of fc.weight", "pd_op.share_data_"),
        ("logged", "gradient of input 0", "pd_op.sqrt"),
    ],
)
def test_a_difference_names_its_tensor_its_op_and_its_line(rows, name, tensor, op):
    fault = rows[name]["first_failing_op"]
    assert fault["mismatch"]["tensor"] == tensor
    assert fault["op"] == op
    assert fault["source"] == f"{name}_model.py:{FIRST_LINE + 1}"


def test_the_values_of_a_difference_are_headed_eager_and_static(out, rows):
    assert rows["against_prim"]["mismatch"]["sides"] == ["eager", "static"]
    worst = rows["against_prim"]["mismatch"]["worst"][0]
    assert f"eager {worst['baseline']}, static {worst['candidate']}" in rows["against_prim"]["message"]
    assert "Python state" not in rows["against_prim"]["message"]
    headers = [row[1:] for row in Page(html=(out / "report.html").read_text()).rows if row[0] == "Worst at"]
    assert ["eager", "static"] in headers and ["static", "prim"] not in headers


@pytest.mark.parametrize(
    "name", ["read", "returned", "appended_sot", "losses", "empty", "draws", "drawn_once", "refusal"]
)
def test_a_healthy_model_is_compared_and_passes(rows, name):
    assert rows[name]["status"] == "pass", rows[name]["message"]
    assert rows[name]["checks"]["eager"] == "passed"


@pytest.mark.parametrize(("name", "check"), [("static_only", "eager"), ("refusal", "eager_gradients")])
def test_what_eager_mode_refuses_is_not_applicable(rows, name, check):
    assert rows[name]["status"] == "pass", rows[name]["message"]
    assert rows[name]["checks"][check] == "not_applicable"


def test_one_row_of_ids_gets_a_second_input_set(rows):
    assert rows["ids"]["checks"]["second_inputs"] == "passed"
