"""Numbers as people write them, with scale words and units, read exactly.

Math-Verify cannot do this for us. It rounds decimals, and drops what follows a number, so `7 million` equals 7.
"""

import re
from fractions import Fraction
from typing import NamedTuple

_TYPESETTING = {
    r"([_^]|\\overline)\{(\w+)\}": r"\1\2",
    r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}": r" \1 ",
    r"\\([$%])": r"\1",
    r"\^\{?\\circ\}?": "°",
}
_QUANTITY = re.compile(
    r"""
    (?:(?P<name>[a-z])\ ?=\ ?)?
    (?P<sign>[-+]?) \ ? (?P<currency>[$€£]?) (?P<late_sign>-?)
    (?:
        (?:(?P<whole>[0-9]{1,300})\ )? (?P<numerator>[0-9]{1,300}) / (?P<denominator>[1-9][0-9]{0,299})
        | (?=\.?[0-9]) (?P<digits>[1-9][0-9]{0,2}(?:,[0-9]{3}){1,100}|[0-9]{0,300}) (?P<decimals>\.[0-9]{0,300})?
          (?: (?:e|\ ?(?:\\times|\\cdot|\*)\ ?10\^) \{? (?P<exponent>[-+]?[0-9]{1,3}) \}? )?
    )
    (?P<words> \ ?(?:%|°[cf]?|[$€£]|[ap]\.?m\.?) | (?:\ \(?[^\W\d]+(?:[-/'.][^\W\d]+)*(?:\ ?\^[23])?\)?){1,8} )?
    """,
    re.VERBOSE,
)
_FRACTION = re.compile(r"(?:(?<=[0-9]) ?)?\\[dt]?frac ?(?:\{(-?[0-9]+)\}|([0-9]) ?)(?:\{([0-9]+)\}|([0-9]))(?![0-9.])")
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SYMBOLS = str.maketrans({"$": "dollar", "€": "euro", "£": "pound", "°": "degree ", "(": "", ")": "", ".": ""})
# After a number these are no unit: they are variables, or change its value, or hedge it.
_NO_UNIT = re.compile(
    r"""
    ^(?: pi|squared|cubed|factorial|[^\Wmgslh]|[abcxyz]{2,3} )\b
    | \b(?: and|or|to|not|wrong|maybe|least|most|than|plus|minus|negative|below|over|divided|point
        | root|sqrt|sin|cos|tan|log|ln|times\ (?!a\b|per\b|each\b)\w+
        | half|halves|(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|hundredth|thousandth)s?
        | one|two|three|four|five|six|seven|eight|nine|tens?|dozen|hundred|thousand|\w+illion|lakh|crore|grand|bn|mn
    )\b(?!-)
    """,
    re.VERBOSE,
)


def without_fonts(latex: str) -> str:
    """As plain text, to read a number or words from. A formula is compared as it was written."""
    for pattern, replacement in _TYPESETTING.items():
        latex = re.sub(pattern, replacement, latex)
    return " ".join(latex.split())


class Quantity(NamedTuple):
    value: Fraction
    unit: str
    name: str
    """The x of `x = 9`."""

    @classmethod
    def read(cls, text: str) -> "Quantity | None":
        """None unless all of `text` is one number."""
        text = _FRACTION.sub(r" \1\2/\3\4", without_fonts(text).casefold())
        if not (match := _QUANTITY.fullmatch(" ".join(text.split()))):
            return None
        if match["denominator"]:
            value = int(match["whole"] or 0) + Fraction(int(match["numerator"]), int(match["denominator"]))
        else:
            value = Fraction(f"0{match['digits'].replace(',', '')}{match['decimals'] or ''}e{match['exponent'] or 0}")
        words = re.sub("per ?cent", "%", match["words"] or "").translate(_SYMBOLS).replace(" ^", "^").split()
        while words and words[0].removesuffix("s") in _SCALES:
            value *= _SCALES[words.pop(0).removesuffix("s")]
        if _NO_UNIT.search(" ".join(words)) or (match["sign"] and match["late_sign"]):
            return None
        is_negative = "-" in (match["sign"], match["late_sign"])
        unit = match["currency"].translate(_SYMBOLS) or " ".join(word.removesuffix("s") or word for word in words)
        return cls(-value if is_negative else value, unit, match["name"] or "")

    def equals(self, other: "Quantity") -> bool | None:
        """None if the units differ, since 2 hours may well be 120 minutes. A bare number takes the other's unit."""
        if self.name and other.name and self.name != other.name:
            return False
        units = {self.unit, other.unit}
        if units == {"%", ""}:
            percent, bare = (self, other) if self.unit else (other, self)
            return bare.value in (percent.value, percent.value / 100)
        if len(units - {""}) < 2:
            return self.value == other.value
        return False if units == {"am", "pm"} else None
