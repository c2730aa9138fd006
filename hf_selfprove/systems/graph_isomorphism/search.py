"""A scratchpad for graph isomorphism that is a complete search: backtracking, with forward checking.

A set of vertices is one word, such as `{025}`, whose factors are its members. So an intersection takes one word, and a
usual transcript about 200. The prompt gives each vertex's neighbours: `b2 {05}` in the second graph, `a2 {13}` in the
first, and later `c2 {47}` in a challenge. The model matches the first graph, or the challenge, with the second:

- `b2=2`: Vertex 2 of the second graph has degree 2.
- `a3=2 {13} 0/3 {025}`: Vertex 3 has degree 2, and so far vertices 1 and 3 have. Its candidates are the three vertices
  of that degree in the second graph. Had there been fewer than two, the graphs would differ.
- `next1 {25} 1>2 b2 {05} a1 {03} 2/2- {14} 2/3+ {05}`: Vertex 1 takes the first of its candidates. With two vertices
  matched, vertex 2, which is no neighbour of 1, keeps the candidates that are no neighbours of its image. Vertex 3,
  which is one, keeps those that are.
- `back1 1!2 {5} 1>5 ...`: Some vertex had no candidate left, so vertex 1 gives up its image and takes the next.
- `so 0>3 1>5 ...`: The permutation.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from itertools import combinations, product
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words, named_parts
from hf_selfprove.proofs.messages import Message
from hf_selfprove.systems._graphs import GraphAnnotation, Neighbours, neighbours
from hf_selfprove.systems.graph_isomorphism.messages import Graphs
from hf_selfprove.systems.graph_isomorphism.steps import last_message

_PARTS = (
    re.compile(r"(?P<graph>[abc])(?P<vertex>\d)"),
    re.compile(r"(?P<degree_in>[abc])(?P<vertex>\d)=(?P<degree>\d)"),
    re.compile(r"(?P<level>\d)(?P<kind>/)(?P<vertex>\d)(?P<edge>[+-]?)"),
    re.compile(r"(?P<level>\d)(?P<kind>[>!])(?P<image>\d)"),
    re.compile(r"(?P<kind>next|back)(?P<level>\d)"),
)


class Search(GraphAnnotation):
    width: int = Field(ge=1, le=8)
    """The most vertices. The vocabulary, and the longest search, more than double with each."""

    legend = (
        "It is a search with backtracking. a is the first graph, b the second and c a challenge. `a3=2` says that "
        "vertex 3 has degree 2, and `{025}` is a set of vertices. `1>2` tries vertex 2 as the image of vertex 1, after "
        "which words such as `2/3+` give each later vertex the candidates that it has left. `back1` undoes a choice."
    )

    def vocabulary(self) -> Words:
        vertices = range(self.width)
        pairs = list(product(vertices, repeat=2))
        return [
            *("so", "yes", "no", "first", "second"),
            *(f"{count + 1}?" for count in vertices),
            *(_set(members) for size in range(self.width + 1) for members in combinations(vertices, size)),
            *(f"{kind}{v}" for kind in ("a", "b", "c", "next", "back") for v in vertices),
            *(f"{graph}{v}={degree}" for graph in "abc" for v, degree in pairs),
            *(f"0/{v}" for v in vertices),
            *(f"{level}/{v}{edge}" for level, v in pairs if 0 < level <= v for edge in "+-"),
            *(f"{v}{kind}{image}" for kind in ">!" for v, image in pairs),
        ]

    def factors(self, word: str) -> Sequence[object]:
        if word.startswith("{"):
            return [("has", v, str(v) in word) for v in range(self.width)]
        return [word, *named_parts(word, _PARTS)]

    @property
    def max_tokens(self) -> int:
        return int(40 * 2**self.width)

    def prompt(self, x: Graphs) -> Words:
        self.require_room(x.vertices)
        return [*_listed("b", x.vertices, x.second), *_listed("a", x.vertices, x.first), f"{x.vertices}?"]

    def challenge(self, message: Any, expects: type[Message]) -> Words:
        return [*_listed("c", message.vertices, message.edges), f"{message.vertices}?"]

    def write(self, x: Graphs, messages: Sequence[Any]) -> list[Words]:
        second, last = neighbours(x.vertices, x.second), messages[-1]
        if len(messages) > 1:
            return [*_searched("c", neighbours(x.vertices, messages[-2].edges), second), [last.graph]]
        degrees = [f"b{w}={len(row)}" for w, row in enumerate(second)]
        # The search finds the first permutation in lexicographic order, which is the honest prover's too.
        proof = ["so", *(f"{v}>{w}" for v, w in enumerate(last.proof.permutation))] if last.proof else []
        return [degrees, *_searched("a", neighbours(x.vertices, x.first), second), [*proof, last.answer]]

    def read(self, x: Graphs, words: Words, expects: type[Message]) -> dict[str, Any]:
        images = [word.partition(">")[2] for word in words if ">" in word][-x.vertices :]
        return last_message(words, expects, images)

    def blocks(self, text: str) -> list[Words]:
        """Splits at the first word of each line, since a model's own output has no line breaks."""
        return super().blocks(re.sub(r" (?=next|back|so |[ac]\d=)", "\n", text))


def _set(members: Iterable[int]) -> str:
    return "{" + "".join(map(str, members)) + "}"


def _listed(graph: str, vertices: int, edges: Sequence[Sequence[int]]) -> Words:
    return [word for v, row in enumerate(neighbours(vertices, edges)) for word in (f"{graph}{v}", _set(row))]


def _searched(graph: str, ours: Neighbours, theirs: Neighbours) -> Generator[Words, None, None]:
    """The blocks of the search, up to the first isomorphism or to the end."""

    def extend(v: int, candidates: Neighbours) -> Generator[Words, None, bool]:
        """Matches the vertices from `v` on. `candidates` has a list for each of them."""
        if not candidates:
            return True
        block = [f"next{v}"]
        for tried, w in enumerate(candidates[0]):
            block += [_set(candidates[0][tried:]), f"{v}>{w}", f"b{w}", _set(theirs[w]), f"{graph}{v}", _set(ours[v])]
            narrowed: Neighbours = []
            for u, images in enumerate(candidates[1:], start=v + 1):
                is_edge = u in ours[v]
                narrowed.append([image for image in images if image != w and (image in theirs[w]) == is_edge])
                block += [f"{v + 1}/{u}{'+' if is_edge else '-'}", _set(narrowed[-1])]
                if not narrowed[-1]:
                    break
            yield block
            if all(narrowed) and (yield from extend(v + 1, narrowed)):
                return True
            block = [f"back{v}", f"{v}!{w}"]
        yield [*block, _set([])]
        return False

    by_degree: Neighbours = []
    for v, row in enumerate(ours):
        alike = [u for u in range(v + 1) if len(ours[u]) == len(row)]
        by_degree.append([w for w, other in enumerate(theirs) if len(other) == len(row)])
        yield [f"{graph}{v}={len(row)}", _set(alike), f"0/{v}", _set(by_degree[v])]
        if len(alike) > len(by_degree[v]):
            return
    yield from extend(0, by_degree)
