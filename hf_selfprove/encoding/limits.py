"""Which limits of a JSON schema constrained decoding may enforce. The message's own validation applies them all.

A limit that a grammar gets wrong makes the model write another value than it meant to. If a server cannot compile one
limit, it drops or refuses the whole schema.
"""

import re
from typing import Any

_LARGEST_INTEGER = 2**31 - 1  # llguidance keeps a limit as a float, and some servers as a 32-bit integer
_LARGEST_LENGTH = 999  # llama.cpp spells out each repetition
_NUMBER_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LENGTH_LIMITS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
# Grammars have no look-around, back-references or word boundaries, and their \w holds only ASCII.
_UNSUPPORTED_REGEX = re.compile(r"\(\?(?!:)|\\[bBwW1-9]")
_JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}


def without_unsupported_limits(node: dict[str, Any]) -> dict[str, Any]:
    """One node of a schema, without the limits that a grammar or a server cannot enforce exactly."""
    kept = {key: value for key, value in node.items() if not _is_unsupported(key, value, node)}
    options = [node["const"]] if "const" in node else node.get("enum")
    if isinstance(options, list) and any(type(each) in (int, float) and not _is_small(each) for each in options):
        types = sorted({_JSON_TYPES.get(type(each), "array") for each in options})
        kept = {key: value for key, value in kept.items() if key not in ("const", "enum")}
        kept["type"] = types[0] if len(types) == 1 else types
    if node.get("type") == "object" and any(map(_UNSUPPORTED_REGEX.search, node.get("patternProperties", ()))):
        kept["additionalProperties"] = {"anyOf": list(kept.pop("patternProperties").values())}
    return kept


def _is_unsupported(key: str, value: object, node: dict[str, Any]) -> bool:
    if key in _NUMBER_LIMITS and type(value) in (int, float):
        # The grammar of a limited float has no exponents, and would cut 1e-05 down to 1.
        return node.get("type") != "integer" or not _is_small(value)
    if key in _LENGTH_LIMITS and type(value) is int:
        return value > _LARGEST_LENGTH
    return key == "pattern" and isinstance(value, str) and bool(_UNSUPPORTED_REGEX.search(value))


def _is_small(number: object) -> bool:
    return type(number) is int and abs(number) <= _LARGEST_INTEGER
