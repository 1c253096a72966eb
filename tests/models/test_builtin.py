import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cinn_diff
from cinn_diff.formats.builtin_names import BUILTIN_MODELS, OWN_MODELS, VISION_MODELS

QUICK_VISION = ("lenet", "mobilenet_v2", "resnet18", "squeezenet1_1")
WRONG_OPTIONS = {
    "It takes batch_size, seq_len": {"name": "bert", "seqlen": 3},
    "a whole number above 0": {"name": "lenet", "batch_size": 0},
    "[channels, height, width]": {"name": "vit", "input_shape": [64, 64]},
    "a number from 0 up to 1": {"name": "bert", "dropout": 2},
    "true or false": {"name": "lenet", "rescale": "flase"},
    "multiple of twice heads": {"name": "llama", "heads": 5},
    "multiples of 32": {"name": "swin", "input_shape": [3, 40, 40]},
    "even height": {"name": "unet", "input_shape": [3, 7, 8]},
    "no builtin model resnet": {"name": "resnet"},
}


def measure(jobs, python=sys.executable):
    script = Path(__file__).with_name("measure_models.py")
    environment = {**os.environ, "PYTHONPATH": str(Path(cinn_diff.__file__).parent.parent)}
    done = subprocess.run([python, script, json.dumps(jobs)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def assert_healthy(sizes):
    assert all(0.05 < size < 20 for size in sizes["eval"] + sizes["train"]), sizes
    assert not sizes["eval varies"]


def assert_traced(trace):
    assert trace["gap"] < 1e-4
    assert trace["without gradient"] == []


@pytest.fixture(scope="module")
def seen():
    return measure(
        {
            **{name: ("sizes", {"name": name}) for name in OWN_MODELS + QUICK_VISION},
            **{f"traced {name}": ("traced", {"name": name}) for name in OWN_MODELS},
            **{f"digest {n}": ("digest", {"name": "bert", "seed": seed}) for n, seed in enumerate([1, 2, 1])},
            **{advice: ("refusal", options) for advice, options in WRONG_OPTIONS.items()},
            "raw": ("sizes", {"name": "mobilenet_v2", "rescale": False}),
            "resized": ("sizes", {"name": "swin", "batch_size": 2, "input_shape": [1, 32, 96]}),
            "with batch": ("sizes", {"name": "unet", "input_shape": [3, 2, 8, 4]}),
            "longer": ("sizes", {"name": "llama", "batch_size": 1, "seq_len": 7}),
            "names": ("names", {}),
        }
    )


@pytest.mark.parametrize("name", OWN_MODELS + QUICK_VISION)
def test_outputs_neither_vanish_nor_explode(seen, name):
    assert_healthy(seen[name])


@pytest.mark.parametrize("name", OWN_MODELS)
def test_own_models_trace_with_an_unknown_batch_size(seen, name):
    assert_traced(seen[f"traced {name}"])


def test_the_seed_alone_decides_weights_and_inputs(seen):
    assert seen["digest 0"] == seen["digest 2"] != seen["digest 1"]


def test_raw_weights_give_mobilenet_its_tiny_outputs(seen):
    assert 0 < seen["raw"]["eval"][0] < 1e-6


def test_the_transformer_has_live_dropout(seen):
    assert seen["transformer"]["train varies"]


def test_options_set_the_input_shapes(seen):
    assert seen["resized"]["inputs"] == [[2, 1, 32, 96]]
    assert seen["with batch"]["inputs"] == [[3, 2, 8, 4], [3]]
    assert seen["longer"]["inputs"] == [[1, 7]]


@pytest.mark.parametrize("advice", WRONG_OPTIONS)
def test_a_wrong_option_names_the_fix(seen, advice):
    assert advice in seen[advice]


def test_the_config_knows_exactly_the_names_that_can_be_built(seen):
    assert sorted(seen["names"]) == sorted(BUILTIN_MODELS)


@pytest.mark.slow
def test_every_vision_model_is_healthy():
    for sizes in measure({name: ("sizes", {"name": name}) for name in VISION_MODELS}).values():
        assert_healthy(sizes)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.1.1", "3.2.2"])
def test_own_models_trace_on_older_paddles(paddle_python, version):
    for trace in measure(
        {name: ("traced", {"name": name}) for name in OWN_MODELS}, paddle_python(version)
    ).values():
        assert_traced(trace)
