"""Makes a message's fields exact and bounded, so that a system can declare them with Python's own types.

Pydantic alone would take 2.0 or True for an `int`, and a list of any length.
"""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import PydanticUseDefault, ValidationError, core_schema

from hf_selfprove.proofs import values

MAX_LENGTH = 10_000
"""The default limit on the length of a list, a dict or a string."""
DECIMAL_PLACES = 12
"""The default limit on a decimal's digits, on each side of the point. Sums then fit in Python's 28 digits."""

Schema = Any
_WRAPPERS = ("nullable", "function-before", "function-after", "function-wrap")
_IS_EXACT = "hf_selfprove_exact"
_MESSAGES: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()  # by the id in pydantic's references
# A record holds a decimal or a fraction as text, and a file's 0.1 is exact wherever it can be.
_WRITTEN_ALIKE = [("str", "decimal"), ("str", "fraction"), ("str", "enum"), ("float", "decimal"), ("float", "fraction")]
_SCALAR, _LIST, _DICT = " ", "  ", "   "  # a union's tags are blank, since pydantic puts them into an error's path
_before, _around = core_schema.no_info_before_validator_function, core_schema.no_info_wrap_validator_function


def exact_schema(message: type[BaseModel], handler: GetCoreSchemaHandler) -> Schema:
    """Pydantic's core schema for a message class, with each field's validator replaced by an exact one."""
    _MESSAGES[str(id(message))] = message
    schema, resolve, name = handler(message), handler.resolve_ref_schema, message.__name__
    fields = _unwrapped(_unwrapped(resolve(schema))["schema"])
    if fields.get("computed_fields") or any(field.alias for field in message.model_fields.values()):
        raise TypeError(f"{name} has an alias or a computed field, so it would not read back. Use plain fields")
    for key, field in fields["fields"].items():
        if field.get("serialization_exclude") or field.get("serialization_exclude_if"):
            raise TypeError(
                f"{name}.{key} is excluded, so it would not read back. To keep a field of the input from the model, "
                "declare it as hf_selfprove.Private[...]"
            )
    if not fields.setdefault("metadata", {}).get(_IS_EXACT):  # pydantic may pass in a schema that is done
        fields["metadata"][_IS_EXACT] = True
        for key, field in fields["fields"].items():
            field["schema"] = _make_exact(field["schema"], resolve, f"{name}.{key}")
    return schema


def plain(value: Any) -> Any:
    """Convert a value to JSON-compatible data. Values that are equal give the same data.

    A number that is not whole is text, such as "-3/4" or "7.5". A dict's keys are text, in sorted order.
    """
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {str(plain(key)): plain(item) for key, item in _sorted_by_key(value).items()}
    if isinstance(value, Fraction):
        return value.numerator if value.denominator == 1 else str(value)
    if isinstance(value, Decimal) and value.is_finite():
        return int(value) if value == int(value) else format(value, "f").rstrip("0")
    return plain(value.value) if isinstance(value, Enum) else value


def member_types(kind: Any) -> Iterator[Any]:
    """The types that an annotation allows, looking through `Annotated`, unions, aliases and `NewType`."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        for part in get_args(kind)[: 1 if get_origin(kind) is Annotated else None]:
            yield from member_types(part)
    elif inner := getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None):
        yield from member_types(inner)
    else:
        yield get_origin(kind) or kind


def is_text_union(kind: Any) -> bool:
    """Whether an annotation allows `str` beside another type than None. Its values are written with `as_cell`."""
    members = set(member_types(kind)) - {NoneType}
    return str in members and len(members) > 1


def misspelling(fields: Iterable[str], keys: Iterable[Any], known: Iterable[str] = ()) -> str | None:
    """An error message if one of `keys` looks like a misspelling of an optional field, and otherwise None.

    Without this check, the field would silently take its default. Keys in `known` are never taken for misspellings.
    """
    fields, keys = frozenset(fields), frozenset(map(str, keys))
    return _misspelling(fields - keys, keys.difference(fields, known)) if fields - keys else None


@lru_cache(maxsize=8)  # the rows of a file mostly have the same keys
def _misspelling(absent: frozenset[str], others: frozenset[str]) -> str | None:
    lower = {key.lower(): key for key in sorted(others)}
    for field in sorted(absent):
        if near := get_close_matches(field.lower(), lower, n=1, cutoff=0.65 if len(field) == 3 else 0.75):
            return f"{field} is missing, and {lower[near[0]]!r} may stand for it; correct that name, or give both"
    return None


def _make_exact(schema: Schema, resolve: Callable[[Schema], Schema], field: str) -> Schema:
    """The exact and bounded version of a field's core schema. `field` is the field's name, for error messages."""
    inner = partial(_make_exact, resolve=resolve, field=field)
    schema = {key: value for key, value in schema.items() if key != "ref"}
    as_plain = core_schema.plain_serializer_function_ser_schema(plain)
    limits = schema.get("min_length", 0), schema.get("max_length", MAX_LENGTH)
    match schema["type"]:
        case "int" if len(schema) == 1:  # the quickest way, for the commonest field
            return core_schema.no_info_plain_validator_function(values.parse_integer, json_schema_input_schema=schema)
        case "int":
            return _before(values.parse_integer, schema)
        case "float":
            return _before(values.parse_float, schema)
        case "fraction":
            shown = _json_schema({"type": ["integer", "string"], "description": 'exact, such as 2 or "-3/4"'})
            return _before(values.parse_rational, schema, serialization=as_plain, metadata=shown)
        case "decimal":
            shown = _json_schema({"type": ["number", "string"], "description": "exact, such as 7.5"})
            if "max_digits" not in schema:
                places = schema.get("decimal_places", DECIMAL_PLACES)
                schema |= {"max_digits": DECIMAL_PLACES + places, "decimal_places": places}
            return _before(values.parse_decimal, schema, serialization=as_plain, metadata=shown)
        case "str":
            return {"max_length": MAX_LENGTH} | schema
        case "bool" | "literal" | "enum":
            options = schema.get("members") or schema.get("expected") or [False, True]
            return _before(partial(_parse_choice, options), schema, serialization=as_plain)
        case "list":
            return _before(
                partial(values.parse_list, *limits), schema | {"items_schema": inner(schema["items_schema"])}
            )
        case "tuple":
            items = list(map(inner, schema["items_schema"]))
            sized = partial(values.parse_list, *(limits if "variadic_item_index" in schema else [len(items)] * 2))
            return _before(sized, schema | {"items_schema": items}, serialization=as_plain)
        case "dict":
            parts = {name: inner(schema[name]) for name in ("keys_schema", "values_schema")}
            if _kind(parts["keys_schema"]) in ("str", "int", "enum", "literal", "function-plain"):
                read = partial(_parse_dict, limits, _takes_none(parts["values_schema"]))
                return _around(read, schema | parts, serialization=as_plain)
            raise TypeError(f"{field} has keys of a type that JSON cannot hold. Use str, int, an Enum or a Literal")
        case "nullable":
            return _around(_blank_is_none, schema | {"schema": inner(schema["schema"])})
        case "union":
            return _tagged_union(_members(schema, resolve), inner, field) | {"serialization": as_plain}
        case "default":
            exact, is_text = inner(schema["schema"]), "str" in map(_kind, _members(schema["schema"], resolve))
            blank = partial(_blank_is_default, schema["schema"]["type"] == "nullable")
            return schema | {"schema": exact if is_text else _before(blank, exact)}
        case "none" | "function-plain":  # a plain function is the system's own parser
            return schema
        case kind if kind in _WRAPPERS:
            return schema | {"schema": inner(schema["schema"])}
        case "definition-ref" if _message_class(schema):
            fields = _message_class(schema).__pydantic_fields__
            optional = [name for name in fields if not fields[name].is_required()]
            return _before(partial(_parse_nested, optional, list(fields)) if optional else values.parse_record, schema)
        case "definition-ref" if _kind(target := resolve(schema)) != "model":  # an alias of a type
            return inner(target)
    kind = {"any": "has no type", "definition-ref": "is a model but no Message"}.get(schema["type"])
    raise TypeError(
        f"{field} {kind or 'is of the type ' + schema['type']}. A message holds int, Decimal, Fraction, float, "
        "str, bool, Enum, Literal, list, tuple, dict, other Messages, and unions of these"
    )


def _json_schema(json_schema: dict[str, Any]) -> dict[str, Any]:
    """Metadata that replaces the JSON schema of a field, which a chat model is shown."""
    return {"pydantic_js_functions": [lambda *_: dict(json_schema)]}


def _parse_dict(
    limits: tuple[int, int], keeps_none: bool, value: Any, validate: Callable[[Any], dict[Any, Any]]
) -> dict[Any, Any]:
    """Sorts the keys, so that no verdict or split can depend on the order in which they were written."""
    given = values.parse_dict(*limits, value, keeps_none)
    if len(read := validate(given)) < len(given):
        raise ValueError("has one key in two spellings")
    return _sorted_by_key(read)


def _sorted_by_key(data: dict[Any, Any]) -> dict[Any, Any]:
    return {key: data[key] for key in sorted(data, key=lambda key: key if type(key) is int else str(plain(key)))}


def _parse_nested(optional: list[str], known: list[str], value: Any) -> Any:
    if isinstance(value := values.parse_record(value), Mapping) and (fault := misspelling(optional, value, known)):
        raise ValueError(f"is malformed: {fault}")
    return value


def _members(schema: Schema, resolve: Callable[[Schema], Schema]) -> list[Schema]:
    """The members of a union, or else the type alone. An alias or an Enum is looked up, so that its kind shows."""
    if schema["type"] == "definition-ref" and not _message_class(schema):
        with suppress(LookupError):  # a recursive alias has no schema yet
            schema = target if _kind(target := resolve(schema)) != "model" else schema
    if schema["type"] == "nullable" and _kind(schema) == "union":
        return [*_members(schema["schema"], resolve), core_schema.none_schema()]
    if schema["type"] != "union":
        return [schema]
    choices = [choice[0] if isinstance(choice, tuple) else choice for choice in schema["choices"]]
    return [member for choice in choices for member in _members(choice, resolve)]


def _tagged_union(choices: list[Schema], exact: Callable[[Schema], Schema], field: str) -> Schema:
    """A union whose member is picked by the value's shape. Trying each would take exponential time on a tree."""
    records = [choice for choice in choices if _message_class(choice)]
    lists = [choice for choice in choices if _kind(choice) in ("list", "tuple")]
    dicts = [choice for choice in choices if _kind(choice) == "dict"]
    scalars = [choice for choice in choices if choice not in records + lists + dicts]
    kinds = set(map(_kind, scalars))
    clashes = [f"{first} and {second}" for first, second in _WRITTEN_ALIKE if {first, second} <= kinds]
    clashes += ["two lists"] * (len(lists) > 1)
    clashes += ["a dict and another dict or Message"] * bool(dicts and len(dicts + records) > 1)
    if clashes:
        raise TypeError(f"{field} is a union with {clashes[0]}, which a file could not tell apart. Split it")
    tagged: dict[Any, Schema] = {}
    if scalars:
        tagged[_SCALAR] = _scalar_union(scalars, exact)
    tagged |= {tag: exact(found[0]) for tag, found in ((_LIST, lists), (_DICT, dicts)) if found}
    tags = {_message_class(choice): _DICT + " " * place for place, choice in enumerate(records, start=1)}
    tagged |= {tags[_message_class(choice)]: exact(choice) for choice in records}

    def choose(value: Any) -> str:
        if "str" in kinds and isinstance(value, str):
            return _SCALAR
        value = values.parse_record(values.native(value))
        if isinstance(value, Mapping) and (records or dicts):
            return _DICT if dicts else tags[max(tags, key=partial(_match_score, value))]
        if type(value) in tags:
            return tags[type(value)]
        is_list = isinstance(value, list | tuple) or (isinstance(value, str) and value.lstrip().startswith(("[", "(")))
        return _LIST if is_list and lists else next(iter(tagged))

    union = core_schema.tagged_union_schema(tagged, choose)
    return _around(_read_cell, union) if "str" in kinds else union


def _scalar_union(scalars: list[Schema], exact: Callable[[Schema], Schema]) -> Schema:
    """`str` is tried first, so that a string stays one, and `float` last, so that no exact number is rounded."""
    members, has_float = [], "float" in map(_kind, scalars)
    for choice in sorted(scalars, key=lambda choice: {"str": 0, "float": 2}.get(_kind(choice), 1)):
        yields_to_float = has_float and _kind(choice) == "int"
        members.append(_before(values.unless_written_as_float, exact(choice)) if yields_to_float else exact(choice))
    return core_schema.union_schema([(member, "") for member in members], mode="left_to_right")


def _read_cell(value: Any, validate: Callable[[Any], Any]) -> Any:
    """For a union with `str`: a `Cell` is what it says in JSON if the union takes that, and otherwise text."""
    if isinstance(value, Mapping) and list(value) == [values.Cell.KEY] and isinstance(value[values.Cell.KEY], str):
        value = values.Cell(value[values.Cell.KEY])
    if isinstance(value, values.Cell):
        with suppress(ValueError):
            return _read_cell(values.parse_json(value), validate)
    return validate(value.number if isinstance(value, values.Rounded) else value)


def _match_score(data: Mapping[str, Any], record: type[BaseModel]) -> tuple[bool, bool, int]:
    """How well `data` matches one message class of a union. The first class with the highest score is picked."""
    fields = record.model_fields
    literals_match = all(
        str(given).strip().lower() in [str(option).lower() for option in get_args(field.annotation)]
        for name, field in fields.items()
        if get_origin(field.annotation) is Literal and isinstance(given := values.native(data.get(name)), str | int)
    )
    # Arrow pads each record with the keys of the other records, set to None, so those do not count as given.
    given = {
        name
        for name, field in fields.items()
        if name in data and (data[name] is not None or NoneType in get_args(field.annotation))
    }
    has_required = all(name in given for name, field in fields.items() if field.is_required())
    return literals_match, has_required, len(given)


def _message_class(schema: Schema) -> Any:
    """The message class that a reference names, or None. A recursive class has no schema yet to look it up in."""
    return _MESSAGES.get(schema.get("schema_ref", "").rpartition(":")[2])


def _unwrapped(schema: Schema) -> Schema:
    return _unwrapped(schema["schema"]) if schema["type"] in _WRAPPERS else schema


def _kind(schema: Schema) -> str:
    return _unwrapped(schema)["type"]


def _takes_none(schema: Schema) -> bool:
    return schema["type"] in ("nullable", "none") or (schema["type"] in _WRAPPERS and _takes_none(schema["schema"]))


def _parse_choice(options: Sequence[Any], value: Any) -> Any:
    """The option that `value` names. Text may have any case. Otherwise the types must agree, or True would match 1."""
    given = value.value if isinstance(value, Enum) else values.native(value)
    given = str(given) if isinstance(given, values.Cell) else given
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
    if values.is_blank(value) and (isinstance(value, str) or not nullable):
        raise PydanticUseDefault
    return value


def _blank_is_none(value: Any, validate: Callable[[Any], Any]) -> Any:
    """A blank cell is None, unless it is a valid value of the field's type, as "" is of `str`."""
    try:
        return validate(value)
    except ValidationError:
        if values.is_blank(value):
            return None
        raise
