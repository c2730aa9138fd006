"""Random pairs of graphs, and the renumbering that the verifier uses too."""

from collections.abc import Sequence
from itertools import combinations
from random import Random

from hf_selfprove.systems._graphs import isomorphism, neighbours
from hf_selfprove.systems.graph_isomorphism.messages import Graphs

Edge = tuple[int, int]


def relabelled(edges: Sequence[Sequence[int]], labels: Sequence[int]) -> list[list[int]]:
    """The edges with renumbered vertices, sorted and without repeats, so that their order gives nothing away."""
    return [list(edge) for edge in sorted({tuple(sorted((labels[u], labels[v]))) for u, v in edges})]


def shuffled(edges: Sequence[Sequence[int]], vertices: int, coins: Random) -> list[list[int]]:
    return relabelled(edges, coins.sample(range(vertices), vertices))


def _swapped(rng: Random, edges: Sequence[Edge], tries: int) -> list[Edge]:
    """A graph with the same degrees: pairs of edges exchange their ends."""
    edges = list(edges)
    for _ in range(tries if len(edges) > 1 else 0):
        i, j = rng.sample(range(len(edges)), 2)
        (a, b), (c, d) = edges[i], rng.sample(edges[j], 2)
        swapped = (min(a, c), max(a, c)), (min(b, d), max(b, d))
        if len({a, b, c, d}) == 4 and not any(edge in edges for edge in swapped):
            edges[i], edges[j] = swapped
    return edges


def same_degrees(rng: Random, bound: int) -> Graphs:
    """Half of the pairs are isomorphic. The rest differ by swaps of edges' ends, which keep every degree."""
    pairs = list(combinations(range(bound), 2))
    while True:
        first = rng.sample(pairs, rng.randint(5 * bound // 4, 7 * bound // 4))
        second = _swapped(rng, first, 4 * bound)
        # Both answers start from a non-isomorphic pair, so that one graph alone says nothing about the answer.
        if not isomorphism(neighbours(bound, first), neighbours(bound, second)):
            other = rng.choice([first, second])
            return Graphs(vertices=bound, first=shuffled(first, bound, rng), second=shuffled(other, bound, rng))


def mirrored(rng: Random, bound: int) -> Graphs:
    """Isomorphic pairs with a symmetry that moves several vertices, which `same_degrees` seldom gives."""
    moved = 2 * rng.randint(2, bound // 2)
    mirror = [v ^ 1 if v < moved else v for v in range(bound)]
    edges: set[frozenset[int]] = set()
    count = rng.randint(5 * bound // 4, 7 * bound // 4)
    while len(edges) < count:
        u, v = rng.sample(range(bound), 2)
        edges |= {frozenset((u, v)), frozenset((mirror[u], mirror[v]))}
    graph = sorted(map(sorted, edges))
    return Graphs(vertices=bound, first=shuffled(graph, bound, rng), second=shuffled(graph, bound, rng))


def any_pair(rng: Random, bound: int) -> Graphs:
    """Graphs of every size and density, against a copy, another of the same degrees, or one with as many edges."""
    vertices = max(rng.randint(1, bound) for _ in range(3))
    pairs = list(combinations(range(vertices), 2))
    first = rng.sample(pairs, rng.randint(0, len(pairs))) if rng.random() < 0.5 else _symmetric(rng, vertices)
    first = _swapped(rng, first, rng.choice((0, 4 * vertices)))
    others = first, _swapped(rng, first, 4 * vertices), rng.sample(pairs, len(first)), _symmetric(rng, vertices)
    (second,) = rng.choices(others, weights=(3, 5, 1, 1))
    return Graphs(vertices=vertices, first=shuffled(first, vertices, rng), second=shuffled(second, vertices, rng))


def _symmetric(rng: Random, vertices: int) -> list[Edge]:
    """A graph that a random permutation maps to itself. It is regular if the permutation is one cycle."""
    symmetry, density = rng.sample(range(vertices), vertices), rng.uniform(0.1, 0.9)
    is_edge: dict[Edge, bool] = {}
    for u, v in combinations(range(vertices), 2):
        is_joined = rng.random() < density
        while (u, v) not in is_edge:
            is_edge[u, v] = is_joined
            u, v = sorted((symmetry[u], symmetry[v]))
    return [pair for pair in is_edge if is_edge[pair]]
