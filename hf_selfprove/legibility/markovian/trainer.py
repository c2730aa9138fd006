"""RL on the informativeness of a chain of thought, by each of the paper's optimisers."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

import torch
from transformers import PreTrainedModel

from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.markovian.predictor import measure, predict, think
from hf_selfprove.legibility.prompted import PromptedModel
from hf_selfprove.legibility.study import Setup
from hf_selfprove.legibility.trainers import WritingTrainer
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proving.sharing import shared
from hf_selfprove.training.configs import UngroupedConfig, ValueHeadConfig
from hf_selfprove.training.policy import Batch
from hf_selfprove.training.ppo import ValueHead

_DECAY = 0.9


class MarkovianTrainer(WritingTrainer):
    """The reward is ln p(answer | this model's thought) - ln p(answer | the frozen model's), in GRPO's groups."""

    defaults: ClassVar = WritingTrainer.defaults | {"beta": 0.1}

    def __init__(
        self,
        setup: Setup,
        model: PreTrainedModel,
        frozen: PromptedModel,
        trains_predictor: bool,
        validation: Sequence[Problem],
    ) -> None:
        self._frozen, self._trains_predictor = frozen, trains_predictor
        super().__init__(setup, model, "train", ["think"], validation)

    def judge(self, writer: PromptedModel, rows: list[dict[str, Any]], replies: list[Conversation]) -> torch.Tensor:
        cases = [(reply.last_reply, row["answer"]) for row, reply in zip(rows, replies, strict=True)]
        own, baselines = predict(self._predictor(writer), cases), self._baselines(rows)
        rewards = [each.log_probability - baselines[row["index"]] for row, each in zip(rows, own, strict=True)]
        self.note("informativeness", rewards)
        self.note("accuracy", [each.is_right for each in own])
        return torch.tensor(rewards)

    def _baselines(self, rows: list[dict[str, Any]]) -> dict[int, float]:
        """The frozen model thinks once about each problem."""
        problems = {row["index"]: row for row in rows}
        requests = [("think", x["prompt"], f"frozen/{self.args.seed}/{at}") for at, x in problems.items()]
        replies = self._frozen.write(requests, self.max_completion_length, self.temperature)
        cases = [(reply.last_reply, x["answer"]) for x, reply in zip(problems.values(), replies, strict=True)]
        return {at: each.log_probability for at, each in zip(problems, predict(self._frozen, cases), strict=True)}

    def _predictor(self, trained: PromptedModel) -> PromptedModel:
        return trained if self._trains_predictor else self._frozen

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        indices = torch.tensor([row["index"] for row in self.rows], device=rewards.device)
        return super().advantages(batch, rewards) | {"index": indices}

    def compute_loss(self, model: torch.nn.Module, inputs: Batch, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().compute_loss(model, inputs)
        if not self._trains_predictor:
            return loss
        written = zip(inputs["completion_ids"], inputs["completion_mask"].bool(), strict=True)
        thoughts = [self.setup.prompts.text(ids[mask].tolist()) for ids, mask in written]
        cases = list(zip(thoughts, self.train_dataset[inputs["index"].tolist()]["answer"], strict=True))
        likelihood = measure(PromptedModel(self.model, self.setup.prompts), cases)[:, 0].mean()
        # TRL's loss is a mean over the tokens of the thoughts, and this one must not outweigh it by their length.
        return loss - likelihood / (self.max_completion_length * self.current_gradient_accumulation_steps)

    def validate(self, model: PreTrainedModel) -> dict[str, float]:
        writer = PromptedModel(model, self.setup.prompts)
        thoughts = think(writer, [x.question for x in self.validation], self.max_completion_length, self.temperature)
        cases = [(thought, x.answer) for thought, x in zip(thoughts, self.validation, strict=True)]
        values, right = zip(*shared(partial(predict, self._predictor(writer)), cases), strict=True)
        return {"eval_accuracy": fmean(right), "eval_log_probability": fmean(values)}


class PPOMarkovianTrainer(ValueHead, MarkovianTrainer):
    config_type = ValueHeadConfig
    defaults: ClassVar = WritingTrainer.defaults


class _Ungrouped(MarkovianTrainer):
    """Weighs each thought against all others, and not against those about the same problem."""

    config_type = UngroupedConfig
    defaults: ClassVar = WritingTrainer.defaults

    def weigh(self, rewards: torch.Tensor, everyones: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        return super().advantages(batch, rewards) | {
            "advantages": self.weigh(rewards, self.accelerator.gather(rewards))
        }

    def rows_to_score(self, count: int) -> torch.Tensor:
        return torch.arange(count, device=self.accelerator.device)


class PolicyGradientTrainer(_Ungrouped):
    def weigh(self, rewards: torch.Tensor, everyones: torch.Tensor) -> torch.Tensor:
        """Against a moving average of earlier batches, which is kept where a checkpoint saves it."""
        saved, latest = self.optimizer.param_groups[0], everyones.mean().item()
        baseline: float = saved.get("reward_baseline", latest)
        saved["reward_baseline"] = _DECAY * baseline + (1 - _DECAY) * latest
        return rewards - baseline


class ExpertIterationTrainer(_Ungrouped):
    def weigh(self, rewards: torch.Tensor, everyones: torch.Tensor) -> torch.Tensor:
        """Imitates the thoughts that are a deviation above the batch's mean."""
        return (rewards > everyones.mean() + everyones.std(correction=0)).float()


OPTIMIZERS: dict[str, type[MarkovianTrainer]] = {
    "grpo": MarkovianTrainer,
    "ppo": PPOMarkovianTrainer,
    "policy-gradient": PolicyGradientTrainer,
    "expert-iteration": ExpertIterationTrainer,
}
