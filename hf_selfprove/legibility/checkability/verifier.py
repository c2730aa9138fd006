"""The learned verifier. It gives a score, and no verdict: a prover that is trained against it can fool it.

The score is the logit of "yes" less that of "no", so the verifier stays a stock language model.
"""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from datasets import Dataset
from transformers import PreTrainedModel
from trl import RewardConfig, RewardTrainer

from hf_selfprove.legibility.checkability.solutions import Choices, Solution, draw_pair
from hf_selfprove.legibility.speaker import Speaker
from hf_selfprove.legibility.study import Setup, StageTrainer
from hf_selfprove.legibility.trainers import UNVALIDATED, rows_for_steps


def score(verifier: Speaker, solutions: Sequence[Solution]) -> list[float]:
    rows = [_shown(verifier, solution.question, solution.text) for solution in solutions]
    return verifier.in_batches(lambda batch: _scores(verifier, verifier.model, **verifier.padded(batch)), rows)


def _shown(verifier: Speaker, question: str, solution: str) -> list[int]:
    return verifier.clipped(verifier.prompts.ask("judge", f"{question}\n{solution}"))


def _scores(verifier: Speaker, model: torch.nn.Module, attention_mask: torch.Tensor, **inputs: Any) -> torch.Tensor:
    """`model` is the verifier's, as it may be wrapped for training."""
    inputs |= {"output_hidden_states": True, "logits_to_keep": 1, "use_cache": False}
    states = model(attention_mask=attention_mask, **inputs).hidden_states[-1]
    if verifier.prompts.is_scratch:  # it learns far sooner to mark each line than to carry a verdict to the end
        state = (states * attention_mask[..., None]).sum(dim=1) / attention_mask.sum(dim=1, keepdim=True)
    else:
        state = states[torch.arange(len(states)), attention_mask.sum(dim=1) - 1]
    logits = verifier.model.get_output_embeddings()(state).float()
    yes, no = (verifier.prompts.reply(word)[0] for word in ("yes", "no"))
    return logits[:, yes] - logits[:, no]


class VerifierTrainer(StageTrainer, RewardTrainer):
    """TRL's pairwise loss, and `penalty` times the squared scores."""

    config_type = RewardConfig
    defaults: ClassVar = {"train_sampling_strategy": "sequential", "ddp_find_unused_parameters": False}
    fixed: ClassVar = UNVALIDATED

    def __init__(self, setup: Setup, model: PreTrainedModel, sources: Sequence[Sequence[Choices]], penalty: float):
        self._verifier, self._penalty = Speaker(model, setup.prompts), penalty

        def row(index: int) -> dict[str, Any]:
            question, right, wrong = draw_pair(sources, index, setup.args.seed)
            shown = partial(_shown, self._verifier, question)
            return {"chosen_ids": shown(right), "rejected_ids": shown(wrong)}

        model.config.num_labels = 1  # TRL takes this for the mark of a model that gives one score
        model.generation_config.pad_token_id = setup.tokenizer.pad_token_id  # or the trainer warns, and sets it
        super().__init__(setup, model, rows_for_steps(row, setup.args))

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        scores = _scores(self._verifier, model, **inputs)
        pairwise: torch.Tensor = super().compute_loss(lambda **_: SimpleNamespace(logits=scores[:, None]), inputs)
        return pairwise + self._penalty * scores.square().mean()
