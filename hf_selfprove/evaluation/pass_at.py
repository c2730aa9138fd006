"""pass@k: the chance that the verifier accepts at least one of k independent replies to an input."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import itemgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.intervals import bounded_mean
from hf_selfprove.evaluation.metrics import Measurement, decoding_of, held_out_rows, judge, soundness_of
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.attempts import Retries
from hf_selfprove.proving.prover import WritingProver
from hf_selfprove.proving.sharing import attempt_share, gathered

if TYPE_CHECKING:
    from accelerate import PartialState

_TEMPERATURE = 1.0  # in place of greedy decoding, which would give the same reply k times
_MAX_GENERATIONS = 10_000


def pass_at_k(replies: int, accepted: int, k: int) -> float:
    """The unbiased estimator of Chen et al. (2021): the share of the sets of k replies that hold an accepted one."""
    return 1 - math.comb(replies - accepted, k) / math.comb(replies, k)


class PassAt(NamedTuple):
    """The values of k to report, and how many replies to sample for each input."""

    ks: list[int]
    num_generations: int

    @classmethod
    def of(cls, pass_at: int | Iterable[int] | None, num_generations: int | None) -> Self | None:
        """Checks the arguments of `evaluate`."""
        if pass_at is None:
            if num_generations:
                raise SelfProveError("`num_generations=` is for pass@k. Give `pass_at=`, or leave it out.")
            return None
        ks = list(pass_at) if isinstance(pass_at, Iterable) else [pass_at]
        if not ks or any(type(k) is not int or k < 1 for k in ks):
            raise SelfProveError(f"`pass_at=` is {pass_at!r}. Make it a list of whole numbers, each 1 or more.")
        replies = num_generations or max(ks)
        if replies < max(ks):
            raise SelfProveError(f"pass@{max(ks)} needs as many replies. Make `num_generations=` at least {max(ks)}.")
        if replies > _MAX_GENERATIONS:
            raise SelfProveError(f"Make `pass_at=` and `num_generations=` at most {_MAX_GENERATIONS:,}.")
        return cls(sorted(set(ks)), replies)

    def add_to(
        self,
        measured: Measurement,
        prover: WritingProver,
        inputs: Sequence[Message],
        state: "PartialState | None",
        seed: int,
        solved_examples: bool,
    ) -> Measurement:
        """Sample the replies, each as a first attempt, and add pass@k to what was `measured` on the same inputs.

        A reply with a fault is one that failed, and so is every reply to a malformed row.
        """
        system, replies, retries = prover.system, self.num_generations, Retries(examples=solved_examples)
        prover = replace(prover, temperature=prover.temperature or _TEMPERATURE)  # type: ignore[type-var]
        repeated = [x for x in inputs for _ in range(replies)]
        attempts = attempt_share(system, prover, repeated, f"pass/{seed}", retries, state, "Sampling")
        numbered = gathered([(index, judge(system, tries.best)) for index, tries in attempts], state)
        outcomes = [outcome for _, outcome in sorted(numbered, key=itemgetter(0))]
        accepted = Counter(index // replies for index, outcome in enumerate(outcomes) if outcome.verifiability)
        rows = range(len(measured.outcomes))
        measured = measured._replace(
            pass_at={k: [pass_at_k(replies, accepted[row], k) for row in rows] for k in self.ks}
        )

        result, soundness = measured.result, soundness_of(system, outcomes)
        result["unsound"] = result["unsound"] or soundness["unsound"]
        result["pass_at"] = _figures(system, measured, rows)
        if result["held_out"]:
            result["held_out"]["pass_at"] = _figures(system, measured, held_out_rows(measured.outcomes))
        result["sampling"] = {
            "num_generations": replies,
            "temperature": decoding_of(prover, retries)["temperature"],
            "faults": dict(Counter(outcome.fault for outcome in outcomes if outcome.fault)),
            "wrong_answers_verified": soundness["wrong_answers_verified"],
        }
        return measured


def _figures(system: ProofSystem, measured: Measurement, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
    inputs, figures = [measured.outcomes[row].canonical for row in rows], {}
    for k, estimates in measured.pass_at.items():
        values = [estimates[row] for row in rows]
        interval = bounded_mean(values, inputs, (0.0, 1.0))
        figures[k] = {"value": fmean(values), "interval": interval, "soundness_error": system.stated_error(k)}
    return figures
