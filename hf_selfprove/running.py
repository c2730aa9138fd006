"""`train`, which runs a recipe of any method."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_selfprove.config.loading import load_recipe
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.config.saved import EvaluationFile, TrainingFile
from hf_selfprove.config.study import StudyFile


def train(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
) -> dict[str, Any]:
    """Run a recipe, as `selfprove train` does. The same call resumes a run that was stopped.

    Args:
        recipe: A YAML file, the name of a shipped recipe such as `gcd/quickstart`, or a system's Python file.
        output: The run's folder. By default `runs/` and the recipe's name.
        overrides: Keys of the recipe with other values, as a mapping or as texts such as `trainer.max_steps=100`.

    Returns:
        What `--json` prints: the `output` folder, its `stages` with their steps and rows, the `results` of its last
        validation, and for a method without an exact verifier the `study`.

    >>> train("gcd/quickstart", "demo", {"trainer.max_steps": 2, "data.validation_samples": 2})["stages"][0]["steps"]
    2
    """
    source, folder = os.fspath(recipe), default_folder(os.fspath(recipe)) if output is None else Path(output)
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(value, default=os.fspath)}" for key, value in overrides.items()]
    loaded = load_recipe(source, overrides, needs_prover=False)
    from hf_selfprove.legibility.configs import with_shared_overrides  # these two import torch
    from hf_selfprove.training import run

    if isinstance(loaded, Recipe):
        loaded = replace(loaded, settings=with_shared_overrides(loaded.settings, overrides))
    run.train(loaded, folder)
    study = StudyFile.read(folder)
    return {
        "output": str(folder),
        "stages": [stage.model_dump(mode="json") for stage in (TrainingFile.read(folder) or TrainingFile()).stages],
        "results": [result.model_dump(mode="json") for result in EvaluationFile.results_in(folder)],
        "study": study and study.model_dump(mode="json"),
    }


def default_folder(recipe: str, suffix: str = "") -> Path:
    """A shipped recipe keeps its whole name, or gcd/best and sumcheck/best would share a folder."""
    return Path("runs", (Path(recipe).stem if Path(recipe).is_file() else recipe) + suffix)
