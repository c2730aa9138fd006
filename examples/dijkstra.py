"""The distances from vertex 0, by Dijkstra's algorithm with a heap."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import permutations
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Graph(Message):
    n: int
    edges: list[tuple[int, int, int]]
    """From, to and weight."""


class Dist(Claim):
    answer: dict[int, int]
    parent: dict[int, int]
    """The vertex before each one, on a shortest path to it."""


def random_graph(rng: Random, bound: int) -> Graph:
    n = rng.randint(3, bound)
    pairs = rng.sample(list(permutations(range(n), 2)), rng.randint(n, 2 * n))
    return Graph(n=n, edges=[(u, v, rng.randint(1, 9)) for u, v in pairs])


class Dijkstra(ProofSystem[Graph, Dist]):
    statement = "Give the distance from vertex 0 to every reachable vertex."
    guarantee = "An accepted answer holds the distance to each vertex that 0 reaches, and no other vertex."
    bounds = 3, 6, 12  # the least, the usual and the most vertices

    def admit(self, x: Graph) -> None:
        if not all(0 <= u < x.n and 0 <= v < x.n and w > 0 for u, v, w in x.edges):
            raise Reject("an edge needs two vertices below n, and a positive weight")

    def verify(self, x: Graph, claim: Dist, coins: Random) -> None:
        dist = claim.answer
        if dist.get(0) != 0:
            raise Reject("vertex 0 is not at distance 0")
        # No edge gains on the distances, so no path is shorter.
        if any(u in dist and (v not in dist or dist[v] > dist[u] + w) for u, v, w in x.edges):
            raise Reject("an edge gives a shorter path")
        # Each parent is nearer by the weight of its edge, so some path is as short.
        for v in dist.keys() - {0}:
            u = claim.parent.get(v)
            if u not in dist or (u, v, dist[v] - dist[u]) not in x.edges:
                raise Reject("a vertex has no parent that explains its distance")

    def prove(self, x: Graph) -> Iterator[Dist]:
        adj = defaultdict(list)
        for u, v, w in x.edges:
            adj[u].append((v, w))
        dist, parent = {0: 0}, {}
        heap = [(0, 0)]
        while heap:
            d, u = heapq.heappop(heap)
            if d > dist[u]:
                continue
            for v, w in adj[u]:
                if d + w < dist.get(v, float("inf")):
                    dist[v] = d + w
                    parent[v] = u
                    heapq.heappush(heap, (d + w, v))
        yield Dist(answer=dist, parent=parent)

    def solve(self, x: Graph) -> dict[int, int]:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Graph]]:
        return {"random": random_graph}
