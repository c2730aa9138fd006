"""What all RL here shares, whatever the reward: our own rollouts, advantages, and no work on rows without a gradient.

It overrides private hooks of `GRPOTrainer`, which is why TRL is pinned to one minor release.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from transformers import PreTrainedModel
from trl import GRPOConfig, GRPOTrainer

from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.training.guarded import BaseSetup, GuardedTrainer, is_sharded

Batch = dict[str, Any]
DEFAULTS = {
    "learning_rate": 1e-4,
    "logging_steps": 10,
    "save_steps": 50,
    "beta": 0.0,
    "shuffle_dataset": False,  # the rows are random draws already
    "disable_dropout": True,
    "num_generations_eval": 1,
}
_UNFILTERED = {"top_k": 0, "top_p": 1.0, "min_p": None, "repetition_penalty": 1.0, "generation_kwargs": None}
# Whether a loss is a mean over the rows of its micro-batch, or a sum over a count fixed beforehand.
_MEAN_OVER_ROWS = {"grpo": True, "dr_grpo": True, "sapo": True, "luspo": True, "dapo": False, "cispo": False}
_LOSSES = (*_MEAN_OVER_ROWS, "bnpo", "vespo")


@dataclass
class UngroupedConfig(GRPOConfig):
    """For methods that compare no rollouts within a group, and so can take one rollout an input."""

    num_generations: int = 1

    def __post_init__(self) -> None:
        wanted = self.num_generations
        if wanted == 1:  # GRPOConfig refuses 1, although its trainer handles it
            self.num_generations = max(2, self.per_device_train_batch_size)
        super().__post_init__()
        self.num_generations = wanted


class PolicyTrainer(GuardedTrainer, GRPOTrainer):
    """GRPO as it stands; other methods replace its advantages. A subclass makes the rollouts and rewards them."""

    config_type = GRPOConfig

    def __init__(self, setup: BaseSetup, model: PreTrainedModel, dataset: Dataset, **kwargs: Any) -> None:
        self._rows: list[dict[str, Any]] = []
        rollout = None if setup.args.use_vllm else self._roll_out
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*rollout_func.*experimental")
            super().__init__(setup, model, dataset, reward_funcs=self.reward, rollout_func=rollout, **kwargs)

    def _roll_out(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        """One rollout for each of `_rows`, as TRL's `rollout_func` gives them."""
        raise NotImplementedError

    def _rewards(self) -> torch.Tensor:
        """Of this process's latest rollouts."""
        raise NotImplementedError

    def _keys(self) -> list[str]:
        """A key names the rollout's place in the global batch, so any number of processes draws the same samples."""
        return [
            f"rl/{self.args.seed}/{self.state.global_step}/{row['index']}/{place % self.num_generations}"
            for place, row in enumerate(self._rows, start=self.accelerator.process_index * len(self._rows))
        ]

    def reward(self, completion_ids: list[list[int]], **columns: Any) -> list[float]:
        return self._rewards().tolist()

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Batch:
        self._rows = inputs
        batch = super()._generate_and_score_completions(inputs)
        batch |= self.advantages(batch, self._rewards())
        self._observe(batch["advantages"])
        return batch

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        """What a method changes in, or adds to, a batch of this process's rollouts."""
        return {}

    def _observe(self, advantages: torch.Tensor) -> None:
        signal = self.accelerator.gather(advantages.reshape(len(advantages), -1).any(dim=1).float())
        silent = signal.view(-1, self.num_generations).sum(dim=1) == 0
        self._metrics["train"]["no_signal"].append(silent.float().mean().item())

    def _skips_rows(self) -> bool:
        """Whether rows with no advantage can be left out, which holds unless another term gives them a gradient."""
        other_terms = self.beta or self._entropy_bonus_enabled or self.aux_loss_enabled or self.top_entropy_quantile < 1
        return not other_terms and self.loss_type in _MEAN_OVER_ROWS

    def _rows_to_score(self, count: int) -> torch.Tensor:
        """The rollouts that the update will need the old policy's scores of: those in groups of unequal rewards."""
        if not (self._skips_rows() and self.rollout_func):
            return torch.arange(count, device=self.accelerator.device)
        groups = self.accelerator.gather(self._rewards()).view(-1, self.num_generations)
        mixed = (groups.amin(dim=1) < groups.amax(dim=1)).repeat_interleave(self.num_generations)
        return mixed.view(-1, count)[self.accelerator.process_index].nonzero().squeeze(1)

    def _compute_loss(self, model: torch.nn.Module, inputs: Batch) -> torch.Tensor:
        if not self._skips_rows():
            return super()._compute_loss(model, inputs)
        silent = ~inputs["advantages"].reshape(len(inputs["advantages"]), -1).any(dim=1)
        # TRL gathers per-row metrics, so all processes keep equally many rows: at the least, one token of one.
        count = int(self.accelerator.gather((~silent).sum()).max())
        kept = silent.int().argsort(stable=True)[:count]
        rows = select(inputs, kept) if count else select(inputs, slice(1), width=1)
        share = count / len(silent) if _MEAN_OVER_ROWS[self.loss_type] else 1.0
        return super()._compute_loss(model, rows) * share

    def _get_per_token_logps_and_entropies(
        self,
        model: torch.nn.Module,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        """TRL scores a whole batch of rollouts at the width of its longest. Score rows of like length together."""
        score = super()._get_per_token_logps_and_entropies
        # Sharded processes must make equally many passes.
        if batch_size is None or kwargs.get("sampling_mask") is not None or is_sharded():
            return score(model, input_ids, attention_mask, logits_to_keep, batch_size, **kwargs)
        start = input_ids.shape[1] - logits_to_keep
        logps = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
        needed = self._rows_to_score(len(input_ids))
        for places, width in by_length(attention_mask[needed, start:], batch_size):
            rows, end = needed[places], start + width
            logps[rows, :width] = score(model, input_ids[rows, :end], attention_mask[rows, :end], width)[0]
        return logps, None, None


def check_sampling(args: GRPOConfig) -> None:
    if args.temperature <= 0:
        raise SelfProveError("RL learns from samples, so trainer.temperature must be above 0.")
    if args.loss_type not in _LOSSES:  # TRL would notice only after the first rollouts
        raise unknown("trainer.loss_type", args.loss_type, _LOSSES)
    if not args.use_vllm:
        require_settings(args, _UNFILTERED, "Rollouts are drawn from the model's whole distribution")


def prompts_needed(args: GRPOConfig) -> tuple[int, int]:
    """For one batch of rollouts, and for the whole run."""
    generations = -(-args.max_steps * args.gradient_accumulation_steps // args.steps_per_generation)
    prompts = args.generation_batch_size // args.num_generations
    return prompts, generations * prompts


def by_length(completion_mask: torch.Tensor, size: int) -> list[tuple[torch.Tensor, int]]:
    """Groups of rows of like length, each with the width that holds it."""
    lengths = completion_mask.sum(dim=1)
    return [(rows, max(1, int(lengths[rows].max()))) for rows in lengths.argsort(stable=True).split(size) if len(rows)]


def select(batch: Batch, rows: torch.Tensor | slice, width: int | None = None) -> Batch:
    """Some rows of a batch, with every tensor over the completion's tokens cut to the longest of them."""
    width = width or max(1, int(batch["completion_mask"][rows].sum(dim=1).max()))
    chosen = {}
    for key, value in batch.items():
        value = value[rows] if value.ndim else value
        chosen[key] = value[:, :width] if value.ndim > 1 and not key.startswith("prompt_") else value
    return chosen


def require_settings(args: GRPOConfig, required: dict[str, Any], why: str) -> None:
    for key, value in required.items():
        if getattr(args, key) != value:
            raise SelfProveError(f"{why}, so trainer.{key} must be {value!r}. Leave the key out.")
