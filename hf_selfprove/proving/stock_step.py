"""The forward pass of continuous batching: the model's own `forward`, on a cache that is written in place.

It is right only for the models and lengths that `architectures.py` allows.
"""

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
from hf_selfprove.proving.architectures import context_length as context_length
from hf_selfprove.proving.architectures import shortcut_length

_ROOM = 128  # tokens by which the cache grows
_PIECE = 64  # a long context is read in pieces, or its attention would take memory by the square


class StockBatch:
    """Rows end in the same column of the cache. A mask hides their padding, and each has its own positions."""

    reach = sys.maxsize

    def __init__(self, model: PreTrainedModel, count: int) -> None:
        self._model, self._cache = model, DynamicCache(config=model.config)
        self._mask = torch.zeros((count, 0), dtype=torch.bool, device=model.device)  # (rows, columns); False is padding
        self._is_padded, self._last_position = False, shortcut_length(model) - 1
        layers = self._cache.layers
        for index, layer in enumerate(layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                layers[index] = _Window(layer.sliding_window) if layer.is_sliding else _Layer()
        self.can_join = self.refills = all(isinstance(layer, _Layer) for layer in layers)
        # A sliding window or a recurrent layer would count a gap as text.
        self.takes_gaps = all(type(layer) is _Layer for layer in layers)

    @property
    def nbytes(self) -> int:
        return sum(store.nbytes for layer in self._cache.layers for store in layer.stores)

    def feed(self, tokens: Tensor, pads: Tensor | None = None) -> Tensor:
        tokens = tokens.to(self._mask.device)
        is_text = torch.ones_like(tokens, dtype=torch.bool)
        if pads is not None and pads.any():
            is_text = (torch.arange(tokens.shape[1]) >= pads[:, None]).to(tokens.device)
            self._is_padded = True
        for piece, columns in zip(tokens.split(_PIECE, dim=1), is_text.split(_PIECE, dim=1), strict=True):
            self._mask = torch.cat([self._mask, columns], dim=1)
            positions = self._mask.cumsum(dim=1)[:, -piece.shape[1] :] - 1
            output = self._model(
                input_ids=piece,
                attention_mask=self._mask if self._is_padded else None,
                # A finished row stays in the batch for a while, and must not run past the last position.
                position_ids=positions.clamp(0, self._last_position),
                use_cache=True,
                logits_to_keep=1,
                **{compat.CACHE: self._cache},
            )
        return output.logits[:, -1]

    def select(self, rows: Tensor) -> Self:
        twin = self._twin(self._mask[rows])
        twin._cache.reorder_cache(rows)
        return twin

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        rows = torch.arange(count).index_copy_(0, targets, sources)
        self._mask = self._mask[rows]
        if self.can_join:
            for layer in self._cache.layers:
                layer.shrink(count, targets, sources)
        else:
            self._cache.reorder_cache(rows)

    def join(self, others: Sequence[Self]) -> Self:
        batches = [self, *others]
        # Columns that are padding in every row are dropped.
        length = max(each._mask.shape[1] - int(each._mask.any(dim=0).int().argmax()) for each in batches)
        twin = self._twin(torch.cat([pad(each._mask, (length - each._mask.shape[1], 0)) for each in batches]))
        twin._is_padded = not twin._mask.all()
        for layer, *parts in zip(twin._cache.layers, *(each._cache.layers for each in batches), strict=True):
            if layer.stores:  # a config may count more layers than its decoder has
                layer.concatenate(parts, length)
        return twin

    def _twin(self, mask: Tensor) -> Self:
        """A copy with another mask. Its layers share their tensors with ours until they are given new ones."""
        twin = copy(self)
        twin._mask, twin._cache = mask, copy(self._cache)
        twin._cache.layers = list(map(copy, self._cache.layers))
        return twin


class _Layer(DynamicLayer):
    """A cache layer whose keys and values are views of larger tensors. The stock layer copies itself at every token."""

    stores: tuple[Tensor, ...] = ()  # keys and values, each (rows, heads, columns, head size), filled up to `_end`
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

    def concatenate(self, layers: Sequence["_Layer"], length: int) -> None:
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
