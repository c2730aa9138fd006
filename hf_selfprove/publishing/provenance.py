"""The record of how a model was trained, fit to be published."""

import re
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

from hf_selfprove.config.recipe import Section
from hf_selfprove.config.saved import Stage, TrainingFile
from hf_selfprove.hub import is_hub_id, is_path, locate_model

_PATH = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|.*\.py$")
_PATH_KEY = re.compile(r"(_dir|_path|_file|fsdp_config|accelerator_config|deepspeed)$")


def training_record(recipe: Section, **facts: Any) -> TrainingFile:
    """The start model's record, with this recipe as one more stage. `facts` are the other fields of a `Stage`."""
    settings = recipe.model_dump(mode="json", exclude_defaults=True, exclude={"hub"})
    model, data = settings.get("model", {}), settings.get("data", {})
    start, named = model.get("name_or_path"), [data.get(key, "") for key in ("name_or_path", "inputs")]
    record = start and TrainingFile.read(locate_model(start, model.get("revision"), weights=False))
    record = record or TrainingFile()
    return TrainingFile(
        base_model=start if is_hub_id(start) else record.base_model,
        datasets=list(dict.fromkeys([*record.datasets, *filter(is_hub_id, named)])),
        stages=[*record.stages, Stage(recipe=_without_paths(settings), version=version("hf_selfprove"), **facts)],
    )


def _without_paths(data: Any, key: str = "") -> Any:
    """Of a path, only the last name is kept."""
    if isinstance(data, dict):
        return {name: _without_paths(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_without_paths(value, key) for value in data]
    if isinstance(data, str) and (
        is_path(data) if key in ("name_or_path", "inputs") else _PATH.match(data) or _PATH_KEY.search(key)
    ):
        return f"./{PureWindowsPath(data).name}"  # this flavour knows both separators
    return data
