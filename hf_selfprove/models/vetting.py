"""Checks of a model's folder, which anyone may have written. They run before any library reads it."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import PreTrainedConfig

from hf_selfprove import compat
from hf_selfprove.config.metadata import KEY
from hf_selfprove.errors import SelfProveError
from hf_selfprove.models.multimodal import auto_class
from hf_selfprove.settings import read_settings

CODE_KEYS = ("auto_map", "custom_pipelines")
_SETTINGS = ("config.json", "generation_config.json", "tokenizer_config.json", "adapter_config.json")
_REDIRECTS = ("configuration_files", "fast_tokenizer_files", "transformers_weights")
# A huge count of layers, experts or labels would exhaust memory before it could be compared with the weights.
_COUNT = re.compile(r"(n|num)_(\w+_)?(layers?|experts|labels)")
_MAX_COUNT = 4096
_EMBEDDING = re.compile(r"\.(embed_tokens|wte|embed_in|lm_head|embed_out)(\.token_adapter)?(\.base_layer)?\.weight$")
_MAX_BUFFERS = 1 << 30


def vet_settings(folder: Path) -> None:
    """Refuse settings that name code, lead to unchecked files, or would exhaust memory in being read."""
    files = {name: read_settings(folder / name) for name in _SETTINGS if (folder / name).is_file()}
    # Many stock LLMs carry a stale auto_map, which loading ignores. We never write one into a prover.
    is_prover = KEY in files.get("tokenizer_config.json", {})
    for name, settings in files.items():
        for key, value in _entries(settings):
            if fault := _fault(key, value, is_prover):
                raise SelfProveError(
                    f"The model in {folder} is refused: {key} in its {name} {fault}. Use another model, or remove "
                    "that key from a copy."
                )


def _fault(key: str, value: Any, is_prover: bool) -> str | None:
    if not value:
        return None
    if (key in CODE_KEYS and is_prover) or key == "megatron_config":
        return "names code to run, and a prover may supply none"
    if key.endswith("_implementation") and "/" in str(value):
        return "names a kernel on the Hub, which is code, and a prover may supply none"
    if key in _REDIRECTS:
        return "points to files that are not checked"
    if key == "layer_replication" or (_COUNT.fullmatch(key) and isinstance(value, int) and value > _MAX_COUNT):
        return "sets an absurd size"
    if key == "peft_type" and value != "LORA":
        return "is not LORA, the only kind of adapter that is supported"
    return None


def weight_files(folder: Path, stem: str) -> list[Path]:
    """The files that loading will open: all safetensors, and all in the folder."""
    index = folder / f"{stem}.safetensors.index.json"
    names = [f"{stem}.safetensors"]
    # PEFT reads no index, and would go on to a pickle.
    if stem == "model" and index.is_file() and not (folder / names[0]).is_file():
        names = sorted(set(read_settings(index)["weight_map"].values()))
    if not all(Path(name).name == name and name.endswith(".safetensors") for name in names):
        raise SelfProveError(f"{index} names weights that are pickled, or outside the folder. They are never opened.")
    if not all((folder / name).is_file() for name in names):
        raise SelfProveError(f"{folder} has no safetensors weights. Pickled ones are never opened: convert them first.")
    return [folder / name for name in names]


def stored_numbers(folder: Path, stem: str) -> int:
    """How many numbers the weight files hold, read from their headers."""
    return sum(math.prod(shape) for _, shape in _shapes(folder, stem))


def vet_sizes(folder: Path, config: PreTrainedConfig) -> None:
    """Refuse a config that describes more weights than the files hold. Loading would fill the rest with noise."""
    stored = stored_numbers(folder, "model")
    with compat.outside_zero(), torch.device("meta"):
        model = auto_class(config).from_config(config, trust_remote_code=False, attn_implementation=None)
    wanted, buffers = model.num_parameters(), sum(buffer.numel() for buffer in model.buffers())
    packing = 16 if getattr(config, "quantization_config", None) else 1  # the most weights in one stored number
    if wanted > packing * stored or buffers > _MAX_BUFFERS:
        raise SelfProveError(
            f"The model in {folder} is refused: the sizes in its config.json call for {wanted + buffers:,} numbers, "
            f"and its weights hold {stored:,}. Fetch it again, or use another model."
        )


def vet_ranks(adapter: Path) -> None:
    """Refuse an adapter whose config asks for a higher rank than its weights have."""
    config = read_settings(adapter / "adapter_config.json")
    wanted = max([config.get("r", 0), *(config.get("rank_pattern") or {}).values()])
    # One side of each matrix is the rank. That may be the longer side, so this is only an upper bound.
    stored = max((max(shape[:2]) for _, shape in _shapes(adapter, "adapter_model") if len(shape) > 1), default=0)
    if wanted > stored:
        raise SelfProveError(
            f"The adapter in {adapter} is refused: the sizes in its adapter_config.json call for rank {wanted:,}, and "
            f"its weights have rank {stored:,} at most. Fetch it again, or use another model."
        )


def embedding_rows(adapter: Path) -> int | None:
    """The size of the vocabulary, if the adapter holds whole embeddings or a whole head."""
    return next((shape[0] for name, shape in _shapes(adapter, "adapter_model") if _EMBEDDING.search(name)), None)


def _shapes(folder: Path, stem: str) -> Iterator[tuple[str, list[int]]]:
    for path in weight_files(folder, stem):
        with safe_open(path, "pt") as tensors:
            yield from [(name, tensors.get_slice(name).get_shape()) for name in tensors.keys()]  # noqa: SIM118


def _entries(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The keys and values at every depth, since a sub-model has a config of its own."""
    for key, value in settings.items():
        yield key, value
        if isinstance(value, dict):
            yield from _entries(value)
