"""What every TRL trainer here gains, whatever it teaches: resuming, Muon, progress, and guards for faults."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from datasets import Dataset
from torch.distributed.fsdp import FSDPModule
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerState,
    TrainingArguments,
)
from trl.models import unwrap_model_for_generation

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.datasets import lazy_dataset
from hf_selfprove.errors import SelfProveError
from hf_selfprove.training.callbacks import Progress
from hf_selfprove.training.muon import MuonAdamW


@dataclass(frozen=True)
class BaseSetup:
    """All that is settled before any weights are loaded."""

    recipe: Recipe
    tokenizer: PreTrainedTokenizerBase
    args: TrainingArguments


def is_sharded() -> bool:
    """Whether the launcher has asked for FSDP or DeepSpeed."""
    return any(os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true" for name in ("FSDP", "DEEPSPEED"))


@contextmanager
def unsharded(model: torch.nn.Module, reshard_after_forward: bool) -> Iterator[None]:
    """Hold FSDP's weights whole. Processes decode different numbers of tokens, so they cannot gather in step."""
    shards = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for module in shards:
        module.set_reshard_after_forward(False, recurse=False)
        module.unshard()
    yield
    for module in shards:
        module.set_reshard_after_forward(reshard_after_forward, recurse=False)
        module.reshard()


class GuardedTrainer(Trainer):
    """Goes before a TRL trainer in a method's base classes."""

    config_type: ClassVar[type[TrainingArguments]]

    def __init__(
        self, setup: BaseSetup, model: PreTrainedModel, dataset: Dataset, validation: Sequence[Any] = (), **kwargs: Any
    ) -> None:
        self.setup: Any = setup
        super().__init__(
            model=model,
            args=setup.args,
            train_dataset=dataset,
            eval_dataset=lazy_dataset(validation, len(validation)) if validation else None,
            processing_class=setup.tokenizer,
            **kwargs,
        )
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.add_callback(Progress())

    def train_from(self, checkpoint: Path | None) -> None:
        saved = checkpoint and TrainerState.load_from_json(checkpoint / "trainer_state.json")
        ended = saved and (saved.global_step >= saved.max_steps or any(map(self._is_enough, saved.log_history)))
        if ended and not is_sharded():
            # Only the final save is missing. `train` would take one step too many.
            self._load_from_checkpoint(str(checkpoint))
            self.state: Any = saved
        else:
            self.train(resume_from_checkpoint=checkpoint and str(checkpoint))

    def create_optimizer(self, model: torch.nn.Module | None = None) -> torch.optim.Optimizer:
        try:
            if rate := self.setup.recipe.method.muon_learning_rate:
                self.optimizer: Any = self.optimizer or MuonAdamW(self.model, rate, self.args)
            return super().create_optimizer(model)
        except (ValueError, TypeError, ImportError) as error:
            raise SelfProveError(f"The trainer section does not fit the optimizer: {error}") from None

    def create_scheduler(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().create_scheduler(*args, **kwargs)
        except (ValueError, TypeError) as error:
            raise SelfProveError(f"trainer.lr_scheduler_kwargs does not fit the scheduler: {error}") from None

    @contextmanager
    def generating(self) -> Iterator[PreTrainedModel]:
        """The model, fit for decoding on each process by itself."""
        was_training = self.model.training
        reshards = self.is_fsdp_enabled and bool(self.accelerator.state.fsdp_plugin.reshard_after_forward)
        self.model.eval()
        with (
            unwrap_model_for_generation(self.model_wrapped, self.accelerator) as model,
            unsharded(model, reshards),
            # Decoding meets new shapes all the time, and each would be compiled.
            torch.compiler.set_stance("force_eager") if self.args.torch_compile else nullcontext(),
        ):
            yield model
        self.model.train(was_training)

    def validate(self, model: PreTrainedModel) -> dict[str, float]:
        """The figures to log in place of a loss, each under a name that begins with `eval_`."""
        raise NotImplementedError

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        with self.generating() as model:
            metrics = self.validate(model)
        if (wanted := self.args.metric_for_best_model) and f"eval_{wanted.removeprefix('eval_')}" not in metrics:
            raise SelfProveError(f"Set trainer.metric_for_best_model to one of: {', '.join(metrics)}.")
        Trainer.log(self, metrics | self.progress())  # TRL's `log` would mix in the training metrics
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        self.control.should_training_stop |= self._is_enough(metrics)
        return metrics

    def _is_enough(self, logs: dict[str, float]) -> bool:
        """Whether a validation ends the training."""
        return False

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs | self.progress(), start_time)

    def progress(self) -> dict[str, int]:
        """Transcripts or rollouts so far, by which runs of different batch sizes can be compared."""
        batch = self.get_total_train_batch_size(self.args)
        return {"rows": self.state.global_step * batch // getattr(self.args, "num_iterations", 1)}

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        self._require_finite([loss], "loss is")
        return loss

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        self._require_finite([p for p in self.model.parameters() if p.requires_grad], "weights are")
        # The trainer turns the cache off, and `generate` from a config saved that way is very slow.
        self.model.config.use_cache = self.model.generation_config.use_cache = True
        card = Path(output_dir or self.args.output_dir, "README.md")
        had_card = card.exists()
        super().save_model(output_dir, _internal_call)
        if self.args.should_save and not had_card:
            card.unlink(missing_ok=True)  # PEFT's empty form would pass for the user's own card

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """TRL's card would advise a text-generation pipeline, which verifies nothing."""

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # The trainer's state, written next, marks the checkpoint as whole.
        self.accelerator.wait_for_everyone()

    def _require_finite(self, tensors: list[torch.Tensor], what: str) -> None:
        faults = sum(int(not tensor.isfinite().all()) for tensor in tensors)
        if self.accelerator.reduce(torch.tensor(faults, device=self.args.device)):
            raise SelfProveError(
                f"The {what} not finite after step {self.state.global_step}, so training stopped. Any checkpoint in "
                f"{self.args.output_dir} is from before that. Lower the learning rate, and train into a new folder."
            )
