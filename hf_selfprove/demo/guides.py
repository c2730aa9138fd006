"""What the page says about a proof system: its own texts, and more for those that have a built-in model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hf_selfprove.proofs.display import in_words
from hf_selfprove.proofs.provers import examples_of
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems.gcd.system import Gcd
from hf_selfprove.systems.graph_isomorphism.system import GraphIsomorphism
from hf_selfprove.systems.sumcheck.system import SumCheck

_RADIUS, _MARGIN = 70, 16  # of a drawn graph, in pixels


@dataclass
class Guide:
    system: Any
    more_examples: ClassVar[Sequence[Mapping[str, Any]]] = ()

    def checks(self) -> str:
        """What the verifier checks. By default it is the docstring of the system's own `verify`."""
        return " ".join((type(self.system).verify.__doc__ or "").split())

    def hints(self) -> dict[str, str]:
        """What to type, by the name of a field of the input or of the claim."""
        return {}

    def examples(self) -> list[Mapping[str, Any]]:
        """Inputs that are small enough to be checked by eye."""
        return [*(example["input"] for example in examples_of(self.system)), *self.more_examples]

    def phrase(self, answer: object) -> str:
        return in_words(answer)

    def drawing(self, x: Mapping[str, Any]) -> str:
        """HTML that pictures a validated input."""
        return ""


class GcdGuide(Guide):
    more_examples = ({"a": 84, "b": 36}, {"a": 1071, "b": 462})

    def checks(self) -> str:
        return (
            "The answer has to divide both a and b, and to equal u·a + v·b. Every common divisor of a and b divides "
            "u·a + v·b, so none can be greater than an answer that passes."
        )

    def hints(self) -> dict[str, str]:
        return {
            "a": "An integer",
            "b": "An integer",
            "answer": "The greatest common divisor",
            "u": "The multiplier of a",
            "v": "The multiplier of b",
        }


class SumCheckGuide(Guide):
    def checks(self) -> str:
        return (
            "The polynomial's values at 0 and 1 have to add up to the answer. The verifier then picks a random value "
            "for the variable, and the next polynomial has to add up to this one's value there. It checks the last "
            "polynomial against the tables. A false polynomial equals the true one at few points, so a lie is caught."
        )

    def hints(self) -> dict[str, str]:
        degree, size, modulus = self.system.degree, 2**self.system.variables, self.system.modulus
        return {
            "tables": f"A list of {degree} lists, each of {size} numbers from 0 to {modulus - 1}",
            "answer": f"Multiply the tables entry by entry, and add up the products modulo {modulus}",
            "values": f"The first polynomial, as a list of its values at 0 to {degree}",
        }

    def examples(self) -> list[Mapping[str, Any]]:
        size, modulus = 2**self.system.variables, self.system.modulus
        ones = [[1] * size] * (self.system.degree - 1)
        firsts = [number % modulus for number in range(1, size + 1)], [1] * size
        return [*({"tables": [first, *ones]} for first in firsts), *super().examples()]

    def phrase(self, answer: object) -> str:
        return f"{answer}, modulo {self.system.modulus}"


class IsomorphismGuide(Guide):
    more_examples = (
        {"vertices": 4, "first": [[0, 1], [1, 2], [2, 3]], "second": [[0, 1], [0, 2], [0, 3]]},
        {
            "vertices": 6,
            "first": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [0, 5]],
            "second": [[0, 1], [1, 2], [0, 2], [3, 4], [4, 5], [3, 5]],
        },
    )

    def checks(self) -> str:
        return (
            'For "yes", the permutation has to carry the edges of the first graph to those of the second. For "no", '
            "the verifier secretly picks one graph, renumbers it, and asks which it was. If the graphs were "
            f"isomorphic, the model could only guess, and it has to be right {self.system.runs} times."
        )

    def hints(self) -> dict[str, str]:
        return {
            "vertices": "How many each graph has. They are numbered from 0",
            "first": "A list of edges, such as [[0,1],[1,2]]",
            "second": "A list of edges",
            "answer": "yes or no",
            "permutation": "The image of each vertex of the first graph. Leave it empty for no",
        }

    def drawing(self, x: Mapping[str, Any]) -> str:
        return "".join(_graph(name, x["vertices"], x[name]) for name in ("first", "second"))


def guide_for(system: ProofSystem) -> Guide:
    """A subclass of a built-in system may check something else, so it is explained as any other system is."""
    guides: dict[type, type[Guide]] = {Gcd: GcdGuide, SumCheck: SumCheckGuide, GraphIsomorphism: IsomorphismGuide}
    return guides.get(type(system), Guide)(system)


def _graph(name: str, vertices: int, edges: Sequence[Sequence[int]]) -> str:
    """An SVG figure with the vertices on a circle."""
    angles = (math.tau * vertex / vertices for vertex in range(vertices))
    points = [(round(_RADIUS * math.sin(angle)), round(-_RADIUS * math.cos(angle))) for angle in angles]
    lines = ('<line x1="{}" y1="{}" x2="{}" y2="{}"/>'.format(*points[u], *points[v]) for u, v in edges)
    discs = (
        f'<circle cx="{x}" cy="{y}" r="11"/><text x="{x}" y="{y}">{vertex}</text>'
        for vertex, (x, y) in enumerate(points)
    )
    reach = _RADIUS + _MARGIN
    frame = f'role="img" aria-label="The {name} graph" viewBox="{-reach} {-reach} {2 * reach} {2 * reach}"'
    return f"<figure><svg {frame}>{''.join(lines)}{''.join(discs)}</svg><figcaption>{name}</figcaption></figure>"
