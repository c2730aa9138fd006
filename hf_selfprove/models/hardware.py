"""Device and precision, chosen from what the machine can do."""

import ctypes
import gc
import logging
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from accelerate import PartialState

from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import uses

logger = logging.getLogger(__name__)

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
WIDE = 256  # in a narrower model, matrix products are too small a part of a CPU step to repay the casts


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def processes(settings: Mapping[str, Any] | None = None) -> PartialState:
    """This process's place in the launch. The first call joins the others, so it needs the trainer's `settings`."""
    chosen = launch_settings(settings or {})
    options: dict[str, Any] = {"cpu": chosen["use_cpu"], "backend": chosen["ddp_backend"]}
    if isinstance(seconds := (settings or {}).get("ddp_timeout"), int):
        options["timeout"] = timedelta(seconds=seconds)
    try:
        return PartialState(**options)
    except (ValueError, ImportError) as error:
        raise SelfProveError(f"The processes cannot be joined: {error}") from None


def launch_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """A rank on a CPU thinks that it is alone without a backend or `use_cpu`, which would turn DeepSpeed off."""
    use_cpu, backend = bool(given.get("use_cpu")) or default_device().type == "cpu", given.get("ddp_backend")
    if default_device().type == "cpu" and uses("deepspeed", given):
        return {"use_cpu": False, "ddp_backend": backend or "gloo"}
    return {"use_cpu": use_cpu, "ddp_backend": backend}


def leave_launch() -> None:
    """A thread of gloo's that outlives the interpreter now and then aborts the process, and so fails a finished run."""
    gc.collect()  # a trainer's wrapper would keep the group alive
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def has_fast_bf16(device: torch.device) -> bool:
    """A CPU without the instructions still runs bf16, but up to 80 times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def trains_in_bf16(device: torch.device, hidden_size: int, compiled: bool = False) -> bool:
    """Compiling fuses the casts into their neighbours, so it pays at any width."""
    return has_fast_bf16(device) and (device.type != "cpu" or hidden_size >= WIDE or compiled)


def weight_dtype(device: torch.device, config: Any) -> torch.dtype | str:
    """For weights that are not trained: as saved, unless that is slow on this device."""
    if device.type == "cpu":
        return "auto" if has_fast_bf16(device) else torch.float32
    # A T4 or a V100 only emulates bf16. Gemma has to bear with that, since its activations overflow in fp16.
    is_emulated = device.type == "cuda" and config.dtype == torch.bfloat16 and not has_fast_bf16(device)
    return torch.float16 if is_emulated and "gemma" not in config.model_type else "auto"


def warn_of_slow_weights(model: torch.nn.Module) -> None:
    """For a model of the caller's, which is not ours to cast."""
    weight = next(model.parameters())
    if weight.device.type == "cpu" and weight.dtype == torch.bfloat16 and not has_fast_bf16(weight.device):
        logger.warning("This CPU is many times slower in bf16. Load the model with dtype=torch.float32.")


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Has torch use its own attention kernels, where on an H100 it would choose cuDNN's.

    cuDNN plans its kernel anew for each shape, so at every token of decoding. It also gives NaN gradients at some
    lengths (pytorch/pytorch#196678).
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


@contextmanager
def tuned_process() -> Iterator[None]:
    """Settings of the whole process that speed up a small model on a CPU. Only the command line may make them."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each large tensor goes back to the kernel when freed, and is faulted in again.
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 512 << 20)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 32 << 20)
    # A confident model's gradients underflow to subnormal numbers, which many CPUs handle slowly.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
