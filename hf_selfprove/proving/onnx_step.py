"""A small Qwen3, which is what a prover trained from scratch is by default, run by ONNX Runtime on the CPU.

At this size the stock forward pass spends its time on overhead, and not on arithmetic. The graph is built in memory
from the model's own weights, and a test compares the logits of the two. Nothing here imports torch or transformers.
"""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from math import isqrt
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from safetensors.numpy import load_file

from hf_selfprove.proving.architectures import shortcut_length
from hf_selfprove.proving.onnx_graph import Graph, Runner
from hf_selfprove.settings import read_settings

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SMALL_MODEL = 20_000_000  # parameters
# Rows times the parameters of a layer. Below this, one core finishes a layer before a GPU's kernels are launched.
_GPU_WORK = 20_000_000
_GROWTH = 32  # slots by which a ring grows
_TABLE_TOKENS = 1024  # a larger vocabulary would not repay projecting all its tokens in advance
_THREAD_ROWS, _MAX_THREADS = 16, 16  # fewer rows would not repay waking a thread; more threads would queue for the GIL


class OnnxModel:
    """The forward pass for one token of each row. It copies the weights when it is first run."""

    def __init__(self, config: Any, weight: Callable[[str], np.ndarray], threads: int) -> None:
        self.config, self._weight, self.threads = config, weight, min(threads, _MAX_THREADS)
        is_sliding = [kind == "sliding_attention" for kind in config.layer_types]
        self.windows = [config.sliding_window if sliding else sys.maxsize for sliding in is_sliding]

    @classmethod
    def of(cls, model: "PreTrainedModel", rows: int = sys.maxsize) -> Self | None:
        """None unless `model` is a small, plain Qwen3 in fp32. One that is on a GPU also needs few enough `rows`."""
        import torch

        is_suitable = (
            type(model).__name__ == "Qwen3ForCausalLM"
            and model.dtype == torch.float32
            and model.device.type in ("cpu", "cuda")
            and not torch.is_autocast_enabled(model.device.type)
            and _is_plain(model.config)
            and shortcut_length(model) > 0
            and model.num_parameters() < SMALL_MODEL
            and all(type(part) is torch.nn.Linear for name, part in model.named_modules() if name.endswith("_proj"))
            and (type(model.model.embed_tokens), type(model.lm_head)) == (torch.nn.Embedding, torch.nn.Linear)
        )
        if not is_suitable:
            return None
        if model.device.type == "cuda" and rows * model.num_parameters() > _GPU_WORK * model.config.num_hidden_layers:
            return None
        return cls(model.config, lambda name: attrgetter(name)(model).numpy(force=True), torch.get_num_threads())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A built-in model, without torch. Any other folder must go through `load_model`, which vets it."""
        config = SimpleNamespace(**read_settings(folder / "config.json"))
        config.get_text_config = lambda: config
        threads = os.environ.get("OMP_NUM_THREADS", "")
        count = int(threads) if threads.isdecimal() else os.cpu_count()
        return cls(config, load_file(folder / "model.safetensors").__getitem__, count or 1)

    @cached_property
    def session(self) -> Any:
        """Advances `positions`, stores the keys and values of `tokens` there, and gives the `wanted` rows' `logits`."""
        config, size, layers = self.config, self.config.head_dim, range(len(self.windows))
        floats = [f"{kind} {index}" for kind in ("keys", "values", "slots") for index in layers]
        graph = Graph(dict.fromkeys(["tokens", "positions", "wanted"], np.int64) | dict.fromkeys(floats, np.float32))
        add, by_heads = graph.add, np.array([0, -1, 1, size])  # (rows, heads, 1, head size)

        def norm(values: str, name: str, scale: float = 1) -> str:
            gain = self._weight(f"{name}.weight") * scale
            return add("RMSNormalization", values, gain, epsilon=float(config.rms_norm_eps))

        def linear(values: str, name: str, *residual: str) -> str:
            return add("Gemm", values, self._weight(f"{name}.weight"), *residual, transB=1)

        def projected(states: str, layer: str) -> list[str]:
            normed, attention = norm(states, f"{layer}.input_layernorm"), f"{layer}.self_attn"
            query, key, value = (add("Reshape", linear(normed, f"{attention}.{x}_proj"), by_heads) for x in "qkv")
            return [norm(query, f"{attention}.q_norm", size**-0.5), norm(key, f"{attention}.k_norm"), value]

        advanced = add("Add", "positions", np.array(1), output="new positions")
        positions = add("Reshape", add("Cast", advanced, to=1), np.array([0, 1, 1]))  # as float32
        frequencies = config.rope_parameters["rope_theta"] ** -(np.arange(0, size, 2) / size)
        angles = add("Mul", positions, frequencies.astype(np.float32))
        cos, sin = add("Cos", angles), add("Sin", angles)
        # A slot past a row's position is still empty, and its score gets a huge negative number.
        masks = {}
        for window in dict.fromkeys(self.windows):
            slots = f"slots {self.windows.index(window)}"
            ahead = add("Relu", add("Sub", slots, add("Unsqueeze", positions, np.array([1]))))
            masks[window] = add("Mul", ahead, np.array(-1e30, np.float32))

        embeddings = graph.constant(self._weight("model.embed_tokens.weight"))
        states = add("Gather", embeddings, "tokens")
        for index, window in enumerate(self.windows):
            layer = f"model.layers.{index}"
            if index == 0 and config.vocab_size <= _TABLE_TOKENS:  # the runtime folds these into constant tables
                query, key, value = (add("Gather", table, "tokens") for table in projected(embeddings, layer))
            else:
                query, key, value = projected(states, layer)
            query, key = (add("RotaryEmbedding", each, cos, sin) for each in (query, key))
            keys, values = (
                add("TensorScatter", ring, new, advanced, axis=2, mode="circular", output=f"new {ring}")
                for ring, new in ((f"keys {index}", key), (f"values {index}", value))
            )
            scores = add("Add", add("com.microsoft.FusedMatMul", query, keys, transB=1), masks[window])
            attended = add("Flatten", add("MatMul", add("Softmax", scores), values))
            states = linear(attended, f"{layer}.self_attn.o_proj", states)
            normed = norm(states, f"{layer}.post_attention_layernorm")
            gate = add("com.microsoft.QuickGelu", linear(normed, f"{layer}.mlp.gate_proj"), alpha=1.0)  # SiLU
            states = linear(add("Mul", gate, linear(normed, f"{layer}.mlp.up_proj")), f"{layer}.mlp.down_proj", states)
        normed = norm(add("Gather", states, "wanted"), "model.norm")
        add("Gemm", normed, self._weight("lm_head.weight"), transB=1, output="logits")
        return graph.session()


def _is_plain(config: Any) -> bool:
    return (
        config.num_key_value_heads == config.num_attention_heads
        and (config.hidden_act, config.rope_parameters["rope_type"]) == ("silu", "default")
        and not config.attention_bias
    )


class OnnxBatch:
    """A `decoding.Batch` that keeps each layer's keys and values in ring buffers, which grow to the layer's window.

    Each row has a position of its own. Padding does not advance it, so the row's next token overwrites the padding.
    """

    can_join = takes_gaps = True
    refills = False  # a step's cost is proportional to its rows, and a new row would cost as much as the longest
    concatenate: Any = staticmethod(np.concatenate)

    def __init__(self, model: OnnxModel, count: int) -> None:
        self._model, self._pool, self.reach = model, ThreadPoolExecutor(model.threads), sum(model.windows)
        empty = np.zeros((count, model.config.num_attention_heads, 0, model.config.head_dim), np.float32)
        self._adopt(np.full(count, -1, np.int64), [empty] * 2 * len(model.windows))

    def _adopt(self, positions: np.ndarray, rings: list[np.ndarray]) -> None:
        """`rings` has the keys and the values of each layer in turn, each of (rows, heads, slots, head size)."""
        self._positions, self._rings, self._shares = positions, rings, list[_Share]()
        self._longest, self._room, self._logits = int(positions.max()) + 1, 0, np.empty(0, np.float32)

    @property
    def nbytes(self) -> int:
        return sum(ring.nbytes for ring in self._rings)

    @staticmethod
    def choose(logits: np.ndarray, temperature: float, draws: list[float]) -> list[int]:
        if not temperature:
            return logits.argmax(axis=1).tolist()
        weights = logits - logits.max(axis=1, keepdims=True)
        weights /= max(temperature, 1e-6)
        np.exp(weights.clip(min=-80, out=weights), out=weights)  # underflow is slow, and e^-80 is never drawn
        # A running sum is slow, so find a block of tokens first, and then the token in it.
        vocabulary = weights.shape[1]
        size = isqrt(vocabulary)
        blocks, rests = _inverse_cdf(np.add.reduceat(weights, range(0, vocabulary, size), axis=1), np.array(draws))
        tokens = blocks[:, None] * size + np.arange(size)
        within = np.take_along_axis(weights, tokens % vocabulary, axis=1) * (tokens < vocabulary)
        return (blocks * size + _inverse_cdf(within, rests)[0]).tolist()

    def feed(self, tokens: np.ndarray, pads: np.ndarray | None = None) -> np.ndarray:
        self._longest += tokens.shape[1]
        if self._longest > self._room:
            self._room = -(-self._longest // _GROWTH) * _GROWTH
            sizes = [min(window, self._room) for window in self._model.windows for _ in "kv"]
            if sizes != [ring.shape[2] for ring in self._rings]:
                self._rings, self._shares = list(map(_widened, self._rings, sizes)), []
        if not self._shares:
            self._bind()
        if len(self._shares) == 1:
            self._shares[0].feed(tokens, pads)
        else:
            list(self._pool.map(lambda share: share.feed(tokens, pads), self._shares))
        return self._logits

    def select(self, rows: np.ndarray) -> Self:
        batch = copy(self)
        batch._adopt(self._positions[rows], [ring[rows] for ring in self._rings])
        return batch

    def shrink(self, count: int, targets: np.ndarray, sources: np.ndarray) -> None:
        for array in self._positions, *self._rings:
            array[targets] = array[sources]
        self._adopt(self._positions[:count], [ring[:count] for ring in self._rings])

    def join(self, others: Sequence[Self]) -> Self:
        batches, batch, rings = [self, *others], copy(self), []
        for parts in zip(*(each._rings for each in batches), strict=True):
            slots = max(part.shape[2] for part in parts)
            rings.append(np.concatenate([_widened(part, slots) for part in parts]))
        batch._adopt(np.concatenate([each._positions for each in batches]), rings)
        return batch

    def _bind(self) -> None:
        """Divide the rows among the threads."""
        count, model = len(self._positions), self._model
        size = -(-count // max(1, min(model.threads, count // _THREAD_ROWS)))
        self._logits = np.empty((count, model.config.vocab_size), np.float32)
        parts = [slice(start, start + size) for start in range(0, count, size)]
        self._shares = [_Share(model.session, rows, self._positions, self._rings, self._logits) for rows in parts]


class _Share:
    """The rows of a batch that one thread runs. The runtime reads and writes the batch's arrays in place."""

    def __init__(
        self, session: Any, rows: slice, positions: np.ndarray, rings: list[np.ndarray], logits: np.ndarray
    ) -> None:
        self._rows, self._positions, self._logits = rows, positions[rows], logits[rows]
        self._runner, self._tokens = Runner(session), np.zeros_like(self._positions)
        self._runner.bind({"tokens": self._tokens, "positions": self._positions}, {"new positions": self._positions})
        for index, (keys, values) in enumerate(zip(rings[::2], rings[1::2], strict=True)):
            caches = {f"keys {index}": keys[rows], f"values {index}": values[rows]}
            slots = {f"slots {index}": np.arange(keys.shape[2], dtype=np.float32)}
            self._runner.bind(caches | slots, {f"new {name}": ring for name, ring in caches.items()})
        self._want_logits(len(self._tokens))

    def feed(self, tokens: np.ndarray, pads: np.ndarray | None) -> None:
        if earlier := tokens.shape[1] - 1:
            self._want_logits(0)  # with a large vocabulary, they would be most of the work
            for column in range(earlier):
                self._tokens[:] = tokens[self._rows, column]
                self._runner.run()
                if pads is not None:
                    self._positions -= column < pads[self._rows]
            self._want_logits(len(self._tokens))
        self._tokens[:] = tokens[self._rows, earlier]
        self._runner.run()

    def _want_logits(self, count: int) -> None:
        self._runner.bind({"wanted": np.arange(count, dtype=np.int64)}, {"logits": self._logits[:count]})


def _inverse_cdf(weights: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column in which each row's draw falls, and how far into that column, from 0 to 1."""
    cumulative, rows = weights.cumsum(axis=1, dtype=np.float64), np.arange(len(weights))
    targets = draws.clip(1e-12, 1) * cumulative[:, -1]  # at 0, a token of probability 0 could be chosen
    columns = (cumulative >= targets[:, None]).argmax(axis=1)
    return columns, 1 - (cumulative[rows, columns] - targets) / weights[rows, columns]


def _widened(ring: np.ndarray, slots: int) -> np.ndarray:
    """A ring that is smaller than its layer's window has not yet wrapped, so it can grow at its end."""
    rows, heads, filled, size = ring.shape
    return ring if slots <= filled else np.concatenate([ring, np.zeros((rows, heads, slots - filled, size), "f")], 2)
