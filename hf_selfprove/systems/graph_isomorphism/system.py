"""Graph isomorphism, with the protocol of Goldreich, Micali and Wigderson for "no": the verifier and its provers."""

from collections.abc import Generator, Mapping, Sequence
from itertools import combinations
from random import Random
from typing import Any

from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.driver import Prover
from hf_selfprove.proofs.messages import Challenge, Message, Reject
from hf_selfprove.proofs.system import RepeatedSystem, Sampler
from hf_selfprove.systems._graphs import fingerprint, isomorphism, neighbours
from hf_selfprove.systems.graph_isomorphism.messages import (
    MAX_VERTICES,
    Graphs,
    IsomorphismClaim,
    Origin,
    Permutation,
    Shuffled,
)
from hf_selfprove.systems.graph_isomorphism.samplers import any_pair, mirrored, relabelled, same_degrees, shuffled


class GraphIsomorphism(RepeatedSystem[Graphs, IsomorphismClaim]):
    guarantee = "An accepted answer says rightly whether the two graphs are isomorphic."
    statement = (
        'Say whether two undirected graphs on the vertices from 0 are isomorphic. Prove "yes" with a permutation that '
        'gives each vertex of the first graph its image in the second. "no" takes no proof: the verifier relabels one '
        "of the two graphs, and you say which it was."
    )
    examples = (
        {
            "input": {"vertices": 3, "first": [[0, 1], [1, 2]], "second": [[0, 1], [0, 2]]},
            "answer": "yes",
            "proof": {"permutation": [1, 0, 2]},
        },
    )
    exchanges = Shuffled, Origin
    rounds = 2
    repetition_error = 0.5
    bounds = 8, 8, MAX_VERTICES
    bound_unit = "vertices"

    def verify(self, x: Graphs, claim: IsomorphismClaim, coins: Random) -> Generator[Challenge, Any, None]:
        if claim.answer == "yes":
            if claim.proof is None or sorted(claim.proof.permutation) != list(range(x.vertices)):
                raise Reject("the proof is not a permutation of the vertices")
            if relabelled(x.first, claim.proof.permutation) != relabelled(x.second, range(x.vertices)):
                raise Reject("the permutation does not carry the first graph to the second")
            return
        # If the graphs were isomorphic, shuffles of both would have one distribution, and the prover could only guess.
        coin = coins.choice(["first", "second"])
        edges = shuffled(getattr(x, coin), x.vertices, coins)
        reply = yield Challenge(Shuffled(vertices=x.vertices, edges=edges), Origin)
        if reply.graph != coin:
            raise Reject("the shuffled graph was not recognised")

    def solve(self, x: Graphs) -> str:
        return "yes" if _match(x, x.second) else "no"

    def prove(self, x: Graphs) -> Generator[Message, Any, None]:
        if permutation := _match(x, x.second):
            yield IsomorphismClaim(answer="yes", proof=Permutation(permutation=permutation))
        else:
            challenge = yield IsomorphismClaim(answer="no")
            yield Origin(graph="first" if _match(x, challenge.edges) else "second")

    def cheaters(self) -> Mapping[str, Prover]:
        return {"the order of the edges": DenyingCheater()}

    def samplers(self) -> Mapping[str, Sampler]:
        return {"same-degrees": same_degrees, "mirrored": mirrored, "any-pair": any_pair}

    def annotations(self) -> Mapping[str, type[Annotation]]:
        from hf_selfprove.systems.graph_isomorphism.search import Search
        from hf_selfprove.systems.graph_isomorphism.steps import Steps
        from hf_selfprove.systems.graph_isomorphism.swaps import Swaps

        return {"steps": Steps, "swaps": Swaps, "search": Search}

    def canonical(self, x: Graphs) -> str:
        graphs = ([[(0, u) for u in row] for row in neighbours(x.vertices, edges)] for edges in (x.first, x.second))
        return ",".join(sorted(fingerprint(links, [0] * x.vertices) for links in graphs))

    def strata(self, x: Graphs) -> dict[str, str]:
        return {"answer": self.solve(x), "edges": str(len(relabelled(x.first, range(x.vertices))))}


def _match(x: Graphs, edges: Sequence[Sequence[int]]) -> list[int] | None:
    return isomorphism(neighbours(x.vertices, x.first), neighbours(x.vertices, edges))


class DenyingCheater:
    """For testing the verifier: answers "no", and then guesses the shuffled graph from the order of its edges."""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [{"graph": self._guess(d.input, d.messages[-1])} if d.messages else {"answer": "no"} for d in dialogues]

    def _guess(self, x: Any, challenge: Any) -> str:
        def pattern(edges: list[list[int]]) -> list[bool]:
            return [bool(set(e) & set(f)) for e, f in combinations(edges, 2)]

        return "first" if pattern(challenge.edges) == pattern(x.first) else "second"
