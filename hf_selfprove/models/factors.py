"""Embeddings as sums of shared vectors, in the plain matrices of a stock model.

A token may say several things at once, such as a variable, an index and a digit. Most such tokens are rare, so each
would be learned slowly by itself. Here the matrices start as sums, and the optimizer keeps them so.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove.proofs.annotation import Annotation

_HEAD_STD = 0.02


@dataclass
class Factors:
    table: Tensor
    """Sparse, with a 1 where a token has a factor."""
    transposed: Tensor

    @classmethod
    def of(
        cls, annotation: Annotation | None, tokenizer: PreTrainedTokenizerBase, wanted: bool | None = None
    ) -> Self | None:
        """None unless the annotation splits its words into factors. `wanted` overrides the annotation's default."""
        if not annotation or type(annotation).factors is Annotation.factors:
            return None
        if not (annotation.is_factored if wanted is None else wanted):
            return None
        numbers: dict[object, int] = {}
        pairs = [
            (token, numbers.setdefault(factor, len(numbers)))
            for token, word in enumerate(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
            for factor in annotation.factors(word)
        ]
        table = torch.sparse_coo_tensor(torch.tensor(pairs).T, torch.ones(len(pairs)), check_invariants=True)
        return cls(table.coalesce(), table.t().coalesce())

    @property
    def count(self) -> int:
        return self.table.shape[1]

    def to_tokens(self, vectors: Tensor) -> Tensor:
        """For each token, the sum of its factors' vectors."""
        return self.table.to(vectors) @ vectors

    def of_tokens(self, vectors: Tensor) -> Tensor:
        """For each factor, the sum over the tokens that have it."""
        return self.transposed.to(vectors) @ vectors

    @torch.no_grad()
    def initialise(self, model: PreTrainedModel, embedding_std: float | None) -> None:
        for layer, std in (model.get_output_embeddings(), _HEAD_STD), (model.get_input_embeddings(), embedding_std):
            layer.weight.copy_(self.to_tokens(torch.randn(self.count, layer.weight.shape[1]) * (std or _HEAD_STD)))
