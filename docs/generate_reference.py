"""Writes the tables of docs/config.md from the config's schema, and those of docs/cli.md from click.

Run it after a change to a config key, a command or an option: python docs/generate_reference.py
The descriptions that the code does not hold are in reference_text.yml.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
import yaml

from cinn_diff.cli.main import GROUPS
from cinn_diff.cli.main import main as cli

DOCS = Path(__file__).parent
START = "<!-- Start of the part that generate_reference.py writes. Do not edit it here. -->"
END = "<!-- End of the generated part. -->"

Schema = dict[str, Any]

TYPE_WORDS = {"string": "text", "array": "list", "object": "mapping", "boolean": "on/off"}
# The first two have tables of their own. `Bounds` only repeats `rtol` and `atol`.
NOT_EXPANDED = ("ModelConfig", "KnownFailure", "Bounds")
# A larger limit only guards against absurd values.
MAX_LIMIT_SHOWN = 1_000_000


class ReferenceTextError(Exception):
    """reference_text.yml does not match the code."""


def load_schema() -> Schema:
    return json.loads(files("cinn_diff.formats").joinpath("config.schema.json").read_text(encoding="utf-8"))


def load_text() -> dict[str, Any]:
    return yaml.safe_load((DOCS / "reference_text.yml").read_text(encoding="utf-8"))


def config_reference(schema: Schema, sections: list[dict[str, Any]]) -> str:
    """Return a heading and a table for each section. Raise unless each key is described exactly once."""
    keys = keys_by_place(schema)
    for place, known in keys.items():
        described = [key for section in sections if section["place"] == place for key in section["keys"]]
        if wrong := sorted(key for key in {*known, *described} if described.count(key) != (key in known)):
            raise ReferenceTextError(
                f"reference_text.yml must describe each {place} key of the schema once, and no other. "
                f"Add or remove: {', '.join(wrong)}."
            )
    parts = []
    for section in sections:
        known = keys[section["place"]]
        rows = (
            [f"`{key}`", type_words(known[key]), default_words(known[key]), meaning]
            for key, meaning in section["keys"].items()
        )
        parts.append(f"## {section['title']}")
        parts.append(section["intro"].strip())
        parts.append(table(["Key", "Type", "Default", "Meaning"], rows))
    return "\n\n".join(parts)


def keys_by_place(schema: Schema) -> dict[str, dict[str, Schema]]:
    """Return the keys of the top level, those that only a model has, and those of a known failure."""
    definitions = schema["$defs"]
    top = dict(dotted_keys(schema, definitions))
    model = dict(dotted_keys(definitions["ModelConfig"], definitions))
    return {
        "top": top,
        "model": {key: field for key, field in model.items() if key not in top},
        "known failure": dict(dotted_keys(definitions["KnownFailure"], definitions)),
    }


def dotted_keys(mapping: Schema, definitions: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield each key with its schema, and the keys inside it as `outer.inner`."""
    for name, field in mapping["properties"].items():
        inner = nested_definition(field)
        # A plain section, such as `paddle`, is fully described by its inner keys.
        if "$ref" not in field:
            yield prefix + name, field
        if inner and inner not in NOT_EXPANDED:
            yield from dotted_keys(definitions[inner], definitions, f"{prefix}{name}.")


def nested_definition(field: Any) -> str | None:
    """Return the name of the definition that holds the keys inside a key, if it has any."""
    if not isinstance(field, dict):
        return None
    if "$ref" in field:
        return field["$ref"].rpartition("/")[2]
    inner = [*field.get("anyOf", ()), field.get("additionalProperties")]
    return next(filter(None, map(nested_definition, inner)), None)


def type_words(field: Schema) -> str:
    if "anyOf" in field:
        choices = (type_words(choice) for choice in field["anyOf"] if choice.get("type") != "null")
        return ", ".join(dict.fromkeys(choices))
    if "$ref" in field:
        return TYPE_WORDS["object"]
    if "enum" in field or "const" in field:
        return code_list(field.get("enum") or [field["const"]])
    word = TYPE_WORDS.get(field["type"], field["type"])
    if field.get("maximum", MAX_LIMIT_SHOWN) < MAX_LIMIT_SHOWN:
        return f"{word}, {field.get('minimum', 0):g}–{field['maximum']:g}"
    return word


def default_words(field: Schema) -> str:
    """Return a key's default. The default of a mapping is that of its inner keys."""
    default = field.get("default")
    if isinstance(default, list):
        return code_list(default)
    if isinstance(default, bool):
        return "`on`" if default else "`off`"
    if isinstance(default, int | float):
        return f"`{default:g}`"
    return f"`{default}`" if default and isinstance(default, str) else ""


def cli_reference(text: dict[str, Any]) -> str:
    """Return the commands in the order and the groups of `cinn-diff --help`."""
    *typed_groups, (steps_title, steps) = GROUPS.items()
    parts = []
    for title, names in typed_groups:
        parts.append(f"## {title}")
        parts += [command_section(name, text) for name in names]
    parts.append(f"## {steps_title}")
    parts.append(text["steps"])
    parts.append(table(["Command", "Job", "Options"], map(step_row, steps)))
    return "\n\n".join(parts)


def command_section(name: str, text: dict[str, Any]) -> str:
    command = command_named(name)
    parts = [f"### {name}"]
    if arguments := command.collect_usage_pieces(click.Context(command))[1:]:
        parts.append(f"`cinn-diff {name} {' '.join(arguments)}`")
    parts.append(one_line(f"{command.help} {text['notes'].get(name, '')}"))
    options = options_of(command)
    if name == "gate":
        shared = [flag for flag in options if flag in options_of(command_named("run"))]
        parts.append(f"As for `run`: {code_list(shared)}.")
        options = {flag: option for flag, option in options.items() if flag not in shared}
    rows = (option_row(name, option, text["options"]) for option in options.values())
    parts.append(table(["Option", "Meaning"], rows))
    return "\n\n".join(parts)


def step_row(name: str) -> list[str]:
    command = command_named(name)
    return [f"`{name}`", command.help, code_list(options_of(command))]


def command_named(name: str) -> click.Command:
    return cli.get_command(click.Context(cli), name)


def options_of(command: click.Command) -> dict[str, click.Option]:
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    return {option.opts[0]: option for option in options if not option.hidden}


def option_row(command: str, option: click.Option, fallbacks: dict[str, str]) -> list[str]:
    """Return an option's usage and meaning. `fallbacks` describes the options that have no help."""
    flag = option.opts[0]
    help_text = option.help or fallbacks.get(flag)
    if not help_text:
        raise ReferenceTextError(f"`cinn-diff {command} {flag}` has no help. Add `help=` to the option.")
    sentences = [help_text.replace("*", r"\*")]
    if isinstance(option.default, str | int | float | Path) and not option.is_flag:
        sentences.append(f"Default: `{option.default}`.")
    if option.required:
        sentences.append("Required.")
    if option.multiple:
        sentences.append("Repeatable.")
    spellings = [f"{flag} {value_words(option)}".strip(), *option.secondary_opts]
    return [code_list(spellings), " ".join(sentences)]


def value_words(option: click.Option) -> str:
    if option.is_flag:
        return ""
    if option.metavar:
        return option.metavar
    if isinstance(option.type, click.Choice):
        return "|".join(option.type.choices)
    return option.type.name.split()[0].upper()


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def code_list(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def one_line(text: str) -> str:
    return " ".join(text.split())


def fresh_pages() -> dict[Path, str]:
    """Return each page of the reference, with its generated part written again."""
    text = load_text()
    generated = {
        DOCS / "config.md": config_reference(load_schema(), text["config"]),
        DOCS / "cli.md": cli_reference(text["cli"]),
    }
    pages = {}
    for path, part in generated.items():
        before, rest = path.read_text(encoding="utf-8").split(START)
        _, after = rest.split(END)
        pages[path] = f"{before}{START}\n\n{part}\n\n{END}{after}"
    return pages


if __name__ == "__main__":
    for page, content in fresh_pages().items():
        page.write_text(content, encoding="utf-8")
