"""The annotation that serves any system in the scratch encoding: its messages, spelled out, with no scratchpad.

docs/annotations.md has an example.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote, unquote

from pydantic import Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.messages import Claim, Message, Reject
from hf_selfprove.proofs.system import ProofSystem

_CONSTANTS = {"null": None, "true": True, "false": False}
_CLOSERS = {"]": "[", "}": "{", "»": "«"}
_NUMBER = re.compile(r"-?[0-9]+([/.][0-9]+)?")
_CANONICAL = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.([0-9]+))?")
_UNREADABLE = "the output is not a well-formed message"
_MAX_DEPTH = 64


class Fields(Annotation):
    digits: int = Field(1, ge=1, le=3)
    """Of a number in one word. A longer one takes several words, all but the last ending in `_`."""
    limit: int = Field(512, ge=1, le=100_000)
    """The most words in an input, and in a turn."""
    repeats_input: bool = True
    """Whether a retry in context reads the input again after each critique. Without that it costs few tokens more."""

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
        nodes = _nodes(self.system.__class__)
        texts = [node for node in nodes if node.get("type") == "string" or _is_dict(node)]
        letters = ["«", "»", *map(_letter, range(256))] if not all(map(_options, texts)) else []
        marks = [*"[]{}/?", *self._marks]
        return [*marks, *_CONSTANTS, *numbers, *sorted(self._keys), *map(_symbol, self._symbols), *letters]

    def prompt(self, x: Message) -> Words:
        words = [*self._record(x.model_dump()), "?"]
        if len(words) > self.limit:
            raise Reject(f"the input is too large for this model, which reads up to {self.limit} words")
        return words

    def restate(self, x: Message) -> Words:
        return self.prompt(x) if self.repeats_input else ["?"]

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        return [*self._record(message.model_dump()), "?"]

    def write(self, x: Message, messages: Sequence[Message]) -> list[Words]:
        data = messages[-1].model_dump()
        if isinstance(messages[-1], Claim):  # the proof first, since it is what leads to the answer
            data = {key: data[key] for key in ("proof", "answer") if key == "answer" or data[key] is not None}
        return [list(self._record(data))]

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        stack: list[tuple[str, list[Any]]] = [("{", [])]
        number = ""
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word in _CLOSERS.values() and not number and len(stack) < _MAX_DEPTH:
                stack.append((word, []))
            elif len(stack) > 1 and _CLOSERS.get(word) == stack[-1][0] and not number:
                value = _closed(*stack.pop())
                stack[-1][1].append(value)
            elif stack[-1][0] == "«":
                stack[-1][1].append(word)
            elif word == ":" and not number and stack[-1][1] and type(stack[-1][1][-1]) in (str, int):
                stack[-1][1][-1] = _Key(stack[-1][1][-1])
            elif (word.endswith("_") and word[0] != "=") or not {"/", "."}.isdisjoint((word, following)):
                number += word.removesuffix("_")
            else:
                stack[-1][1].append(_atom(number + word))
                number = ""
        if len(stack) > 1 or number:
            raise Reject(_UNREADABLE)
        return _closed(*stack[0])

    @cached_property
    def _symbols(self) -> list[str]:
        return symbols_of(type(self.system))

    @cached_property
    def _keys(self) -> set[str]:
        return {f"{name}:" for node in _nodes(self.system.__class__) for name in node.get("properties", ())}

    @cached_property
    def _marks(self) -> list[str]:
        """Only a system with decimals has a point, and only one with dicts a colon: a saved vocabulary is fixed."""
        nodes = _nodes(self.system.__class__)
        is_needed = {".": any("number" in node.get("type", ()) for node in nodes), ":": any(map(_is_dict, nodes))}
        return [mark for mark in is_needed if is_needed[mark]]

    def _record(self, data: dict[str, Any]) -> Iterator[str]:
        for key, value in data.items():
            if ":" not in self._marks or f"{key}:" in self._keys:
                yield f"{key}:"
            else:  # a dict's key is spelled as any value is
                yield from self._number(key) if re.fullmatch("0|-?[1-9][0-9]*", key) else self._words(key)
                yield ":"
            yield from self._words(value)

    def _words(self, value: Any) -> Sequence[str]:
        if type(value) is int:
            return self._number(str(value))
        if isinstance(value, list):
            return ["[", *[word for item in value for word in self._words(item)], "]"]
        if isinstance(value, dict):
            return ["{", *self._record(value), "}"]
        if not isinstance(value, str):
            return [next(word for word, constant in _CONSTANTS.items() if constant is value)]
        if value in self._symbols:
            return [_symbol(value)]
        if "/" in value and _NUMBER.fullmatch(value):  # a fraction; text that looks like one reads back the same
            above, below = value.split("/")
            return [*self._number(above), "/", *self._number(below)]
        if "." in value and "." in self._marks and (decimal := _CANONICAL.fullmatch(value)):
            *places, last = list(decimal[2])
            return [*self._number(decimal[1]), ".", *(f"{digit}_" for digit in places), last]
        return ["«", *map(_letter, value.encode()), "»"]

    def _number(self, text: str) -> Words:
        digits = text.removeprefix("-")
        if len(digits) <= self.digits:
            return [text]
        first = len(text) - (len(digits) - 1) // self.digits * self.digits
        chunks = [text[:first], *(text[start : start + self.digits] for start in range(first, len(text), self.digits))]
        return [*(f"{chunk}_" for chunk in chunks[:-1]), chunks[-1]]


class _Key(str):
    """A field's name, as against a string value."""


def _symbol(text: str) -> str:
    return f"={quote(text, safe='')}"


def _letter(byte: int) -> str:
    return f"'{quote(bytes([byte]), safe='')}"


def _atom(word: str) -> Any:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if _NUMBER.fullmatch(word):
        return word if not word.lstrip("-").isdigit() or len(word) > 100 else int(word)  # left to the field's parser
    if word[0] == "=":
        return unquote(word[1:])
    if word[-1] == ":" and word != ":":
        return _Key(word[:-1])
    raise Reject(_UNREADABLE)


def _closed(opener: str, items: list[Any]) -> Any:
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
    return sorted({option for node in _nodes(system) for option in _options(node) if isinstance(option, str)})


@cache
def _nodes(system: type[ProofSystem]) -> list[dict[str, Any]]:
    types = system.input_type, system.claim_type, *system.exchanges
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


def _options(node: dict[str, Any]) -> list[Any]:
    return [node["const"]] if "const" in node else node.get("enum", [])
