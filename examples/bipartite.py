"""Is a graph bipartite? "yes" is proved by a colouring, and "no" by a closed walk of odd length."""

from collections.abc import Callable, Iterator
from itertools import combinations
from random import Random
from typing import Literal

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Graph(Message):
    edges: list[tuple[int, int]]


class Witness(Message):
    red: list[int]
    cycle: list[int]


class Answer(Claim):
    answer: Literal["yes", "no"]
    proof: Witness


def arcs(graph: Graph) -> set[tuple[int, int]]:
    """Each edge, in both directions."""
    return {*graph.edges, *((v, u) for u, v in graph.edges)}


def search(graph: Graph) -> dict[int, list[int]]:
    """Breadth first: the path to each vertex from the least vertex of its component, in the order of discovery."""
    ordered, paths = sorted(arcs(graph)), {}
    for root, _ in ordered:
        if root in paths:
            continue
        paths[root], queue = [root], [root]
        for vertex in queue:
            for u, v in ordered:
                if u == vertex and v not in paths:
                    paths[v] = [*paths[u], v]
                    queue.append(v)
    return paths


def sparse_graph(rng: Random, vertices: int) -> Graph:
    pairs = list(combinations(range(vertices), 2))
    return Graph(edges=sorted(rng.sample(pairs, rng.randint(vertices - 3, vertices + 1))))


class Bipartite(ProofSystem[Graph, Answer]):
    guarantee = 'An accepted answer is "yes" only if the graph is bipartite, and "no" only if it is not.'
    bounds = 5, 8, 64  # the least, the usual and the most vertices

    def verify(self, x: Graph, claim: Answer, coins: Random) -> None:
        red, cycle = set(claim.proof.red), claim.proof.cycle
        if claim.answer == "yes":
            if any((u in red) == (v in red) for u, v in x.edges):
                raise Reject("an edge joins two vertices of one colour")
        else:
            steps = {(cycle[i - 1], cycle[i]) for i in range(len(cycle))}
            if not (len(cycle) % 2 and steps <= arcs(x)):
                raise Reject("the cycle is not odd, or not in the graph")

    def prove(self, x: Graph) -> Iterator[Answer]:
        paths = search(x)
        red = [vertex for vertex, path in paths.items() if len(path) % 2]
        # An edge within one colour closes an odd walk: from the root to one end, and back from the other.
        walks = [paths[u] + paths[v][:0:-1] for u, v in x.edges if (u in red) == (v in red)]
        yield Answer(answer="no" if walks else "yes", proof=Witness(red=red, cycle=min(walks, key=len, default=[])))

    def solve(self, x: Graph) -> str:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Graph]]:
        return {"sparse": sparse_graph}
