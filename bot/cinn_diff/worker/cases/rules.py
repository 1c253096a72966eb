"""Finds the ops that have a decomposition rule in this Paddle."""

from __future__ import annotations

import re
from pathlib import Path

import paddle

from ...core.rows.coverage import bare_name

# Paddle can be asked only about an op that is in a program, but its wheel declares them all.
HEADER = "paddle/fluid/pir/dialect/operator/ir/pd_op.h"
DECLARATION = re.compile(r'public pir::Op<([^{]*)>\s*\{[^}]*?return "(pd_op\.\w+)"')


def ops_with_rules() -> list[str] | None:
    """Return the ops with a forward or backward decomposition rule, or None if Paddle lacks the header."""
    path = Path(paddle.sysconfig.get_include(), HEADER)
    declared = DECLARATION.findall(path.read_text()) if path.is_file() else []
    return (
        sorted({bare_name(op) for traits, op in declared if re.search(r"Decomp(Vjp)?Interface", traits)})
        or None
    )
