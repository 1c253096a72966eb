"""From a change to Paddle's source to the ops that it touches, through git and the real command."""

import cProfile
import pstats
import subprocess

import pytest

from cinn_diff.changes.areas import touched_areas
from cinn_diff.changes.git import change_since
from cinn_diff.changes.patches import both_versions
from cinn_diff.changes.touched import ChangedFile, changed_places, touched_ops
from tests.engine.support import cinn_diff
from tests.sweep.support import RULES, RULES_PATH, commit, git

GRADIENTS = """\
namespace paddle::primitive {
template <typename T>
void sum_grad(const Tensor& x, Tensor* x_grad) { set_output<T>(x, x_grad); }

// A brace in a comment or a string closes nothing: }
template <typename T, typename std::enable_if<sizeof(T) == 4>::type>
void mean_grad(const Tensor& x,
               Tensor* x_grad) {
  VLOG(4) << "}";
#ifdef WIDE
  if (x.wide()) {
#else
  if (x.narrow()) {
#endif
    EDITED;
  }
}

void max_double_grad(const Tensor& x) {
  use(x);
}
}  // namespace paddle::primitive
"""
SHAPES = """\
namespace paddle::dialect {
OP_SAME_OPERANDS_AND_RESULT(Abs)
bool {name}OpInferSymbolicShape(pir::Operation *op,
                              pir::InferSymbolicShapeContext *context) {{
  EDITED;
}}
OP_SAME_OPERANDS_AND_RESULT(Acos)
}}
""".replace("dialect {", "dialect {{")
PATTERNS = """\
namespace {
class MatmulScaleFusePattern : public paddle::drr::DrrPatternBase {
 public:
  void operator()(paddle::drr::DrrPatternContext *ctx) const override {
    const auto &matmul = pat.Op(paddle::dialect::MatmulOp::name());
    const auto &full = pat.Op(paddle::dialect::FullOp::name());
    const auto &scale = pat.Op("pd_op.scale");
    EDITED;
  }
};

class ReluPattern : public paddle::drr::DrrPatternBase {
  std::string name() { return paddle::dialect::ReluOp::name(); }
};
}  // namespace
"""
SYMBOLIC = "paddle/fluid/pir/dialect/operator/interface/infer_symbolic_shape/unary_infer_sym.cc"


def edited(path, text):
    """Return the change that added the line which says EDITED."""
    (number,) = [place for place, line in enumerate(text.split("\n"), 1) if "EDITED" in line]
    return ChangedFile(path, f"@@ -{number - 1},0 +{number} @@ void sum_grad(\n+EDITED", text)


@pytest.mark.parametrize(
    ("path", "text", "ops"),
    [
        ("paddle/fluid/primitive/decomp_rule/decomp_vjp/details.h", GRADIENTS, ["mean"]),
        (SYMBOLIC, SHAPES.format(name="Topk"), ["topk"]),
        (SYMBOLIC, SHAPES.format(name="BatchNorm_"), ["batch_norm"]),
        (SYMBOLIC, SHAPES.format(name="BrandNew2d"), ["brand_new2d"]),
        ("paddle/fluid/pir/transforms/general/matmul_scale_fuse_pass.cc", PATTERNS, ["matmul", "scale"]),
        ("paddle/phi/kernels/gpu/top_k_grad_kernel.cu", "void Transpose(int n) {\n EDITED;\n}", ["topk"]),
        ("paddle/phi/kernels/cpu/reduce_sum_kernel.cc", "static int Size() {\n EDITED;\n}", ["sum"]),
        ("paddle/phi/kernels/cpu/full_kernel.cc", "void FullLikeKernel() {\n EDITED;\n}", ["full_like"]),
        (
            "paddle/phi/kernels/funcs/activation_functor.h",
            "template <typename T>\nstruct CudaSiluGradFunctor : public Base<T> {\n EDITED;\n};",
            ["silu"],
        ),
        ("paddle/cinn/hlir/op/elementwise.cc", "Op StrategyForFillConstant() {\n EDITED;\n}", ["full"]),
        ("paddle/phi/ops/yaml/backward.yaml", "- backward_op : erf_grad\n  EDITED\n\n- op : exp\n", ["erf"]),
        (
            "python/paddle/decomposition/rules.py",
            "@register_decomp('pd_op.gelu')\ndef rule(x):\n    EDITED\n",
            ["gelu"],
        ),
        ("paddle/cinn/ir/schedule/impl/loop.cc", "void Split(int loop) {\n EDITED;\n}", []),
        ("paddle/fluid/pir/transforms/general/dead_code_pass.cc", "void Run() {\n EDITED;\n}", []),
        ("paddle/phi/kernels/xpu/lerp_kernel.cc", "void LerpKernel() {\n EDITED;\n}", []),
        ("paddle/phi/kernels/cpu/lerp_kernel.cc", '#include "EDITED.h"\nvoid LerpKernel() {}', []),
    ],
)
def test_a_changed_line_touches_the_ops_of_the_declaration_around_it(path, text, ops):
    assert touched_ops([edited(path, text)]) == ops


def test_a_file_whose_patch_was_left_out_counts_whole():
    assert touched_ops([ChangedFile(RULES_PATH, None, RULES)]) == ["lerp", "p_norm", "silu"]


def test_undoing_a_patch_gives_the_old_file():
    patch = "@@ -1,0 +2 @@\n+b\n@@ -3,2 +3,0 @@\n-d\n-e\n@@ -6 +5 @@\n-g\n\\ No newline at end of file\n+G"
    old, new = both_versions(patch, "a\nb\nc\nf\nG")
    assert ("".join(old.lines), old.changed, new.changed) == ("acdefg", {2: 4, 3: 4, 5: 5}, {1: 2, 4: 5})


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "-q")
    commit(tmp_path, {RULES_PATH: RULES, "README.md": "Paddle\n"})
    return tmp_path


def without(text, start, end):
    return text[: text.index(start)] + text[text.index(end) :]


@pytest.mark.parametrize(
    ("text", "ops"),
    [
        (RULES.replace("y - x", "x - y"), "lerp\n"),
        (RULES.replace("y - x", "x - y").replace("\n", "\r\n"), "lerp\np_norm\nsilu\n"),
        (RULES.replace("  check(x);\n", ""), "silu\n"),
        (RULES.replace("return cast<T>(x);", "return x;"), "lerp\np_norm\n"),
        (without(RULES, "Tensor p_norm_decomp", "Tensor silu_decomp"), "p_norm\n"),
        (RULES + "// 中文\n", ""),
    ],
    ids=["edit", "line ends", "removed line", "helper", "removed rule", "outside any function"],
)
def test_the_command_prints_the_ops_from_any_folder_of_the_checkout(repository, text, ops):
    git(repository, "config", "diff.noprefix", "true")
    git(repository, "config", "color.diff", "always")
    (repository / RULES_PATH).write_bytes(text.encode())
    done = cinn_diff("changed", "--since", "HEAD", cwd=repository / "paddle")
    assert (done.returncode, done.stdout) == (0, ops)


def test_a_removed_file_touches_its_ops(repository):
    subprocess.run(["git", "rm", "-q", RULES_PATH], cwd=repository, check=True)
    assert cinn_diff("changed", "--since", "HEAD", cwd=repository).stdout == "lerp\np_norm\nsilu\n"


@pytest.mark.parametrize("ref", ["no-such-branch", "--output=x"])
def test_a_wrong_ref_is_an_error_and_not_an_empty_change(repository, ref):
    done = cinn_diff("changed", f"--since={ref}", cwd=repository)
    assert (done.returncode, done.stdout, ref in done.stderr) == (2, "", True)


def test_the_users_diff_options_change_nothing(repository):
    (repository / RULES_PATH).write_text(RULES.replace("y - x", "x - y"))
    done = cinn_diff("changed", "--since", "HEAD", cwd=repository, env={"GIT_DIFF_OPTS": "-u0"})
    assert done.stdout == "lerp\n"


def test_the_work_grows_in_proportion_to_the_changed_helpers():
    def calls(helpers):
        text = "".join(f"int step{n}(int x) {{\n  return step{n + 1}(x);\n}}\n" for n in range(helpers))
        file = ChangedFile("paddle/phi/kernels/cpu/mixed.cc", None, text + "void LerpKernel() { step0(1); }")
        with cProfile.Profile() as profile:
            assert touched_ops([file]) == ["lerp"]
        return pstats.Stats(profile).total_calls

    assert calls(1000) < 12 * calls(100)


CINN_PASSES = "paddle/cinn/hlir/dialect/operator/transforms"


@pytest.mark.parametrize(
    ("path", "ops", "areas"),
    [
        ("paddle/cinn/ir/group_schedule/config/group_tile_config.cc", [], ["schedule"]),
        ("paddle/cinn/operator_fusion/pattern_graph.cc", [], ["fusion"]),
        (f"{CINN_PASSES}/cinn_group_cluster_pass.cc", [], ["fusion"]),
        (f"{CINN_PASSES}/lowering_pass/utils.cc", [], ["codegen"]),
        ("paddle/cinn/optim/longlong2int_pass.h", [], ["codegen"]),
        ("paddle/cinn/ir/ir_base.cc", [], ["codegen"]),
        ("paddle/pir/src/dialect/shape/utils/dim_expr.cc", [], ["shapes"]),
        (SYMBOLIC, ["topk"], ["shapes"]),
        ("python/paddle/decomposition/recompute.py", [], ["recompute"]),
        (RULES_PATH, [], ["decomposition"]),
        (RULES_PATH, ["lerp"], []),
        ("paddle/pir/src/core/block.cc", [], ["ir"]),
        ("python/paddle/base/executor.py", [], ["other"]),
        ("docs/paddle/cinn/ir/README.md", [], []),
    ],
)
def test_a_file_belongs_to_one_area_and_a_change_to_the_compiler_never_to_nothing(path, ops, areas):
    assert touched_areas([path, "README.md"], ops) == areas


def test_the_command_prints_the_areas_in_place_of_the_ops(repository):
    files = ["paddle/cinn/ir/group_schedule/tactic/tile.cc", "paddle/cinn/backends/compiler.cc", RULES_PATH]
    commit(repository, dict.fromkeys(files, "// new\n"))
    assert cinn_diff("changed", "--areas", "--since", "HEAD^", cwd=repository).stdout == "codegen\nschedule\n"


def test_an_op_has_the_places_of_its_own_changes_and_of_its_helpers(repository):
    text = (
        RULES.replace("return cast<T>(x);", "return x;")
        .replace("y - x", "x - y")
        .replace("  check(x);\n", "")
    )
    (repository / RULES_PATH).write_text(text)
    lines = {"lerp": [8, 13], "p_norm": [8], "silu": [24]}
    places = {op: [f"{RULES_PATH}:{line}" for line in some] for op, some in lines.items()}
    assert change_since("HEAD", repository).places == places


def test_a_pass_has_the_places_of_the_changes_to_its_file():
    path = "paddle/fluid/pir/transforms/general/matmul_scale_fuse_pass.cc"
    places = changed_places([edited(path, f"{PATTERNS}REGISTER_IR_PASS(matmul_scale_fuse_pass, Fuse);")])
    assert places == {name: [f"{path}:8"] for name in ("matmul", "matmul_scale_fuse_pass", "scale")}
