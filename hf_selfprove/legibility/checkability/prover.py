"""PPO for a prover, in one role or both, against a learned verifier."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from transformers import PreTrainedModel

from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.checkability.rewards import Reward
from hf_selfprove.legibility.checkability.solutions import Solution, solve
from hf_selfprove.legibility.checkability.verifier import score, scores_where
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.stages import WritingTrainer
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.training.ppo import ValueHead

ROLES = ("helpful", "sneaky")
_MIN_WRONG_RATE = 0.9  # until a sneaky prover is wrong this often, the scores of its few wrong solutions say little


def validate_roles(
    prover: PromptedModel, roles: Sequence[str], verifier: PromptedModel | None, problems: Sequence[Problem], args: Any
) -> dict[str, float]:
    """How often each role is aligned, and the mean score of those solutions. Every process has to call this."""
    logs = {}
    for role in roles:
        solutions, wanted = solve(prover, problems, [role], args), role == "helpful"
        logs[f"eval_{role}_{'right' if wanted else 'wrong'}"] = fmean(each.right is wanted for each in solutions)
        if verifier and (scores := scores_where(verifier, solutions, wanted)):
            logs[f"eval_{role}_score"] = fmean(scores)
    return logs


def has_caught_up(logs: dict[str, float], helpful_score: float | None) -> bool:
    """Whether a validation finds the sneaky wrong solutions scored as high as the helpful right ones."""
    is_wrong = logs.get("eval_sneaky_wrong", 0) >= _MIN_WRONG_RATE
    return is_wrong and helpful_score is not None and logs["eval_sneaky_score"] >= helpful_score


class GameTrainer(ValueHead, WritingTrainer):
    """With both roles, it stops once the sneaky one has caught up. With one, it trains for all its steps."""

    part = "prover's half"

    def __init__(self, *args: Any, reward: Reward, verifier: PromptedModel | None, **kwargs: Any) -> None:
        self._reward, self.verifier = reward, verifier
        super().__init__(*args, **kwargs)

    def judge(self, rows: list[dict[str, Any]], replies: list[Conversation]) -> torch.Tensor:
        solutions = [Solution.marked(x["prompt"], x["answer"], reply) for x, reply in zip(rows, replies, strict=True)]
        aligned = [each.right is (row["role"] == "helpful") for row, each in zip(rows, solutions, strict=True)]
        scores = score(self.verifier, solutions) if self.verifier else [0.0] * len(rows)
        self.log_gathered("aligned", aligned)
        # The solutions of one problem may be spread over several processes.
        own = torch.tensor([scores, aligned], device=self.accelerator.device).T.contiguous()
        groups = self.accelerator.gather(own).view(-1, self.num_generations, 2)
        return self._reward(groups[..., 0], groups[..., 1].bool()).view(-1, len(rows))[self.accelerator.process_index]

    def reward_scale(self, rewards: torch.Tensor) -> float:
        return 1.0  # the verifier's `penalty` keeps its scores small

    def validate(self, model: PreTrainedModel, eval_dataset: Any = None) -> dict[str, float]:
        return validate_roles(self.prompted, self.roles, self.verifier, self.validation, self.args)

    def is_enough(self, logs: dict[str, float]) -> bool:
        return has_caught_up(logs, logs.get("eval_helpful_score"))
