"""Loading a model: weights from safetensors only, and never any code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import resolve_revision

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.hub import locate_model
from hf_selfprove.models.vetting import CODE_KEYS, vet_ranks, vet_settings, vet_sizes
from hf_selfprove.settings import read_settings

# What the libraries raise on a file of the wrong shape.
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError, ImportError)


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    if not (folder / "tokenizer_config.json").is_file():
        raise SelfProveError(
            f"{folder} holds no model: it has no tokenizer_config.json. If its training was interrupted, run the "
            "same command again to finish it."
        )
    with _readable(folder):
        vet_settings(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.init_kwargs.pop("auto_map", None)  # or a prover trained from it would be refused
    return tokenizer


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def base_of(adapter: Path) -> tuple[str, str | None]:
    """The name and the revision of an adapter's base."""
    with _readable(adapter):
        config = read_settings(adapter / "adapter_config.json")
        return str(config["base_model_name_or_path"]), config.get("revision")


def load_config(folder: Path) -> PreTrainedConfig:
    source = _base_folder(folder, weights=False) if is_adapter(folder) else folder
    with _readable(source):
        vet_settings(source)
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    for key in CODE_KEYS:
        vars(config).pop(key, None)
    return config


def vet(folder: Path) -> None:
    """Refuse a folder that is not safe to load, or not whole. An adapter's base is not looked at."""
    with _readable(folder):
        vet_settings(folder)
        if is_adapter(folder):
            vet_ranks(folder)
        else:
            vet_sizes(folder, load_config(folder))


def load_model(folder: Path, dtype: torch.dtype | str, *, trainable: bool = False, **options: Any) -> PreTrainedModel:
    """A full model, or an adapter on its base. `options` go to `from_pretrained`."""
    vet(folder)
    with _readable(folder):
        if is_adapter(folder):
            from peft import PeftModel

            base = load_model(_base_folder(folder, weights=True), dtype, **options)
            base.name_or_path = base.config.name_or_path = base_of(folder)[0]
            return PeftModel.from_pretrained(base, folder, is_trainable=trainable)
        # None overrides the config's own choice, which could need a package or a kernel that is not installed.
        safely = {"use_safetensors": True, "trust_remote_code": False, "attn_implementation": None}
        return AutoModelForCausalLM.from_pretrained(folder, config=load_config(folder), dtype=dtype, **safely | options)


class VettedAutoModel:
    """Stands for `AutoModelForCausalLM` in `transformers.pipeline`, which loads the weights itself."""

    @staticmethod
    def from_pretrained(name: str, **options: Any) -> PreTrainedModel:
        access: dict[str, Any] = {key: options.get(key) for key in ("token", "cache_dir", "local_files_only")}
        # For an adapter, `pipeline` passes the commit of its base.
        options["revision"] = resolve_revision(name, options.get("revision"), **access)
        folder = locate_model(name, options["revision"], **access)
        vet(folder)
        if is_adapter(folder):
            vet(_base_folder(folder, weights=True))
        with _readable(folder):  # on any other error, `pipeline` would try again with no checks
            return AutoModelForCausalLM.from_pretrained(name, **options | {"use_safetensors": True})


def _base_folder(adapter: Path, weights: bool) -> Path:
    base = locate_model(*base_of(adapter), weights=weights)
    if is_adapter(base):
        raise SelfProveError(f"The base of the adapter in {adapter} is itself an adapter. Merge that one first.")
    return base


@contextmanager
def _readable(folder: Path) -> Iterator[None]:
    try:
        yield
    except (*_MALFORMED, SafetensorError, StrictDataclassError) as error:
        raise SelfProveError(
            f"Cannot load the model in {folder}: {first_line(error)}. Fetch or train it again."
        ) from None
