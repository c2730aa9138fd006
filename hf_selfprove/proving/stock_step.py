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
from hf_selfprove.proving.architectures import shortcut_length

_GROWTH = 128  # tokens by which the cache grows
_PREFILL_CHUNK = 64  # tokens; attention over a whole long context would take quadratic memory


class StockBatch:
    """A `decoding.Batch` whose rows end in the same column of the cache. A mask hides their padding."""

    reach = sys.maxsize

    def __init__(self, model: PreTrainedModel, count: int) -> None:
        self._model, self._cache = model, DynamicCache(config=model.config)
        self._mask = torch.zeros((count, 0), dtype=torch.bool, device=model.device)  # (rows, columns); False is padding
        self._is_padded, self._last_position = False, shortcut_length(model) - 1
        layers = self._cache.layers
        for index, layer in enumerate(layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                layers[index] = _SlidingLayer(layer.sliding_window) if layer.is_sliding else _InPlaceLayer()
        self.can_join = self.refills = all(isinstance(layer, _InPlaceLayer) for layer in layers)
        # A sliding window or a recurrent layer would count padding in the middle of a row as text.
        self.takes_gaps = all(type(layer) is _InPlaceLayer for layer in layers)

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for layer in self._cache.layers for buffer in layer.buffers)

    def feed(self, tokens: Tensor, pads: Tensor | None = None) -> Tensor:
        tokens = tokens.to(self._mask.device)
        is_text = torch.ones_like(tokens, dtype=torch.bool)
        if pads is not None and pads.any():
            is_text = (torch.arange(tokens.shape[1]) >= pads[:, None]).to(tokens.device)
            self._is_padded = True
        for chunk, columns in zip(
            tokens.split(_PREFILL_CHUNK, dim=1), is_text.split(_PREFILL_CHUNK, dim=1), strict=True
        ):
            self._mask = torch.cat([self._mask, columns], dim=1)
            positions = self._mask.cumsum(dim=1)[:, -chunk.shape[1] :] - 1
            output = self._model(
                input_ids=chunk,
                attention_mask=self._mask if self._is_padded else None,
                # A finished row stays in the batch for a while, and must not run past the last position.
                position_ids=positions.clamp(0, self._last_position),
                use_cache=True,
                logits_to_keep=1,
                **{compat.CACHE: self._cache},
            )
        return output.logits[:, -1]

    def select(self, rows: Tensor) -> Self:
        batch = self._copy_with(self._mask[rows])
        batch._cache.reorder_cache(rows)
        return batch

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
        batch = self._copy_with(torch.cat([pad(each._mask, (length - each._mask.shape[1], 0)) for each in batches]))
        batch._is_padded = not batch._mask.all()
        for layer, *parts in zip(batch._cache.layers, *(each._cache.layers for each in batches), strict=True):
            if layer.buffers:  # a config may count more layers than its decoder has
                layer.concatenate(parts, length)
        return batch

    def _copy_with(self, mask: Tensor) -> Self:
        """A shallow copy with another mask. Its layers share their tensors with this batch until they get new ones."""
        batch = copy(self)
        batch._mask, batch._cache = mask, copy(self._cache)
        batch._cache.layers = list(map(copy, self._cache.layers))
        return batch


class _InPlaceLayer(DynamicLayer):
    """A cache layer whose keys and values are views of larger tensors. The stock layer copies itself at every token."""

    buffers: tuple[Tensor, ...] = ()  # keys and values, each (rows, heads, columns, head size), filled up to `_end`
    cumulative_length = _end = 0
    _reach = sys.maxsize  # earlier tokens that the next one can see

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        count = keys.shape[2]
        if not self.buffers:
            self.lazy_initialization(keys, values)
            # Under autocast the keys come in fp32, and attention would cast them all at each step.
            self._view((keys[:, :, :0].to(values.dtype), values[:, :, :0]), 0)
        past = self.keys.shape[2]
        if self._end + count > self.buffers[0].shape[2]:
            self._view([pad(part, (0, 0, 0, count + _GROWTH)) for part in (self.keys, self.values)], past)
        for buffer, new in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, self._end : self._end + count] = new
        self._view(self.buffers, self._end + count)
        self.cumulative_length += count
        return tuple(buffer[:, :, self._end - count - past : self._end] for buffer in self.buffers)

    def reorder_cache(self, rows: Tensor) -> None:
        if self.buffers:
            self._view([buffer[rows.to(buffer.device)] for buffer in self.buffers], self._end)

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        if self.buffers:
            for buffer in self.buffers:
                buffer[targets.to(buffer.device)] = buffer[sources.to(buffer.device)]
            self._view([buffer[:count] for buffer in self.buffers], self._end)

    def concatenate(self, layers: Sequence["_InPlaceLayer"], length: int) -> None:
        """Take the rows of all `layers`, each padded or cut on the left to `length` tokens."""
        end, self.cumulative_length = min(length, self._reach), length

        def stacked(parts: list[Tensor]) -> Tensor:
            return torch.cat([pad(part, (0, 0, end - part.shape[2], _GROWTH)) for part in parts])

        self._view([stacked([layer.keys for layer in layers]), stacked([layer.values for layer in layers])], end)

    def _view(self, buffers: Sequence[Tensor], end: int) -> None:
        """Adopt `buffers`, filled up to `end`, and point `keys` and `values` at the part that is attended to."""
        self.buffers, self._end = tuple(buffers), end
        self.keys, self.values = (buffer[:, :, max(0, end - self._reach) : end] for buffer in buffers)


class _SlidingLayer(_InPlaceLayer, DynamicSlidingWindowLayer):
    def __init__(self, sliding_window: int) -> None:
        super().__init__(sliding_window)
        self._reach = sliding_window - 1
