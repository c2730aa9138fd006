"""Loading the models that a method starts from, and copying them for its stages."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from peft import set_peft_model_state_dict
from safetensors.torch import load_file
from transformers import PreTrainedModel, set_seed

from hf_selfprove import compat
from hf_selfprove.config.metadata import StudyMethod
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.configs import nested_config
from hf_selfprove.legibility.prompts import PromptedModel, tokenizer_with_prompts
from hf_selfprove.models import start
from hf_selfprove.models.build import build_model
from hf_selfprove.models.loading import is_adapter, load_model, vet


def check_model(model: start.Model | None, config: Any, peft_config: Any) -> None:
    """Refuses what it can before any weights are downloaded."""
    start.check_start(model, config, peft_config)
    if not nested_config(config, "warm_up") and model is None:
        raise SelfProveError("A new model knows nothing. Set `warm_up=`, or name a trained one with `model=`.")
    start.adapter_base(model, config, peft_config, start.existing_base(model, config.model_revision))


def load_prompted(
    method: StudyMethod, model: start.Model | None, config: Any, peft_config: Any, tokenizer: Any = None
) -> PromptedModel:
    tokenizer = tokenizer_with_prompts(start.start_tokenizer(model, config.model_revision, tokenizer), method)
    set_seed(getattr(nested_config(config, "warm_up") or config, "seed", 0))  # that of the model's first stage
    if model is None:
        loaded = build_model(config, tokenizer)
    else:
        loaded = start.load_start(model, config, config.device, peft_config)
    start.check_tokenizer(tokenizer, loaded)
    loaded.generation_config.pad_token_id = tokenizer.pad_token_id  # or each stage's trainer warns, and sets it
    return PromptedModel.of(loaded.to(config.device).eval(), tokenizer)


def copy_of(prompted: PromptedModel) -> PromptedModel:
    """Frozen weights are shared with the original, so the copy of an adapter takes little memory."""
    return replace(prompted, model=compat.copy_of(prompted.model, shares_frozen=True))


def load_weights(model: PreTrainedModel, folder: Path) -> None:
    """Replaces the weights of `model`, or of its adapter, by those that a stage has saved."""
    if is_adapter(folder):
        vet(folder)
        set_peft_model_state_dict(model, load_file(folder / "adapter_model.safetensors"))
    else:
        model.load_state_dict(load_model(folder, model.dtype).state_dict(), strict=False)
