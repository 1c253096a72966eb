"""Confirms each fault of some results folders with nothing of cinn-diff: plain Paddle against eager mode.

python -m benchmarks.sweep.confirm [--python EXE] DIR ...

Each fault's case.py runs eagerly, and then under `to_static` with decomposition on, or through `jit.save` and
the predictor. With another Paddle as --python, the faults that it does not confirm are the new ones.
Otherwise each fault's one-file test is also run, in a process of its own.
"""

import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

TRUTH = Path(__file__).parents[2] / "tests/miscompiles/truth.json"
PASSES = json.loads(TRUTH.read_text())["pir_conv_bn_nhwc"]["passes"]
TOLERANCE = {"float64": 1e-6, "complex128": 1e-6, "float16": 1e-2, "uint16": 5e-2}
MARK = "@@ "


def numbers(array):
    return (array.astype("u4") << 16).view("f4") if array.dtype == np.uint16 else array


def difference(expected, actual):
    for place, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return f"tensor {place} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        bound, want, got = TOLERANCE.get(want.dtype.name, 1e-3), numbers(want), numbers(got)
        finite = np.abs(want[np.isfinite(want)]).astype("f8")
        scale = min(1.0, np.sqrt(np.mean(finite**2))) if finite.size else 1.0
        if not (close := np.isclose(got, want, bound, bound * scale, equal_nan=True)).all():
            return f"tensor {place} has {got[~close].flat[0]} for {want[~close].flat[0]}"
    return None


def with_gradients(paddle, function, layer, arrays, training):
    leaves = [
        paddle.to_tensor(a, stop_gradient=not (training and a.dtype.kind in "fcu" and a.itemsize > 1))
        for a in arrays
    ]
    outputs = function(*(leaf.clone() for leaf in leaves))
    found = [output.numpy() for output in outputs]
    wanted = [tensor for tensor in (*leaves, *layer.parameters()) if not tensor.stop_gradient]
    live = [y for y in outputs if not y.stop_gradient and (y.is_floating_point() or y.is_complex())]
    if training and wanted and live:
        random = np.random.default_rng(0)
        seeds = [paddle.to_tensor(random.standard_normal(y.shape)).astype(y.dtype) for y in live]
        for tensor, gradient in zip(wanted, paddle.grad(live, wanted, seeds, allow_unused=True), strict=True):
            absent = gradient is None or not gradient._is_initialized()
            found.append(np.zeros_like(tensor.numpy()) if absent else gradient.numpy())
    return found


def decomposed(paddle, layer, specs, arrays, training):
    for spec, array in zip(specs, arrays, strict=True):
        spec.stop_gradient = not (training and array.dtype.kind in "fcu" and array.itemsize > 1)
    paddle.set_flags({"FLAGS_prim_enable_dynamic": True})
    paddle.base.core._set_prim_all_enabled(True)
    try:
        function = paddle.jit.to_static(layer, specs or None, backend=None, full_graph=True)
        return with_gradients(paddle, function, layer, arrays, training)
    finally:
        paddle.base.core._set_prim_all_enabled(False)


def predicted(paddle, layer, specs, arrays, pipeline):
    with tempfile.TemporaryDirectory() as folder:
        function = paddle.jit.to_static(layer, specs, backend=None, full_graph=True)
        paddle.jit.save(function, f"{folder}/m", skip_prune_program=True)
        weights = f"{folder}/m.pdiparams"
        config = paddle.inference.Config(f"{folder}/m.json", weights if os.path.exists(weights) else "")
        config.disable_gpu()
        config.disable_glog_info()
        if pipeline == "onednn":
            config.enable_mkldnn()
        else:
            config.disable_mkldnn()
            config.enable_custom_passes(PASSES, True)
        print(f"{MARK}compiling", flush=True)
        predictor = paddle.inference.create_predictor(config)
    # Twice, because a kernel may keep something of its first inputs.
    for given in ([a + 1 if a.dtype.kind == "f" else a for a in arrays], arrays):
        for name, array in zip(predictor.get_input_names(), given, strict=True):
            predictor.get_input_handle(name).copy_from_cpu(np.array(array))
        predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def child(jobs):
    """Says when it reaches the compiler, so that only a death after that counts as one."""
    import paddle

    paddle.disable_signal_handler()
    for file, pipeline in jobs:
        # A corrupted heap can hang the process.
        signal.alarm(60)
        training, reached = pipeline == "prim", []
        try:
            module = runpy.run_path(file)
            layer, fresh = module["LayerCase"](), module["LayerCase"]()
            arrays, specs = module["create_numpy_inputs"](), module["create_inputspec"]()
            expected = with_gradients(paddle, layer, layer, arrays, training)
            reached.append(print(f"{MARK}compiling", flush=True) if training else None)
            run = decomposed if training else predicted
            found = difference(expected, run(paddle, fresh, specs, arrays, training or pipeline))
            verdict = f"confirmed: {found}" if found else "agrees"
        except Exception as problem:
            verdict = (
                f"{'confirmed: raises' if reached else 'cannot run:'} {' '.join(str(problem).split())[-150:]}"
            )
        print(f"\n{MARK}{verdict}", flush=True)
        paddle.base.core.clear_executor_cache()


def verdicts(python, jobs):
    found = []
    while rest := jobs[len(found) :]:
        done = subprocess.run(
            [python, __file__, "--child"], input=json.dumps(rest), capture_output=True, text=True
        )
        said = [line.removeprefix(MARK) for line in done.stdout.splitlines() if line.startswith(MARK)]
        found += [line for line in said if line != "compiling"]
        if len(found) < len(jobs):
            found.append(
                f"{'confirmed:' if said[-1:] == ['compiling'] else 'cannot run:'} exit {done.returncode}"
            )
    return found


def fails_alone(test):
    try:
        return subprocess.run([sys.executable, test], capture_output=True, timeout=30).returncode != 0
    except subprocess.TimeoutExpired:
        # Paddle's handler of a crash can deadlock.
        return True


def main(*folders):
    python, folders = (folders[1], folders[2:]) if folders[0] == "--python" else (sys.executable, folders)
    for folder in folders:
        (row,) = json.loads(Path(folder, "results.json").read_text())["models"]
        faults = [row["first_failing_op"], *row["other_faults"]] if row["first_failing_op"] else []
        cases = [next((file for file in fault["files"] if file.endswith("case.py")), "") for fault in faults]
        found = verdicts(python, [(str(Path(folder, case).resolve()), row["candidate"]) for case in cases])
        for fault, verdict in zip(faults, found, strict=True):
            print(f"  {fault['op']} {fault['phase']} {fault['symptom']} {fault['pass'] or ''}: {verdict}")
        print(folder, dict(Counter(verdict.partition(":")[0] for verdict in found)), flush=True)
        if python == sys.executable:
            failing = sum(fails_alone(Path(folder, fault["test"])) for fault in faults if fault["test"])
            print(f"  {failing} of {len(faults)} have a one-file test that fails alone", flush=True)


if __name__ == "__main__":
    child(json.load(sys.stdin)) if sys.argv[1] == "--child" else main(*sys.argv[1:])
