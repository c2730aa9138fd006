"""Three rounds of colour refinement, with sums in place of multisets, and then a match of vertices by colour.

The second graph is coloured first. The first graph, and later a challenge, is coloured in the same way and matched
against it. docs/annotations.md walks through an example.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems._graphs import GraphAnnotation
from hf_selfprove.systems.graph_isomorphism.search import Neighbours, neighbours
from hf_selfprove.systems.graph_isomorphism.system import Graphs, Origin

Key = tuple[int, int]
"""A vertex's last two colours."""


class Steps(GraphAnnotation):
    colours: int = Field(31, ge=2, le=256)
    """The modulus of the sums. More colours clash less often, but are a larger table to learn."""

    def vocabulary(self) -> Words:
        vertices = range(self.width)
        return [
            *("?", "degrees", "colour", "refine", "found", "none", "yes", "no", "first", "second", "a:", "b:", "c:"),
            *(f"{graph}{v}-{u}" for graph in "abc" for v, u in permutations(vertices, 2)),
            *(f"{graph}{v}." for graph in "abc" for v in vertices),
            *(f"d{degree}" for degree in vertices),
            *(f"{colour}={v}" for colour, v in product(range(self.colours), vertices)),
            *(f"{kind}{colour}" for kind in "stk" for colour in range(self.colours)),
        ]

    @property
    def max_tokens(self) -> int:
        return 2 * (7 * self.width * (self.width - 1) + 11 * self.width + 6) + 1

    @property
    def can_be_cropped(self) -> bool:
        return True

    def excerpt(self, block: Words) -> slice:
        """Crops hold only keys and matches, which in a whole transcript are too rare and too far apart to be learned."""
        return slice(-4, None) if len(block) >= 4 and block[-2].startswith("k") else slice(0)

    def prompt(self, x: Graphs) -> Words:
        self.require_room(x.vertices)
        return [*self._listed("b", x.second), *self._listed("a", x.first), "?"]

    def challenge(self, message: Any) -> Words:
        return [*self._listed("c", message.edges), "?"]

    def write(self, x: Graphs, messages: Sequence[Any]) -> list[Words]:
        coloured = list(self._coloured("b", neighbours(self.width, x.second)))
        keys = [key for _, key in coloured if key]
        last = messages[-1]
        if isinstance(last, Origin):
            return [*self._sought(neighbours(self.width, messages[-2].edges), keys), [last.graph]]
        # Where colours leave a choice that matters, the working cannot explain the permutation, but still gives it.
        images = last.proof and [*last.proof.permutation, *range(x.vertices, self.width)]
        matched = self._matched(neighbours(self.width, x.first), keys, images)
        return [*(block for block, _ in coloured), *matched, [last.answer]]

    def read(self, x: Graphs, words: Words, expects: type[Message]) -> dict[str, Any]:
        if not words or words[-1] not in (("first", "second") if expects is Origin else ("yes", "no")):
            raise Reject("the output does not end with a well-formed message")
        if expects is Origin:
            return {"graph": words[-1]}
        images = [word.partition("=")[2] for word in words if "=" in word][self.width :]
        return {"answer": words[-1], "proof": {"permutation": images[: x.vertices]} if words[-1] == "yes" else None}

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
        for v, row in enumerate(rows):
            block, total = [], 0
            for u in row:
                total = (total + colours[u]) % self.colours
                block += [f"{graph}{v}-{u}", f"s{colours[u]}", f"t{total}"]
            block += [f"{graph}{v}.", f"s{colours[v]}", f"k{total}"]
            yield [*block, f"{total}={v}"] if graph == "b" else block, (colours[v], total)

    def _matched(self, rows: Neighbours, keys: list[Key], images: list[int] | None) -> Iterator[Words]:
        """Each vertex takes the second graph's first free one of its key. One that finds none ends the working."""
        free, given = list(range(self.width)), iter(images or ())
        for block, key in self._coloured("a", rows):
            if key:
                image = next(given, next((w for w in free if keys[w] == key), None))
                if image is None:
                    yield [*block, "none"]
                    return
                free.remove(image)
                block.append(f"{key[1]}={image}")
            yield block

    def _sought(self, rows: Neighbours, keys: list[Key]) -> Iterator[Words]:
        """A challenge needs no matching, only a key that the second graph lacks."""
        for block, key in self._coloured("c", rows):
            if key and key not in keys:
                yield [*block, "none"]
                return
            yield [*block, "found"] if key else block
