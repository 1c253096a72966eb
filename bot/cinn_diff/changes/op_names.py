"""Reads an op's name out of a C++ name, such as `p_norm` out of `PNormGradKernel`."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

from ..core.rows.coverage import bare_name

# What Paddle's code puts around an op's name to say which part of the op this is.
BEFORE = re.compile(r"(strategyfor|infershapefor|cuda|launch|elementwise|reduce|infer)")
AFTER = re.compile(
    r"(decomp|vjp|(double|triple)?grad(d?x|d?y|xy)?|kernel|impl|raw|functor|function|infermeta|infersymbolicshape|symbolic"
    r"|helper|utils?|funcs?|pattern|op|cpu|gpu|cuda|cudnn|gpudnn|onednn|stride|strided|forward|backward)$"
)
# These suffixes show that the rest of the name is an op, even one that is newer than the list.
CERTAIN = re.compile(r"(\w+?)(?:_decomp|_?OpInferSymbolicShape)")
# CINN's names, and the names of kernels that differ from their op's.
ALIASES = {
    "fillconstant": "full",
    "broadcastto": "expand",
    "broadcast": "expand",
    "select": "where",
    "mod": "remainder",
    "mul": "multiply",
    "reverse": "flip",
    "crossentropy": "cross_entropy_with_softmax",
}


def op_named(name: str) -> str | None:
    """Return the op that a C++ name belongs to, or None if it belongs to no op."""
    owner = next((part for part in name.split("::") if part.endswith("Op")), name.rpartition("::")[2])
    word = owner.replace("_", "").lower()
    while word not in _ops():
        shorter = AFTER.sub("", word)
        if shorter == word and (prefix := BEFORE.match(word)):
            shorter = word[prefix.end() :]
        if shorter == word:
            certain = CERTAIN.fullmatch(owner)
            return bare_name(re.sub(r"(?<=.)(?=[A-Z])", "_", certain[1]).lower()) if certain else None
        word = shorter
    return _ops()[word]


@cache
def _ops() -> dict[str, str]:
    """Return the ops by their names without underscores, because `TopK`, `Topk` and `top_k` are one op."""
    lines = files(__package__).joinpath("op_names.txt").read_text().splitlines()
    names = [name for line in lines if not line.startswith("#") for name in line.split()]
    return {name.replace("_", ""): name for name in names} | ALIASES
