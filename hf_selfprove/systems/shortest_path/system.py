"""Shortest paths in a directed graph with weights of 0 or more: the verifier and the honest prover."""

from collections.abc import Generator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import pairwise, permutations
from random import Random
from typing import Any

from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem, Sampler
from hf_selfprove.systems._graphs import fingerprint
from hf_selfprove.systems.shortest_path.messages import HEAVIEST_DRAWN, UNREACHABLE, Certificate, DistanceClaim, Route


def shortest_paths(vertices: int, edges: Sequence[Sequence[int]], source: int) -> dict[int, tuple[int, list[int]]]:
    """Dijkstra's algorithm: the distance and a path to each vertex that can be reached. The lower vertex wins a tie."""
    leaving: list[list[tuple[int, int]]] = [[] for _ in range(vertices)]
    for u, v, weight in edges:
        leaving[u].append((v, weight))
    best, queue = {source: (0, [source])}, [(0, source)]
    while queue:
        distance, u = heappop(queue)
        for v, weight in leaving[u] if distance == best[u][0] else ():
            if v not in best or distance + weight < best[v][0]:
                best[v] = distance + weight, [*best[u][1], v]
                heappush(queue, (distance + weight, v))
    return best


def by_hops(rng: Random, bound: int) -> Route:
    """Equal shares of unreachable targets, and of shortest paths of one, two, three, and four or more edges."""
    hops, pairs = rng.randrange(5), list(permutations(range(bound), 2))  # 0 hops stands for unreachable
    while True:
        chosen = sorted(rng.sample(pairs, rng.randint(3 * bound // 2, 5 * bound // 2)))
        edges, source = [[u, v, rng.randint(0, HEAVIEST_DRAWN)] for u, v in chosen], rng.randrange(bound)
        paths = shortest_paths(bound, edges, source)
        edge_counts = {v: min(4, len(path) - 1) for v, (_, path) in paths.items()}
        targets = [v for v in range(bound) if v != source and edge_counts.get(v, 0) == hops]
        if targets and len(paths) > 1:
            return Route(vertices=bound, edges=edges, source=source, target=rng.choice(targets))


class ShortestPath(ProofSystem[Route, DistanceClaim]):
    guarantee = (
        'An accepted answer is the least weight of a path from source to target, or "unreachable" if none exists.'
    )
    statement = (
        "Find the least weight of a directed path from source to target. Prove it with such a path, and with a "
        "potential for each vertex, such that no edge climbs by more than its weight and the climb from source to "
        'target is the answer. If there is no path, answer "unreachable", and give a closed_set that holds the source '
        "but not the target, and that no edge leaves."
    )
    examples = (
        {
            "input": {"vertices": 3, "edges": [[0, 1, 2], [1, 2, 3], [0, 2, 7]], "source": 0, "target": 2},
            "answer": 5,
            "proof": {"path": [0, 1, 2], "potentials": [0, 2, 5]},
        },
    )
    bounds = 5, 8, 64
    bound_unit = "vertices"

    def verify(self, x: Route, claim: DistanceClaim, coins: Random) -> None:
        """The path shows that the distance is at most the answer, and the potentials that it is at least the answer.

        No edge raises the potential by more than its weight, so no path weighs less than the total rise.
        """
        if claim.proof is None:
            raise Reject("no proof was given")
        if claim.answer == UNREACHABLE:
            return _verify_closed(x, set(claim.proof.closed_set))
        path, potentials = claim.proof.path, claim.proof.potentials
        lightest = {(u, v): weight for u, v, weight in sorted(x.edges, reverse=True)}
        if path[:1] != [x.source] or path[-1] != x.target or not all(step in lightest for step in pairwise(path)):
            raise Reject("the path does not lead from the source to the target along edges")
        if sum(lightest[step] for step in pairwise(path)) != claim.answer:
            raise Reject("the path's weight is not the answer")
        if len(potentials) != x.vertices:
            raise Reject("there is not one potential for each vertex")
        if any(potentials[v] - potentials[u] > weight for u, v, weight in x.edges):
            raise Reject("the potentials climb by more than an edge's weight")
        if potentials[x.target] - potentials[x.source] != claim.answer:
            raise Reject("the potentials leave room for a shorter path")

    def solve(self, x: Route) -> int | str:
        return shortest_paths(x.vertices, x.edges, x.source).get(x.target, (UNREACHABLE,))[0]

    def prove(self, x: Route) -> Generator[Message, Any, None]:
        paths = shortest_paths(x.vertices, x.edges, x.source)
        if x.target not in paths:
            yield DistanceClaim(answer=UNREACHABLE, proof=Certificate(closed_set=sorted(paths)))
            return
        answer, path = paths[x.target]
        # Capped at the answer, so that a prover can stop once it has reached the target.
        potentials = [min(answer, paths[v][0]) if v in paths else answer for v in range(x.vertices)]
        yield DistanceClaim(answer=answer, proof=Certificate(path=path, potentials=potentials))

    def samplers(self) -> Mapping[str, Sampler]:
        return {"by-hops": by_hops}

    def annotations(self) -> Mapping[str, type[Annotation]]:
        from hf_selfprove.systems.shortest_path.steps import Steps

        return {"steps": Steps}

    def canonical(self, x: Route) -> str:
        links: list[list[tuple[int, int]]] = [[] for _ in range(x.vertices)]
        for u, v, weight in x.edges:
            links[u].append((weight, v))
            links[v].append((-weight - 1, u))
        return fingerprint(links, [(v == x.source) + 2 * (v == x.target) for v in range(x.vertices)])

    def strata(self, x: Route) -> dict[str, str]:
        paths = shortest_paths(x.vertices, x.edges, x.source)
        return {"hops": str(len(paths[x.target][1]) - 1) if x.target in paths else UNREACHABLE}


def _verify_closed(x: Route, inside: set[int]) -> None:
    if not inside <= set(range(x.vertices)):
        raise Reject("the set holds a vertex that is out of range")
    if x.source not in inside or x.target in inside:
        raise Reject("the set does not part the source from the target")
    if any(u in inside and v not in inside for u, v, _ in x.edges):
        raise Reject("an edge leaves the set")
