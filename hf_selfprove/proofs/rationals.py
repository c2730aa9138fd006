"""Exact fractions from whatever a caller, a file or a model supplies. Nothing passes through a float."""

import re
import reprlib
from decimal import Decimal
from fractions import Fraction

from hf_selfprove.proofs.integers import MAX_DIGITS, parse_integer

_RATIO = re.compile(r"([+-]?[0-9]+) */ *([0-9]+)")
# Three digits after a comma may be thousands, which is for `parse_integer` to say.
_DECIMAL = re.compile(
    r"[+-]?([0-9]*\.[0-9]+([eE]-[0-9]{1,3})?|[0-9]+[eE]-[0-9]{1,3}|[0-9]+,(?![0-9]{3}$)[0-9]+|0,[0-9]+)"
)
_GROUPED = re.compile(
    r"([+-]?[1-9][0-9]{0,2}(?P<mark>[,.' \u00a0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3})*)(?!(?P=mark))[.,]([0-9]+)"
)
_SCIENTIFIC = re.compile(r"[+-]?[0-9][.,]([0-9]+)[eE]\+?([0-9]{1,3})")


def parse_rational(value: object) -> Fraction:
    """`value` as a `Fraction`, or a `ValueError` that says why it is not one. 0.1 in text is one tenth."""
    if isinstance(value, float):
        raise ValueError(f'is a float, which is not exact: {value!r}; give text such as "1/3", or a Fraction')
    if isinstance(value, str | Decimal):
        text = str(value).strip().replace("\N{MINUS SIGN}", "-")
        if len(text) > 2 * MAX_DIGITS + 2:
            raise ValueError(f"has more than {MAX_DIGITS} digits")
        if ratio := _RATIO.fullmatch(text):
            if not int(ratio[2]):
                raise ValueError(f"has the denominator 0: {reprlib.repr(text)}")
            value = Fraction(int(ratio[1]), int(ratio[2]))
        elif grouped := _GROUPED.fullmatch(text):
            value = Fraction(f"{grouped[1].replace(grouped['mark'], '')}.{grouped[3]}")
        elif _DECIMAL.fullmatch(text) or _reaches_past_the_point(text):
            value = Fraction(text.replace(",", "."))
    if isinstance(value, Fraction):
        return Fraction(parse_integer(value.numerator), parse_integer(value.denominator))
    try:
        return Fraction(parse_integer(value))
    except ValueError as error:
        raise ValueError(str(error).replace("is not an integer", "is not a number or a fraction")) from None


def _reaches_past_the_point(text: str) -> bool:
    """2.85E+01 does. 2.85E+03 may have lost digits, which is for `parse_integer` to say."""
    match = _SCIENTIFIC.fullmatch(text)
    return bool(match and len(match[1]) > int(match[2]))
