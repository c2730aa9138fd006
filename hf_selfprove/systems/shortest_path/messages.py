"""The messages of the shortest-path system."""

from typing import Annotated, Final, Literal, Self

from pydantic import Field, model_validator

from hf_selfprove.proofs.messages import Claim, Message

MAX_VERTICES, MAX_EDGES = 1000, 5000
HEAVIEST_DRAWN = 9
UNREACHABLE: Final = "unreachable"
Vertices = Annotated[list[int], Field(max_length=MAX_VERTICES)]


class Route(Message):
    """Each edge is [from, to, weight], on the vertices from 0."""

    vertices: int
    edges: Annotated[list[Annotated[list[int], Field(min_length=3, max_length=3)]], Field(max_length=MAX_EDGES)]
    source: int
    target: int

    @model_validator(mode="after")
    def _is_a_graph(self) -> Self:
        if not 1 <= self.vertices <= MAX_VERTICES:
            raise ValueError(f"vertices must be from 1 to {MAX_VERTICES}")
        ends = [self.source, self.target, *(end for u, v, _ in self.edges for end in (u, v))]
        if min(ends) < 0 or max(ends) >= self.vertices:
            raise ValueError(f"a vertex is out of range: number them from 0 to {self.vertices - 1}")
        if any(weight < 0 for _, _, weight in self.edges):
            raise ValueError("a weight is negative")
        return self


class Certificate(Message):
    """A path and potentials for a distance; or for an unreachable target, a set that no edge leaves."""

    path: Vertices = []  # noqa: RUF012 (pydantic copies a default)
    potentials: Vertices = []  # noqa: RUF012
    closed_set: Vertices = []  # noqa: RUF012


class DistanceClaim(Claim):
    answer: int | Literal["unreachable"]
    proof: Certificate | None = None
