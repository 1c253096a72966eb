"""Runs the Jinja templates, the bundled ones or a user's, in Jinja's sandbox."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..core.errors import CannotJudge
from . import numbers, safe_text

FILTERS = (
    safe_text.code,
    safe_text.span,
    safe_text.block,
    safe_text.prose,
    numbers.error,
    numbers.number,
    numbers.share,
    numbers.duration,
    numbers.shape,
    numbers.op_name,
)


def bundled_folder() -> Path:
    """Return the folder of the bundled templates.

    In a checkout, this is a link to the top-level `templates` folder. A wheel holds a copy.
    """
    return Path(__file__).parent.parent / "templates"


def load_overrides(folder: Path) -> dict[str, str]:
    """Return the text of each *.j2 file under a folder, by its relative path."""
    if not folder.is_dir():
        raise CannotJudge(f"templates: {folder} is not a folder. Create it, or remove the key.")
    overrides = {}
    for path in sorted(folder.rglob("*.j2")):
        try:
            overrides[path.relative_to(folder).as_posix()] = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as problem:
            raise CannotJudge(f"{path} is not UTF-8. Save it as UTF-8.") from problem
    return overrides


def render(name: str, values: Mapping[str, Any], templates: Mapping[str, str] | None = None) -> str:
    """Render a template.

    `templates` replace the bundled templates of the same name, which stay available as `bundled/NAME`.
    """
    environment = _environment(tuple(sorted((templates or {}).items())))
    try:
        return environment.get_template(name).render(values)
    except jinja2.TemplateSyntaxError as problem:
        raise CannotJudge(f"Template {problem.name}, line {problem.lineno}: {problem.message}") from problem
    except Exception as problem:
        # A user's template can raise anything.
        # An error in a bundled template is our bug, and keeps its traceback.
        if not templates:
            raise
        raise CannotJudge(f"Template {name}: {type(problem).__name__}: {problem}") from problem


@functools.lru_cache(maxsize=4)
def _environment(overrides: tuple[tuple[str, str], ...]) -> jinja2.Environment:
    bundled = jinja2.FileSystemLoader(bundled_folder())
    loaders = [jinja2.DictLoader(dict(overrides)), bundled, jinja2.PrefixLoader({"bundled": bundled})]
    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update({function.__name__: function for function in FILTERS}, counted=numbers.count)
    return environment
