"""The configs of the two methods, and those that their `warm_up`, `reader` and `verifier` are made into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch
from trl import RewardConfig, SFTConfig

from hf_selfprove.config.legibility import (
    CheckabilitySettings,
    MarkovianSettings,
    SecondModelSettings,
    VerifierSettings,
)
from hf_selfprove.config.settings import check_settings
from hf_selfprove.errors import SelfProveError
from hf_selfprove.models.hardware import processes
from hf_selfprove.training.configs import BaseConfig, ValueHeadConfig
from hf_selfprove.training.recipes import checked_config

_INHERITED = ("output_dir", "use_cpu", "ddp_backend", "ddp_timeout", "disable_tqdm")


@dataclass
class WritingConfig(ValueHeadConfig):
    """What the RL of both methods has in common."""

    learning_rate: float = 1e-4
    max_completion_length: int | None = 256

    def _complete(self: Any) -> None:
        if len(set(self.columns)) == 1:
            raise SelfProveError("`question_column=` and `answer_column=` name the same column. Change one of them.")
        if self.is_sharded:
            raise SelfProveError("This method keeps several whole models in each process. Use multi_gpu.yaml.")
        if self.use_vllm:
            raise SelfProveError("This method samples by itself, and cannot use vLLM. Leave out `use_vllm=`.")
        if (self.max_completion_length or 0) < 1:
            raise SelfProveError("What the model writes has to be bounded. Set `max_completion_length=`.")
        super()._complete()


@dataclass
class MarkovianConfig(MarkovianSettings, WritingConfig):
    """The settings of a `MarkovianTrainer`: those of `GRPOConfig` for the RL, which needs `max_steps`, and these.

    Args:
        optimizer: `grpo`, with groups of 8 and a `beta` of 0.1 by default; or `ppo`, `policy-gradient` or
            `expert-iteration`, with one thought a problem and no KL term. PPO takes `VerifierPPOConfig`'s settings.
        predictor: Which model predicts the answer from a thought: the `frozen` start model, or the `trained` one.
        reader: Another model that predicts from the same thoughts, to measure transfer. The dict holds its `model`,
            and may hold `lora` (the arguments of a `LoraConfig`), `warm_up` and the settings of a model.
        warm_up: The arguments of an `SFTConfig`, for SFT on the worked solutions before the RL. A new model needs it.
        question_column: The dataset's column of questions.
        answer_column: Its column of answers.
        worked: Whether `####` separates an answer's reasoning from its final answer.
        terms: Without a `train_dataset`, a problem is the sum of this many integers.
        largest: The largest of those integers.
        validation_samples: How many held-out problems are measured, if there is no `eval_dataset`.
        split: Where the findings are measured, `validation` or `test`.

    `TranscriptConfig` describes the rest: the settings of a model, Muon and `global_batch_size`.

    >>> MarkovianConfig("out", max_steps=500, warm_up={"max_steps": 100}).predictor
    'frozen'
    """

    beta: float | None = None  # type: ignore[assignment]
    num_generations: int | None = None  # type: ignore[assignment]

    def _complete(self) -> None:
        is_grpo = self.optimizer == "grpo"
        if self.beta is None:
            self.beta = 0.1 if is_grpo else 0.0
        if self.num_generations is None:
            self.num_generations = 8 if is_grpo else 1
        if is_grpo and self.num_generations < 2:
            raise SelfProveError("GRPO compares the thoughts about one problem. Raise `num_generations=`.")
        super()._complete()


@dataclass
class CheckabilityConfig(CheckabilitySettings, WritingConfig):
    """The settings of a `CheckabilityTrainer`: those of `VerifierPPOConfig`'s PPO for each prover, and these.

    Args:
        rounds: How many times a verifier and a prover are trained. Raise it, and resume, to go on with a run.
        reward: `src` (signed relative convincingness), `cgc` (correctness-gated convincingness) or `goodharting`.
        pass_rate: In the findings, a solution passes at the score that this share of the helpful right ones reach.
        verifier: The arguments of a `RewardConfig`, of which `max_steps` is needed. The dict also holds the verifier's
            `model`, and may hold `lora` (the arguments of a `LoraConfig`), `warm_up` and the settings of a model.
            Each prover writes `solutions` (4) to `problems` (2,000) for the verifier's data. `penalty` (0.005) weighs
            the squared scores in its loss, and `language_loss` (0) a next-token loss on the right solutions.

    `MarkovianConfig` describes `warm_up` and the settings of the data.

    >>> CheckabilityConfig("out", max_steps=500, verifier={"model": "Qwen/Qwen3-0.6B", "max_steps": 200}).rounds
    3
    """

    beta: float = 0.01
    num_generations: int = 4

    def _complete(self) -> None:
        if self.reward == "src" and self.num_generations < 2:
            raise SelfProveError("The reward src compares solutions of one problem. Raise `num_generations=`.")
        super()._complete()


@dataclass
class SupervisedConfig(BaseConfig):
    """For the stages before the RL, which have no validation."""

    train_sampling_strategy: str = "sequential"  # the rows are random draws already

    def _complete(self) -> None:
        self.eval_strategy, self.eval_on_start = "no", False
        super()._complete()


@dataclass
class WarmUpConfig(SupervisedConfig, SFTConfig):
    learning_rate: float = 1e-3

    def _complete(self) -> None:
        self.dataset_kwargs, self.max_length = {"skip_prepare_dataset": True}, None
        super()._complete()


@dataclass
class VerifierConfig(VerifierSettings, SupervisedConfig, RewardConfig):
    pass


@dataclass
class ReaderConfig(SecondModelSettings):
    """The reader is trained only by its warm-up, so it has none of a trainer's settings."""

    output_dir: str | None = None
    use_cpu: bool | None = None
    disable_tqdm: bool | None = None

    @property
    def device(self) -> torch.device:
        return processes(vars(self)).device


_NESTED: dict[str, Any] = {"warm_up": WarmUpConfig, "reader": ReaderConfig, "verifier": VerifierConfig}


@contextmanager
def errors_within(name: str) -> Iterator[None]:
    """Says which of the nested settings an error is about."""
    try:
        yield
    except SelfProveError as error:
        raise SelfProveError(f"In `{name}=`: {error}") from None


def require_steps(config: Any) -> None:
    if getattr(config, "max_steps", 1) < 1:
        raise SelfProveError("Problems are drawn without end, so you must set `max_steps=` to 1 or more.")


def nested_config(parent: Any, name: str) -> Any:
    """The config that the dict `name` of the config `parent` describes, or None if it is left out."""
    if not (settings := check_settings(type(parent), vars(parent))[name]):
        return None
    kind = _NESTED[name]
    inherited = {key: getattr(parent, key) for key in _INHERITED if hasattr(parent, key) and hasattr(kind, key)}
    with errors_within(name):
        config = checked_config(kind, settings | check_settings(kind, settings), **inherited)
        require_steps(config)
    return config


def with_shared_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Passes a recipe's override of `trainer.KEY` on to each nested trainer that has the key and no such override."""
    keys = {text.partition("=")[0].strip() for text in overrides}
    # SFT has a `loss_type` too, with other values.
    shared = {name: value for name, value in settings.items() if f"trainer.{name}" in keys and name != "loss_type"}

    def within(section: dict[str, Any], prefix: str) -> dict[str, Any]:
        nested = {}
        for name in (name for name in _NESTED if isinstance(section.get(name), dict)):
            known = [field.name for field in fields(_NESTED[name])] if name != "reader" else []
            passed = {
                key: shared[key] for key in known if key in shared and f"{prefix}{name}.trainer.{key}" not in keys
            }
            nested[name] = within(section[name], f"{prefix}{name}.") | passed
        return section | nested

    return within(settings, "")
