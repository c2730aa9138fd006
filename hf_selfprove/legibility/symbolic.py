"""Compares two LaTeX expressions with math-verify, in a process that can be killed: `9^{9^{9^9}}` never ends."""

import logging
from functools import cache, lru_cache

from loky import BrokenProcessPool, ProcessPoolExecutor

SECONDS = 5


@lru_cache(maxsize=10_000)
def are_equal(given: str, truth: str) -> bool | None:
    """None if one of them cannot be read, or not within `SECONDS`."""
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
    from latex2sympy2_extended import NormalizationConfig, latex2sympy
    from math_verify import verify

    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own time limit is off
    # Not math-verify's `parse`, which falls back on any number that it finds in the text.
    tidying = NormalizationConfig(basic_latex=True, malformed_operators=True, nits=True, boxed="none")
    try:
        gold, target = (latex2sympy(text, normalization_config=tidying) for text in (truth, given))
        return bool(verify(gold, target, float_rounding=12, timeout_seconds=None, raise_on_error=True))
    except Exception:  # the parser raises a bare one
        return None
