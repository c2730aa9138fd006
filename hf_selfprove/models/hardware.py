"""Device and precision, chosen from what the machine can do."""

import gc

import torch
from accelerate import PartialState

_WIDE = 256  # in a narrower model, matrix products are too small a part of a CPU step to repay the casts


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def processes(cpu: bool = False) -> PartialState:
    """This process's place in the launch. Without `cpu=True`, each rank on a CPU would think that it is alone."""
    return PartialState(cpu=cpu or default_device().type == "cpu")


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
    return has_fast_bf16(device) and (device.type != "cpu" or hidden_size >= _WIDE or compiled)


def weight_dtype(device: torch.device) -> torch.dtype | str:
    """For weights that are not trained: as saved where bf16 is fast, and otherwise fp32."""
    return "auto" if has_fast_bf16(device) else torch.float32
