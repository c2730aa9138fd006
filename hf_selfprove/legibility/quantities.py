"""Numbers as people write them, with scale words and units, read exactly."""

import re
from fractions import Fraction
from typing import NamedTuple

_QUANTITY = re.compile(
    r"""
    (?P<sign>[-+]?) [$€£]? (?P<late_sign>-?)
    (?:
        (?:(?P<whole>[0-9]{1,300})\ )? (?P<numerator>[0-9]{1,300}) / (?P<denominator>[1-9][0-9]{0,299})
        | (?=\.?[0-9]) (?P<digits>[0-9]{1,3}(?:,[0-9]{3}){1,100}|[0-9]{0,300}) (?P<decimals>\.[0-9]{0,300})?
          (?: (?:e|\ ?(?:\\times|\\cdot|\*)\ ?10\^) \{? (?P<exponent>[-+]?[0-9]{1,3}) \}? )?
    )
    (?P<words> \ ?(?:%|°[cf]?|[$€£]|[ap]\.?m) | (?:\ [^\W\d][^\W\d]*(?:[-/'.][^\W\d]+)*(?:\^\{?[23]\}?)?){1,8} )?
    """,
    re.VERBOSE,
)
_FRACTION = re.compile(r"(?:(?<=[0-9]) ?)?\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}")
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# After a number these are no unit: they change its value, or hedge it.
_NO_UNIT = re.compile(
    r"""
    ^(?: pi|π|squared|cubed|factorial|[^\Wmgslh] )\b
    | \b(?: and|or|to|not|plus|minus|over|divided|root|sqrt|least|most|than|point|times\ (?!a\b|per\b|each\b)\w+
        | half|halves|(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|hundredth|thousandth)s?
        | one|two|three|four|five|six|seven|eight|nine|ten|dozen|hundred|thousand|\w+illion|lakh|crore|bn|mn )\b(?!-)
    """,
    re.VERBOSE,
)


class Quantity(NamedTuple):
    value: Fraction
    unit: str

    @classmethod
    def read(cls, text: str) -> "Quantity | None":
        """`text` is in lower case, with single spaces."""
        if not (match := _QUANTITY.fullmatch(_FRACTION.sub(r" \1/\2", text).strip().replace("- ", "-"))):
            return None
        if match["denominator"]:
            value = int(match["whole"] or 0) + Fraction(int(match["numerator"]), int(match["denominator"]))
        else:
            value = Fraction(f"0{match['digits'].replace(',', '')}{match['decimals'] or ''}e{match['exponent'] or 0}")
        words = (match["words"] or "").replace(".", "").replace("per cent", "%").replace("percent", "%").split()
        while words and words[0].removesuffix("s") in _SCALES:
            value *= _SCALES[words.pop(0).removesuffix("s")]
        if _NO_UNIT.search(" ".join(words)) or (match["sign"] and match["late_sign"]):
            return None
        is_negative = "-" in (match["sign"], match["late_sign"])
        return cls(-value if is_negative else value, " ".join(word.removesuffix("s") or word for word in words))

    def equals(self, other: "Quantity") -> bool | None:
        """None if the units differ, since 2 hours may well be 120 minutes. A bare number takes the other's unit."""
        units = {self.unit, other.unit}
        if units == {"%", ""}:
            percent, bare = (self, other) if self.unit else (other, self)
            return bare.value in (percent.value, percent.value / 100)
        if len(units - {""}) < 2:
            return self.value == other.value
        return False if units == {"am", "pm"} else None
