"""Runs a prover against the verifier on a set of inputs, and computes the rates that `evaluate` reports."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from hf_selfprove.data.splits import split_by
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.intervals import bounded_mean, effective_size, wilson
from hf_selfprove.evaluation.soundness import unsoundness
from hf_selfprove.proofs import guard
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem, knows_answers
from hf_selfprove.proving.attempts import Retries, Tries
from hf_selfprove.proving.prover import ModelProver, WritingProver
from hf_selfprove.proving.sharing import attempt_share, gathered
from hf_selfprove.tracing.annotation import Trace, quoted

if TYPE_CHECKING:
    from accelerate import PartialState

RATES = ("verifiability", "correctness", "agreement")
MALFORMED = "malformed"
"""In a breakdown, the group of the rows that hold no input."""
_EXAMPLES_PER_VERDICT, _EXAMPLE_LENGTH = 2, 3000


class _WrongAnswer(NamedTuple):
    input: str
    """As JSON."""
    answer: Any
    accepted: bool


class Outcome(NamedTuple):
    """The result on one input."""

    canonical: str
    verifiability: bool
    """Whether the verifier accepted."""
    correctness: bool | None
    """Whether the answer is right, whatever its proof. None if the system cannot tell."""
    agreement: bool | None
    """Whether every message is the honest prover's. None if there is no honest prover."""
    truth: str | None
    """The solver's answer, for the baseline of always giving the commonest answer."""
    reason: str | None
    strata: dict[str, str]
    wrong_line: str | None = None
    split: str | None = None
    """None if the row holds no input, or `canonical` fails on it."""
    wrong: _WrongAnswer | None = None
    fault: str | None = None
    score: float | None = None
    """What a reward function gave the reply."""


class Measurement(NamedTuple):
    result: dict[str, Any]
    outcomes: list[Outcome]
    """One for each input, in order, and then one for each malformed row."""
    pass_at: dict[int, list[float]]
    """For each k, each row's estimate of pass@k."""


class _AttemptStats(NamedTuple):
    accepted: bool
    objection: bool | None
    """Whether the critic objected to this attempt. None if it was not asked."""
    tokens_read: int
    tokens_written: int


def evaluate(
    prover: WritingProver, inputs: Sequence[Message], state: "PartialState | None", retries: Retries | None = None
) -> dict[str, Any]:
    """The result of `measure`, for a caller that needs no single outcomes."""
    return measure(prover, inputs, state, retries=retries).result


def measure(
    prover: WritingProver,
    inputs: Sequence[Message],
    state: "PartialState | None",
    seed: int = 0,
    progress: bool = False,
    retries: Retries | None = None,
    malformed: Sequence[str] = (),
) -> Measurement:
    """Evaluate `prover` on `inputs`. The processes of `state` share the work, and each gets the whole result.

    `malformed` has the error of each row that could not be read as an input. Those rows, and the inputs with a fault,
    count against every rate: they may well be the hardest, so leaving them out would flatter the model.

    An unsound verifier raises no error here. Pass the result to `soundness.require_sound`.
    """
    system, retries = prover.system, retries or Retries()
    results: list[tuple[int, Outcome, list[_AttemptStats], str | None]] = []
    examples: list[tuple[int, Dialogue]] = []
    label = "Evaluating" if progress else None
    for index, tries in attempt_share(system, prover, inputs, f"eval/{seed}", retries, state, label):
        judged = tries.judged
        dialogue = judged.best if judged.dialogues else tries.best
        outcome, attempts = judge(system, dialogue), _attempt_stats(tries)
        if outcome.fault:
            attempts = [attempt._replace(accepted=False, objection=None) for attempt in attempts]
        else:
            outcome = outcome._replace(wrong_line=_wrong_line(prover, dialogue))
            examples = _pick_examples([*examples, (index, dialogue)])
        results.append((index, outcome, attempts, tries.best.reason if tries.best.fault else outcome.fault))
    results, examples = sorted(gathered(results, state), key=itemgetter(0)), _pick_examples(gathered(examples, state))
    _, outcomes, stats, causes = map(list, zip(*results, strict=True))
    if not examples:
        raise SelfProveError(f"Nothing was measured. The first fault: {causes[0].rstrip('.')}.")
    strata = {name: MALFORMED for outcome in outcomes for name in outcome.strata}
    outcomes += [_failed(system, f"{MALFORMED} {number}", strata) for number in range(len(malformed))]
    if limits := score_limits(system, outcomes):
        outcomes = [each._replace(score=limits[0]) if each.score is None else each for each in outcomes]
    result = summarise(outcomes, limits) | {
        **soundness_of(system, outcomes, sum(len(tries[1:]) for tries in stats)),
        **retries.model_dump(include=Retries.model_fields.keys() - {"examples"}),
        "solved_examples": retries.examples,
        **_by_attempt(stats, outcomes),
        "faults": dict(Counter(filter(None, causes))),
        "malformed": list(malformed),
        **decoding_of(prover, retries),
        "seed": seed,
        "rounds": system.rounds,
        "repetitions": system.runs,
        "soundness_error": system.stated_error(retries.attempts),
        "processes": state.num_processes if state else 1,
        "examples": [_example(prover, dialogue) for _, dialogue in examples],
    }
    return Measurement(result, outcomes, {})


def score_limits(system: ProofSystem, outcomes: Sequence[Outcome]) -> tuple[float, float] | None:
    """A range that holds 0, the threshold and every score. None if the system is no reward function.

    A row with no score counts as the lower limit, since 0 would flatter a model whose scores are negative.
    """
    if not isinstance(system, RewardSystem):
        return None
    scores = [0.0, system.threshold, *(outcome.score for outcome in outcomes if outcome.score is not None)]
    return min(scores), max(scores)


def soundness_of(system: ProofSystem, outcomes: Sequence[Outcome], other_attempts: int = 0) -> dict[str, Any]:
    wrong = [outcome.wrong for outcome in outcomes if outcome.wrong]
    accepted = [each for each in wrong if each.accepted]
    # Only one attempt of each row is compared with the solver. Any of the others may have been wrong too.
    offered = len(wrong) + other_attempts
    unsound = unsoundness(system, len(accepted), offered, accepted[0].input, accepted[0].answer) if accepted else None
    return {"wrong_answers_verified": len(accepted) if knows_answers(system) else None, "unsound": unsound}


def decoding_of(prover: WritingProver, retries: Retries) -> dict[str, Any]:
    if isinstance(prover, ModelProver) and not prover.backend.takes_temperature():
        return {"decoding": "the server's own temperature", "temperature": None}
    greedy = "greedy" if retries.attempts == 1 else "greedy, then sampled"
    return {"decoding": "sampled" if prover.temperature else greedy, "temperature": prover.temperature}


def _wrong_line(prover: WritingProver, dialogue: Dialogue) -> str | None:
    """For a model that was trained on a traced solver: the source line at which a rejected scratchpad first erred."""
    turns = dialogue.deciding.conversation.turns
    if dialogue.accepted or not isinstance(prover.annotation, Trace) or not turns:
        return None
    line = prover.annotation.first_wrong_line(dialogue.deciding, [turn.split() for turn in turns[::2]])
    return quoted(line) if line else None


def _pick_examples(numbered: list[tuple[int, Dialogue]]) -> list[tuple[int, Dialogue]]:
    """The first accepted and the first rejected dialogues on distinct inputs, whichever process ran them."""
    kept: dict[bool, dict[str, tuple[int, Dialogue]]] = {True: {}, False: {}}
    for index, dialogue in sorted(numbered, key=itemgetter(0)):
        if len(kept[dialogue.accepted]) < _EXAMPLES_PER_VERDICT:
            kept[dialogue.accepted].setdefault(repr(dialogue.input), (index, dialogue))
    return [*kept[True].values(), *kept[False].values()]


def _example(prover: WritingProver, dialogue: Dialogue) -> dict[str, Any]:
    shown, text = dialogue.input.public_part().model_dump(), prover.transcript(dialogue.deciding)
    return {"input": shown, "reason": dialogue.reason, "transcript": text[:_EXAMPLE_LENGTH]}


def judge(system: ProofSystem, dialogue: Dialogue) -> Outcome:
    """A fault of the server, the verifier or any other code of the system makes the row count against every rate."""
    x, claim = dialogue.input, dialogue.claim
    faults = [str(dialogue.reason)] if dialogue.fault else []

    @contextmanager
    def noting_faults() -> Iterator[None]:
        try:
            yield
        except NoReply as fault:
            faults.append(str(fault))

    outcome = _failed(system, x.model_dump_json(), {})
    with noting_faults():
        canonical = guard.canonical_of(system, x)
        outcome = outcome._replace(canonical=canonical, split=split_by(canonical))
    with noting_faults():
        outcome = outcome._replace(strata=guard.strata_of(system, x))
    if dialogue.fault:
        return outcome._replace(fault=faults[0])
    with noting_faults():
        truth = None if system.many_answers else guard.guarded(system, "solve", x, lambda: _solution(system, x))
        if claim is None or claim.answer is None:
            right = False if truth is not None or system.defines("is_right") else None
        elif (right := guard.is_right(system, x, claim)) is False:
            # Noted at once, so that another fault on this row cannot hide an unsound verifier.
            outcome = outcome._replace(
                wrong=_WrongAnswer(x.public_part().model_dump_json(), claim.model_dump()["answer"], dialogue.accepted)
            )
        agrees = _agrees(system, dialogue) if system.defines("prove") else None
    if faults:
        return outcome._replace(fault=faults[0])
    return outcome._replace(
        verifiability=dialogue.accepted,
        correctness=right,
        agreement=agrees,
        truth=truth,
        reason=dialogue.reason,
        score=dialogue.score,
    )


def _solution(system: ProofSystem, x: Message) -> str | None:
    answer = system.solve(x.private_copy())
    return None if answer is None else repr(answer)


def _failed(system: ProofSystem, canonical: str, strata: dict[str, str]) -> Outcome:
    """A row that counts against every rate that the system can measure."""
    right = False if knows_answers(system) else None
    agrees = False if system.defines("prove") else None
    return Outcome(canonical, False, right, agrees, None, None, strata)


def _agrees(system: ProofSystem, dialogue: Dialogue) -> bool:
    """Whether every message, in every repetition, is the honest prover's."""
    honest = HonestProver(system)
    return all(each.messages[::2] == honest.replies(each) for each in dialogue.repetitions)


def held_out_rows(outcomes: Sequence[Outcome]) -> list[int]:
    """The rows outside the train split. One with no split is among them, since it counts against every rate."""
    return [row for row, outcome in enumerate(outcomes) if outcome.split != "train"]


def summarise(outcomes: Sequence[Outcome], limits: tuple[float, float] | None = None) -> dict[str, Any]:
    """With the `limits` of a reward function's scores, each group also gets its mean score."""
    groups: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        for name, label in outcome.strata.items():
            groups[name][label].append(outcome)
    truths = Counter(outcome.truth for outcome in outcomes if outcome.verifiability or outcome.reason)
    reasons = Counter(outcome.reason for outcome in outcomes if outcome.reason)
    held_out = [outcomes[row] for row in held_out_rows(outcomes)]
    return _rates(outcomes, limits) | {
        "held_out": _rates(held_out, limits) if any(outcome.split for outcome in held_out) else None,
        "constant_answer_correctness": None if None in truths else max(truths.values()) / truths.total(),
        "reasons": dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0]))),
        "first_wrong_lines": dict(Counter(filter(None, (each.wrong_line for each in outcomes))).most_common()),
        "breakdown": {
            name: {label: _rates(members[label], limits) for label in sorted(members, key=natural_order)}
            for name, members in groups.items()
        },
    }


def _rates(outcomes: Sequence[Outcome], limits: tuple[float, float] | None) -> dict[str, Any]:
    inputs = [outcome.canonical for outcome in outcomes]
    rates = {}
    for name in RATES:
        values = [getattr(outcome, name) for outcome in outcomes]
        rates[name] = None if None in values else sum(values) / len(values)
    size = effective_size(inputs)
    intervals = {name: None if rate is None else wilson(rate, size) for name, rate in rates.items()}
    if limits:
        scores = [outcome.score or 0.0 for outcome in outcomes]
        rates["score"], intervals["score"] = fmean(scores), bounded_mean(scores, inputs, limits)
    return rates | {"intervals": intervals, "samples": len(outcomes), "distinct_inputs": len(set(inputs))}


def _attempt_stats(tries: Tries) -> list[_AttemptStats]:
    return [
        _AttemptStats(
            dialogue.accepted,
            tries.objections[index] if index < len(tries.objections) else None,
            sum(each.tokens_read for each in dialogue.repetitions),
            sum(each.tokens_written for each in dialogue.repetitions),
        )
        for index, dialogue in enumerate(tries.dialogues)
    ]


def _by_attempt(inputs: Sequence[list[_AttemptStats]], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The rates and the mean tokens if every input had stopped after 1, 2, ... attempts, and the critic's accuracy.

    `standing` is the share of inputs whose latest attempt is accepted.
    """
    curve, size = [], effective_size(outcome.canonical for outcome in outcomes)
    verified = standing = read = written = 0
    for index in range(max(map(len, inputs))):
        for tries in (tries for tries in inputs if index < len(tries)):
            latest = tries[index]
            verified += latest.accepted and not any(each.accepted for each in tries[:index])
            standing += latest.accepted - (index > 0 and tries[index - 1].accepted)
            read, written = read + latest.tokens_read, written + latest.tokens_written
        sums = {"verifiability": verified, "standing": standing, "tokens_read": read, "tokens_written": written}
        point = {name: total / len(outcomes) for name, total in sums.items()}
        curve.append({"attempts": index + 1, **point, "interval": wilson(point["verifiability"], size)})
    judged = [each.objection != each.accepted for tries in inputs for each in tries if each.objection is not None]
    tokens = {name: curve[-1][name] for name in ("tokens_read", "tokens_written")}
    return {"by_attempt": curve, "critic_accuracy": sum(judged) / len(judged) if judged else None, **tokens}


def natural_order(label: str) -> tuple[int, str]:
    """A sort key that puts "2-digit" before "10-digit"."""
    number = re.match(r"[0-9]+", label)
    return int(number[0]) if number else -1, label
