"""Reads a message back from the tokens that end a model's turn. It completes and mends nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from math import inf
from typing import Any
from urllib.parse import unquote

from hf_selfprove.proofs.messages import Reject
from hf_selfprove.tracing.digits import Token
from hf_selfprove.tracing.values import CLAIM_STEP, KEYS, LENGTH, LETTERS, VALUES

_UNREADABLE = "the output does not end with a well-formed claim"
_SYMBOLS = {"True": True, "False": False, "None": None, "inf": inf, "-inf": -inf}


def read_message(tokens: Sequence[Token | None], widths: Mapping[str, int]) -> object:
    """`tokens` has None for a word that is not in the layout."""
    others = (i for i, token in enumerate(tokens) if not token or token.step.rstrip("0123456789") != CLAIM_STEP)
    tree: dict[Any, Any] = {}
    for path, value in _cells(filter(None, tokens[max(others, default=-1) + 1 :]), widths):
        node = tree
        for key in path[:-1]:
            if not isinstance(node := node.setdefault(key, {}), dict):
                raise Reject(_UNREADABLE)
        if path[-1] in node:
            raise Reject(_UNREADABLE)
        node[path[-1]] = value
    return _from_tree(tree)


def _cells(tokens: Iterable[Token], widths: Mapping[str, int]) -> Iterator[tuple[list[str], Any]]:
    """Each value of a message, with the keys that lead to it."""
    for (name, index), group in groupby(tokens, lambda token: (token.name, token.indices)):
        places, digits = zip(*((token.place, token.digit) for token in group), strict=True)
        if isinstance(digits[0], str) and len(digits) == 1:
            value: Any = _SYMBOLS.get(digits[0], unquote(digits[0][1:]))
        elif places == tuple(range(widths.get(name, 1))) and str not in map(type, digits):
            value = sum(digit * 10**place for place, digit in enumerate(digits))
        else:
            raise Reject(_UNREADABLE)
        for number in index:
            name = name.replace("[]", f".[{number}]", 1)
        yield name.replace(LENGTH, f".{LENGTH}").split("."), value


def _from_tree(node: Any) -> Any:
    """Turn nested dicts into records, lists, texts and dicts.

    A list has the keys "[0]", "[1]" and so on, and its length. A tuple has the keys "0", "1" and so on.
    """
    if not isinstance(node, dict):
        return node
    if node and all(key.isidentifier() for key in node):
        return {key: _from_tree(child) for key, child in node.items()}
    if node.keys() == {LETTERS}:
        letters = _from_tree(node[LETTERS])
        if not all(isinstance(letter, str) for letter in letters):
            raise Reject(_UNREADABLE)
        return "".join(letters)
    if KEYS in node and node.keys() <= {KEYS, VALUES}:
        keys = _from_tree(node[KEYS])
        values = _from_tree(node.get(VALUES, {}) | {LENGTH: len(keys)})
        if not all(isinstance(key, int | str) for key in keys) or len(set(keys)) < len(keys):
            raise Reject(_UNREADABLE)
        return dict(zip(keys, values, strict=True))
    if LENGTH in node:
        length, key_format = node.pop(LENGTH), "[{}]"
    else:
        length, key_format = len(node) or None, "{}"
    if length != len(node) or list(node) != [key_format.format(place) for place in range(len(node))]:
        raise Reject(_UNREADABLE)
    return list(map(_from_tree, node.values()))
