"""What every RL trainer here adds to TRL's `GRPOTrainer`, whatever the reward.

Rollouts and rewards go through TRL's public `rollout_func` and `reward_funcs`. Two private methods are overridden,
because TRL has no public way to set advantages, or to change how tokens are scored. tests/test_compat.py checks both,
and docs/results.md has what each shortcut saves.
"""

import copy
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from hf_selfprove.compat import count_tokens, plain_head
from hf_selfprove.training.constrained import Steps, constrained_head

Batch = dict[str, Any]
# The losses from which rows can be left out. Each is a mean over the rows of its micro-batch (True), which then has to
# be rescaled, or a sum over a count that is fixed beforehand (False).
_MEAN_OVER_ROWS = {"grpo": True, "dr_grpo": True, "sapo": True, "luspo": True, "dapo": False, "cispo": False}
LOSSES = (*_MEAN_OVER_ROWS, "bnpo", "vespo")


class Layout:
    """Converts between TRL's batches and batches that are padded only on the right.

    TRL pads prompts on the left and passes no position ids. A model with absolute positions, such as GPT-2, would then
    be scored at other positions than it sampled at. Padding on the right is safe for every architecture.
    """

    def __init__(self, attention_mask: Tensor, completion_width: int) -> None:
        left_padding = attention_mask.argmax(dim=1, keepdim=True)
        self._prompt_lengths = attention_mask.shape[1] - completion_width - left_padding
        self._completion_mask = attention_mask[:, -completion_width:]
        self._width = max(int(attention_mask.sum(dim=1).max()), int(self._prompt_lengths.max()) + 1)
        self._sources = torch.arange(self._width, device=left_padding.device) + left_padding
        self.scored = self._width - int(self._prompt_lengths.min())
        """How many columns at the end of the right-padded batch it takes to cover every completion."""

    def right_padded(self, rows: Tensor) -> Tensor:
        """TRL's token ids or attention mask, with each row moved to begin in the first column."""
        return rows.gather(1, self._sources.clamp(max=rows.shape[1] - 1)) * (self._sources < rows.shape[1])

    def of_completions(self, values: Tensor) -> Tensor:
        """Takes values for the last columns of the right-padded batch, and aligns them with TRL's `completion_ids`."""
        places = self._prompt_lengths + torch.arange(self._completion_mask.shape[1], device=values.device)
        places = places - (self._width - values.shape[1])
        return values.gather(1, places.clamp(max=values.shape[1] - 1)) * self._completion_mask

    def to_scored(self, values: Tensor) -> Tensor:
        """The reverse, for vLLM's candidates at each token, which have the shape (rows, tokens, candidates)."""
        places = torch.arange(self._width - self.scored, self._width, device=values.device) - self._prompt_lengths
        return values[torch.arange(len(values))[:, None], places.clamp(0, values.shape[1] - 1)]


class PolicyHooks:
    """A mixin that goes before `GRPOTrainer` in a class's bases.

    A subclass implements `roll_out`, and may override `advantages`. Its `rewards` are kept on the trainer, and not
    passed as extra fields of the rollout, since `rows_to_score` needs them before TRL passes those on.

    Args:
        model: The policy.
        args: A `PolicyConfig`.
        is_as_saved: Whether loading the path in the model's config gives this very model. If not, TRL would load other
            weights as the reference of its KL term.
    """

    args: Any
    accelerator: Any
    model: Any
    state: Any
    num_generations: int

    def __init__(self, model: Any, args: Any, is_as_saved: bool, **kwargs: Any) -> None:
        self.rows: list[dict[str, Any]] = []
        """This process's share of the latest batch of prompts."""
        self.rewards = torch.empty(0)
        """Of this process's latest rollouts, with NaN where there is no verdict."""
        self.grammar_steps: Steps | None = None
        """Of the latest rollouts, if a grammar has constrained any."""
        rollout = None if args.use_vllm else lambda prompts, trainer: self.roll_out()
        with warnings.catch_warnings(), _as_reference(model, args, is_as_saved):
            warnings.filterwarnings("ignore", message=".*rollout_func.*experimental")
            stock: Any = super()
            stock.__init__(model=model, args=args, reward_funcs=self.reward, rollout_func=rollout, **kwargs)
        for module in self.model.modules() if args.disable_dropout else ():
            for name in "dropout", "attention_dropout", "hidden_dropout", "activation_dropout", "layerdrop":
                if isinstance(getattr(module, name, None), float):  # TRL turns off only `nn.Dropout` modules
                    setattr(module, name, 0.0)

    def roll_out(self) -> dict[str, Any]:
        """Samples one rollout for each of `rows`, sets `rewards`, and returns what TRL asks of a `rollout_func`."""
        raise NotImplementedError

    def reward(self, completion_ids: list[list[int]], **columns: Any) -> list[float | None]:
        """The reward function that TRL calls."""
        return [None if math.isnan(value) else value for value in self.rewards.tolist()]

    def advantages(self, batch: Batch, rewards: Tensor) -> Batch:
        """Entries to replace in, or add to, TRL's batch of this process's rollouts. By default GRPO's are kept."""
        return {}

    def rollout_keys(self) -> list[str]:
        """A seed for each rollout, from its place in the global batch, so that samples do not depend on the launch."""
        return [
            f"rl/{self.args.seed}/{self.state.global_step}/{row['index']}/{place % self.num_generations}"
            for place, row in enumerate(self.rows, start=self.accelerator.process_index * len(self.rows))
        ]

    def log_mean(self: Any, name: str, value: float) -> None:
        """Like the `log_metric` of a reward function, for figures that are known only after TRL has collected those."""
        self._metrics["train"][name].append(value)

    def skips_rows(self: Any) -> bool:
        """Whether rows with no advantage can be left out, which holds unless another term gives them a gradient."""
        entropy_terms = self.args.entropy_coef or self.args.use_adaptive_entropy or self.top_entropy_quantile < 1
        return not (self.beta or self.aux_loss_enabled or entropy_terms) and self.loss_type in _MEAN_OVER_ROWS

    def rows_to_score(self, count: int) -> Tensor:
        """The rollouts whose old log-probabilities the loss will need: those in a group whose rewards differ."""
        if self.args.use_vllm or not self.skips_rows():  # vLLM's rollouts are judged only after they are scored
            return torch.arange(count, device=self.accelerator.device)
        groups = self.accelerator.gather(self.rewards).view(-1, self.num_generations)
        differ = groups.nan_to_num(torch.inf).amin(dim=1) < groups.nan_to_num(-torch.inf).amax(dim=1)
        by_process = differ.repeat_interleave(self.num_generations).view(-1, count)
        return by_process[self.accelerator.process_index].nonzero().squeeze(1)

    def compute_loss(self, model: Any, inputs: Batch, *args: Any, **kwargs: Any) -> Tensor:
        """TRL's loss, computed only on the rows that have an advantage, where that gives the same gradient."""
        rows = _with_advantage(inputs, self.accelerator) if self.skips_rows() else inputs
        count_tokens(self, rows["completion_mask"] * rows.get("tool_mask", 1))
        loss: Tensor = super().compute_loss(model, rows)  # type: ignore[misc]
        is_mean = _MEAN_OVER_ROWS.get(self.args.loss_type)
        return loss * (len(rows["advantages"]) / len(inputs["advantages"])) if is_mean else loss

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Batch:
        self.rows = inputs  # TRL gives a `rollout_func` only the prompts
        batch: Batch = super()._generate_and_score_completions(inputs)  # type: ignore[misc]
        batch |= self.advantages(batch, self.rewards)
        groups = self.accelerator.gather(_has_advantage(batch).float()).view(-1, self.num_generations)
        self.log_mean("no_signal", (groups.sum(dim=1) == 0).float().mean().item())
        return batch

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Tensor, mask: Tensor, logits_to_keep: int, batch_size: int | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """TRL passes `batch_size` when it scores a whole batch of rollouts, under the old policy or the reference.

        It would pad them all to the longest. This scores rows of similar length together, and only those needed.
        """
        # The processes of a sharded model must all make the same number of forward passes.
        if batch_size is None or kwargs.get("sampling_mask") is not None or self.args.is_sharded:
            return self._scores(model, ids, mask, logits_to_keep, batch_size, **kwargs)
        start, needed = ids.shape[1] - logits_to_keep, self.rows_to_score(len(ids))
        logps = torch.zeros(len(ids), logits_to_keep, device=ids.device)
        for places, width in by_length(mask[needed, start:], batch_size):
            rows, end = needed[places], start + width
            logps[rows, :width] = self._scores(model, ids[rows, :end], mask[rows, :end], width)[0]
        return logps, None, None

    def _scores(self, model: Any, ids: Tensor, mask: Tensor, width: int, *args: Any, **kwargs: Any) -> Any:
        """TRL's scoring, at the positions and under the grammar with which the tokens were sampled."""
        layout = Layout(mask, width)
        if kwargs.get("sampling_mask") is not None:
            kwargs["sampling_mask"] = layout.to_scored(kwargs["sampling_mask"])
        if self.grammar_steps is None:
            head = plain_head(model, self.model, self.args.temperature)
        else:
            head = constrained_head(
                model, self.accelerator.unwrap_model(model), self.args.temperature, self.grammar_steps
            )
        ids, mask = layout.right_padded(ids), layout.right_padded(mask)
        score: Callable[..., Any] = super()._get_per_token_logps_and_entropies  # type: ignore[misc]
        *per_token, aux_loss = score(head, ids, mask, layout.scored, *args, **kwargs)
        return *(None if values is None else layout.of_completions(values) for values in per_token), aux_loss


def _has_advantage(batch: Batch) -> Tensor:
    """One flag a row, whether the advantages are by row or by token."""
    return batch["advantages"].reshape(len(batch["advantages"]), -1).any(dim=1)


def _with_advantage(batch: Batch, accelerator: Any) -> Batch:
    """The rows that have an advantage, filled up with masked rows to the same number on every process.

    TRL gathers metrics by row, so the numbers must agree. If no row is left, one masked token keeps the step going.
    """
    wanted = _has_advantage(batch)
    count = int(accelerator.gather(wanted.sum()).max())
    batch = batch | {"tool_mask": batch.get("tool_mask", batch["completion_mask"]) * wanted[:, None]}
    return select(batch, (~wanted).int().argsort(stable=True)[:count]) if count else select(batch, slice(1), width=1)


@contextmanager
def _as_reference(model: Any, args: Any, is_as_saved: bool) -> Iterator[None]:
    """Makes the reference that TRL builds for its KL term equal to `model` as it stands."""
    if not args.beta or (is_as_saved and not hasattr(model, "peft_config")):
        yield
    elif hasattr(model, "peft_config"):
        # TRL adds a copy of the adapter. Initialising that as PiSSA or OLoRA would change the base weights again.
        if "ref" in model.peft_config:
            model.delete_adapter("ref")
        config = model.peft_config["default"]
        model.peft_config["default"] = copy.copy(config)
        model.peft_config["default"].init_lora_weights = True
        yield
        model.peft_config["default"] = config
    else:
        with tempfile.TemporaryDirectory() as folder:  # TRL loads it from the path that the config names
            model.save_pretrained(folder)
            if not any(Path(folder).iterdir()):  # it writes only in the first process of a launch
                model.config.save_pretrained(folder)
                weights = {name: each.to("cpu", copy=True).contiguous() for name, each in model.state_dict().items()}
                save_file(weights, Path(folder, "model.safetensors"), metadata={"format": "pt"})
            name, model.config.name_or_path = model.config.name_or_path, folder
            try:
                yield
            finally:
                model.config.name_or_path = name


def by_length(completion_mask: Tensor, size: int) -> Sequence[tuple[Tensor, int]]:
    """Splits the rows into batches of similar length. Gives the indices of each, and its longest length."""
    lengths = completion_mask.sum(dim=1)
    return [(rows, max(1, int(lengths[rows].max()))) for rows in lengths.argsort(stable=True).split(size) if len(rows)]


def select(batch: Batch, rows: Tensor | slice, width: int | None = None) -> Batch:
    """Some rows of TRL's batch, with every tensor over the completion's tokens cut to the longest of them."""
    width = width or max(1, int(batch["completion_mask"][rows].sum(dim=1).max()))
    chosen = {}
    for key, value in batch.items():
        value = value[rows] if value.ndim else value
        chosen[key] = value[:, :width] if value.ndim > 1 and not key.startswith("prompt_") else value
    return chosen
