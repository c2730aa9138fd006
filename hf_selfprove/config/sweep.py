"""A sweep: one recipe over a grid of settings and seeds. docs/sweeps.md describes its file."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveInt

from hf_selfprove.config.loading import beside, load_recipe, parse, read_file
from hf_selfprove.config.recipe import Chain, Recipe, Section
from hf_selfprove.config.saved import MAX_SWEEP_RUNS, SweepFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.settings import validated

Settings = dict[str, Any]


class _File(Section):
    recipe: str
    set: Settings = Field(default_factory=dict)
    vary: dict[str, Any] = Field(default_factory=dict)
    seeds: Annotated[PositiveInt, Field(strict=True)] = 1


class Sweep(NamedTuple):
    grid: SweepFile
    recipes: dict[Path, Recipe | Chain]
    """By their folders inside the sweep's. Every setting gets its first seed before any gets a second."""


def load_sweep(source: str, vary: Sequence[str] = (), seeds: int | None = None, overrides: Sequence[str] = ()) -> Sweep:
    """`source` is a sweep's file or a plain recipe. An entry of `vary` reads `dotted.key=value,value`."""
    data = read_file(source)
    file = validated(_File, data) if "recipe" in data or "vary" in data else _File(recipe=source)
    given = file.vary | dict(map(_varied, vary))
    axes, seeds = {name: _axis(name, values) for name, values in given.items()}, seeds or file.seeds
    if (count := seeds * math.prod(map(len, axes.values()))) > MAX_SWEEP_RUNS:
        raise SelfProveError(f"The sweep has {count:,} runs, and the limit is {MAX_SWEEP_RUNS:,}. Vary less.")
    fixed = {text.partition("=")[0].strip() for text in overrides}
    varied = {key for axis in axes.values() for settings in axis.values() for key in settings}
    if any(key.endswith("trainer.seed") for key in fixed | varied | file.set.keys()):
        raise SelfProveError("A sweep sets trainer.seed itself. Give the number of seeds with --seeds.")
    for key in fixed & varied:
        raise SelfProveError(f"The sweep varies {key}, so --set cannot fix it. Give its values with --vary.")
    grid, recipes = SweepFile(axes={name: list(axis) for name, axis in axes.items()}, seeds=seeds), {}
    for seed in range(seeds):
        for labels in grid.settings():
            settings = file.set | {key: value for name in axes for key, value in axes[name][labels[name]].items()}
            recipe = beside(source, str(settings.pop("recipe", file.recipe)))
            texts = [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
            recipes[grid.folder(labels, seed)] = load_recipe(recipe, [*texts, *overrides, f"trainer.seed={seed}"])
    if any(stage.hub for each in recipes.values() for stage in getattr(each, "stages", [each])):
        raise SelfProveError("Every run of a sweep would push to the same repository. Leave out the hub section.")
    return Sweep(grid, recipes)


def _varied(text: str) -> tuple[str, Any]:
    key, equals, values = text.partition("=")
    if not equals:
        raise SelfProveError(f"Cannot read --vary {text}. Write KEY=VALUES, such as trainer.learning_rate=1e-3,3e-3.")
    return key.strip(), parse(f"[{values}]", f"--vary {text}")


def _axis(name: str, values: object) -> dict[str, Settings]:
    """The settings under each label. A list holds values of the key `name`; a mapping names groups of settings."""
    if isinstance(values, list) and values:
        labels = [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]
        return {label: {name: value} for label, value in zip(labels, values, strict=True)}
    if isinstance(values, dict) and values and all(isinstance(group, dict) for group in values.values()):
        return {str(label): {str(key): value for key, value in group.items()} for label, group in values.items()}
    raise SelfProveError(f"Cannot vary {name}. Give it a list of values, or a mapping from names to settings.")
