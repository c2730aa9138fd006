"""A faster forward pass for a small Qwen3 on a CPU, which is the default architecture of a prover trained from scratch.

It computes the model's own function from its own weights. At this size the stock forward pass spends most of its time
on temporaries and on thousands of tiny matrix products, and not on arithmetic. A test compares the logits of the two.
"""

import sys
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad, silu
from transformers import PreTrainedModel

_GROWTH = 32  # slots by which a ring grows; a softmax in bf16 is several times slower on other sizes
_MASKED = torch.finfo(torch.bfloat16).min


class Qwen3Batch:
    """A `decoding.Batch` that keeps each layer's keys and values in a ring buffer, which grows to the layer's window.

    Rotary attention depends only on differences of position, so all rows share one position counter, and shorter rows
    begin later.
    """

    can_join = True
    takes_gaps = False
    refills = False  # a step's cost is proportional to its rows, and a new row would cost as much as the longest

    @staticmethod
    def suits(model: PreTrainedModel) -> bool:
        config = model.config
        return (
            type(model).__name__ == "Qwen3ForCausalLM"
            and (model.device.type, model.dtype) == ("cpu", torch.float32)
            and not torch.is_autocast_enabled("cpu")
            and config.num_key_value_heads == config.num_attention_heads
            and (config.hidden_act, config.rope_parameters["rope_type"]) == ("silu", "default")
            and not config.attention_bias
            and all(type(part) is torch.nn.Linear for name, part in model.named_modules() if name.endswith("_proj"))
            and (type(model.model.embed_tokens), type(model.lm_head)) == (torch.nn.Embedding, torch.nn.Linear)
        )

    def __init__(self, model: PreTrainedModel, count: int, dtype: torch.dtype = torch.float32) -> None:
        config, body = model.config, model.model
        self._epsilon, self._frequencies = config.rms_norm_eps, body.rotary_emb.inv_freq.double()
        self._embeddings, self._head = body.embed_tokens.weight.to(dtype), _folded(body.norm, model.lm_head, dtype)
        self._layers = [_Layer(layer, dtype) for layer in body.layers]
        self.reach = sum(layer.window for layer in self._layers)
        self._first_qkv = [self._normed(self._embeddings) @ weight for weight in self._layers[0].qkv]
        self._starts, self._position = torch.zeros(count, dtype=torch.long), 0
        heads, size = config.num_attention_heads, config.head_dim
        self._keys = [torch.zeros(count, heads, size, 0, dtype=dtype)] * len(self._layers)
        self._values = [torch.zeros(count, heads, 0, size, dtype=dtype)] * len(self._layers)
        self._range = torch.arange(0, dtype=torch.int32)

    @property
    def nbytes(self) -> int:
        return 2 * sum(keys.nbytes for keys in self._keys)

    def feed(self, tokens: Tensor, pads: Tensor | None = None) -> Tensor:
        if pads is not None:
            self._starts = self._starts + pads
        *earlier, last = tokens.unbind(1)
        for column in earlier:
            self._step(column, only_caches=True)
        return self._normed(self._step(last)) @ self._head

    def select(self, rows: Tensor) -> Self:
        batch = copy(self)
        batch._starts = self._starts[rows]
        batch._keys = [keys.index_select(0, rows) for keys in self._keys]
        batch._values = [values.index_select(0, rows) for values in self._values]
        return batch

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        for tensor in self._starts, *self._keys, *self._values:
            tensor.index_copy_(0, targets, tensor.index_select(0, sources))
        self._starts = self._starts[:count]
        self._keys = [keys[:count] for keys in self._keys]
        self._values = [values[:count] for values in self._values]

    def join(self, others: Sequence[Self]) -> Self:
        batches, batch = [self, *others], copy(self)
        batch._position = max(each._position - int(each._starts.min()) for each in batches)
        batch._starts = torch.cat([each._starts + batch._position - each._position for each in batches])
        batch._keys, batch._values = [], []
        for index in range(len(self._layers)):
            keys, values = zip(*(each._shifted_cache(index, batch._position) for each in batches), strict=True)
            batch._keys.append(torch.cat(keys))
            batch._values.append(torch.cat(values))
        return batch

    def _shifted_cache(self, index: int, position: int) -> tuple[Tensor, Tensor]:
        """The keys and values of layer `index`, rotated and moved as if these rows ended at `position`."""
        keys, values, shift = self._keys[index], self._values[index], position - self._position
        if not shift:
            return keys, values
        slots = (_positions(self._layers[index].slots(position), position - 1) - shift) % values.shape[2]
        return self._rotation(shift).T.to(keys) @ keys[..., slots], values[:, :, slots]

    def _step(self, tokens: Tensor, only_caches: bool = False) -> Tensor:
        """Run one token of each row through the layers, and return the hidden states, of (rows, hidden size).

        With `only_caches` it stops once the last layer's key and value are stored.
        """
        rotation = self._rotation(self._position)
        count, size = len(tokens), len(rotation)  # rows, and head size
        state = self._embeddings.index_select(0, tokens)
        masks: dict[int, Tensor] = {}  # by window
        for index, layer in enumerate(self._layers):
            if index:
                queries, keys, values = map(self._normed(state).mm, layer.qkv)
            else:  # these projections depend on the token alone
                queries, keys, values = (table.index_select(0, tokens) for table in self._first_qkv)
            keys = self._normed(keys.view(-1, size)) @ (layer.key_gain * rotation).to(keys)
            keys, values = self._cached(index, keys.view(count, -1, size), values.view(count, -1, size))
            if only_caches and layer is self._layers[-1]:
                break
            slots = keys.shape[-1]
            if layer.window not in masks:
                masks[layer.window] = self._mask(slots, layer.window).to(keys)
            queries = self._normed(queries.view(-1, size)) @ (layer.query_gain * rotation).to(queries)
            scores = self._weighted_sums(keys.view(-1, slots), queries)
            scores.view(count, -1, slots).add_(masks[layer.window])
            state.addmm_(self._weighted_sums(values.view(-1, size), scores.softmax(-1)).view(count, -1), layer.output)
            normed = self._normed(state)
            state.addmm_(silu(normed.mm(layer.gate), inplace=True).mul_(normed.mm(layer.up)), layer.down)
        self._position += 1
        return state

    def _cached(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store one token's key and value, and return the layer's rings."""
        slots = self._layers[index].slots(self._position + 1)
        if more := slots - self._keys[index].shape[-1]:
            self._keys[index] = pad(self._keys[index], (0, more))
            self._values[index] = pad(self._values[index], (0, 0, 0, more))
        keys, values = self._keys[index], self._values[index]
        keys[..., self._position % slots], values[:, :, self._position % slots] = key, value
        return keys, values

    def _mask(self, slots: int, window: int) -> Tensor:
        """The additive attention mask, of (rows, 1, slots). It has one row if that serves for all."""
        earliest = self._starts.clamp(min=self._position - window + 1)
        is_shared = earliest.min() == earliest.max()
        return (_positions(slots, self._position) < earliest[: 1 if is_shared else None, None, None]) * _MASKED

    def _rotation(self, position: int) -> Tensor:
        """RoPE at one position, as a matrix of (head size, head size)."""
        angles = position * self._frequencies
        cos, sin = angles.cos().diag(), angles.sin().diag()
        return torch.cat([torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1)])

    def _normed(self, rows: Tensor) -> Tensor:
        """RMS normalisation without its gain and its factor of sqrt(size), which are folded into the weights."""
        length = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        return rows * length.square_().add_(self._epsilon * rows.shape[1]).rsqrt_()

    def _weighted_sums(self, vectors: Tensor, weights: Tensor) -> Tensor:
        """For each row of `weights`, the weighted sum of its own consecutive rows of `vectors`.

        This is `bmm`, which on a CPU would make a separate call for each row.
        """
        if len(self._range) < len(vectors):
            self._range = torch.arange(len(vectors), dtype=torch.int32)
        bags = self._range[: len(vectors)].view(weights.shape)
        return embedding_bag(bags, vectors, mode="sum", per_sample_weights=weights)


def _positions(slots: int, latest: int) -> Tensor:
    """The position of the token in each slot of a ring. It is negative for a slot that is still empty."""
    return latest - (latest - torch.arange(slots)) % slots


class _Layer:
    """The weights of one decoder layer, transposed and with the norms' gains folded in."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        attention, mlp, norm = layer.self_attn, layer.mlp, layer.post_attention_layernorm
        self.window: int = attention.sliding_window or sys.maxsize
        parts = attention.q_proj, attention.k_proj, attention.v_proj
        self.qkv = [_folded(layer.input_layernorm, part, dtype) for part in parts]
        self.query_gain = attention.q_norm.weight[:, None]  # attention's scaling cancels the factor of sqrt(size)
        self.key_gain = attention.k_norm.weight[:, None] * attention.head_dim**0.5
        self.gate, self.up = (_folded(norm, part, dtype) for part in (mlp.gate_proj, mlp.up_proj))
        self.output, self.down = (part.weight.T.contiguous().to(dtype) for part in (attention.o_proj, mlp.down_proj))

    def slots(self, tokens: int) -> int:
        """The size of the ring when so many tokens have been read."""
        size = -(-min(tokens, self.window) // _GROWTH) * _GROWTH
        return size if self.output.dtype == torch.bfloat16 else min(size, self.window)


def _folded(norm: Any, linear: Any, dtype: torch.dtype) -> Tensor:
    """The weight of `linear`, transposed, with the gain of the RMS norm before it multiplied in."""
    weight: Tensor = linear.weight * norm.weight * len(norm.weight) ** 0.5
    return weight.T.contiguous().to(dtype)
