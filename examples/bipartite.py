"""Is a graph bipartite? "yes" is proved by a colouring, and "no" by a closed walk of odd length."""

from collections.abc import Callable, Iterator
from itertools import combinations as pairs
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


class Bipartite(ProofSystem[Graph, Answer]):
    guarantee = 'An accepted answer is "yes" only if the graph is bipartite, and "no" only if it is not.'
    bounds = 5, 8, 64  # the least, the usual and the most vertices

    def verify(self, x: Graph, claim: Answer, coins: Random) -> None:
        red, cycle, edges = set(claim.proof.red), claim.proof.cycle, {*x.edges, *((v, u) for u, v in x.edges)}
        if claim.answer == "yes" and any((u in red) == (v in red) for u, v in edges):
            raise Reject("an edge joins two vertices of one colour")
        if claim.answer == "no" and not (len(cycle) % 2 and {(cycle[i - 1], v) for i, v in enumerate(cycle)} <= edges):
            raise Reject("the cycle is not odd, or not in the graph")

    def prove(self, x: Graph) -> Iterator[Answer]:
        arcs, paths = sorted([*x.edges, *((v, u) for u, v in x.edges)]), {}
        while new := [(u, v) for u, v in arcs if v not in paths]:  # grow trees, breadth first
            u, v = next((arc for seen in paths for arc in new if arc[0] == seen), (None, new[0][0]))
            paths[v] = [*paths.get(u, []), v]
        red = [v for v in paths if len(paths[v]) % 2]
        cycle = min((paths[u] + paths[v][:0:-1] for u, v in x.edges if (u in red) == (v in red)), key=len, default=[])
        yield Answer(answer="no" if cycle else "yes", proof=Witness(red=red, cycle=cycle))

    def solve(self, x: Graph) -> str:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Graph]]:
        return {"sparse": lambda r, n: Graph(edges=sorted(r.sample([*pairs(range(n), 2)], r.randint(n - 3, n + 1))))}
