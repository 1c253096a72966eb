import random

import pytest

from cinn_diff.github.pull.commands import (
    VERBS,
    BadCommand,
    CommentCommand,
    is_command,
    parse,
    resolve_models,
)
from cinn_diff.github.pull.state import Overrides, RunRequest, State, decode, encode


@pytest.mark.parametrize(
    "body",
    [
        "/cinn-diff",
        "  /CINN-Diff  \r\n",
        "\ufeff/cinn-diff\trun",
        "/cinn_diff rerun",
        "／cinn-diff\u3000Retry.",
        "/cinn-diff\u00a0run",
        "Looks flaky.\r\n/cinn-diff\r\nThanks!",
        "> /cinn-diff hold\n\n/cinn-diff",
        "```\n/cinn-diff hold\n```\n/cinn-diff",
    ],
)
def test_a_rerun_as_people_type_it(body):
    assert parse(body) == CommentCommand("run")


@pytest.mark.parametrize(
    "body",
    [
        "",
        "Try /cinn-diff",
        "/cinn-different",
        "`/cinn-diff`",
        "`a span over\n/cinn-diff\ntwo lines`",
        "> /cinn-diff",
        "> a quote that runs on\n/cinn-diff",
        "```\n/cinn-diff\n```",
        "````\n```\n/cinn-diff\n````",
        "~~~sh\n/cinn-diff",
        "    /cinn-diff",
        "- /cinn-diff",
        "<!--\n/cinn-diff\n-->",
        "<pre>\n\n/cinn-diff\n</pre>",
        "Text\n<b>/cinn-diff</b>",
    ],
)
def test_quotes_code_and_prose_are_not_commands(body):
    assert parse(body) is None


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("bert a_b_c 模型", Overrides(models=("bert", "a_b_c", "模型"))),
        ('bert, vit，`unet` "my model"', Overrides(models=("bert", "vit", "unet", "my model"))),
        ("--rtol 1e-2 bert --ATOL=0", Overrides(models=("bert",), rtol=0.01, atol=0)),
        ("—rtol .5", Overrides(rtol=0.5)),
        (
            "--deny_ops exp, pd_op.sum;max bert",
            Overrides(models=("bert",), deny_ops=("exp", "pd_op.sum", "max")),
        ),
    ],
)
def test_the_arguments_of_run(arguments, expected):
    assert parse(f"/cinn-diff run {arguments}") == CommentCommand("run", expected)


def test_a_hold_may_give_its_reason():
    assert parse("/cinn-diff hold until Ann's review") == CommentCommand("hold")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("aprove abc", "Did you mean `approve`?"),
        ("bert", "/cinn-diff run MODEL"),
        ("run --rtoll 1", "Did you mean `--rtol`?"),
        ("run --python /bin/sh", "not an option"),
        ("run --rtol", "takes a number"),
        ("run --rtol nan", "takes a number"),
        ("run --atol -1", "takes a number"),
        ("run --atol 1e999", "takes a number"),
        ("run --deny-ops $(reboot)", "takes op names"),
        ("run 'bert", "not closed"),
        ("run " + "x " * 2000, "at most"),
        ("unhold\n/cinn-diff", "one command"),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_command_names_the_fix(arguments, words):
    with pytest.raises(BadCommand) as raised:
        parse(f"/cinn-diff {arguments}")
    assert words in str(raised.value)


def test_models_are_matched_in_any_case_and_a_typo_gets_the_nearest():
    assert resolve_models(["resnet50", "ResNet50", "BERT"], ["ResNet50", "bert"]) == ("ResNet50", "bert")
    with pytest.raises(BadCommand, match="Did you mean `ResNet50`"):
        resolve_models(["resnet5"], ["ResNet50", "bert"])


def test_fuzzed_comments_parse_or_get_an_answer_and_are_inert_in_a_quote():
    fragments = [
        *VERBS,
        *(f"{verb} " for verb in VERBS),
        "/cinn-diff ",
        "--rtol ",
        "--atol=",
        "--deny-ops ",
        "1e-3",
        "inf",
        "bert",
        "@team",
    ]
    fragments += [*" \t\n\r`'\"\\,;=-—<>|$\0\u2028\u3000é模", "```", "<!--", " ", " "]
    rng = random.Random(7)
    outcomes = set()
    for _ in range(2500):
        body = rng.choice(["/cinn-diff run ", "/cinn-diff ", ""]) + "".join(
            rng.choices(fragments, k=rng.randrange(9))
        )
        try:
            command = parse(body)
        except BadCommand as problem:
            outcomes.add("refused")
            assert "\n" not in str(problem) and "<!--" not in str(problem)
        else:
            outcomes.add(command and command.verb)
            assert is_command(body) == (command is not None)
            if command:
                state = State(requests=(RunRequest(1, "writer", "head", command.overrides),))
                assert decode(encode(state)) == state
        assert not is_command("\n".join(f"> {line}" for line in body.replace("\r", "\n").split("\n")))
    assert outcomes == {None, "refused", *VERBS}
