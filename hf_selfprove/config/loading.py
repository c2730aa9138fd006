"""Finding a recipe's file, reading it, and applying overrides."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from hf_selfprove.config.recipe import MINUTES, Chain, Recipe
from hf_selfprove.config.settings import Section
from hf_selfprove.errors import SelfProveError, first_line, unknown
from hf_selfprove.resources import shipped
from hf_selfprove.settings import validated
from hf_selfprove.systems.plugins import is_file_name

RECIPES = shipped("recipes")


class _Stage(Section):
    recipe: str
    set: dict[str, Any] = Field(default_factory=dict)


class _ChainFile(Section):
    stages: list[_Stage] = Field(min_length=1)


class _Loader(yaml.SafeLoader):
    """As in YAML 1.2, 1e-3 is a number, 010 is ten and a date is text. A key that is given twice is refused."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if node.value.lstrip("+-").isdecimal() else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), None)


def recipe_names() -> list[str]:
    paths = (path.relative_to(RECIPES) for path in RECIPES.rglob("*.yaml"))
    return sorted(path.with_suffix("").as_posix() for path in paths if path.parts[0] != "accelerate")


def load_recipe(source: str, overrides: Sequence[str] = (), needs_prover: bool = True) -> Recipe | Chain:
    """`source` is a YAML file, a shipped recipe's name or a system's file. An override reads `dotted.key=value`.

    With `needs_prover`, the methods without an exact verifier are refused.
    """
    data = read_file(source)
    if "recipe" in data:
        raise SelfProveError(f"{source} is a sweep over a recipe. Run it with `selfprove sweep`.")
    if "stages" not in data:
        recipe = _recipe(data, overrides, needs_prover)
        is_planned = is_file_name(source) and recipe.method == "sft"
        return _recipe(read_file(source), [f"method.max_minutes={MINUTES}", *overrides]) if is_planned else recipe
    stages = []
    chain = validated(_ChainFile, data).stages
    prefixes = tuple(f"stages.{number}." for number in range(1, len(chain) + 1))
    for prefix, stage in zip(prefixes, chain, strict=True):
        data = read_file(beside(source, stage.recipe))
        if "stages" in data:
            raise SelfProveError(f"The stage {stage.recipe} has stages of its own. List them in {source} directly.")
        for key, value in stage.set.items():
            _assign(data, key, value)
        own = [text.removeprefix(prefix) for text in overrides if text.startswith(prefix)]
        stages.append(_recipe(_expanded(data), [text for text in overrides if not text.startswith(prefixes)] + own))
    return Chain(stages)


def beside(source: str, name: str) -> str:
    """A recipe that `source` names: a file next to it, or else whatever the name means elsewhere."""
    path = Path(source).parent / name
    return str(path) if path.is_file() else name


def _recipe(data: dict[str, Any], overrides: Sequence[str], needs_prover: bool = True) -> Recipe:
    for override in overrides:
        data = _expanded(assigned(data, [override], "the override"))
    recipe = Recipe.from_sections(data)
    if needs_prover and not recipe.trains_prover:
        raise SelfProveError(
            f"A recipe of {recipe.method} trains no prover, and runs only by itself. Use `selfprove train`."
        )
    return recipe


def assigned(data: dict[str, Any], settings: Sequence[str], option: str) -> dict[str, Any]:
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            example = "trainer.max_steps=100" if option == "the override" else "modulus=17"
            raise SelfProveError(f"Cannot read {option} {setting}. Write KEY=VALUE, such as {example}.")
        _assign(data, key.strip(), parse(value, f"{option} {setting}"))
    return data


def read_file(source: str) -> dict[str, Any]:
    path = Path(source)
    if is_file_name(source):
        return {"system": {"name": str(path.expanduser().resolve())}}
    if not path.is_file():
        if source not in recipe_names():
            raise unknown("recipe (neither a file nor a shipped one)", source, recipe_names())
        path = RECIPES / f"{source}.yaml"
    try:
        data = parse(path.read_text(encoding="utf-8-sig"), source)
    except UnicodeDecodeError:
        raise SelfProveError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(data, dict):
        raise SelfProveError(f"{source} is not a recipe. It needs sections such as `system:` and `trainer:`.")
    return _with_neighbours(_expanded(data), path.parent)


def _with_neighbours(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A system's file may stand beside the recipe that names it."""
    name = data["system"].get("name") if isinstance(data.get("system"), dict) else None
    if isinstance(name, str) and name.endswith(".py") and (folder / name).is_file():
        data["system"]["name"] = str((folder / name).resolve())
    return data


def parse(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SelfProveError(f"{origin} is not valid YAML{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise SelfProveError(f"{origin} holds characters that YAML does not allow. Save it as UTF-8 text.") from None
    except (ValueError, RecursionError) as error:
        raise SelfProveError(f"{origin[:200]} holds a value that cannot be read: {first_line(error)}.") from None


def _expanded(data: dict[str, Any]) -> dict[str, Any]:
    """Drop empty sections, and spell out `system: gcd` and `method: sft`."""
    return {
        key: {"name": value} if key in ("system", "method") and isinstance(value, str) else value
        for key, value in data.items()
        if value is not None
    }


def _assign(data: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if data.get(parent) is None:
            data[parent] = {}
        data = data[parent]
        if not isinstance(data, dict):
            raise SelfProveError(f"Cannot set {key}, because {parent} is a value and not a section.")
    data[last] = value
