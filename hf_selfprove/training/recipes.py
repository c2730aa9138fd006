"""From a recipe to the arguments of its trainer. No trainer reads a recipe."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import ARGUMENT_KEYS, Recipe
from hf_selfprove.data.user_datasets import dataset_record
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.models.start import Start, StartModel
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source, get_system, saved_parameters, system_class
from hf_selfprove.training.configs import TranscriptConfig, VerifierPPOConfig

_REFUSED = {
    "output_dir": "Use `output=`.",
    "resume_from_checkpoint": "A run resumes by itself when its command is repeated.",
    "ignore_data_skip": "Resuming skips the data at no cost.",
    "save_only_model": "A checkpoint without its optimizer could not be resumed.",
    "load_best_model_at_end": "A run ends with its last step. Use method.stop_at, or export a checkpoint.",
    **dict.fromkeys(
        ["push_to_hub", "hub_model_id", "hub_token", "hub_private_repo", "hub_revision", "hub_strategy"],
        "Set hub.repo_id, and keep the token in HF_TOKEN.",
    ),
}
_OTHER_KEYS = {"model": "model.name_or_path", "train_dataset": "data.name_or_path", "peft_config": "lora"}


def check_keys(config_type: type, given: dict[str, Any]) -> None:
    """Catch a misspelt key, or text in place of a number, before it fails deep inside the trainer."""
    types: dict[str, Any] = {
        f.name: f.type for f in dataclasses.fields(config_type) if f.init and f.name not in ARGUMENT_KEYS
    }
    for key, value in given.items():
        if key in ARGUMENT_KEYS:
            raise SelfProveError(f"Unknown key 'trainer.{key}'. Did you mean {ARGUMENT_KEYS[key]!r}?")
        if key not in types:
            raise unknown("key", f"trainer.{key}", [f"trainer.{name}" for name in types])
        if key in _REFUSED:
            raise SelfProveError(f"trainer.{key} cannot be set. {_REFUSED[key]}")
        if set(get_args(types[key]) or [types[key]]) <= {int, float, bool, type(None)}:
            try:
                TypeAdapter(types[key]).validate_python(value, strict=True)
            except ValidationError as error:
                raise SelfProveError(f"Bad value for 'trainer.{key}': {error.errors()[0]['msg']}.") from None


def build_config(config_type: type, output: Path, trainer: dict[str, Any], **others: Any) -> Any:
    check_keys(config_type, trainer)
    # YAML reads a bare `no` as false.
    trainer = {key: "no" if value is False and key.endswith("_strategy") else value for key, value in trainer.items()}
    try:
        return config_type(str(output), **others | trainer)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise SelfProveError(f"The trainer section cannot be used: {error}") from None


def trainer_arguments(recipe: Recipe, config_type: type, output: Path, system: Source | None) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(config_type)}
    settings = {name: reduce(getattr, key.split("."), recipe) for name, key in ARGUMENT_KEYS.items() if name in names}
    return {
        "model": recipe.model.name_or_path,
        "args": build_config(config_type, output, recipe.trainer, **settings),
        "peft_config": lora_config(recipe.lora),
        "train_dataset": recipe.data.name_or_path,
        "system": system,
    }


def lora_config(section: dict[str, Any] | None) -> Any:
    from peft import LoraConfig

    if section is None:
        return None
    known = [field.name for field in dataclasses.fields(LoraConfig)]
    for key in section.keys() - known:
        raise unknown("key", f"lora.{key}", [f"lora.{name}" for name in known])
    try:
        return LoraConfig(**{"task_type": "CAUSAL_LM", "target_modules": "all-linear"} | section)
    except (ValueError, TypeError) as error:
        raise SelfProveError(f"The lora section cannot be used: {error}") from None


def system_of(recipe: Recipe, earlier: ProofSystem | None = None) -> Source | None:
    """What the recipe asks to be proved. `earlier` is what the stage before it has asked for."""
    name, parameters = recipe.system.name, recipe.system.parameters
    if earlier and (not name or system_class(name).name == earlier.name):
        return get_system(name or type(earlier), saved_parameters(earlier) | parameters)
    if not parameters:
        return name
    if not name:  # they are for the system of the start model, or of the dataset
        tokenizer, record = StartModel(recipe.model).tokenizer(), dataset_record(recipe.data)
        lender = (tokenizer is not None and Metadata.read(tokenizer.init_kwargs)) or (record and record.format)
        name = lender.system if lender else None
    return get_system(name, parameters) if name else None


def resolve_start(recipe: Recipe, system: Source | None = None) -> Start:
    """The format and the tokenizer that the recipe trains with. `system` is the recipe's own unless it is given."""
    model, writes_at_once = StartModel(recipe.model, lora_config(recipe.lora)), recipe.method.name != "sft"
    kind = {"writes_at_once": writes_at_once, "may_trace": bool(recipe.method.max_minutes)}
    return model.resolve(system or system_of(recipe), recipe.format, recipe.data, None, None, None, **kind)


@contextmanager
def naming_keys() -> Iterator[None]:
    """An error names a trainer's argument, which the author of a recipe knows by its key."""
    settings = {
        f.name: f"trainer.{f.name}" for kind in (TranscriptConfig, VerifierPPOConfig) for f in dataclasses.fields(kind)
    }
    keys = settings | ARGUMENT_KEYS | _OTHER_KEYS | {"system": "the key system"}
    try:
        yield
    except SelfProveError as error:
        message = re.sub(r"`(\w+)=`", lambda match: keys.get(match[1], match[0]), str(error))
        if message == str(error):
            raise
        raise type(error)(message) from error.__cause__
