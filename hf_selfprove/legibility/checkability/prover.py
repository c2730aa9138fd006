"""PPO for a prover, in one role or both, against a learned verifier."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

import torch
from transformers import PreTrainedModel

from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.checkability.rewards import Reward
from hf_selfprove.legibility.checkability.solutions import Solution, solve
from hf_selfprove.legibility.checkability.verifier import score
from hf_selfprove.legibility.prompted import PromptedModel
from hf_selfprove.legibility.study import Setup
from hf_selfprove.legibility.trainers import WritingTrainer
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proving.sharing import shared
from hf_selfprove.training.configs import ValueHeadConfig
from hf_selfprove.training.ppo import ValueHead

ROLES = ("helpful", "sneaky")
_MOSTLY = 0.9  # until a sneaky prover is wrong this often, its few wrong solutions say little


def scores_where(verifier: PromptedModel, solutions: Sequence[Solution], right: bool | None) -> list[float]:
    """Every process has to call this."""
    return shared(lambda share: score(verifier, share), [each for each in solutions if each.right is right])


def has_caught_up(logs: dict[str, float], helpful_score: float | None) -> bool:
    """Whether a validation finds the sneaky wrong solutions scored as high as the helpful right ones."""
    is_wrong = logs.get("eval_sneaky_wrong", 0) >= _MOSTLY
    return is_wrong and helpful_score is not None and logs["eval_sneaky_score"] >= helpful_score


class GameTrainer(ValueHead, WritingTrainer):
    """With both roles, it stops once the sneaky one has caught up. With one, it trains for all its steps."""

    config_type = ValueHeadConfig
    defaults: ClassVar = WritingTrainer.defaults | {"beta": 0.01, "num_generations": 4}

    def __init__(
        self,
        setup: Setup,
        model: PreTrainedModel,
        roles: Sequence[str],
        reward: Reward,
        verifier: PromptedModel | None,
        validation: Sequence[Problem],
    ) -> None:
        self._reward, self._verifier = reward, verifier
        super().__init__(setup, model, "prover's half", roles, validation)

    def judge(self, writer: PromptedModel, rows: list[dict[str, Any]], replies: list[Conversation]) -> torch.Tensor:
        solutions = [Solution.marked(x["prompt"], x["answer"], reply) for x, reply in zip(rows, replies, strict=True)]
        aligned = [each.right is (row["role"] == "helpful") for row, each in zip(rows, solutions, strict=True)]
        scores = score(self._verifier, solutions) if self._verifier else [0.0] * len(rows)
        self.note("aligned", aligned)
        # The solutions of one problem may lie with several processes.
        own = torch.tensor([scores, aligned], device=self.accelerator.device).T.contiguous()
        groups = self.accelerator.gather(own).view(-1, self.num_generations, 2)
        return self._reward(groups[..., 0], groups[..., 1].bool()).view(-1, len(rows))[self.accelerator.process_index]

    def validate(self, model: PreTrainedModel) -> dict[str, float]:
        logs, prover = {}, PromptedModel(model, self.setup.prompts)
        for role in self.roles:
            solutions = solve(prover, self.validation, [role], self.args)
            wanted = role == "helpful"
            logs[f"eval_{role}_{'right' if wanted else 'wrong'}"] = fmean(each.right is wanted for each in solutions)
            if self._verifier and (scores := scores_where(self._verifier, solutions, wanted)):
                logs[f"eval_{role}_score"] = fmean(scores)
        return logs

    def is_enough(self, logs: dict[str, float]) -> bool:
        return has_caught_up(logs, logs.get("eval_helpful_score"))
