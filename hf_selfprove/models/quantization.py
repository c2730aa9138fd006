"""Weights in 4 bits. An adapter makes up for its base's rounding, so its folder records how that was rounded."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import BitsAndBytesConfig

from hf_selfprove.config.saved import SavedFile, TrainingFile
from hf_selfprove.errors import SelfProveError


class Quantization(SavedFile):
    file = "quantization.json"

    kind: Literal["nf4", "fp4"] = "nf4"
    is_nested: bool = False
    """Whether the scales are quantised too."""

    def config(self, compute_dtype: torch.dtype) -> BitsAndBytesConfig:
        return BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type=self.kind,
            bnb_4bit_use_double_quant=self.is_nested,
            bnb_4bit_compute_dtype=compute_dtype,
        )


def keep_layout(model: Any) -> None:
    """On some CPUs bitsandbytes would repack a layer at its first use in decoding, after which it cannot be trained."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def widen_adapter(model: Any) -> None:
    """For a run that is not in bf16. TRL casts the adapter of any quantised model to bf16, which fp16 cannot scale."""
    if getattr(model, "is_quantized", False):
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()


def record_quantization(model: Any, adapter: Path) -> None:
    if getattr(model, "is_loaded_in_4bit", False):
        config = model.hf_quantizer.quantization_config
        Quantization(kind=config.bnb_4bit_quant_type, is_nested=config.bnb_4bit_use_double_quant).write(adapter)
    else:
        (adapter / Quantization.file).unlink(missing_ok=True)


def trained_on(folder: Path) -> Quantization | None:
    """How the base of an adapter was quantised in its training, if it was."""
    if not (folder / "adapter_config.json").is_file():
        return None
    if recorded := Quantization.read(folder):
        return recorded
    # Up to release 0.2.0, only the recipes tell.
    settings = [
        stage.setting("model", "load_in_4bit") for stage in (TrainingFile.read(folder) or TrainingFile()).stages
    ]
    return Quantization() if next((each for each in reversed(settings) if each is not None), False) else None


def chosen_quantization(folder: Path, load_in_4bit: bool | None) -> Quantization | None:
    """Unless `load_in_4bit` is set, that of the adapter's training."""
    if load_in_4bit is False or not (quantization := trained_on(folder) or (load_in_4bit and Quantization())):
        return None
    if not find_spec("bitsandbytes"):
        cause = "`load_in_4bit=` needs" if load_in_4bit else "This adapter was trained on a base in 4 bits, which needs"
        raise SelfProveError(f"{cause} the package bitsandbytes. Install it with `pip install bitsandbytes`.")
    return quantization
