"""PPO: a value head on the prover, GAE, whitened advantages, and TRL's clipped objective with its optional KL term."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import Accelerator
from accelerate.utils import is_peft_model
from safetensors.torch import load_file, save_file

from hf_selfprove.training.policy import Batch, Layout, PolicyHooks, by_length, select

if TYPE_CHECKING:
    _Policy = PolicyHooks
else:  # the base is for the type checker only, since this mixin has to come before the whole trainer
    _Policy = object

VALUE_HEAD = "value_head.safetensors"


class ValueHead(_Policy):
    """A mixin that turns an RL trainer into PPO. It goes first in the bases, and needs a `ValueHeadConfig`.

    The head is a submodule of the model, so that the optimizer and DDP see it. It is saved in a file of its own, so
    that the folder holds a stock model. `Trainer` has no public hook for that, hence the private methods at the end.
    """

    current_gradient_accumulation_steps: int
    vllm_generation: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        stock: Any = super()
        stock.__init__(*args, **kwargs)
        # Attached after PEFT has frozen the base, and before `train` builds the optimizer.
        self._lm = self.model.get_base_model() if is_peft_model(self.model) else self.model
        head = self._lm.get_output_embeddings()
        width = getattr(
            head, "original_module", head
        ).in_features  # PEFT's copy of a tied head has the two sizes swapped
        self._lm.value_head = torch.nn.Linear(width, 1, device=self._lm.device)
        for weight in self._lm.value_head.parameters():
            torch.nn.init.zeros_(weight)
        if self.args.use_vllm:  # its copy of the model has no value head to receive
            self.vllm_generation.sync_weights = self._without_value_head()(self.vllm_generation.sync_weights)

    def reward_scale(self, rewards: torch.Tensor) -> float:
        """What rewards are divided by. If they varied widely, the value loss would drown the whitened policy loss."""
        scores = self.accelerator.gather(rewards)
        return max(1.0, float((scores - scores.nanmean()).square().nanmean().nan_to_num(0.0).sqrt()))

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        rewards = rewards / self.reward_scale(rewards)
        # A rollout with no verdict teaches neither the policy nor the value head.
        mask = (batch["completion_mask"] * batch.get("tool_mask", 1) * ~rewards.isnan()[:, None]).float()
        values = torch.zeros_like(mask)
        with torch.no_grad():
            if not any(weight.any() for weight in self._lm.value_head.parameters()):
                # A new head starts at the mean reward, which it would take thousands of small steps to reach.
                self._lm.value_head.bias.fill_(self.accelerator.gather(rewards).nanmean().nan_to_num(0.0))
            for rows, width in by_length(batch["completion_mask"], self.args.per_device_train_batch_size):
                part = select(batch, rows)
                with self._values(part) as (layout, found), self.accelerator.autocast():
                    ids = layout.right_padded(_prompt_and_completion(part, "ids"))
                    attended = layout.right_padded(_prompt_and_completion(part, "mask"))
                    self._lm.get_decoder()(input_ids=ids, attention_mask=attended, use_cache=False)
                values[rows, :width] = found[0]
        advantages = gae(values, rewards.nan_to_num(0.0), mask, self.args.gamma, self.args.lam)
        return super().advantages(batch, rewards) | {
            "advantages": whiten(advantages, mask, self.accelerator),
            "old_values": values,
            "returns": advantages + values,
            "value_mask": mask,
        }

    def skips_rows(self) -> bool:
        return False  # every row trains the value head

    def compute_loss(self, model: torch.nn.Module, inputs: Batch, *args: Any, **kwargs: Any) -> torch.Tensor:
        inputs = select(inputs, slice(None))  # TRL trims only its own tensors to the micro-batch
        with self._values(inputs) as (_, found):
            policy_loss = super().compute_loss(model, inputs)
        mask = inputs["value_mask"]
        errors = value_errors(found[0], inputs["old_values"], inputs["returns"], self.args.cliprange_value) * mask
        total, count = self.accelerator.reduce(torch.stack([errors.sum().detach(), mask.sum()])).tolist()
        self.log_mean("value_loss", total / max(count, 1))
        # The mean over the tokens of the whole step, however they fall across processes and micro-batches.
        share = self.current_gradient_accumulation_steps / self.args.steps_per_generation
        tokens = inputs["num_items_in_batch"].clamp(min=1) * share / self.accelerator.num_processes
        return policy_loss + self.args.vf_coef * errors.sum() / tokens

    @contextmanager
    def _values(self, batch: Batch) -> Iterator[tuple[Layout, list[torch.Tensor]]]:
        """Yields a list, to which each forward pass on `batch` adds the values before the completions' tokens.

        TRL's forward pass returns no hidden states, so a hook on the decoder takes them.
        """
        layout, found = Layout(_prompt_and_completion(batch, "mask"), batch["completion_mask"].shape[1]), []

        def capture(module: torch.nn.Module, args: Any, output: Any) -> None:
            with torch.autocast(output.last_hidden_state.device.type, enabled=False):
                found.append(layout.of_completions(self._lm.value_head(output.last_hidden_state.float())[:, :-1, 0]))

        with self._lm.get_decoder().register_forward_hook(capture):
            yield layout, found

    @contextmanager
    def _without_value_head(self) -> Iterator[None]:
        head = self._lm.value_head
        del self._lm.value_head
        try:
            yield
        finally:
            self._lm.value_head = head

    def _save(self, output_dir: str | None = None, state_dict: dict[str, torch.Tensor] | None = None) -> None:
        weights = state_dict or self.model.state_dict()
        others = {name: weight for name, weight in weights.items() if "value_head." not in name}
        super()._save(output_dir, others)  # type: ignore[misc]
        if self.args.should_save:
            save_file(self._lm.value_head.state_dict(), Path(output_dir or self.args.output_dir, VALUE_HEAD))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        with self._without_value_head():  # or the trainer would warn that the model's file lacks it
            super()._load_from_checkpoint(resume_from_checkpoint, model)  # type: ignore[misc]
        self._lm.value_head.load_state_dict(load_file(Path(resume_from_checkpoint, VALUE_HEAD)))

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)


def _prompt_and_completion(batch: Batch, name: str) -> torch.Tensor:
    return torch.cat([batch[f"prompt_{name}"], batch[f"completion_{name}"]], dim=1)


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
    """Scales to mean 0 and standard deviation 1, over the tokens in `mask` on all processes."""
    sums = torch.stack([mask.sum(), (advantages * mask).sum(), (advantages**2 * mask).sum()])
    count, total, squares = accelerator.reduce(sums).tolist()
    mean = total / max(count, 1)
    return (advantages - mean) / math.sqrt(max(0, squares / max(count, 1) - mean**2) + 1e-8) * mask


def value_errors(values: torch.Tensor, old: torch.Tensor, returns: torch.Tensor, clip: float) -> torch.Tensor:
    """PPO's clipped value loss, for each token."""
    clipped = old + (values - old).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - returns) ** 2, (clipped - returns) ** 2)
