"""The decoding step of any architecture on any device: the model's own `forward`, on a cache written in place."""

import inspect
import sys
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from hf_selfprove import compat

_ROOM = 128  # tokens by which the cache grows
_PIECE = 64  # a long context is read in pieces, or its attention would take memory by the square


def context_length(model: PreTrainedModel) -> int:
    return getattr(model.config, "max_position_embeddings", 10**9)


class StockBatch:
    """Rows end in the same column of the cache. A mask hides their padding, and each has its own positions."""

    reach = sys.maxsize

    def __init__(self, model: PreTrainedModel, count: int) -> None:
        self._model, self._cache = model, DynamicCache(config=model.config)
        self._mask, self._is_padded = torch.zeros((count, 0), dtype=torch.bool, device=model.device), False
        layers = self._cache.layers
        for index, layer in enumerate(layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                layers[index] = _Window(layer.sliding_window) if layer.is_sliding else _Layer()
        language_model = model.get_base_model() if hasattr(model, "get_base_model") else model
        # An architecture that takes no position ids could count padding as text.
        self.takes_padding = "position_ids" in inspect.signature(type(language_model).forward).parameters
        self.can_join = self.refills = self.takes_padding and all(isinstance(layer, _Layer) for layer in layers)
        self.takes_gaps = all(type(layer) is _Layer for layer in layers)

    @property
    def nbytes(self) -> int:
        return sum(store.nbytes for layer in self._cache.layers for store in layer.stores)

    def feed(self, tokens: Tensor, pads: Tensor | None = None) -> Tensor:
        is_text = torch.ones_like(tokens, dtype=torch.bool)
        if pads is not None and pads.any():
            is_text, self._is_padded = torch.arange(tokens.shape[1], device=pads.device) >= pads[:, None], True
        for piece, columns in zip(tokens.split(_PIECE, dim=1), is_text.split(_PIECE, dim=1), strict=True):
            self._mask, inputs = torch.cat([self._mask, columns], dim=1), {compat.CACHE: self._cache}
            if self._is_padded:
                # A row that has run out of room may stay in the batch for a while.
                positions = (self._mask.cumsum(dim=1)[:, -piece.shape[1] :] - 1).clamp(
                    0, context_length(self._model) - 1
                )
                inputs |= {"attention_mask": self._mask, "position_ids": positions}
            output = self._model(input_ids=piece, use_cache=True, logits_to_keep=1, **inputs)
        return output.logits[:, -1]

    def select(self, rows: Tensor) -> Self:
        twin = self._twin(self._mask[rows])
        twin._cache.reorder_cache(rows)
        return twin

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        rows = torch.arange(count, device=targets.device).index_copy_(0, targets, sources)
        self._mask = self._mask[rows]
        if self.can_join:
            for layer in self._cache.layers:
                layer.shrink(count, targets, sources)
        else:
            self._cache.reorder_cache(rows)

    def join(self, others: Sequence[Self]) -> Self:
        batches = [self, *others]
        length = max(each._mask.shape[1] - int(each._mask.any(dim=0).int().argmax()) for each in batches)
        twin = self._twin(torch.cat([pad(each._mask, (length - each._mask.shape[1], 0)) for each in batches]))
        twin._is_padded = not twin._mask.all()
        for layer, *parts in zip(twin._cache.layers, *(each._cache.layers for each in batches), strict=True):
            if layer.stores:  # a config may count more layers than its decoder has
                layer.hold(parts, length)
        return twin

    def _twin(self, mask: Tensor) -> Self:
        twin = copy(self)
        twin._mask, twin._cache = mask, copy(self._cache)
        twin._cache.layers = list(map(copy, self._cache.layers))
        return twin


class _Layer(DynamicLayer):
    """Its keys and values are views of larger tensors. The stock layer copies itself at every token."""

    stores: tuple[Tensor, ...] = ()
    cumulative_length = _end = 0
    _reach = sys.maxsize  # earlier tokens that the next one can see

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        count = keys.shape[2]
        if not self.stores:
            self.lazy_initialization(keys, values)
            # Under autocast the keys come in fp32, and attention would cast them all at each step.
            self._view((keys[:, :, :0].to(values.dtype), values[:, :, :0]), 0)
        past = self.keys.shape[2]
        if self._end + count > self.stores[0].shape[2]:
            self._view([pad(part, (0, 0, 0, count + _ROOM)) for part in (self.keys, self.values)], past)
        for store, new in zip(self.stores, (keys, values), strict=True):
            store[:, :, self._end : self._end + count] = new
        self._view(self.stores, self._end + count)
        self.cumulative_length += count
        return tuple(store[:, :, self._end - count - past : self._end] for store in self.stores)

    def reorder_cache(self, rows: Tensor) -> None:
        if self.stores:
            self._view([store[rows.to(store.device)] for store in self.stores], self._end)

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        if self.stores:
            for store in self.stores:
                store[targets.to(store.device)] = store[sources.to(store.device)]
            self._view([store[:count] for store in self.stores], self._end)

    def hold(self, layers: Sequence["_Layer"], length: int) -> None:
        """Take the rows of all `layers`, each padded or cut on the left to `length` tokens."""
        end, self.cumulative_length = min(length, self._reach), length
        kinds = zip(*((layer.keys, layer.values) for layer in layers), strict=True)
        self._view([torch.cat([pad(x, (0, 0, end - x.shape[2], _ROOM)) for x in kind]) for kind in kinds], end)

    def _view(self, stores: Sequence[Tensor], end: int) -> None:
        self.stores, self._end = tuple(stores), end
        self.keys, self.values = (store[:, :, max(0, end - self._reach) : end] for store in stores)


class _Window(_Layer, DynamicSlidingWindowLayer):
    def __init__(self, sliding_window: int) -> None:
        super().__init__(sliding_window)
        self._reach = sliding_window - 1
