"""RL from verifier feedback, as Amit et al. define it: REINFORCE on the 0/1 verdict, with no baseline and no KL."""

from typing import Any

import torch
from datasets import Dataset

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.training.base import Setup
from hf_selfprove.training.policy import Batch, UngroupedConfig, require_settings
from hf_selfprove.training.rl import RolloutTrainer

# dr_grpo divides by a constant. Any other loss would weigh a transcript by its length.
_EXACT = {"loss_type": "dr_grpo", "beta": 0.0, "num_iterations": 1, "temperature": 1.0, "entropy_coef": 0.0}


class RLVFTrainer(RolloutTrainer):
    config_type = UngroupedConfig

    @classmethod
    def defaults(cls, recipe: Recipe, codec: Codec) -> dict[str, Any]:
        return super().defaults(recipe, codec) | _EXACT

    @classmethod
    def dataset(cls, setup: Setup) -> Dataset:
        on_policy = {"steps_per_generation": setup.args.gradient_accumulation_steps, "top_entropy_quantile": 1.0}
        require_settings(setup.args, _EXACT | on_policy, "RLVF follows the gradient of the acceptance rate exactly")
        return super().dataset(setup)

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        runs = self.setup.codec.system.runs
        if runs == 1:
            return {"advantages": rewards}
        # One repetition is scored. The others are alike in law and share its claim, so its replies count for all.
        claims = torch.tensor([len(dialogue.memory.turns[0]) for dialogue in self._dialogues], device=rewards.device)
        replies = torch.arange(batch["completion_mask"].shape[1], device=rewards.device) >= claims[:, None]
        return {"advantages": rewards[:, None] * torch.where(replies, runs, 1)}
