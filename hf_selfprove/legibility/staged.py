"""A run of several trainings, each in a folder of its own, so that it resumes wherever it stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from accelerate import PartialState
from datasets import Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed

from hf_selfprove.config.metadata import StudyMethod
from hf_selfprove.config.recipe import ModelSection
from hf_selfprove.config.study import StudyFile
from hf_selfprove.data.datasets import lazy_dataset
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.problems import Problems, load_problems
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.prompts import Prompts, study_tokenizer
from hf_selfprove.legibility.recipe import Fit, Pace, Player, StudyRecipe
from hf_selfprove.models.start import Shape, StartModel
from hf_selfprove.publishing.state import State, read_state
from hf_selfprove.training.base_trainer import BaseTrainer
from hf_selfprove.training.folder import RunFolder
from hf_selfprove.training.folder import fit as run_trainer
from hf_selfprove.training.recipes import build_config, lora_config


@dataclass(frozen=True)
class Setup:
    tokenizer: PreTrainedTokenizerBase
    args: Any
    prompts: Prompts
    problems: Problems


class StageTrainer(BaseTrainer):
    """It is built from a `Setup`, a model, and whatever else its method gives it."""

    defaults: ClassVar[dict[str, Any]]
    fixed: ClassVar[dict[str, Any]] = {}

    def __init__(self, setup: Setup, model: PreTrainedModel, dataset: Dataset, validation: Sequence[Any] = ()) -> None:
        self.setup, rows = setup, lazy_dataset(validation, len(validation)) if validation else None
        super().__init__(
            model=model, args=setup.args, train_dataset=dataset, eval_dataset=rows, processing_class=setup.tokenizer
        )

    @classmethod
    def check(cls, args: Any) -> None:
        """Refuses settings that it cannot train with."""


@dataclass(frozen=True)
class Weights:
    """A model that is not loaded yet, and may not be trained yet."""

    method: StudyMethod
    model: ModelSection
    lora: dict[str, Any] | None

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return study_tokenizer(self.model, self.method)

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.tokenizer)

    @cached_property
    def shape(self) -> Shape:
        return self.start.shape()

    @property
    def start(self) -> StartModel:
        return StartModel(self.model, lora_config(self.lora))

    def trained(self, folder: Path) -> Self:
        model = ModelSection(name_or_path=str(folder.resolve()), load_in_4bit=self.model.load_in_4bit)
        return replace(self, model=model, lora=None)

    def load(self, device: torch.device) -> PreTrainedModel:
        return self.start.load(device, self.tokenizer)


class Study:
    problems: Problems
    findings: StudyFile

    def __init__(self, recipe: StudyRecipe, path: Path, state: PartialState) -> None:
        self.recipe, self.path, self.state = recipe, path, state

    def weights(self, player: Player) -> Weights:
        return Weights(self.recipe.method.name, player.model, player.lora)

    def check(self, section: str, kind: type[StageTrainer], weights: Weights, fit: Fit) -> Any:
        """A stage's arguments. Called for each before the first begins, so that no hour is lost to a typing error."""
        try:
            weights.start.check(self.state.device, fit.trainer.get("use_cpu"), fit.trainer.get("use_vllm", False))
            args = self._arguments(kind, weights, fit, self.path)
            if args.max_steps < 1:
                raise SelfProveError("The data has no end, so set trainer.max_steps to 1 or more.")
            if not weights.model.name_or_path:
                weights.load(self.state.device)  # only building a new model shows whether its sizes fit
            kind.check(args)
        except SelfProveError as error:
            raise SelfProveError(f"In {section}: {error}" if section else str(error)) from None
        return args

    def read_problems(self, readers: Sequence[Weights], max_tokens: int) -> list[Problem]:
        """Those that fit every one of `readers`. Gives the held-out ones on which the findings are measured."""

        def fits(problem: Problem) -> bool:
            """A predictor reads what was written and then the answer, as a prover does the question."""
            return all(
                max(map(each.prompts.longest, (problem.question, problem.answer)))
                + max(max_tokens, len(each.reply_ids(problem.solution)))
                < each.shape.positions
                for each in readers
            )

        data = self.recipe.data
        self.problems = load_problems(data, fits)
        self.problems.take("validation", 1)
        held_out = self.problems.take(data.split, data.validation_samples)
        described = f"{len(held_out):,} distinct {self.problems.name}, from the {data.split} split"
        self.findings = StudyFile(method=self.recipe.method.name, problems=described)
        if (earlier := StudyFile.read(self.path)) and earlier.problems == described:
            self.findings = earlier
        return held_out

    def train(self, name: str, kind: type[StageTrainer], weights: Weights, fit: Fit, **given: Any) -> Weights:
        folder = RunFolder(self.path / name, fit)  # the study's own folder vouches for the rest
        if not folder.is_finished():
            args = self._arguments(kind, weights, fit, folder.path)
            set_seed(args.seed)
            model = weights.load(self.state.device)
            if args.bf16 and args.use_cpu:
                model.set_attn_implementation("eager")  # in bf16, a CPU's fused attention is several times slower
            trainer = kind(Setup(weights.tokenizer, args, weights.prompts, self.problems), model, **given)
            run_trainer(trainer, f"{self.recipe.method.name} ({name})", folder, self.state)
        return weights.trained(folder.path)

    def frozen(self, weights: Weights) -> PromptedModel:
        model = weights.load(self.state.device).requires_grad_(False).eval()
        return PromptedModel(model.to(self.state.device), weights.prompts)

    def log_of(self, name: str) -> State:
        if log := read_state(self.path / name):
            return log
        raise SelfProveError(f"{self.path / name} has lost its trainer_state.json. Remove that folder, and run again.")

    def save_findings(self) -> None:
        if self.state.is_main_process:
            self.findings.write(self.path)

    def _arguments(self, kind: type[StageTrainer], weights: Weights, fit: Fit, folder: Path) -> TrainingArguments:
        pace = fit.model_dump(include=set(Pace.model_fields))
        args = build_config(kind.config_type, folder, fit.trainer | kind.fixed, **kind.defaults | pace)
        args.choose_precision(weights.shape.hidden_size)
        return args
