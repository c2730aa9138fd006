"""Transcript learning: cross-entropy on the prover's tokens of accepted transcripts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainerCallback
from trl import SFTTrainer
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from hf_selfprove import compat
from hf_selfprove.data.datasets import LazyDataset, indexed_rows
from hf_selfprove.data.rows import Rows
from hf_selfprove.data.tables import TokenTable
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.distributions import VARIED
from hf_selfprove.systems import Source
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.training import plan
from hf_selfprove.training.configs import TranscriptConfig
from hf_selfprove.training.drills import Drills
from hf_selfprove.training.mistakes import Mistakes, RowsWithMistakes, sampler_of
from hf_selfprove.training.prover_trainer import ProverTrainer
from hf_selfprove.training.task import Data, Model, Task, resolve

_INSPECTED = 2048
_MISSED = math.log(0.5)  # above this probability a token is sure to be the greedy choice


@dataclass
class _TableCollator:
    """TRL's collator makes a tensor of each row, which would take longer than a GPU's step on a small model."""

    stock: DataCollatorForLanguageModeling

    def __call__(self, rows: Any) -> dict[str, torch.Tensor]:
        if not isinstance(rows, TokenTable):
            return self.stock(rows)
        batch = rows.padded(self.stock.pad_token_id, self.stock.pad_to_multiple_of)
        return {name: torch.from_numpy(array) for name, array in batch.items()}


class TranscriptTrainer(ProverTrainer, SFTTrainer):
    """Supervised fine-tuning on transcripts that the verifier accepts, with loss on the prover's tokens only.

    Args:
        model: A folder, a Hub id or a model to go on from. Without one, a small new model is built as `args` says.
        system: What to prove: a name, a Python file, a class or an object. By default that of a start model that is
            a prover.
        args: A `TranscriptConfig`.
        train_dataset: A dataset, a list of rows, or the name of a file, a folder or a Hub dataset. A row has an input,
            and a claim or a `completion` unless the system has an honest prover. Rows that the verifier rejects are
            left out, and so are inputs that the split's hash holds out. By default the system's samplers are drawn.
        eval_dataset: Inputs to validate on. By default they are drawn from the validation split.
        processing_class: The model's tokenizer. By default it is loaded from where the model was.
        peft_config: A `LoraConfig`, to train an adapter.
        callbacks: As for any `Trainer`, whose other arguments are passed on too.

    >>> args = TranscriptConfig("out", max_steps=2, bound=99, eval_strategy="no")
    >>> trainer = TranscriptTrainer(system="gcd", args=args)
    >>> trainer.train().global_step
    2
    >>> trainer.save_model()
    """

    method, config_type = "sft", TranscriptConfig
    learning_rates = 1e-3, 2e-5

    def __init__(
        self,
        model: Model | None = None,
        system: Source | None = None,
        args: TranscriptConfig | None = None,
        train_dataset: Data | None = None,
        eval_dataset: Data | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: Any = None,
        callbacks: list[TrainerCallback] | None = None,
        **kwargs: Any,
    ) -> None:
        task = resolve(self.method, model, system, self.checked(args), train_dataset, processing_class, peft_config)
        # An adapter's mistakes are sampled on the base that it is trained on, and not on a second copy.
        self._shares_base = bool(task.args.mistakes and task.adapter_base and not task.args.is_sharded)
        rows = self.dataset(task, (lambda: self._start_model.to(task.args.device)) if self._shares_base else None)
        self.drills = rows.rows if isinstance(rows.rows, Drills) else None
        self.budget = plan.Budget(task.args, task.codec.annotation) if task.args.max_minutes else None
        callbacks = [*(callbacks or ()), *filter(None, [self.budget])]
        super().__init__(task, eval_dataset, train_dataset=rows, callbacks=callbacks, **kwargs)
        self.data_collator: Any
        if type(self.data_collator) is DataCollatorForLanguageModeling and not self.padding_free:
            self.data_collator = _TableCollator(self.data_collator)

    def load_model(self, task: Task) -> PreTrainedModel:
        model = super().load_model(task)
        if self._shares_base:
            self._start_model = compat.copy_of(model, shares_frozen=True)
        return model

    @staticmethod
    def dataset(task: Task, start_model: Callable[[], PreTrainedModel] | None = None) -> LazyDataset:
        """The training rows. Refuses a task that cannot be learned this way."""
        args, codec, metadata, length = task.args, task.codec, task.metadata, task.args.rows_per_run
        if args.crop and not (codec.annotation.can_be_cropped and metadata.encoding == "scratch"):
            raise SelfProveError(
                f"Transcripts in the annotation {metadata.annotation!r} and the {metadata.encoding} encoding cannot "
                "be learned from crops. Leave out `crop=`."
            )
        room = min(task.context_length, args.max_length or task.context_length)
        rows: Rows
        if task.train_dataset:
            rows = task.train_dataset.transcripts(codec, args, args.seed, room)
            length = length if length > 0 else len(rows.rows)
        else:
            rows = indexed_rows(codec, "transcripts", task.inputs("train", args.seed), args.crop)
            rows[0]  # a system that cannot give transcripts is refused before any weights are loaded
            length = args.samples or length
        if args.max_length:
            # Rows are never cut, so a longer one that comes later is still trained on whole.
            longest = max(len(rows[index]["input_ids"]) for index in range(min(length, _INSPECTED)))
            if longest > args.max_length:
                raise SelfProveError(
                    f"`max_length=` is {args.max_length}, which would cut the proof off a row of {longest} tokens. "
                    "Raise it, or leave it out."
                )
        if args.mistakes:
            if args.dataloader_num_workers:
                raise SelfProveError("`mistakes=` runs a model, so set `dataloader_num_workers=` to 0.")
            start_model = start_model or sampler_of(task.model, args.model_revision, args.device)
            mistakes = Mistakes(start_model, codec, args.mistakes, room)
            rows = RowsWithMistakes(rows, mistakes, length, args.seed)
        elif metadata.encoding == "scratch" and args.train_sampling_strategy == "sequential":
            # Rows that the model's losses choose cannot be made again, and only a timed run may resume inexactly.
            may_choose = args.max_minutes and not (task.train_dataset or args.samples)
            spare = (
                indexed_rows(codec, "transcripts", task.inputs("train", ~args.seed), args.crop) if may_choose else None
            )
            if (is_traced := isinstance(codec.annotation, Trace)) or (VARIED in metadata.distribution and may_choose):
                rows = Drills(rows, args.train_batch_size, length, args.seed, spare, is_traced)
        return LazyDataset(rows, length)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if budget := self.budget:
            self.lr_scheduler: Any = self.lr_scheduler or LambdaLR(
                optimizer or self.optimizer, lambda s: budget.rate(s)
            )
        return super().create_scheduler(num_training_steps, optimizer)

    def progress(self) -> dict[str, Any]:
        return super().progress() | ({"minutes": self.budget.minutes} if self.budget else {})

    def is_enough(self, logs: dict[str, float]) -> bool:
        return super().is_enough(logs) or bool(self.budget and logs.get("minutes", 0) >= self.args.max_minutes)

    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any) -> Any:
        longest = int(inputs["position_ids"].max()) + 1 if self.padding_free else inputs["input_ids"].shape[1]
        if longest > self.task.context_length:
            raise SelfProveError(
                f"A transcript has {longest:,} tokens, and the model's context holds {self.task.context_length:,}. "
                "Lower `bound=`, or use a longer context: for a new model, max_position_embeddings in `model_config=`."
            )
        compat.count_tokens(self, inputs["labels"][:, 1:] != -100)
        if not (return_outputs or self.compute_loss_func or self.label_smoother):  # these need the model's own output
            model = self._observed(compat.plain_head(model, self.model))
        return super().compute_loss(model, inputs, return_outputs, **kwargs)

    def _observed(self, head: Callable[..., Any]) -> Callable[..., Any]:
        """The same forward pass, which also tells the drills each token's loss, and which rows were failed."""
        drills = self.drills
        # In the first cycle every step still fails, and tracing spare rows would be time lost.
        if not (drills and drills.spare and self.state.global_step >= plan.FIRST_CYCLE):
            return head

        def forward(**inputs: Any) -> Any:
            outputs = head(**inputs)
            losses = -outputs.log_probs.detach()[outputs.label_mask].float()
            tokens = inputs["input_ids"][:, 1:][outputs.label_mask]
            tally = losses.new_zeros(2, len(self.task.tokenizer))
            tally.index_add_(1, tokens, torch.stack([losses, torch.ones_like(losses)]))
            is_failed = ((outputs.log_probs.detach() < _MISSED) & outputs.label_mask).any(dim=1)
            drills.observe(self.accelerator.reduce(tally).cpu(), inputs["input_ids"][is_failed].tolist())
            return outputs

        return forward
