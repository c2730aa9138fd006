"""Detects from an evaluation or an audit that a verifier accepts wrong answers."""

import logging
import math
from typing import Any

from pydantic_core import to_json

from hf_selfprove.proofs.faults import SystemFault, shortened
from hf_selfprove.proofs.system import ProofSystem

logger = logging.getLogger(__name__)

_FALSE_ALARM = 1e-6  # a randomized verifier is called unsound only if luck is less likely than this


class Unsound(SystemFault):
    """The verifier accepts answers that the system's own solver calls wrong."""

    result: dict[str, Any]
    """The evaluation or the audit that showed it, so that the work is not lost."""


def require_sound(result: dict[str, Any]) -> None:
    """Raise `Unsound` if the result of an evaluation or an audit shows that the verifier is unsound."""
    if result["unsound"]:
        error = Unsound(result["unsound"])
        error.result = result
        raise error


def warn_if_unsound(varied: dict[str, Any]) -> None:
    """A varied input that no one asked for may have a tie that draws never have, so it is no cause for an error."""
    if varied["unsound"]:
        logger.warning("On varied inputs only: %s Or have `admit` refuse such an input.", varied["unsound"])


def unsoundness(system: ProofSystem, accepted: int, offered: int, x: str, answer: Any) -> str | None:
    """An error message if the verifier accepted more of the `offered` wrong answers than its soundness error explains.

    `answer` is one that it accepted, on the input whose JSON is `x`.
    """
    error = system.soundness_error
    if _chance_of_at_least(accepted, offered, error) >= _FALSE_ALARM:
        return None
    reference = "`is_right`" if system.defines("is_right") else "`solve`"
    beyond = f", more than its soundness error of {error:g} explains" if error else ""
    many = "" if system.defines("is_right") else " If an input can have several right answers, set many_answers = True."
    return (
        f"The verifier of {system.name!r} is unsound: it accepted {accepted:,} answer(s) that {reference} calls "
        f"wrong{beyond}. One is {shortened(to_json(answer).decode())}, on the input {shortened(x)}. "
        f"Mend the verifier, or {reference} if that answer is right.{many}"
    )


def _chance_of_at_least(hits: int, trials: int, chance: float) -> float:
    """Chernoff's upper bound on the chance of `hits` or more, if each trial hits with at most `chance`."""
    share = hits / trials
    if share <= chance:
        return 1.0
    if not chance:
        return 0.0
    exponent = hits * math.log(chance / share)
    if hits < trials:
        exponent += (trials - hits) * math.log((1 - chance) / (1 - share))
    return math.exp(exponent)
