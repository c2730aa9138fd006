"""What every trainer here gains over TRL's: validation by the verifier, Muon, cards, and guards for faults."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from huggingface_hub import whoami
from safetensors import SafetensorError
from tqdm.auto import tqdm
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_utils import TrainOutput

from hf_selfprove import compat
from hf_selfprove.config.recipe import HubSection
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.evaluation.metrics import RATES
from hf_selfprove.hub import explained
from hf_selfprove.models.factors import Factors
from hf_selfprove.models.loading import base_of, is_adapter
from hf_selfprove.proving import pipeline  # noqa: F401  so that a script which trains can call pipeline("self-proving")
from hf_selfprove.publishing.push import check_login, push
from hf_selfprove.training.folder import drop_torn_checkpoints, last_checkpoint
from hf_selfprove.training.generating import generating
from hf_selfprove.training.muon import MuonAdamW
from hf_selfprove.training.task import Data, Task

_SHOWN = (
    "loss",
    "mean_token_accuracy",
    "accuracy",
    "aligned",
    "informativeness",
    "acceptance",
    "truncated",
    "no_signal",
)


class BaseTrainer(Trainer):
    """Goes before a TRL trainer in a class's bases. One that trains no prover has no `task`, and its own `validate`."""

    config_type: ClassVar[type]
    task: Task

    def __init__(self, **kwargs: Any) -> None:
        self._validated_at = -1
        super().__init__(**kwargs)
        for callback in list(self.callback_handler.callbacks):
            if type(callback).__name__ in ("PrinterCallback", "ProgressCallback", "NotebookProgressCallback"):
                self.remove_callback(callback)
        self.add_callback(Progress())
        compat.finish_checkpoints_together(self)

    @classmethod
    def checked(cls, args: Any) -> Any:
        if not isinstance(args := cls.config_type() if args is None else args, cls.config_type):
            raise SelfProveError(
                f"`args=` of {cls.__name__} has to be a {cls.config_type.__name__}, which takes TRL's settings too."
            )
        return args

    def train(self, resume_from_checkpoint: str | os.PathLike[str] | bool | None = None, **kwargs: Any) -> Any:
        """With `resume_from_checkpoint=True`, from the last checkpoint that is whole."""
        checkpoint, self._validated_at = resume_from_checkpoint or None, -1
        self.model.own_tokenizer = self.processing_class  # it holds the format, should the model go on to another use
        if checkpoint is True and not (checkpoint := last_checkpoint(Path(self.args.output_dir))):
            raise SelfProveError(
                f"{self.args.output_dir} has no whole checkpoint. Leave out `resume_from_checkpoint=`."
            )
        if checkpoint:
            self._require_same_base(checkpoint := Path(checkpoint))
            saved = TrainerState.load_from_json(checkpoint / "trainer_state.json")
            steps = self.args.max_steps
            is_over = saved.global_step >= steps if steps > 0 else saved.epoch >= self.args.num_train_epochs
            if (is_over or any(map(self.is_enough, saved.log_history))) and not self.args.is_sharded:
                self.state: Any = saved  # only the final save is missing; `train` would take another step
                compat.load_weights(self, Path(self._best_checkpoint() or checkpoint))
                return TrainOutput(saved.global_step, 0.0, {})
        with self._naming_a_full_disk(Path(self.args.output_dir), in_training=True):
            output = super().train(checkpoint and str(checkpoint), **kwargs)
        if self._best_checkpoint():
            self._validated_at = -1
        return output

    def _best_checkpoint(self) -> str | None:
        return self.state.best_model_checkpoint if self.args.load_best_model_at_end else None

    def _require_same_base(self, checkpoint: Path) -> None:
        trained_on = base_of(checkpoint)[1] if is_adapter(checkpoint) else None
        loaded = getattr(getattr(self.model, "active_peft_config", None), "revision", None)
        if loaded and trained_on and len(trained_on) == len(loaded) and trained_on != loaded:
            raise SelfProveError(
                f"The base model has changed since {checkpoint}. Set `model_revision=` to {trained_on}."
            )

    def create_optimizer(self, model: torch.nn.Module | None = None) -> torch.optim.Optimizer:
        try:
            if rate := self.args.muon_learning_rate:
                task = getattr(self, "task", None)
                factors = task and Factors.of(task.codec.annotation, task.tokenizer, task.model.section.factored)
                self.optimizer: Any = self.optimizer or MuonAdamW(self.model, rate, self.args, factors)
            return super().create_optimizer(model)
        except (ValueError, TypeError, ImportError) as error:
            raise SelfProveError(f"A setting does not fit the optimizer: {error}") from None

    def create_scheduler(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().create_scheduler(*args, **kwargs)
        except (ValueError, TypeError) as error:
            raise SelfProveError(f"`lr_scheduler_kwargs=` does not fit the scheduler: {error}") from None

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        self._require_finite([loss], "loss is")
        return loss

    def _require_finite(self, tensors: list[torch.Tensor], what: str) -> None:
        faults = sum(int(not tensor.isfinite().all()) for tensor in tensors)
        if self.accelerator.reduce(torch.tensor(faults, device=self.args.device)):
            raise SelfProveError(
                f"The {what} not finite after step {self.state.global_step}, so training stopped. Any checkpoint in "
                f"{self.args.output_dir} is from before that. Lower the learning rate, and train into a new folder."
            )

    def evaluate(self, eval_dataset: Data | None = None, *_: Any, **__: Any) -> dict[str, float]:
        """The verifier's rates on the validation inputs, or on those of `eval_dataset`, in place of a loss."""
        with generating(self) as model:
            metrics = self.validate(model) if eval_dataset is None else _rates(self.task.validate(model, eval_dataset))
        if (wanted := self.args.metric_for_best_model) and f"eval_{wanted.removeprefix('eval_')}" not in metrics:
            raise SelfProveError(f"Set `metric_for_best_model=` to one of: {', '.join(metrics)}.")
        Trainer.log(self, metrics | self.progress())  # TRL's `log` would mix in the training metrics
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        self.control.should_training_stop |= self.is_enough(metrics)
        self.control.should_save |= self.args.load_best_model_at_end and self.is_in_train  # or the best has no file
        return metrics

    def validate(self, model: PreTrainedModel) -> dict[str, float]:
        """The figures to log, each under a name that begins with `eval_`."""
        self.task.results, self._validated_at = self.task.validate(model), self.state.global_step
        return _rates(self.task.results)

    def is_enough(self, logs: dict[str, float]) -> bool:
        """Whether a validation ends the training."""
        goal = getattr(self.args, "stop_at", None)
        return goal is not None and logs.get("eval_verifiability_sampled", 0) >= goal

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        compat.weigh_metrics(self)
        super().log(logs | self.progress(), start_time)

    def progress(self) -> dict[str, Any]:
        """Transcripts or rollouts so far, by which runs of different batch sizes can be compared."""
        batch = self.get_total_train_batch_size(self.args)
        return {"rows": self.state.global_step * batch // getattr(self.args, "num_iterations", 1)}

    def save_model(self, output_dir: str | os.PathLike[str] | None = None, _internal_call: bool = False) -> None:
        """Save a stock model or adapter with its tokenizer, its validation and its card. Every process calls this."""
        folder = Path(output_dir or self.args.output_dir)
        if _internal_call:
            return self._save_weights(folder)
        self._save_all(folder)
        if self.args.push_to_hub:
            self._push(folder)

    def _save_weights(self, folder: Path, is_final: bool = False) -> None:
        self._require_finite([compat.shard_of(p) for p in self.model.parameters() if p.requires_grad], "weights are")
        # The trainer turns the cache off, and `generate` from a config saved that way is very slow.
        self.model.config.use_cache = self.model.generation_config.use_cache = True
        card = folder / "README.md"
        text = card.read_bytes() if card.exists() else None
        if not (is_final and compat.save_gathered(self, folder)):
            super().save_model(str(folder), _internal_call=True)
        if self.args.should_save and is_adapter(folder):
            self.model.generation_config.save_pretrained(folder)  # PEFT saves none, and it names the turn's end
            card.unlink(missing_ok=True)  # PEFT has written its empty form there
            if text:
                card.write_bytes(text)

    def _save_all(self, folder: Path) -> None:
        task, step = getattr(self, "task", None), self.state.global_step
        if task:
            task.check_folder(folder)
        try:
            if task and task.validation and self._validated_at != step:
                task.results = []
                self.evaluate()
        finally:  # a verifier that fails must not cost the weights
            with self._naming_a_full_disk(folder):
                self._save_weights(folder, is_final=True)
                if self.args.should_save:
                    self.state.save_to_json(str(folder / "trainer_state.json"))
                if self.args.should_save and task:
                    kept = self.state.best_global_step if self._best_checkpoint() else step
                    task.write_records(folder, kept, self.progress()["rows"] * kept // max(step, 1))

    @contextmanager
    def _naming_a_full_disk(self, folder: Path, in_training: bool = False) -> Iterator[None]:
        """torch and safetensors each report it in words of their own."""
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:
            if in_training and not self.control.should_save:
                raise
            run = Path(self.args.output_dir)
            free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
            cause = "the disk is full" if free < 1 << 20 else getattr(error, "strerror", None) or first_line(error)
            drop_torn_checkpoints(run)
            kept = (
                f"{last} is kept, and training resumes from it"
                if (last := last_checkpoint(run))
                else "No checkpoint is whole yet"
            )
            raise SelfProveError(
                f"Cannot save to {folder}: {cause}. Make room there, or check the disk. {kept}."
            ) from None

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """TRL's card would advise a text-generation pipeline, which verifies nothing."""

    def init_hf_repo(self, *_: Any, **__: Any) -> None:
        """With `push_to_hub=True`, the token and the card are checked before any training."""
        if self.args.should_save:
            check_login(self._destination(), Path(self.args.output_dir), self.args.hub_token)

    def push_to_hub(self, commit_message: str | None = None, token: str | None = None, **options: Any) -> str | None:
        """Save, and upload the clean folder and its card to `hub_model_id`: no pickles, logs or local paths.

        Args:
            commit_message: By default one that names the package.
            token: By default `hub_token`, or that of `hf auth login`.
            options: `revision`, `private`, `license`, `merge` and `related`, as for `selfprove push`.

        Returns:
            The address of the repository, in the main process.
        """
        self._save_all(Path(self.args.output_dir))
        return self._push(Path(self.args.output_dir), commit_message, token, **options)

    def _push(self, folder: Path, message: str | None = None, token: str | None = None, **options: Any) -> str | None:
        if not self.args.should_save:
            return None
        token = token or self.args.hub_token
        task, destination = getattr(self, "task", None), self._destination(token, **options)
        system = task and task.codec.system
        return push(str(folder.absolute()), destination, token=token, message=message, system=system).url

    def _destination(self, token: str | None = None, **options: Any) -> HubSection:
        args = self.args
        if "/" not in (name := args.hub_model_id or Path(args.output_dir).resolve().name):
            with explained(f"Cannot push {name} to the Hub"):
                name = f"{whoami(token or args.hub_token)['name']}/{name}"
        # The other options of `Trainer.push_to_hub` are for its own card.
        own = {key: value for key, value in options.items() if key in HubSection.model_fields and value is not None}
        return HubSection(
            **{"repo_id": name, "private": bool(args.hub_private_repo), "revision": args.hub_revision} | own
        )


def _rates(results: list[dict[str, Any]]) -> dict[str, float]:
    greedy, sampled = results
    metrics = {f"eval_{name}": greedy[name] for name in RATES if greedy[name] is not None}
    return metrics | {"eval_verifiability_sampled": sampled["verifiability"]}


class Progress(TrainerCallback):
    """A bar on a terminal and plain lines elsewhere, in place of the trainer's dictionaries on standard output."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **_: Any) -> None:
        hidden = None if state.is_world_process_zero and not args.disable_tqdm else True
        total = None if getattr(args, "max_minutes", None) else state.max_steps
        self._bar = tqdm(total=total, initial=state.global_step, desc="Training", disable=hidden)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: Any, logs: dict[str, Any], **_: Any
    ) -> None:
        if not state.is_world_process_zero:
            return
        step = f"step {state.global_step}/{state.max_steps}"
        if budget := getattr(args, "max_minutes", None):
            step = f"step {state.global_step}, minute {logs['minutes']:.1f} of {budget:g}"
        if "eval_verifiability" in logs:
            tqdm.write(
                f"{step}: validation verifiability {logs['eval_verifiability']:.1%} greedy, "
                f"{logs['eval_verifiability_sampled']:.1%} at temperature 1",
                file=sys.stderr,
            )
        elif found := [f"{key.removeprefix('eval_')} {logs[key]:.3g}" for key in logs if key.startswith("eval_")]:
            tqdm.write(f"{step}: validation {', '.join(found)}", file=sys.stderr)
        elif shown := ", ".join(f"{key} {logs[key]:.4g}" for key in _SHOWN if key in logs):
            self._bar.set_postfix_str(shown, refresh=False)
            if self._bar.disable:
                print(f"{step}: {shown}", file=sys.stderr, flush=True)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: Any, **_: Any) -> None:
        self._bar.close()
