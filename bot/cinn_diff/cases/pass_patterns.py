"""The *pattern* that each of Paddle's fusion passes matches, and its cases.

A pass goes wrong where it matches a pattern and overlooks an attribute. So a pattern runs with its defaults,
with each attribute off its default alone, and with many off at once. Its sizes are all equal by default,
because then no check of shapes saves a pass that has mixed up two axes.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import pass_stages as s
from .case import Case, Rejected, Shape
from .draw import Draw, Evaluate, Form, Traits, Unfit
from .pass_stages import Stage

EQUAL_SIZE = 4
# The shape of a pattern's input: where sizes are equal, and where they are not. Images have channels first.
# A convolution's input is larger by what its window takes off.
Shapes = tuple[Shape, Shape]
IMAGE: Shapes = ((4, 4, 4, 4), (2, 4, 3, 5))
BEFORE_CONV: Shapes = ((4, 4, 6, 6), (2, 4, 7, 9))
BEFORE_CONV_3D: Shapes = ((4, 4, 6, 6, 6), (2, 4, 5, 6, 7))
BEFORE_CONV_TRANSPOSE: Shapes = ((4, 4, 2, 2), (2, 4, 3, 5))
SEQUENCE: Shapes = ((4, 4, 4), (2, 3, 6))
HEADS: Shapes = ((4, 4, 4, 4), (2, 3, 5, 6))
WITH_ONES: Shapes = ((4, 1, 4, 1, 4), (2, 1, 3, 1, 5))
PACKED_HEADS: Shapes = ((3, 3, 3, 3, 3), (2, 5, 3, 4, 6))
# What can vary around any pattern. `reader` also returns every result inside it.
CONTEXT: dict[str, tuple[Any, ...]] = {
    "sizes": ("equal", "unequal"),
    "unknown": (False, True),
    "dtype": ("float32", "float64"),
    "values": ("normal", "large", "exact"),
    "reader": (False, True),
}
MIXED_CASES = 6
REDRAWS = 12

# Maps the names of a stage and of its attribute to the index of the chosen value.
Setting = Mapping[tuple[str, str], int]


@dataclass(frozen=True)
class PassPattern:
    # The passes that rewrite the pattern, in the order in which they do.
    passes: str
    shapes: Shapes
    stages: tuple[Stage, ...]

    @property
    def has_layout(self) -> bool:
        """Return whether an op of the pattern can have its channels first or last."""
        return any("conv" in op or op in ("batch_norm", "group_norm") for op in self.ops)

    @property
    def ops(self) -> set[str]:
        return {op for stage in self.stages for op in stage.ops}

    @property
    def attributes(self) -> dict[tuple[str, str], tuple[Any, ...]]:
        """Return the values that each attribute can take, by its stage (or "input") and its name."""
        context = CONTEXT | ({"channels_last": (False, True)} if self.has_layout else {})
        groups = [("input", context), *((stage.name, stage.attributes) for stage in self.stages)]
        return {(owner, name): values for owner, group in groups for name, values in group.items()}


def _pattern(passes: str, shapes: Shapes, *stages: Stage) -> PassPattern:
    return PassPattern(passes, shapes, stages)


_dense = (s.matmul.fixed(), s.bias.fixed())
_biased_conv = (s.conv.fixed(), s.bias.fixed())
_multiply = s.arithmetic.varying(op=("multiply",))
PATTERNS = {
    "conv-norm": _pattern(
        "conv2d_bn_fuse_pass conv2d_bn_onednn_fuse_pass", BEFORE_CONV, s.conv, s.batch_norm
    ),
    "conv-bias": _pattern("conv2d_bias_fuse_pass", BEFORE_CONV, s.conv, s.bias),
    "conv-bias-norm": _pattern("conv2d_bias_bn_onednn_fuse_pass", BEFORE_CONV, s.conv, s.bias, s.batch_norm),
    "conv3d-bias": _pattern("conv3d_bias_fuse_pass", BEFORE_CONV_3D, s.conv, s.bias),
    "depthwise": _pattern("depthwise_conv_onednn_pass", BEFORE_CONV, s.depthwise),
    "deconv-bias": _pattern(
        "conv2d_transpose_bias_fuse_pass",
        BEFORE_CONV_TRANSPOSE,
        s.conv_transpose,
        s.bias.usually(form="last axis"),
    ),
    "deconv-norm": _pattern(
        "conv2d_transpose_bn_fuse_pass", BEFORE_CONV_TRANSPOSE, s.conv_transpose, s.batch_norm
    ),
    "deconv-bias-norm": _pattern(
        "conv2d_transpose_bias_bn_fuse_pass",
        BEFORE_CONV_TRANSPOSE,
        s.conv_transpose,
        s.bias.usually(form="one"),
        s.batch_norm,
    ),
    "conv-residual": _pattern("conv_elementwise_add_onednn_fuse_pass", BEFORE_CONV, s.conv, s.residual),
    "conv-activation": _pattern("conv_activation_onednn_fuse_pass", BEFORE_CONV, s.conv, s.activation),
    "conv-block": _pattern(
        "conv_elementwise_add_onednn_fuse_pass", BEFORE_CONV, *_biased_conv, s.residual, s.activation
    ),
    "conv-concat-activation": _pattern(
        "conv_concat_activation_onednn_fuse_pass", BEFORE_CONV, s.conv.fixed(), s.concat, s.activation
    ),
    "norm-relu": _pattern("batch_norm_act_fuse_pass", IMAGE, s.batch_norm, s.activation.fixed()),
    "group-norm-silu": _pattern("group_norm_silu_fuse_pass", IMAGE, s.group_norm, s.silu),
    "shuffle": _pattern("shuffle_channel_detect_pass", IMAGE, s.shuffle),
    "flatten-concat": _pattern("transpose_flatten_concat_fuse_pass", IMAGE, s.flattened),
    "matmul-scale": _pattern("matmul_scale_fuse_pass", SEQUENCE, s.matmul, s.scale),
    "batched-scale": _pattern("operator_scale_onednn_fuse_pass", SEQUENCE, s.batched_matmul, s.scale),
    "scale-matmul": _pattern("scale_matmul_fuse_pass", SEQUENCE, s.scale, s.matmul),
    "transpose-matmul": _pattern("matmul_transpose_fuse_pass", SEQUENCE, s.transpose, s.batched_matmul),
    "matmul-transpose": _pattern("matmul_transpose_fuse_pass", SEQUENCE, s.batched_matmul, s.transpose),
    "split-heads": _pattern(
        "reshape_transpose_matmul_fuse_pass", SEQUENCE, s.split_heads, s.swap_middle, s.batched_matmul
    ),
    "join-heads": _pattern(
        "matmul_transpose_reshape_fuse_pass", HEADS, s.batched_matmul, s.swap_middle, s.reshape
    ),
    "dense": _pattern("matmul_add_act_fuse_pass fc_onednn_enable_pass", SEQUENCE, s.matmul, s.bias),
    "matmul-reshape-bias": _pattern("matmul_reshape_add_fuse_pass", SEQUENCE, s.flat_matmul, s.bias),
    "matmul-residual": _pattern("matmul_elementwise_add_fuse_pass", SEQUENCE, s.batched_matmul, s.residual),
    "matmul-activation": _pattern("matmul_activation_fuse_pass", SEQUENCE, s.batched_matmul, s.activation),
    "dense-activation": _pattern(
        "fc_activation_fuse_pass", SEQUENCE, *_dense, s.activation.usually(kind=("tanh", {}))
    ),
    "dense-scale": _pattern("operator_scale_onednn_fuse_pass", SEQUENCE, *_dense, s.scale),
    "dense-reshape": _pattern("operator_reshape_onednn_fuse_pass", SEQUENCE, *_dense, s.reshape),
    "dense-norm": _pattern(
        "matmul_add_act_fuse_pass fc_elementwise_layernorm_fuse_pass",
        SEQUENCE,
        *_dense,
        s.residual,
        s.layer_norm,
    ),
    "parallel-matmuls": _pattern("horizontal_fuse_pass", SEQUENCE, s.parallel_matmuls),
    "attention": _pattern("self_attention_fuse_pass", PACKED_HEADS, s.attention),
    "softplus-activation": _pattern("softplus_activation_fuse_pass", SEQUENCE, s.softplus, s.activation),
    "arithmetic-activation": _pattern(
        "elementwise_act_onednn_fuse_pass", SEQUENCE, s.arithmetic, s.activation
    ),
    "arithmetic-scale": _pattern("operator_scale_onednn_fuse_pass", SEQUENCE, s.arithmetic, s.scale),
    "multiply-unsqueeze": _pattern("operator_unsqueeze_onednn_fuse_pass", SEQUENCE, _multiply, s.unsqueeze),
    "transpose-unsqueeze": _pattern(
        "operator_unsqueeze_onednn_fuse_pass", SEQUENCE, s.transpose, s.unsqueeze
    ),
    "transpose-reshape": _pattern("operator_reshape_onednn_fuse_pass", SEQUENCE, s.transpose, s.reshape),
    "squeeze-transpose": _pattern("squeeze_transpose_onednn_fuse_pass", WITH_ONES, s.squeeze, s.transpose),
    "transposes": _pattern(
        "remove_redundant_transpose_pass", HEADS, s.transpose, s.transpose.named("second")
    ),
    "two-scales": _pattern("identity_op_clean_pass", SEQUENCE, s.scale, s.scale.named("second")),
    "two-casts": _pattern("identity_op_clean_pass", SEQUENCE, s.casts),
    "dropout-residual": _pattern("identity_op_clean_pass", SEQUENCE, s.dropout, s.residual.fixed()),
    "residual-norm": _pattern("add_norm_fuse_pass", SEQUENCE, s.residual, s.layer_norm),
    "rms-norm": _pattern("add_norm_fuse_pass", SEQUENCE, s.rms_norm),
    "gate": _pattern("silu_fuse_pass", SEQUENCE, s.gate),
    "embeddings-norm": _pattern(
        "embedding_eltwise_layernorm_fuse_pass", SEQUENCE, s.embeddings, s.layer_norm
    ),
    "twins": _pattern("common_subexpression_elimination_pass", SEQUENCE, s.twins),
}


@dataclass(frozen=True)
class PatternPlan:
    name: str
    seed: int
    # `default`; `mixed`, for many attributes off their defaults; or one attribute, such as `conv.stride`.
    varied: str = "default"
    # The place of that attribute's value, or the number of the mix. Mix 0 has every attribute off.
    place: int = 0

    @property
    def label(self) -> str:
        return f"{self.name} {self.seed}/{self.varied}/{self.place}"

    def forms(self, on_gpu: bool) -> Iterator[Form]:
        # Some values do not go together, so a mix gets further tries.
        for redraw in range(REDRAWS if self.varied == "mixed" else 1):
            yield partial(self._draw, redraw)

    def _setting(self, redraw: int) -> Setting:
        """Choose the attributes that differ from their defaults: the varied attribute, or a random mix."""
        attributes = PATTERNS[self.name].attributes
        if self.varied != "mixed":
            return {key: self.place for key in attributes if ".".join(key) == self.varied}
        chance = random.Random(f"{self.label}/{redraw}")
        # A pass would match none of the cases that have another dtype or a second reader.
        mixed = [key for key in attributes if key not in (("input", "dtype"), ("input", "reader"))]
        chosen = [key for key in mixed if not self.place or chance.random() < 1 / 3]
        return {key: chance.randrange(1, len(attributes[key])) for key in chosen if attributes[key][1:]}

    def _draw(self, redraw: int, evaluate: Evaluate) -> Case:
        """Build the pattern with one choice of attributes. Each `redraw` has other random values."""
        pattern = PATTERNS[self.name]
        setting = self._setting(redraw)
        values: dict[str, dict[str, Any]] = {}
        for (owner, attribute), options in pattern.attributes.items():
            choice = setting.get((owner, attribute), 0)
            values.setdefault(owner, {})[attribute] = options[choice]
        context = values["input"]
        d = _PatternDraw(evaluate, f"{self.label}/{redraw}", context)
        equal_sizes, unequal_sizes = pattern.shapes
        shape = list(equal_sizes if context["sizes"] == "equal" else unequal_sizes)
        if d.traits.channels_last:
            shape.append(shape.pop(1))
        x = d.new(shape, context["dtype"])
        with suppress(Unfit):
            for stage in pattern.stages:
                x = stage.build(d, x, **values.get(stage.name, {}))
            return d.finish(also=d.results if context["reader"] else ())
        raise Rejected("its attributes cannot be combined")


class _PatternDraw(Draw):
    def __init__(self, evaluate: Evaluate, series: str, context: Mapping[str, Any]) -> None:
        super().__init__(evaluate, series, 0, balanced=False)
        self._has_equal_sizes = context["sizes"] == "equal"
        self.traits = Traits(
            context["values"], dynamic=context["unknown"], channels_last=context.get("channels_last", False)
        )

    def size(self) -> int:
        return EQUAL_SIZE if self._has_equal_sizes else super().size()


def pattern_plans(name: str, seed: int) -> list[PatternPlan]:
    """Return the pattern's cases: its defaults, each other value of each attribute, and some mixes."""
    alone = [
        PatternPlan(name, seed, ".".join(key), place)
        for key, values in PATTERNS[name].attributes.items()
        for place in range(1, len(values))
    ]
    mixed = [PatternPlan(name, seed, "mixed", number) for number in range(MIXED_CASES)]
    return [PatternPlan(name, seed), *alone, *mixed]
