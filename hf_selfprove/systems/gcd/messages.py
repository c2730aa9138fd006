"""The messages of the GCD system, and the arithmetic that its prover and its annotations share."""

from collections.abc import Iterator

from hf_selfprove.proofs.messages import Claim, Message


class Pair(Message):
    a: int
    b: int


class Bezout(Message):
    u: int
    v: int


class GcdClaim(Claim):
    answer: int
    proof: Bezout | None = None


def euclid(a: int, b: int) -> Iterator[tuple[int, int, int]]:
    """The rows (r, u, v) of the extended algorithm, with r = u*a + v*b, down to r = 0."""
    row, following = (a, 1, 0), (b, 0, 1)
    yield row
    yield following
    while following[0]:
        q = row[0] // following[0]
        row, following = following, (row[0] - q * following[0], row[1] - q * following[1], row[2] - q * following[2])
        yield following


def signed(x: Pair, u: int, v: int) -> tuple[int, int]:
    """Convert Bezout coefficients of (|a|, |b|) to those of (a, b), or the other way round."""
    return (-u if x.a < 0 else u), (-v if x.b < 0 else v)
