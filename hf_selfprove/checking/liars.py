"""Provers that try to get a wrong answer past a verifier, or to make it fail."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hf_selfprove.checking.trial import Trial
from hf_selfprove.encoding.fields import symbols_of
from hf_selfprove.proofs import mutations
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.mutations import Mutator
from hf_selfprove.proofs.provers import Guesser, HonestProver

_MUTANTS, _REPLAYS, _GUESSES, _MALFORMED_DIALOGUES = 60, 8, 32, 12


@dataclass
class _Liar:
    """Makes `claim`, and then replies as the honest prover would on the input of `source`."""

    trial: Trial
    source: Dialogue
    claim: Any
    spoil: Callable[[int, Any], Any] = lambda turn, reply: reply

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        (dialogue,) = dialogues
        return [self.spoil(len(dialogue.messages) // 2, self._answer(dialogue)) if dialogue.messages else self.claim]

    def _answer(self, dialogue: Dialogue) -> Any:
        try:
            reply = HonestProver(self.trial.system).replies(replace(dialogue, input=self.source.input))[-1]
        except Exception:  # `prove` need not cope with the challenges to a false claim
            reply = None
        if not isinstance(reply, dialogue.expects):
            heard = [m for past in self.trial.proved for m in past.messages[2::2] if isinstance(m, dialogue.expects)]
            reply = self.trial.rng.choice(heard) if heard else None
        return {} if reply is None else reply.model_dump()


def mutator_for(trial: Trial, x: Message) -> Mutator:
    data = x.model_dump()
    return Mutator(trial.rng, symbols_of(type(trial.system)), mutations.numbers_in(data), mutations.texts_in(data))


def neighbours(trial: Trial, x: Message, tries: int) -> Iterator[Message]:
    """Inputs a few edits away, with the zeros, signs and empty lists that a sampler seldom gives."""
    mutator = mutator_for(trial, x)
    for _ in range(tries):
        try:
            near = trial.system.input_type.parse(mutator.edited(x.model_dump()))
            trial.system.admit(near)
        except Reject:
            continue
        if near != x:
            yield near


def guesses(trial: Trial) -> None:
    system = trial.system
    if not system.defines("guess"):
        return
    for x in trial.inputs:
        accepted = [d for d in (trial.attack(x, Guesser(system)) for _ in range(_GUESSES)) if d.accepted]
        if accepted and not system.soundness_error:
            trial.trust(accepted[0])


def malformed(trial: Trial) -> None:
    for source in trial.rng.sample(trial.proved, min(len(trial.proved), _MALFORMED_DIALOGUES)):
        claim = source.messages[0].model_dump()
        for junk in mutations.malformed(claim, trial.rng):
            trial.attack(source.input, _Liar(trial, source, junk))
        if replies := source.messages[2::2]:
            turn = trial.rng.randrange(len(replies)) + 1
            for junk in mutations.malformed(replies[turn - 1].model_dump(), trial.rng):
                trial.attack(source.input, _Liar(trial, source, claim, _at_turn(turn, junk)))


def _at_turn(wanted: int, junk: Any) -> Callable[[int, Any], Any]:
    return lambda turn, reply: junk if turn == wanted else reply


def mutated(trial: Trial) -> None:
    for source in trial.proved:
        mutator, claim = mutator_for(trial, source.input), source.messages[0].model_dump()
        other = trial.rng.choice(trial.proved).messages[0].model_dump()
        lies = [*mutator.systematic(claim), claim | {"answer": other["answer"]}]
        # With few honest claims to start from, each is worked harder.
        for _ in range(_MUTANTS // 3 * max(1, 50 // len(trial.proved))):
            lies += [mutator.edited(claim, ("answer",)), mutator.edited(claim), mutator.reinvented(claim)]
        for number, lie in enumerate(lies):
            liar = _Liar(trial, source, lie)
            trial.attack(source.input, replace(liar, spoil=_by(mutator)) if number % 4 == 3 else liar)


def _by(mutator: Mutator) -> Callable[[int, Any], Any]:
    return lambda turn, reply: mutator.edited(reply)


def replayed(trial: Trial) -> None:
    """A true proof, of another input."""
    for source in trial.proved:
        others = trial.rng.sample(trial.inputs, min(len(trial.inputs), _REPLAYS))
        for x in others:
            trial.attack(x, _Liar(trial, source, source.messages[0]))
        for x in neighbours(trial, source.input, 2 * _REPLAYS):
            for claim in mutations.blanked(source.messages[0].model_dump()):
                trial.attack(x, _Liar(trial, source, claim))


def own_cheater(trial: Trial, name: str) -> None:
    cheater = trial.system.cheaters()[name]
    for x in trial.inputs:
        for _ in range(2):  # so that it can use what it saw the first time
            trial.attack(x, cheater)
