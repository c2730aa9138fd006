"""Scores constrained rollouts as they were sampled, a chunk of tokens at a time.

TRL's fused head cannot renormalise over the tokens that a grammar allowed. Plain logits could, but with a vocabulary of
150,000 words they take several times the memory of the model.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.utils import ModelOutput

from hf_selfprove.proofs.conversation import GrammarStep
from hf_selfprove.proving.grammar import unpacked

Steps = Mapping[tuple[int, ...], Mapping[int, GrammarStep]]
"""The token ids of each rollout, mapped to its grammar's steps by position."""
_CHUNKS = 32  # the same in every process, since a sharded head is gathered for each


def constrained_head(wrapped: Any, model: Any, temperature: float, steps: Steps) -> Callable[..., Any]:
    """A function that TRL can call in place of `wrapped`, which is `model` as Accelerate has prepared it."""
    head, config = model.get_output_embeddings(), model.config.get_text_config()

    def forward(input_ids: Tensor, labels: Tensor, attention_mask: Tensor, **inputs: Any) -> Any:
        wanted = labels[:, 1:] != -100
        lengths = attention_mask.sum(dim=1).tolist()
        of_row = [steps.get(tuple(ids[:end]), {}) for ids, end in zip(input_ids.tolist(), lengths, strict=True)]
        of_token = [of_row[row].get(place + 1) for row, place in wanted.nonzero().tolist()]
        hidden: list[Tensor] = []

        def withhold(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
            """Keeps the head's input, and lets the model compute the logits of one position only."""
            withholding.remove()
            hidden.append(arguments[0][:, :-1][wanted.to(arguments[0].device)])
            return arguments[0][:, :1]

        def score(_: Any, __: Any, output: Any) -> ModelOutput:
            scores = partial(_scores, head, config, output.logits.shape[-1], temperature)
            states, tokens, parts = hidden[0].tensor_split(_CHUNKS), labels[:, 1:][wanted], []
            places = np.array_split(np.arange(len(tokens)), _CHUNKS)
            for part, chunk in zip(states, places, strict=True):
                chunk_steps = [of_token[place] for place in chunk]
                parts.append(checkpoint(scores, part, tokens[chunk], chunk_steps, use_reentrant=False))
            by_token = (torch.cat(values).to(wanted.device) for values in zip(*parts, strict=True))
            log_probs, entropy = (values.new_zeros(wanted.shape).masked_scatter(wanted, values) for values in by_token)
            return ModelOutput(log_probs=log_probs, entropy=entropy, aux_loss=getattr(output, "aux_loss", None))

        del inputs["fused_lm_head"]
        # The scores are the model's own output, so that FSDP still holds the head, and sees the backward pass coming.
        with head.register_forward_pre_hook(withhold) as withholding, model.register_forward_hook(score, prepend=True):
            return wrapped(input_ids=input_ids, attention_mask=attention_mask, **inputs | {"use_cache": False})

    return forward


def _scores(
    head: Any,
    config: Any,
    vocabulary: int,
    temperature: float,
    hidden: Tensor,
    tokens: Tensor,
    steps: Sequence[GrammarStep | None],
) -> tuple[Tensor, Tensor]:
    """Each token's log-probability under the grammar, and the entropy without it."""
    logits = _as_the_model_gives(head(hidden)[:, :vocabulary].float(), config)
    log_probs = (logits / temperature).log_softmax(dim=1)  # (tokens, vocabulary)
    chosen = log_probs.gather(1, tokens.to(log_probs.device)[:, None]).squeeze(1)
    if allowed := {place: step.allowed for place, step in enumerate(steps) if step and step.allowed}:
        is_allowed = unpacked(list(allowed.values()), vocabulary, log_probs.device)
        totals = log_probs[list(allowed)].masked_fill(~is_allowed, -torch.inf).logsumexp(dim=1)
        chosen = chosen.index_add(0, tokens.new_tensor(list(allowed), device=chosen.device), -totals)
    if inserted := {place: step.drawn for place, step in enumerate(steps) if step and not step.allowed}:
        chosen = chosen.clone()
        for place, drawn in inserted.items():  # a few in each rollout
            chosen[place] = log_probs[place, list(drawn)].logsumexp(dim=0) if drawn else 0
    return chosen, -(log_probs.exp() * log_probs).sum(dim=1)


def _as_the_model_gives(logits: Tensor, config: Any) -> Tensor:
    """Some architectures scale the output of their head, or cap it."""
    for name in "logit_scale", "output_multiplier", "lm_head_multiplier":
        if (factor := getattr(config, name, None)) is not None:
            logits = logits * factor
    if scaling := getattr(config, "logits_scaling", None):
        logits = logits * scaling if config.model_type == "hyperclovax" else logits / scaling
    cap = getattr(config, "final_logit_softcapping", None) or getattr(config, "logits_soft_cap", None)
    return cap * (logits / cap).tanh() if cap else logits
