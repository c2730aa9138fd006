"""The recipes of the two methods. docs/legibility.md describes each key."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hf_selfprove.config.recipe import HubSection, ModelSection, Section


class DataSection(Section):
    name_or_path: str | None = None
    revision: str | None = None
    question_column: str = Field(default="question", min_length=1)
    answer_column: str = Field(default="answer", min_length=1)
    worked: bool = True
    terms: int = Field(default=15, ge=2, le=1000)
    largest: int = Field(default=99, ge=2, le=10**18)
    validation_samples: int = Field(default=200, ge=1, le=100_000)
    split: Literal["validation", "test"] = "validation"

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        if self.question_column.lower() == self.answer_column.lower():
            raise ValueError("question_column and answer_column name the same column")
        return self


class Pace(Section):
    global_batch_size: PositiveInt | None = None
    muon_learning_rate: PositiveFloat | None = None


class Fit(Pace):
    """The settings of one training."""

    trainer: dict[str, Any] = Field(default_factory=dict)


class Player(Section):
    """A model, and how it is brought to where the method starts."""

    model: ModelSection = ModelSection()
    lora: dict[str, Any] | None = None
    warm_up: Fit | None = None

    @model_validator(mode="after")
    def _can_write(self) -> Self:
        if not (self.model.name_or_path or self.warm_up):
            raise ValueError("A new model knows nothing. Give it a warm_up section, or set its model.name_or_path")
        return self


class VerifierSection(Player, Fit):
    problems: int = Field(default=2000, ge=1, le=10**7)
    solutions: int = Field(default=4, ge=2, le=1024)
    penalty: NonNegativeFloat = 0.005
    language_loss: NonNegativeFloat = 0.0


class CheckabilityMethod(Pace):
    name: Literal["checkability"]
    rounds: PositiveInt = 3
    reward: Literal["src", "cgc", "goodharting"] = "src"
    pass_rate: float = Field(default=0.9, gt=0, le=1)


class MarkovianMethod(Pace):
    name: Literal["markovian"]
    optimizer: Literal["grpo", "ppo", "policy-gradient", "expert-iteration"] = "grpo"
    predictor: Literal["frozen", "trained"] = "frozen"


class StudyRecipe(Player):
    data: DataSection = DataSection()
    method: CheckabilityMethod | MarkovianMethod
    trainer: dict[str, Any] = Field(default_factory=dict)
    hub: HubSection | None = None

    @property
    def fit(self) -> Fit:
        """Of the RL."""
        return Fit(**self.method.model_dump(include=set(Pace.model_fields)), trainer=self.trainer)


class CheckabilityRecipe(StudyRecipe):
    method: CheckabilityMethod
    verifier: VerifierSection


class MarkovianRecipe(StudyRecipe):
    method: MarkovianMethod
    reader: Player | None = None
