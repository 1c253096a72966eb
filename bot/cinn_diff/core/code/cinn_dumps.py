"""Turns CINN's dumps of one program into text that is the same whenever its code is.

Their names hold counters of the process, and threads write the kernels as they finish. The formats are those
of pir_to_py_code_converter.cc and codegen_gpu_dev.cc in Paddle's source of January 2025.
"""

from __future__ import annotations

import re

OP = re.compile(r'self\.(\w+) = self\.Op\("([\w.]+)", \d+, (input_types=.*?), attrs=')
FUSION = re.compile(r"^ *def fusion_\d+_block\d+\(.*?^ *return ret_lambda", re.MULTILINE | re.DOTALL)
CALL = re.compile(r"call\(self\.(\w+)")
KERNEL = re.compile(r"^__global__\n.*?^\}", re.MULTILINE | re.DOTALL)
# What follows `__COND` is the range of sizes that the kernel serves.
KERNEL_NAME = re.compile(r"\bfn_\w*?(?=__COND|_kernel\b)")
COUNTED = re.compile(r"\b(?!fn)[A-Za-z_]\w*?_\d\w*")


def fusion_groups(programs: str) -> list[str]:
    """From fusion_op_programs.py: the ops of each group, with their types. Sorted."""
    ops = {key: f"  {name} {types.replace('self.', '')}" for key, name, types in OP.findall(programs)}
    groups = ([ops.get(key, "  ?") for key in CALL.findall(group)] for group in FUSION.findall(programs))
    return sorted("\n".join(["fusion:", *group]) for group in groups)


def kernels(source: str) -> list[str]:
    """From the generated CUDA: each distinct kernel, with its variables numbered by first use. Sorted."""
    return sorted({_renumbered(KERNEL_NAME.sub("fn", kernel)) for kernel in KERNEL.findall(source)})


def _renumbered(kernel: str) -> str:
    numbers: dict[str, int] = {}
    return COUNTED.sub(
        lambda name: re.sub(r"_\d+", "", name[0]) + f"_{numbers.setdefault(name[0], len(numbers))}", kernel
    )
