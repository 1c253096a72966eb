"""Checks, with plain Paddle, that each fusion pass rewrites the default case of its pattern.

python -m benchmarks.sweep.passes [PATTERN ...]

A pattern runs through oneDNN's passes, and then through its own passes alone. The exit status is 1 if one of
its passes rewrote it in neither.
"""

import re
import runpy
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from cinn_diff.cases.pass_patterns import PATTERNS, PatternPlan
from cinn_diff.cases.printing import DATA_FILE, input_name, model_file
from cinn_diff.worker.pipelines.predictor import output_into

LOG_ENTRY = re.compile(r"Running PIR pass \[(\w+)\]|detected \[[1-9]")
# It is built only for CPUs with AVX-512.
NOT_EVERYWHERE = "self_attention_fuse_pass"


def export(paddle, case, folder):
    (folder / "case.py").write_text(model_file(case, "A pattern"))
    arrays = {input_name(case, index): given.array() for index, given in enumerate(case.inputs)}
    np.savez(folder / DATA_FILE, **arrays)
    module = runpy.run_path(str(folder / "case.py"))
    layer, specs = module["LayerCase"](), module["create_inputspec"]()
    paddle.jit.save(paddle.jit.to_static(layer, specs, backend=None, full_graph=True), str(folder / "model"))
    weights = folder / "model.pdiparams"
    return str(folder / "model.json"), str(weights) if weights.exists() else ""


def rewriting_passes(paddle, files, passes, log):
    """Return the passes that rewrote something. With no `passes`, oneDNN's run."""
    config = paddle.inference.Config(*files)
    if passes:
        config.disable_mkldnn()
        config.enable_custom_passes(passes, True)
    else:
        config.enable_mkldnn()
    # A GPU's pass rewrites on a CPU too, and then finds no kernel for its fused op.
    with output_into(log), suppress(RuntimeError):
        paddle.inference.create_predictor(config)
    found = set()
    running = None
    for name in LOG_ENTRY.findall(log.read_text()):
        running = name.replace("mkldnn", "onednn") or running
        found |= set() if name else {running}
    return found


def main(*names):
    import paddle

    from cinn_diff.worker.cases.building import build_case

    rewrote, missed = set(), []
    for name in names or PATTERNS:
        passes = PATTERNS[name].passes.split()
        with tempfile.TemporaryDirectory() as folder:
            files = export(paddle, build_case(PatternPlan(name, 0), training=False).case, Path(folder))
            log = Path(folder, "log")
            found = rewriting_passes(paddle, files, [], log) | rewriting_passes(paddle, files, passes, log)
        rewrote |= found.intersection(passes)
        missed += [f"{pass_name} on {name}" for pass_name in passes if pass_name not in found]
    print(f"{len(rewrote)} passes rewrote their patterns. These did not: {missed}")
    return int(any(not line.startswith(NOT_EVERYWHERE) for line in missed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
