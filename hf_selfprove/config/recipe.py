"""The recipe schema. docs/recipes.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from hf_selfprove.config.metadata import Bound, EncodingName

Distribution = Annotated[
    dict[str, PositiveFloat],
    Field(min_length=1),
    BeforeValidator(lambda value: {value: 1.0} if isinstance(value, str) else value),
]
MethodName = Literal["sft", "rlvf", "grpo", "ppo", "expert-iteration"]
MINUTES = 30.0
"""The time budget of a run that is given no length."""
ARGUMENT_KEYS = {
    "annotation": "format.annotation",
    "annotation_options": "format.options",
    "encoding": "format.encoding",
    "dataset_revision": "data.revision",
    **{
        name: f"data.{name}"
        for name in ("inputs", "bound", "distribution", "samples", "crop", "mistakes", "validation_samples")
    },
    "model_revision": "model.revision",
    "model_config": "model.config",
    **{
        name: f"model.{name}"
        for name in ("load_in_4bit", "architecture", "embedding_std", "attention_gain", "factored")
    },
    **{name: f"method.{name}" for name in ("global_batch_size", "muon_learning_rate", "stop_at", "max_minutes")},
}
"""The key of each field that a trainer's config adds to TRL's. The other fields are keys under `trainer`."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SystemSection(Section):
    name: str | None = None
    parameters: dict[str, Any] = {}


class FormatSection(Section):
    annotation: str | None = None
    options: dict[str, Any] = {}
    encoding: EncodingName | None = None


class DataSection(Section):
    name_or_path: str | None = None
    revision: str | None = None
    inputs: str | None = None
    bound: Bound | None = None
    distribution: Distribution | None = None
    samples: PositiveInt | None = None
    crop: Annotated[int, Field(ge=2)] | None = None
    mistakes: float = Field(default=0.0, ge=0, le=1)
    validation_samples: PositiveInt = 200

    @model_validator(mode="after")
    def _mistakes_can_be_shown(self) -> Self:
        if self.mistakes and self.crop:
            raise ValueError("mistakes need whole transcripts. Leave out crop")
        return self


class ModelSection(Section):
    name_or_path: str | None = None
    revision: str | None = None
    load_in_4bit: bool | None = None
    architecture: Literal["qwen3", "llama", "gpt2", "gpt_neox"] = "qwen3"
    config: dict[str, Any] = {}
    embedding_std: PositiveFloat | None = None
    attention_gain: PositiveFloat | None = None
    factored: bool | None = None


class Curriculum(Section):
    """Raises `data.bound` after each round whose first attempts are accepted at the rate `threshold`."""

    bound: Bound
    factor: PositiveInt = 1
    step: PositiveInt = 1
    threshold: float = Field(0.5, ge=0, le=1)

    def after(self, bound: int) -> int:
        return min(self.bound, bound * self.factor + self.step)


class MethodSection(Section):
    name: MethodName = "sft"
    global_batch_size: PositiveInt | None = None
    muon_learning_rate: PositiveFloat | None = None
    stop_at: float | None = Field(default=None, gt=0, le=1)
    max_minutes: PositiveFloat | None = None
    rounds: PositiveInt = 4
    attempts: PositiveInt = 4
    temperature: PositiveFloat = 1.0
    curriculum: Curriculum | None = None
    repairs: bool = False

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        for key in "rounds", "attempts", "temperature", "curriculum", "repairs":
            if self.name != "expert-iteration" and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is a key of expert-iteration, and not of {self.name}")
        if self.stop_at and self.name == "expert-iteration":
            raise ValueError("stop_at is no key of expert-iteration, which runs all its rounds")
        if self.max_minutes and self.name != "sft":
            raise ValueError(
                f"max_minutes is a key of sft, and not of {self.name}. Leave it out, and set trainer.max_steps"
            )
        return self


class HubSection(Section):
    """Where to publish. `selfprove push` takes the same as options."""

    repo_id: str
    private: bool = False
    revision: str | None = None
    merge: bool = False
    license: str | None = None
    related: list[str] = []


class Recipe(Section):
    system: SystemSection = SystemSection()
    format: FormatSection = FormatSection()
    data: DataSection = DataSection()
    model: ModelSection = ModelSection()
    lora: dict[str, Any] | None = None
    method: MethodSection = MethodSection()
    trainer: dict[str, Any] = {}
    hub: HubSection | None = None

    @model_validator(mode="after")
    def _mistakes_are_for_sft(self) -> Self:
        if self.data.mistakes and self.method.name != "sft":
            raise ValueError(f"data.mistakes is a key of sft, and not of {self.method.name}")
        return self

    def idle_keys(self) -> list[str]:
        """They are no error, since a recipe may be given another start or method with --set."""
        for_any = {"name_or_path", "revision", "load_in_4bit", "factored"}
        new = self.model.model_dump(exclude_defaults=True, exclude=for_any)
        idle = [f"model.{key}, which is for a new model" for key in new if self.model.name_or_path]
        is_rl = self.method.name in ("rlvf", "grpo", "ppo")
        return idle + ["data.crop, which is for transcripts"] * bool(self.data.crop and is_rl)


class Chain(Section):
    """Recipes that run in turn, each from the model of the one before."""

    stages: list[Recipe] = Field(min_length=1)
