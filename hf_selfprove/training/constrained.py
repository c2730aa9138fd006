"""Scores constrained rollouts as they were sampled, a chunk of tokens at a time.

TRL's fused head cannot renormalise over the tokens that a grammar allowed. Plain logits could, but with a vocabulary of
150,000 words they take several times the memory of the model.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.utils import ModelOutput

from hf_selfprove.proofs.conversation import GrammarStep
from hf_selfprove.proving.grammar import unpacked

Steps = Mapping[tuple[int, ...], Mapping[int, GrammarStep]]
"""The token ids of each rollout, mapped to its grammar's steps by position."""
_CHUNKS = 32


def constrained_head(wrapped: Any, model: Any, temperature: float, steps: Steps) -> Callable[..., Any]:
    """A function that TRL can call in place of `wrapped`, which is `model` as Accelerate has prepared it.

    The scores are the output of the head and then of the model, in place of the logits. FSDP and ZeRO watch both
    outputs, to gather the weights again when the backward pass arrives there.
    """
    head, config = model.get_output_embeddings(), model.config.get_text_config()

    def forward(input_ids: Tensor, labels: Tensor, attention_mask: Tensor, **inputs: Any) -> Any:
        wanted = labels[:, 1:] != -100
        lengths = attention_mask.sum(dim=1).tolist()
        of_row = [steps.get(tuple(ids[:end]), {}) for ids, end in zip(input_ids.tolist(), lengths, strict=True)]
        of_token = [of_row[row].get(place + 1) for row, place in wanted.nonzero().tolist()]
        score, found = partial(_scores, head.forward, config, temperature), []

        def in_chunks(hidden: Tensor) -> Tensor:
            hidden, tokens = hidden[:, :-1][wanted.to(hidden.device)], labels[:, 1:][wanted]
            size, parts = 1 + len(tokens) // _CHUNKS, []
            for start in range(0, max(1, len(tokens)), size):
                chunk = slice(start, start + size)
                parts.append(checkpoint(score, hidden[chunk], tokens[chunk], of_token[chunk], use_reentrant=False))
            return torch.cat(parts, dim=1)

        def set_aside(_: Any, __: Any, scores: Tensor) -> Tensor:
            """The model gets a stand-in, since it may go on to scale its logits."""
            found.append(scores.to(wanted.device))
            return scores.new_zeros(1, 1, 1)

        def as_output(_: Any, __: Any, output: Any) -> ModelOutput:
            log_probs, entropy = (each.new_zeros(wanted.shape).masked_scatter(wanted, each) for each in found[0])
            return ModelOutput(log_probs=log_probs, entropy=entropy, aux_loss=getattr(output, "aux_loss", None))

        del inputs["fused_lm_head"]
        with (
            patch.object(head, "forward", in_chunks),
            head.register_forward_hook(set_aside),
            model.register_forward_hook(as_output, prepend=True),
        ):
            return wrapped(input_ids=input_ids, attention_mask=attention_mask, **inputs | {"use_cache": False})

    return forward


def _scores(
    head: Callable[[Tensor], Tensor],
    config: Any,
    temperature: float,
    hidden: Tensor,
    tokens: Tensor,
    steps: Sequence[GrammarStep | None],
) -> Tensor:
    """Two rows: each token's log-probability under the grammar, and the entropy without it."""
    logits = _as_the_model_gives(head(hidden).float(), config)
    log_probs = (logits / temperature).log_softmax(dim=1)  # (tokens, vocabulary)
    chosen = log_probs.gather(1, tokens.to(log_probs.device)[:, None]).squeeze(1)
    if allowed := {place: step.allowed for place, step in enumerate(steps) if step and step.allowed}:
        is_allowed = unpacked(list(allowed.values()), logits.shape[1], log_probs.device)
        totals = log_probs[list(allowed)].masked_fill(~is_allowed, -torch.inf).logsumexp(dim=1)
        chosen = chosen.index_add(0, tokens.new_tensor(list(allowed), device=chosen.device), -totals)
    if inserted := {place: step.drawn for place, step in enumerate(steps) if step and not step.allowed}:
        chosen = chosen.clone()
        for place, drawn in inserted.items():  # a few in each rollout
            chosen[place] = log_probs[place, list(drawn)].logsumexp(dim=0) if drawn else 0
    return torch.stack([chosen, -(log_probs.exp() * log_probs).sum(dim=1)])


def _as_the_model_gives(logits: Tensor, config: Any) -> Tensor:
    """Some architectures scale the output of their head, or cap it."""
    logits = logits[:, : getattr(config, "unpadded_vocab_size", None)]
    for name in "logit_scale", "output_multiplier", "lm_head_multiplier":
        if (factor := getattr(config, name, None)) is not None:
            logits = logits * factor
    if scaling := getattr(config, "logits_scaling", None):
        logits = logits * scaling if config.model_type == "hyperclovax" else logits / scaling
    cap = getattr(config, "final_logit_softcapping", None) or getattr(config, "logits_soft_cap", None)
    return cap * (logits / cap).tanh() if cap else logits
