"""Lists what the product offers to other programs, one name a line.

At a release, `python -m tests.released.surface > tests/released/COMMIT/surface.txt` records it.
"""

import dataclasses
import inspect
import re

import click

import cinn_diff
from cinn_diff.cli.main import FORMER_NAMES, main
from cinn_diff.core.results import EXIT_STATUS, ModelResult
from cinn_diff.formats.schemas import FOLDER, schemas
from cinn_diff.github.pull.commands import OPTIONS, SYNONYMS, VERBS
from cinn_diff.report.comment import ReportContext
from cinn_diff.report.rendering import _environment


def python_names():
    for name in cinn_diff.__all__:
        offered = getattr(cinn_diff, name)
        methods = vars(offered) if inspect.isclass(offered) else {"": offered}
        yield f"python {name}"
        for method, function in methods.items():
            if inspect.isfunction(function) and not re.match("_[a-z]", method):
                for place, parameter in enumerate(inspect.signature(function).parameters.values()):
                    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
                    where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
                    yield f"python {name}.{method} {where} {parameter.name}{default}"
    fields = [field.name for field in dataclasses.fields(ModelResult)]
    yield from (f"row {name}" for name in {*fields, *dir(ModelResult)} if not name.startswith("_"))


def command_line():
    context = click.Context(main)
    for name in (*main.list_commands(context), *FORMER_NAMES):
        for parameter in main.get_command(context, name).params:
            for spelling in filter(None, (*parameter.opts, parameter.envvar)):
                yield f"command {name} {spelling}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"command {name} {parameter.opts[0]} {choice}"
    yield from (f"exit {verdict} {status}" for verdict, status in EXIT_STATUS.items())
    yield from (f"comment {word}" for word in (*VERBS, *SYNONYMS, *OPTIONS))


def keys(node, definitions, path):
    """Every key and every fixed value that a schema takes."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    yield from (f"{path}={value}" for value in node.get("enum", [node["const"]] if "const" in node else []))
    for name, child in node.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from keys(child, definitions, f"{path}.{name}")
    for child in (*node.get("anyOf", []), *([node["items"]] if "items" in node else [])):
        yield from keys(child, definitions, path)


def files():
    for name, schema in schemas().items():
        yield f"file {(FOLDER / name).relative_to(FOLDER.parent)}"
        yield from keys(schema, schema["$defs"], name.partition(".")[0])


def templates():
    environment = _environment(())
    yield from (f"block {name}" for name in environment.get_template("report.md.j2").blocks)
    yield from (f"context {field.name}" for field in dataclasses.fields(ReportContext))
    for name, function in environment.filters.items():
        if function.__module__.startswith("cinn_diff"):
            yield f"filter {name}"


def surface():
    return {*python_names(), *command_line(), *files(), *templates()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
