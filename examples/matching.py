"""The size of a largest matching in a bipartite graph, by augmenting paths."""

from collections.abc import Callable, Iterator
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject

FREE = -1


class Graph(Message):
    neighbours: list[list[int]]
    """For each left vertex, its right neighbours. The two sides have equally many vertices."""


class Certificate(Message):
    partners: list[int]
    """For each right vertex, its left partner, or -1."""
    left: list[int]
    right: list[int]
    """A vertex cover. Each edge of a matching needs a vertex of its own in it, so no matching is larger."""


class Answer(Claim):
    answer: int
    proof: Certificate


def random_graph(rng: Random, side: int) -> Graph:
    return Graph(neighbours=[sorted(rng.sample(range(side), rng.randint(1, 3))) for _ in range(side)])


class Matching(ProofSystem[Graph, Answer]):
    guarantee = "An accepted answer is the number of edges in a largest matching."
    bounds = 3, 7, 12  # the least, the usual and the most vertices on a side

    def admit(self, x: Graph) -> None:
        if not all(0 <= v < len(x.neighbours) for row in x.neighbours for v in row):
            raise Reject("a neighbour is no vertex")

    def verify(self, x: Graph, claim: Answer, coins: Random) -> None:
        edges = {(u, v) for u, row in enumerate(x.neighbours) for v in row}
        pairs = {(u, v) for v, u in enumerate(claim.proof.partners) if u != FREE}
        if not (pairs <= edges and len({u for u, _ in pairs}) == len(pairs) == claim.answer):
            raise Reject("the partners are no matching of that size")
        left, right = set(claim.proof.left), set(claim.proof.right)
        if len(left) + len(right) != claim.answer or not all(u in left or v in right for u, v in edges):
            raise Reject("the vertices are no cover of that size")

    def prove(self, x: Graph) -> Iterator[Answer]:
        n = len(x.neighbours)
        partners, taken = [FREE] * n, [FREE] * n  # of the right vertices, and of the left ones
        visitor, came_from = [FREE] * n, [FREE] * n  # of each right vertex: the latest search to reach it, and how
        stuck = [False] * n  # the right vertices that a failed search has reached, which no later path can use
        size, stack = 0, []
        for root in range(n):
            end = FREE
            stack.append(root)
            while stack:
                u = stack.pop()
                for v in x.neighbours[u]:
                    if end == FREE and visitor[v] != root and not stuck[v]:
                        visitor[v], came_from[v] = root, u
                        if partners[v] == FREE:
                            end = v
                        else:
                            stack.append(partners[v])
            if end == FREE:
                for v in range(n):
                    if visitor[v] == root:
                        stuck[v] = True
            else:
                size += 1
            while end != FREE:  # swap the edges along the path
                u = came_from[end]
                before = taken[u]
                partners[end], taken[u] = u, end
                end = before
        # König's cover has one end of each matched edge: the right one if a failed search has reached it.
        left, right = [], []
        for v in range(n):
            if stuck[v]:
                right.append(v)
            elif partners[v] != FREE:
                left.append(partners[v])
        yield Answer(answer=size, proof=Certificate(partners=partners, left=left, right=right))

    def solve(self, x: Graph) -> int:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Graph]]:
        return {"sparse": random_graph}
