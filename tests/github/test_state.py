import base64
import random
import zlib
from pathlib import Path

import pytest

from cinn_diff.github.pull.packing import MAX_STATE_BYTES
from cinn_diff.github.pull.state import (
    AS_JSON,
    VERSION,
    Overrides,
    RunRequest,
    State,
    StoredVerdict,
    decode,
    encode,
)
from tests.github.hub import BOT

HEAD = "1a2b3c4d" * 5
STATE = State(
    head=HEAD,
    outcome=StoredVerdict(
        head=HEAD,
        base="develop",
        verdict="pass",
        description="All 2 models are within tolerance",
        url="https://github.example/run/7",
        config_digest="c0ffee",
        known_failures=True,
        report=("## ✅ 模型 -->\n\n", "\n\nThe rest"),
    ),
    started=(7, 2),
    seen=(7, 1),
    requests=(
        RunRequest(
            comment=41,
            user="writer",
            head=HEAD,
            overrides=Overrides(models=("bert",), rtol=0.01, atol=0, deny_ops=("exp",)),
            apart=True,
            attempt=(7, 2),
        ),
    ),
    answered=41,
    granted="automerge",
    removed=True,
    passing=True,
)


def marked(data, version=VERSION):
    return f"<!-- cinn-diff state {version} {base64.b64encode(zlib.compress(data)).decode()} -->"


def test_a_comment_written_by_version_1_still_opens():
    body = (Path(__file__).parent / "fixtures" / "comment-v1.md").read_text(encoding="utf-8")
    assert decode(body) == STATE


def test_the_state_is_one_line_that_nothing_in_it_can_close():
    line = encode(STATE)
    assert "\n" not in line and line.count("-->") == 1
    assert decode(line + "\r\nText that someone edited") == STATE


@pytest.mark.parametrize(
    "body",
    [
        "Quoted: " + encode(STATE),
        marked(AS_JSON.dump_json(STATE), VERSION + 1),
        marked(b"[]"),
        marked(b'{"seen": "soon"}'),
        marked(b"[" * 100_000),
        marked(b"{" + b" " * MAX_STATE_BYTES + b"}"),
        "<!-- cinn-diff state 1 模型 -->",
    ],
    ids=["not first", "newer", "a list", "a wrong type", "deep", "a bomb", "not base64"],
)
def test_anything_else_is_no_state(body):
    assert decode(body) is None


def mutated(rng, data):
    at = rng.randrange(len(data))
    return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.randrange(4) :]


def test_a_fuzzed_comment_gives_the_same_state_or_none():
    rng = random.Random(11)
    body = encode(STATE).encode()
    states = [decode(mutated(rng, body).decode(errors="replace")) for _ in range(3000)]
    assert set(states) == {STATE, None}


def test_fuzzed_contents_give_a_state_that_can_be_stored_again_or_none():
    rng = random.Random(12)
    text = AS_JSON.dump_json(STATE)
    states = {decode(marked(mutated(rng, text))) for _ in range(3000)} - {None}
    assert len(states) > 10
    assert all(decode(encode(state)) == state for state in states)


def test_a_comment_that_e096285_wrote_keeps_its_pass_and_the_failure_before_it(world):
    pull = world.open()
    world.hub.expire_runs(pull.branch)
    body = (Path(__file__).parent / "fixtures" / "comment-e096285.md").read_text(encoding="utf-8")
    world.hub.add_comment(pull, BOT, body)
    world.reconcile()
    assert (world.state(pull), pull.labels, "only on a retry" in world.comment(pull)) == (
        "success",
        set(),
        True,
    )
    # The approval must be newer than the ids that the comment holds.
    for _ in range(20):
        world.hub.tick()
    world.say(pull, "maintainer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == {"automerge"}
