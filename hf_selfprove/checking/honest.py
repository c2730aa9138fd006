"""The tests with an honest prover: right claims are accepted, runs are repeatable, and annotations read back."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hf_selfprove.checking.trial import Flaw, LabelledClaim, Trial
from hf_selfprove.config.codecs import annotations_of, build_annotation
from hf_selfprove.data.claims import parse_input
from hf_selfprove.encoding.codec import as_text, read_text
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import ABSTAINED, Message, Reject
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.tracing.readable.annotation import ReadableTrace

_COIN_RUNS, _COIN_INPUTS = 20, 10  # runs on each input, and inputs, in which challenges have to vary


@dataclass
class _FixedClaim:
    """A prover that makes the given claim, and leaves any challenge to the honest prover."""

    system: ProofSystem
    claim: object

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        if not dialogues[0].messages:
            return [self.claim]
        return HonestProver(self.system).reply(dialogues) if self.system.defines("prove") else [Reject(ABSTAINED)]


def completeness(trial: Trial, claims: Sequence[Mapping[str, Any]]) -> None:
    """The verifier has to accept `claims`, which the user gave as right, and the honest prover on every input."""
    for claim in claims:
        try:
            x = parse_input(trial.system, claim)
        except Reject as rejection:
            raise Flaw(f"An example's input is malformed: {rejection}.", sent=[claim]) from None
        _require_accepted(trial, trial.play(x, _FixedClaim(trial.system, claim)), "An example")
    if trial.system.defines("prove"):
        for x in trial.inputs:
            _require_accepted(trial, trial.play(x, HonestProver(trial.system)), "The honest prover")


def labelled(trial: Trial, claims: Sequence[LabelledClaim], keep: int) -> None:
    """Each verdict has to match its claim's label. The first `keep` right claims are kept, to be mutated later."""
    differing, not_judged = [], 0
    for place, row, expect in claims:
        x, prover = row["input"], _FixedClaim(trial.system, row)
        try:
            if not expect:
                dialogue = trial.attack(x, prover, f"The claim in {place} is labelled false, and was accepted.")
                not_judged += dialogue.claim is None or dialogue.reason == ABSTAINED
            elif not (dialogue := trial.play(x, prover)).accepted:
                fault = f"The claim in {place} is labelled true, and was rejected: {dialogue.reason}."
                raise Flaw(fault, x, dialogue.messages)
            elif len(trial.proved) < keep:
                _require_accepted(trial, dialogue, f"The claim in {place}")
        except Flaw as found:
            differing.append(found)
    if not_judged:
        trial.untested.append(f"The verifier on {not_judged} claim(s) labelled false, which are malformed or abstain.")
    if differing:
        differing[0].record["fault"] += f" {len(differing):,} of {len(claims):,} verdicts differ from their labels."
        raise differing[0]


def _require_accepted(trial: Trial, dialogue: Dialogue, who: str) -> None:
    if dialogue.reason not in (None, ABSTAINED):
        raise Flaw(f"{who} was rejected: {dialogue.reason}.", dialogue.input, dialogue.messages)
    if fault := trial.wrongly_accepted(dialogue):
        raise Flaw(f"{who} and the verifier disagree with the reference. {fault}", dialogue.input, dialogue.messages)
    if dialogue.accepted:
        trial.keep_accepted(dialogue)


def fresh_coins(trial: Trial) -> None:
    """A randomized verifier's challenges have to vary between runs."""
    system, asked = trial.system, [dialogue for dialogue in trial.proved if len(dialogue.messages) > 1]
    if not (asked and system.soundness_error and system.defines("prove")):
        return
    for first in trial.rng.sample(asked, min(len(asked), _COIN_INPUTS)):
        runs = (trial.play(first.input, HonestProver(system)) for _ in range(_COIN_RUNS))
        if any(run.messages[1::2] != first.messages[1::2] for run in runs):
            return
    raise Flaw("The challenges are the same in every run. Draw them from `coins`.", first.input, first.messages)


def repeatability(trial: Trial) -> None:
    """The same messages and the same coins have to give the same run."""
    for x, sent, key, outcome in trial.to_repeat:
        before, script = random.getstate(), _Replay(sent)
        trial.runs += 1
        (again,) = driver.run(trial.system, script, [x], [key], seeded_coins=True)
        if (again.reason, again.messages) != outcome or random.getstate() != before:
            raise Flaw("The verifier draws on chance of its own. Draw from `coins`, and state the error.", x, sent)


@dataclass
class _Replay:
    """A prover that sends its messages of an earlier run again."""

    sent: Sequence[object]

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [self.sent[min(len(dialogues[0].messages), len(self.sent) - 1)]]


def round_trips(trial: Trial) -> None:
    """Each accepted message has to read back unchanged from JSON, and from each of the system's annotations."""
    system = trial.system
    for dialogue in trial.proved:
        for message in dialogue.input, *dialogue.messages:
            trial.runs += 1
            if (read := _parsed(type(message), json.loads(message.model_dump_json()))) != message:
                raise Flaw(f"A message reads back from JSON as {read!r}.", dialogue.input, [message])
    for name, kind in annotations_of(system).items():
        if kind in (Trace, ReadableTrace):  # they check themselves, on the inputs of a training run
            continue
        try:
            annotation = build_annotation(system, name, {}, system.bounds[1])
            vocabulary = annotation.vocabulary()
        except SelfProveError as error:
            trial.untested.append(f"The annotation {name!r}. {error}")
            continue
        runs, words = trial.runs, None if vocabulary is None else set(vocabulary)
        for dialogue in trial.proved:
            _round_trip(trial, name, annotation, words, dialogue)
        if trial.proved and trial.runs == runs:
            trial.untested.append(f"The annotation {name!r}, which holds none of these inputs at its defaults.")


def _round_trip(trial: Trial, name: str, annotation: Annotation, vocabulary: set[str] | None, run: Dialogue) -> None:
    x, messages = run.input, run.messages
    try:
        words = annotation.prompt(x)
    except Reject:
        return
    trial.runs += 1
    for index, message in enumerate(messages):
        if index % 2:
            words = [*words, *annotation.challenge(message, type(messages[index + 1]))]
            continue
        blocks = annotation.write(x, messages[: index + 1])
        words = [*words, *(word for block in blocks for word in block)]
        data = read_text(annotation, Dialogue(x, type(message)), as_text(blocks))
        read = data if isinstance(data, Reject) else _parsed(type(message), data)
        if len(messages) == 1 and _is_another_proof(trial, run, read):
            continue
        # An annotation may leave the claim's proof out, as GCD's `answer-only` does.
        without_proof = _parsed(type(message), message.model_dump(include={"answer"})) if index == 0 else message
        if read not in (message, without_proof):
            raise Flaw(f"In the annotation {name!r}, a message reads back as {read!r}.", x, messages[: index + 1])
    if vocabulary is not None and (unknown := set(words) - vocabulary):
        raise Flaw(f"The annotation {name!r} writes {min(unknown)!r}, which is not in its vocabulary.", x, messages)


def _is_another_proof(trial: Trial, dialogue: Dialogue, read: Any) -> bool:
    """A scratchpad may reach a different proof of the same answer. That is fine if the verifier accepts it."""
    if isinstance(read, Reject) or not dialogue.claim or read.answer != dialogue.claim.answer:
        return False
    is_new = read.answer_and_proof()["proof"] not in (None, dialogue.claim.answer_and_proof()["proof"])
    return is_new and driver.run(trial.system, _FixedClaim(trial.system, read), [dialogue.input])[0].accepted


def _parsed(kind: type[Message], data: object) -> Message | Reject:
    try:
        return kind.parse(data)
    except Reject as rejection:
        return rejection
