"""Running a prover against the verifier on a set of inputs, and counting."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.attempts import Try, by_attempt, tallied
from hf_selfprove.evaluation.intervals import effective_size, wilson
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.attempts import Retries
from hf_selfprove.proving.records import WritingProver
from hf_selfprove.proving.sharing import attempt_share, gathered

if TYPE_CHECKING:
    from accelerate import PartialState

RATES = ("verifiability", "correctness", "agreement")
_EXAMPLES, _EXAMPLE_LENGTH = 2, 3000


class Outcome(NamedTuple):
    canonical: str
    verifiability: bool
    correctness: bool | None
    agreement: bool | None
    truth: str | None
    reason: str | None
    strata: dict[str, str]


def evaluate(
    prover: WritingProver,
    inputs: Sequence[Message],
    state: "PartialState | None",
    seed: int = 0,
    progress: bool = False,
    retries: Retries | None = None,
) -> dict[str, Any]:
    """By default one attempt an input. The processes of `state` share the work, and each gets the whole result.

    An input on which the prover could not be asked has no verdict, so it is in no rate. One that was rejected
    before such a fault counts as rejected.
    """
    system, retries = prover.system, retries or Retries()
    outcomes = []
    tallies: list[list[Try]] = []
    faults: Counter[str | None] = Counter()
    shown: list[tuple[int, Dialogue]] = []
    label = "Evaluating" if progress else None
    for index, tries in attempt_share(system, prover, inputs, f"eval/{seed}", retries, state, label):
        faults.update([tries.best.reason] * tries.best.fault)
        if (judged := tries.judged).dialogues:
            tallies.append(tallied(judged))
            outcomes.append(judge(system, judged.best))
            shown = _first_few([*shown, (index, judged.best)])
    outcomes, tallies, shown = gathered(outcomes, state), gathered(tallies, state), _first_few(gathered(shown, state))
    if not outcomes:
        raise SelfProveError(f"Nothing was measured. Every input had {faults.most_common(1)[0][0]}.")
    return summarise(outcomes) | {
        **retries.model_dump(include=Retries.model_fields.keys() - {"examples"}),
        "solved_examples": retries.examples,
        **by_attempt(tallies, effective_size(outcome.canonical for outcome in outcomes)),
        "faults": dict(faults),
        "decoding": "sampled" if prover.temperature else "greedy" if retries.attempts == 1 else "greedy, then sampled",
        "temperature": prover.temperature,
        "seed": seed,
        "rounds": system.rounds,
        "repetitions": system.runs,
        "soundness_error": min(1.0, retries.attempts * system.soundness_error),
        "processes": state.num_processes if state else 1,
        "examples": [_example(prover, dialogue) for _, dialogue in shown],
    }


def _first_few(numbered: list[tuple[int, Dialogue]]) -> list[tuple[int, Dialogue]]:
    """The first accepted and the first rejected dialogues on distinct inputs, whichever process ran them."""
    kept: dict[bool, dict[str, tuple[int, Dialogue]]] = {True: {}, False: {}}
    for index, dialogue in sorted(numbered, key=itemgetter(0)):
        if len(kept[dialogue.accepted]) < _EXAMPLES:
            kept[dialogue.accepted].setdefault(repr(dialogue.input), (index, dialogue))
    return [*kept[True].values(), *kept[False].values()]


def _example(prover: WritingProver, dialogue: Dialogue) -> dict[str, Any]:
    text = prover.transcript(dialogue.deciding)
    return {"input": dialogue.input.model_dump(), "reason": dialogue.reason, "transcript": text[:_EXAMPLE_LENGTH]}


def judge(system: ProofSystem, dialogue: Dialogue) -> Outcome:
    x, claim = dialogue.input, dialogue.claim
    truth = None if system.many_answers else system.solve(x.private_copy())
    if claim is not None and claim.answer is not None:
        right = system.rightness(x, claim)
    else:
        right = False if truth is not None or system.defines("is_right") else None
    return Outcome(
        canonical=system.canonical(x),
        verifiability=dialogue.accepted,
        correctness=right,
        agreement=_agrees(system, dialogue) if system.defines("prove") else None,
        truth=None if truth is None else repr(truth),
        reason=dialogue.reason,
        strata=dict(system.strata(x)),
    )


def _agrees(system: ProofSystem, dialogue: Dialogue) -> bool:
    """Whether every message, in every repetition, is the honest prover's."""
    honest = HonestProver(system)
    return all(each.messages[::2] == honest.replies(each) for each in dialogue.repetitions)


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    groups: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        for name, label in outcome.strata.items():
            groups[name][label].append(outcome)
    truths = Counter(outcome.truth for outcome in outcomes)
    reasons = Counter(outcome.reason for outcome in outcomes if outcome.reason)
    return _rates(outcomes) | {
        "constant_answer_correctness": None if None in truths else max(truths.values()) / len(outcomes),
        "reasons": dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0]))),
        "breakdown": {
            name: {label: _rates(members[label]) for label in sorted(members, key=natural_order)}
            for name, members in groups.items()
        },
    }


def _rates(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    inputs = [outcome.canonical for outcome in outcomes]
    rates = {}
    for name in RATES:
        values = [getattr(outcome, name) for outcome in outcomes]
        rates[name] = None if None in values else sum(values) / len(values)
    size = effective_size(inputs)
    return rates | {
        "intervals": {name: None if rate is None else wilson(rate, size) for name, rate in rates.items()},
        "samples": len(outcomes),
        "distinct_inputs": len(set(inputs)),
    }


def natural_order(label: str) -> tuple[int, str]:
    number = re.match(r"[0-9]+", label)
    return int(number[0]) if number else -1, label
