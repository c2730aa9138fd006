"""The model that training starts from: inspected first without its weights, and then loaded.

In each function, `model` is a folder or a Hub id, the caller's own object, or None for a new model.
"""

import copy
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import torch
from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove import compat
from hf_selfprove.config.settings import ModelSettings
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.models.hardware import warn_of_slow_weights
from hf_selfprove.models.loading import (
    base_of,
    commit_of,
    has_weights_of,
    is_adapter,
    load_config,
    load_model,
    load_tokenizer,
    placement,
    tokenizer_for,
)
from hf_selfprove.models.multimodal import other_towers
from hf_selfprove.models.quantization import keep_layout

Model: TypeAlias = str | PreTrainedModel


def name_of(model: Model) -> str:
    return model if isinstance(model, str) else model.name_or_path


def start_tokenizer(model: Model | None, revision: str | None, given: Any = None) -> PreTrainedTokenizerBase | None:
    """The caller's, or else the one that is saved with the model. A new model has none yet."""
    if (tokenizer := tokenizer_for(model, given)) is not None or model is None:
        return tokenizer
    weights = () if isinstance(model, str) else model.named_parameters()
    if any("lora_B" in name and weight.any() for name, weight in weights):
        raise SelfProveError("A trained adapter does not name its tokenizer. Give that as `processing_class=`.")
    if not name_of(model):
        raise SelfProveError("The model was not loaded from anywhere, so give its tokenizer as `processing_class=`.")
    return load_tokenizer(locate_model(name_of(model), revision, weights=False))


def start_config(model: Model, revision: str | None) -> PretrainedConfig:
    config = load_config(locate_model(model, revision, weights=False)) if isinstance(model, str) else model.config
    return config.get_text_config()


def existing_base(model: Model | None, revision: str | None) -> str | None:
    """The name of the model under the start model, if that is an adapter."""
    if not isinstance(model, str):
        return model.name_or_path if model is not None and hasattr(model, "peft_config") else None
    folder = locate_model(model, revision, weights=False)
    return base_of(folder)[0] if is_adapter(folder) else None


def adapter_base(model: Model | None, settings: ModelSettings, peft_config: Any, existing: str | None) -> str | None:
    """The name of the model under the adapter that will be trained. None if all weights will be."""
    if peft_config is None:
        if settings.load_in_4bit and not existing:
            raise SelfProveError("Weights in 4 bits cannot be trained themselves. Add `peft_config=`.")
        return existing
    if existing:
        raise SelfProveError(
            "The start model is an adapter, whose training goes on as it is. Leave out `peft_config=`."
        )
    if model is None or not name_of(model):
        raise SelfProveError("LoRA adapts a trained model that can be loaded again. Name a saved one with `model=`.")
    return name_of(model)


def check_start(model: Model | None, args: Any, peft_config: Any = None) -> None:
    """Refuses what this machine cannot run, or could not load again. `args` is the config as the user wrote it."""
    is_cpu = args.device.type == "cpu"
    if args.use_cpu is False and is_cpu:
        raise SelfProveError("This training needs a GPU (`use_cpu=` is false), and none was found.")
    if getattr(args, "use_vllm", False) and is_cpu:
        raise SelfProveError("This training needs a GPU (`use_vllm=`), and none was found.")
    needs = {"use_vllm": "vllm", "load_in_4bit": "bitsandbytes"}
    for setting, package in needs.items():
        if getattr(args, setting, False) and not find_spec(package):
            raise SelfProveError(f"`{setting}=` needs the package {package}. Install it with `pip install {package}`.")
    if adapter := peft_config or getattr(model, "active_peft_config", None):
        if adapter.peft_type != "LORA":
            raise SelfProveError("Only a LoRA adapter can be loaded as a prover. Give `peft_config=` a LoraConfig.")
        if "niter" in str(adapter.init_lora_weights):
            raise SelfProveError(
                "Fast PiSSA cuts a random part out of the base, so the adapter would load onto another model. "
                "Set init_lora_weights to pissa."
            )


def load_start(
    model: Model, settings: ModelSettings, device: torch.device, peft_config: Any = None, shards: bool = False
) -> PreTrainedModel:
    """The model, ready to train, with a new adapter if there is a `peft_config`. `shards` is `load_model`'s."""
    name, revision = name_of(model), None
    if isinstance(model, str):
        folder = locate_model(name, settings.model_revision)
        is_frozen = peft_config is not None or is_adapter(folder)
        chosen = placement(folder, device, None if is_frozen else torch.float32, load_in_4bit=settings.load_in_4bit)
        chosen |= getattr(settings, "model_init_kwargs", None) or {}
        chosen.pop("revision", None)
        model, revision = load_model(folder, trainable=True, shards=shards, **chosen), commit_of(name, folder)
        name = name if revision else str(folder)
    else:
        warn_of_slow_weights(model)
        if peft_config is None and not any(weight.requires_grad for weight in model.parameters()):
            raise SelfProveError("No weight of the model is trainable. Load an adapter with is_trainable=True.")
        if adapter := getattr(model, "active_peft_config", None):
            adapter.revision = _base_commit(model.get_base_model(), adapter.revision or settings.model_revision)
        elif peft_config is not None:
            revision = _base_commit(model, settings.model_revision)
    keep_layout(model)
    model = model if peft_config is None else _with_adapter(model, peft_config, name, revision)
    for tower in other_towers(model):  # text gives them no gradient, and several processes would wait for one
        model.get_submodule(tower).requires_grad_(False)
    return model


def check_tokenizer(tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel) -> None:
    """A tokenizer may have special tokens that its model lacks and text does not need, as Gemma 3 1B has for images."""
    size, template = model.config.get_text_config().vocab_size, str(tokenizer.chat_template)
    for index in range(size, len(tokenizer)):
        token = tokenizer.added_tokens_decoder.get(index)
        is_spare = token and token.special and token.content not in template
        if not is_spare or index in (tokenizer.eos_token_id, tokenizer.pad_token_id):
            raise SelfProveError(
                "The tokenizer has more tokens than the model. Give the model's own as `processing_class=`."
            )


def _base_commit(base: PreTrainedModel, revision: str | None) -> str | None:
    """An adapter names its base, so what is saved under that name has to be the caller's object."""
    name = base.name_or_path
    if not (name and has_weights_of(base, folder := locate_model(name, revision))):
        raise SelfProveError(
            f"The model's weights are not those saved as {name!r}, so its adapter would load onto another model. "
            "Save it and give that folder as `model=`, or name the revision that you loaded with `model_revision=`."
        )
    return commit_of(name, folder)


def _with_adapter(model: PreTrainedModel, peft_config: Any, name: str, revision: str | None) -> PreTrainedModel:
    from peft import get_peft_model

    # PEFT records this as the adapter's base, which stock loaders must find from any directory.
    model.name_or_path = model.config.name_or_path = (
        name if is_hub_id(name) else str(Path(os.path.expanduser(name)).resolve())
    )
    config = copy.deepcopy(peft_config)
    config.task_type = config.task_type or "CAUSAL_LM"
    if (towers := other_towers(model)) and not config.exclude_modules:
        config.exclude_modules = f"({'|'.join(map(re.escape, towers))})(\\..*)?"
    try:
        adapted = get_peft_model(model, config, revision=revision, autocast_adapter_dtype=not compat.is_zero3())
    except (ValueError, TypeError) as error:
        raise SelfProveError(f"`peft_config=` does not fit this model: {error}") from None
    if hasattr(adapted.get_output_embeddings(), "lora_A"):
        raise SelfProveError(
            "TRL cannot train LoRA on lm_head. Put lm_head in `modules_to_save`, or use `trainable_token_indices`."
        )
    return adapted
