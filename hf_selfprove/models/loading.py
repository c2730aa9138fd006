"""Finding and loading a model: weights from safetensors only, and never any code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, StrictDataclassError
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from hf_selfprove.errors import SelfProveError, unknown

PRETRAINED = Path(__file__).parents[1] / "pretrained"
_BUILTIN = "builtin:"


def locate(name: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """The local folder of a built-in model, a path or a Hub id. Without `weights`, only small files are fetched."""
    if name.startswith(_BUILTIN):
        builtins = {_BUILTIN + config.parent.name: config.parent for config in PRETRAINED.glob("*/config.json")}
        if name not in builtins:
            raise unknown("model", name, builtins)
        return builtins[name]
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    missing = f"There is no model folder {name!r}"
    advice = "Give a folder that `selfprove train` wrote, a Hub id, or builtin:gcd."
    if path.exists() or path.is_absolute() or name.startswith("."):
        raise SelfProveError(f"{missing}. {advice}")
    patterns = ["*.json", "*.jinja", "*.txt", "*.model", *(["*.safetensors"] if weights else [])]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except HFValidationError:
        raise SelfProveError(f"{missing}. {advice}") from None
    except OSError as error:
        raise SelfProveError(f"{missing}, and the Hub gave none ({_first_line(error)}). {advice}") from None


def portable_name(name: str, folder: Path) -> str:
    """How stock loaders can find the model again from anywhere: its Hub id, or else its absolute path."""
    return str(folder.resolve()) if name.startswith(_BUILTIN) or Path(name).expanduser().is_dir() else name


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    if not (folder / "tokenizer_config.json").is_file():
        raise SelfProveError(
            f"{folder} holds no model: it has no tokenizer_config.json. If its training was interrupted, run the "
            "same command again to finish it."
        )
    with _readable(folder):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def load_config(folder: Path) -> PreTrainedConfig:
    with _readable(folder):
        source = _base(folder, weights=False)[1] if is_adapter(folder) else folder
        return AutoConfig.from_pretrained(source, trust_remote_code=False)


def load_model(folder: Path, dtype: torch.dtype | str, *, trainable: bool = False, **options: Any) -> PreTrainedModel:
    """A full model, or an adapter on its base. `options` go to `from_pretrained`."""
    if not any(folder.glob("adapter_model.safetensors" if is_adapter(folder) else "model*.safetensors")):
        raise SelfProveError(f"{folder} has no safetensors weights. Pickled ones are never opened: convert them first.")
    with _readable(folder):
        if is_adapter(folder):
            from peft import PeftModel

            name, base_folder = _base(folder, weights=True)
            base = load_model(base_folder, dtype, **options)
            base.name_or_path = base.config.name_or_path = name
            return PeftModel.from_pretrained(base, folder, is_trainable=trainable)
        # None overrides the config's own attn_implementation, which could name kernel code on the Hub.
        return AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, attn_implementation=None, **options
        )


def _base(adapter: Path, weights: bool) -> tuple[str, Path]:
    config = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
    base = locate(config["base_model_name_or_path"], config.get("revision"), weights=weights)
    if is_adapter(base):
        raise SelfProveError(f"The base of the adapter in {adapter} is itself an adapter. Merge that one first.")
    return config["base_model_name_or_path"], base


@contextmanager
def _readable(folder: Path) -> Iterator[None]:
    try:
        yield
    except SelfProveError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError, StrictDataclassError) as error:
        raise SelfProveError(
            f"Cannot load the model in {folder}: {_first_line(error)}. Fetch or train it again."
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
