"""Makes a message's fields exact and bounded, so that a system can declare them with Python's own types.

Pydantic alone would take 2.0 or True for an `int`, and a list of any length.
"""

import reprlib
from collections.abc import Callable, Sequence
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import PydanticUseDefault, core_schema

from hf_selfprove.proofs.integers import parse_integer
from hf_selfprove.proofs.lists import parse_list, parse_record
from hf_selfprove.proofs.rationals import parse_rational
from hf_selfprove.proofs.unions import LIST, SCALAR, record_tag, tag_of

MAX_LENGTH = 10_000
"""Of a list or a string whose field sets none."""

Schema = Any
_WRAPPERS = ("nullable", "function-before", "function-after", "function-wrap")
_DONE = "hf_selfprove_exact"
_MESSAGES: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()
_before = core_schema.no_info_before_validator_function


def exact_schema(message: type[BaseModel], handler: GetCoreSchemaHandler) -> Schema:
    _MESSAGES[str(id(message))] = message
    schema, resolve, name = handler(message), handler.resolve_ref_schema, message.__name__
    fields = _unwrapped(_unwrapped(resolve(schema))["schema"])
    if fields.get("computed_fields") or any(field.alias for field in message.model_fields.values()):
        raise TypeError(f"{name} has an alias or a computed field, so it would not read back. Use plain fields")
    if not fields.setdefault("metadata", {}).get(_DONE):  # pydantic hands a built schema round again
        fields["metadata"][_DONE] = True
        for key, field in fields["fields"].items():
            field["schema"] = _exact(field["schema"], resolve, f"{name}.{key}")
    return schema


def plain(value: Any) -> Any:
    """As JSON can hold it. A fraction is an integer if it is whole, and otherwise text such as "-3/4"."""
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Fraction):
        return value.numerator if value.denominator == 1 else str(value)
    return plain(value.value) if isinstance(value, Enum) else value


def _exact(schema: Schema, resolve: Callable[[Schema], Schema], field: str) -> Schema:
    inner = partial(_exact, resolve=resolve, field=field)
    schema = {key: value for key, value in schema.items() if key != "ref"}
    as_plain = core_schema.plain_serializer_function_ser_schema(plain)
    length = partial(parse_list, schema.get("min_length", 0), schema.get("max_length", MAX_LENGTH))
    match schema["type"]:
        case "int" if len(schema) == 1:  # the quickest way, for the commonest field
            return core_schema.no_info_plain_validator_function(parse_integer, json_schema_input_schema=schema)
        case "int":
            return _before(parse_integer, schema)
        case "fraction":
            shown = {"type": ["integer", "string"], "description": 'exact, such as 2 or "-3/4"'}
            metadata = {"pydantic_js_functions": [lambda *_: dict(shown)]}
            return _before(parse_rational, schema, serialization=as_plain, metadata=metadata)
        case "str":
            return {"max_length": MAX_LENGTH} | schema
        case "bool" | "literal" | "enum":
            options = schema.get("members") or schema.get("expected") or [False, True]
            return _before(partial(_chosen, options), schema, serialization=as_plain)
        case "list":
            return _before(length, schema | {"items_schema": inner(schema["items_schema"])})
        case "tuple":
            items = list(map(inner, schema["items_schema"]))
            length = length if "variadic_item_index" in schema else partial(parse_list, len(items), len(items))
            return _before(length, schema | {"items_schema": items}, serialization=as_plain)
        case "union":
            choices = [choice[0] if isinstance(choice, tuple) else choice for choice in schema["choices"]]
            return _union(choices, inner, field) | {"serialization": as_plain}
        case "default":
            exact, is_text = inner(schema["schema"]), _unwrapped(schema["schema"])["type"] == "str"
            blank = partial(_blank_is_default, schema["schema"]["type"] == "nullable")
            return schema | {"schema": exact if is_text else _before(blank, exact)}
        case "none" | "function-plain":  # the latter is the system's own parser
            return schema
        case kind if kind in _WRAPPERS:
            return schema | {"schema": inner(schema["schema"])}
        case "definition-ref" if _message(schema):
            return _before(parse_record, schema)
        case "definition-ref" if _unwrapped(target := resolve(schema))["type"] != "model":  # an alias of a type
            return inner(target)
    kind = {"any": "has no type", "definition-ref": "is a model but no Message"}.get(schema["type"])
    raise TypeError(
        f"{field} {kind or 'is of the type ' + schema['type']}. A message holds int, Fraction, str, bool, Enum, "
        "Literal, list, tuple, other Messages, and unions of these"
    )


def _union(choices: list[Schema], exact: Callable[[Schema], Schema], field: str) -> Schema:
    records = [choice for choice in choices if _message(choice)]
    lists = [choice for choice in choices if _unwrapped(choice)["type"] in ("list", "tuple")]
    scalars = [choice for choice in choices if choice not in records + lists]
    if len(lists) > 1 or any(_unwrapped(choice)["type"] == "str" for choice in scalars):
        raise TypeError(f"{field} is a union with str or with two lists, which a file could not tell apart. Split it")
    tagged: dict[Any, Schema] = {}
    if scalars:
        tagged[SCALAR] = core_schema.union_schema([(exact(choice), "") for choice in scalars], mode="left_to_right")
    if lists:
        tagged[LIST] = exact(lists[0])
    tagged |= {record_tag(index): exact(choice) for index, choice in enumerate(records)}
    choose = partial(tag_of, list(map(_message, records)), list(tagged))
    return core_schema.tagged_union_schema(tagged, lambda value: choose(value))  # pydantic wants a __name__


def _message(schema: Schema) -> Any:
    """The class that a reference names, if it is a message. One that holds itself has no schema yet."""
    return _MESSAGES.get(schema.get("schema_ref", "").rpartition(":")[2])


def _unwrapped(schema: Schema) -> Schema:
    return _unwrapped(schema["schema"]) if schema["type"] in _WRAPPERS else schema


def _chosen(options: Sequence[Any], value: Any) -> Any:
    """Text may name an option in any case. Otherwise the type has to agree, or True would pass for 1."""
    given = value.value if isinstance(value, Enum) else value
    for option in options:
        wanted = option.value if isinstance(option, Enum) else option
        if type(wanted) is type(given) and wanted == given:
            return option
    if isinstance(given, str | Decimal):
        alike = [option for option in options if str(plain(option)).lower() == str(given).strip().lower()]
        if len(alike) == 1:
            return alike[0]
    if given is None or given == "":
        raise ValueError("is empty")
    raise ValueError(f"is not one of {', '.join(str(plain(option)) for option in options)}: {reprlib.repr(given)}")


def _blank_is_default(nullable: bool, value: Any) -> Any:
    if (value is None and not nullable) or (type(value) is str and not value.strip()):
        raise PydanticUseDefault
    return value
