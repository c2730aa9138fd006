"""Counting the verdicts on a training run's rollouts."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hf_selfprove.data.rows import RUN_OF_FAULTS
from hf_selfprove.encoding.codec import TRUNCATED
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import ABSTAINED

logger = logging.getLogger(__name__)

_FAULT = "no verdict"
_LOGGED_REASONS = 16


class Verdict(NamedTuple):
    """The outcome of a rollout, in a form that can be sent between processes."""

    kind: str | None
    """None if it was accepted. Otherwise the reason, without any value that it quotes."""
    fault: tuple[str, str] | None
    """If the verifier failed, the input and the cause."""
    was_judged: bool
    """Whether the verifier ran to its end. It does not run on a reply that cannot be parsed."""
    reward: float | None

    @classmethod
    def of(cls, dialogue: Dialogue) -> "Verdict":
        if dialogue.fault:
            return cls(_FAULT, (dialogue.input.model_dump_json(), str(dialogue.reason)), False, None)
        was_judged = dialogue.claim is not None and dialogue.reason != ABSTAINED
        return cls(dialogue.reason and dialogue.reason.partition(":")[0], None, was_judged, dialogue.reward)


class VerdictMonitor:
    """Logs the verdicts of a training run, and stops the run if the verifier does nothing but fail."""

    def __init__(self) -> None:
        self._reasons: list[str] = []
        self._failed_inputs: set[str] = set()  # since the verifier last gave a verdict
        self._has_warned = False

    def observe(self, verdicts: Sequence[Verdict], log_metric: Callable[[str, float], None] | None) -> None:
        """Takes one batch. `log_metric` is the function of that name that TRL passes to a reward function."""
        for verdict in verdicts:
            if verdict.was_judged:
                self._failed_inputs.clear()
            elif verdict.fault:
                self._note_fault(*verdict.fault)
        if log_metric and verdicts:
            for name, number in self._counts(verdicts).items():
                log_metric(name, number / len(verdicts))

    def _note_fault(self, failed_input: str, cause: str) -> None:
        self._failed_inputs.add(failed_input)
        if len(self._failed_inputs) >= RUN_OF_FAULTS:
            raise SelfProveError(
                f"The verifier failed on {len(self._failed_inputs)} inputs in a row, so training stopped. "
                f"The last: {cause}"
            )
        if not self._has_warned:
            logger.warning("A rollout has no reward, and is left out: %s", cause)
            self._has_warned = True

    def _counts(self, verdicts: Sequence[Verdict]) -> dict[str, int]:
        """TRL averages a metric over the batches that report it, so a reason once seen is reported even at zero."""
        kinds = Counter(verdict.kind for verdict in verdicts)
        new = [kind for kind, _ in kinds.most_common() if kind and kind != _FAULT and kind not in self._reasons]
        self._reasons = [*self._reasons, *new][:_LOGGED_REASONS]
        totals = {"acceptance": kinds[None], "faults": kinds[_FAULT], "truncated": kinds[TRUNCATED]}
        return totals | {f"rejected/{reason}": kinds[reason] for reason in self._reasons}
