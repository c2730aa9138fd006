import math
from functools import cache
from itertools import pairwise, product

import pytest
from helpers import codec_for
from hypothesis import given
from hypothesis import strategies as st

from hf_selfprove import Reject
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.provers import HonestProver, RecordedProver
from hf_selfprove.systems.gcd.digits import Lines
from hf_selfprove.systems.gcd.system import Gcd, GcdClaim, Pair

codec_for = cache(codec_for)
FORMATS = [("steps", 3), ("steps", 4), ("steps", 10), ("plain", 210), ("paper", 210), ("paper", 3), ("answer-only", 10)]
FORMATS += [("places", 3), ("places", 4), ("relay", 3), ("relay", 4)]
numbers = st.integers(-9999, 9999) | st.sampled_from([0, 1, 2, 4096, 4181, 6765, 2378, 5741, 9999])


def honest(a, b):
    return driver.run(Gcd(), HonestProver(Gcd()), [Pair(a=a, b=b)])[0]


def text(annotation, a, b):
    dialogue = honest(a, b)
    blocks = [annotation.prompt(dialogue.input), *annotation.write(dialogue.input, dialogue.messages)]
    return " | ".join(map(" ".join, blocks))


@pytest.mark.parametrize(("name", "base"), FORMATS)
@given(numbers, numbers)
def test_honest_tokens_read_back_as_the_honest_claim(name, base, a, b):
    codec, dialogue = codec_for(name, base=base), honest(a, b)
    turn = [token for block in codec.transcript(dialogue) if block.by_prover for token in block.ids]
    assert len(turn) <= codec.annotation.max_tokens + 1
    claim = GcdClaim.parse(codec.read(dialogue, turn))
    assert claim == (GcdClaim(answer=math.gcd(a, b)) if name == "answer-only" else dialogue.claim)


@pytest.mark.parametrize(("name", "base"), [("steps", 3), ("steps", 4), ("steps", 5), ("places", 4), ("relay", 4)])
def test_steps_fit_their_length_limit_on_every_small_pair(name, base):
    steps = codec_for(name, bound=60, base=base).annotation
    for x in (Pair(a=a, b=b) for a in range(steps.largest + 1) for b in range(steps.largest + 1)):
        claim = next(Gcd().prove(x))
        words = [word for block in steps.write(x, [claim]) for word in block]
        assert len(words) <= steps.max_tokens
        assert GcdClaim.parse(steps.read(x, words, GcdClaim)) == claim


@pytest.mark.parametrize(("name", "base"), FORMATS)
@given(data=st.data())
def test_arbitrary_tokens_give_a_verdict(name, base, data):
    codec, dialogue = codec_for(name, base=base), honest(1200, 84)
    turn = [token for block in codec.transcript(dialogue)[1:] for token in block.ids]
    tokens = st.lists(st.integers(-1, 300), max_size=40)
    cut = data.draw(st.integers(max(0, len(turn) - 30), len(turn)))
    for ids in (data.draw(tokens), turn[:cut] + data.draw(tokens) + turn[cut + 1 :]):
        (result,) = driver.run(Gcd(), RecordedProver([codec.read(dialogue, ids)]), [dialogue.input])
        assert result.claim.answer == 12 if result.accepted else result.reason


@given(numbers, numbers)
def test_a_relay_ends_with_the_leading_columns_of_the_next_step(a, b):
    for step, following in pairwise(map(str.split, text(codec_for("relay").annotation, a, b).split("|"))):
        assert step[-1] == following[0].replace("^", "~")


def test_the_papers_examples():
    assert text(codec_for("plain").annotation, 240, 46) == "+ 1 30 <a> + 46 <b> | + 2 <y> - 9 <u> + 47 <v>"
    assert text(codec_for("paper", cutoff=6).annotation, 46, 39) == (
        "+ 46 <a> + 39 <b> | + 1 <y> + 1 <s0> + 46 <r0> + 1 <q0> + 0 <s1> + 39 <r1> + 5 <q1> + 1 <s2> + 7 <r2> "
        "+ 1 <q2> - 5 <s3> + 4 <r3> + 1 <q3> + 6 <s4> + 3 <r4> + 3 <q4> + 6 <s5> + 3 <r5> + 3 <q5> - 11 <u> + 13 <v>"
    )
    assert text(codec_for("paper", cutoff=1).annotation, 46, 39).endswith("+ 1 <q0> - 11 <u> + 13 <v>")


def test_wrong_working_does_not_spoil_a_right_proof():
    words = ["+", "1", "<y>", "5", "5", "<q0>", "<r1>", "-", "11", "<u>", "+", "13", "<v>"]
    read = codec_for("paper").annotation.read(Pair(a=46, b=39), words, GcdClaim)
    assert read == {"answer": 1, "proof": {"u": -11, "v": 13}}


def test_a_number_of_absurd_length_is_not_parsed():
    with pytest.raises(Reject, match="well-formed"):
        codec_for("answer-only").annotation.read(Pair(a=1, b=1), ["+", *["9"] * 10_000, "<y>"], GcdClaim)


@pytest.mark.parametrize("quotients", ["whole", "powers"])
@given(numbers, numbers)
def test_lines_read_back(quotients, a, b):
    lines, dialogue = Lines(width=4, quotients=quotients), honest(a, b)
    words = [word for block in lines.write(dialogue.input, dialogue.messages) for word in block]
    assert len("\n".join(words)) <= lines.max_tokens
    assert GcdClaim.parse(lines.read(dialogue.input, words, GcdClaim)) == dialogue.claim


@pytest.mark.parametrize("quotients", ["whole", "powers"])
def test_the_working_of_lines_is_true_and_holds_the_proof(quotients):
    lines = Lines(width=2, quotients=quotients)
    for a, b in product(range(2, 100), repeat=2):
        claim = next(Gcd().prove(Pair(a=a, b=b)))
        *working, _ = words = [word for (word,) in lines.write(Pair(a=a, b=b), [claim])]
        rows = [(a, 1, 0), (b, 0, 1)]
        for line in working:
            sums = [equation.split("=") for equation in line[2:].split(";")]
            assert all(eval(left) == int(right) for left, right in sums)
            sign, (r, u, v) = 1 if line[0] == "a" else -1, (int(right) for _, right in sums)
            rows.append((r, sign * u, -sign * v))
        assert (claim.answer, claim.proof.u, claim.proof.v) in rows and len("\n".join(words)) <= lines.max_tokens


def test_the_documented_example_is_what_steps_writes():
    from helpers import ROOT

    page = " ".join((ROOT / "docs/concepts/annotations.md").read_text().split())
    assert text(codec_for("steps", bound=63).annotation, 46, 10).replace(" | ", " ") in page
    for name in ("relay", "places"):
        annotation = codec_for(name, bound=63).annotation
        assert text(annotation, 14, 4).split(" | ")[1] in annotation.__doc__
    assert text(Lines(width=2), 46, 39).partition(" | ")[2].replace(" | ", " ") in " ".join(Lines.__doc__.split())
