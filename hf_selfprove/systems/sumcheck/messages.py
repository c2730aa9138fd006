"""The messages of the sum-check protocol."""

from typing import Annotated

from pydantic import Field

from hf_selfprove.proofs.messages import Claim, Message

MAX_DEGREE, MAX_VARIABLES, MAX_MODULUS = 8, 12, 2**32
Table = Annotated[list[int], Field(max_length=2**MAX_VARIABLES)]


class Product(Message):
    tables: Annotated[list[Table], Field(max_length=MAX_DEGREE)]


class Polynomial(Message):
    """A polynomial in one variable, by its values at 0, 1, 2 and so on."""

    values: Table


class SumClaim(Claim):
    answer: int
    proof: Polynomial


class Point(Message):
    variable: int
    value: int
