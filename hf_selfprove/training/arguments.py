"""A recipe's `trainer` section as a TRL config, with defaults that suit the machine and small models."""

import dataclasses
import logging
import os
import shutil
from pathlib import Path
from typing import Any, get_args

from accelerate import PartialState
from pydantic import TypeAdapter, ValidationError
from transformers import TrainingArguments

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.models.hardware import trains_in_bf16

logger = logging.getLogger(__name__)

_DEFAULTS: dict[str, Any] = {
    "activation_checkpointing": False,
    "ddp_find_unused_parameters": False,  # the search costs time, prints a warning, and misses PPO's value head
    "pad_to_multiple_of": None,
    "remove_unused_columns": False,
    "logging_nan_inf_filter": False,
    "logging_steps": 50,
    "eval_strategy": "steps",
    "eval_steps": 0.25,
    "save_steps": 500,
    "save_total_limit": 2,
    "report_to": [],
}
_REFUSED = {
    "output_dir": "Use --output.",
    "resume_from_checkpoint": "A run resumes by itself when its command is repeated.",
    "ignore_data_skip": "Resuming skips the data at no cost.",
    "save_only_model": "A checkpoint without its optimizer could not be resumed.",
    "load_best_model_at_end": "A run ends with its last step. Use method.stop_at, or export a checkpoint.",
    "remove_unused_columns": "Rows are made from their index, which has to stay.",
    **dict.fromkeys(
        ["push_to_hub", "hub_model_id", "hub_token", "hub_private_repo", "hub_revision", "hub_strategy"],
        "The trainer's own upload would publish a pickle. Set hub.repo_id, and keep the token in HF_TOKEN.",
    ),
    "packing": "Rows are tokenized already; use data.crop for even lengths.",
}


def check_keys(config_type: type[TrainingArguments], given: dict[str, Any]) -> None:
    """Catch a misspelt key, or text in place of a number, before it fails deep inside the trainer."""
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(config_type) if field.init}
    for key, value in given.items():
        if key not in types:
            raise unknown("key", f"trainer.{key}", [f"trainer.{name}" for name in types])
        if key in _REFUSED:
            raise SelfProveError(f"trainer.{key} cannot be set. {_REFUSED[key]}")
        if set(get_args(types[key]) or [types[key]]) <= {int, float, bool, type(None)}:
            try:
                TypeAdapter(types[key]).validate_python(value, strict=True)
            except ValidationError as error:
                raise SelfProveError(f"Bad value for 'trainer.{key}': {error.errors()[0]['msg']}.") from None


def build_arguments(
    config_type: type[TrainingArguments],
    recipe: Recipe,
    method_defaults: dict[str, Any],
    output: Path,
    state: PartialState,
    hidden_size: int,
) -> TrainingArguments:
    on_cpu = state.device.type == "cpu"
    compiled = bool(recipe.trainer.get("torch_compile"))
    if compiled and not shutil.which(os.environ.get("CXX", "g++")):
        logger.warning("No C++ compiler was found, so the model is not compiled.")
        compiled = False
    machine = {
        "use_cpu": on_cpu,
        "bf16": trains_in_bf16(state.device, hidden_size, compiled) and not recipe.trainer.get("fp16"),
        "dataloader_pin_memory": state.device.type == "cuda",
    }
    settings = _DEFAULTS | machine | method_defaults | recipe.trainer | {"torch_compile": compiled}
    if total := recipe.method.global_batch_size:
        settings |= _shares(total, settings, state.num_processes)
    try:
        args = config_type(output_dir=str(output), **settings)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise SelfProveError(f"The trainer section cannot be used: {error}") from None
    if args.n_gpu > 1:  # TRL refuses DataParallel
        logger.info("Using one of %d GPUs. `accelerate launch` would use them all.", args.n_gpu)
        args._n_gpu = 1
    if args.per_device_train_batch_size < 1 or args.gradient_accumulation_steps < 1:
        raise SelfProveError("The trainer's batch size and accumulation steps must be 1 or more.")
    if not 0 <= args.seed < 2**32:
        raise SelfProveError(f"trainer.seed must be from 0 to {2**32 - 1}.")
    if recipe.method.stop_at and args.eval_strategy == "no":
        raise SelfProveError("method.stop_at acts on validation, which trainer.eval_strategy turns off. Leave one out.")
    ends = recipe.data.samples or recipe.data.name_or_path or recipe.method.name == "expert-iteration"
    if args.max_steps < 1 and not (args.max_steps == -1 and ends):
        raise SelfProveError(
            "The data has no end, so the recipe must set trainer.max_steps (1 or more) or data.samples."
        )
    return args


def _shares(total: int, settings: dict[str, Any], processes: int) -> dict[str, int]:
    """The micro-batch, no larger than the recipe's, and the accumulation that make up `total` rows a step."""
    if "gradient_accumulation_steps" in settings:
        raise SelfProveError(
            "method.global_batch_size sets trainer.gradient_accumulation_steps. Leave one of them out."
        )
    if total % processes:
        raise SelfProveError(f"method.global_batch_size is {total}. Make it a multiple of the {processes} processes.")
    share, most = total // processes, settings.get("per_device_train_batch_size", 8)
    micro = next((size for size in range(min(share, most), 0, -1) if share % size == 0), 1)
    return {"per_device_train_batch_size": micro, "gradient_accumulation_steps": share // micro}
