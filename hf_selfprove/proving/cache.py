"""A key-value cache whose sliding windows are written in place. The stock one copies them at every token."""

from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicSlidingWindowLayer


def new_cache(config: PreTrainedConfig, padded: bool) -> DynamicCache:
    """A ring loses the order of its tokens, which a mask over padding would need."""
    cache = DynamicCache(config=config)
    for index, layer in enumerate(cache.layers):
        if type(layer) is DynamicSlidingWindowLayer and not padded:
            cache.layers[index] = _Ring(layer.sliding_window)
    return cache


class _Ring(DynamicSlidingWindowLayer):
    """Once the window is full, each token overwrites the oldest. Keys carry their positions, so order is free."""

    _oldest: int | None = None

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if self._oldest is None:
            visible = super().update(keys, values)
            if keys.shape[2] == 1 and visible[0].shape[2] == self.sliding_window:
                (self.keys, self.values), self._oldest = visible, 0
            return visible
        self.keys[:, :, self._oldest], self.values[:, :, self._oldest] = keys[:, :, 0], values[:, :, 0]
        self._oldest = (self._oldest + 1) % self.sliding_window
        self.cumulative_length += 1
        return self.keys, self.values
