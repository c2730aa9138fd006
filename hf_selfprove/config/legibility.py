"""The settings of the two methods without an exact verifier. The configs that have them describe each."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from hf_selfprove.config.settings import Name, NewModelSettings, OptimizerSettings, Options


@dataclass
class ProblemSettings(NewModelSettings, OptimizerSettings):
    """What both methods take."""

    warm_up: Options = None
    dataset_revision: str | None = None
    question_column: Annotated[str, Field(min_length=1)] = "question"
    answer_column: Annotated[str, Field(min_length=1)] = "answer"
    worked: bool = True
    terms: Annotated[int, Field(ge=2, le=1000)] = 15
    largest: Annotated[int, Field(ge=2, le=10**18)] = 99
    validation_samples: Annotated[int, Field(ge=1, le=100_000)] = 200
    split: Literal["validation", "test"] = "validation"

    @property
    def columns(self) -> list[str]:
        return [self.question_column.strip().lower(), self.answer_column.strip().lower()]


@dataclass
class MarkovianSettings(ProblemSettings):
    optimizer: Literal["grpo", "ppo", "policy-gradient", "expert-iteration"] = "grpo"
    predictor: Literal["frozen", "trained"] = "frozen"
    reader: Options = None


@dataclass
class CheckabilitySettings(ProblemSettings):
    rounds: PositiveInt = 3
    reward: Literal["src", "cgc", "goodharting"] = "src"
    pass_rate: Annotated[float, Field(gt=0, le=1)] = 0.9
    verifier: Options = None


@dataclass
class SecondModelSettings(NewModelSettings):
    """The keys of `reader`, which `verifier` has too."""

    model: Name = None
    lora: dict[str, object] | None = None
    warm_up: Options = None


@dataclass
class VerifierSettings(SecondModelSettings, OptimizerSettings):
    problems: Annotated[int, Field(ge=1, le=10**7)] = 2000
    solutions: Annotated[int, Field(ge=2, le=1024)] = 4
    penalty: NonNegativeFloat = 0.005
    language_loss: NonNegativeFloat = 0.0
