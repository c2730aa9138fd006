"""PPO: a value head on the prover, GAE, whitened advantages, and TRL's clipped objective with its optional KL term."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import is_peft_model
from datasets import Dataset
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.training.base import Setup
from hf_selfprove.training.guarded import BaseSetup, is_sharded
from hf_selfprove.training.policy import Batch, PolicyTrainer, UngroupedConfig, by_length, select
from hf_selfprove.training.rl import RolloutTrainer

VALUE_HEAD = "value_head.safetensors"
PPO_DEFAULTS = {"loss_type": "dapo"}


@dataclass
class PPOConfig(UngroupedConfig):
    """The names are those of TRL's former PPO trainer. The policy's clip range is `epsilon`."""

    gamma: float = 1.0
    lam: float = 0.95
    vf_coef: float = 0.5
    cliprange_value: float = 0.2

    def __post_init__(self) -> None:
        if not (0 <= self.gamma <= 1 and 0 <= self.lam <= 1):
            raise ValueError("gamma and lam must be from 0 to 1.")
        super().__post_init__()


class ValueHeadTrainer(PolicyTrainer):
    config_type = PPOConfig

    def __init__(self, setup: BaseSetup, model: PreTrainedModel, dataset: Dataset, **kwargs: Any) -> None:
        super().__init__(setup, model, dataset, **kwargs)
        # Attached after PEFT has frozen the base, and before `train` builds the optimizer.
        self._lm = self.model.get_base_model() if is_peft_model(self.model) else self.model
        self._lm.value_head = torch.nn.Linear(self._lm.get_output_embeddings().in_features, 1, device=self._lm.device)
        for weight in self._lm.value_head.parameters():
            torch.nn.init.zeros_(weight)

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        mask = _acted(batch)
        values = torch.zeros_like(mask)
        with torch.no_grad():
            if not any(weight.any() for weight in self._lm.value_head.parameters()):
                # A new head starts at the mean reward, which it would take thousands of small steps to reach.
                self._lm.value_head.bias.fill_(self.accelerator.gather(rewards).mean())
            for rows, width in by_length(batch["completion_mask"], self.args.per_device_train_batch_size):
                part = select(batch, rows)
                with self._values() as found, self.accelerator.autocast():
                    self._lm.base_model(
                        input_ids=torch.cat([part["prompt_ids"], part["completion_ids"]], dim=1),
                        attention_mask=torch.cat([part["prompt_mask"], part["completion_mask"]], dim=1),
                        use_cache=False,
                    )
                values[rows, :width] = found[0][:, -width - 1 : -1]
        advantages = gae(values, rewards, mask, self.args.gamma, self.args.lam)
        return {
            "advantages": whiten(advantages, mask, self.accelerator),
            "old_values": values,
            "returns": advantages + values,
        }

    def _skips_rows(self) -> bool:
        return False  # every row trains the value head

    def _compute_loss(self, model: torch.nn.Module, inputs: Batch) -> torch.Tensor:
        inputs = select(inputs, slice(None))  # TRL trims only its own tensors to the micro-batch
        with self._values() as found:
            policy_loss = super()._compute_loss(model, inputs)
        mask = _acted(inputs)
        values = found[0][:, -mask.shape[1] - 1 : -1]
        errors = value_errors(values, inputs["old_values"], inputs["returns"], self.args.cliprange_value) * mask
        self._metrics["train"]["value_loss"].append((errors.sum() / mask.sum().clamp(min=1)).item())
        # The mean over the tokens of the whole step, however they fall across processes and micro-batches.
        share = self.current_gradient_accumulation_steps / self.args.steps_per_generation
        tokens = inputs["num_items_in_batch"].clamp(min=1) * share / self.accelerator.num_processes
        return policy_loss + self.args.vf_coef * errors.sum() / tokens

    @contextmanager
    def _values(self) -> Iterator[list[torch.Tensor]]:
        """The values of each forward pass within. TRL's pass returns no hidden states, so a hook takes them."""
        found: list[torch.Tensor] = []

        def capture(module: torch.nn.Module, args: Any, output: Any) -> None:
            with torch.autocast(output.last_hidden_state.device.type, enabled=False):
                found.append(self._lm.value_head(output.last_hidden_state.float()).squeeze(-1))

        with self._lm.base_model.register_forward_hook(capture):
            yield found

    def _save(self, output_dir: str | None = None, state_dict: dict[str, torch.Tensor] | None = None) -> None:
        """The head goes in a file of its own, so that the folder stays a stock model."""
        folder = Path(output_dir or self.args.output_dir)
        state_dict = state_dict or self.model.state_dict()
        super()._save(str(folder), {name: value for name, value in state_dict.items() if "value_head." not in name})
        if self.args.should_save:
            save_file(self._lm.value_head.state_dict(), folder / VALUE_HEAD)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: torch.nn.Module | None = None) -> None:
        head = self._lm.value_head
        del self._lm.value_head  # or the trainer would warn that the model's file lacks it
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        head.load_state_dict(load_file(Path(resume_from_checkpoint, VALUE_HEAD)))
        self._lm.value_head = head


class PPOTrainer(RolloutTrainer, ValueHeadTrainer):
    @classmethod
    def defaults(cls, recipe: Recipe, codec: Codec) -> dict[str, Any]:
        return super().defaults(recipe, codec) | PPO_DEFAULTS

    @classmethod
    def dataset(cls, setup: Setup) -> Dataset:
        if is_sharded():
            raise SelfProveError("PPO's value head is not sharded. Launch it with multi_gpu.yaml, or use GRPO or RLVF.")
        return super().dataset(setup)


def gae(values: torch.Tensor, rewards: torch.Tensor, mask: torch.Tensor, gamma: float, lam: float) -> torch.Tensor:
    """Generalised advantage estimates over the tokens in `mask`, with each row's reward after its last one."""
    advantages = torch.zeros_like(values)
    target, carried = rewards.to(values.dtype), torch.zeros_like(values[:, 0])
    for place in reversed(range(values.shape[1])):
        acted = mask[:, place].bool()
        estimate = target - values[:, place] + gamma * lam * carried
        advantages[:, place] = estimate * acted
        target = torch.where(acted, gamma * values[:, place], target)
        carried = torch.where(acted, estimate, carried)
    return advantages


def whiten(advantages: torch.Tensor, mask: torch.Tensor, accelerator: Accelerator) -> torch.Tensor:
    """Mean 0 and deviation 1 over the prover's tokens on all processes."""
    sums = torch.stack([mask.sum(), (advantages * mask).sum(), (advantages**2 * mask).sum()])
    count, total, squares = accelerator.reduce(sums).tolist()
    mean = total / max(count, 1)
    return (advantages - mean) / math.sqrt(max(0, squares / max(count, 1) - mean**2) + 1e-8) * mask


def value_errors(values: torch.Tensor, old: torch.Tensor, returns: torch.Tensor, clip: float) -> torch.Tensor:
    clipped = old + (values - old).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - returns) ** 2, (clipped - returns) ** 2)


def _acted(batch: Batch) -> torch.Tensor:
    return (batch["completion_mask"] * batch.get("tool_mask", 1)).float()
