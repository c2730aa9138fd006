"""Traced runs of a solver, each compared with the plain function's, and the layout that is fitted to many of them."""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.faults import SystemFault, shortened
from hf_selfprove.proofs.guard import TooSlow
from hf_selfprove.proofs.messages import Message, NoReply, Reject
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing.layout import Layout, fit_layout
from hf_selfprove.tracing.source import NotTraceable, Refusal, refused
from hf_selfprove.tracing.subset import Solver, check
from hf_selfprove.tracing.values import Event, NeedsLetters, Unsupported, challenge_events, input_events

logger = logging.getLogger(__name__)

Sample = tuple[Message, list[Message]]  # an input, and the messages of the honest dialogue on it
_MAX_SAMPLES, _MAX_EVENTS = 2000, 500_000  # that a layout is fitted to
_LONGER = 2  # times the longest run on a draw, up to which a variation gets room
_MAX_FAULTS = 8  # the fitting stops once `prove` has failed on this many samples, if they are the majority
_MAX_REFUSED = 20  # refused samples, after which no more are traced in search of other refusals
_SECONDS = 1  # for one untraced run of `prove`. A slower one has far more steps than a scratchpad can hold


def plain_messages(system: ProofSystem, x: Message, key: str = "") -> list[Message]:
    """The claim of `prove`, run without the tracer, and then any challenges and replies. `key` seeds the challenges."""
    (claim,) = HonestProver(system).replies(Dialogue(x, system.claim_type), _SECONDS)
    if isinstance(claim, Reject):
        raise claim
    if system.rounds == 1:
        return [system.claim_type.parse(claim)]
    (dialogue,) = driver.run(system.once(), HonestProver(system), [x], [key], seeded_coins=True)
    if dialogue.fault:
        raise NoReply(dialogue.reason)
    if len(dialogue.messages) % 2 == 0:
        raise Reject(dialogue.reason)
    return dialogue.messages


def checked_turns(
    solver: Solver, x: Message, messages: Sequence[Message], spelled: Collection[str]
) -> list[list[Event]]:
    """The events of each turn of a traced run, whose messages have to equal the prover's among `messages`."""
    from hf_selfprove.tracing.interpreter import trace

    turns, sent = trace(solver, x, messages[1::2], spelled), messages[::2]
    if [type(message).parse(turn.message) for turn, message in zip(turns, sent, strict=False)] != list(sent):
        raise Reject("the claim is not the one that the traced solver gives")
    return [turn.events for turn in turns]


def fit(
    system: ProofSystem, inputs: Iterable[Any], finds_constants: bool, variations: Iterable[Any] = ()
) -> tuple[Layout, list[Sample]]:
    """A layout for the runs on `inputs`, and the samples that it was fitted to.

    It also has room for `variations`, as far as that is possible: no one has asked for those, so none is an error.
    """
    solver, spelled = check(system), list[str]()
    drawn: Iterable[Any] = islice(inputs, _MAX_SAMPLES)
    while True:
        drawn, attempt = tee(drawn)  # tracing starts again whenever a text turns out to need its letters
        try:
            runs, samples = _sample_runs(solver, attempt, spelled)
            break
        except NeedsLetters as text:
            spelled.append(text.args[0])
    if check(system).digest != solver.digest:
        raise refused(solver.first_line, "a global that `prove` changes", "Make it a variable of `prove`")
    if more := _optional_runs(solver, islice(variations, len(runs) // 2), spelled, _LONGER * max(map(len, runs))):
        with suppress(SelfProveError):
            return fit_layout(runs + more, solver.digest, spelled, finds_constants), samples
    return fit_layout(runs, solver.digest, spelled, finds_constants), samples


def _run(solver: Solver, x: Message, key: str, spelled: list[str]) -> tuple[list[Event], list[Message]]:
    """All events of the honest dialogue on `x`, and its messages."""
    messages = plain_messages(solver.system, x, key)
    turns = checked_turns(solver, x, messages, spelled)
    asked = (challenge_events(challenge, spelled) for challenge in messages[1::2])
    return [*input_events(x, spelled), *chain(*asked), *chain(*turns)], messages


def _optional_runs(solver: Solver, inputs: Iterable[Message], spelled: list[str], longest: int) -> list[list[Event]]:
    runs = []
    for number, x in enumerate(inputs):
        with suppress(Reject, SelfProveError, NeedsLetters, Unsupported):
            runs.append(_run(solver, x, f"layout/varied/{number}", spelled)[0])
    return [run for run in runs if len(run) <= longest]


def _sample_runs(
    solver: Solver, inputs: Iterable[Message], spelled: list[str]
) -> tuple[list[list[Event]], list[Sample]]:
    events = 0
    runs: list[list[Event]] = []
    samples: list[Sample] = []
    faults: dict[str, NoReply] = {}  # by input
    refusals: list[Refusal] = []  # a run shows only its first, but another may take another branch
    for number, x in enumerate(inputs):
        if faults and x.model_dump_json() in faults:
            continue
        try:
            run, messages = _run(solver, x, f"layout/{number}", spelled)
        except NoReply as fault:
            faults[x.model_dump_json()] = fault
            if len(faults) >= _MAX_FAULTS and len(faults) > len(runs):
                break
        except NotTraceable as error:
            refusals += error.refusals
            if len(refusals) >= _MAX_REFUSED:
                break
        except Reject as rejection:
            advice = (
                "It has to give a well-formed claim that depends on its input alone, and not on an assert's side "
                "effect, a spent generator or a default that has changed"
            )
            raise refused(
                solver.first_line, f"`prove` on {shortened(x.model_dump_json())}: {rejection}", advice
            ) from None
        else:
            runs.append(run)
            samples.append((x, messages))
            if (events := events + len(run)) > _MAX_EVENTS:
                break
    if refusals:
        raise NotTraceable(refusals)
    if faults:
        cause = next(iter(faults.values()))
        if len(faults) > len(runs) and isinstance(cause, TooSlow):
            raise refused(("", 0), "runs as long as most of these", str(cause).rstrip("."))
        if len(faults) > len(runs):
            raise SystemFault(f"`prove` fails on most inputs. {cause}")
        logger.warning("The scratchpad is fitted without %d input(s). %s", len(faults), cause)
    return runs, samples
