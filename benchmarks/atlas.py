"""A graph prover on every graph of up to 7 vertices, and on well-known ones of 8, at one greedy attempt.

    python benchmarks/atlas.py [MODEL] [SPLIT ...]

Each graph meets a renumbered copy, and another graph with as many vertices and edges. The atlas is networkx's, from
Read and Wilson's "An Atlas of Graphs".
"""

import sys
from collections import defaultdict
from random import Random

import networkx as nx

import hf_selfprove
from hf_selfprove.data.splits import SPLITS, split_of
from hf_selfprove.systems.graph_isomorphism.messages import Graphs
from hf_selfprove.systems.graph_isomorphism.samplers import shuffled


def named_graphs():
    """With their complements. The cycles, the cube, the Wagner graph and several others are regular."""
    makers = nx.path_graph, nx.cycle_graph, nx.wheel_graph, nx.complete_graph
    graphs = [make(8) for make in makers] + [nx.star_graph(7), nx.ladder_graph(4), nx.cubical_graph()]
    graphs += [nx.circulant_graph(8, steps) for steps in ([2], [4], [1, 2], [1, 3], [1, 4], [2, 4])]
    graphs += [nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(5)), nx.complete_bipartite_graph(3, 5)]
    return graphs + list(map(nx.complement, graphs))


def pairs(graphs, rng):
    alike = defaultdict(list)
    for graph in graphs:
        alike[len(graph), graph.size()].append(graph)
    for graph in graphs:
        n, others = len(graph), [other for other in alike[len(graph), graph.size()] if other is not graph]
        for kind, other in [("a copy", graph), *(("another", other) for other in rng.sample(others, bool(others)))]:
            yield kind, Graphs(vertices=n, first=list(map(list, graph.edges)), second=shuffled(other.edges, n, rng))


def main(model="builtin:graph-isomorphism", *splits):
    prover, rng = hf_selfprove.load(model), Random(0)
    for name, graphs in ("atlas", nx.graph_atlas_g()[1:]), ("8 vertices", named_graphs()):
        asked = [(kind, x) for kind, x in pairs(graphs, rng) if split_of(prover.system, x) in (splits or SPLITS)]
        verdicts = defaultdict(list)
        for (kind, x), record in zip(asked, prover([x for _, x in asked]), strict=True):
            verdicts[kind, split_of(prover.system, x)].append(record["verified"])
        for (kind, split), each in sorted(verdicts.items()):
            print(f"{name}, against {kind}, {split} split: {sum(each)} of {len(each)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
