"""Process-wide settings without which a small model's step on a CPU is mostly waste."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import trl.trainer.utils

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_CPU_ROW = 2048


@contextmanager
def tuned_process(vocabulary_size: int, device: torch.device) -> Iterator[None]:
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each large tensor goes back to the kernel when freed, and is faulted in again.
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 512 << 20)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 32 << 20)
    # TRL's loss spreads the logits over rows of 32,768 whatever the vocabulary, which defeats the caches.
    stock = trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE
    trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = min(_CPU_ROW if device.type == "cpu" else stock, vocabulary_size)
    # A confident model's gradients underflow to subnormal numbers, which many CPUs handle slowly.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = stock
