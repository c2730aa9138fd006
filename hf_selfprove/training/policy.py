"""What all RL here adds to TRL's GRPO trainer, whatever the reward."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from hf_selfprove.compat import count_tokens, plain_head

Batch = dict[str, Any]
# Whether a loss is a mean over the rows of its micro-batch, or a sum over a count fixed beforehand.
_MEAN_OVER_ROWS = {"grpo": True, "dr_grpo": True, "sapo": True, "luspo": True, "dapo": False, "cispo": False}
LOSSES = (*_MEAN_OVER_ROWS, "bnpo", "vespo")


class Layout:
    """TRL pads prompts on the left and passes no position ids, so a model with absolute positions would score another
    text than it wrote. This moves all padding to the right, which every architecture takes.
    """

    def __init__(self, attention_mask: Tensor, completion_width: int) -> None:
        pads, total = attention_mask.argmax(dim=1, keepdim=True), attention_mask.shape[1]
        self._starts, self._completions = total - completion_width - pads, attention_mask[:, -completion_width:]
        self._width = max(int(attention_mask.sum(dim=1).max()), int(self._starts.max()) + 1)
        self._sources = torch.arange(self._width, device=pads.device) + pads
        self.scored = self._width - int(self._starts.min())
        """The last columns, which hold every completion."""

    def flushed(self, rows: Tensor) -> Tensor:
        return rows.gather(1, self._sources.clamp(max=rows.shape[1] - 1)) * (self._sources < rows.shape[1])

    def of_completions(self, values: Tensor) -> Tensor:
        """From values for the last flushed columns, to TRL's columns of the completions."""
        places = self._starts + torch.arange(self._completions.shape[1], device=values.device)
        return (
            values.gather(1, (places - self._width + values.shape[1]).clamp(max=values.shape[1] - 1))
            * self._completions
        )

    def to_scored(self, values: Tensor) -> Tensor:
        """The reverse, for a list of candidates at each token."""
        places = torch.arange(self._width - self.scored, self._width, device=values.device) - self._starts
        return values[torch.arange(len(values))[:, None], places.clamp(0, values.shape[1] - 1)]


class PolicyHooks:
    """Goes before `GRPOTrainer` in a class's bases: rollouts and advantages of our own, and no work on idle rows.

    A subclass gives `roll_out` and `rewards`, and may replace TRL's `advantages`.
    """

    args: Any
    accelerator: Any
    model: Any
    state: Any
    num_generations: int
    vllm_generation: Any

    def __init__(self, model: Any, args: Any, is_as_saved: bool = True, **kwargs: Any) -> None:
        self.rows: list[dict[str, Any]] = []
        """This process's share of the latest batch of prompts."""
        self.grammar_steps: dict[tuple[int, ...], Any] = {}
        self.own_files: dict[str, tuple[Any, str]] = {}
        """Modules that are saved apart from the model: by file, their parent and their name in it."""
        rollout = None if args.use_vllm else lambda prompts, trainer: self.roll_out()
        with warnings.catch_warnings(), _as_reference(model, args, is_as_saved):
            warnings.filterwarnings("ignore", message=".*rollout_func.*experimental")
            stock: Any = super()
            stock.__init__(model=model, args=args, reward_funcs=self.reward, rollout_func=rollout, **kwargs)
        if args.use_vllm:  # it has no place for a value head
            self.vllm_generation.sync_weights = self._without_own_modules()(self.vllm_generation.sync_weights)
        for module in self.model.modules() if args.disable_dropout else ():
            for name in "dropout", "attention_dropout", "hidden_dropout", "activation_dropout", "layerdrop":
                if isinstance(getattr(module, name, None), float):  # TRL knows only `nn.Dropout`
                    setattr(module, name, 0.0)

    def roll_out(self) -> dict[str, Any]:
        """One rollout for each of `rows`, as TRL's `rollout_func` gives them."""
        raise NotImplementedError

    def rewards(self) -> Tensor:
        """Of this process's latest rollouts. NaN where there is no verdict."""
        raise NotImplementedError

    def reward(self, completion_ids: list[list[int]], **columns: Any) -> list[float | None]:
        return [None if value != value else value for value in self.rewards().tolist()]

    def advantages(self, batch: Batch, rewards: Tensor) -> Batch:
        """What a method changes in, or adds to, a batch of this process's rollouts."""
        return {}

    def rollout_keys(self) -> list[str]:
        """A key names the rollout's place in the global batch, so any number of processes draws the same samples."""
        return [
            f"rl/{self.args.seed}/{self.state.global_step}/{row['index']}/{place % self.num_generations}"
            for place, row in enumerate(self.rows, start=self.accelerator.process_index * len(self.rows))
        ]

    def log_mean(self: Any, name: str, value: float) -> None:
        self._metrics["train"][name].append(value)

    def skips_rows(self: Any) -> bool:
        """Whether rows with no advantage can be left out, which holds unless another term gives them a gradient."""
        other_terms = self.beta or self._entropy_bonus_enabled or self.aux_loss_enabled or self.top_entropy_quantile < 1
        return not other_terms and self.loss_type in _MEAN_OVER_ROWS

    def rows_to_score(self, count: int) -> Tensor:
        """The rollouts that the update will need the old policy's scores of: those in groups of unequal rewards."""
        if self.args.use_vllm or not self.skips_rows():
            return torch.arange(count, device=self.accelerator.device)
        groups = self.accelerator.gather(self.rewards()).view(-1, self.num_generations)
        mixed = groups.nan_to_num(torch.inf).amin(dim=1) < groups.nan_to_num(-torch.inf).amax(dim=1)
        shares = mixed.repeat_interleave(self.num_generations).view(-1, count)
        return shares[self.accelerator.process_index].nonzero().squeeze(1)

    def compute_loss(self: Any, model: Any, inputs: Batch, *args: Any, **kwargs: Any) -> Tensor:
        if not self.skips_rows():
            count_tokens(self, inputs["completion_mask"] * inputs.get("tool_mask", 1))
            return self._compute_loss(model, inputs)
        silent = ~inputs["advantages"].reshape(len(inputs["advantages"]), -1).any(dim=1)
        # TRL gathers per-row metrics, so all processes keep equally many rows: at the least, one token of one.
        count = int(self.accelerator.gather((~silent).sum()).max())
        kept = silent.int().argsort(stable=True)[:count]
        inputs = inputs | {"tool_mask": inputs.get("tool_mask", inputs["completion_mask"]) * ~silent[:, None]}
        rows = select(inputs, kept) if count else select(inputs, slice(1), width=1)
        count_tokens(self, rows["completion_mask"] * rows["tool_mask"])
        return self._compute_loss(model, rows) * (count / len(silent) if _MEAN_OVER_ROWS[self.loss_type] else 1.0)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Batch:
        self.rows = inputs
        batch: Batch = super()._generate_and_score_completions(inputs)  # type: ignore[misc]
        batch |= self.advantages(batch, self.rewards())
        signal = self.accelerator.gather(batch["advantages"].reshape(len(inputs), -1).any(dim=1).float())
        self.log_mean("no_signal", (signal.view(-1, self.num_generations).sum(dim=1) == 0).float().mean().item())
        return batch

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Tensor, mask: Tensor, logits_to_keep: int, batch_size: int | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """TRL scores a whole batch of rollouts at the width of its longest. Score rows of like length together."""
        # Sharded processes must make equally many passes.
        if batch_size is None or kwargs.get("sampling_mask") is not None or self.args.is_sharded:
            return self._scores(model, ids, mask, logits_to_keep, batch_size, **kwargs)
        start, needed = ids.shape[1] - logits_to_keep, self.rows_to_score(len(ids))
        logps = torch.zeros(len(ids), logits_to_keep, device=ids.device)
        for places, width in by_length(mask[needed, start:], batch_size):
            rows, end = needed[places], start + width
            logps[rows, :width] = self._scores(model, ids[rows, :end], mask[rows, :end], width)[0]
        return logps, None, None

    def _scores(self, model: Any, ids: Tensor, mask: Tensor, width: int, *args: Any, **kwargs: Any) -> Any:
        layout, vocabulary = Layout(mask, width), self.model.config.get_text_config().vocab_size
        if kwargs.get("sampling_mask") is not None:
            kwargs["sampling_mask"] = layout.to_scored(kwargs["sampling_mask"])
        head = plain_head(model, vocabulary, self.args.temperature, self.grammar_steps)
        score: Callable[..., Any] = super()._get_per_token_logps_and_entropies  # type: ignore[misc]
        *per_token, aux_loss = score(head, layout.flushed(ids), layout.flushed(mask), layout.scored, *args, **kwargs)
        return *(None if values is None else layout.of_completions(values) for values in per_token), aux_loss

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if names := [f"{name}." for _, name in self.own_files.values()]:
            tensors = (state_dict or self.model.state_dict()).items()
            state_dict = {key: value for key, value in tensors if not any(name in key for name in names)}
        super()._save(output_dir, state_dict)  # type: ignore[misc]
        for file, (parent, name) in self.own_files.items() if self.args.should_save else ():
            save_file(getattr(parent, name).state_dict(), Path(output_dir or self.args.output_dir, file))

    def _load_best_model(self) -> None:
        if self.own_files:
            return self._load_from_checkpoint(self.state.best_model_checkpoint)
        super()._load_best_model()  # type: ignore[misc]

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        with self._without_own_modules():  # or the trainer would warn that the model's file lacks them
            super()._load_from_checkpoint(resume_from_checkpoint, model)  # type: ignore[misc]
        for file, (parent, name) in self.own_files.items():
            getattr(parent, name).load_state_dict(load_file(Path(resume_from_checkpoint, file)))

    @contextmanager
    def _without_own_modules(self) -> Iterator[None]:
        modules = [(parent, name, parent._modules.pop(name)) for parent, name in self.own_files.values()]
        try:
            yield
        finally:
            for parent, name, module in modules:
                setattr(parent, name, module)


@contextmanager
def _as_reference(model: Any, args: Any, is_as_saved: bool) -> Iterator[None]:
    """Makes the reference that TRL builds for its KL term equal to `model` as it stands."""
    if not args.beta or (is_as_saved and not hasattr(model, "peft_config")):
        yield
    elif hasattr(model, "peft_config"):
        # TRL adds a twin of the adapter. Initialised as PiSSA or OLoRA, it would cut into the base a second time.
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
    """Groups of rows of like length, each with the width that holds it."""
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
