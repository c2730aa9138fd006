"""A message's type, shown to a chat model as an example with placeholders: `{"answer": <integer>}`.

Small models take the words of a JSON schema, such as its title or its `maxLength`, for the answer.
"""

import json
from collections.abc import Iterator
from typing import Any

from hf_selfprove.proofs.fields import MAX_LENGTH

_WORDS = {"string": "text", "boolean": "true or false"}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
}


def shape_of(schema: dict[str, Any]) -> str:
    return _shape(schema, schema.get("$defs", {}), ())


def shapes_of_fields(schema: dict[str, Any]) -> dict[str, str]:
    definitions = schema.get("$defs", {})
    record = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)  # a recursive type is a reference
    return {name: _shape(field, definitions, ()) for name, field in record.get("properties", {}).items()}


def notes_on(schema: dict[str, Any]) -> list[str]:
    """What the system's author has written about the message and its fields."""
    return list(dict.fromkeys(note for part in (schema, *schema.get("$defs", {}).values()) for note in _notes(part)))


def _notes(record: dict[str, Any]) -> Iterator[str]:
    if "description" in record:
        yield " ".join(record["description"].split())
    for name, field in record.get("properties", {}).items():
        if "description" in field and not isinstance(field.get("type"), list):
            yield f"{name}: {field['description']}"


def _shape(node: Any, definitions: dict[str, Any], within: tuple[str, ...]) -> str:
    def inner(part: Any) -> str:
        return _shape(part, definitions, within)

    if not isinstance(node, dict):
        return "<any value>"
    if name := node.get("$ref", "").rpartition("/")[2]:
        return "<the same form again>" if name in within else _shape(definitions[name], definitions, (*within, name))
    if choices := node.get("anyOf") or node.get("oneOf"):
        return " or ".join(dict.fromkeys(map(inner, choices)))
    if "const" in node or "enum" in node:
        return " or ".join(json.dumps(each, ensure_ascii=False) for each in node.get("enum") or [node["const"]])
    kind: Any = node.get("type", "any value")
    if "properties" in node:
        return "{" + ", ".join(f'"{name}": {inner(field)}' for name, field in node["properties"].items()) + "}"
    if kind == "object":
        values = next(iter(node.get("patternProperties", {}).values()), node.get("additionalProperties"))
        return f'{{"<key>": {inner(values)}, ...}}'
    if kind == "array":
        items = list(map(inner, node["prefixItems"])) if "prefixItems" in node else [inner(node.get("items")), "..."]
        return f"[{', '.join(items)}]"
    if isinstance(kind, list):  # a fraction or a decimal
        return f"<number, {node['description']}>" if "description" in node else "<number>"
    limits = {key: node[key] for key in _LIMITS if key in node and (key, node[key]) != ("maxLength", MAX_LENGTH)}
    words = ", ".join([_WORDS.get(kind) or kind, *(_LIMITS[key].format(value) for key, value in limits.items())])
    return "null" if kind == "null" else f'"<{words}>"' if kind == "string" else f"<{words}>"
