"""Finding the JSON message in a chat model's reply. Its syntax may be loose, but no value is changed or guessed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.values import parse_json

THINK, THOUGHT_ENDS = "<think>", "</think>"
REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
"""Where a chat message keeps its reasoning. Templates and servers differ."""

_MAX_SEARCHED = 200_000  # characters, from the end of a reply
_MAX_JSON5 = 20_000  # characters of an object that is not strict JSON, whose parser is slow
_TAG = re.compile(f"{THINK}|{THOUGHT_ENDS}")
_STRING = r""" "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? """
# A # in the place of a value is prose, as in "{n: # of items}".
_COMMENT = r"(?://|(?<!:)(?<!:\ )\#)[^\n]*+ | /\*(?:[^*]|\*(?!/))*+(?:\*/)?"
_TOKEN = re.compile(rf"(?P<name>{_STRING} | \w++)(?P<colon>\s*+:)? | (?P<comment>{_COMMENT}) | ``` | \S", re.VERBOSE)
# Prose may hold stray braces and quotes, so only a brace before a key opens an object.
_OPENING = re.compile(
    r"""\{\s*+(?:(?://|#)[^\n]{0,200}\n\s*+){0,20}+(?:"[^"\n]{0,200}"|'[^'\n]{0,200}'|\w{1,200})\s*+:"""
)
_BACKSLASH = re.compile(r"""(?P<escape>\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}))|\\""")
_ANSWER_TAGS = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_BOX = "\\boxed{"
_SPELLINGS = {"\N{MINUS SIGN}": "-", "True": "true", "False": "false", "None": "null"}


class _Object(NamedTuple):
    start: int
    text: str
    keys: set[str]
    is_closed: bool


def as_thought(reasoning: str) -> str:
    """A <think> block. Tags in the reasoning are dropped, since they would close it early."""
    return THINK + _TAG.sub(" ", reasoning) + THOUGHT_ENDS


def outside_thoughts(reply: str) -> str:
    """The content of a reply. What stands in a <think> block is a draft, whether or not the block is closed."""
    start, end = 0, None
    for tag in _tags(reply):
        if tag[0] == THOUGHT_ENDS:
            start, end = tag.end(), None
        elif end is None:
            end = tag.start()
    return reply[start:end]


def is_thinking(reply: str) -> bool:
    """Whether the reply ends inside a <think> block."""
    return [tag[0] for tag in _tags(reply)][-1:] == [THINK]


def _tags(reply: str) -> Iterator[re.Match[str]]:
    """The <think> and </think> tags, apart from those that a JSON object merely quotes in a string."""
    place = 0
    if _TAG.search(reply):
        for each in _objects(reply):
            if each.is_closed and _TAG.search(each.text) and _parsed(each.text) is not None:
                yield from _TAG.finditer(reply, place, each.start)
                place = each.start + len(each.text)
    yield from _TAG.finditer(reply, place)


def last_object(reply: str, fields: Iterable[str]) -> dict[str, Any]:
    """The last JSON object in the reply's content that has one of `fields`.

    An earlier object is a draft, and is not used even if the last is broken.
    """
    found = list(_objects(outside_thoughts(reply)[-_MAX_SEARCHED:]))
    wanted = {name.lower() for name in fields}
    if not found:
        raise Reject("the output holds no JSON object")
    last = next((each for each in reversed(found) if each.keys & wanted), found[-1])
    if not last.is_closed:
        raise Reject("the last JSON object in the output is cut off")
    if (data := _parsed(last.text)) is None:
        raise Reject("the last JSON object in the output is not valid")
    return data


def marked_answer(reply: str, fields: Iterable[str]) -> str | None:
    """What the last <answer> tags or the last \\boxed{} hold, unless a JSON object with one of `fields` comes later."""
    content = outside_thoughts(reply)[-_MAX_SEARCHED:]
    tagged = [(each.end(), each[1]) for each in _ANSWER_TAGS.finditer(content)]
    start = content.rfind(_BOX)
    boxed = [_braced(content, start + len(_BOX))] if start >= 0 else []
    end, answer = max([*tagged, *boxed], key=lambda found: found[0], default=(0, None))
    objects = (each for each in _objects(content) if each.keys & set(fields))
    if any(each.start + len(each.text) > end for each in objects):
        return None
    if (answer is None and end) or "<answer>" in content[end:].lower():
        raise Reject("the last answer in the output is cut off")
    return answer and (marked_answer(answer, fields) or answer.strip())


def _braced(text: str, start: int) -> tuple[int, str | None]:
    """Where the braces that open before `start` close, and what they hold. None if they do not close."""
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[start:]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return start + brace.end(), text[start : start + brace.start()]
    return len(text), None


def with_literal_backslashes(string: str) -> str:
    """A JSON string in which a backslash that begins no escape, as in LaTeX, stands for itself."""
    return _BACKSLASH.sub(lambda found: found["escape"] or r"\\", string)


def _parsed(text: str) -> dict[str, Any] | None:
    """`text` as strict JSON, or else as JSON5 with Python's constants and comments. None if it is neither."""
    with suppress(ValueError):
        return parse_json(text)
    with suppress(ValueError, ArithmeticError, RecursionError):
        if len(text) <= _MAX_JSON5:
            import json5

            text = _TOKEN.sub(_as_json5, text)
            return json5.loads(text, parse_float=Decimal, parse_constant=_refuse_constant, allow_duplicate_keys=False)
    return None


def _as_json5(token: re.Match[str]) -> str:
    if token["comment"]:
        return " "
    if token["name"] and "\\" in token[0]:
        return with_literal_backslashes(token[0])
    return _SPELLINGS.get(token[0], token[0])


def _objects(text: str) -> Iterator[_Object]:
    """The outermost JSON objects in `text`, closed or not, found in one pass."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth = lists = 0  # open braces, and open square brackets
        keys, end, previous = set(), len(text), ":"
        for token in _TOKEN.finditer(text, opening.start()):
            expects_value = previous[-1] in ":[" or (previous == "," and lists > 0)
            if token[0] == "```" or (token[0] == "{" and not expects_value):  # a draft was never closed
                end = token.start()
                break
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            lists += {"[": 1, "]": -1}.get(token[0], 0)
            if not depth:
                end = token.end()
                break
            if token["colon"] and depth == 1:
                keys.add(token["name"].strip("\"'").lower())
            previous = previous if token["comment"] else token[0]
        yield _Object(opening.start(), text[opening.start() : end], keys, not depth)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)
