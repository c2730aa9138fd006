"""Lists and records in messages, as people write them in a cell or an argument."""

import re
import reprlib
from typing import Any

from jiter import from_json

_ROUND = str.maketrans("(){}", "[][]")
_GAP = re.compile(r"(?<=[0-9\]])\s+(?=[-0-9\[])")
_LAST_COMMA = re.compile(r",\s*(?=\])")
_RATIO = re.compile(r"(?<![0-9])-?[0-9]++/[0-9]+")
_MAX_TEXT = 1_000_000


def parse_list(least: int, most: int, value: Any) -> Any:
    """A list's length is checked before any of its items is."""
    if isinstance(value, str):
        value = _from_text(value)
    elif hasattr(value, "tolist"):  # an array, or a tensor
        value = value.tolist()
    if not isinstance(value, list | tuple):
        raise ValueError("is empty" if value is None else f"is not a list: {reprlib.repr(value)}")
    if not least <= len(value) <= most:
        wanted = most if least == most else f"at most {most}" if len(value) > most else f"at least {least}"
        raise ValueError(f"must have {wanted} items: it has {len(value)}")
    return value


def parse_record(value: Any) -> Any:
    """A record that stands in a cell as text. Anything else is left for its type to judge."""
    if type(value) is str and value.lstrip().startswith("{") and (items := _items(value)):
        return items[0] if len(items) == 1 else value
    return value


def _from_text(text: str) -> Any:
    """JSON, Python's lists and tuples, NumPy's lists without commas, or bare numbers."""
    text = text.strip()
    if not text:
        raise ValueError("is empty")
    items = _items(text)
    if items is None:
        items = _items(_RATIO.sub(r'"\g<0>"', _LAST_COMMA.sub("", _GAP.sub(",", text.translate(_ROUND)))))
    if items is None:
        raise ValueError(f"is not a list in brackets, as JSON writes one: {reprlib.repr(text)}")
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def _items(text: str) -> list[Any] | None:
    if len(text) > _MAX_TEXT:
        raise ValueError(f"is longer than {_MAX_TEXT} characters")
    source = text if '"' in text else text.replace("'", '"')  # as Python prints strings
    try:
        return from_json(f"[{source}]".encode(), float_mode="decimal", catch_duplicate_keys=True)
    except ValueError:
        return None
