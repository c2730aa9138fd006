"""Finding the JSON message in a chat model's reply. Its syntax may be loose, but no value is changed or guessed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

from jiter import from_json

from hf_selfprove.encoding.codec import outside_thoughts
from hf_selfprove.proofs.messages import Reject

_TAIL = 200_000  # characters of a reply that are searched
_LOOSE = 20_000  # characters of an object that is not strict JSON, whose parser is slow
_STRING = r""" "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? """
_COMMENT = r"//[^\n]*+ | /\*(?:[^*]|\*(?!/))*+(?:\*/)?"
_TOKEN = re.compile(rf"(?P<name>{_STRING} | \w++)(?P<colon>\s*+:)? | (?P<comment>{_COMMENT}) | ``` | \S", re.VERBOSE)
# Prose may hold stray braces and quotes, so only a brace before a key opens an object.
_OPENING = re.compile(r"""\{\s*+(?://[^\n]{0,200}\n\s*+)?(?:"[^"\n]{0,200}"|'[^'\n]{0,200}'|\w{1,200})\s*+:""")
_SPELLINGS = {"\N{MINUS SIGN}": "-", "True": "true", "False": "false", "None": "null"}


class _Object(NamedTuple):
    text: str
    keys: set[str]
    is_closed: bool


def last_object(reply: str, fields: Iterable[str]) -> dict[str, Any]:
    """The last that has one of `fields`. An earlier one is a draft, and is not used even if the last is broken."""
    found, wanted = list(_objects(outside_thoughts(reply)[-_TAIL:])), {name.lower() for name in fields}
    if not found:
        raise Reject("the output holds no JSON object")
    text, _, is_closed = next((each for each in reversed(found) if each.keys & wanted), found[-1])
    if not is_closed:
        raise Reject("the last JSON object in the output is cut off")
    with suppress(ValueError):
        return from_json(text.encode(), float_mode="decimal", catch_duplicate_keys=True)
    with suppress(ValueError, ArithmeticError, RecursionError):
        if len(text) <= _LOOSE:
            import json5

            text = _TOKEN.sub(lambda token: _SPELLINGS.get(token[0], token[0]), text)
            return json5.loads(text, parse_float=Decimal, parse_constant=_no_number, allow_duplicate_keys=False)
    raise Reject("the last JSON object in the output is not valid")


def _objects(text: str) -> Iterator[_Object]:
    """The outermost ones, in one pass."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, keys, end, previous = 0, set(), len(text), ":"
        for token in _TOKEN.finditer(text, opening.start()):
            if token[0] == "```" or (token[0] == "{" and previous[-1] not in ":[,"):  # a draft was never closed
                end = token.start()
                break
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth:
                end = token.end()
                break
            if token["colon"] and depth == 1:
                keys.add(token["name"].strip("\"'").lower())
            previous = previous if token["comment"] else token[0]
        yield _Object(text[opening.start() : end], keys, not depth)


def _no_number(name: str) -> NoReturn:
    raise ValueError(name)
