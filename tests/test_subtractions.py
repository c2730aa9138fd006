import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_selfprove import Reject
from hf_selfprove.systems.gcd import subtractions
from hf_selfprove.systems.gcd.messages import GcdClaim, Pair
from hf_selfprove.systems.gcd.subtractions import Subtractions
from hf_selfprove.systems.gcd.system import Gcd

MULTIPLES = {"o": 1, "t": 3, "x": 10}


def reply(a, b, width=2):
    """The honest words, which have to fit the length limit and read back as the honest claim."""
    annotation, x = Subtractions(width=width), Pair(a=a, b=b)
    claim = next(Gcd().prove(x))
    (words,) = annotation.write(x, [claim])
    assert len(" ".join(words)) <= annotation.max_tokens
    assert GcdClaim.parse(annotation.read(x, words, GcdClaim)) == claim
    return words


def test_every_step_of_every_two_digit_pair_is_true():
    for a, b in product(range(100), repeat=2):
        for word in (word for word in reply(a, b) if word[0].isupper()):
            first, second, *products, result = (int(digits[::-1]) for digits in re.findall("[0-9]+", word))
            q = MULTIPLES[word[2] if "+" in word else word[8] if products else "o"]
            assert products == [q * second] * (q > 1)
            assert result == (first + q * second if "+" in word else first - q * second)


@given(st.data(), st.integers(1, 8))
def test_signed_pairs_of_any_width_read_back(data, width):
    numbers = st.integers(1 - 10**width, 10**width - 1)
    reply(data.draw(numbers), data.draw(numbers), width)


def test_the_claim_is_the_models_own_even_if_it_is_wrong():
    read = Subtractions(width=2).read(Pair(a=46, b=-39), ["nonsense", "g20u+", "v50", "u71"], GcdClaim)
    assert read == {"answer": 2, "proof": {"u": 17, "v": 5}}


@pytest.mark.parametrize(
    "text", ["", "u11 v31", "g10v+ u11", "g10v+ u11 u31", "g10v+ u11 v31 B", "g10v+ u1 v" + "9" * 9999]
)
def test_a_malformed_claim_is_rejected(text):
    with pytest.raises(Reject, match="well-formed"):
        Subtractions(width=2).read(Pair(a=46, b=39), text.split(), GcdClaim)


def test_the_documented_example_is_what_is_written():
    assert Subtractions(width=2).prompt(Pair(a=46, b=39)) == ["64,93"]
    assert " ".join(reply(46, 39)) in " ".join(subtractions.__doc__.split())
