"""Turns CINN's dumps of one program into text that changes only when the generated code changes.

Raw dumps vary, because their names hold counters of the process, and threads write the kernels as they
finish. The formats are those of pir_to_py_code_converter.cc and codegen_gpu_dev.cc in Paddle's source of
January 2025, and of published dumps from later builds.
"""

from __future__ import annotations

import re

OP = re.compile(r'self\.(\w+) = self\.Op\("([\w.]+)", \d+, (input_types=.*?), attrs=')
FUSION = re.compile(r"^ *def fusion_\d+_block\d+\(.*?^ *return ret_lambda", re.MULTILINE | re.DOTALL)
CALL = re.compile(r"call\(self\.(\w+)")
# A kernel ends with no line break, so the next one starts on the line of its closing brace.
KERNEL = re.compile(r"__global__\b.*?(?:^\}|(?=__global__\b)|\Z)", re.MULTILINE | re.DOTALL)
# The name's first part holds a counter or a hash. What follows `_COND_` is the range of sizes that the kernel
# serves, which must stay.
KERNEL_NAME = re.compile(r"\bfn_\w*?(?=_COND_|_kernel\b)")
HOLDS_SYMBOLS = re.compile(r"\bfn_COND_\w+|\bS\d+\b")
SYMBOL = re.compile(r"S\d+")
COUNTED = re.compile(r"\b(?!fn)[A-Za-z_]\w*?_\d\w*")


def fusion_groups(programs: str) -> list[str]:
    """Return the fusion groups in fusion_op_programs.py, sorted. Each lists its ops and their types."""
    ops = {key: f"  {name} {types.replace('self.', '')}" for key, name, types in OP.findall(programs)}
    groups = ([ops.get(key, "  ?") for key in CALL.findall(group)] for group in FUSION.findall(programs))
    return sorted("\n".join(["fusion:", *group]) for group in groups)


def kernels(source: str) -> list[str]:
    """Return the distinct kernels in generated CUDA, sorted, with variables numbered by first use."""
    return sorted({_renumbered(KERNEL_NAME.sub("fn", kernel)) for kernel in KERNEL.findall(source)})


def _renumbered(kernel: str) -> str:
    """Return a kernel's code with its variables and unknown sizes numbered in order of first use."""
    numbers: dict[str, int] = {}
    return COUNTED.sub(
        lambda name: re.sub(r"_\d+", "", name[0]) + f"_{numbers.setdefault(name[0], len(numbers))}",
        _with_own_symbols(kernel),
    )


def _with_own_symbols(kernel: str) -> str:
    """Number the unknown sizes within the kernel, because CINN numbers them over the whole program."""
    numbers: dict[str, int] = {}

    def renumber(word: re.Match[str]) -> str:
        return SYMBOL.sub(lambda symbol: f"S{numbers.setdefault(symbol[0], len(numbers))}", word[0])

    return HOLDS_SYMBOLS.sub(renumber, kernel)
