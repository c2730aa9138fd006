"""The honest prover's search for an isomorphism."""

from collections.abc import Sequence

from hf_selfprove.systems._graphs import refinements

Neighbours = list[list[int]]


def neighbours(vertices: int, edges: Sequence[Sequence[int]]) -> Neighbours:
    found: list[set[int]] = [set() for _ in range(vertices)]
    for u, v in edges:
        found[u].add(v)
        found[v].add(u)
    return list(map(sorted, found))


def isomorphism(first: Neighbours, second: Neighbours, colours: list[int] | None = None) -> list[int] | None:
    """The first, in lexical order, that keeps `colours`: those of the first graph's vertices, then the second's."""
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
        # A symmetry of the second graph would carry a failure over, and finding it is far quicker than failing again.
        if not any(isomorphism(second, second, _marked(theirs, w) + _marked(theirs, image)) for w in failed):
            if found := isomorphism(first, second, _marked(ours, vertex) + _marked(theirs, image)):
                return found
            failed.append(image)
    return None


def _marked(colours: list[int], vertex: int) -> list[int]:
    return [-1 if v == vertex else colour for v, colour in enumerate(colours)]
