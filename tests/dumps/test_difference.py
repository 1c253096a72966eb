import tracemalloc

import numpy as np
import pytest

from cinn_diff.core.compare.tensors import Tolerance, chunk_errors, screen
from cinn_diff.dumps.difference import FileComparer
from cinn_diff.dumps.tensor_file import SLAB, Damaged
from tests.dumps.handmade import tensor_bytes, write

ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def compare(tmp_path):
    def run(base, candidate, rtol=0.0, atol=0.0):
        folder = write(tmp_path, {"a": base, "b": candidate}) / "saved_tensors"
        return FileComparer(Tolerance(rtol, atol, False), True).compare(
            "t", str(folder / "a"), str(folder / "b")
        )

    return run


def test_tolerances_mean_what_they_mean_to_numpy(compare):
    tiny = np.float32([1e-8, 0])
    assert compare(tiny, tiny * 9, atol=1e-6).mismatch is None
    assert compare(tiny, tiny * 9, rtol=1e-3).mismatch.differing == 1
    assert compare(ONES, np.nextafter(ONES, np.float32(2))).mismatch.differing == 6


def test_shapes_dtypes_and_nans_must_agree(compare):
    assert compare(ONES, ONES[:1]).mismatch.detail == "[2, 3] against [1, 3]"
    assert compare(ONES, ONES.astype("f8")).mismatch.detail == "float32 against float64"
    assert compare(np.float32([1, np.nan]), np.float32([1, 2]), atol=9).mismatch.symptom == "nan"
    assert compare(np.float32([1, np.nan]), np.float32([1.5, np.nan]), atol=1).mismatch is None
    assert not compare(ONES * np.nan, ONES * np.nan).informative


def test_scalars_bfloat16_and_lod_tensors_are_read(compare):
    assert compare(np.array(2.0), np.array(2.5)).mismatch.worst[0].index == []
    assert compare(np.uint16([0x3F80]), np.uint16([0x4000])).max_abs_error == 1.0
    assert (
        compare(tensor_bytes(ONES, lod=[[0, 1, 2]]), tensor_bytes(ONES * 3, lod=[[0, 1, 2]])).max_abs_error
        == 2
    )


def test_slabs_are_joined_and_only_one_is_in_memory(compare, tmp_path):
    base = np.zeros((200, SLAB), np.float32)
    candidate = base.copy()
    candidate[3, 1] = 1
    candidate[70, 5] = 2
    found = compare(base, candidate)
    assert (found.mismatch.differing, found.mismatch.total) == (2, base.size)
    assert (found.max_abs_error, found.mismatch.worst[0].index) == (2, [70, 5])
    tracemalloc.start()
    FileComparer(Tolerance(0, 0), True).compare(
        "t", *(str(tmp_path / "saved_tensors" / name) for name in "ab")
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < base.nbytes / 2


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is truncated"),
        (tensor_bytes(ONES)[:-1], "23 bytes of values where its shape needs 24"),
        (tensor_bytes(ONES) + b"x", "is too long"),
        (b"\x93NUMPY" + bytes(80), "not a Paddle tensor"),
        (tensor_bytes(ONES).replace(b"\x08\x05", b"\x08\x63"), "unknown dtype 99"),
        (tensor_bytes(ONES).replace(b"\x10\x03", b"\x10\x83"), "damaged shape"),
    ],
)
def test_a_damaged_file_is_named_with_the_reason(compare, data, reason):
    with pytest.raises(Damaged, match=f"saved_tensors.b .*{reason}"):
        compare(ONES, data)


def test_the_float32_screen_never_disagrees_with_the_full_comparison():
    dice = np.random.default_rng(0)
    odd = np.float32([0, -0.0, 1e-45, 1e-38, 3e38, -3e38, np.inf, np.nan])
    verdicts = []
    for _ in range(3000):
        rtol, atol = dice.choice([0, 1e-6, 1e-3, 0.5], 2)
        base = (dice.standard_normal(6) * 10.0 ** dice.integers(-30, 6)).astype(np.float32)
        allowed = atol + rtol * np.abs(base.astype("f8"))
        candidate = (
            base + (allowed + 1e-9) * dice.choice([0, 0.5, 1, 2], p=[0.5, 0.3, 0.1, 0.1], size=6)
        ).astype("f4")
        for array in (base, candidate):
            if dice.random() < 0.2:
                array[dice.integers(6)] = dice.choice(odd)
        tolerance = Tolerance(float(rtol), float(atol), scaled=False)
        with np.errstate(all="ignore"):
            quick = screen(base, candidate, tolerance.rtol, tolerance.atol)
        if quick:
            full = chunk_errors(base, candidate, tolerance, 1.0, detailed=True)
            assert quick.wrong == full.wrong
            assert quick.max_abs == pytest.approx(full.max_abs, rel=1e-6, abs=0)
            assert quick.max_rel == pytest.approx(full.max_rel, rel=1e-6, abs=1e-37)
            verdicts.append(quick.wrong)
    assert min(verdicts.count(True), verdicts.count(False)) > 300
