"""Made-up results that between them use every field."""

from dataclasses import replace

from cinn_diff.core.results import (
    Assertion,
    CallInput,
    Code,
    Element,
    Environment,
    Fault,
    Mismatch,
    ModelResult,
    NoiseEvidence,
    PaddleCall,
    Ratio,
    Results,
    SliceIr,
    SliceOp,
    SliceValue,
    Speed,
    SubgraphError,
    TensorError,
)
from cinn_diff.report.context import ReportContext

ENVIRONMENT = Environment("0.0.0", "7688495538f4d6c1", "gpu", "Tesla V100", True, "12.6", "3.10.14")
CONTEXT = ReportContext(
    head_sha="1a2b3c4d" * 5,
    base_sha="9f8e7d6c" * 5,
    run_url="https://github.example/run/7",
    run_id=7,
    repository="owner/repo",
    artifact="cinn-diff-results",
    label_line="`automerge` was removed: the check did not pass.",
    show_commands=True,
)


def passing(name="resnet50", **changes):
    row = ModelResult(name, "pass", mode="eval", baseline="static", candidate="cinn", tensors=3, rewrites=9)
    measured = {
        "max_abs_error": 3.8e-6,
        "max_rel_error": 9.5e-7,
        "tolerance_used": 0.002,
        "input_shapes": [[4, 3, 64, 64]],
    }
    return replace(row, **{**measured, **changes})


def tried_code(op="abs"):
    inputs = [CallInput("x0", [1], "float32", 'np.full([1], -1.5, "float32")')]
    calls = [PaddleCall(["y0"], op, ["x0"], ["x"], "paddle")]
    return Code(inputs, calls, ["y0"], Assertion("static", "prim", 0.001, 0.001))


def fault(**changes):
    x, hidden, y = (SliceValue(number, [4, -1, 64], "float32") for number in range(3))
    worst = [Element([0, 7, 3], "0.31", "0.52"), Element([1, 2, 0], "-1.5", "-1.38")]
    found = Fault(
        "pd_op.layer_norm",
        "backward",
        ["pd_op.add", "pd_op.layer_norm"],
        layer="Bert/Encoder/LayerNorm",
        source="models/encoder.py:88",
        guilty_pass="add_norm_fuse_pass",
        repro="bert/repro.py",
        symptom="values",
        stage="generated code",
        deny_ops="rsqrt;sum",
        mismatch=Mismatch("grad of x", "values", 312, 4096, worst, 0.17, None),
        graph=[SliceOp("pd_op.add", [x, x], [hidden]), SliceOp("pd_op.layer_norm", [hidden], [y], True)],
        files=["bert/before.ir", "bert/kernels.cu"],
        tensor="the gradient of the input of `add`",
        code=tried_code(),
        ir=SliceIr(["the IR before"], ["the IR after"]),
    )
    return replace(found, **changes)


def failing(name="bert", **changes):
    wrong = {
        "status": "mismatch",
        "mode": "train",
        "max_abs_error": 0.21,
        "max_rel_error": 4.0,
        "tolerance_used": 170.0,
        "tensor_errors": [TensorError("output 0", 0.0), TensorError("a", 170.0), TensorError("b", 3.0, 2.0)],
        "subgraph_errors": [SubgraphError(0, 23, 0.01), SubgraphError(20, 21, None, fails=True)],
    }
    return passing(name, **{**wrong, "first_failing_op": fault(), **changes})


def speed(**changes):
    return replace(
        Speed(12.5, 8.31, Ratio(1.5, 1.42, 1.58), 0.42, 31.2, rounds=20, compilations=1), **changes
    )


def run(*rows, **changes):
    return replace(Results(list(rows), ENVIRONMENT, seconds=190), **changes)


def everything():
    crash = Fault("pd_op.gather", "forward", ["pd_op.gather"], symptom="crash", message="Segmentation fault")
    noise = NoiseEvidence(160, "grad of conv1.weight", 0.031, 0.024, 1.3, 8.0, 44, 352)
    return run(
        passing(speed=speed(relative_to_base=Ratio(0.8, 0.78, 0.83), base_ms=6.6)),
        failing(on_base="pass", speed=speed(recompilations=2, compilations=3)),
        failing("ocr", status="crash", first_failing_op=crash, log_tail="C++ Traceback\n0 gather_kernel"),
        failing(
            "fused", known=True, first_failing_op=fault(op="pd_op.batch_norm_", known_reason="NHWC folding")
        ),
        passing("deep", status="noise", noise=noise, tensors=163, notes=["Dropout used recorded draws."]),
        passing("plain", rewrites=0, fixed_known_failures=["pd_op.pow"]),
        passing("slow", speed=speed(failed_gates=["speed.max_first_call: the first call took 31 s."])),
        ModelResult("broken", "error", message="models/x.py has no build(). Add one.", log_tail="Traceback"),
        base_environment=ENVIRONMENT,
        notes=["The search budget ran out."],
        origin={"head": "1a2b3c4"},
    )
