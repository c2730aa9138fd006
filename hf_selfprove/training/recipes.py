"""From a recipe to the arguments of its trainer."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import METHODS, Recipe
from hf_selfprove.config.settings import default_settings
from hf_selfprove.data.user_datasets import dataset_record
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.models.start import start_tokenizer
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source, get_system, saved_parameters, system_class
from hf_selfprove.training.configs import TranscriptConfig, VerifierPPOConfig
from hf_selfprove.training.task import resolve_format

_REFUSED = {
    "output_dir": "Use `output=`.",
    "overwrite_output_dir": "Remove the folder, or choose another with `output=`.",
    "resume_from_checkpoint": "A run resumes by itself when its command is repeated.",
    "ignore_data_skip": "Resuming skips the data at no cost.",
    "save_only_model": "A checkpoint without its optimizer could not be resumed.",
    "load_best_model_at_end": "A run ends with its last step. Use method.stop_at, or export a checkpoint.",
    **dict.fromkeys(
        ["push_to_hub", "hub_model_id", "hub_token", "hub_private_repo", "hub_revision", "hub_strategy"],
        "Set hub.repo_id, and keep the token in HF_TOKEN.",
    ),
}


def build_config(config_type: type, recipe: Recipe, output: Path) -> Any:
    """A setting that the method has but this config lacks is left out: see `unused_keys`."""
    unused = default_settings(METHODS[recipe.method].settings).keys() - inspect.signature(config_type).parameters.keys()
    settings = {name: value for name, value in recipe.settings.items() if name not in unused}
    return checked_config(config_type, settings, "trainer.", output_dir=str(output))


def checked_config(config_type: type, settings: dict[str, Any], prefix: str = "", **others: Any) -> Any:
    """A config from a dict whose keys and values may be mistyped. An error names one of TRL's keys after `prefix`."""
    own, parameters = default_settings(config_type), inspect.signature(config_type).parameters
    types = {name: each.annotation for name, each in parameters.items() if not (prefix and name in own)}
    for name, value in settings.items():
        if name not in own:
            _check_trainer_key(name, value, types, prefix)
        others[name] = "no" if value is False and name.endswith("_strategy") else value  # YAML reads no as false
    try:
        return config_type(**others)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise SelfProveError(f"The trainer section cannot be used: {error}") from None


def _check_trainer_key(name: str, value: Any, types: dict[str, Any], prefix: str) -> None:
    """Catches a misspelt key, or text in place of a number, before it fails deep inside the trainer."""
    if name not in types:
        raise unknown("key", f"{prefix}{name}", [prefix + each for each in types])
    if name in _REFUSED:
        raise SelfProveError(f"{prefix}{name} cannot be set. {_REFUSED[name]}")
    if set(get_args(types[name]) or [types[name]]) <= {int, float, bool, type(None)}:
        try:
            TypeAdapter(types[name]).validate_python(value, strict=True)
        except ValidationError as error:
            raise SelfProveError(f"Bad value for '{prefix}{name}': {error.errors()[0]['msg']}.") from None


def unused_keys(recipe: Recipe) -> list[str]:
    """They are no error, since --set may give a recipe another start model or another method."""
    unused: dict[str, str] = {}
    if recipe.model:
        unused |= dict.fromkeys(["architecture", "model_config", "embedding_std", "attention_gain"], "a new model")
    if recipe.method in ("rlvf", "grpo", "ppo"):
        unused |= dict.fromkeys(["crop", "factored"], "transcripts")
    return [f"{recipe.key_of(name)}, which is for {use}" for name, use in unused.items() if name in recipe.settings]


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
    """What the recipe asks to be proved. `earlier` is the system of the stage before it."""
    name, parameters = recipe.system, recipe.parameters or {}
    if earlier and (not name or system_class(name).name == earlier.name):
        return get_system(name or type(earlier), saved_parameters(earlier) | parameters)
    if not parameters:
        return name
    if not name:  # they are for the system of the start model, or of the dataset
        settings = recipe.own_settings()
        tokenizer = start_tokenizer(recipe.model, settings.model_revision)
        record = dataset_record(recipe.train_dataset, settings.dataset_revision)
        saved = (tokenizer is not None and Metadata.read(tokenizer.init_kwargs)) or (record and record.format)
        name = saved.system if saved else None
    return get_system(name, parameters) if name else None


def format_of(recipe: Recipe, system: Source | None = None, is_sampled: bool = False) -> tuple[Metadata, Codec]:
    """The format that the recipe trains in, for work that needs no trainer. `system` is by default the recipe's."""
    settings = recipe.own_settings()
    tokenizer = start_tokenizer(recipe.model, settings.model_revision)
    system = system or system_of(recipe)
    return resolve_format(recipe.method, system, settings, tokenizer, recipe.train_dataset, is_sampled)


@contextmanager
def naming_keys() -> Iterator[None]:
    """An error names a trainer's argument, such as `bound=`, which the author of a recipe knows as data.bound."""
    keys = {name: key for method in METHODS.values() for key, name in method.keys.items()}
    keys |= {"system": "the key system", "peft_config": "lora"}
    for name in [*inspect.signature(TranscriptConfig).parameters, *inspect.signature(VerifierPPOConfig).parameters]:
        keys[name] = Recipe().key_of(name)
    try:
        yield
    except SelfProveError as error:
        message = re.sub(r"`(\w+)=`", lambda match: keys.get(match[1], match[0]), str(error))
        if message == str(error):
            raise
        raise type(error)(message) from error.__cause__
