"""A sweep: one recipe over a grid of settings and seeds. docs/reference/recipes.md describes its file."""

import json
import math
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveInt

from hf_selfprove.config.loading import beside, load_recipe, parse, read_file
from hf_selfprove.config.recipe import Chain, Recipe, stages_of
from hf_selfprove.config.saved import MAX_SWEEP_RUNS, SweepFile
from hf_selfprove.config.settings import Section
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.settings import validated

Settings = dict[str, Any]
Axis = dict[str, Settings]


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
    axes, seeds = _axes(file, vary), seeds or file.seeds
    if (count := seeds * math.prod(map(len, axes.values()))) > MAX_SWEEP_RUNS:
        raise SelfProveError(f"The sweep has {count:,} runs, and the limit is {MAX_SWEEP_RUNS:,}. Vary less.")
    _refuse_clashes(axes, {text.partition("=")[0].strip() for text in overrides}, file.set)
    grid, recipes = SweepFile(axes={name: list(axis) for name, axis in axes.items()}, seeds=seeds), {}
    for seed in range(seeds):
        for labels in grid.settings():
            settings = file.set | {key: value for name in axes for key, value in axes[name][labels[name]].items()}
            recipe = beside(source, str(settings.pop("recipe", file.recipe)))
            texts = [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
            recipes[grid.folder(labels, seed)] = load_recipe(recipe, [*texts, *overrides, f"trainer.seed={seed}"])
    if any(stage.hub for each in recipes.values() for stage in stages_of(each)):
        raise SelfProveError("Every run of a sweep would push to the same repository. Leave out the hub section.")
    return Sweep(grid, recipes)


def _axes(file: _File, vary: Sequence[str]) -> dict[str, Axis]:
    axes, given = {name: _axis(name, values) for name, values in file.vary.items()}, set()
    for name, values in map(_varied, vary):
        if name in given:
            raise SelfProveError(f"`vary=` names {name} twice. Give all its values at once, with commas between.")
        given.add(name)
        axis = _axis(name, values)
        if isinstance(file.vary.get(name), dict):  # the values pick among the file's groups
            for label in axis.keys() - axes[name].keys():
                raise unknown(f"group of {name}", label, axes[name])
            axis = {label: axes[name][label] for label in axis}
        axes[name] = axis
    return axes


def _refuse_clashes(axes: dict[str, Axis], fixed: set[str], defaults: Settings) -> None:
    """A setting that overwrote another would leave runs that are not what their labels say."""
    setters = {name: {key for settings in axis.values() for key in settings} for name, axis in axes.items()}
    if any(key.endswith("trainer.seed") for key in fixed.union(defaults, *setters.values())):
        raise SelfProveError("A sweep sets trainer.seed itself. Give the number of seeds with `seeds=`.")
    for (name, keys), (other, others) in combinations([*setters.items(), (None, fixed)], 2):
        for key, rival in product(sorted(keys), sorted(others)):
            if f"{key}.".startswith(f"{rival}.") or rival.startswith(f"{key}."):
                if other is not None:
                    raise SelfProveError(f"Both {name} and {other} would vary {key}. Leave one out.")
                clash = f"cannot fix it by {rival}. Set other keys, one by one."
                varies = f"The sweep varies {key}, so"
                raise SelfProveError(f"{varies} `overrides=` {clash}", f"{varies} --set {clash}")


def _varied(text: str) -> tuple[str, Any]:
    key, equals, values = text.partition("=")
    if not equals:
        raise SelfProveError(f"Cannot read `vary=` {text}. Write KEY=VALUES, such as data.bound=99,999.")
    return key.strip(), parse(f"[{values}]", f"`vary=` {text}")


def _axis(name: str, values: object) -> Axis:
    """The settings under each label. A list holds values of the key `name`; a mapping names groups of settings."""
    if isinstance(values, list) and values:
        labels = [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]
        return {label: {name: value} for label, value in zip(labels, values, strict=True)}
    if isinstance(values, dict) and values and all(isinstance(group, dict) for group in values.values()):
        return {str(label): {str(key): value for key, value in group.items()} for label, group in values.items()}
    raise SelfProveError(f"Cannot vary {name}. Give it a list of values, or a mapping from names to settings.")
