"""Checks the local GitHub's traffic against GitHub's published OpenAPI description.

Requests are held to it as written. Responses may leave out fields that the bot never reads, but may not have
one that GitHub lacks, or a value of another type.
"""

import functools
import json

from tests.github.tools import TOOLS

DESCRIPTION = TOOLS / "openapi.json"
# Shapes that have passed. Thousands of calls come down to a few dozen.
_passed = set()


@functools.cache
def _description():
    return json.loads(DESCRIPTION.read_bytes())


def _resolved(node):
    while isinstance(node, dict) and "$ref" in node:
        keys = node["$ref"].split("/")[1:]
        node = _description()
        for key in keys:
            node = node[key]
    return node


def _inlined(schema, *, partial):
    schema = dict(_resolved(schema))
    schema.pop("discriminator", None)
    for part in map(_resolved, schema.pop("allOf", [])):
        schema = part | schema | {"properties": part.get("properties", {}) | schema.get("properties", {})}
    # GitHub leaves null out of the enum of a value that it marks as nullable.
    if schema.get("nullable") and "enum" in schema:
        schema["enum"] = [*schema["enum"], None]
    if "properties" in schema:
        schema["properties"] = {
            name: _inlined(part, partial=partial) for name, part in schema["properties"].items()
        }
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = _inlined(schema["items"], partial=partial)
    # With nothing required, a response can fit several branches of a oneOf.
    for key in ("oneOf", "anyOf"):
        if key in schema:
            schema["anyOf" if partial else key] = [
                _inlined(part, partial=partial) for part in schema.pop(key)
            ]
    if partial:
        schema.pop("required", None)
    return schema


def _errors(value, holder, *, partial):
    from openapi_schema_validator import OAS30Validator

    content = _resolved(holder).get("content")
    if content is None:
        return [] if value is None else ["a body where GitHub has none"]
    schema = _inlined(content["application/json"]["schema"], partial=partial)
    return [error.message[:300] for error in OAS30Validator(schema).iter_errors(value)]


def _shape(value, key=None):
    if isinstance(value, dict):
        return frozenset((name, _shape(item, name)) for name, item in value.items())
    if isinstance(value, list):
        return frozenset(map(_shape, value)), list
    enumerated = key in ("state", "status", "type") or (key == "content" and len(value) < 12)
    return value if enumerated else type(value)


def violations(call):
    if call.operation is None:
        return [f"{call}: the local GitHub has no such route"]
    reply = call.reply
    shape = (
        str(call),
        frozenset(call.query),
        _shape(call.body),
        reply and (reply.status, _shape(reply.body)),
    )
    if shape in _passed:
        return []
    operation = _description()["paths"].get(call.operation, {}).get(call.method.lower())
    if operation is None:
        return [f"{call}: GitHub has no such operation"]
    parameters = {_resolved(parameter)["name"] for parameter in operation.get("parameters", [])}
    found = [f"no parameter {name}" for name in call.query if name not in parameters]
    if call.body is not None:
        # The description's prose allows the bare list of labels that PyGithub sends; its schema does not.
        body = (
            {"labels": call.body}
            if call.operation.endswith("}/labels") and isinstance(call.body, list)
            else call.body
        )
        found += _errors(body, operation.get("requestBody", {}), partial=False)
    if reply and str(reply.status) not in operation["responses"]:
        found.append(f"no status {reply.status}")
    elif reply:
        found += _errors(reply.body, operation["responses"][str(reply.status)], partial=True)
    if not found:
        _passed.add(shape)
    return [f"{call}: {problem}" for problem in found]
