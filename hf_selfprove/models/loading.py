"""Loading a model: weights from safetensors only, and never any code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError, safe_open
from transformers import (
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from hf_selfprove import compat
from hf_selfprove.config.metadata import KEY
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.models.hardware import default_device, weight_dtype
from hf_selfprove.models.memory import naming_memory
from hf_selfprove.models.multimodal import auto_class
from hf_selfprove.models.quantization import chosen_quantization, keep_layout
from hf_selfprove.models.vetting import CODE_KEYS, embedding_rows, vet_ranks, vet_settings, vet_sizes
from hf_selfprove.settings import read_settings

GENERATION_CONFIG = "generation_config.json"
_DEVICE_MAP = re.compile(r"auto|balanced|balanced_low_0|sequential|(cpu|cuda|mps|xpu|npu)(:\d+)?")
_PIPELINE_OPTIONS = ("code_revision", "_from_pipeline", "_commit_hash")
# What the libraries raise on a file of the wrong shape.
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError, ImportError)


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    if not (folder / "tokenizer_config.json").is_file():
        raise SelfProveError(
            f"{folder} holds no model: it has no tokenizer_config.json. If its training was interrupted, run the "
            "same command again to finish it."
        )
    with _explaining_errors(folder):
        vet_settings(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.init_kwargs.pop("auto_map", None)  # a prover that is trained from this model must name no code
    return tokenizer


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def base_of(adapter: Path) -> tuple[str, str | None]:
    """The name and the revision of an adapter's base."""
    with _explaining_errors(adapter):
        config = read_settings(adapter / "adapter_config.json")
        return str(config["base_model_name_or_path"]), config.get("revision")


def load_config(folder: Path) -> PreTrainedConfig:
    """The config of a model, or of an adapter's base, without the keys that name code."""
    source = _base_folder(folder, weights=False) if is_adapter(folder) else folder
    with _explaining_errors(source):
        vet_settings(source)
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    for key in CODE_KEYS:
        vars(config).pop(key, None)
    return config


def vet(folder: Path) -> None:
    """Refuse a folder that is not safe to load, or not whole. An adapter's base is not looked at."""
    with _explaining_errors(folder):
        vet_settings(folder)
        if is_adapter(folder):
            vet_ranks(folder)
        else:
            vet_sizes(folder, load_config(folder))


def placement(
    folder: Path,
    device: torch.device,
    dtype: torch.dtype | str | None = None,
    device_map: Any = None,
    load_in_4bit: bool | None = None,
) -> dict[str, Any]:
    """The arguments of `load_model` for weights that are not trained, with what is unset chosen for `device`."""
    config = load_config(folder)
    dtype = weight_dtype(device, config) if dtype is None else dtype
    if isinstance(dtype, str) and dtype != "auto":
        dtype = getattr(torch, dtype, dtype)
    if dtype != "auto" and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise SelfProveError(f"`dtype=` is {dtype!r}. Give auto, float32, bfloat16 or float16.")
    if isinstance(device_map, str) and not _DEVICE_MAP.fullmatch(device_map):
        raise SelfProveError(f"`device_map=` is {device_map!r}. Give auto, or a device such as cpu or cuda:0.")
    options = {"dtype": dtype} | ({} if device_map is None else {"device_map": device_map})
    # A base that was saved in 4 bits is loaded so without being asked.
    if (quantization := chosen_quantization(folder, load_in_4bit)) and not getattr(config, "quantization_config", None):
        compute_dtype = (config.dtype or torch.float32) if dtype == "auto" else dtype
        return {"quantization_config": quantization.config(compute_dtype), "device_map": {"": device}} | options
    return options


def load_frozen(folder: Path, device: torch.device, **choices: Any) -> PreTrainedModel:
    """A model to decode with. `choices` are those of `placement`."""
    options = placement(folder, device, **choices)
    # The weights go straight to an accelerator, so that the machine's own memory need not hold them.
    if device.type != "cpu":
        options.setdefault("device_map", {"": device})
    return load_model(folder, **options)


def load_model(
    folder: Path,
    dtype: torch.dtype | str,
    *,
    trainable: bool = False,
    shards: bool = False,
    dequantize: bool = False,
    **options: Any,
) -> PreTrainedModel:
    """A full model, or an adapter on its base, after vetting the files of both. `options` go to `from_pretrained`.

    `shards` lets ZeRO-3 split the weights as they are loaded, after which only its own engine can run them.
    `dequantize` turns quantised weights back into `dtype`, with their rounding.
    """
    vet(folder)
    advice = "Set `load_in_4bit=`, a `dtype=` of 16 bits or a `device_map=` of auto, or take a smaller model."
    with (
        _explaining_errors(folder),
        naming_memory(f"loading the model in {folder}", advice),
        nullcontext() if shards else compat.outside_zero(),
    ):
        if not is_adapter(folder):
            # None overrides the config's own choice, which could need a package or a kernel that is not installed.
            options = {"config": load_config(folder), "attn_implementation": None} | options
            safely = {"use_safetensors": True, "trust_remote_code": False}
            model = auto_class(options["config"]).from_pretrained(folder, dtype=dtype, **options | safely)
            keep_layout(model)
            return model.dequantize(dtype) if dequantize and getattr(model, "is_loaded_in_4bit", False) else model
        from peft import PeftModel

        source = _base_folder(folder, weights=True)
        base, name = load_model(source, dtype, shards=shards, dequantize=dequantize, **options), base_of(folder)[0]
        base.name_or_path = base.config.name_or_path = name
        if (rows := embedding_rows(folder)) and rows != base.get_input_embeddings().num_embeddings:
            base.resize_token_embeddings(rows, mean_resizing=False)  # the adapter came with added tokens
        if (folder / GENERATION_CONFIG).is_file():
            base.generation_config = GenerationConfig.from_pretrained(folder)
        model = PeftModel.from_pretrained(
            base, folder, is_trainable=trainable, autocast_adapter_dtype=not compat.is_zero3()
        )
        model.active_peft_config.revision = commit_of(name, source)
        if (folder / "tokenizer_config.json").is_file():
            model.own_tokenizer = load_tokenizer(folder)
        return model


def tokenizer_for(model: Any, given: Any) -> Any:
    """The tokenizer that holds the prover's metadata.

    An adapter, or a model trained in place, has the name of its base, so `given` may be the base's plain tokenizer.
    """
    return given if given is not None and KEY in given.init_kwargs else getattr(model, "own_tokenizer", given)


def has_weights_of(model: PreTrainedModel, folder: Path) -> bool:
    """Whether `folder` holds this model's weights. Only the first row of each tensor is compared, up to rounding."""
    weights = {name: weight for name, weight in model.state_dict(keep_vars=True).items() if weight.is_floating_point()}
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in sorted(weights.keys() & file.keys()):
                with compat.gathered(weight := weights[name]):
                    if _differs(weight, file.get_slice(name)):
                        return False
    return True


def _differs(weight: torch.Tensor, saved: Any) -> bool:
    if not weight.ndim or weight.is_meta or saved.get_shape() != list(weight.shape):
        return False
    rounded = (saved[:1].to(kind).to(weight) for kind in (weight.dtype, torch.bfloat16, torch.float16))
    return not any(map(weight[:1].equal, rounded))


def commit_of(name: str, folder: Path) -> str | None:
    """The commit of a model from the Hub, which is the name of its folder in the cache. None for a local model."""
    return folder.name if is_hub_id(name) else None


class VettedAutoModel:
    """Takes the place of `AutoModelForCausalLM` in `transformers.pipeline`, so that its loading gets our checks."""

    @staticmethod
    def from_pretrained(name: str, dtype: Any = "auto", **options: Any) -> PreTrainedModel:
        access: dict[str, Any] = {key: options.pop(key, None) for key in ("token", "cache_dir", "local_files_only")}
        # After any error but ours, `pipeline` would try again with no checks.
        with _explaining_errors(Path(name)):
            folder = locate_model(name, compat.own_revision(name, options.pop("revision", None), **access), **access)
            options = {key: value for key, value in options.items() if key not in _PIPELINE_OPTIONS}
            given = {"load_in_4bit": False} if "quantization_config" in options else {}
            chosen = placement(folder, default_device(), None if dtype == "auto" else dtype, **given)
            return load_model(folder, **chosen | options)


def _base_folder(adapter: Path, weights: bool) -> Path:
    base = locate_model(*base_of(adapter), weights=weights)
    if is_adapter(base):
        raise SelfProveError(f"The base of the adapter in {adapter} is itself an adapter. Merge that one first.")
    return base


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    """Turn what a library raises on a damaged folder into a `SelfProveError`."""
    try:
        yield
    except (*_MALFORMED, SafetensorError, StrictDataclassError) as error:
        raise SelfProveError(
            f"Cannot load the model in {folder}: {first_line(error)}. Fetch or train it again."
        ) from None
