"""Exact numbers, lists and dicts from whatever a caller, a file or a model supplies.

Nothing passes through a float, unless its field is declared as one.
Each parser raises a `ValueError` whose text follows the name of a field: "a is not an integer".
"""

import ast
import json
import math
import re
import reprlib
from collections.abc import Mapping
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from numbers import Integral
from typing import Any

from jiter import from_json

MAX_DIGITS = 1000
_HIGHEST = 10**MAX_DIGITS
_LOWEST = -_HIGHEST
_TOO_LONG = f"has more than {MAX_DIGITS} digits"
_FLOAT_DIGITS = 15  # significant digits that a float always holds exactly
MAX_TEXT = 1_000_000

# Digits, perhaps in groups of three; then perhaps a decimal mark that is not the group mark; then perhaps an exponent.
_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?=[.,]?[0-9])"
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<mark>[,.' \u2019\u00a0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))(?:\.|(?<=[0-9]),)(?P<part>[0-9]*))?(?P<power>[eE][+-]?[0-9]{1,3})?"
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_FLOAT = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]{1,4})?")
_RATIO = re.compile(r"([+-]?[0-9]+) */ *([0-9]+)")
_LONG_FLOAT = re.compile(r"\.[0-9]{15,}[eE]")
_TOKEN = re.compile(r"""(\s*+)("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s,:()\[\]{}'"]++|\S)""", re.DOTALL)
_AS_JSON = {"(": "[", ")": "]", "True": "true", "False": "false", "None": "null"}


class Cell(str):
    """Text from a place that has no types: a CSV, the command line, a text box, or a reply's tags.

    For a union such as `int | str`, it is read as JSON if it can be. Any other string is just that string.
    """

    KEY = "$cell"
    """An Arrow column has one type, so a dataset holds such a union as a record with this one key."""


class Rounded(str):
    """A large float from a file, as text with an exponent, which every type but `float` refuses."""

    number: float

    @classmethod
    def of(cls, text: str, number: float) -> "Rounded":
        rounded = cls(text)
        rounded.number = number
        return rounded


def as_cell(value: Any) -> str:
    """The `Cell` that a union with `str` reads as `value`. Text gets quotes only where it could be misread."""
    if isinstance(value, str) and value and value == value.strip():
        try:
            parse_json(value)
        except ValueError:
            return value
    return json.dumps(value, ensure_ascii=False)


def native(value: Any) -> Any:
    """Convert a tensor, an array or a NumPy scalar to Python's lists and numbers, without importing torch or NumPy."""
    return value.tolist() if hasattr(value, "tolist") else value


def parse_integer(value: object) -> int:
    if type(value) is int and _LOWEST < value < _HIGHEST:
        return value
    if type(value) is str and value.isascii() and value.removeprefix("-").isdigit() and len(value) <= MAX_DIGITS:
        return int(value)
    value = native(value)
    if isinstance(value, str | Decimal):
        # JSON's numbers arrive as `Decimal`, in which a point is never a thousands separator.
        number = _parse_number(str(value), ambiguous=".," if isinstance(value, str) else "")
        value = int(number) if number is not None and number == int(number) else str(value).strip()
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError("is empty" if value is None else f"is not an integer: {reprlib.repr(value)}")
    if not _LOWEST < int(value) < _HIGHEST:
        raise ValueError(_TOO_LONG)
    return int(value)


def parse_rational(value: object) -> Fraction:
    """Reads an integer, a ratio such as "3/4", or decimal text such as "0.1", which is exactly one tenth."""
    value = native(value)
    if isinstance(value, float):
        raise ValueError(f'is a float, which is not exact: {value!r}; give it as text, such as "{value}"')
    if isinstance(value, str) and (ratio := _RATIO.fullmatch(value.strip().replace("\N{MINUS SIGN}", "-"))):
        if not (denominator := parse_integer(ratio[2])):
            raise ValueError(f"has the denominator 0: {reprlib.repr(value)}")
        value = Fraction(parse_integer(ratio[1]), denominator)
    elif isinstance(value, str | Decimal) and (number := _parse_number(str(value), ambiguous=",")) is not None:
        value = Fraction(number)
    if isinstance(value, bool) or not isinstance(value, Fraction | int):
        raise ValueError("is empty" if value is None else f"is not a number or a fraction: {reprlib.repr(value)}")
    return Fraction(parse_integer(value.numerator), parse_integer(value.denominator))


def parse_decimal(value: object) -> Decimal:
    """The result has no trailing zeros, so that 7.50 and 7.5 give the same message."""
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < MAX_DIGITS:
        value = format(value, "f")  # Decimal arithmetic can give 2E+2, which is exact despite its exponent
    number = parse_rational(value)
    try:
        return Context(prec=MAX_DIGITS, traps=[Inexact]).divide(number.numerator, number.denominator)
    except Inexact:
        raise ValueError(f"is not a decimal number: {reprlib.repr(str(number))}") from None


def parse_float(value: object) -> float:
    """Decimal digits are rounded to the nearest float. An integer is never rounded, and a `Fraction` is refused."""
    value = value.number if isinstance(value, Rounded) else native(value)
    if isinstance(value, str):
        text = value.strip()
        if text.lstrip("+-").isdecimal():
            value = parse_integer(text)
        elif (number := Decimal(text) if _FLOAT.fullmatch(text) else _parse_number(text, ambiguous=",")) is not None:
            value = number
    if isinstance(value, bool) or not isinstance(value, float | int | Decimal):
        raise ValueError("is empty" if value is None else f"is not a float: {reprlib.repr(value)}")
    if not (Decimal(value).is_finite() and math.isfinite(rounded := float(Decimal(value)))):
        raise ValueError("is not a finite number")
    if isinstance(value, int) and rounded != value:
        raise ValueError(f"is an integer that a float would round: {reprlib.repr(value)}")
    return rounded + 0.0  # -0.0 equals 0.0, so it has to give the same message


def unless_written_as_float(value: object) -> object:
    """For the `int` of `int | float`: 2.0 is left to the float, unless that would change one of its digits."""
    text = str(value).strip() if isinstance(value, str | Decimal) else ""
    if _FLOAT.fullmatch(text) and not text.lstrip("+-").isdigit() and Decimal(repr(float(text))) == Decimal(text):
        raise ValueError(f"is not an integer: {reprlib.repr(text)}")
    return value


def _parse_number(text: str, ambiguous: str) -> Decimal | None:
    """Read a number as people and spreadsheets write one, or return None.

    Text such as "1,234" is refused if its mark is in `ambiguous`, since that may separate thousands or decimals.
    """
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not text:
        raise ValueError("is empty")
    if len(text) > 2 * MAX_DIGITS:
        raise ValueError(_TOO_LONG)
    if (match := _AMBIGUOUS.fullmatch(text)) and match[1] in ambiguous:
        raise ValueError(f"could be thousands or a decimal fraction: {text!r}; write it without a separator")
    if not (match := _NUMBER.fullmatch(text)):
        return None
    whole, part, power = re.sub("[^0-9]", "", match["whole"]), match["part"] or "", match["power"] or "e0"
    number = Decimal(f"{match['sign']}{whole}.{part}{power}")
    # An exponent is safe only if every digit is spelled out, and the float that it came from could hold them all.
    if match["power"] and (int(power[1:]) > len(part) or number.adjusted() >= _FLOAT_DIGITS):
        raise ValueError(f"is in scientific notation and may have lost digits: {reprlib.repr(text)}; write every digit")
    return number


def parse_json(text: str) -> Any:
    """Parse JSON, with a `Decimal` for each number that has a point. A key that is given twice is an error."""
    value = from_json(text.encode(), catch_duplicate_keys=True, float_mode="decimal")
    return _with_exponents(value) if _LONG_FLOAT.search(text) else value


def _with_exponents(value: Any) -> Any:
    """Turn a number such as 1.2345678901234568e+16 back into text with its exponent, which a `Decimal` forgets.

    The exponent shows that it may have lost digits, so that `_parse_number` refuses it.
    """
    if isinstance(value, dict):
        return {key: _with_exponents(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_exponents, value))
    is_long = isinstance(value, Decimal) and value.as_tuple().exponent == 0
    return Rounded.of(f"{value:E}", float(value)) if is_long else value


def parse_list(min_length: int, max_length: int, value: Any) -> Any:
    """Text may hold JSON, Python's lists, tuples and sets, NumPy's lists without commas, or bare numbers."""
    if type(value) is not list:
        value = native(value)
    if isinstance(value, str):
        if not (items := _parse_items(value)):
            shown = f"is not a list in brackets, as JSON writes one: {reprlib.repr(value)}"
            raise ValueError(shown if value.strip() else "is empty")
        value = items[0] if len(items) == 1 and isinstance(items[0], list) else items
    if not isinstance(value, list | tuple):
        raise ValueError("is empty" if value is None else f"is not a list: {reprlib.repr(value)}")
    return _require_length(min_length, max_length, value)


def parse_dict(min_length: int, max_length: int, value: Any, keeps_none: bool) -> Any:
    """Arrow pads each row's dict with the keys of other rows, set to None. Unless `keeps_none`, those are dropped."""
    if not isinstance(value := parse_record(value), Mapping):
        shown = f"is not a dict in braces, as JSON writes one, with each key once: {reprlib.repr(value)}"
        raise ValueError("is empty" if is_blank(value) else shown)
    if not keeps_none:
        value = {key: item for key, item in value.items() if item is not None}
    return _require_length(min_length, max_length, value)


def parse_record(value: Any) -> Any:
    """Parse text in braces, as a CSV cell holds a dict. Any other value is returned as it is, to be validated later."""
    if isinstance(value, str) and value.lstrip().startswith("{") and len(items := _parse_items(value)) == 1:
        return items[0]
    return value


def is_blank(value: Any) -> bool:
    """NaN is how pandas and NumPy hold a missing number."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (type(value := native(value)) is float and value != value)


def _require_length(min_length: int, max_length: int, value: Any) -> Any:
    """Runs before the items are validated, so that a huge list is refused quickly."""
    if min_length <= len(value) <= max_length:
        return value
    wanted = f"at most {max_length}" if len(value) > max_length else f"at least {min_length}"
    raise ValueError(f"must have {max_length if min_length == max_length else wanted} items: it has {len(value)}")


def _parse_items(text: str) -> list[Any]:
    """The values that follow one another in `text`, or none if it cannot be read."""
    if len(text) > MAX_TEXT:
        raise ValueError(f"is longer than {MAX_TEXT} characters")
    for spelling in str, _as_json:
        try:
            return parse_json(f"[{spelling(text)}]")
        except (ValueError, SyntaxError):
            continue
    return []


def _as_json(text: str) -> str:
    """Rewrite Python's or NumPy's notation as JSON. It goes token by token, so that nothing within a string changes.

    `ast.literal_eval` on the whole would round decimals, refuse 3/4, and join NumPy's ['a' 'b'] into one string.
    """
    tokens = _TOKEN.findall(text.strip())
    has_keys = any(token == ":" for _, token in tokens)
    spelled = _AS_JSON if has_keys else _AS_JSON | {"{": "[", "}": "]"}  # without keys, braces hold a set
    parts: list[str] = []
    separators = set()  # True for items that a comma separates, and False for those that a space does
    for (space, token), (_, following) in zip(tokens, [*tokens[1:], ("", "")], strict=True):
        if token[0] in "'\"":
            token = json.dumps(ast.literal_eval(token))
        elif _RATIO.fullmatch(token) or (following == ":" and token.lstrip("-").isdigit()):
            token = f'"{token}"'
        token, last = spelled.get(token, token), parts[-1] if parts else "["
        if last == "," and token in "]}":  # a trailing comma
            parts.pop()
        elif space and last not in "[{,:" and token not in "]},:":  # items with only a space between them
            parts.append(",")
        if token not in "[]{},:" and parts[-1:] == [","]:
            separators.add(last == ",")
        parts.append(token)
    if len(separators) > 1:
        raise ValueError("in [1 200, 3 400], the spaces may part thousands")
    return " ".join(parts)
