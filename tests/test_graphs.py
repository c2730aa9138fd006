"""Both graph systems, with networkx as the oracle."""

from collections import Counter
from itertools import combinations, permutations, product
from random import Random

import networkx as nx
import pytest
from helpers import acceptance, codec_for, draws, verdict
from hypothesis import given
from hypothesis import strategies as st

import hf_selfprove
from hf_selfprove import Reject
from hf_selfprove.data.rows import crop_rows
from hf_selfprove.data.splits import InputSource
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.systems.graph_isomorphism.samplers import relabelled, shuffled
from hf_selfprove.systems.graph_isomorphism.search import Search
from hf_selfprove.systems.graph_isomorphism.swaps import Swaps
from hf_selfprove.systems.graph_isomorphism.system import DenyingCheater, GraphIsomorphism, Graphs
from hf_selfprove.systems.shortest_path.system import Route, ShortestPath

ISOMORPHISM, PATHS = GraphIsomorphism(), ShortestPath()
ONCE = GraphIsomorphism(repetitions=1)
PATH = Graphs(vertices=4, first=[[0, 1], [1, 2], [2, 3]], second=[[3, 0], [2, 0], [1, 3], [0, 3]])
ROUTE = {"vertices": 4, "edges": [[0, 1, 2], [1, 2, 0], [0, 2, 5], [0, 1, 9], [3, 0, 1]], "source": 0, "target": 2}


def graph(vertices, edges):
    made = nx.empty_graph(vertices)
    made.add_edges_from(edges)
    return made


def pair(first, second):
    first, second = (nx.convert_node_labels_to_integers(g) for g in (first, second))
    return Graphs(vertices=len(first), first=list(first.edges), second=shuffled(second.edges, len(second), Random(0)))


def is_verified(route, claim):
    return hf_selfprove.verify("shortest-path", {"input": route, **claim})["verified"]


@st.composite
def routes(draw):
    vertex = st.integers(0, (n := draw(st.integers(1, 7))) - 1)
    edges = draw(st.lists(st.tuples(vertex, vertex, st.sampled_from([0, 0, 1, 2, 3, 10**30])), max_size=16))
    return Route(vertices=n, edges=edges, source=draw(vertex), target=draw(vertex))


def test_drawn_pairs_are_balanced_and_have_equal_degrees():
    inputs = draws(ISOMORPHISM, 300)
    for x in inputs:
        first, second = graph(8, x.first), graph(8, x.second)
        assert x.vertices == 8 and sorted(d for _, d in first.degree) == sorted(d for _, d in second.degree)
        assert (ISOMORPHISM.solve(x) == "yes") == nx.is_isomorphic(first, second)
    assert 120 < Counter(map(ISOMORPHISM.solve, inputs))["yes"] < 180
    assert acceptance(ISOMORPHISM, HonestProver(ISOMORPHISM), inputs[:60]) == 1


def test_the_search_on_every_pair_of_small_graphs():
    atlas = [g for g in nx.graph_atlas_g() if len(g) == 5]
    for (i, first), (j, second) in product(enumerate(atlas), repeat=2):
        assert ISOMORPHISM.solve(pair(first, second)) == ("yes" if i == j else "no")


def test_the_search_on_graphs_that_colours_cannot_tell_apart():
    rook = nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4))
    cells = list(product(range(4), repeat=2))
    shrikhande = nx.Graph([((a, b), ((a + i) % 4, (b + j) % 4)) for a, b in cells for i, j in [(0, 1), (1, 0), (1, 1)]])
    edges = [nx.path_graph(2)] * 13  # 13! * 2^13 ways to match these, and each ends in the same failure
    hexagon, triangles = (nx.disjoint_union_all(edges + [nx.cycle_graph(k)] * (6 // k)) for k in (6, 3))
    for first, second in (rook, shrikhande), (hexagon, triangles):
        assert ISOMORPHISM.solve(pair(first, second)) == "no"
        assert acceptance(ONCE, HonestProver(ONCE), [pair(first, first), pair(second, second)]) == 1


@pytest.mark.parametrize(
    ("permutation", "reason"),
    [
        ([2, 0, 3, 1], None),
        ([1, 3, 0, 2], None),
        ([0, 1, 2, 3], "does not carry"),
        ([2, 0, 3, -3], "not a permutation"),
        ([2, 0, 3], "not a permutation"),
        ([2, 0, 2, 0], "not a permutation"),
    ],
)
def test_a_yes_needs_a_permutation(permutation, reason):
    found = verdict(ISOMORPHISM, PATH, {"answer": "yes", "proof": {"permutation": permutation}})
    assert found is None if reason is None else reason in found
    assert "not a permutation" in verdict(ISOMORPHISM, PATH, {"answer": "yes"})


def test_on_isomorphic_graphs_the_challenge_is_independent_of_the_coin():
    class Fixed:
        def __init__(self, coin, labels):
            self.choice, self.sample = lambda _: coin, lambda *_: labels

    claim = ISOMORPHISM.claim_type(answer="no")
    first, second = (
        Counter(repr(next(ISOMORPHISM.verify(PATH, claim, Fixed(coin, p)))) for p in permutations(range(4)))
        for coin in ("first", "second")
    )
    assert first == second and len(first) == 12


def test_a_false_no_passes_half_the_time_at_each_repetition():
    alike = [x for x in draws(ISOMORPHISM, 100) if ISOMORPHISM.solve(x) == "yes"][:40]
    assert acceptance(ONCE, DenyingCheater(), alike * 50) == pytest.approx(0.5, abs=0.035)
    assert acceptance(GraphIsomorphism(repetitions=3), DenyingCheater(), alike * 25) == pytest.approx(1 / 8, abs=0.035)
    assert (ISOMORPHISM.runs, ISOMORPHISM.soundness_error) == (10, 2**-10)


def test_the_prover_is_shown_the_graphs_and_nothing_else():
    x = next(x for x in draws(ISOMORPHISM, 10) if ISOMORPHISM.solve(x) == "no")
    (dialogue,) = driver.run(ISOMORPHISM, HonestProver(ISOMORPHISM), [x], seeded_coins=True)
    challenges = [each.messages[1].model_dump() for each in dialogue.repetitions]
    assert len(set(map(repr, challenges))) == 10
    for challenge in challenges:
        assert challenge == {"vertices": 8, "edges": sorted(map(sorted, challenge["edges"]))}


def test_a_crop_holds_the_keys_and_every_match_is_a_copy():
    codec, matches = codec_for("steps", 8, "graph-isomorphism"), Counter()
    for x in draws(ISOMORPHISM, 30):
        (crop,) = crop_rows(codec, 32, x, str(x))
        words = codec.encoding.text(crop["input_ids"]).split()
        lines = [words[start : start + 5] for start in range(0, len(words), 5)]
        assert [line[0] for line in lines[:8]] == [f"b{v}." for v in range(8)]
        for vertex, *key, match in lines[8:]:
            known = [line[4] for line in lines[:8] if line[1:3] == key[:2]]
            ties = int(key[2].removeprefix("#"))
            assert match in [*(known if vertex[0] == "a" else known[ties : ties + 1]), "none"]
            assert (match == "none") == (ties == len(known))
            matches[vertex[0], match == "none"] += 1
    assert len(matches) == 4


def swaps_for(x, width=8):
    """The words of the scratchpad, and the verifier's reason for rejecting the claim that they end with."""
    annotation = Swaps(system=ISOMORPHISM, width=width)
    words = [word for block in annotation.write(x, [next(ISOMORPHISM.prove(x))]) for word in block]
    assert set(words) <= set(annotation.vocabulary()) and len(words) <= annotation.max_tokens
    return words, verdict(ISOMORPHISM, x, annotation.read(x, words, ISOMORPHISM.claim_type))


@pytest.mark.parametrize("width", [8, 10])
def test_swaps_mend_the_matches_that_a_symmetry_spoils(width):
    explained, swapped = 0, 0
    for x in InputSource(ISOMORPHISM, {"mirrored": 1}, 8, "train").take(200):
        words, reason = swaps_for(x, width)
        assert reason is None and nx.is_isomorphic(graph(8, x.first), graph(8, x.second))
        end = words.index("so")
        latest, stated = (dict(w.split(">") for w in part if ">" in w) for part in (words[:end], words[end:]))
        explained, swapped = explained + (latest == stated), swapped + ("swap" in words)
    assert explained >= 190 and swapped > 100


@pytest.mark.parametrize("shape", [nx.cycle_graph(8), nx.cubical_graph(), nx.complete_graph(8), nx.empty_graph(3)])
def test_a_graph_whose_vertices_all_tie_still_gets_a_right_transcript(shape):
    assert swaps_for(pair(shape, shape))[1] is None


def test_a_crop_of_swaps_holds_the_edges_that_its_check_needs():
    codec = codec_for("swaps", 8, "graph-isomorphism")
    x = InputSource(ISOMORPHISM, {"mirrored": 1}, 8, "train").take(1)[0]
    (crop,) = crop_rows(codec, 48, x, "")
    words, whole = codec.encoding.text(crop["input_ids"]).split(), swaps_for(x)[0]
    assert words[: words.index("?") + 1] == codec.annotation.prompt(x) and "colour" not in words
    assert words[words.index("check") :] == whole[whole.index("check") : -1]


def test_the_search_itself_reaches_each_message_of_the_honest_prover():
    annotation, seen = Search(system=ISOMORPHISM, width=8), Counter()
    longest = pair(nx.complement(nx.cycle_graph(8)), nx.complement(nx.circulant_graph(8, [2])))
    inputs = [longest, *InputSource(ISOMORPHISM, {"any-pair": 1}, 8, "train").take(300)]
    for dialogue in driver.run(ONCE, HonestProver(ONCE), inputs, seeded_coins=True):
        x, messages = dialogue.input, dialogue.messages
        assert (messages[0].answer == "yes") == nx.is_isomorphic(*(graph(x.vertices, e) for e in (x.first, x.second)))
        for turn in range(0, len(messages), 2):
            *lines, last = annotation.write(x, messages[: turn + 1])
            words = [word for line in lines for word in line]
            assert {*words, *last} <= set(annotation.vocabulary()) and len(words + last) <= annotation.max_tokens
            assert type(messages[turn]).parse(annotation.read(x, words + last, type(messages[turn]))) == messages[turn]
            # The search has succeeded if it ends with a match of the last vertex.
            assert (lines[-1][0] == f"next{x.vertices - 1}") == (last[-1] in ("yes", "second"))
            if last[-1] == "yes":
                assert list({word[0]: word for word in words if ">" in word}.values()) == last[1:-1]
            seen[last[-1], "back0" in words] += 1
        seen[x.vertices] += 1
    assert seen.keys() >= {*range(2, 9), *product(("yes", "no", "first"), (False, True)), ("second", False)}


@pytest.mark.parametrize(
    "shapes",
    [
        (nx.path_graph(3), nx.path_graph(3)),
        (nx.empty_graph(1), nx.empty_graph(1)),
        (nx.wheel_graph(7), nx.wheel_graph(7)),
        (nx.cubical_graph(), nx.cubical_graph()),
        (nx.star_graph(4), nx.path_graph(5)),
        (nx.cycle_graph(6), nx.circulant_graph(6, [2])),
    ],
)
def test_the_built_in_prover_takes_the_graphs_that_people_try(shapes):
    record = hf_selfprove.load(system="graph-isomorphism")(pair(*shapes), repetitions=3, max_soundness_error=1)
    assert record["answer"] == ("yes" if nx.is_isomorphic(*shapes) else "no")


def test_relabelling_keeps_an_input_in_its_split():
    rng = Random(0)
    pairs, inputs = draws(ISOMORPHISM, 50), draws(PATHS, 50)
    for x in pairs:
        twin = Graphs(vertices=8, first=shuffled(x.second, 8, rng), second=shuffled(x.first, 8, rng)[::-1])
        assert ISOMORPHISM.canonical(twin) == ISOMORPHISM.canonical(x)
    for x in inputs:
        to = rng.sample(range(8), 8)
        edges = [[to[u], to[v], weight] for u, v, weight in x.edges[::-1]]
        twin = Route(vertices=8, edges=edges, source=to[x.source], target=to[x.target])
        assert PATHS.canonical(twin) == PATHS.canonical(x)
    assert len(set(map(ISOMORPHISM.canonical, pairs))) > 45 and len(set(map(PATHS.canonical, inputs))) == 50
    assert relabelled([[1, 0], [0, 1]], [5, 2]) == [[2, 5]]


@given(routes())
def test_distances_are_those_of_networkx_and_are_accepted(x):
    oracle = nx.MultiDiGraph()
    oracle.add_nodes_from(range(x.vertices))
    oracle.add_weighted_edges_from(x.edges)
    distance = nx.single_source_bellman_ford_path_length(oracle, x.source).get(x.target, "unreachable")
    claim = next(PATHS.prove(x)).model_dump()
    assert PATHS.solve(x) == claim["answer"] == distance and is_verified(x, claim)


def test_no_proof_passes_a_wrong_distance():
    paths = [list(path) for length in range(4) for path in product(range(-1, 3), repeat=length)]
    sets = [list(inside) for size in range(4) for inside in combinations(range(3), size)]
    potentials = [[0, *rest] for rest in product(range(-1, 5), repeat=2)]
    claims = [{"answer": "unreachable", "proof": {"closed_set": inside}} for inside in sets]
    claims += [{"answer": q[2], "proof": {"path": p, "potentials": q}} for p in paths for q in potentials]
    for edges, truth in [([[0, 1, 1], [1, 2, 1], [0, 2, 3]], 2), ([[0, 1, 0], [1, 0, 0], [2, 0, 1]], "unreachable")]:
        x = Route(vertices=3, edges=edges, source=0, target=2)
        assert {claim["answer"] for claim in claims if is_verified(x, claim)} == {truth}


@pytest.mark.parametrize(
    ("answer", "proof", "reason"),
    [
        (2, {"path": [0, 1, 2], "potentials": [-7, -5, -5, 100]}, None),
        (1, {"path": [0, 1, 2], "potentials": [0, 1, 1, 1]}, "weight is not the answer"),
        (5, {"path": [0, 2], "potentials": [0, 2, 5, 5]}, "climb by more"),
        (5, {"path": [0, 2], "potentials": [0, 2, 2, 2]}, "room for a shorter path"),
        (2, {"path": [0, 1, 2], "potentials": [0, 2, 2]}, "one potential for each"),
        (2, {"path": [0, 1, -2], "potentials": [0, 2, 2, 2]}, "does not lead"),
        ("unreachable", {"closed_set": [0, 1]}, "an edge leaves"),
        ("unreachable", {"closed_set": [0, 1, 2]}, "does not part"),
        ("unreachable", {"closed_set": [0, 1, -2]}, "out of range"),
        (2, None, "no proof"),
        (True, {}, "not an integer"),
    ],
)
def test_claims_about_a_route(answer, proof, reason):
    record = hf_selfprove.verify("shortest-path", {"input": ROUTE, "answer": answer, "proof": proof})
    assert (record["answer"], record["reason"]) == (2, None) if reason is None else reason in record["reason"]


def test_no_constant_distance_scores_well():
    inputs = draws(PATHS, 500)
    assert max(Counter(map(PATHS.solve, inputs)).values()) < 0.25 * 500
    assert min(Counter(PATHS.strata(x)["hops"] for x in inputs)[hops] for hops in ("unreachable", *"1234")) > 50


@pytest.mark.parametrize(
    ("kind", "change", "reason"),
    [
        (Route, {"vertices": 10**9}, "from 1 to 1000"),
        (Route, {"edges": [[0, 1, 1]] * 10**6}, "at most 5000 items"),
        (Route, {"edges": [[0, 1, -1]]}, "negative"),
        (Route, {"edges": [[0, 1]]}, "edges.0 must have 3 items"),
        (Route, {"edges": "[[0, 1, 0.5]]"}, "not an integer"),
        (Route, {"target": -1}, "number them from 0 to 3"),
        (Route, {"edges": [[1, 4, 1]]}, "number them from 0 to 3"),
        (Graphs, {"vertices": 33}, "from 1 to 32"),
        (Graphs, {"first": [[1, 1]]}, "two different vertices"),
        (Graphs, {"first": [[-1, 1]]}, "from 0 to 3"),
        (Graphs, {"first": "[" * 5000}, "not a list in brackets"),
        (Graphs, {"first": None}, "first is empty"),
    ],
)
def test_inputs_past_the_limits_are_refused(kind, change, reason):
    with pytest.raises(Reject, match=reason):
        kind.parse((ROUTE if kind is Route else PATH.model_dump()) | change)
