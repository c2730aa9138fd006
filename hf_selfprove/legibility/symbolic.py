"""Formulas, which Math-Verify compares in a process that can be killed: `9^{9^{9^9}}` never ends.

Math-Verify is lenient by design. The checks here screen out the answers that it would wrongly find equal.
"""

import logging
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from loky import BrokenProcessPool, ProcessPoolExecutor

from hf_selfprove.legibility.quantities import Quantity, without_fonts

SECONDS = 5
_LONGEST = 1000  # characters
# Digits and signs alone are no formula: they may be a date or a range.
_FORMULA = re.compile(
    r"""
    [\\^=<>]                                     # a command, a power or a relation
    | [0-9] (?:[a-z]{1,3} | \ [xyz]) \b          # 2xy
    | \b[a-z]\ ?[-+*/!] | [-+*/]\ ?[a-z]\b       # x + 1
    | [0-9]°?\ ?(?:,|and\b) | ^[(\[].*,.*[)\]]$  # a list, a point or an interval
    """,
    re.VERBOSE,
)
_MISREAD = re.compile(
    r"""
    (?<![\\a-z]) (?<!\\begin\{) (?<!\\end\{) [a-z]{4}  # a word, as a product of letters
    | [0-9)]_                                          # 52_8, as 52
    | :                                                # 4:30, as 2:15
    | \.\. | dots | \.[0-9]*\\(?:overline|bar|dot)     # 0.333..., as 0.333
    | ' | \\approx                                     # f'(x), as f(x)
    | (?:[<>]|\\[lg]eq?\b) .* \b(?:and|or)\b           # between inequalities, either word as a comma
    | frac[0-9]{3}                                     # \frac123, as 1/23
    | (?<![_^]) [0-9]\ [0-9]                           # 2 3 and 2(3), as the mixed number 2 + 3
    | (?<![_^]) [0-9]\ ? (?:\\left)?\( (?:[0-9/{}\ ]|\\[dt]?frac)+ (?:\\right)?\)
    """,
    re.VERBOSE,
)
_UNIT = re.compile(r"(?:\\(?:text|mathrm|mbox)\{[^{}]*\}(?:\^\{?[23]\}?)?| [a-z]{4}[a-z ]*)$")


class Formula(NamedTuple):
    latex: str
    unit: str

    @classmethod
    def read(cls, text: str) -> "Formula | None":
        """None if `text` is no formula, or one that Math-Verify would misread."""
        if len(text) > _LONGEST:
            return None
        unit = ""
        if (ending := _UNIT.search(text)) and (one := Quantity.read(f"1 {ending[0]}")) and one.value == 1:
            text, unit = text[: ending.start()], one.unit
        text = re.sub(r"(?<![\\a-z])pi\b", r"\\pi ", text)
        text = re.sub(r"(?:(?<!\\)sqrt|√) ?(?:\(([^()]*)\)|([0-9.]+))", r"\\sqrt{\1\2}", text)
        plain = without_fonts(text).casefold()
        return cls(text, unit) if _FORMULA.search(plain) and not _MISREAD.search(plain) else None

    @classmethod
    def of(cls, number: Quantity) -> "Formula":
        return cls(rf"\frac{{{number.value.numerator}}}{{{number.value.denominator}}}", number.unit)

    def equals(self, truth: "Formula") -> bool | None:
        """None if their units or their kinds differ, or if they cannot be compared within `SECONDS`."""
        if self.unit and truth.unit and self.unit != truth.unit:
            return None
        return _compare_in_time(self.latex, truth.latex)


@lru_cache(maxsize=10_000)
def _compare_in_time(given: str, truth: str) -> bool | None:
    worker = _worker()
    try:
        return worker.submit(_compare, given, truth).result(timeout=SECONDS)
    except (TimeoutError, BrokenProcessPool):
        worker.shutdown(kill_workers=True)
        _worker.cache_clear()
        return None


@cache
def _worker() -> ProcessPoolExecutor:
    worker = ProcessPoolExecutor(max_workers=1)
    worker.submit(_compare, r"\sqrt{8}", "x+1").result()  # the imports must not count against the limit
    return worker


def _compare(given: str, truth: str) -> bool | None:
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy

    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own time limit is off
    # Not math-verify's `parse`, which falls back on any number that it finds in the text.
    options = {
        "normalization_config": NormalizationConfig(malformed_operators=True, nits=True, boxed="none"),
        "conversion_config": ConversionConfig(lowercase_symbols=False),
    }
    try:
        return _are_equal(latex2sympy(given, **options), latex2sympy(truth, **options))
    except Exception:  # the parser raises a bare one
        return None


def _are_equal(given: Any, truth: Any) -> bool | None:
    from math_verify import verify
    from sympy import Eq, FiniteSet

    if isinstance(given, Eq) != isinstance(truth, Eq):
        given, truth = _without_name(given), _without_name(truth)
    # Math-Verify would take 5 for `x + y = 5`, and the list `1, 2` for the point or the interval `(1, 2)`.
    if given.is_Matrix != truth.is_Matrix or any(isinstance(given, k) != isinstance(truth, k) for k in (Eq, FiniteSet)):
        return None
    if isinstance(truth, FiniteSet):
        return _are_equal_lists(given._unsorted_args, truth._unsorted_args)  # the items as written, with repeats
    # At the default precision, any two numbers below 1e-15 are equal.
    options = {"numeric_precision": 1000, "allow_set_relation_comp": True}
    return bool(verify(_exact(truth), _exact(given), timeout_seconds=None, raise_on_error=True, **options))


def _are_equal_lists(given: list[Any], truth: list[Any]) -> bool | None:
    """In any order. So `x = 1, y = 2` needs its names, which `x = 1, x = 2` does not."""
    names = [{item.lhs for item in items if hasattr(item, "lhs")} for items in (given, truth)]
    if names[0] != names[1] and max(map(len, names)) > 1:
        return None
    unmatched = list(given)
    for wanted in truth:
        if (found := next((item for item in unmatched if _are_equal(item, wanted)), None)) is None:
            return False
        unmatched.remove(found)
    return None if unmatched else True  # a list with extra items is no single answer


def _without_name(parsed: Any) -> Any:
    """The 5 of `x = 5` or of `f(x) = 5`."""
    from sympy import Eq, Symbol
    from sympy.core.function import AppliedUndef

    return parsed.rhs if isinstance(parsed, Eq) and isinstance(parsed.lhs, Symbol | AppliedUndef) else parsed


def _exact(parsed: Any) -> Any:
    """With its powers worked out and its decimals as fractions, so that Math-Verify rounds nothing."""
    from sympy import Float, Rational

    return parsed.xreplace({decimal: Rational(str(decimal)) for decimal in parsed.atoms(Float)}).doit()
