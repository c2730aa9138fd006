"""What each further attempt gains and costs, and how often the critic is right."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_selfprove.evaluation.intervals import wilson
from hf_selfprove.proving.attempts import Tries


class Try(NamedTuple):
    accepted: bool
    objection: bool | None
    """None if the critic was not asked."""
    read: int
    written: int


def tallied(tries: Tries) -> list[Try]:
    return [
        Try(
            dialogue.accepted,
            tries.objections[index] if index < len(tries.objections) else None,
            sum(each.tokens_read for each in dialogue.repetitions),
            sum(each.tokens_written for each in dialogue.repetitions),
        )
        for index, dialogue in enumerate(tries.dialogues)
    ]


def by_attempt(inputs: Sequence[list[Try]], size: float) -> dict[str, Any]:
    """The rates and the tokens an input, had it ended after each attempt. `size` is the effective sample size."""
    curve = []
    verified = standing = read = written = 0
    for index in range(max(map(len, inputs))):
        for tries in (tries for tries in inputs if index < len(tries)):
            latest = tries[index]
            verified += latest.accepted and not any(each.accepted for each in tries[:index])
            standing += latest.accepted - (index > 0 and tries[index - 1].accepted)
            read, written = read + latest.read, written + latest.written
        sums = {"verifiability": verified, "standing": standing, "tokens_read": read, "tokens_written": written}
        point = {name: total / len(inputs) for name, total in sums.items()}
        curve.append({"attempts": index + 1, **point, "interval": wilson(point["verifiability"], size)})
    judged = [each.objection != each.accepted for tries in inputs for each in tries if each.objection is not None]
    return {"by_attempt": curve, "critic_accuracy": sum(judged) / len(judged) if judged else None}
