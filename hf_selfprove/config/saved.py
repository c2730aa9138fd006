"""The versioned JSON files that stand beside a model's weights or a dataset's rows."""

import json
import math
import re
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from zlib import crc32

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.settings import validated
from hf_selfprove.systems import is_installed
from hf_selfprove.systems.plugins import is_file_name
from hf_selfprove.writing import write_json

ROWS_IN_MEMORY = "./rows"
"""What a recipe calls a `train_dataset` that was given as an object."""

FORMAT_VERSION = 1
MAX_SWEEP_RUNS = 1000


class SavedFile(BaseModel):
    file: ClassVar[str]

    format_version: int = FORMAT_VERSION

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        return (folder / cls.file).is_file()

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder has no such file."""
        path = folder / cls.file
        if not cls.is_in(folder):
            return None
        try:
            data = json.loads(path.read_text(encoding="utf-8-sig"))
            version = data.get("format_version") if isinstance(data, dict) else None
            if not isinstance(version, int) or version <= FORMAT_VERSION:
                return validated(cls, data)
        except (ValueError, RecursionError, SelfProveError) as error:
            raise SelfProveError(f"{path} is damaged: {first_line(error)}. Restore it, or remove it.") from None
        raise SelfProveError(
            f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade hf_selfprove."
        )

    def write(self, folder: Path) -> None:
        write_json(folder / self.file, self.model_dump())


class DatasetFile(SavedFile):
    file = "selfprove.json"

    format: Metadata
    seed: int
    rows: dict[Literal["train", "validation", "test"], NonNegativeInt]
    integers: Literal["int64", "string"]
    prover: str | None = None
    """Who wrote the transcripts, if not the honest prover."""
    attempts: PositiveInt = 1
    acceptance: float | None = None
    """In a round of expert iteration, the share of first attempts that were accepted."""
    train_sha256: str | None = None
    """Of the train split's file, as it was written."""


class RunFile(SavedFile):
    file = "run.json"

    finished: bool
    recipe: dict[str, Any]
    version: str | None = None
    """Of this package. 0.1.0 did not record it."""
    fingerprints: dict[str, str] = {}
    """Digests of the code, the data and the weights that the run has read."""

    @model_validator(mode="after")
    def _migrated(self) -> Self:
        """0.1.0 recorded `load_in_4bit: false` where the recipe was silent."""
        for stage in self.recipe.get("stages", [self.recipe]) if not self.version else ():
            if stage.get("model", {}).get("load_in_4bit") is False:
                del stage["model"]["load_in_4bit"]
        return self


class SweepFile(SavedFile):
    file = "sweep.json"

    axes: dict[str, list[str]]
    """The labels of what is varied."""
    seeds: PositiveInt

    @model_validator(mode="after")
    def _is_of_a_sane_size(self) -> Self:
        if not 0 < self.seeds * math.prod(map(len, self.axes.values())) <= MAX_SWEEP_RUNS:
            raise ValueError(f"A sweep has from 1 to {MAX_SWEEP_RUNS} runs")
        return self

    def settings(self) -> list[dict[str, str]]:
        return [dict(zip(self.axes, labels, strict=True)) for labels in product(*self.axes.values())]

    def folder(self, setting: dict[str, str], seed: int) -> Path:
        """It depends on nothing else, so a sweep that gains values or seeds still finds its finished runs."""
        return Path(*(_folder_name(f"{axis}={label}") for axis, label in sorted(setting.items())), f"seed-{seed}")


def _folder_name(text: str) -> str:
    plain = re.sub(r"[^\w.=+-]+", "_", text, flags=re.ASCII)[:80]
    return text if plain == text else f"{plain}-{crc32(ascii(text).encode()):08x}"


class Stage(BaseModel):
    recipe: dict[str, Any]
    steps: NonNegativeInt = 0
    rows: NonNegativeInt = 0
    processes: PositiveInt
    device: str
    precision: str
    version: str | None = None
    """Of this package, whose defaults fill in the recipe."""

    def setting(self, section: str, key: str) -> Any:
        settings = self.recipe.get(section)
        return settings.get(key) if isinstance(settings, dict) else None

    @property
    def needs_script(self) -> bool:
        """Whether the recipe stands for Python objects, so that `selfprove train` could not run it."""
        system, data = self.setting("system", "name"), self.setting("data", "name_or_path")
        is_object = isinstance(system, str) and not (is_file_name(system) or is_installed(system))
        return is_object or data == ROWS_IN_MEMORY or bool(self.setting("trainer", "reward_funcs"))

    @property
    def method(self) -> str:
        return str(self.setting("method", "name") or "sft")


class TrainingFile(SavedFile):
    """How a model came to be, with no local path."""

    file = "training.json"

    base_model: str | None = None
    datasets: list[str] = []
    stages: list[Stage] = []


class Rates(BaseModel):
    verifiability: float = Field(ge=0, le=1)
    correctness: float | None
    agreement: float | None
    score: FiniteFloat | None = Field(None, exclude_if=lambda score: score is None)
    """The mean score, if a reward function judged."""
    intervals: dict[Literal["verifiability", "correctness", "agreement", "score"], tuple[float, float] | None]
    samples: PositiveInt
    distinct_inputs: PositiveInt

    @property
    def interval(self) -> tuple[float, float]:
        return self.intervals.get("verifiability") or (0.0, 1.0)


class Example(BaseModel):
    input: dict[str, Any]
    reason: str | None
    transcript: str


class Result(Rates):
    split: str
    distribution: str
    bound: PositiveInt | None
    temperature: float
    seed: int | None = None
    reasons: dict[str, NonNegativeInt]
    breakdown: dict[str, dict[str, Rates]]
    examples: list[Example]
    held_out: Rates | None = None
    """The rates without any inputs of the train split."""

    @property
    def parts(self) -> list[tuple[str, Rates]]:
        """The rates under the name of their split, and those of the held-out rows if some rows are not."""
        if self.held_out and self.held_out.samples < self.samples:
            return [(self.split, self), (f"{self.held_out.samples:,} held out", self.held_out)]
        return [(self.split, self)]

    @property
    def decoding(self) -> str:
        return f"temperature {self.temperature:g}" if self.temperature else "greedy"

    @property
    def inputs(self) -> str:
        return f"{self.distribution} up to {self.bound:,}" if self.bound else self.distribution


class EvaluationFile(SavedFile):
    file = "evaluation.json"

    results: list[Result] = []

    @classmethod
    def results_in(cls, folder: Path) -> list[Result]:
        return (cls.read(folder) or cls()).results

    @classmethod
    def add(cls, folder: Path, *evaluations: dict[str, Any]) -> None:
        """Each takes the place of an earlier one with the same split, inputs and decoding."""
        results = [*cls.results_in(folder), *map(Result.model_validate, evaluations)]
        cls(results=list({(r.split, r.inputs, r.decoding): r for r in results}.values())).write(folder)
