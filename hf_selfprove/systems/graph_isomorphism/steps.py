"""A scratchpad for graph isomorphism: three rounds of colour refinement, and then a matching of vertices by colour.

A colour is a sum over the neighbours, in place of the usual multiset. A graph is written as its lists of neighbours:
`b2-5 b2-6 b2.` joins vertex 2 of the second graph to 5 and 6. The model makes three passes over the second graph (`b`),
then over the first (`a`), and later over a challenge (`c`). For that vertex they are:

- `degrees`: `b2-5 b2-6 b2. d2` gives its degree.
- `colour`: `b2-5 d4 s19 b2-6 d4 s7 b2. d2 s9` gives its colour: a running sum of 3^degree over its neighbours, plus its
  own degree.
- `refine`: `b2-5 s16 t16 b2-6 s16 t1 b2. s9 k1 #0 1=2` gives its key: its own colour, the sum of its neighbours', and
  the count of earlier vertices with the same two. The last word, `1=2`, pairs that sum with the vertex.

In the other graphs, a `refine` line ends with the last word of the `b` vertex that has the same key, and these words
are the permutation. Matching is then copying, which small models learn far sooner than naming a vertex; without the
count they use a vertex twice. A vertex with no match gets `none`, which ends the turn with `no` or `first`. Otherwise
the turn ends with `yes` or `second`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems._graphs import GraphAnnotation, Neighbours, neighbours
from hf_selfprove.systems.graph_isomorphism.messages import Graphs, Origin

Key = tuple[int, int, int]
"""A vertex's colour, the sum of its neighbours' colours, and how many earlier vertices have the same two."""


class Steps(GraphAnnotation):
    colours: int = Field(31, ge=2, le=256)
    """The modulus of the sums. More colours collide less often, but are a larger table to learn."""

    def vocabulary(self) -> Words:
        vertices = range(self.width)
        return [
            *("?", "degrees", "colour", "refine", "none", "yes", "no", "first", "second", "a:", "b:", "c:"),
            *(f"{graph}{v}-{u}" for graph in "abc" for v, u in permutations(vertices, 2)),
            *(f"{graph}{v}." for graph in "abc" for v in vertices),
            *(f"{kind}{number}" for kind in "d#" for number in vertices),
            *(f"{colour}={v}" for colour, v in product(range(self.colours), vertices)),
            *(f"{kind}{colour}" for kind in "stk" for colour in range(self.colours)),
        ]

    @property
    def max_tokens(self) -> int:
        return 2 * (7 * self.width * (self.width - 1) + 12 * self.width + 6) + 1

    @property
    def can_be_cropped(self) -> bool:
        return True

    def excerpt(self, block: Words) -> slice:
        """Keeps only keys and matches, which in a whole transcript are too rare and too far apart to be learned."""
        return slice(-5, None) if len(block) >= 5 and block[-3].startswith("k") else slice(0)

    def prompt(self, x: Graphs) -> Words:
        self.require_room(x.vertices)
        return [*self._listed("b", x.second), *self._listed("a", x.first), "?"]

    def challenge(self, message: Any, expects: type[Message]) -> Words:
        return [*self._listed("c", message.edges), "?"]

    def write(self, x: Graphs, messages: Sequence[Any]) -> list[Words]:
        coloured = list(self._coloured("b", neighbours(self.width, x.second)))
        table = {key: w for w, key in enumerate(key for _, key in coloured if key)}
        last = messages[-1]
        if len(messages) > 1:
            return [*self._matched("c", messages[-2].edges, table), [last.graph]]
        # If colours do not determine the permutation, the honest prover's is written without working.
        images = last.proof and [*last.proof.permutation, *range(x.vertices, self.width)]
        return [*(block for block, _ in coloured), *self._matched("a", x.first, table, images), [last.answer]]

    def read(self, x: Graphs, words: Words, expects: type[Message]) -> dict[str, Any]:
        images = [word.partition("=")[2] for word in words if "=" in word][self.width :]
        return last_message(words, expects, images[: x.vertices])

    def _listed(self, graph: str, edges: Sequence[Sequence[int]]) -> Words:
        rows = enumerate(neighbours(self.width, edges))
        return [f"{graph}:", *(word for v, row in rows for word in (*(f"{graph}{v}-{u}" for u in row), f"{graph}{v}."))]

    def _coloured(self, graph: str, rows: Neighbours) -> Iterator[tuple[Words, Key | None]]:
        """A block for each vertex in each round. Those of the last round come with the vertex's key."""
        degrees, colours = list(map(len, rows)), []
        yield ["degrees", f"{graph}:"], None
        for v, row in enumerate(rows):
            yield [*(f"{graph}{v}-{u}" for u in row), f"{graph}{v}.", f"d{degrees[v]}"], None
        yield ["colour", f"{graph}:"], None
        for v, row in enumerate(rows):
            block, total = [], 0
            for u in row:
                total = (total + 3 ** degrees[u]) % self.colours
                block += [f"{graph}{v}-{u}", f"d{degrees[u]}", f"s{total}"]
            colours.append((total + degrees[v]) % self.colours)
            yield [*block, f"{graph}{v}.", f"d{degrees[v]}", f"s{colours[v]}"], None
        yield ["refine", f"{graph}:"], None
        seen: Counter[tuple[int, int]] = Counter()
        for v, row in enumerate(rows):
            block, total = [], 0
            for u in row:
                total = (total + colours[u]) % self.colours
                block += [f"{graph}{v}-{u}", f"s{colours[u]}", f"t{total}"]
            ties = seen[colours[v], total]
            seen[colours[v], total] += 1
            block += [f"{graph}{v}.", f"s{colours[v]}", f"k{total}", f"#{ties}"]
            yield [*block, f"{total}={v}"] if graph == "b" else block, (colours[v], total, ties)

    def _matched(
        self, graph: str, edges: Sequence[Sequence[int]], table: dict[Key, int], images: list[int] | None = None
    ) -> Iterator[Words]:
        """The blocks of `_coloured`, each key followed by its match in `table`, up to the first with none."""
        given = iter(images or ())
        for block, key in self._coloured(graph, neighbours(self.width, edges)):
            if key and key not in table:
                yield [*block, "none"]
                return
            yield [*block, f"{key[1]}={next(given, table[key])}"] if key else block


def last_message(words: Words, expects: type[Message], images: Words) -> dict[str, Any]:
    """The message that a turn's last word gives. `images` are the proof of a "yes"."""
    if not words or words[-1] not in (("first", "second") if expects is Origin else ("yes", "no")):
        raise Reject("the output does not end with a well-formed message")
    if expects is Origin:
        return {"graph": words[-1]}
    return {"answer": words[-1], "proof": {"permutation": images} if words[-1] == "yes" else None}
