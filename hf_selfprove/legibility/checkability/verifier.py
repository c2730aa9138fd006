"""The learned verifier. It gives a score, and no verdict: a prover that is trained against it can fool it.

The score is the logit of "yes" less that of "no", so the verifier stays a stock language model.
"""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.functional import cross_entropy, pad
from trl import RewardTrainer

from hf_selfprove.compat import TokenizedRows
from hf_selfprove.legibility.checkability.solutions import Choices, Solution, draw_pair
from hf_selfprove.legibility.configs import VerifierConfig
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.stages import StageTrainer
from hf_selfprove.proving.sharing import shared

_GATE_BIAS = -4.0  # the gate starts almost closed, since most tokens of free text are unlikely without being wrong


def score(verifier: PromptedModel, solutions: Sequence[Solution]) -> list[float]:
    def of_batch(rows: Sequence[list[int]]) -> torch.Tensor:
        batch = verifier.padded(rows)
        return _scores(verifier, _hidden_states(verifier.model, batch), batch)

    return verifier.in_batches(of_batch, [_input_ids(verifier, each.question, each.text) for each in solutions])


def scores_where(verifier: PromptedModel, solutions: Sequence[Solution], right: bool | None) -> list[float]:
    """The scores of the solutions that are marked as `right`. Every process has to call this."""
    return shared(partial(score, verifier), [each for each in solutions if each.right is right])


def _input_ids(verifier: PromptedModel, question: str, solution: str) -> list[int]:
    return verifier.clipped(verifier.prompt_ids("judge", f"{question}\n{solution}"))


def _hidden_states(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return model(**batch, output_hidden_states=True, logits_to_keep=1, use_cache=False).hidden_states[-1]


def _logits(verifier: PromptedModel, states: torch.Tensor) -> torch.Tensor:
    """Accelerate casts a model's outputs to fp32, while the head under an adapter may be in bf16."""
    head = verifier.model.get_output_embeddings()
    return head(states.to(head.weight.dtype)).float()


def _margin(verifier: PromptedModel, logits: torch.Tensor, word: str) -> torch.Tensor:
    """The logit of `word` less that of "no"."""
    token, no = (verifier.reply_ids(each)[0] for each in (word, "no"))
    return logits[..., token] - logits[..., no]


def _token_scores(verifier: PromptedModel, states: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """A score at each position: the margin of "yes", plus the token's log-probability times a learned gate.

    Without the second term, a small model takes thousands of steps to compare a token with the one that it expected.
    """
    logits = _logits(verifier, states)
    log_probabilities = -cross_entropy(logits[:, :-1].mT, ids[:, 1:], reduction="none")
    gate = torch.sigmoid(_margin(verifier, logits[:, :-1], "?") + _GATE_BIAS)
    is_past_first_line = (ids[:, :-1] == verifier.reply_ids("\n")[0]).cumsum(dim=1) > 0
    return _margin(verifier, logits, "yes") + pad(gate * log_probabilities * is_past_first_line, (1, 0))


def _scores(verifier: PromptedModel, states: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """An LLM is scored at its last token. A new model learns far sooner from the soft minimum over all tokens."""
    mask = batch["attention_mask"]
    lengths = mask.sum(dim=1)
    if verifier.metadata.encoding == "chat":
        return _margin(verifier, _logits(verifier, states[range(len(states)), lengths - 1]), "yes")
    token_scores = _token_scores(verifier, states, batch["input_ids"])
    return lengths.log() - (-token_scores).masked_fill(mask == 0, -torch.inf).logsumexp(dim=1)


class VerifierTrainer(StageTrainer, TokenizedRows, RewardTrainer):
    """TRL's pairwise loss, a penalty on the squared scores, and if asked for, a language model's loss."""

    def __init__(
        self, verifier: PromptedModel, args: VerifierConfig, sources: Sequence[Sequence[Choices]], **kwargs: Any
    ) -> None:
        def row(index: int) -> dict[str, Any]:
            question, right, wrong = draw_pair(sources, index, args.seed)
            ids = partial(_input_ids, verifier, question)
            return {"chosen_ids": ids(right), "rejected_ids": ids(wrong)}

        verifier.model.config.num_labels = 1  # TRL checks this to see that the model gives one score
        super().__init__(verifier, args, row, **kwargs)

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        states, mask = _hidden_states(model, inputs), inputs["attention_mask"]
        scores = _scores(self.prompted, states, inputs)
        loss = super().compute_loss(lambda **_: SimpleNamespace(logits=scores[:, None]), inputs)
        loss = loss + self.args.penalty * scores.square().mean()
        if weight := self.args.language_loss:
            right = slice(len(states) // 2)
            logits = _logits(self.prompted, states[right, :-1])
            each = cross_entropy(logits.mT, inputs["input_ids"][right, 1:], reduction="none") * mask[right, 1:]
            loss = loss + weight * (each.sum(dim=1) / mask[right, 1:].sum(dim=1)).mean()
        return loss
