"""How many rows fit in memory, and what to say when none does."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from accelerate.utils.memory import should_reduce_batch_size
from transformers import PreTrainedModel

from hf_selfprove.errors import SelfProveError

_SHARE = 0.3  # of the free memory, for the cache; giving finished rows' places to others copies it for a moment
_COPIES_OF_LOGITS = 4


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":  # an Apple GPU shares the machine's memory
        return int(psutil.virtual_memory().available)
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def rows_that_fit(model: PreTrainedModel, tokens: int) -> int:
    """How many rows of this length can be decoded together, as if every layer kept the keys and values of all."""
    config = model.config.get_text_config()
    settings = vars(config)  # the config itself refuses to give a size that differs between layers
    heads, shared_heads = settings.get("num_attention_heads"), settings.get("num_key_value_heads")
    width = config.hidden_size
    if isinstance(heads, int) and isinstance(shared_heads, int):
        width = shared_heads * (settings.get("head_dim") or width // heads)
    cache = 2 * config.num_hidden_layers * width * tokens * model.dtype.itemsize
    return max(1, int(_SHARE * free_bytes(model.device) / (cache + _COPIES_OF_LOGITS * 4 * config.vocab_size)))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or should_reduce_batch_size(error)


@contextmanager
def naming_memory(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise SelfProveError(f"Memory ran out while {doing}. {advice}") from None
