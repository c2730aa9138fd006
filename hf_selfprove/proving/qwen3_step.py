"""The decoding step of a small Qwen3 with a narrow window, on a CPU.

The weights and the function are the model's own. At this size the stock step spends most of its time on temporaries
and on thousands of tiny matrix products, and not on arithmetic. A test holds the two to the same logits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, silu
from transformers import PreTrainedModel

_WIDEST = 256  # tokens in the window, which is held whole from the first step
_HIDDEN = torch.finfo(torch.float32).min


class NarrowBatch:
    """Rows that are decoded together. Each layer's keys and values lie in a ring, one slot a token."""

    @staticmethod
    def suits(model: PreTrainedModel) -> bool:
        config = model.config
        return (
            type(model).__name__ == "Qwen3ForCausalLM"
            and (model.device.type, model.dtype) == ("cpu", torch.float32)
            and not torch.is_autocast_enabled("cpu")
            and set(config.layer_types) == {"sliding_attention"}
            and config.sliding_window <= _WIDEST
            and config.num_key_value_heads == config.num_attention_heads
            and (config.hidden_act, config.rope_parameters["rope_type"]) == ("silu", "default")
            and not config.attention_bias
            and all(type(part) is torch.nn.Linear for name, part in model.named_modules() if name.endswith("_proj"))
            and (type(model.model.embed_tokens), type(model.lm_head)) == (torch.nn.Embedding, torch.nn.Linear)
        )

    def __init__(self, model: PreTrainedModel, pads: Tensor) -> None:
        config, body = model.config, model.model
        self._pads, self._padding, self._position = pads, int(pads.max()), 0
        self._epsilon, self._window = config.rms_norm_eps, config.sliding_window
        self._frequencies, self._embeddings = body.rotary_emb.inv_freq, body.embed_tokens.weight
        self._layers = [_Layer(layer, len(pads), config) for layer in body.layers]
        self._head = _folded(body.norm, model.lm_head)
        self._first = [self._normed(self._embeddings) @ weight for weight in self._layers[0].attending]
        self._mask = torch.full((len(pads), 1, self._window), _HIDDEN)
        self._range = torch.arange(
            len(pads) * config.num_attention_heads * max(self._window, config.head_dim), dtype=torch.int32
        )

    def feed(self, tokens: Tensor) -> Tensor:
        """The logits that follow each row's last token."""
        for column in tokens.unbind(1):
            state = self._step(column)
        return self._normed(state) @ self._head

    def keep(self, rows: Tensor) -> None:
        self._pads, self._mask = self._pads[rows], self._mask[rows]
        for layer in self._layers:
            layer.keys, layer.values = layer.keys.index_select(0, rows), layer.values.index_select(0, rows)

    def _step(self, tokens: Tensor) -> Tensor:
        count, slot = len(tokens), self._position % self._window
        if masked := self._position < self._padding + self._window:
            self._mask[:, 0, slot] = (self._pads > self._position) * _HIDDEN
        # Only differences of position matter, so padded rows can share one.
        angles = self._position * self._frequencies
        cos, sin = angles.cos().diag(), angles.sin().diag()
        rotation = torch.cat([torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1)])
        size = len(rotation)
        state = self._embeddings.index_select(0, tokens)
        for layer in self._layers:
            if layer is self._layers[0]:  # its projections depend on the token alone
                queries, keys, values = (table.index_select(0, tokens) for table in self._first)
            else:
                queries, keys, values = map(self._normed(state).mm, layer.attending)
            queries = self._normed(queries.view(-1, size)) @ (layer.query_gain * rotation)
            keys = self._normed(keys.view(-1, size)) @ (layer.key_gain * rotation)
            layer.keys[:, :, slot], layer.values[:, :, slot] = keys.view(count, -1), values.view(count, -1, size)
            scores = self._combine(layer.keys.view(-1, self._window), queries)
            if masked:
                scores.view(count, -1, self._window).add_(self._mask)
            attended = self._combine(layer.values.view(-1, size), scores.softmax(-1))
            state.addmm_(attended.view(count, -1), layer.output)
            normed = self._normed(state)
            state.addmm_(silu(normed.mm(layer.gate), inplace=True).mul_(normed.mm(layer.up)), layer.down)
        self._position += 1
        return state

    def _normed(self, rows: Tensor) -> Tensor:
        """RMS normalisation, less a constant factor that is folded into the weights with the gain."""
        length = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        return rows * length.square_().add_(self._epsilon * rows.shape[1]).rsqrt_()

    def _combine(self, vectors: Tensor, weights: Tensor) -> Tensor:
        """Each row of `weights` times its own run of `vectors`. A batched product pays for a call on each row."""
        bags = self._range[: len(vectors)].view(weights.shape)
        return embedding_bag(bags, vectors, mode="sum", per_sample_weights=weights)


class _Layer:
    def __init__(self, layer: Any, count: int, config: Any) -> None:
        attention, mlp, size = layer.self_attn, layer.mlp, config.head_dim
        self.attending = [
            _folded(layer.input_layernorm, part) for part in (attention.q_proj, attention.k_proj, attention.v_proj)
        ]
        self.query_gain = attention.q_norm.weight[:, None]  # attention's scaling cancels the constant factor
        self.key_gain = attention.k_norm.weight[:, None] * size**0.5
        self.gate, self.up = (_folded(layer.post_attention_layernorm, part) for part in (mlp.gate_proj, mlp.up_proj))
        self.output, self.down = (part.weight.T.contiguous() for part in (attention.o_proj, mlp.down_proj))
        self.keys = torch.zeros(count, config.num_attention_heads * size, config.sliding_window)
        self.values = torch.zeros(count, config.num_attention_heads, config.sliding_window, size)


def _folded(norm: Any, linear: Any) -> Tensor:
    weight: Tensor = linear.weight * norm.weight * len(norm.weight) ** 0.5
    return weight.T.contiguous()
