"""The learned verifier. It gives a score, and no verdict: a prover that is trained against it can fool it.

The score is the logit of "yes" less that of "no", so the verifier stays a stock language model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch.nn.functional import cross_entropy, pad
from transformers import PreTrainedModel
from trl import RewardConfig, RewardTrainer

from hf_selfprove.compat import TokenizedRows
from hf_selfprove.legibility.checkability.solutions import Choices, Solution, draw_pair
from hf_selfprove.legibility.prompted import PromptedModel
from hf_selfprove.legibility.recipe import VerifierSection
from hf_selfprove.legibility.study import Setup, StageTrainer
from hf_selfprove.legibility.trainers import UNVALIDATED, rows_for_steps
from hf_selfprove.training.configs import BaseConfig

_RELUCTANCE = 4.0  # so that at first a token may be unlikely, as most are in free text


def score(verifier: PromptedModel, solutions: Sequence[Solution]) -> list[float]:
    def of_batch(rows: Sequence[list[int]]) -> torch.Tensor:
        batch = verifier.padded(rows)
        return _scores(verifier, _states(verifier.model, batch), batch)

    return verifier.in_batches(of_batch, [_shown(verifier, each.question, each.text) for each in solutions])


def _shown(verifier: PromptedModel, question: str, solution: str) -> list[int]:
    return verifier.clipped(verifier.prompts.ask("judge", f"{question}\n{solution}"))


def _states(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return model(**batch, output_hidden_states=True, logits_to_keep=1, use_cache=False).hidden_states[-1]


def _logits(verifier: PromptedModel, states: torch.Tensor) -> torch.Tensor:
    """Accelerate widens a model's outputs, and under an adapter the head may be in bf16."""
    head = verifier.model.get_output_embeddings()
    return head(states.to(head.weight.dtype)).float()


def _preference(verifier: PromptedModel, logits: torch.Tensor, word: str) -> torch.Tensor:
    """The logit of `word` less that of "no"."""
    token, no = (verifier.prompts.reply(each)[0] for each in (word, "no"))
    return logits[..., token] - logits[..., no]


def _marks(verifier: PromptedModel, states: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """For each token of a solution, its own log-probability counts too, as far as the verifier has learned to heed it.

    A small model takes thousands of steps to compare a token with the one that it expected, and this does it at once.
    """
    logits = _logits(verifier, states)
    log_probabilities = -cross_entropy(logits[:, :-1].mT, ids[:, 1:], reduction="none")
    heed = torch.sigmoid(_preference(verifier, logits[:, :-1], "?") - _RELUCTANCE)
    is_past_first_line = (ids[:, :-1] == verifier.prompts.reply("\n")[0]).cumsum(dim=1) > 0
    return _preference(verifier, logits, "yes") + pad(heed * log_probabilities * is_past_first_line, (1, 0))


def _scores(verifier: PromptedModel, states: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """An LLM replies at the end. A new model learns far sooner to mark each token, so it gets their soft minimum."""
    mask = batch["attention_mask"]
    lengths = mask.sum(dim=1)
    if not verifier.prompts.is_scratch:
        return _preference(verifier, _logits(verifier, states[range(len(states)), lengths - 1]), "yes")
    marks = _marks(verifier, states, batch["input_ids"])
    return lengths.log() - (-marks).masked_fill(mask == 0, -torch.inf).logsumexp(dim=1)


@dataclass
class VerifierConfig(BaseConfig, RewardConfig):
    pass


class VerifierTrainer(StageTrainer, TokenizedRows, RewardTrainer):
    """TRL's pairwise loss, a penalty on the squared scores, and if asked for, a language model's loss."""

    config_type = VerifierConfig
    defaults: ClassVar = {"train_sampling_strategy": "sequential"}
    fixed: ClassVar = UNVALIDATED

    def __init__(
        self, setup: Setup, model: PreTrainedModel, sources: Sequence[Sequence[Choices]], section: VerifierSection
    ) -> None:
        self._verifier, self._section = PromptedModel(model, setup.prompts), section

        def row(index: int) -> dict[str, Any]:
            question, right, wrong = draw_pair(sources, index, setup.args.seed)
            shown = partial(_shown, self._verifier, question)
            return {"chosen_ids": shown(right), "rejected_ids": shown(wrong)}

        model.config.num_labels = 1  # TRL takes this for the mark of a model that gives one score
        model.generation_config.pad_token_id = setup.tokenizer.pad_token_id  # or the trainer warns, and sets it
        super().__init__(setup, model, rows_for_steps(row, setup.args))

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        states, mask = _states(model, inputs), inputs["attention_mask"]
        scores = _scores(self._verifier, states, inputs)
        loss = super().compute_loss(lambda **_: SimpleNamespace(logits=scores[:, None]), inputs)
        loss = loss + self._section.penalty * scores.square().mean()
        if weight := self._section.language_loss:
            right = slice(len(states) // 2)
            logits = _logits(self._verifier, states[right, :-1])
            each = cross_entropy(logits.mT, inputs["input_ids"][right, 1:], reduction="none") * mask[right, 1:]
            loss = loss + weight * (each.sum(dim=1) / mask[right, 1:].sum(dim=1)).mean()
        return loss
