"""What a recipe starts from: found first without any weights, and then loaded."""

import dataclasses
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import BitsAndBytesConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.brought import dataset_record
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.models.build import SMALL, build_model
from hf_selfprove.models.hardware import has_fast_bf16, weight_dtype
from hf_selfprove.models.loading import base_of, is_adapter, load_config, load_model, load_tokenizer


class Start(NamedTuple):
    metadata: Metadata
    tokenizer: PreTrainedTokenizerBase
    hidden_size: int
    adapter_base: str | None
    """The model under the adapter, if one is trained."""


def resolve_start(recipe: Recipe, previous: Start | None = None) -> Start:
    """`previous` stands in for the output of an earlier stage that has not run yet."""
    record = dataset_record(recipe.data)
    dataset = record.format if record else None
    if previous:
        start = previous._replace(metadata=recipe.metadata(previous.metadata, dataset))
    elif recipe.model.name_or_path:
        folder = locate_model(recipe.model.name_or_path, recipe.model.revision, weights=False)
        tokenizer = load_tokenizer(folder)
        metadata = recipe.metadata(Metadata.read(tokenizer.init_kwargs), dataset)
        metadata.attach(tokenizer)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.padding_side = "left"
        base = base_of(folder)[0] if is_adapter(folder) else None
        start = Start(metadata, tokenizer, load_config(folder).get_text_config().hidden_size, base)
    else:
        metadata = recipe.metadata(None, dataset)
        width = (SMALL | recipe.model.config)["hidden_size"]
        if not isinstance(width, int):
            raise SelfProveError(f"model.config does not describe a model: hidden_size is {width!r}. Give an integer.")
        start = Start(metadata, metadata.new_tokenizer(), width, None)
    if recipe.lora is not None and start.adapter_base:
        raise SelfProveError("The start model is an adapter, whose training goes on as it is. Set lora to null.")
    if recipe.lora is not None and not recipe.model.name_or_path:
        raise SelfProveError("LoRA adapts a trained model. Name one with model.name_or_path.")
    if recipe.lora is not None:
        start = start._replace(adapter_base=recipe.model.name_or_path)
    if recipe.model.load_in_4bit and not start.adapter_base:
        raise SelfProveError("Weights in 4 bits cannot be trained themselves. Add a lora section.")
    return start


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
    section = recipe.model
    if not section.name_or_path:
        return build_model(section, start.metadata.codec(start.tokenizer), start.tokenizer)
    options: dict[str, Any] = {}
    if section.load_in_4bit:
        compute = torch.bfloat16 if has_fast_bf16(device) else torch.float16
        quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute)
        options = {"quantization_config": quantization, "device_map": {"": device}}
    folder = locate_model(section.name_or_path, section.revision)
    model = load_model(folder, weight_dtype(device) if start.adapter_base else torch.float32, trainable=True, **options)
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
