import json
import random
import sys
from pathlib import Path

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.formats.results_file import MAX_BYTES, parse_results, read_results, write_results
from cinn_diff.report.comment import render_report, status_line
from cinn_diff.report.junit import render_junit
from tests.report.samples import everything, failing, passing, run

VERSION_1 = Path(__file__).parent / "version_1" / "results.json"
# Only the fields that other programs were promised.
SMALLEST = b"""
{"schema": 1, "verdict": "fail", "environment": {"paddle": "3.3.1", "commit": "7688495", "device": "cpu"},
 "models": [{"name": "fused", "status": "mismatch", "known": false, "on_base": null,
             "max_abs_error": 0.77, "max_rel_error": 12.0, "probes": 12,
             "first_failing_op": {"op": "pd_op.batch_norm_", "phase": "forward",
                                  "slice": ["pd_op.conv2d", "pd_op.batch_norm_"],
                                  "layer": "Net/BatchNorm2D", "source": "models/conv_bn.py:24",
                                  "pass": "conv2d_bn_fuse_pass", "repro": "fused/repro.py"}}]}"""


def test_the_promised_fields_are_enough_for_a_pass_that_has_a_measured_error():
    document = json.loads(SMALLEST) | {"verdict": "pass"}
    document["models"][0] |= {"status": "pass", "max_abs_error": 0.0, "first_failing_op": None}
    assert "✅ cinn-diff: the model matches" in render_report(parse_results(json.dumps(document).encode()))
    document["models"][0]["max_abs_error"] = None
    with pytest.raises(CannotJudge, match="disagrees"):
        parse_results(json.dumps(document).encode())


def test_the_promised_fields_are_enough():
    results = parse_results(SMALLEST)
    assert results.models[0].first_failing_op.guilty_pass == "conv2d_bn_fuse_pass"
    assert "`conv2d_bn_fuse_pass`" in render_report(results)


def test_a_version_1_file_keeps_its_meaning():
    results = read_results(VERSION_1)
    assert [row.verdict for row in results.models] == [
        "pass",
        "fail",
        "fail",
        "pass",
        "pass",
        "pass",
        "fail",
        "error",
    ]
    assert results.models[1].first_failing_op.mismatch.worst[0].index == [0, 7, 3]
    assert results.models[0].speed.relative.low == 1.42


def test_results_survive_the_file(tmp_path):
    write_results(everything(), tmp_path / "results.json")
    assert read_results(tmp_path / "results.json") == everything()
    stored = json.loads((tmp_path / "results.json").read_text())
    assert (stored["schema"], stored["verdict"]) == (1, "fail")
    assert stored["models"][1]["first_failing_op"]["pass"] == "add_norm_fuse_pass"


def test_what_json_cannot_hold_is_still_written(tmp_path):
    row = failing("模型", max_abs_error=float("nan"), max_rel_error=float("inf"), log_tail="a\udc80b")
    write_results(run(row), tmp_path / "results.json")
    (back,) = read_results(tmp_path / "results.json").models
    assert (back.name, back.max_abs_error, back.max_rel_error) == ("模型", None, sys.float_info.max)
    assert back.log_tail == "a?b"


def test_fields_from_a_later_release_are_ignored():
    later = SMALLEST.replace(b'"probes"', b'"new": {"a": [1]}, "probes"').replace(
        b'"models"', b'"x": 1, "models"'
    )
    assert parse_results(later) == parse_results(SMALLEST)


REFUSALS = {
    "not valid JSON": SMALLEST[:-9],
    'no "schema"': b"[]",
    "Upgrade cinn-diff": SMALLEST.replace(b'"schema": 1', b'"schema": 2'),
    "no schema 0": SMALLEST.replace(b'"schema": 1', b'"schema": 0'),
    "disagrees with its rows": SMALLEST.replace(b'"fail"', b'"pass"'),
    'which give "error"': b'{"schema": 1, "verdict": "pass", "models": []}',
    "NaN": SMALLEST.replace(b"0.77", b"NaN"),
    "infinite": SMALLEST.replace(b"0.77", b"1e999"),
    "digits": SMALLEST.replace(b"0.77", b"9" * 400),
    "same key twice": SMALLEST.replace(b'"known": false', b'"known": false, "known": true'),
    "models.0.known": SMALLEST.replace(b'"known": false', b'"known": "yes"'),
    "models.0.status": SMALLEST.replace(b"mismatch", b"fine"),
    "cannot be used": SMALLEST.replace(b"fused", b"\\ud800"),
    "codec": SMALLEST.replace(b"fused", b"\xff"),
    "nested more": SMALLEST.replace(b'"probes"', b'"x": ' + b"[" * 40 + b"]" * 40 + b', "probes"'),
    "20,000 rows": b'{"schema": 1, "models": [' + b"{}," * 20_000 + b"{}]}",
    "32 deep": b"[" * 1_000_000,
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_bad_file_is_refused_with_the_reason(reason):
    with pytest.raises(CannotJudge, match=reason):
        parse_results(REFUSALS[reason])


def test_a_huge_or_absent_file_is_refused(tmp_path):
    with pytest.raises(CannotJudge, match="Cannot read"):
        read_results(tmp_path / "results.json")
    with (tmp_path / "results.json").open("wb") as file:
        file.truncate(100 * MAX_BYTES)
    with pytest.raises(CannotJudge, match="larger than"):
        read_results(tmp_path / "results.json")


def test_a_pass_that_compared_nothing_is_refused(tmp_path):
    write_results(run(passing()), tmp_path / "results.json")
    with pytest.raises(CannotJudge, match="disagrees"):
        parse_results((tmp_path / "results.json").read_bytes().replace(b'"tensors": 3', b'"tensors": 0'))


def places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.slow(ci=True)
def test_whatever_a_damaged_file_opens_as_can_be_reported():
    dice = random.Random(0)
    odd = [None, True, 0, -1, 10**19, -1e308, 1e308, "", " ", "pass", "@x|\n`", [], {}, [[]], [None], [""]]
    opened = 0
    for _ in range(200):
        document = json.loads(VERSION_1.read_bytes())
        for holder, key in dice.sample(list(places(document)), dice.randint(1, 2)):
            holder[key] = dice.choice(odd)
        data = bytearray(json.dumps(document).encode())
        if dice.random() < 0.2:
            data[dice.randrange(len(data))] = dice.randrange(256)
        try:
            results = parse_results(bytes(data))
        except CannotJudge:
            continue
        opened += 1
        assert results.verdict == "fail"
        assert render_report(results).startswith("## ❌")
        assert "<failure" in render_junit(results) and len(status_line(results)) <= 140
    assert 10 < opened < 200
