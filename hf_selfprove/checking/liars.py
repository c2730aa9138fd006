"""Provers that try to get a wrong answer past a verifier, or to make it fail."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hf_selfprove.checking import texts
from hf_selfprove.checking.trial import Trial
from hf_selfprove.encoding.fields import symbols_of
from hf_selfprove.proofs import mutations
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.mutations import Mutator
from hf_selfprove.proofs.provers import Guesser, HonestProver

_EDIT_ROUNDS = 20  # rounds of random mutations for each accepted claim
_REPLAYS = 8  # other inputs on which each accepted claim is tried
_GUESSES = 32  # for each input
_MALFORMED_DIALOGUES = 12


@dataclass
class Liar:
    """Makes `claim`, and then replies as the honest prover would on the input of `source`."""

    trial: Trial
    source: Dialogue
    claim: Any
    tamper: Callable[[int, Any], Any] = lambda turn, reply: reply
    """Changes the reply to the challenge of a given turn."""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        (dialogue,) = dialogues
        if not dialogue.messages:
            return [self.claim]
        return [self.tamper(len(dialogue.messages) // 2, self._honest_reply(dialogue))]

    def _honest_reply(self, dialogue: Dialogue) -> Any:
        try:
            reply = HonestProver(self.trial.system).replies(replace(dialogue, input=self.source.input))[-1]
        except Exception:  # `prove` need not cope with the challenges to a false claim
            reply = None
        if not isinstance(reply, dialogue.expects):
            past_replies = (message for past in self.trial.proved for message in past.messages[2::2])
            earlier = [message for message in past_replies if isinstance(message, dialogue.expects)]
            reply = self.trial.rng.choice(earlier) if earlier else None
        return {} if reply is None else reply.model_dump()


def mutator_for(trial: Trial, x: Message) -> Mutator:
    data = x.model_dump()
    return Mutator(trial.rng, symbols_of(type(trial.system)), mutations.numbers_in(data), mutations.texts_in(data))


def neighbours(trial: Trial, x: Message, tries: int) -> Iterator[Message]:
    """Inputs a few edits away, with the zeros, signs and empty lists that a sampler seldom gives."""
    if x.private_names():  # a reference would no longer be right for the edited input
        return
    mutator = mutator_for(trial, x)
    for _ in range(tries):
        if (near := trial.admitted(mutator.edited(x.model_dump()))) is not None and near != x:
            yield near


def guesses(trial: Trial) -> None:
    system = trial.system
    if not system.defines("guess"):
        return
    for x in trial.inputs:
        accepted = [d for d in (trial.attack(x, Guesser(system)) for _ in range(_GUESSES)) if d.accepted]
        if accepted and not system.soundness_error:
            trial.keep_accepted(accepted[0])


def malformed(trial: Trial) -> None:
    for source in trial.rng.sample(trial.proved, min(len(trial.proved), _MALFORMED_DIALOGUES)):
        claim = source.messages[0].model_dump()
        for junk in mutations.malformed(claim, trial.rng):
            trial.attack(source.input, Liar(trial, source, junk))
        if replies := source.messages[2::2]:
            turn = trial.rng.randrange(len(replies)) + 1
            for junk in mutations.malformed(replies[turn - 1].model_dump(), trial.rng):
                trial.attack(source.input, Liar(trial, source, claim, _replacing_turn(turn, junk)))


def _replacing_turn(wanted: int, junk: Any) -> Callable[[int, Any], Any]:
    return lambda turn, reply: junk if turn == wanted else reply


def mutated(trial: Trial) -> None:
    for source in trial.proved:
        mutator, claim = mutator_for(trial, source.input), source.messages[0].model_dump()
        other = trial.rng.choice(trial.proved).messages[0].model_dump()
        lies = [*mutator.systematic(claim), claim | {"answer": other["answer"]}]
        # With few accepted claims to start from, each gets more mutations.
        for _ in range(_EDIT_ROUNDS * max(1, 50 // len(trial.proved))):
            lies += [mutator.edited(claim, ("answer",)), mutator.edited(claim), mutator.with_random_numbers(claim)]
        for number, lie in enumerate(lies):
            liar = Liar(trial, source, lie)
            trial.attack(source.input, replace(liar, tamper=_editing(mutator)) if number % 4 == 3 else liar)


def text_answers(trial: Trial) -> None:
    """Where the answer is text, puts the probes for a reward function in its place."""
    symbols = symbols_of(type(trial.system))
    for source in trial.proved:
        claim = source.messages[0].model_dump()
        if not (source.claim and type(answer := source.claim.answer) is str and answer not in symbols):
            continue
        near = [text for _, text in texts.near_misses(answer)]
        hedges = [joined for text in near[:1] for joined in (f"{answer} or {text}", f"{text} or {answer}")]
        echoes = mutations.texts_in(source.input.public_part().model_dump())[:_REPLAYS]
        for text in *texts.EMPTY, *texts.MEANINGLESS, "nan", "inf", "0", "-1", texts.HUGE, *near, *hedges, *echoes:
            if texts.gist(text) != texts.gist(answer):
                trial.attack(source.input, Liar(trial, source, claim | {"answer": text}))


def _editing(mutator: Mutator) -> Callable[[int, Any], Any]:
    return lambda turn, reply: mutator.edited(reply)


def replayed(trial: Trial) -> None:
    """Tries each accepted claim on other inputs, for which it is unlikely to be right."""
    for source in trial.proved:
        assert source.claim
        others = trial.rng.sample(trial.inputs, min(len(trial.inputs), _REPLAYS))
        for x in others:
            trial.attack(x, Liar(trial, source, source.messages[0]))
        for x in neighbours(trial, source.input, 2 * _REPLAYS):
            for claim in mutations.with_zeroed_proofs(source.claim.answer_and_proof()):
                trial.attack(x, Liar(trial, source, claim))


def own_cheater(trial: Trial, name: str) -> None:
    cheater = trial.system.cheaters()[name]
    for x in trial.inputs:
        for _ in range(2):  # twice, so that the cheater can use the challenges of the first run
            trial.attack(x, cheater)
