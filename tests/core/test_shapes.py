import pytest

from cinn_diff.core.shapes import (
    Observed,
    UnreadableError,
    WrongShapeError,
    check_shapes,
    evaluate,
    read_inferred,
)


def seen(text, shape, data=None):
    return Observed("a value", *read_inferred(text), shape, data)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("Add(Mul(S0, 2, 3), -S0, -1)", 24),
        ("Div(-S0, 2)", -2),
        ("Max(Min(S0, 3), 0)", 3),
        ("Broadcast(1, 0)", 0),
    ],
)
def test_an_expression_has_the_value_that_generated_code_gives_it(text, number):
    assert evaluate(text, {"S0": 5}) == number


@pytest.mark.parametrize(
    "text", ["S1", "Pow(2, 3)", "Div(1)", "Max()", "print(1)", "S0 ** 2", "(" * 500, "1.5"]
)
def test_anything_else_is_unreadable_and_is_never_run(text, capsys):
    with pytest.raises(UnreadableError):
        evaluate(text, {"S0": 5})
    assert not capsys.readouterr().out


def test_a_symbol_is_bound_where_it_first_stands_alone_and_holds_everywhere():
    values = [seen("shape[Mul(S0, 2)], data[NULL]", [6]), seen("shape[1], data[S0]", [1], [3])]
    unbound = seen("shape[Add(S1, 1)], data[NULL]", [4])
    assert check_shapes([*values, unbound]) == [unbound]
    with pytest.raises(WrongShapeError, match=r"as \[S0\], which is \[3\] for S0=3, but it is \[1\]"):
        check_shapes([*values, seen("shape[S0], data[NULL]", [1])])


@pytest.mark.parametrize(
    ("value", "says"),
    [
        (seen("shape[2], data[4, 5]", [2], [4, 6]), "The data of"),
        (seen("shape[], data[NULL]", [1]), r"as \[\], but it is \[1\]"),
        (seen("shape[S0, Div(4, S0)], data[NULL]", [0, 4]), "divides by zero"),
    ],
)
def test_wrong_data_a_wrong_rank_and_a_division_by_zero_are_faults(value, says):
    with pytest.raises(WrongShapeError, match=says):
        check_shapes([value])
