"""From a recipe of either method to a trained model, its findings and its card."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_selfprove.config.loading import overridden, read_file
from hf_selfprove.config.recipe import ARGUMENT_KEYS
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import is_sharded
from hf_selfprove.legibility.checkability.game import Game
from hf_selfprove.legibility.checkability.verifier import VerifierTrainer
from hf_selfprove.legibility.markovian.run import Markovian
from hf_selfprove.legibility.recipe import CheckabilityRecipe, MarkovianRecipe
from hf_selfprove.legibility.study import StageTrainer, Study
from hf_selfprove.legibility.trainers import WarmUpTrainer
from hf_selfprove.models.hardware import processes
from hf_selfprove.publishing.cards import write_card
from hf_selfprove.publishing.export import check_merge
from hf_selfprove.publishing.provenance import settings_of, training_record
from hf_selfprove.settings import validated
from hf_selfprove.training.folder import RunFolder, writing
from hf_selfprove.training.recipes import naming_keys
from hf_selfprove.training.run import finish

# The sections that have a trainer of their own.
_TRAINERS: dict[str, type[StageTrainer]] = {
    "warm_up": WarmUpTrainer,
    "verifier": VerifierTrainer,
    "verifier.warm_up": WarmUpTrainer,
    "reader.warm_up": WarmUpTrainer,
}
_ONLY_OF_RL = {"trainer.loss_type"}  # SFT has a key of that name, with other values


def load_study(source: str, overrides: Sequence[str] = ()) -> CheckabilityRecipe | MarkovianRecipe:
    """An override of `trainer.KEY` reaches every trainer that has the key, unless that one is given its own."""
    data, passed_on = overridden(read_file(source), overrides), []
    for section, kind in _TRAINERS.items():
        keys = {
            f"trainer.{field.name}" for field in dataclasses.fields(kind.config_type) if field.name not in ARGUMENT_KEYS
        } - _ONLY_OF_RL
        if _has(data, section):
            passed_on += [f"{section}.{text.strip()}" for text in overrides if text.partition("=")[0].strip() in keys]
    data = overridden(data, [*passed_on, *(text for text in overrides if _is_within(text, data))])
    if data["method"]["name"] == "markovian":
        return validated(MarkovianRecipe, data)
    return validated(CheckabilityRecipe, data)


def _has(data: Any, section: str) -> bool:
    for name in section.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return isinstance(data, dict)


def _is_within(override: str, data: dict[str, Any]) -> bool:
    return any(override.strip().startswith(f"{section}.trainer.") and _has(data, section) for section in _TRAINERS)


@naming_keys()
def train(recipe: CheckabilityRecipe | MarkovianRecipe, output: Path) -> None:
    """Train into `output`, going on from wherever an earlier call has stopped."""
    state = processes(recipe.trainer)
    if is_sharded(recipe.trainer):
        raise SelfProveError(f"{recipe.method.name} keeps several whole models in each process. Use multi_gpu.yaml.")
    folder = RunFolder(output, recipe, reopening=("data.split", "method.rounds"))
    finish(folder, state, recipe.hub, partial(_train_stages, recipe))


def _train_stages(recipe: CheckabilityRecipe | MarkovianRecipe, folder: RunFolder, state: PartialState) -> None:
    study = Study(recipe, folder.path, state)
    method = Game(recipe, study) if isinstance(recipe, CheckabilityRecipe) else Markovian(recipe, study)
    if recipe.hub:
        check_merge(recipe.hub, study.weights(recipe).shape.adapter_base)
    record = training_record(settings_of(recipe), method.args)
    with writing(folder, state):
        study.save_findings()
        last = method.run()
        if state.is_main_process:
            folder.adopt(folder.path / last)
            log, stage = study.log_of(last), record.stages[-1]
            stage.steps, stage.rows = log.global_step, max(logs.get("rows", 0) for logs in log.log_history)
            record.write(folder.path)
            write_card(folder.path)
