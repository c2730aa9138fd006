"""Muon for a model's hidden matrices and AdamW for the rest, as one optimizer.

`Trainer` schedules and checkpoints a single optimizer. `torch.optim.Muon` is not used because it always computes in
bf16, which on many CPUs takes longer than the model's own step.
"""

from collections import defaultdict
from typing import Any

import torch
from transformers import TrainingArguments

from hf_selfprove.models.factors import Factors

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Keller Jordan's quintic, applied five times


class MuonAdamW(torch.optim.AdamW):
    """AdamW with a second parameter group, which Muon updates.

    With `factors`, each token's embedding is a sum of vectors that it shares with other tokens. AdamW then computes a
    step for each shared vector, and an embedding moves by the sum of the steps of its own.
    """

    def __init__(
        self, model: torch.nn.Module, muon_learning_rate: float, args: TrainingArguments, factors: Factors | None = None
    ) -> None:
        # The embeddings and the head are not hidden matrices, and neither is an adapter on them.
        outer_layers = model.get_input_embeddings(), model.get_output_embeddings()
        outer = {p for layer in outer_layers for p in layer.parameters()}
        trained = [p for p in model.parameters() if p.requires_grad]
        matrices = [p for p in trained if p.ndim == 2 and min(p.shape) > 1 and p not in outer]
        rest = [p for p in trained if not any(p is matrix for matrix in matrices)]
        self._factors = factors
        tables = {layer.weight for layer in outer_layers}  # each has a row for every token
        self._steps = {p: p.new_zeros(factors.count, p.shape[1]) for p in rest if p in tables} if factors else {}
        groups = [
            {"params": [*rest, *self._steps.values()], "weight_decay": 0.0, "muon": False},
            {"params": matrices, "lr": muon_learning_rate, "weight_decay": args.weight_decay, "muon": True},
        ]
        super().__init__(groups, args.learning_rate, (args.adam_beta1, args.adam_beta2), args.adam_epsilon, fused=True)
        self._step_supports_amp_scaling = False  # so that in fp16 the scaler itself skips a step that overflows

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            if group["muon"]:
                self._muon_step(group)
        if not self._factors:
            return super().step()
        for weight, steps in self._steps.items():
            steps.zero_().grad, weight.grad = self._factors.of_tokens(weight.grad), None
        super().step()
        for weight, steps in self._steps.items():
            weight.add_(self._factors.to_tokens(steps))

    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            # AdamW's loader expects a step count in every state.
            state = self.state[weight] or {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
            self.state[weight] = state
            update = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            weight.grad = None  # so that AdamW skips it
            rows, columns = weight.shape
            if rows > columns:
                by_shape[columns, rows].append((weight.T, update.T, (rows / columns) ** 0.5))
            else:
                by_shape[rows, columns].append((weight, update, 1.0))
        for members in by_shape.values():
            updates = _orthogonalise(torch.stack([update for _, update, _ in members]))
            for (weight, _, scale), update in zip(members, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"] * scale)


def _orthogonalise(x: torch.Tensor) -> torch.Tensor:
    """Push the singular values of each wide matrix in a stack towards 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    x = x.float() / x.float().norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
