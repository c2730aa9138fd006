"""What the graph systems share: colour refinement, the hash and isomorphism test on it, and a base annotation."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from pydantic import Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.messages import Reject

Neighbours = list[list[int]]
Links = Sequence[Sequence[tuple[int, int]]]
"""For each vertex, the label and the other end of each of its edges."""

_ROUNDS = 3  # of refinement, for a fingerprint


def refinements(links: Links, colours: Sequence[int]) -> Iterator[tuple[list[int], list[Any]]]:
    """Colour refinement (Weisfeiler-Leman): yields each round's colours and sorted signatures until stable.

    A vertex's signature is its colour with those of its neighbours. Neither depends on how the vertices are numbered.
    """
    while True:
        signatures = [
            (colour, tuple(sorted([(label, colours[other]) for label, other in edges])))
            for colour, edges in zip(colours, links, strict=True)
        ]
        ordered = sorted(signatures)
        ranks = {signature: rank for rank, signature in enumerate(dict.fromkeys(ordered))}
        colours, before = [ranks[signature] for signature in signatures], colours
        yield colours, ordered
        if len(ranks) == len(set(before)):
            return


def fingerprint(links: Links, colours: Sequence[int]) -> str:
    """A hash that renumbering the vertices does not change. It decides an input's split, so it must stay as it is."""
    rounds = [signatures for _, signatures in islice(refinements(links, colours), _ROUNDS)]
    return hashlib.blake2b(repr(rounds).encode(), digest_size=16).hexdigest()


def neighbours(vertices: int, edges: Sequence[Sequence[int]]) -> Neighbours:
    found: list[set[int]] = [set() for _ in range(vertices)]
    for u, v in edges:
        found[u].add(v)
        found[v].add(u)
    return list(map(sorted, found))


def isomorphism(first: Neighbours, second: Neighbours, colours: list[int] | None = None) -> list[int] | None:
    """The lexicographically first isomorphism that preserves `colours`, or None.

    `colours` lists the first graph's vertices and then the second's. The search refines, and backtracks on ties.
    """
    n = len(first)
    links = [[(0, u + offset) for u in row] for offset, graph in ((0, first), (n, second)) for row in graph]
    for colours, _ in refinements(links, colours or [0] * 2 * n):  # noqa: B020
        if sorted(colours[:n]) != sorted(colours[n:]):
            return None
    assert colours
    ours, theirs = colours[:n], colours[n:]
    vertex = next((v for v in range(n) if ours.count(ours[v]) > 1), None)
    if vertex is None:
        return list(map(theirs.index, ours))
    failed: list[int] = []
    for image in (w for w in range(n) if theirs[w] == ours[vertex]):
        # An image that a symmetry maps to a failed one would fail too, and finding the symmetry is far quicker.
        if not any(isomorphism(second, second, _marked(theirs, w) + _marked(theirs, image)) for w in failed):
            if found := isomorphism(first, second, _marked(ours, vertex) + _marked(theirs, image)):
                return found
            failed.append(image)
    return None


def _marked(colours: list[int], vertex: int) -> list[int]:
    return [-1 if v == vertex else colour for v, colour in enumerate(colours)]


class GraphAnnotation(Annotation):
    width: int = Field(ge=1, le=64)
    """The most vertices. A smaller graph is padded with isolated vertices."""

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        return {"width": bound}

    def check_range(self, bound: int) -> None:
        if bound > self.width:
            raise SelfProveError(
                f"Graphs of {bound} vertices do not fit this format, which holds {self.width}. Lower the bound, or "
                "train a new model with a larger format.options.width."
            )

    def require_room(self, vertices: int) -> None:
        if vertices > self.width:
            raise Reject(
                f"the graph is too large for this model, which reads up to {self.width} vertices; "
                "train one with a larger data.bound"
            )
