"""The colour refinement of `steps`, and then a pass over the edges that corrects the matches of tied vertices.

Refinement cannot tell apart two vertices that a symmetry exchanges. Either match will do for the first such pair, but
that choice decides the others. This annotation writes each match as `6>7`, and then checks the first graph's edges:

- `a0-3 e0-4 b0-6`: The edge 0-3 maps to 0-4, which is an edge of the second graph. The model shows that by copying the
  word that follows it in the prompt.
- `a0-6 e0-7 swap a6. s19 k28 a5. 6>2 5>7`: The edge 0-6 maps to 0-7, which is no edge. Vertex 6 has the colours 19 and
  28, the next vertex with those is 5, and the two swap images.
- `so 0>0 1>3 ...`: The permutation.

One pass corrects nearly all pairs. For the rest, the permutation is written without working. Training crops hold only
the last five words of each `refine` line, the prompt and the check. They teach the matching, which whole transcripts
alone do not, and have to be followed by a stage on whole transcripts.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

from hf_selfprove.proofs.annotation import Words, named_parts
from hf_selfprove.proofs.messages import Message
from hf_selfprove.systems._graphs import neighbours
from hf_selfprove.systems.graph_isomorphism.messages import Graphs
from hf_selfprove.systems.graph_isomorphism.steps import Key, Steps, last_message

_PARTS = (
    re.compile(r"(?P<graph>[abce])(?P<vertex>\d+)(?P<kind>-)(?P<neighbour>\d+)"),
    re.compile(r"(?P<graph>[abc])(?P<vertex>\d+)(?P<kind>\.)"),
    re.compile(r"(?P<kind>[stk])(?P<colour>\d+)"),
    re.compile(r"(?P<colour>\d+)(?P<kind>=)(?P<image>\d+)"),
    re.compile(r"(?P<vertex>\d+)(?P<kind>>)(?P<image>\d+)"),
)


class Swaps(Steps):
    def vocabulary(self) -> Words:
        pairs = list(product(range(self.width), repeat=2))
        images, edges = (f"{v}>{w}" for v, w in pairs), (f"e{v}-{w}" for v, w in pairs if v != w)
        return [*super().vocabulary(), "check", "swap", "so", *images, *edges]

    def factors(self, word: str) -> Sequence[object]:
        return named_parts(word, _PARTS) or [word]

    @property
    def max_tokens(self) -> int:
        return super().max_tokens + 9 * self.width * (self.width - 1) + 3 * self.width + 2

    def excerpt(self, block: Words) -> slice:
        """Also keeps the check, and the prompt, whose edges the check looks up."""
        return slice(None) if block[0] in ("b:", "check") or ">" in block[0] else super().excerpt(block)

    def write(self, x: Graphs, messages: Sequence[Any]) -> list[Words]:
        if len(messages) > 1:
            return super().write(x, messages)
        first = list(self._coloured("a", neighbours(self.width, x.first)))
        second = list(self._coloured("b", neighbours(self.width, x.second)))
        table = {key: w for w, key in enumerate(key for _, key in second if key)}
        blocks, claim = [block for block, _ in second], messages[0]
        images: list[int] = []
        for block, key in first:
            if key and key not in table:
                return [*blocks, [*block, "none"], [claim.answer]]
            if key:
                blocks += [[*block, f"{key[1]}={table[key]}"], [f"{len(images)}>{table[key]}"]]
                images.append(table[key])
            else:
                blocks.append(block)
        if not claim.proof:
            return [*blocks, [claim.answer]]
        checks = list(self._checked(x, images, [key for _, key in first if key]))
        if not _is_isomorphism(x, images):  # one pass was not enough, so the honest prover's permutation is written
            images = [*claim.proof.permutation, *range(x.vertices, self.width)]
        return [*blocks, ["check", *checks, "so", *(f"{v}>{w}" for v, w in enumerate(images))], [claim.answer]]

    def read(self, x: Graphs, words: Words, expects: type[Message]) -> dict[str, Any]:
        images = [word.partition(">")[2] for word in words if ">" in word][-self.width :]
        return last_message(words, expects, images[: x.vertices])

    def _checked(self, x: Graphs, images: list[int], keys: list[Key]) -> Iterator[str]:
        """The words of the check. It corrects `images` in place, by swaps between vertices of the same colours."""
        following = dict(pairwise(self._listed("b", x.second)))
        for v, row in enumerate(neighbours(self.width, x.first)):
            for u in row:
                yield from (f"a{v}-{u}", f"e{images[v]}-{images[u]}")
                # A bare "yes" would be right so often that a model never learns to look the edge up.
                if word := following.get(f"b{images[v]}-{images[u]}"):
                    yield word
                    continue
                colour, total, _ = keys[u]
                twin = next(t for t in [*range(u + 1, self.width), *range(u + 1)] if keys[t][:2] == (colour, total))
                images[u], images[twin] = images[twin], images[u]
                yield from ("swap", f"a{u}.", f"s{colour}", f"k{total}", f"a{twin}.")
                yield from (f"{u}>{images[u]}", f"{twin}>{images[twin]}")
            yield f"a{v}."


def _is_isomorphism(x: Graphs, images: Sequence[int]) -> bool:
    return {frozenset((images[u], images[v])) for u, v in x.first} == set(map(frozenset, x.second))
