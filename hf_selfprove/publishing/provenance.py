"""The record of how a model was trained, fit to be published."""

import re
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.config.saved import Stage, TrainingFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_hub_id, is_path, locate_model

PRIVATE = re.compile(
    r"(overwrite_)?output_dir|resume_from_checkpoint|push_to_hub|hub_.*|model_init_kwargs|vllm_server_.*"
)
"""Settings that no record holds: they say nothing of what is learned, and some may hold a token."""
_PATH = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|.*\.py$")
_PATH_KEY = re.compile(r"(_dir|_path|_file|fsdp_config|accelerator_config|deepspeed)$")


def history_of(recipe: Recipe) -> TrainingFile:
    """The record of the recipe's start model. Read it before training, which may replace that model."""
    with suppress(SelfProveError):  # a model that was handed over as an object need not be saved anywhere
        if recipe.model:
            folder = locate_model(recipe.model, recipe.settings.get("model_revision"), weights=False)
            return TrainingFile.read(folder) or TrainingFile()
    return TrainingFile()


def training_record(history: TrainingFile, recipe: Recipe, args: Any, steps: int, rows: int) -> TrainingFile:
    """`history`, with `recipe` as one more stage."""
    named = [name for name in (recipe.train_dataset, recipe.settings.get("inputs")) if name and is_hub_id(name)]
    stage = Stage(
        recipe=_without_paths(replace(recipe, hub=None).sections()),
        steps=steps,
        rows=rows,
        processes=args.world_size,
        device=args.device.type,
        precision=precision(args),
        version=version("hf_selfprove"),
    )
    return TrainingFile(
        base_model=recipe.model if is_hub_id(recipe.model) else history.base_model,
        datasets=list(dict.fromkeys([*history.datasets, *(name.split(":")[0] for name in named)])),
        stages=[*history.stages, stage],
    )


def precision(args: Any) -> str:
    return "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"


def _without_paths(data: Any, key: str = "") -> Any:
    """Of a path, only the last name is kept."""
    if isinstance(data, dict):
        return {name: _without_paths(value, name) for name, value in data.items() if not PRIVATE.fullmatch(name)}
    if isinstance(data, list):
        return [_without_paths(value, key) for value in data]
    if isinstance(data, str) and (
        is_path(data) if key in ("name_or_path", "inputs") else _PATH.match(data) or _PATH_KEY.search(key)
    ):
        return f"./{PureWindowsPath(data).name}"  # this flavour knows both separators
    return data
