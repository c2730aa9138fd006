"""The annotation `fields`, for any system in the scratch encoding: messages are spelled out, with no scratchpad.

docs/concepts/annotations.md has an example.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote, unquote

from pydantic import Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.messages import Claim, Message, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import Cell

_CONSTANTS = {"null": None, "true": True, "false": False}
_CLOSERS = {"]": "[", "}": "{", "»": "«"}
_NUMBER = re.compile(r"-?[0-9]+([/.][0-9]+)?")
_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]+))?")
_UNREADABLE = "the output is not a well-formed message"
_MAX_DEPTH = 64


class Fields(Annotation):
    digits: int = Field(1, ge=1, le=3)
    """The most digits in one word. A longer number takes several words, all but the last ending in `_`."""
    limit: int = Field(512, ge=1, le=100_000)
    """The most words in an input, and in a turn."""
    repeats_input: bool = True
    """Whether `retry="context"` repeats the input after each critique. Without that, a retry adds only a few tokens."""

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        return {"digits": 2 if 10 <= bound < 100 else 1}

    @property
    def max_tokens(self) -> int:
        return self.limit

    def vocabulary(self) -> Words:
        if self.system.rounds > 1 and not self.system.exchanges:
            raise SelfProveError(
                f"The annotation 'fields' needs the types of the challenges and the replies of {self.system.name!r}. "
                "List them in its `exchanges`."
            )
        chunks = dict.fromkeys(f"{n:0{width}}" for width in (1, self.digits) for n in range(10**self.digits))
        numbers = [sign + chunk + more for sign in ("", "-") for more in ("", "_") for chunk in chunks]
        nodes = _schema_nodes(self.system.__class__)
        texts = [node for node in nodes if node.get("type") == "string" or _is_dict(node)]
        has_free_text = not all(map(_allowed_values, texts))
        letters = ["«", "»", *map(_byte_word, range(256))] if has_free_text else []
        marks = [*"[]{}/?", *self._optional_marks]
        return [*marks, *_CONSTANTS, *numbers, *sorted(self._keys), *map(_enum_word, self._enum_values), *letters]

    def prompt(self, x: Message) -> Words:
        words = [*self._record_words(x.model_dump()), "?"]
        if len(words) > self.limit:
            raise Reject(f"the input is too large for this model, which reads up to {self.limit} words")
        return words

    def restate(self, x: Message) -> Words:
        return self.prompt(x) if self.repeats_input else ["?"]

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        return [*self._record_words(message.model_dump()), "?"]

    def write(self, x: Message, messages: Sequence[Message]) -> list[Words]:
        data, fields = messages[-1].model_dump(), type(messages[-1]).model_fields
        if isinstance(messages[-1], Claim):  # the proof first, since it is what leads to the answer
            answer = data.pop("answer")
            proof = {key: part for key, part in data.items() if part is not None or fields[key].default is not None}
            data = proof | {"answer": answer}
        return [list(self._record_words(data))]

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        stack: list[tuple[str, list[Any]]] = [("{", [])]  # each open bracket, with the items in it so far
        number = ""  # the words so far of a number that has several
        for word, following in zip(words, [*words[1:], ""], strict=False):
            opener, items = stack[-1]
            if word in _CLOSERS.values() and not number and len(stack) < _MAX_DEPTH:
                stack.append((word, []))
            elif len(stack) > 1 and _CLOSERS.get(word) == opener and not number:
                stack.pop()
                stack[-1][1].append(_container(opener, items))
            elif opener == "«":
                items.append(word)
            elif word == ":" and not number and items and type(items[-1]) in (str, Cell, int):
                items[-1] = _Key(items[-1])
            elif (word.endswith("_") and word[0] != "=") or not {"/", "."}.isdisjoint((word, following)):
                number += word.removesuffix("_")
            else:
                items.append(_atom(number + word))
                number = ""
        if len(stack) > 1 or number:
            raise Reject(_UNREADABLE)
        return _container(*stack[0])

    @cached_property
    def _enum_values(self) -> list[str]:
        return symbols_of(type(self.system))

    @cached_property
    def _keys(self) -> set[str]:
        return {f"{name}:" for node in _schema_nodes(self.system.__class__) for name in node.get("properties", ())}

    @cached_property
    def _optional_marks(self) -> list[str]:
        """The point if the system has decimals or floats, and the colon if it has dicts.

        Other systems go without them, since the vocabulary of a saved model must not change.
        """
        nodes = _schema_nodes(self.system.__class__)
        is_needed = {".": any("number" in node.get("type", ()) for node in nodes), ":": any(map(_is_dict, nodes))}
        return [mark for mark in is_needed if is_needed[mark]]

    @cached_property
    def _spells_text_as_decimal(self) -> bool:
        """A decimal is dumped as text. Where a union holds a number or text, "7.5" has to be spelled as letters."""
        unions = (node["anyOf"] for node in _schema_nodes(self.system.__class__) if "anyOf" in node)
        types = ([member.get("type") for member in union if not _allowed_values(member)] for union in unions)
        is_mixed = any("string" in each and ("number" in each or "integer" in each) for each in types)
        return "." in self._optional_marks and not is_mixed

    def _record_words(self, data: dict[str, Any]) -> Iterator[str]:
        for key, value in data.items():
            if ":" not in self._optional_marks or f"{key}:" in self._keys:
                yield f"{key}:"
            else:  # a dict's key is spelled as any value is
                yield from self._number_words(key) if re.fullmatch("0|-?[1-9][0-9]*", key) else self._value_words(key)
                yield ":"
            yield from self._value_words(value)

    def _value_words(self, value: Any) -> Sequence[str]:
        if type(value) is int:
            return self._number_words(str(value))
        if type(value) is float:
            whole, _, places = format(Decimal(repr(value)), "f").partition(".")
            return self._decimal_words(whole, places or "0")
        if isinstance(value, list):
            return ["[", *[word for item in value for word in self._value_words(item)], "]"]
        if isinstance(value, dict):
            return ["{", *self._record_words(value), "}"]
        if not isinstance(value, str):
            return [next(word for word, constant in _CONSTANTS.items() if constant is value)]
        if value in self._enum_values:
            return [_enum_word(value)]
        if "/" in value and _NUMBER.fullmatch(value):  # a fraction; text that looks like one reads back the same
            numerator, denominator = value.split("/")
            return [*self._number_words(numerator), "/", *self._number_words(denominator)]
        if "." in value and self._spells_text_as_decimal and (decimal := _DECIMAL.fullmatch(value)):
            return self._decimal_words(decimal[1], decimal[2])
        return ["«", *map(_byte_word, value.encode()), "»"]

    def _decimal_words(self, whole: str, places: str) -> Words:
        return [*self._number_words(whole), ".", *(f"{digit}_" for digit in places[:-1]), places[-1]]

    def _number_words(self, text: str) -> Words:
        digits = text.removeprefix("-")
        if len(digits) <= self.digits:
            return [text]
        first = len(text) - (len(digits) - 1) // self.digits * self.digits
        chunks = [text[:first], *(text[start : start + self.digits] for start in range(first, len(text), self.digits))]
        return [*(f"{chunk}_" for chunk in chunks[:-1]), chunks[-1]]


class _Key(str):
    """A field's name or a dict's key, as opposed to a string value."""


def _enum_word(text: str) -> str:
    return f"={quote(text, safe='')}"


def _byte_word(byte: int) -> str:
    return f"'{quote(bytes([byte]), safe='')}"


def _atom(word: str) -> Any:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if _NUMBER.fullmatch(word):
        return int(word) if word.lstrip("-").isdigit() and len(word) <= 100 else Cell(word)  # for the field's parser
    if word[0] == "=":
        return unquote(word[1:])
    if word[-1] == ":" and word != ":":
        return _Key(word[:-1])
    raise Reject(_UNREADABLE)


def _container(opener: str, items: list[Any]) -> Any:
    """The string, list or dict that `items` make between brackets."""
    if opener == "«":
        if not all(isinstance(item, str) and item[:1] == "'" for item in items):
            raise Reject(_UNREADABLE)
        return unquote("".join(item[1:] for item in items))
    is_key = [isinstance(item, _Key) for item in items]
    if opener == "[" and not any(is_key):
        return items
    if opener == "{" and is_key == [True, False] * len(set(map(str, items[::2]))):
        return dict(zip(map(str, items[::2]), items[1::2], strict=True))
    raise Reject(_UNREADABLE)


def symbols_of(system: type[ProofSystem]) -> list[str]:
    """The words that the enums and literals in a system's messages allow."""
    return sorted(
        {option for node in _schema_nodes(system) for option in _allowed_values(node) if isinstance(option, str)}
    )


@cache
def _schema_nodes(system: type[ProofSystem]) -> list[dict[str, Any]]:
    types = system.input_type.public_type(), system.claim_type, *system.exchanges
    return [node for kind in types for node in _walk(kind.model_json_schema())]


def _walk(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield schema
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    named += schema.get("patternProperties", {}).values()
    for inner in (
        *named,
        *schema.get("anyOf", ()),
        *schema.get("oneOf", ()),
        *schema.get("prefixItems", ()),
        *map(schema.get, ("items", "additionalProperties", "propertyNames")),
    ):
        if isinstance(inner, dict):
            yield from _walk(inner)


def _is_dict(node: dict[str, Any]) -> bool:
    return node.get("type") == "object" and "properties" not in node


def _allowed_values(node: dict[str, Any]) -> list[Any]:
    return [node["const"]] if "const" in node else node.get("enum", [])
