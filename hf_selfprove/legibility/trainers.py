"""The two kinds of training that both methods use: a warm-up on worked solutions, and RL on free text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from datasets import Dataset
from transformers import PreTrainedModel, TrainingArguments
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from hf_selfprove.data.datasets import lazy_dataset
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.problems import Part
from hf_selfprove.legibility.prompted import PromptedModel
from hf_selfprove.legibility.recipe import Player
from hf_selfprove.legibility.study import Setup, StageTrainer, Study, Weights
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.training.configs import BaseConfig, PolicyConfig
from hf_selfprove.training.generating import generating
from hf_selfprove.training.policy import PolicyHooks

Lesson = Callable[[Problem], tuple[str, str, str]]
"""A role, what the model is shown in it, and what it should reply."""
UNVALIDATED = {"eval_strategy": "no", "eval_on_start": False}


@dataclass(frozen=True)
class _Made:
    make: Callable[[int], dict[str, Any]]

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.make(index)


def rows_for_steps(make: Callable[[int], dict[str, Any]], args: TrainingArguments) -> Dataset:
    step = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
    return lazy_dataset(_Made(make), args.max_steps * step)


@dataclass
class WarmUpConfig(BaseConfig, SFTConfig):
    pass


class WarmUpTrainer(StageTrainer, SFTTrainer):
    config_type = WarmUpConfig
    defaults: ClassVar = {"learning_rate": 1e-3, "train_sampling_strategy": "sequential"}
    fixed: ClassVar = UNVALIDATED | {"dataset_kwargs": {"skip_prepare_dataset": True}, "max_length": None}

    def __init__(self, setup: Setup, model: PreTrainedModel, part: Part, lessons: Sequence[Lesson]) -> None:
        def row(index: int) -> dict[str, Any]:
            problem = setup.problems.draw(part, f"warm-up/{setup.args.seed}/{index}")
            role, shown, wanted = lessons[index % len(lessons)](problem)
            prompt, reply = setup.prompts.ask(role, shown), setup.prompts.reply(wanted)
            return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}

        super().__init__(setup, model, rows_for_steps(row, setup.args))


def warmed(study: Study, name: str, player: Player, part: Part, *lessons: Lesson) -> Weights:
    weights, fit = study.weights(player), player.warm_up
    return study.train(name, WarmUpTrainer, weights, fit, part=part, lessons=lessons) if fit else weights


class WritingTrainer(StageTrainer, PolicyHooks, GRPOTrainer):
    """The model takes each of `roles` in turn, and a subclass rewards what it writes."""

    config_type: ClassVar[type] = PolicyConfig
    defaults: ClassVar = {"learning_rate": 1e-4, "max_completion_length": 256}

    @classmethod
    def check(cls, args: GRPOConfig) -> None:
        if args.use_vllm:
            raise SelfProveError("This method samples by itself, and cannot use vLLM. Leave out trainer.use_vllm.")
        if (args.max_completion_length or 0) < 1:
            raise SelfProveError("What the model writes has to be bounded. Set trainer.max_completion_length.")

    def __init__(
        self, setup: Setup, model: PreTrainedModel, part: Part, roles: Sequence[str], validation: Sequence[Problem]
    ) -> None:
        def row(index: int) -> dict[str, Any]:
            problem = setup.problems.draw(part, f"rl/{setup.args.seed}/{index // len(roles)}")
            return {"prompt": problem.question, "answer": problem.answer, "role": roles[index % len(roles)]}

        self.roles, self.validation = roles, validation
        rows = lazy_dataset(_Made(row), setup.args.prompts_per_run)
        super().__init__(setup, model, rows, validation=[problem._asdict() for problem in validation])

    def judge(self, writer: PromptedModel, rows: list[dict[str, Any]], replies: list[Conversation]) -> torch.Tensor:
        """The rewards of this process's rollouts."""
        raise NotImplementedError

    def note(self, name: str, values: Sequence[float]) -> None:
        """Logs their mean over all processes."""
        gathered = self.accelerator.gather(torch.tensor(values, dtype=torch.float32, device=self.accelerator.device))
        self.log_mean(name, gathered.mean().item())

    def roll_out(self) -> dict[str, Any]:
        requests = [(row["role"], row["prompt"], key) for row, key in zip(self.rows, self.rollout_keys(), strict=True)]
        with generating(self) as model:
            writer = PromptedModel(model, self.setup.prompts)
            replies = writer.write(requests, self.max_completion_length, self.temperature)
            self._latest = self.judge(writer, self.rows, replies).to(self.accelerator.device)
        prompt_ids = [reply.prompt_ids for reply in replies]
        completion_ids = [reply.completion_ids for reply in replies]
        return {"prompt_ids": prompt_ids, "completion_ids": completion_ids, "logprobs": None}

    def rewards(self) -> torch.Tensor:
        return self._latest
