"""The trainers' configs: TRL's own, with defaults that suit the machine and small models."""

import copy
import logging
import math
import os
import shutil
from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

import torch
from trl import GRPOConfig, SFTConfig

from hf_selfprove import compat
from hf_selfprove.config.settings import (
    OptimizerSettings,
    TaskSettings,
    TranscriptSettings,
    check_settings,
    default_settings,
)
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.launch import is_sharded
from hf_selfprove.models.hardware import has_fast_bf16, launch_settings, processes
from hf_selfprove.training.policy import LOSSES

logger = logging.getLogger(__name__)

_UNFILTERED = {"top_k": 0, "top_p": 1.0, "min_p": None, "repetition_penalty": 1.0, "generation_kwargs": None}
_WHOLE_RATIO = {
    "vllm_importance_sampling_correction": True,
    "vllm_importance_sampling_mode": "sequence_mask",
    "vllm_importance_sampling_clip_min": None,
    "vllm_importance_sampling_clip_max": None,
}


@dataclass
class BaseConfig(OptimizerSettings):
    """Goes before a config of TRL's in a class's bases.

    A config keeps its fields as the user wrote them, and None means unset. So it can be copied with
    `dataclasses.replace`, and a trainer can tell what is left for it to choose. TRL's trainer gets `completed()`.
    """

    overwrite_output_dir: bool = False

    use_cpu: bool | None = None
    bf16: bool | None = None
    fp16: bool | None = None
    gradient_checkpointing: bool | None = None  # earlier releases of TRL turn it on
    activation_checkpointing: bool | None = None
    activation_checkpointing_kwargs: dict[str, Any] | str | None = None
    ddp_find_unused_parameters: bool | None = False  # the search costs time, warns, and misses PPO's value head
    pad_to_multiple_of: int | None = None
    remove_unused_columns: bool = False
    logging_nan_inf_filter: bool = False
    logging_steps: float = 50
    eval_strategy: str = "steps"
    eval_steps: float | None = 0.25
    save_steps: float = 500
    save_total_limit: int | None = 2
    report_to: None | str | list[str] = "none"  # noqa: RUF036  HfArgumentParser fails on any other order
    hub_strategy: str = "end"

    def __post_init__(self: Any) -> None:
        completed = self.completed()  # so that a bad setting is refused at once
        # Properties such as `device` and `world_size` rest on attributes that are not fields.
        written = {each.name for each in fields(self) if each.init}
        vars(self).update({name: value for name, value in vars(completed).items() if name not in written})
        if self.torch_compile and not completed.torch_compile:
            logger.warning("No C++ compiler was found, so the model is not compiled.")
        if self.device.type == "cuda" and self.world_size == 1 < torch.cuda.device_count():
            logger.info("Using one of %d GPUs. `accelerate launch` would use them all.", torch.cuda.device_count())

    def completed(self, **planned: Any) -> Self:
        """A copy in which all that is unset is filled in: from `planned`, then for this machine, and then by TRL."""
        config = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict):  # transformers changes some in place
                setattr(config, name, copy.copy(value))
        vars(config).update(check_settings(type(self), vars(self)))
        for name, value in planned.items():
            if isinstance(given := getattr(config, name), dict):
                setattr(config, name, value | given)
            elif given is None or (name, given) == ("max_steps", -1):
                setattr(config, name, value)
        config._complete()
        return config

    def changed_settings(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        defaults = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(self)
            if each.init
        }
        defaults |= default_settings(type(self))
        values = vars(self) | check_settings(type(self), vars(self))
        return {name: values[name] for name, default in defaults.items() if values[name] != default}

    def _complete(self: Any) -> None:
        """Takes the place of `__post_init__` in a subclass."""
        state = processes(vars(self))
        vars(self).update(launch_settings(vars(self)))
        compat.name_checkpointing(self)
        self.dataloader_pin_memory &= state.device.type == "cuda"
        self.fp16 = bool(self.fp16)
        if self.bf16 is None:
            self.bf16 = not (self.fp16 or state.device.type == "cpu") and has_fast_bf16(state.device)
        if self.torch_compile and not shutil.which(os.environ.get("CXX", "g++")):
            self.torch_compile = False
        if self.global_batch_size:
            self._share_batch(state.num_processes)
        if self.per_device_train_batch_size < 1 or self.gradient_accumulation_steps < 1:
            raise SelfProveError("The batch size and the accumulation steps must be 1 or more.")
        if not 0 <= self.seed < 2**32:
            raise SelfProveError(f"`seed=` must be from 0 to {2**32 - 1}.")
        if self.muon_learning_rate and self.is_sharded:
            raise SelfProveError(
                "Muon needs whole weight matrices, and FSDP and DeepSpeed split them. Leave out `muon_learning_rate=`, "
                "or launch with multi_gpu.yaml."
            )
        if self.load_best_model_at_end and hasattr(self, "validation_samples"):
            self.metric_for_best_model = self.metric_for_best_model or "verifiability"
        require(self, {"remove_unused_columns": False}, "Rows are made from their index")
        require(self, {"hub_strategy": "end"}, "A checkpoint holds pickles, which are never uploaded")
        super().__post_init__()  # type: ignore[misc]
        if self.n_gpu > 1:  # TRL refuses DataParallel
            compat.use_one_gpu(self)

    @property
    def is_sharded(self) -> bool:
        return is_sharded(vars(self))

    @property
    def rows_per_run(self: Any) -> int:
        return self.max_steps * self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def _share_batch(self: Any, count: int) -> None:
        """The micro-batch, no larger than the given one, and the accumulation that make up the global batch."""
        share, rest = divmod(self.global_batch_size, count)
        if rest or share < 1:
            raise SelfProveError(
                f"`global_batch_size=` is {self.global_batch_size}. Make it a multiple of the {count} processes."
            )
        micro = next((n for n in range(min(share, self.per_device_train_batch_size), 0, -1) if share % n == 0), 1)
        if self.gradient_accumulation_steps not in (1, share // micro):
            raise SelfProveError("`global_batch_size=` sets `gradient_accumulation_steps=`. Leave one of them out.")
        self.per_device_train_batch_size, self.gradient_accumulation_steps = micro, share // micro


def require(args: Any, required: dict[str, Any], why: str) -> None:
    for name, value in required.items():
        if getattr(args, name) != value:
            raise SelfProveError(f"{why}, so `{name}=` must be {value!r}. Leave it out.")


def check_sampling(args: GRPOConfig) -> None:
    if args.temperature <= 0:
        raise SelfProveError("RL learns from samples, so `temperature=` must be above 0.")
    if not args.use_vllm:
        require(args, _UNFILTERED, "Rollouts are drawn from the model's whole distribution")


@dataclass
class PolicyConfig(BaseConfig, GRPOConfig):
    """For all RL here, whatever the reward."""

    logging_steps: float = 10
    save_steps: float = 50
    beta: float = 0.0
    shuffle_dataset: bool | None = None
    disable_dropout: bool = True
    num_generations: int = 8
    num_generations_eval: int | None = 1

    def _complete(self) -> None:
        self.shuffle_dataset = bool(self.shuffle_dataset)  # drawn rows are in a random order already
        if self.generation_batch_size == self._rollouts_per_batch():  # TRL refuses both, though they agree
            self.generation_batch_size: Any = None
        super()._complete()
        check_sampling(self)
        if self.loss_type not in LOSSES:  # TRL would notice only after the first rollouts
            raise unknown("`loss_type=`", self.loss_type, LOSSES)

    def _rollouts_per_batch(self) -> int:
        return (self.steps_per_generation or 0) * self.per_device_train_batch_size * processes(vars(self)).num_processes

    @property
    def prompts_per_batch(self) -> int:
        return self.generation_batch_size // self.num_generations

    @property
    def prompts_per_run(self) -> int:
        batches = math.ceil(self.max_steps * self.gradient_accumulation_steps / self.steps_per_generation)
        return batches * self.prompts_per_batch


@dataclass
class UngroupedConfig(PolicyConfig):
    """For methods that compare no rollouts within a group, and so can take one rollout an input."""

    num_generations: int = 1

    def _complete(self) -> None:
        if self.num_generations != 1:
            return super()._complete()
        if self.global_batch_size:
            self._share_batch(processes(vars(self)).num_processes)
        # GRPOConfig refuses 1, although its trainer handles it.
        self.num_generations = self.global_batch_size or max(2, self.per_device_train_batch_size)
        super()._complete()
        self.num_generations = 1


@dataclass
class ValueHeadConfig(UngroupedConfig):
    """The names are those of TRL's former PPO trainer. The policy's clip range is `epsilon`."""

    loss_type: str = "dapo"
    gamma: float = 1.0
    lam: float = 0.95
    vf_coef: float = 0.5
    cliprange_value: float = 0.2

    def _complete(self) -> None:
        if not (0 <= self.gamma <= 1 and 0 <= self.lam <= 1):
            raise SelfProveError("`gamma=` and `lam=` must be from 0 to 1.")
        if self.is_sharded:
            raise SelfProveError("PPO's value head is not sharded. Launch it with multi_gpu.yaml, or use GRPO or RLVF.")
        super()._complete()


@dataclass
class TranscriptConfig(TranscriptSettings, BaseConfig, SFTConfig):
    """The settings of a `TranscriptTrainer`: those of `SFTConfig`, and the ones below.

    The device and the precision follow the machine, and nothing is checkpointed, padded or cut. Validation runs four
    times. The learning rate is 1e-3, or 2e-5 where all weights of an LLM are trained. A setting that is None is left
    to the trainer, whose `args` show what it chose.

    Args:
        annotation: How the model writes its scratchpad and its messages. By default the start model's, or the
            system's first.
        annotation_options: That annotation's options, such as a base or a width.
        encoding: `scratch`, one token a word, for a new model; `chat` for a pretrained one.
        bound: The size of the largest input that is drawn.
        distribution: A sampler of the system, or samplers with their weights.
        inputs: A file, a folder or a Hub dataset of inputs, to draw from in place of a sampler.
        samples: A fixed number of rows, repeated in epochs. By default every row is fresh.
        dataset_revision: Of a `train_dataset` that is a Hub id.
        validation_samples: How many held-out inputs are validated on, if there is no `eval_dataset`.
        stop_at: Ends the training at the first validation with this verifiability at temperature 1.
        model_revision: Of a `model` that is a Hub id.
        load_in_4bit: QLoRA, which needs bitsandbytes. By default as the start adapter was trained.
        muon_learning_rate: Trains the hidden matrices with Muon at this rate, and the rest with AdamW.
        global_batch_size: Rows a step over all processes. It sets the gradient accumulation.
        overwrite_output_dir: Lets the trainer replace another run's model, and delete its checkpoints.
        max_minutes: A time budget, by default 30 where nothing else ends the run. The trainer then plans the run:
            it chooses what is not given of the annotation, a new model and the optimiser, and stops at 99%.
        crop: Trains on windows of this many scratchpad lines, in place of whole transcripts.
        mistakes: The share of rows in which the start model's rejected attempts come before the right one.
        architecture: Of a new model: `qwen3`, `llama`, `gpt2` or `gpt_neox`.
        model_config: Keys of a new model's transformers config. By default 2 layers of width 64.
        embedding_std: The spread of a new model's first embeddings.
        attention_gain: The first scale of a new Qwen3's queries.
        factored: Whether tokens share a part of their embeddings, by the annotation's `factors`. By default they do,
            except in GCD's annotations. Training keeps that up only with Muon.

    >>> TranscriptConfig("out", max_steps=500, bound=999).eval_steps
    0.25
    """

    max_length: int | None = None
    learning_rate: float | None = None
    train_sampling_strategy: str | None = None

    # A planned run chooses these where they are unset. Any other run takes TRL's defaults.
    per_device_train_batch_size: int | None = None  # type: ignore[assignment]
    optim: str | None = None
    adam_beta2: float | None = None
    weight_decay: float | None = None
    warmup_steps: float | None = None

    def _complete(self) -> None:
        for name in "per_device_train_batch_size", "optim", "adam_beta2", "weight_decay", "warmup_steps":
            if getattr(self, name) is None:
                setattr(self, name, getattr(SFTConfig, name))
        self.train_sampling_strategy = self.train_sampling_strategy or "sequential"  # drawn rows are random already
        super()._complete()
        require(self, {"packing": False}, "Rows are tokenized already, and `crop=` gives even lengths")
        require(self, {"chat_template_path": None, "eos_token": None}, "Rows are in the tokenizer's own template")
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        self.assistant_only_loss = False  # the labels see to that


@dataclass
class RolloutSettings(TaskSettings):
    learning_rate: float | None = None
    constrain: bool = True
    max_completion_length: int | None = None


@dataclass
class VerifierGRPOConfig(RolloutSettings, PolicyConfig):
    """The settings of a `VerifierGRPOTrainer`: those of `GRPOConfig`, and `TranscriptConfig`'s for the task.

    There is no KL term unless `beta` is set. The learning rate is 1e-4, or 1e-6 for all weights of an LLM.

    Args:
        constrain: Whether a reply in JSON is held to its schema. The update scores each token as it was sampled.
        max_completion_length: The most tokens in one turn. By default what the annotation needs.

    >>> VerifierGRPOConfig("rl", max_steps=20, num_generations=4).beta
    0.0
    """


@dataclass
class RLVFConfig(RolloutSettings, UngroupedConfig):
    """The settings of an `RLVFTrainer`, as for `VerifierGRPOConfig`, with one rollout an input.

    Any setting that would bias the gradient of the acceptance rate is refused, such as `beta` or `temperature`.

    >>> RLVFConfig("rl", max_steps=20).loss_type
    'dr_grpo'
    """

    loss_type: str = "dr_grpo"  # it divides by a constant; any other would weigh a transcript by its length

    # vLLM's numbers differ a little from the trainer's. A rollout's importance ratio undoes that, unless clipped.
    vllm_importance_sampling_clip_max: float | None = None

    def _complete(self) -> None:
        super()._complete()
        exact = {"loss_type": "dr_grpo", "beta": 0.0, "num_iterations": 1, "temperature": 1.0, "entropy_coef": 0.0}
        exact |= {"steps_per_generation": self.gradient_accumulation_steps, "top_entropy_quantile": 1.0}
        if self.use_vllm:
            exact |= _UNFILTERED | _WHOLE_RATIO | {"vllm_structured_outputs_regex": None}
        require(self, exact, "RLVF follows the gradient of the acceptance rate exactly")


@dataclass
class VerifierPPOConfig(RolloutSettings, ValueHeadConfig):
    """The settings of a `VerifierPPOTrainer`, as for `VerifierGRPOConfig`, with one rollout an input.

    Args:
        gamma: The discount.
        lam: The lambda of generalised advantage estimation.
        vf_coef: The weight of the value loss.
        cliprange_value: The clip range of the values. That of the policy is `epsilon`.

    >>> VerifierPPOConfig("rl", max_steps=20).lam
    0.95
    """
