"""Lists in messages: of limited length, and as people write them in a cell or an argument."""

import re
import reprlib
from typing import Any

from jiter import from_json
from pydantic import BeforeValidator

_ROUND = str.maketrans("(){}", "[][]")
_GAP = re.compile(r"(?<=[0-9\]])\s+(?=[-0-9\[])")
_LAST_COMMA = re.compile(r",\s*(?=\])")
_MAX_TEXT = 1_000_000


def listed(most: int, least: int = 0, *, optional: bool = False) -> BeforeValidator:
    """Annotates a list. Its length is checked before any item is. If `optional`, a blank cell is an empty list."""

    def parse(value: Any) -> Any:
        if optional and (value is None or (isinstance(value, str) and not value.strip())):
            return []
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

    return BeforeValidator(parse)


def _from_text(text: str) -> Any:
    """JSON, Python's tuples, NumPy's lists without commas, or bare numbers."""
    text = text.strip()
    if not text:
        raise ValueError("is empty")
    if len(text) > _MAX_TEXT:
        raise ValueError(f"is longer than {_MAX_TEXT} characters")
    source = _LAST_COMMA.sub("", _GAP.sub(",", text.translate(_ROUND)))
    try:
        items = from_json(f"[{source}]".encode(), float_mode="decimal")
    except ValueError:
        raise ValueError(f"is not a list of numbers in brackets: {reprlib.repr(text)}") from None
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items
