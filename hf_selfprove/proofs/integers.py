"""Exact integers from whatever a caller, a file or a model supplies. Nothing passes through a float."""

import re
import reprlib
from decimal import Decimal
from numbers import Integral

MAX_DIGITS = 1000
_LIMIT = 10**MAX_DIGITS
_LOWEST = -_LIMIT
_TOO_LONG = f"has more than {MAX_DIGITS} digits"
_PLAIN = re.compile(r"[+-]?[0-9]+")
_EXPONENT = re.compile(r"[+-]?[0-9.,]+[eE][+-]?[0-9]+")
_SCIENTIFIC = re.compile(r"(?P<sign>[+-]?)(?P<lead>[0-9])(?:[.,](?P<rest>[0-9]+))?[eE]\+?(?P<power>[0-9]{1,3})")
_FLOAT_DIGITS = 15
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# Digits, perhaps in groups of three, then perhaps a decimal mark (not the group mark) and zeros.
_FORMATTED = re.compile(
    r"(?P<whole>[+-]?(?:[0-9]+|[1-9][0-9]{0,2}(?P<mark>[,.' \u2019\u00a0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3})*))"
    r"(?:(?!(?P=mark))[.,]0*)?"
)


def parse_integer(value: object) -> int:
    """`value` as a Python integer, or a `ValueError` that says why it is not one."""
    if type(value) is int and _LOWEST < value < _LIMIT:
        return value
    if isinstance(value, str):
        if value.isascii() and value.removeprefix("-").isdigit() and len(value) <= MAX_DIGITS:
            return int(value)
        value = _from_text(value)
    elif isinstance(value, Decimal):
        # A JSON number: its point is always a decimal point, so "1.000" is not ambiguous.
        value = _from_text(re.sub(r"\.0+$", "", str(value)), decimal_point=True)
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ValueError("is empty" if value is None else f"is not an integer: {reprlib.repr(value)}")
        value = int(value)
    if not _LOWEST < value < _LIMIT:
        raise ValueError(_TOO_LONG)
    return value


def _from_text(text: str, decimal_point: bool = False) -> int:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not text:
        raise ValueError("is empty")
    if len(text) > 2 * MAX_DIGITS:
        raise ValueError(_TOO_LONG)
    if _PLAIN.fullmatch(text):
        return int(text)
    shown = reprlib.repr(text)
    if match := _SCIENTIFIC.fullmatch(text):
        digits, places = match["lead"] + (match["rest"] or ""), int(match["power"]) + 1
        # Safe only if it spells out every digit, and the float that it came from could hold them all.
        if places <= min(len(digits), _FLOAT_DIGITS) and not digits[places:].strip("0"):
            return int(match["sign"] + digits[:places])
    if _EXPONENT.fullmatch(text):
        raise ValueError(f"is in scientific notation and may have lost digits: {shown}; write every digit")
    if not decimal_point:
        if _AMBIGUOUS.fullmatch(text):
            raise ValueError(f"could be thousands or a decimal fraction: {shown}; write it without a separator")
        if match := _FORMATTED.fullmatch(text):
            return int(re.sub(r"[^0-9-]", "", match["whole"]))
    raise ValueError(f"is not an integer: {shown}")
