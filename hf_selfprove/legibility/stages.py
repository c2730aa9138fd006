"""The trainers of single stages that both methods use: a warm-up on worked solutions, and RL on free text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from trl import GRPOTrainer, SFTTrainer

from hf_selfprove.data.datasets import LazyDataset
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.configs import WarmUpConfig
from hf_selfprove.legibility.problems import Part, Problems
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.training.base_trainer import BaseTrainer
from hf_selfprove.training.generating import generating
from hf_selfprove.training.policy import PolicyHooks

Example = Callable[[Problem], tuple[str, str, str]]
"""Makes a problem into a role, the text in that role's prompt, and the reply to learn."""


@dataclass(frozen=True)
class _RowsOf:
    make: Callable[[int], dict[str, Any]]

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.make(index)


class StageTrainer(BaseTrainer):
    """Trains for `max_steps` on rows that `make_row` makes from their index, so that resuming skips them at no cost."""

    def __init__(
        self, prompted: PromptedModel, args: Any, make_row: Callable[[int], dict[str, Any]], **kwargs: Any
    ) -> None:
        self.prompted = prompted
        rows = LazyDataset(_RowsOf(make_row), getattr(args, "prompts_per_run", args.rows_per_run))
        tokenizer = prompted.encoding.tokenizer
        super().__init__(model=prompted.model, args=args, train_dataset=rows, processing_class=tokenizer, **kwargs)

    def check_checkpoint(self, checkpoint: Path) -> None:
        """The settings were compared with those of the whole run, when its folder was claimed."""


class WarmUpTrainer(StageTrainer, SFTTrainer):
    """SFT on each kind of example in turn, with loss on the reply alone."""

    def __init__(
        self,
        prompted: PromptedModel,
        args: WarmUpConfig,
        problems: Problems,
        part: Part,
        examples: Sequence[Example],
        **kwargs: Any,
    ) -> None:
        def row(index: int) -> dict[str, Any]:
            problem = problems.draw(part, f"warm-up/{args.seed}/{index}")
            role, text, wanted = examples[index % len(examples)](problem)
            prompt, reply = prompted.prompt_ids(role, text), prompted.reply_ids(wanted)
            return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}

        super().__init__(prompted, args, row, **kwargs)


class WritingTrainer(StageTrainer, PolicyHooks, GRPOTrainer):
    """RL in which the model writes in each of `roles` in turn. A subclass gives `judge` and `validate`."""

    part: Part

    def __init__(
        self,
        prompted: PromptedModel,
        args: Any,
        problems: Problems,
        validation: list[Problem],
        roles: Sequence[str],
        **kwargs: Any,
    ) -> None:
        def row(index: int) -> dict[str, Any]:
            problem = problems.draw(self.part, f"rl/{args.seed}/{index // len(roles)}")
            return {"prompt": problem.question, "answer": problem.answer, "role": roles[index % len(roles)]}

        self.roles, self.validation = roles, validation
        rows = LazyDataset([problem._asdict() for problem in validation], len(validation))
        super().__init__(prompted, args, row, eval_dataset=rows, is_as_saved=False, **kwargs)

    def judge(self, rows: list[dict[str, Any]], replies: list[Conversation]) -> torch.Tensor:
        """The rewards of this process's rollouts."""
        raise NotImplementedError

    def log_gathered(self, name: str, values: Sequence[float]) -> None:
        """Log the mean of `values` over all processes."""
        gathered = self.accelerator.gather(torch.tensor(values, dtype=torch.float32, device=self.accelerator.device))
        self.log_mean(name, gathered.mean().item())

    def roll_out(self) -> dict[str, Any]:
        requests = [(row["role"], row["prompt"], key) for row, key in zip(self.rows, self.rollout_keys(), strict=True)]
        with generating(self):
            replies = self.prompted.write(requests, self.max_completion_length, self.temperature)
            self.rewards = self.judge(self.rows, replies).to(self.accelerator.device)
        prompt_ids = [reply.prompt_ids for reply in replies]
        completion_ids = [reply.completion_ids for reply in replies]
        return {"prompt_ids": prompt_ids, "completion_ids": completion_ids, "logprobs": None}
