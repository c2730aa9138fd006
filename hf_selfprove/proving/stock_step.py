"""Decoding with torch: the model's own `forward` on a cache that is written in place, or else its own `generate`.

The first is right only for the models and lengths that `architectures.py` allows.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from hf_selfprove import compat
from hf_selfprove.models.hardware import WIDE, has_fast_bf16, without_cudnn_attention
from hf_selfprove.proving.architectures import has_dynamic_rope, shortcut_length
from hf_selfprove.proving.onnx_step import OnnxModel

_GROWTH = 128  # tokens by which the cache grows
_PREFILL_CHUNK = 64  # tokens; attention over a whole long context would take quadratic memory


class StockBatch:
    """A `decoding.Batch` whose rows end in the same column of the cache. A mask hides their padding."""

    reach = sys.maxsize
    concatenate: Any = staticmethod(torch.cat)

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

    @staticmethod
    def choose(logits: Tensor, temperature: float, draws: list[float]) -> list[int]:
        logits = logits.float()
        if not temperature:
            return logits.max(dim=-1).indices.tolist()
        cumulative = ((logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-6)).exp().cumsum(dim=-1)
        # A draw must not be 0, or it could select a token of probability 0.
        targets = logits.new_tensor(draws)[:, None].clamp(min=1e-12) * cumulative[:, -1:]
        return torch.searchsorted(cumulative, targets).squeeze(1).clamp(max=logits.shape[-1] - 1).tolist()

    def feed(self, tokens: np.ndarray, pads: np.ndarray | None = None) -> Tensor:
        ids = torch.tensor(tokens, device=self._mask.device)
        is_text = torch.ones_like(ids, dtype=torch.bool)
        if pads is not None and pads.any():
            is_text = torch.tensor(np.arange(ids.shape[1]) >= pads[:, None], device=ids.device)
            self._is_padded = True
        for chunk, columns in zip(ids.split(_PREFILL_CHUNK, dim=1), is_text.split(_PREFILL_CHUNK, dim=1), strict=True):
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

    def select(self, rows: np.ndarray) -> Self:
        batch = self._copy_with(self._mask[indices := torch.tensor(rows, device=self._mask.device)])
        batch._cache.reorder_cache(indices)
        return batch

    def shrink(self, count: int, targets: np.ndarray, sources: np.ndarray) -> None:
        moves = torch.tensor(np.stack([targets, sources]), device=self._mask.device)  # copied once for all layers
        rows = torch.arange(count, device=moves.device).index_copy_(0, *moves)
        self._mask = self._mask[rows]
        if self.can_join:
            for layer in self._cache.layers:
                layer.shrink(count, *moves)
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


def generate(
    model: PreTrainedModel, contexts: list[list[int]], most: int, write: Callable[[Tensor], tuple[list[int], bool]]
) -> None:
    """Decode up to `most` tokens after contexts of one length with the model's own `generate`.

    `write` takes each step's logits, and returns the tokens and whether to stop.
    """
    ids, is_done = torch.tensor(contexts, device=model.device), False  # (rows, length)

    def force_token(_: Tensor, logits: Tensor) -> Tensor:
        """Mask every token but the one that `write` chooses. `generate` is greedy here, so it takes that one."""
        nonlocal is_done
        tokens, is_done = write(logits)
        return torch.full_like(logits, -torch.inf).scatter_(1, ids.new_tensor(tokens)[:, None], 0.0)

    def stops(*_: Any, **__: Any) -> Tensor:
        return torch.full((len(ids),), is_done, device=ids.device)

    # Dynamic RoPE keeps the frequencies of the longest text so far. A forward pass on a short text resets them.
    if has_dynamic_rope(model.config):
        model(input_ids=ids[:1, :1], use_cache=False)
    with _default_generation_config(model):
        model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=most,
            logits_processor=LogitsProcessorList([force_token]),
            stopping_criteria=StoppingCriteriaList([stops]),
            synced_gpus=False,  # each process decodes its own rows, on whole weights
        )


def is_lossy_faster(model: PreTrainedModel) -> bool:
    """Whether decoding in bf16 would be faster than in fp32.

    Autocast repays its casts only in a wide model, and would cast a frozen weight anew at each step.
    """
    if model.dtype != torch.float32 or not has_fast_bf16(model.device) or OnnxModel.of(model):
        return False
    is_wide = model.config.get_text_config().hidden_size >= WIDE
    return is_wide and all(weight.requires_grad for weight in model.parameters())


@contextmanager
def inference(model: PreTrainedModel, lossy: bool) -> Iterator[None]:
    """Evaluation mode with no gradients, and with `lossy` in bf16."""
    training = [module for module in model.modules() if module.training]
    precision = torch.autocast(model.device.type, torch.bfloat16) if lossy else nullcontext()
    model.eval()
    try:
        with torch.no_grad(), precision, without_cudnn_attention():
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _default_generation_config(model: PreTrainedModel) -> Iterator[None]:
    """`generate` takes every setting that it is not given from the model's config, penalties and beams included.

    The config is cleared in place, since a wrapper such as PEFT's may hold the same object.
    """
    settings = vars(model.generation_config)
    saved = settings.copy()
    settings.update(vars(GenerationConfig()))
    try:
        yield
    finally:
        settings.clear()
        settings.update(saved)
