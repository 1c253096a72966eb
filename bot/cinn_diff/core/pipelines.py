"""The pipelines, and all that the rest of the program knows of each.

A *pipeline* is a way to compile and run a subgraph. A row compares two of them: the *baseline*, which is
taken as the reference, and the *candidate*, which is under test. Other code asks for a pipeline's traits and
never tests its name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class PipelineKind:
    """The traits of a pipeline. The defaults are strict, so that a new compiler gets every check."""

    name: str
    # Its Build class, as "module.Class" under worker/pipelines.
    build: str
    # False for plain kernels.
    compiles: bool = True
    # Agreement proves nothing unless the pipeline made a kernel or rewrote an op.
    must_rewrite: bool = True
    trains: bool = True
    may_be_baseline: bool = True
    # The pipeline stands for the model in eager mode, which has no subgraphs. Its build serves only to locate
    # faults.
    is_eager: bool = False
    # The pipeline decomposes ops, and so also the gradients that a model takes while it is traced.
    decomposes: bool = False
    # The pipeline gets a program as paddle.jit.save exports it.
    exports: bool = False
    # False for a pipeline that only cinn-diff itself uses, and that a config cannot name.
    in_config: bool = True
    takes_passes: bool = False
    # The only device that it runs on.
    device: Literal["cpu", "gpu"] | None = None
    # The pipeline that runs in the same way with the compiler off, if that is not the baseline.
    control: str | None = None
    # How a fault is narrowed down inside it: by switching off its passes, CINN's stages, or its front end's.
    blame: Literal["passes", "stages", "front end"] | None = None
    # Its process serves kernels that an earlier model compiled.
    caches_kernels: bool = False
    # The maximum number of cases in one program, if the pipeline has a limit of its own.
    max_packed: int | None = None
    # The pipeline keeps one data layout for a whole program, so a channels-last op changes unrelated ops.
    has_one_layout: bool = False
    # Variables that Paddle reads on import. A config cannot change them.
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables under which it writes its own dumps into "{folder}".
    dump_env: Mapping[str, str] = field(default_factory=dict)


STATIC = PipelineKind("static", "to_static.StaticBuild", compiles=False, must_rewrite=False)
EAGER = replace(STATIC, name="eager", is_eager=True)
PRIM = PipelineKind("prim", "to_static.PrimBuild", must_rewrite=False, decomposes=True)
# CINN's own stages before it makes kernels, which run on any wheel. Shape inference can take 40 times as long
# for 64 cases in one program as for 16.
FRONTEND = replace(
    PRIM,
    name="frontend",
    build="frontend.FrontendBuild",
    may_be_baseline=False,
    blame="front end",
    max_packed=16,
)
# The flag that switches each optional stage off.
STAGE_FLAGS = {
    "auto-layout": "FLAGS_enable_auto_layout_pass",
    "auto-recompute": "FLAGS_enable_auto_recompute",
    "CSE": "FLAGS_enable_cse_in_dy2st",
}
CINN = PipelineKind(
    "cinn",
    "cinn.CinnBuild",
    may_be_baseline=False,
    decomposes=True,
    device="gpu",
    blame="stages",
    caches_kernels=True,
    env={"ENABLE_CINN_IN_DY2ST": "1"},
    dump_env={
        # fusion_op_programs.py, among these files, shows the fusion groups.
        "FLAGS_logging_pir_py_code_dir": "{folder}",
        "FLAGS_cinn_source_code_save_path": "{folder}/generated.cu",
    },
)
# The predictor's export and runtime with every optional pass off.
EXPORT = PipelineKind(
    "export",
    "predictor.PassesBuild",
    compiles=False,
    must_rewrite=False,
    trains=False,
    exports=True,
    in_config=False,
)
_PREDICTOR = replace(EXPORT, compiles=True, in_config=True, control=EXPORT.name, blame="passes")

PIPELINES = {
    kind.name: kind
    for kind in (
        EAGER,
        STATIC,
        PRIM,
        FRONTEND,
        CINN,
        EXPORT,
        replace(_PREDICTOR, name="passes", takes_passes=True),
        replace(_PREDICTOR, name="onednn", build="predictor.OneDnnBuild", device="cpu", has_one_layout=True),
    )
}


@dataclass(frozen=True)
class Pipeline:
    """A kind of pipeline with its settings."""

    name: str
    passes: tuple[str, ...] = ()
    # Passes, or stages of the front end, that are switched off.
    without: tuple[str, ...] = ()
    # Environment variables of its worker.
    env: tuple[tuple[str, str], ...] = ()
    # Without the settings that make a GPU's results repeatable, as users run it. Only for timing.
    as_users_run_it: bool = False
    # Its worker writes the pipeline's dumps, from which a build reads its code.
    keeps_code: bool = False

    @property
    def kind(self) -> PipelineKind:
        return PIPELINES[self.name]

    @property
    def control(self) -> Pipeline | None:
        """Return the same pipeline with the compiler off, or None if that is the baseline."""
        return Pipeline(self.kind.control, env=self.env) if self.kind.control else None

    def with_env(self, variables: Mapping[str, str]) -> Pipeline:
        return replace(self, env=tuple({**dict(self.env), **variables}.items()))
