"""What a recipe starts from: found first without any weights, and then loaded."""

import dataclasses
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, BitsAndBytesConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import ModelSection, Recipe
from hf_selfprove.data.brought import dataset_record
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.models.build import SMALL, build_model
from hf_selfprove.models.hardware import has_fast_bf16, weight_dtype
from hf_selfprove.models.loading import base_of, is_adapter, load_config, load_model, load_tokenizer


class Shape(NamedTuple):
    hidden_size: int
    positions: int
    adapter_base: str | None
    """The model under the adapter, if one is trained."""


class Start(NamedTuple):
    metadata: Metadata
    tokenizer: PreTrainedTokenizerBase
    shape: Shape


def resolve_start(recipe: Recipe, previous: Start | None = None) -> Start:
    """`previous` stands in for the output of an earlier stage that has not run yet."""
    record = dataset_record(recipe.data)
    dataset = record.format if record else None
    if previous:
        metadata, tokenizer = recipe.metadata(previous.metadata, dataset), previous.tokenizer
    elif recipe.model.name_or_path:
        tokenizer = start_tokenizer(recipe.model)
        metadata = recipe.metadata(Metadata.read(tokenizer.init_kwargs), dataset)
        metadata.attach(tokenizer)
    else:
        metadata = recipe.metadata(None, dataset)
        tokenizer = metadata.new_tokenizer()
    return Start(metadata, tokenizer, start_shape(recipe, previous and previous.shape))


def start_tokenizer(section: ModelSection) -> PreTrainedTokenizerBase:
    assert section.name_or_path
    tokenizer = load_tokenizer(locate_model(section.name_or_path, section.revision, weights=False))
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side = "left"
    return tokenizer


def start_shape(recipe: Recipe, previous: Shape | None = None) -> Shape:
    if previous:
        width, positions, base = previous
    elif recipe.model.name_or_path:
        folder = locate_model(recipe.model.name_or_path, recipe.model.revision, weights=False)
        config = load_config(folder).get_text_config()
        width, positions = config.hidden_size, getattr(config, "max_position_embeddings", 10**9)
        base = base_of(folder)[0] if is_adapter(folder) else None
    else:
        sizes, stock, base = SMALL | recipe.model.config, AutoConfig.for_model(recipe.model.architecture), None
        width = sizes["hidden_size"]
        positions = sizes.get("n_positions", sizes.get("max_position_embeddings", stock.max_position_embeddings))
        for size in width, positions:
            if not isinstance(size, int):
                raise SelfProveError(f"model.config does not describe a model: a size is {size!r}. Give an integer.")
    if recipe.lora is not None and base:
        raise SelfProveError("The start model is an adapter, whose training goes on as it is. Set lora to null.")
    if recipe.lora is not None and not recipe.model.name_or_path:
        raise SelfProveError("LoRA adapts a trained model. Name one with model.name_or_path.")
    if recipe.lora is not None:
        base = recipe.model.name_or_path
    if recipe.model.load_in_4bit and not base:
        raise SelfProveError("Weights in 4 bits cannot be trained themselves. Add a lora section.")
    return Shape(width, positions, base)


def check_machine(recipe: Recipe, device: torch.device) -> None:
    """Refuse what this machine cannot run, and a misspelt LoRA key, before anything is downloaded."""
    needs = {
        "trainer.use_cpu: false": (recipe.trainer.get("use_cpu") is False, None),
        "trainer.use_vllm": (recipe.trainer.get("use_vllm"), "vllm"),
        "model.load_in_4bit": (recipe.model.load_in_4bit, "bitsandbytes"),
    }
    for key, (wanted, package) in needs.items():
        if wanted and device.type == "cpu":
            raise SelfProveError(f"This recipe needs a GPU ({key}), and none was found. Those in gcd/ run on a CPU.")
        if wanted and package and not find_spec(package):
            raise SelfProveError(f"{key} needs the package {package}. Install it with `pip install {package}`.")
    if recipe.lora is not None:
        _lora_config(recipe)


def load_start(recipe: Recipe, start: Start, device: torch.device) -> PreTrainedModel:
    if not recipe.model.name_or_path:
        return build_model(recipe.model, start.tokenizer, start.metadata.build_annotation().window)
    return load_trainable(recipe, device)


def load_trainable(recipe: Recipe, device: torch.device) -> PreTrainedModel:
    """The model that the recipe names, with its adapter if it has one."""
    section = recipe.model
    assert section.name_or_path
    options: dict[str, Any] = {}
    if section.load_in_4bit:
        compute = torch.bfloat16 if has_fast_bf16(device) else torch.float16
        quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute)
        options = {"quantization_config": quantization, "device_map": {"": device}}
    folder = locate_model(section.name_or_path, section.revision)
    is_frozen = recipe.lora is not None or is_adapter(folder)
    model = load_model(folder, weight_dtype(device) if is_frozen else torch.float32, trainable=True, **options)
    return model if recipe.lora is None else _with_adapter(recipe, model, folder)


def _with_adapter(recipe: Recipe, model: PreTrainedModel, folder: Path) -> PreTrainedModel:
    from peft import get_peft_model

    name = recipe.model.name_or_path
    assert name
    # PEFT records this as the adapter's base, which stock loaders must find from any directory.
    model.name_or_path = model.config.name_or_path = name if is_hub_id(name) else str(folder.resolve())
    try:
        return get_peft_model(model, _lora_config(recipe), revision=recipe.model.revision)
    except (ValueError, TypeError) as error:
        raise SelfProveError(f"The lora section does not fit this model: {error}") from None


def _lora_config(recipe: Recipe) -> Any:
    from peft import LoraConfig

    settings = {"task_type": "CAUSAL_LM", "target_modules": "all-linear"} | (recipe.lora or {})
    known = [field.name for field in dataclasses.fields(LoraConfig)]
    for key in settings.keys() - known:
        raise unknown("key", f"lora.{key}", [f"lora.{name}" for name in known])
    try:
        return LoraConfig(**settings)
    except (ValueError, TypeError) as error:
        raise SelfProveError(f"The lora section cannot be used: {error}") from None
