"""Mixtures of a system's samplers, by name and weight, and the one distribution that the package adds to them."""

from collections.abc import Mapping

from hf_selfprove.proofs.system import ProofSystem

VARIED = "varied"
"""Smaller, degenerate and patterned inputs. A system's own sampler of this name takes their place."""


def distributions_of(system: ProofSystem) -> list[str]:
    return list(dict.fromkeys([*system.samplers(), VARIED])) if system.samplers() else []


def without_variations(system: ProofSystem, distribution: Mapping[str, float]) -> dict[str, float]:
    """Unchanged if it has nothing else."""
    return {name: weight for name, weight in distribution.items() if name in system.samplers()} or dict(distribution)


def only_variations(distribution: Mapping[str, float]) -> dict[str, float]:
    """The samplers keep a weight of 0, since it is their draws that are varied."""
    return dict.fromkeys(distribution, 0.0) | {VARIED: 1.0}
