"""Reading API calls in PaddleAPITest's notation. The lines are made up."""

import math

import pytest

from cinn_diff.cases.case import Dtype, Ref
from cinn_diff.cases.notation import BadLine, parse_call, read_calls


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("list[]", []),
        ("list[3,]", [3]),
        ("list[3]", [3]),
        ("list[list[1,2,],list[],]", [[1, 2], []]),
        ("tuple()", ()),
        ("tuple(-1,slice(None,3,None),Ellipsis,None,)", (-1, slice(None, 3), ..., None)),
        ('"list[] or Tensor(1)"', "list[] or Tensor(1)"),
        ("-math.inf", -math.inf),
        ("1e-05", 1e-5),
        ("complex(1.0,-2.0)", 1 - 2j),
        ("(-1.5-2j)", -1.5 - 2j),
        ("Dtype(int32)", Dtype("int32")),
        ("VarType(bfloat16)", Dtype("bfloat16")),
        ("type(numpy.float32)", Dtype("float32")),
        ("type(int)", Dtype("int64")),
    ],
)
def test_each_form_is_read_as_its_value(written, value):
    assert parse_call(f"paddle.f({written}, )").step.args == (value,)


def test_tensors_are_numbered_wherever_they_stand():
    call = parse_call('paddle.Tensor.__add__(list[Tensor([2, 3],"float32"),], y=Tensor([],"int64"), )')
    assert (call.step.api, call.tensors) == ("Tensor.__add__", (((2, 3), "float32"), ((), "int64")))
    assert (call.step.args, call.step.kwargs) == (([Ref(True, 0)],), {"y": Ref(True, 1)})


@pytest.mark.parametrize(
    "line",
    [
        'os.remove("x")',
        'paddle.abs(open("x", "w"))',
        'paddle.abs(Tensor([2],"float32")).numpy()',
        'paddle.abs(Tensor([2],"float32"), )paddle.abs(Tensor([2],"float32"), )',
        'paddle.abs(Tensor([-2],"float32"), )',
        'paddle.abs(Tensor([2],"float33"), )',
        'paddle.abs(Tensor([2],"float32"',
        "paddle.abs(*list[1,])",
        "paddle.abs(x=1, x=2)",
        "paddle.abs(2**99999999)",
        "paddle.abs(\0)",
        "paddle.abs(" + "list[" * 5000 + "]" * 5000 + ")",
    ],
    ids=lambda line: ascii(line[:40]),
)
def test_anything_else_is_a_bad_line(line):
    with pytest.raises(BadLine):
        parse_call(line)


def test_blank_lines_and_repeats_are_dropped_and_the_rest_keep_their_numbers():
    lines = ["", "paddle.eye(2, )\r\n", "# a remark", "  paddle.eye( 2 )", "nonsense", "paddle.eye(2.0, )"]
    found = [(number, isinstance(call, BadLine)) for number, call in read_calls(lines)]
    assert found == [(2, False), (5, True), (6, False)]
