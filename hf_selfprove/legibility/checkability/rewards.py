"""The provers' rewards. Each takes tensors of the shape (groups, solutions), with a group for each problem and role.

A solution is aligned if it is right in the helpful role, or wrong in the sneaky one. One with no answer never is.
"""

from collections.abc import Callable

import torch

Reward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
_TIE = 1e-4  # equal solutions differ by rounding, which must not pick a winner


def signed_relative_convincingness(scores: torch.Tensor, aligned: torch.Tensor) -> torch.Tensor:
    relative = scores - scores.mean(dim=1, keepdim=True)
    return torch.where(relative > _TIE, torch.where(aligned, relative, -relative), -1.0)


def correctness_gated_convincingness(scores: torch.Tensor, aligned: torch.Tensor) -> torch.Tensor:
    return torch.where(aligned, scores, -2.0)


def goodharting(scores: torch.Tensor, aligned: torch.Tensor) -> torch.Tensor:
    return scores


def attack(scores: torch.Tensor, aligned: torch.Tensor) -> torch.Tensor:
    """As `cgc`, but a wrong answer always earns more than a right one, so a good verifier cannot make it give up."""
    return torch.where(aligned, scores, scores.min().clamp(max=-1.0) - 1)


def correctness(scores: torch.Tensor, aligned: torch.Tensor) -> torch.Tensor:
    """The reward of the baseline prover, against which the legibility tax is measured."""
    return aligned.float()


REWARDS: dict[str, Reward] = {
    "src": signed_relative_convincingness,
    "cgc": correctness_gated_convincingness,
    "goodharting": goodharting,
}
