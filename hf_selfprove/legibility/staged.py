"""What `MarkovianTrainer` and `CheckabilityTrainer` share: a run of several trainings, which are called stages.

Each stage trains a copy of a model and saves it in a folder of its own, so a run resumes wherever it stopped.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from accelerate import PartialState
from transformers import PreTrainedTokenizerBase, TrainerCallback, TrainerState
from transformers.trainer_utils import TrainOutput

from hf_selfprove.config.metadata import StudyMethod
from hf_selfprove.config.recipe import Recipe, stages_of
from hf_selfprove.config.saved import RunFile
from hf_selfprove.config.settings import as_name
from hf_selfprove.config.study import StudyFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.configs import errors_within, nested_config, require_steps
from hf_selfprove.legibility.problems import DatasetProblems, Part, Sums, validation_problems
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.stages import Example, StageTrainer, WarmUpTrainer, WritingTrainer
from hf_selfprove.legibility.weights import check_model, copy_of, load_prompted, load_weights
from hf_selfprove.models.loading import base_of
from hf_selfprove.publishing.cards import write_card
from hf_selfprove.publishing.provenance import history_of, training_record
from hf_selfprove.publishing.state import read_state
from hf_selfprove.training import plan
from hf_selfprove.training.base_trainer import BaseTrainer
from hf_selfprove.training.fingerprints import fingerprints
from hf_selfprove.training.folder import RunFolder, checkpoints
from hf_selfprove.training.interrupts import fit
from hf_selfprove.training.recipes import lora_config
from hf_selfprove.training.task import Data, Model, as_recipe

_STAGE_FOLDER = re.compile(r"(reader-|verifier-)?warm-up|rl|correctness|round-[0-9]+")


class StagedTrainer(BaseTrainer):
    """A subclass gives `train_stages` and `validate`."""

    method: ClassVar[StudyMethod]
    second_name: ClassVar[str]
    """The setting that describes the method's second model."""
    training_parts: ClassVar[Sequence[Part]]
    findings: StudyFile
    """The tables and the examples that `train` has measured, as in study.json."""

    def __init__(
        self,
        model: Model | None = None,
        args: Any = None,
        train_dataset: Data | None = None,
        eval_dataset: Data | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: Any = None,
        callbacks: list[TrainerCallback] | None = None,
    ) -> None:
        # 1. The settings, which are all checked before a large model is downloaded.
        self.config = config = self.checked(args)
        """The config as the user wrote it. Each stage completes its own copy."""
        model, train_dataset, eval_dataset = map(as_name, (model, train_dataset, eval_dataset))
        if eval_dataset is not None and train_dataset is None:
            raise SelfProveError("The built-in sums have their own held-out problems. Leave out `eval_dataset=`.")
        require_steps(config)
        check_model(model, config, peft_config)
        self.second_config = second = nested_config(config, self.second_name)
        self._warm_ups = {"warm-up": nested_config(config, "warm_up")}
        if second:
            with errors_within(self.second_name):
                check_model(second.model, second, lora_config(second.lora))
                self._warm_ups[f"{self.second_name}-warm-up"] = nested_config(second, "warm_up")
        recipe = as_recipe(self.method, model, None, config, train_dataset, peft_config)
        recipe = Recipe.from_sections(recipe.sections())  # drops the nested settings that are at their defaults
        self._history = history_of(recipe)

        # 2. The models. `self.model` gets the trained weights at the end, so the stages start from a copy of it.
        revision = (config.model_init_kwargs or {}).get("revision") or _earlier_revision(config, model)
        settings = config.completed(model_revision=revision)
        loaded = load_prompted(self.method, model, settings, peft_config, processing_class)
        self.start = self.warm_start = copy_of(loaded)
        """The first weights, and those after the warm-up, from which all RL starts."""
        self.second: Any = None
        if second:
            second.model_revision = second.model_revision or _earlier_revision(config, second.model)
            with errors_within(self.second_name):
                self.second = load_prompted(self.method, second.model, second, lora_config(second.lora))
        self.args: Any = _completed(config, loaded)

        # 3. The problems, and the folder, whose guard knows the rows by their digest.
        self._read_problems(train_dataset, eval_dataset)
        folder = staged_folder(recipe, Path(config.output_dir), model, train_dataset, eval_dataset)
        given = {"model": loaded.model, "processing_class": loaded.encoding.tokenizer, "eval_dataset": self.validation}
        super().__init__(folder, args=self.args, **given)
        self._default_callbacks = list(self.callback_handler.callbacks)
        for callback in callbacks or ():
            self.add_callback(callback)

    def _read_problems(self, train_dataset: Data | None, eval_dataset: Data | None) -> None:
        args, fits, is_test = self.args, self.fits, self.args.split == "test"
        given = [] if eval_dataset is None else validation_problems(eval_dataset, args, fits)
        self.problems = Sums(args, fits) if train_dataset is None else DatasetProblems(train_dataset, args, fits, given)
        self.validation = given or self.problems.take("validation", args.validation_samples)
        self.held_out = self.problems.take("test", args.validation_samples) if is_test else self.validation
        """The problems on which the findings are measured."""
        for part in self.training_parts:
            self.problems.take(part, 1)  # refuses an empty one
        name = f"{self.problems.name}, from the {args.split} split" if is_test or not given else "rows of eval_dataset"
        self.findings = StudyFile(method=self.method, problems=f"{len(self.held_out):,} distinct {name}")

    def fits(self, problem: Problem) -> bool:
        return all(each.fits(problem, self.args.max_completion_length) for each in (self.start, self.second) if each)

    def validation_of(self, eval_dataset: Data | None) -> list[Problem]:
        return self.validation if eval_dataset is None else validation_problems(eval_dataset, self.args, self.fits)

    def train(self, resume_from_checkpoint: bool | None = None) -> TrainOutput:  # type: ignore[override]
        """Train each stage, measure the `findings`, and give `model` the weights that result.

        With `resume_from_checkpoint=True`, finished stages are kept, and the next goes on from its last checkpoint.
        Only `rounds` and `split` may have changed. Another run's folder is refused without `overwrite_output_dir`.
        """
        folder, discarded = self.run_folder.path, self._stages_to_discard(resume_from_checkpoint)
        earlier = StudyFile.read(folder) if stage_folders(folder) and not discarded else None
        blank = StudyFile(method=self.method, problems=self.findings.problems)
        self.findings = earlier if earlier and earlier.problems == blank.problems else blank
        with self.run_folder.claimed(PartialState(), discarded):
            self.save_findings()
            last = self.train_stages()
        load_weights(self.model, folder / last)
        self.model.own_tokenizer = self.processing_class  # it holds the prompts, should the model go on to another use
        self.state, self._has_finished = self.state_of(last), True
        summary: dict[str, float] = next(
            (logs for logs in reversed(self.state.log_history) if "train_loss" in logs), {}
        )
        return TrainOutput(self.state.global_step, summary.get("train_loss", 0.0), summary)

    def _stages_to_discard(self, resumes: object) -> list[Path]:
        """Refuses a folder in which training would lose work, or would pass another run's work off as this one's."""
        folder = self.run_folder.path
        stages, record = stage_folders(folder), RunFile.read(folder)
        if not isinstance(resumes, bool | None):
            raise SelfProveError(
                "Each stage resumes from its own last checkpoint. Set `resume_from_checkpoint=` to True."
            )
        if resumes and not stages:
            raise SelfProveError(f"{folder} has no stage to resume. Leave out `resume_from_checkpoint=`.")
        if self.args.overwrite_output_dir and not resumes:
            return stages + checkpoints(folder)
        self.run_folder.require_own(holds_work=bool(stages))
        if stages and not (resumes or (record and record.finished) or self._has_finished):
            raise SelfProveError(
                f"{folder} holds this run's progress. Go on from it by setting `resume_from_checkpoint=` of `train` to "
                "True, or start again by setting `overwrite_output_dir=` to True."
            )
        return []

    def train_stages(self) -> str:
        """Trains all stages and measures the findings. Gives the name of the stage whose model is the result."""
        raise NotImplementedError

    def train_stage(
        self, name: str, kind: type[StageTrainer], start: PromptedModel, config: Any, **given: Any
    ) -> PromptedModel:
        """Trains a copy of `start`, unless the stage has finished before. Gives the model that the stage saved."""
        folder = replace(self.run_folder, path=self.run_folder.path / name)
        if not ((record := RunFile.read(folder.path)) and record.finished):
            # Making a new config resets Accelerate's state, so that each stage can have its own precision.
            args = _completed(replace(config, output_dir=str(folder.path), push_to_hub=False), start)
            trained = copy_of(start)
            if args.bf16 and args.use_cpu:  # in bf16, a CPU's fused attention is several times slower
                trained.model.set_attn_implementation("eager")
            if issubclass(kind, WritingTrainer):
                callbacks = [each for each in self.callback_handler.callbacks if each not in self._default_callbacks]
                given |= {"problems": self.problems, "validation": self.validation, "callbacks": callbacks}
            try:
                trainer = kind(trained, args, run_folder=folder, **given)
            except (ValueError, ImportError, RuntimeError) as error:  # such as a tracker that is not installed
                raise SelfProveError(f"The stage {name} cannot start: {error}") from error
            fit(trainer, f"{self.method} ({name})")
        return self.saved_model(name, start)

    def saved_model(self, name: str, start: PromptedModel) -> PromptedModel:
        """A copy of `start` with the weights of a stage. Read from its folder, they are the same in a resumed run."""
        saved = copy_of(start)
        load_weights(saved.model, self.run_folder.path / name)
        return saved

    def warmed_up(self, name: str, start: PromptedModel, part: Part, *examples: Example) -> PromptedModel:
        if not (config := self._warm_ups[name]):
            return start
        return self.train_stage(
            name, WarmUpTrainer, start, config, problems=self.problems, part=part, examples=examples
        )

    def state_of(self, name: str) -> TrainerState:
        if not read_state(folder := self.run_folder.path / name):
            raise SelfProveError(f"{folder} has lost its trainer_state.json. Remove that folder, and run again.")
        return TrainerState.load_from_json(folder / "trainer_state.json")

    def save_findings(self) -> None:
        if self.args.should_save:
            self.findings.write(self.run_folder.path)

    def write_records(self, folder: Path) -> None:
        """How the model was trained, the findings, and its card."""
        recipe, steps = stages_of(self.run_folder.recipe)[-1], self.state.global_step
        training_record(self._history, recipe, self.args, steps, self.progress()["rows"]).write(folder)
        self.findings.write(folder)
        write_card(folder)


def _completed(config: Any, prompted: PromptedModel) -> Any:
    sizes, is_adapter = prompted.model.config.get_text_config(), hasattr(prompted.model, "peft_config")
    args = config.completed(**plan.precision(config.completed(), sizes, is_adapter))
    args.model_init_kwargs = None  # they are used up, and TRL would warn of them
    return args


def _earlier_revision(config: Any, model: Any) -> str | None:
    """The commit of `model` on which this folder's adapters were trained, since its branch may have moved on."""
    stages = [] if config.overwrite_output_dir else stage_folders(Path(config.output_dir))
    bases = (base_of(file.parent) for stage in stages for file in stage.rglob("adapter_config.json"))
    return next((revision for name, revision in bases if name == model), None)


def staged_folder(recipe: Recipe, output: Path, model: Any, train_dataset: Any, eval_dataset: Any = None) -> RunFolder:
    digests = fingerprints(None, model, train_dataset, None)
    for digest in fingerprints(None, None, eval_dataset, None).values():
        digests["eval_dataset"] = digest
    for name in "reader", "verifier":
        for digest in fingerprints(None, recipe.settings.get(name, {}).get("model"), None, None).values():
            digests[f"the {name}'s start model"] = digest
    return RunFolder(output, recipe, digests, extendable=("rounds", "split"))


def stage_folders(output: Path) -> list[Path]:
    """Those that hold a model or a checkpoint. A stage that stopped before it had saved one has nothing to lose."""
    found = [path for path in output.glob("*") if _STAGE_FOLDER.fullmatch(path.name)]
    return found if any(file for path in found for file in path.rglob("*.safetensors")) else []
