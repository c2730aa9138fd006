"""The messages of the graph isomorphism system."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hf_selfprove.proofs.messages import Claim, Message

MAX_VERTICES = 32
Edges = Annotated[list[Annotated[list[int], Field(min_length=2, max_length=2)]], Field(max_length=MAX_VERTICES**2)]


class Graphs(Message):
    """Two undirected graphs on the vertices from 0. An edge that is given twice counts once."""

    vertices: int
    first: Edges
    second: Edges

    @model_validator(mode="after")
    def _are_graphs(self) -> Self:
        if not 1 <= self.vertices <= MAX_VERTICES:
            raise ValueError(f"vertices must be from 1 to {MAX_VERTICES}")
        for u, v in self.first + self.second:
            if u == v or not (0 <= u < self.vertices and 0 <= v < self.vertices):
                raise ValueError(f"an edge must join two different vertices: number them from 0 to {self.vertices - 1}")
        return self


class Permutation(Message):
    permutation: Annotated[list[int], Field(max_length=MAX_VERTICES)]
    """For each vertex of the first graph, its image in the second."""


class IsomorphismClaim(Claim):
    answer: Literal["yes", "no"]
    proof: Permutation | None = None


class Shuffled(Message):
    vertices: int
    edges: Edges


class Origin(Message):
    graph: Literal["first", "second"]
