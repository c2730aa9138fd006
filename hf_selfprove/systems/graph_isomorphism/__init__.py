"""Whether two graphs are isomorphic: "yes" is proved by a permutation, and "no" by a private-coin protocol."""

from hf_selfprove.systems.graph_isomorphism.system import GraphIsomorphism

SYSTEM = GraphIsomorphism
