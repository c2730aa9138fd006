"""The RL stage, which rewards the informativeness of a chain of thought, with each of the paper's optimizers."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

import torch
from transformers import PreTrainedModel

from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.markovian.predictor import measure, predict, think
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.stages import WritingTrainer
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proving.sharing import shared
from hf_selfprove.training.policy import Batch
from hf_selfprove.training.ppo import ValueHead

_DECAY = 0.9


def validate_thoughts(
    writer: PromptedModel, frozen: PromptedModel, problems: Sequence[Problem], args: Any
) -> dict[str, float]:
    """How well the answers are predicted from sampled thoughts. Every process has to call this."""
    thoughts = think(writer, [x.question for x in problems], args.max_completion_length, args.temperature)
    cases = [(thought, x.answer) for thought, x in zip(thoughts, problems, strict=True)]
    predictor = writer if args.predictor == "trained" else frozen
    log_probabilities, are_right = zip(*shared(partial(predict, predictor), cases), strict=True)
    return {"eval_accuracy": fmean(are_right), "eval_log_probability": fmean(log_probabilities)}


class ThoughtTrainer(WritingTrainer):
    """GRPO on the reward ln p(answer | this model's thought) - ln p(answer | the frozen model's thought)."""

    part = "train"

    def __init__(self, *args: Any, frozen: PromptedModel, **kwargs: Any) -> None:
        self.frozen = frozen
        super().__init__(*args, **kwargs)

    def judge(self, rows: list[dict[str, Any]], replies: list[Conversation]) -> torch.Tensor:
        cases = [(reply.last_reply, row["answer"]) for row, reply in zip(rows, replies, strict=True)]
        own = predict(self.prompted if self.args.predictor == "trained" else self.frozen, cases)
        baselines = self._baselines(rows)
        rewards = [each.log_probability - baselines[row["index"]] for row, each in zip(rows, own, strict=True)]
        self.log_gathered("informativeness", rewards)
        self.log_gathered("accuracy", [each.is_right for each in own])
        return torch.tensor(rewards)

    def _baselines(self, rows: list[dict[str, Any]]) -> dict[int, float]:
        """By the index of each problem, ln p(answer) from one thought of the frozen model."""
        problems = {row["index"]: row for row in rows}
        requests = [("think", x["prompt"], f"frozen/{self.args.seed}/{at}") for at, x in problems.items()]
        replies = self.frozen.write(requests, self.max_completion_length, self.temperature)
        cases = [(reply.last_reply, x["answer"]) for x, reply in zip(problems.values(), replies, strict=True)]
        return {at: each.log_probability for at, each in zip(problems, predict(self.frozen, cases), strict=True)}

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        indices = torch.tensor([row["index"] for row in self.rows], device=rewards.device)
        return super().advantages(batch, rewards) | {"index": indices}

    def compute_loss(self, model: torch.nn.Module, inputs: Batch, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().compute_loss(model, inputs)
        if self.args.predictor == "frozen":
            return loss
        written = zip(inputs["completion_ids"], inputs["completion_mask"].bool(), strict=True)
        thoughts = [self.prompted.reply_text(ids[mask].tolist()) for ids, mask in written]
        answers = [self.train_dataset[index]["answer"] for index in inputs["index"].tolist()]
        cases = list(zip(thoughts, answers, strict=True))
        likelihood = measure(self.prompted, cases)[:, 0].mean()
        # TRL's loss is a mean over the tokens of the thoughts, and this one must not outweigh it by their length.
        return loss - likelihood / (self.max_completion_length * self.current_gradient_accumulation_steps)

    def validate(self, model: PreTrainedModel, eval_dataset: Any = None) -> dict[str, float]:
        return validate_thoughts(self.prompted, self.frozen, self.validation, self.args)


class PPOThoughtTrainer(ValueHead, ThoughtTrainer):
    pass


class UngroupedThoughtTrainer(ThoughtTrainer):
    """Policy gradient and expert iteration, which compare a thought with the whole batch and not with its group."""

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        all_rewards = self.accelerator.gather(rewards)
        if self.args.optimizer == "policy-gradient":
            advantages = rewards - self._moving_average(all_rewards.mean().item())
        else:
            advantages = (rewards > all_rewards.mean() + all_rewards.std(correction=0)).float()
        return super().advantages(batch, rewards) | {"advantages": advantages}

    def _moving_average(self, latest: float) -> float:
        """The average before `latest` is taken in. It is kept with the optimizer's state, which a checkpoint saves."""
        saved = self.optimizer.param_groups[0]
        average: float = saved.get("reward_baseline", latest)
        saved["reward_baseline"] = _DECAY * average + (1 - _DECAY) * latest
        return average

    def rows_to_score(self, count: int) -> torch.Tensor:
        return torch.arange(count, device=self.accelerator.device)


OPTIMIZERS: dict[str, type[ThoughtTrainer]] = {
    "grpo": ThoughtTrainer,
    "ppo": PPOThoughtTrainer,
    "policy-gradient": UngroupedThoughtTrainer,
    "expert-iteration": UngroupedThoughtTrainer,
}
