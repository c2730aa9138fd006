"""A key-value cache that is written in place. The stock one copies itself at every token."""

from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_ROOM = 128  # tokens


def new_cache(config: PreTrainedConfig, padding: int) -> DynamicCache:
    """`padding` is the most that any row has on its left."""
    cache = DynamicCache(config=config)
    for index, layer in enumerate(cache.layers):
        if type(layer) is DynamicSlidingWindowLayer:
            cache.layers[index] = _Ring(layer.sliding_window, padding)
        elif type(layer) is DynamicLayer:
            cache.layers[index] = _Roomy()
    return cache


def is_full_attention(config: PreTrainedConfig) -> bool:
    """Whether every layer sees the whole context, so that a mask can hide padding wherever it stands."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=config).layers)


class _Roomy(DynamicLayer):
    """Its keys and values are views of larger tensors, which are copied only when they are full."""

    _stores: tuple[torch.Tensor, ...] = ()

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if self._stores and end <= self._stores[0].shape[2]:
            self._stores[0][:, :, start:end], self._stores[1][:, :, start:end] = keys, values
        else:
            self._stores = tuple(pad(part, (0, 0, 0, _ROOM)) for part in super().update(keys, values))
        self.keys, self.values = (store[:, :, :end] for store in self._stores)
        return self.keys, self.values

    def reorder_cache(self, rows: torch.Tensor) -> None:
        if end := self.get_seq_length():  # a config may count more layers than its decoder has
            self._stores = tuple(store[rows.to(store.device)] for store in self._stores)
            self.keys, self.values = (store[:, :, :end] for store in self._stores)


class _Ring(DynamicSlidingWindowLayer):
    """Once the window is full, each token overwrites the oldest. Keys carry their positions, so order is free.

    A mask over padding does need the order, so the ring begins when all padding has left the window.
    """

    def __init__(self, sliding_window: int, padding: int) -> None:
        super().__init__(sliding_window)
        self._begins = sliding_window + padding
        self._oldest: int | None = None

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if self._oldest is None:
            visible = super().update(keys, values)
            if keys.shape[2] == 1 and self.cumulative_length >= self._begins:
                (self.keys, self.values), self._oldest = visible, 0
            return visible
        self.keys[:, :, self._oldest], self.values[:, :, self._oldest] = keys[:, :, 0], values[:, :, 0]
        self._oldest = (self._oldest + 1) % self.sliding_window
        self.cumulative_length += 1
        return self.keys, self.values
