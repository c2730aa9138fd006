"""The record of how a model was trained, fit to be published."""

import dataclasses
import json
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

from hf_selfprove.config.recipe import ARGUMENT_KEYS, Section
from hf_selfprove.config.saved import Stage, TrainingFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_hub_id, is_path, locate_model
from hf_selfprove.proofs.system import ProofSystem, chosen_parameters

_PATH = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|.*\.py$")
_PATH_KEY = re.compile(r"(_dir|_path|_file|fsdp_config|accelerator_config|deepspeed)$")
_PRIVATE = re.compile(r"output_dir|push_to_hub|hub_.*|model_init_kwargs|vllm_server_.*")  # they may hold a token


def settings_of(recipe: Section) -> dict[str, Any]:
    return recipe.model_dump(mode="json", exclude_defaults=True, exclude={"hub"})


def described(verifier: ProofSystem, method: str, given: dict[str, Any], peft_config: Any) -> dict[str, Any]:
    """A trainer's arguments, as the recipe that would train the same."""
    system = {"name": verifier.name, "parameters": chosen_parameters(verifier)}
    settings: dict[str, Any] = {
        "system": {key: value for key, value in system.items() if value},
        "method": {"name": method},
    }
    keys = ARGUMENT_KEYS | {"model": "model.name_or_path", "train_dataset": "data.name_or_path"}
    for name, value in given.items():
        if value or value is False or name not in keys:
            section, _, key = keys.get(name, f"trainer.{name}").partition(".")
            settings.setdefault(section, {})[key] = value
    if peft_config is not None:
        stock = dataclasses.asdict(type(peft_config)())
        settings["lora"] = {key: value for key, value in dataclasses.asdict(peft_config).items() if value != stock[key]}
    return json.loads(
        json.dumps(settings, default=lambda value: sorted(value) if isinstance(value, set) else str(value))
    )


def training_record(settings: dict[str, Any], args: Any) -> TrainingFile:
    """The start model's record, with the recipe `settings` as one more stage."""
    model, data = settings.get("model", {}), settings.get("data", {})
    start, named = model.get("name_or_path"), [data.get(key, "") for key in ("name_or_path", "inputs")]
    record = TrainingFile()
    with suppress(SelfProveError):  # a model that was handed over need not be anywhere
        record = (start and TrainingFile.read(locate_model(start, model.get("revision"), weights=False))) or record
    facts = {"processes": args.world_size, "device": args.device.type, "precision": precision(args)}
    return TrainingFile(
        base_model=start if is_hub_id(start) else record.base_model,
        datasets=list(dict.fromkeys([*record.datasets, *(name.split(":")[0] for name in named if is_hub_id(name))])),
        stages=[*record.stages, Stage(recipe=_without_paths(settings), version=version("hf_selfprove"), **facts)],
    )


def precision(args: Any) -> str:
    return "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"


def _without_paths(data: Any, key: str = "") -> Any:
    """Of a path, only the last name is kept."""
    if isinstance(data, dict):
        return {name: _without_paths(value, name) for name, value in data.items() if not _PRIVATE.fullmatch(name)}
    if isinstance(data, list):
        return [_without_paths(value, key) for value in data]
    if isinstance(data, str) and (
        is_path(data) if key in ("name_or_path", "inputs") else _PATH.match(data) or _PATH_KEY.search(key)
    ):
        return f"./{PureWindowsPath(data).name}"  # this flavour knows both separators
    return data
