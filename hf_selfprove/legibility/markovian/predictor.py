"""Writing a chain of thought, and predicting the answer from it alone.

No function here that predicts is given the question. All that passes from the writer to the predictor is text.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch

from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.proving.sharing import shared


class Prediction(NamedTuple):
    log_probability: float
    is_right: bool
    """Whether greedy decoding would give the answer, token for token."""


def think(writer: PromptedModel, questions: Sequence[str], max_tokens: int, temperature: float) -> list[str]:
    """Every process has to call this."""
    requests = [("think", question, f"think/{question}") for question in questions]
    return shared(lambda share: [reply.last_reply for reply in writer.write(share, max_tokens, temperature)], requests)


def predict(predictor: PromptedModel, cases: Sequence[tuple[str, str]]) -> list[Prediction]:
    """A case is a chain of thought and the true answer."""
    return [Prediction(value, bool(right)) for value, right in predictor.in_batches(partial(measure, predictor), cases)]


def measure(predictor: PromptedModel, cases: Sequence[tuple[str, str]]) -> torch.Tensor:
    """The fields of each case's `Prediction`, as a differentiable tensor of the shape (cases, 2)."""
    answers = [predictor.reply_ids(answer) for _, answer in cases]
    asked = [predictor.prompt_ids("predict", thought) for thought, _ in cases]
    batch = predictor.padded([predictor.clipped(ids + answer) for ids, answer in zip(asked, answers, strict=True)])
    tokens, ends = batch["input_ids"], batch["attention_mask"].sum(dim=1, keepdim=True)
    starts = ends - torch.tensor([[len(answer)] for answer in answers], device=tokens.device)
    places = torch.arange(int(starts.min()), tokens.shape[1], device=tokens.device)
    logits = predictor.model(**batch, logits_to_keep=len(places) + 1, use_cache=False).logits[:, :-1].float()
    counted, wanted = (places >= starts) & (places < ends), tokens[:, places]
    each = logits.log_softmax(dim=-1).gather(-1, wanted[..., None]).squeeze(-1)
    is_right = ((logits.argmax(dim=-1) == wanted) | ~counted).all(dim=1)
    return torch.stack([each.masked_fill(~counted, 0).sum(dim=1), is_right.float()], dim=1)
