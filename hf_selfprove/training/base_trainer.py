"""What every trainer here adds to TRL's: a guarded output folder, resuming, Muon, records, and clear errors."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from accelerate import PartialState
from huggingface_hub import whoami
from safetensors import SafetensorError
from transformers import PreTrainedModel, Trainer, TrainerState
from transformers.trainer_utils import TrainOutput

from hf_selfprove import compat
from hf_selfprove.config.recipe import HubSection
from hf_selfprove.config.saved import RunFile
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.hub import explained
from hf_selfprove.models.factors import Factors
from hf_selfprove.models.hardware import without_cudnn_attention
from hf_selfprove.models.loading import base_of, is_adapter
from hf_selfprove.models.memory import naming_memory
from hf_selfprove.models.quantization import record_quantization, widen_adapter
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.publishing.push import check_login, push
from hf_selfprove.training.fingerprints import MODEL_OBJECT
from hf_selfprove.training.folder import RunFolder, checkpoints, drop_torn_checkpoints, last_checkpoint, unwritable
from hf_selfprove.training.generating import generating
from hf_selfprove.training.muon import MuonAdamW
from hf_selfprove.training.progress import Progress

_LENGTH = ("max_steps", "num_train_epochs", "max_minutes", "stop_at")
_NEVER = 1 << 62
_TO_SAVE_MEMORY = (
    "Lower `per_device_train_batch_size=`, set `activation_checkpointing=` to true, or train an adapter, perhaps with "
    "`load_in_4bit=`."
)


class BaseTrainer(Trainer):
    """Goes before a TRL trainer in a class's bases. A subclass gives `validate`, and may give `write_records`."""

    config_type: ClassVar[type]
    system: ProofSystem | None = None

    def __init__(self, run_folder: RunFolder, **kwargs: Any) -> None:
        self.run_folder = run_folder
        self._has_started = self._has_finished = False
        try:
            super().__init__(**kwargs)
        except OSError as error:  # from making the output folder
            if error.filename and run_folder.path.is_relative_to(error.filename):
                raise unwritable(run_folder.path, error) from None
            raise
        if not (self.args.bf16 or self.args.is_sharded):
            widen_adapter(self.model)
        for callback in list(self.callback_handler.callbacks):
            if type(callback).__name__ in ("PrinterCallback", "ProgressCallback", "NotebookProgressCallback"):
                self.remove_callback(callback)
        self._diverged = torch.tensor(
            [_NEVER], device=self.args.device
        )  # the first step with a loss that is not finite
        self.add_callback(Progress())
        compat.finish_checkpoints_together(self)
        self.check_folder(run_folder.path)

    @classmethod
    def checked(cls, args: Any) -> Any:
        if not isinstance(args := cls.config_type() if args is None else args, cls.config_type):
            raise SelfProveError(
                f"`args=` of {cls.__name__} has to be a {cls.config_type.__name__}, which takes TRL's settings too."
            )
        return args

    def train(self, resume_from_checkpoint: str | os.PathLike[str] | bool | None = None, **kwargs: Any) -> Any:
        """With `resume_from_checkpoint=True`, from the last checkpoint that is whole.

        A folder that holds another run's model or checkpoints is refused, unless `overwrite_output_dir` is set. A run
        resumes only with the settings, the code and the data that it began with, but its length may change.
        """
        folder, checkpoint = self.run_folder.path, None
        self.model.own_tokenizer = self.processing_class  # it holds the format, should the model go on to another use
        if resume_from_checkpoint:
            checkpoint = last_checkpoint(folder) if resume_from_checkpoint is True else Path(resume_from_checkpoint)
            if not checkpoint:
                raise SelfProveError(f"{folder} has no whole checkpoint. Leave out `resume_from_checkpoint=`.")
            self.check_checkpoint(checkpoint)
        starts_over = not (checkpoint and checkpoint.resolve().parent == folder.resolve())
        if starts_over and not self.args.overwrite_output_dir:
            self._require_nothing_to_lose()
        discarded = checkpoints(folder) if starts_over and self.args.overwrite_output_dir else []
        with self.run_folder.claimed(PartialState(), discarded):
            self._has_started, self._has_finished = True, False
            self._diverged.fill_(_NEVER)
            if checkpoint and self._is_over(checkpoint) and not self.args.is_sharded:
                # Only the final save is missing, and `Trainer.train` would take another step.
                self.state: Any = TrainerState.load_from_json(checkpoint / "trainer_state.json")
                compat.load_weights(self, Path(self.best_checkpoint() or checkpoint))
                output = TrainOutput(self.state.global_step, 0.0, {})
            else:
                with (
                    self._explaining_a_failed_save(folder, in_training=True),
                    naming_memory("training", _TO_SAVE_MEMORY),
                    without_cudnn_attention(),
                ):
                    output = super().train(checkpoint and str(checkpoint), **kwargs)
        self._has_finished = True
        return output

    def check_checkpoint(self, checkpoint: Path) -> None:
        """Refuses to resume from a checkpoint of another run."""
        if not (checkpoint / "trainer_state.json").is_file():
            raise SelfProveError(f"{checkpoint} is not a whole checkpoint. Check `resume_from_checkpoint=`.")
        # A model object may have been trained on since, and the checkpoint replaces its weights anyway.
        fingerprints = {name: each for name, each in self.run_folder.fingerprints.items() if name != MODEL_OBJECT}
        resumed = replace(self.run_folder, fingerprints=fingerprints, extendable=_LENGTH)
        if (record := RunFile.read(checkpoint.resolve().parent)) and (difference := resumed.difference(record)):
            raise SelfProveError(
                f"{checkpoint} is of another run: {difference}. Resume with that run's settings, or give the "
                "checkpoint as `model=` and train into a new folder."
            )
        trained_on = base_of(checkpoint)[1] if is_adapter(checkpoint) else None
        loaded = getattr(getattr(self.model, "active_peft_config", None), "revision", None)
        if loaded and trained_on and len(trained_on) == len(loaded) and trained_on != loaded:
            raise SelfProveError(
                f"The base model has changed since {checkpoint}. Set `model_revision=` to {trained_on}."
            )
        self.run_folder = replace(resumed, fingerprints=record.fingerprints | fingerprints) if record else resumed

    def _require_nothing_to_lose(self) -> None:
        """The same run may be repeated once it is over. Before that, starting again would discard its progress."""
        self.run_folder.require_own()
        record, last = RunFile.read(self.run_folder.path), last_checkpoint(self.run_folder.path)
        if last and record and not (record.finished or self._has_started or self._is_over(last)):
            raise SelfProveError(
                f"{last} holds this run's progress. Go on from it by setting `resume_from_checkpoint=` of `train` to "
                "True, or start again by setting `overwrite_output_dir=` to True."
            )

    def _is_over(self, checkpoint: Path) -> bool:
        saved, steps = TrainerState.load_from_json(checkpoint / "trainer_state.json"), self.args.max_steps
        is_at_end = saved.global_step >= steps if steps > 0 else saved.epoch >= self.args.num_train_epochs
        return is_at_end or any(map(self.is_enough, saved.log_history))

    def best_checkpoint(self) -> str | None:
        return self.state.best_model_checkpoint if self.args.load_best_model_at_end else None

    def factors(self) -> Factors | None:
        """The parts that tokens share of their embeddings, which Muon keeps up."""
        return None

    def create_optimizer(self, model: torch.nn.Module | None = None) -> torch.optim.Optimizer:
        try:
            if rate := self.args.muon_learning_rate:
                self.optimizer: Any = self.optimizer or MuonAdamW(self.model, rate, self.args, self.factors())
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
        # It is read at the next log, validation or save. Reading it now would make each step wait for the device.
        self._diverged = self._diverged.clamp(max=torch.where(loss.isfinite().all(), _NEVER, self.state.global_step))
        return loss

    def _require_finite(self, weights: Sequence[torch.Tensor] = ()) -> None:
        """Stops if a loss so far, or one of `weights`, is not finite. Every process calls this."""
        is_finite = all(weight.isfinite().all() for weight in weights)
        own = self._diverged if is_finite else self._diverged.clamp(max=self.state.global_step)
        if (step := int(self.accelerator.gather(own).min())) < _NEVER:
            raise SelfProveError(
                f"The loss or the weights are not finite after step {step}, so training stopped. Any checkpoint in "
                f"{self.args.output_dir} is from before that. Lower the learning rate, and train into a new folder."
            )

    def evaluate(self, eval_dataset: Any = None, *_: Any, **__: Any) -> dict[str, float]:
        """The rates on the validation inputs, or on those of `eval_dataset`, in place of a loss."""
        self._require_finite()
        with generating(self) as model:
            metrics = self.validate(model, eval_dataset)
        if (wanted := self.args.metric_for_best_model) and f"eval_{wanted.removeprefix('eval_')}" not in metrics:
            raise SelfProveError(f"Set `metric_for_best_model=` to one of: {', '.join(metrics)}.")
        Trainer.log(self, metrics | self.progress())  # TRL's `log` would mix in the training metrics
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        self.control.should_training_stop |= self.is_enough(metrics)
        self.control.should_save |= self.args.load_best_model_at_end and self.is_in_train  # or the best has no file
        return metrics

    def validate(self, model: PreTrainedModel, eval_dataset: Any = None) -> dict[str, float]:
        """The figures to log, each under a name that begins with `eval_`. Every process calls this."""
        raise NotImplementedError

    def is_enough(self, logs: dict[str, float]) -> bool:
        """Whether a validation ends the training."""
        return False

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        self._require_finite()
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
        self._require_finite([compat.shard_of(p) for p in self.model.parameters() if p.requires_grad])
        # The trainer turns the cache off, and `generate` from a config saved that way is very slow.
        self.model.config.use_cache = self.model.generation_config.use_cache = True
        card = folder / "README.md"
        text = card.read_bytes() if card.exists() else None
        if not (is_final and compat.save_gathered(self, folder)):
            super().save_model(str(folder), _internal_call=True)
        if self.args.should_save and is_adapter(folder):
            self.model.generation_config.save_pretrained(folder)  # PEFT saves none, and it names the turn's end
            record_quantization(self.model, folder)
            card.unlink(missing_ok=True)  # PEFT has written its empty form there
            if text:
                card.write_bytes(text)

    def _save_all(self, folder: Path) -> None:
        run, discarded = replace(self.run_folder, path=folder), []
        self.check_folder(folder)
        try:
            if folder not in checkpoints(self.run_folder.path):  # a callback may save into the latest
                run.require_own()
        except SelfProveError:
            if not self.args.overwrite_output_dir:
                raise
            discarded = checkpoints(folder)  # or they would pass for this run's
        is_whole = False
        try:
            self.before_saving()
            is_whole = self._has_finished
        finally:  # a verifier that fails must not cost the weights
            with self._explaining_a_failed_save(folder):
                self._save_weights(folder, is_final=True)
                if self.args.should_save:
                    self.state.save_to_json(str(folder / "trainer_state.json"))
                    self.write_records(folder)
                    run.record(is_whole, discarded)
        self.accelerator.wait_for_everyone()

    def check_folder(self, folder: Path) -> None:
        """An adapter and a whole model cannot share a folder: a loader would take one for the other."""
        if (folder / "config.json").exists() if hasattr(self.model, "peft_config") else is_adapter(folder):
            raise SelfProveError(
                f"{folder} holds a model of another kind, which the new one would mix with. Choose another folder."
            )

    def before_saving(self) -> None:
        """Every process calls this before a save that is not a checkpoint."""

    def write_records(self, folder: Path) -> None:
        """The main process calls this after such a save."""

    @contextmanager
    def _explaining_a_failed_save(self, folder: Path, in_training: bool = False) -> Iterator[None]:
        """torch and safetensors each report a full disk in words of their own. A save also waits for every process."""
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:
            if in_training and not self.control.should_save:
                raise
            run = Path(self.args.output_dir)
            free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
            cause = getattr(error, "strerror", None) or first_line(error)
            advice = "Make room there, or check the disk"
            if free < 1 << 20:
                cause = "the disk is full"
            elif isinstance(error, torch.distributed.DistError) or "gloo/transport" in cause:  # gloo's has no own type
                cause = f"another process of this run has stopped, or cannot be reached ({cause})"
                advice = "Look for the cause in that process's output"
            drop_torn_checkpoints(run)
            kept = (
                f"{last} is kept, and training resumes from it"
                if (last := last_checkpoint(run))
                else "No checkpoint is whole yet"
            )
            raise SelfProveError(f"Cannot save to {folder}: {cause}. {advice}. {kept}.") from None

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
        return push(
            str(folder.absolute()),
            self._destination(token, **options),
            token=token,
            message=message,
            system=self.system,
        ).url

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
