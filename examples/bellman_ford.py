"""The distances from vertex 0 in a graph with negative edges, by Bellman and Ford's algorithm."""

from collections.abc import Callable, Iterator
from itertools import permutations
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject

FAR = 9999  # more than any path of the sampler's graphs weighs


class Graph(Message):
    vertices: int
    edges: list[tuple[int, int, int]]
    """From, to and weight."""


class Tree(Message):
    parents: list[int]


class Answer(Claim):
    answer: list[int]
    proof: Tree


def random_graph(rng: Random, vertices: int) -> Graph:
    """Vertex 0 reaches every other. Shifting weights by heights makes negative edges, but no negative cycle."""
    order = [0, *rng.sample(range(1, vertices), vertices - 1)]
    arcs = {(rng.choice(order[:place]), order[place]) for place in range(1, vertices)}
    arcs.update(rng.sample(list(permutations(range(vertices), 2)), vertices))
    heights = [rng.randint(0, 499) for _ in range(vertices)]
    edges = [(u, v, rng.randint(1, 999) + heights[u] - heights[v]) for u, v in sorted(arcs)]
    return Graph(vertices=vertices, edges=edges)


def reached_along(arcs: list[tuple[int, int]], vertices: int) -> set[int]:
    reached = {0}
    for _ in range(vertices):
        reached |= {v for u, v in arcs if u in reached}
    return reached


class BellmanFord(ProofSystem[Graph, Answer]):
    guarantee = "An accepted answer lists the least weight of a path from vertex 0 to each vertex."
    bounds = 3, 6, 10  # the least, the usual and the most vertices

    def admit(self, x: Graph) -> None:
        if x.vertices < 1 or not all(0 <= end < x.vertices for u, v, _ in x.edges for end in (u, v)):
            raise Reject("an edge has an end that is no vertex")
        if len(reached_along([(u, v) for u, v, _ in x.edges], x.vertices)) < x.vertices:
            raise Reject("vertex 0 does not reach every other")
        least = [0] * x.vertices
        for u, v, weight in x.edges * x.vertices:
            least[v] = min(least[v], least[u] + weight)
        if any(least[u] + weight < least[v] for u, v, weight in x.edges):
            raise Reject("a cycle has a negative weight, so no path is the shortest")

    def verify(self, x: Graph, claim: Answer, coins: Random) -> None:
        distance, parents = claim.answer, claim.proof.parents
        if not len(distance) == len(parents) == x.vertices or distance[0] != 0:
            raise Reject("there is not one distance and one parent for each vertex, with 0 for the first")
        # The distances are potentials: no edge gains on them, so no path is shorter.
        if any(distance[u] + weight < distance[v] for u, v, weight in x.edges):
            raise Reject("an edge gives a shorter path")
        # And the parents lead along tight edges, so some path is as short.
        tight = [(u, v) for u, v, weight in x.edges if parents[v] == u and distance[u] + weight == distance[v]]
        if len(reached_along(tight, x.vertices)) < x.vertices:
            raise Reject("the parents give no path of the stated weight")

    def prove(self, x: Graph) -> Iterator[Answer]:
        distance, parents = [FAR] * x.vertices, [0] * x.vertices
        distance[0] = 0
        changed = True
        while changed:
            changed = False
            for u, v, weight in x.edges:
                here = distance[u]
                if here < FAR:
                    through = here + weight
                    if through < distance[v]:
                        distance[v], parents[v], changed = through, u, True
        yield Answer(answer=distance, proof=Tree(parents=parents))

    def solve(self, x: Graph) -> list[int]:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Graph]]:
        return {"sparse": random_graph}
