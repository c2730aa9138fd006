import pytest
from toy import Copy, Guess, Number

import hf_selfprove
from hf_selfprove import Reject
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import critique_of
from hf_selfprove.proofs.provers import HonestProver, RecordedProver


class Liar:
    """Claims 0, and echoes each challenge."""

    def __init__(self):
        self.batches = []

    def reply(self, dialogues):
        self.batches.append(len(dialogues))
        return [{"answer": d.messages[-1].n if d.messages else 0} for d in dialogues]


def coins(**options):
    (dialogue,) = driver.run(Guess(challenges=30), HonestProver(Guess()), [Number(n=7)], ["key"], **options)
    assert dialogue.accepted and len(dialogue.messages) == 61
    return dialogue.messages[1::2]


def test_coins_are_fresh_unless_seeded():
    assert coins() != coins()
    assert coins(seeded_coins=True) == coins(seeded_coins=True)


def test_a_cheater_wins_as_often_as_the_soundness_error_says():
    dialogues = driver.run(Guess(challenges=1), Liar(), [Number(n=7)] * 3000, seeded_coins=True)
    assert sum(d.accepted for d in dialogues) / 3000 == pytest.approx(0.1, abs=0.02)


def test_open_dialogues_advance_together_and_rejected_ones_leave():
    liar = Liar()
    dialogues = driver.run(Guess(), liar, [Number(n=10), Number(n=7)] * 10, seeded_coins=True)
    assert [d.accepted for d in dialogues] == [True, False] * 10
    assert liar.batches[:2] == [20, 20] and liar.batches[3] < 15 and len(liar.batches) == 4


def test_a_bad_reply_ends_only_its_own_dialogue():
    replies = [Reject("gave up"), {"answer": 1.5}, {"answer": 7}]
    dialogues = driver.run(Copy(), RecordedProver(replies), [Number(n=7)] * 3)
    assert [d.reason for d in dialogues] == ["gave up", "answer is not an integer: 1.5", None]


def test_a_verifier_that_returns_false_does_not_accept():
    class Careless(Copy):
        def verify(self, x, claim, coins):
            return False

    record = hf_selfprove.verify(Careless(), {"input": {"n": 7}, "answer": 7})
    assert record["fault"] and not record["verified"] and "raise Reject" in record["reason"]


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit, GeneratorExit, RecursionError])
@pytest.mark.parametrize("rounds_before", [0, 1])
def test_an_error_in_the_verifier_costs_only_its_own_dialogue(error, rounds_before):
    class Brittle(Guess):
        def verify(self, x, claim, coins):
            yield from Guess.verify(Guess(challenges=rounds_before), x, claim, coins)
            if x.n == 2:
                raise error
            yield from Guess.verify(Guess(challenges=1), x, claim, coins)

    dialogues = driver.run(Brittle(), HonestProver(Guess()), [Number(n=n) for n in (1, 2, 3)])
    assert [(d.accepted, d.fault) for d in dialogues] == [(True, False), (False, True), (True, False)]
    line = Brittle.verify.__code__.co_firstlineno + 3
    assert f"raised {error.__name__} in {__file__}, line {line}." in dialogues[1].reason


def test_ctrl_c_in_a_verifier_is_no_fault():
    class Interrupted(Copy):
        def verify(self, x, claim, coins):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hf_selfprove.verify(Interrupted(), {"input": {"n": 7}, "answer": 7})


def test_feedback_reaches_the_prover_whole_and_a_reason_without_its_digits():
    class Helpful(Copy):
        def verify(self, x, claim, coins):
            raise Reject("it is not 7", feedback="Look at digit 1.")

    (dialogue,) = driver.run(Helpful(), HonestProver(Copy()), [Number(n=7)])
    assert critique_of(dialogue) == "That was rejected: it is not ?. Look at digit 1."


def test_a_recorded_run_of_a_randomized_system_is_refused(toy_systems):
    with pytest.raises(hf_selfprove.SelfProveError, match="proves nothing"):
        hf_selfprove.verify("guess", {"input": {"n": 7}, "answer": 7})


def test_the_soundness_error_covers_every_allowed_attempt():
    assert Guess(challenges=4).total_soundness_error(attempts=5) == pytest.approx(0.0005)
    with pytest.raises(hf_selfprove.SelfProveError, match="above the limit"):
        Guess().total_soundness_error(attempts=2)
