"""The settings that our configs add to TRL's, with their defaults and limits.

They are plain dataclasses that need no torch, so a recipe can be checked before the slow imports. `HfArgumentParser`
ignores what `Annotated` adds, and reads a field of the type `dict | str | None` as text.
"""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import InitVar, dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from hf_selfprove.config.metadata import Bound, EncodingName
from hf_selfprove.errors import SelfProveError
from hf_selfprove.settings import validated


def _as_dict(value: dict[str, Any] | str | None) -> dict[str, Any]:
    """A command line gives a dict as JSON."""
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        raise ValueError("Input should be a dictionary, or a JSON object")
    return json.loads(value) if isinstance(value, str) else value or {}


def _as_weights(value: Any) -> Any:
    if isinstance(value, str):
        return _as_dict(value) if value.startswith("{") else {value: 1.0}
    return value


def as_name(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str | None, BeforeValidator(as_name)]
Options = Annotated[dict[str, Any] | str | None, AfterValidator(_as_dict)]
Distribution = Annotated[Annotated[dict[str, Positive], Field(min_length=1)] | str | None, BeforeValidator(_as_weights)]


class Section(BaseModel):
    """A part of a YAML file that has fixed keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass
class OptimizerSettings:
    muon_learning_rate: Positive | None = None
    global_batch_size: PositiveInt | None = None


@dataclass
class ModelSettings:
    """Goes before `BaseConfig` in a config's bases.

    TRL's `ModelConfig` has fields of these two names, and one parser cannot have a flag twice. As `InitVar`s they are
    hidden from the parser, and are still taken by the constructor and kept by `dataclasses.replace`.
    """

    if TYPE_CHECKING:
        model_revision: str | None = None
        load_in_4bit: bool | None = None
    else:
        model_revision: InitVar[str | None] = None
        load_in_4bit: InitVar[bool | None] = None

        def __post_init__(self, model_revision, load_in_4bit):
            self.model_revision, self.load_in_4bit = model_revision, load_in_4bit
            if hasattr(super(), "__post_init__"):
                super().__post_init__()


@dataclass
class NewModelSettings(ModelSettings):
    architecture: Literal["qwen3", "llama", "gpt2", "gpt_neox"] = "qwen3"
    model_config: Options = None
    embedding_std: Positive | None = None
    attention_gain: Positive | None = None
    factored: bool | None = None


@dataclass
class TaskSettings(ModelSettings, OptimizerSettings):
    """What every trainer of a prover takes. `TranscriptConfig` describes each setting."""

    annotation: str | None = None
    annotation_options: Options = None
    encoding: EncodingName | None = None
    bound: Bound | None = None
    distribution: Distribution = None
    inputs: Name = None
    samples: PositiveInt | None = None
    dataset_revision: str | None = None
    validation_samples: PositiveInt = 200
    stop_at: Annotated[float, Field(gt=0, le=1)] | None = None


@dataclass
class TranscriptSettings(TaskSettings, NewModelSettings):
    max_minutes: Annotated[float, Field(gt=0, le=10_000)] | None = None
    crop: Annotated[int, Field(ge=2)] | None = None
    mistakes: Annotated[float, Field(ge=0, le=1)] = 0.0


class Curriculum(Section):
    """Raises the bound after each round whose first attempts are accepted at the rate `threshold`."""

    bound: Bound
    factor: PositiveInt = 1
    step: PositiveInt = 1
    threshold: float = Field(0.5, ge=0, le=1)

    def after(self, bound: int) -> int:
        return min(self.bound, bound * self.factor + self.step)


@dataclass
class ExpertSettings(TranscriptSettings):
    rounds: PositiveInt = 4
    attempts: PositiveInt = 4
    temperature: Positive = 1.0
    curriculum: Curriculum | None = None
    repairs: bool = False


def check_settings(
    kind: type, values: Mapping[str, Any], spell: Callable[[str], str] = "`{}=`".format
) -> dict[str, Any]:
    """Those of `values` that are settings of `kind`, checked and converted. TRL's own settings are left to TRL.

    `spell` gives a setting's name as the user knows it.
    """
    types = _setting_types(kind)
    checked = {}
    for name in filter(types.__contains__, values):
        try:
            checked[name] = types[name].validate_python(values[name])
        except ValidationError as error:
            fault = error.errors()[0]
            if name == "curriculum":  # the fault is in one of its keys
                validated(Curriculum, values[name], "method.curriculum")
            cause = fault["msg"].removeprefix("Value error, ")
            raise SelfProveError(f"Bad value for {spell(name)}: {cause}.") from None
    return checked


def default_settings(kind: type) -> dict[str, Any]:
    return check_settings(kind, {name: getattr(kind, name) for name in _setting_types(kind)})


@cache
def _setting_types(kind: type) -> dict[str, TypeAdapter[Any]]:
    """Of the fields that `kind` has from the dataclasses of this package."""
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith(f"{__package__}.")]
    hints = {name: hint for base in bases for name, hint in inspect.get_annotations(base).items()}
    return {name: TypeAdapter(hint.type if isinstance(hint, InitVar) else hint) for name, hint in hints.items()}
