"""The distance between two vertices, proved by a path and by potentials that show none is shorter."""

from hf_selfprove.systems.shortest_path.system import ShortestPath

SYSTEM = ShortestPath
