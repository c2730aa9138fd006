"""A recipe is a trainer's arguments, written as YAML in sections. docs/reference/recipes.md describes each key."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field

from hf_selfprove.config.legibility import (
    CheckabilitySettings,
    MarkovianSettings,
    SecondModelSettings,
    VerifierSettings,
)
from hf_selfprove.config.settings import (
    ExpertSettings,
    OptimizerSettings,
    Section,
    TranscriptSettings,
    check_settings,
    default_settings,
)
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.settings import validated

MINUTES = 30.0
"""The time budget of a run that is given no length."""
EXPERT_ITERATION = "expert-iteration"


def same_names(section: str, *names: str) -> dict[str, str]:
    return {f"{section}.{name}": name for name in names}


def _as_they_are(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_MODEL_KEYS = {
    "model.name_or_path": "model",
    "model.revision": "model_revision",
    **same_names("model", "load_in_4bit", "architecture"),
    "model.config": "model_config",
    **same_names("model", "embedding_std", "attention_gain", "factored"),
    "lora": "lora",
}
_DATASET_KEYS = {"data.name_or_path": "train_dataset", "data.revision": "dataset_revision"}
_RUN_KEYS = {"method.name": "method", **same_names("method", "global_batch_size", "muon_learning_rate"), "hub": "hub"}
_PROVER_KEYS = {
    "system.name": "system",
    "system.parameters": "parameters",
    "format.annotation": "annotation",
    "format.options": "annotation_options",
    "format.encoding": "encoding",
    **_DATASET_KEYS,
    **same_names("data", "inputs", "bound", "distribution", "samples", "crop", "validation_samples"),
    **_MODEL_KEYS,
    **_RUN_KEYS,
}
_RL_KEYS = _PROVER_KEYS | same_names("method", "stop_at")
_SFT_KEYS = _RL_KEYS | same_names("method", "max_minutes") | same_names("data", "mistakes")
_EXPERT_KEYS = _PROVER_KEYS | same_names("method", "rounds", "attempts", "temperature", "curriculum", "repairs")
_PROBLEM_KEYS = {
    **_MODEL_KEYS,
    **_as_they_are("warm_up"),
    **_DATASET_KEYS,
    **same_names("data", "question_column", "answer_column", "worked", "terms", "largest"),
    **same_names("data", "validation_samples", "split"),
    **_RUN_KEYS,
}
_MARKOVIAN_KEYS = _PROBLEM_KEYS | same_names("method", "optimizer", "predictor") | _as_they_are("reader")
_GAME_KEYS = _PROBLEM_KEYS | same_names("method", "rounds", "reward", "pass_rate") | _as_they_are("verifier")
_WARM_UP_KEYS = _as_they_are("global_batch_size", "muon_learning_rate")
_READER_KEYS = _MODEL_KEYS | _as_they_are("warm_up")
_VERIFIER_KEYS = _WARM_UP_KEYS | _READER_KEYS | _as_they_are("problems", "solutions", "penalty", "language_loss")


class Method(NamedTuple):
    settings: type
    """The dataclass that has the defaults and the limits of its settings, apart from TRL's."""
    keys: dict[str, str]
    """The argument that each key of a recipe sets. A key under `trainer` sets the argument of the same name."""

    def key_of(self, name: str) -> str:
        """The key that sets the argument `name`. That of a nested dict is dotted, as in `verifier.max_steps`."""
        part, _, inner = name.partition(".")
        if inner and part in NESTED:
            return f"{part}.{NESTED[part].key_of(inner)}"
        return next((key for key, each in self.keys.items() if each == name), f"trainer.{name}")


METHODS = {
    "sft": Method(TranscriptSettings, _SFT_KEYS),
    "rlvf": Method(TranscriptSettings, _RL_KEYS),
    "grpo": Method(TranscriptSettings, _RL_KEYS),
    "ppo": Method(TranscriptSettings, _RL_KEYS),
    EXPERT_ITERATION: Method(ExpertSettings, _EXPERT_KEYS),
    "markovian": Method(MarkovianSettings, _MARKOVIAN_KEYS),
    "checkability": Method(CheckabilitySettings, _GAME_KEYS),
}
NESTED = {
    "warm_up": Method(OptimizerSettings, _WARM_UP_KEYS),
    "reader": Method(SecondModelSettings, _READER_KEYS),
    "verifier": Method(VerifierSettings, _VERIFIER_KEYS),
}
"""Sections that are laid out like a recipe. Each becomes one setting, a dict of its own arguments."""


class HubSection(Section):
    """Where to publish. `selfprove push` takes the same as options."""

    repo_id: str
    private: bool = False
    revision: str | None = None
    merge: bool = False
    license: str | None = None
    related: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    method: str = "sft"
    system: str | None = None
    parameters: dict[str, Any] | None = None
    model: str | None = None
    train_dataset: str | None = None
    lora: dict[str, Any] | None = None
    hub: HubSection | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the method's config."""

    @classmethod
    def from_sections(cls, sections: Mapping[str, Any]) -> Self:
        """Checks all that can be checked without TRL. A key that is null, or at its default, counts as left out."""
        method = _section(sections, "method").get("name") or "sft"
        if not isinstance(method, str) or method not in METHODS:
            raise unknown("method", str(method), METHODS)
        values = _known_values(sections, METHODS[method], method)
        arguments = _pop_arguments(values, cls(method))
        return cls(**arguments, settings=_settings(sections, values, METHODS[method]))

    @property
    def trains_prover(self) -> bool:
        """False for the methods without an exact verifier."""
        return "system.name" in METHODS[self.method].keys

    def sections(self) -> dict[str, Any]:
        """The recipe as plain data, which `from_sections` reads back."""
        sections: dict[str, Any] = {}
        arguments = self.arguments()
        for name in dict.fromkeys([*filter(arguments.__contains__, METHODS[self.method].keys.values()), *arguments]):
            *parents, last = self.key_of(name).split(".")
            place = sections
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = arguments[name]
        return sections

    def arguments(self) -> dict[str, Any]:
        """All that the recipe sets, as plain data under the names that a script would use."""
        own = {name: value for name, value in vars(self).items() if name != "settings" and value is not None}
        return json.loads(json.dumps(own | _dotted(self.settings), default=_as_json))

    def key_of(self, name: str) -> str:
        """The key that sets the argument `name`."""
        return METHODS[self.method].key_of(name)

    def own_settings(self) -> Any:
        """The settings that are not TRL's, with their defaults, for work that needs no trainer."""
        kind = METHODS[self.method].settings
        return kind(**default_settings(kind) | check_settings(kind, self.settings))

    def with_settings(self, **changes: Any) -> Self:
        """A change to None leaves the setting out."""
        merged = self.settings | changes
        left_out = {name for name, value in changes.items() if value is None}
        return replace(self, settings={name: value for name, value in merged.items() if name not in left_out})


@dataclass(frozen=True)
class Chain:
    """Recipes that run in turn, each from the model of the one before."""

    stages: list[Recipe]

    def sections(self) -> dict[str, Any]:
        return {"stages": [stage.sections() for stage in self.stages]}


def stages_of(recipe: Recipe | Chain) -> list[Recipe]:
    return recipe.stages if isinstance(recipe, Chain) else [recipe]


def _section(sections: Mapping[str, Any], name: str, prefix: str = "") -> dict[str, Any]:
    section = sections.get(name)
    if not isinstance(section, dict | None):
        raise SelfProveError(
            f"Bad value for '{prefix}{name}': Input should be a section with keys, and is {section!r}."
        )
    return section or {}


def _known_values(sections: Mapping[str, Any], layout: Method, method: str, prefix: str = "") -> dict[str, Any]:
    """The arguments that the keys outside `trainer` set. `prefix` is the place of a nested section."""
    keys, values = layout.keys, {}
    names = {key.partition(".")[0] for key in keys} | {"trainer"}
    for name in sections:
        if name not in names:
            raise unknown("key", f"{prefix}{name}", [prefix + each for each in names])
        if name in NESTED:
            inner, place = _section(sections, name, prefix), f"{prefix}{name}."
            values[name] = _settings(inner, _known_values(inner, NESTED[name], method, place), NESTED[name], place)
        elif name in keys:
            values[keys[name]] = sections[name]
        elif name != "trainer":
            for part, value in _section(sections, name, prefix).items():
                if (key := f"{name}.{part}") in keys:
                    values[keys[key]] = value
                elif prefix:
                    raise unknown("key", prefix + key, [prefix + each for each in keys])
                else:
                    _refuse_unless_default(key, value, method)
    return {name: value for name, value in values.items() if value is not None}


def _settings(sections: Mapping[str, Any], values: dict[str, Any], layout: Method, prefix: str = "") -> dict[str, Any]:
    """Those of `values` that are not at their defaults, and the keys under `trainer`."""
    defaults, keys = default_settings(layout.settings), layout.keys
    checked = check_settings(layout.settings, values, lambda name: repr(prefix + layout.key_of(name)))
    settings = {name: value for name, value in checked.items() if value != defaults[name]}
    for name, value in _section(sections, "trainer", prefix).items():
        if name in keys.values() or name in defaults:
            meant = [key for key in keys if keys[key] == name] or keys
            raise unknown("key", f"{prefix}trainer.{name}", [prefix + key for key in meant])
        settings[name] = value
    return settings


def _dotted(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= _dotted(value, f"{prefix}{name}.") if name in NESTED else {prefix + name: value}
    return flat


def _refuse_unless_default(key: str, value: Any, method: str) -> None:
    """Another method's key may stand at its default, so that one recipe or one --set can serve several methods."""
    owners = {name: each for name, each in METHODS.items() if key in each.keys}
    if not owners:
        raise unknown("key", key, [each for each in METHODS[method].keys if each.startswith(key.partition(".")[0])])
    if value not in [None, *(getattr(each.settings, each.keys[key], None) for each in owners.values())]:
        raise SelfProveError(f"{key} is a key of {', '.join(owners)}, and not of {method}. Leave it out.")


def _pop_arguments(values: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Takes from `values` what a trainer is given beside its config."""
    arguments = {name: values.pop(name) for name in vars(recipe) if name in values}
    for name, value in arguments.items():
        kind, wanted = (dict, "a section with keys") if name in ("parameters", "lora", "hub") else (str, "text")
        if not isinstance(value, kind):
            raise SelfProveError(f"Bad value for {recipe.key_of(name)!r}: Input should be {wanted}.")
    if "hub" in arguments:
        arguments["hub"] = validated(HubSection, arguments["hub"], "hub")
    return arguments | {"parameters": arguments.get("parameters") or None}


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    return sorted(value) if isinstance(value, set) else str(value)
