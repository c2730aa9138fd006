"""Dijkstra's algorithm as a table: a line for each vertex that is settled, and in it a cell for every vertex.

Each line settles the nearest open vertex. A cell holds the edge, its weight, the distance by way of that edge, and the
new state. All lines have the same length, so a cell's previous state is always the same number of words back.

    0>1 w2 0>2 w7 1>2 w3 to2 from0
    =0 @0 0>0 none . x 0>1 w2 +2 2* 0>2 w7 +7 7* ...
    =2 @1 1>0 none . x 1>1 none . x 1>2 w3 +5 5* ...
    =5 @2
    path =5 <2 <1 <0
    p0 =0 p1 =2 p2 =5 ...

A state is `-` (not reached), `x` (settled) or a distance, starred if it has just fallen. The path is written backwards,
and the potentials follow. If no vertex is open, the turn ends with `stuck p0 in p1 out ...`.
"""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems._graphs import GraphAnnotation
from hf_selfprove.systems.shortest_path.messages import HEAVIEST_DRAWN, UNREACHABLE, Route

_DISTANCE = re.compile(r"path =([0-9]+)((?: <[0-9]+)+)((?: p[0-9]+ =[0-9]+)+)$")
_STUCK = re.compile(r"stuck((?: p[0-9]+ (?:in|out))+)$")


class Steps(GraphAnnotation):
    heaviest: int = Field(HEAVIEST_DRAWN, ge=HEAVIEST_DRAWN, le=99)
    """The largest weight that the vocabulary holds."""

    def vocabulary(self) -> Words:
        vertices, distances = range(self.width), range(self.width * self.heaviest + 1)
        return [
            *("none", ".", "-", "x", "path", "stuck", "in", "out"),
            *(f"{u}>{v}" for u, v in product(vertices, repeat=2)),
            *(f"{kind}{v}" for kind in ("from", "to", "@", "<", "p") for v in vertices),
            *(f"w{weight}" for weight in range(self.heaviest + 1)),
            *(form.format(distance) for form in ("+{}", "{}", "{}*", "={}") for distance in distances),
        ]

    @property
    def max_tokens(self) -> int:
        return self.width * (4 * self.width + 2) + 3 * self.width + 2

    def prompt(self, x: Route) -> Words:
        self.require_room(x.vertices)
        if any(weight > self.heaviest for _, _, weight in x.edges):
            raise Reject(f"a weight is too large for this model, which reads weights up to {self.heaviest}")
        if len({(u, v) for u, v, _ in x.edges}) < len(x.edges):
            raise Reject("this model reads one edge from a vertex to another; keep only the lightest")
        edges = (word for u, v, weight in sorted(x.edges) for word in (f"{u}>{v}", f"w{weight}"))
        return [*edges, f"to{x.target}", f"from{x.source}"]

    def write(self, x: Route, messages: Sequence[Any]) -> list[Words]:
        weights = {(u, v): weight for u, v, weight in x.edges}
        vertices, reached, settled = range(self.width), {x.source: 0}, {}
        before: dict[int, int] = {}
        blocks: list[Words] = []
        while reached:
            distance, u = min((distance, v) for v, distance in reached.items())
            settled[u] = reached.pop(u)
            blocks.append([f"={distance}", f"@{u}"])
            if u == x.target:
                path = [u]
                while path[-1] in before:
                    path.append(before[path[-1]])
                potentials = [word for v in vertices for word in (f"p{v}", f"={settled.get(v, distance)}")]
                return [*blocks, ["path", f"={distance}", *(f"<{v}" for v in path)], potentials]
            for v in vertices:
                weight, state = weights.get((u, v)), "x" if v in settled else str(reached.get(v, "-"))
                if weight is not None and v not in settled and distance + weight < reached.get(v, float("inf")):
                    reached[v], before[v], state = distance + weight, u, f"{distance + weight}*"
                offer = ["none", "."] if weight is None else [f"w{weight}", f"+{distance + weight}"]
                blocks[-1] += [f"{u}>{v}", *offer, state]
        return [*blocks, ["stuck", *(word for v in vertices for word in (f"p{v}", "in" if v in settled else "out"))]]

    def read(self, x: Route, words: Words, expects: type[Message]) -> dict[str, Any]:
        tail = " ".join(words[-3 * self.width - 2 :])
        if match := _STUCK.search(tail):
            return {"answer": UNREACHABLE, "proof": {"closed_set": re.findall("p([0-9]+) in", match[1])}}
        if match := _DISTANCE.search(tail):
            path, potentials = re.findall("[0-9]+", match[2])[::-1], re.findall("=([0-9]+)", match[3])
            return {"answer": match[1], "proof": {"path": path, "potentials": potentials[: x.vertices]}}
        raise Reject("the output does not end with a well-formed claim")
