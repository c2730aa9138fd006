"""The size of a largest matching in a bipartite graph, by Kuhn's recursive search for augmenting paths."""

from collections.abc import Callable
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Graph(Message):
    neighbours: list[list[int]]
    """For each left vertex, its right neighbours. The two sides have equally many vertices."""


class Answer(Claim):
    answer: int
    partner: dict[int, int]
    """The left partner of each matched right vertex."""
    left: list[int]
    right: list[int]
    """A vertex cover. Each edge of a matching needs a vertex of its own in it, so no matching is larger."""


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
        pairs = {(u, v) for v, u in claim.partner.items()}
        if not (pairs <= edges and len({u for u, _ in pairs}) == len(pairs) == claim.answer):
            raise Reject("the partners are no matching of that size")
        left, right = set(claim.left), set(claim.right)
        if len(left) + len(right) != claim.answer or not all(u in left or v in right for u, v in edges):
            raise Reject("the vertices are no cover of that size")

    def prove(self, x: Graph) -> Answer:
        partner = {}

        def augment(u, seen):
            for v in x.neighbours[u]:
                if v not in seen:
                    seen.add(v)
                    if v not in partner or augment(partner[v], seen):
                        partner[v] = u
                        return True
            return False

        unmatched = [u for u in range(len(x.neighbours)) if not augment(u, set())]
        # König's cover has one end of each matched edge: the right one if a search from an unmatched vertex reaches it.
        reached = set()
        for u in unmatched:
            augment(u, reached)
        left = [u for v, u in partner.items() if v not in reached]
        return Answer(answer=len(partner), partner=partner, left=left, right=sorted(reached))

    def solve(self, x: Graph) -> int:
        return self.prove(x).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Graph]]:
        return {"sparse": random_graph}
