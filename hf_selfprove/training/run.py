"""From a recipe to a trained prover in a folder."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_selfprove.config.recipe import Chain, HubSection, Recipe
from hf_selfprove.config.saved import TrainingFile
from hf_selfprove.data.inputs import FileInputs, recipe_inputs
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.models import Evaluator
from hf_selfprove.models.hardware import processes
from hf_selfprove.models.loading import base_of, is_adapter
from hf_selfprove.models.start import Start
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.publishing.cards import add_results
from hf_selfprove.publishing.export import check_merge
from hf_selfprove.publishing.provenance import settings_of, training_record
from hf_selfprove.publishing.push import check_login, push
from hf_selfprove.systems import Source
from hf_selfprove.training import expert
from hf_selfprove.training.base_trainer import BaseTrainer
from hf_selfprove.training.folder import RunFolder, fit, last_checkpoint, writing
from hf_selfprove.training.recipes import naming_keys, system_of, trainer_arguments
from hf_selfprove.training.rl import RLVFTrainer, VerifierGRPOTrainer, VerifierPPOTrainer
from hf_selfprove.training.sft import TranscriptTrainer
from hf_selfprove.training.task import Task

logger = logging.getLogger(__name__)

METHODS: dict[str, Any] = {
    "sft": TranscriptTrainer,
    "rlvf": RLVFTrainer,
    "grpo": VerifierGRPOTrainer,
    "ppo": VerifierPPOTrainer,
    expert.NAME: TranscriptTrainer,  # in each round
}


@naming_keys()
def train(recipe: Recipe | Chain, output: Path, earlier: ProofSystem | None = None) -> None:
    """Train into `output`, going on from its last whole checkpoint. A Ctrl-C saves, then raises KeyboardInterrupt.

    `earlier` is the system that the stage before this one has named.
    """
    folder, hub = RunFolder(output, recipe), (recipe.stages[-1] if isinstance(recipe, Chain) else recipe).hub
    if isinstance(recipe, Chain):
        named = next((stage.system.name for stage in reversed(recipe.stages) if stage.system.name), None)
        finish(folder, launch(recipe), hub, partial(_train_stages, recipe), named)
    else:
        work = _train_rounds if recipe.method.name == expert.NAME else _train_one
        finish(folder, launch(recipe), hub, partial(work, recipe, earlier=earlier), recipe.system.name)


def finish(
    folder: RunFolder,
    state: PartialState,
    hub: HubSection | None,
    work: Callable[[RunFolder, PartialState], None],
    system: Source | None = None,
) -> None:
    """For a recipe of any method: check the login, do the `work` unless it is finished, and push the model."""
    hub = hub if state.is_main_process else None
    if hub:
        check_login(hub, folder.path)
    if folder.is_finished():
        logger.info("%s already holds this recipe's finished model.", folder.path)
    else:
        work(folder, state)
    if hub:
        logger.info("Pushed the model to %s.", push(str(folder.path), hub, system=system).url)


def launch(recipe: Recipe | Chain) -> PartialState:
    first = recipe.stages[0] if isinstance(recipe, Chain) else recipe
    return processes(first.trainer)


@naming_keys()
def check(recipe: Recipe | Chain, output: Path) -> list[ProofSystem]:
    """Refuse now what would otherwise be refused after other stages or runs. Gives the system of each stage."""
    tasks: list[Task] = []
    for path, stage in (_stages(recipe, output) if isinstance(recipe, Chain) else {output: recipe}).items():
        system = system_of(stage, tasks[-1].codec.system if tasks else None)
        task = _task(stage, path, system, tasks[-1].start if tasks else None)
        if stage.method.name != expert.NAME:
            METHODS[stage.method.name].dataset(task)
        if task.model.is_new:
            task.model.load(task.args.device, task.tokenizer)  # only building it shows whether its sizes fit
        tasks.append(task)
    return [task.codec.system for task in tasks]


def build_trainer(recipe: Recipe, output: Path, earlier: ProofSystem | None = None) -> BaseTrainer:
    kind, system = METHODS[recipe.method.name], system_of(recipe, earlier)
    if recipe.hub:
        _task(recipe, output, system)
    arguments = trainer_arguments(recipe, kind.config_type, output, system)
    if recipe.lora is not None and (checkpoint := last_checkpoint(output)) and is_adapter(checkpoint):
        arguments["args"].model_revision = base_of(checkpoint)[1]  # its branch may have moved on
    try:
        trainer = kind(**arguments)
    except (ValueError, ImportError, RuntimeError) as error:  # such as a tracker that is not installed
        raise SelfProveError(f"The trainer cannot start: {error}") from error
    trainer.task.record = training_record(settings_of(recipe), trainer.args)
    return trainer


def _task(recipe: Recipe, output: Path, system: Source | None, previous: Start | None = None) -> Task:
    """Settles and checks all that needs no weights."""
    arguments = trainer_arguments(recipe, METHODS[recipe.method.name].config_type, output, system)
    if recipe.method.name == expert.NAME:
        arguments["args"].samples = recipe.data.samples or expert.INPUTS
    task = Task(recipe.method.name, **arguments, previous=previous)
    if recipe.hub:
        check_merge(recipe.hub, task.shape.adapter_base)
    if recipe.method.name == expert.NAME:
        expert.check(recipe, task.start)
    return task


def _train_one(recipe: Recipe, folder: RunFolder, state: PartialState, earlier: ProofSystem | None) -> None:
    trainer = build_trainer(recipe, folder.path, earlier)
    if idle := recipe.idle_keys():
        logger.warning("Not used in this run: %s.", "; ".join(idle))
    fit(trainer, recipe.method.name, folder, state)
    if (goal := trainer.task.args.stop_at) and (results := trainer.task.results):
        verdict = "was" if results[-1]["verifiability"] >= goal else "was NOT"
        logger.info("method.stop_at (%g) %s reached, after %d steps.", goal, verdict, trainer.state.global_step)


def _stages(chain: Chain, output: Path) -> dict[Path, Recipe]:
    """Each stage by its folder. It starts from the one before, and only the last may push."""
    stages: dict[Path, Recipe] = {}
    for number, stage in enumerate(chain.stages, start=1):
        if stages:
            # Absolute, so that the run can be resumed from another directory.
            model = {"name_or_path": str(next(reversed(stages)).resolve()), "revision": None}
            stage = stage.model_copy(update={"model": stage.model.model_copy(update=model)})
        if number < len(chain.stages):
            stage = stage.model_copy(update={"hub": None})
        stages[output / f"stage-{number}"] = stage
    return stages


def _train_stages(chain: Chain, folder: RunFolder, state: PartialState) -> None:
    """The last stage's model is evaluated, and becomes the folder's own."""
    systems = check(chain, folder.path)
    with writing(folder, state):
        for (path, stage), earlier in zip(_stages(chain, folder.path).items(), [None, *systems], strict=False):
            train(stage.model_copy(update={"hub": None}), path, earlier)  # the whole run pushes, after its evaluation
        evaluator, count = Evaluator(str(path), system=systems[-1]), stage.data.validation_samples
        source = recipe_inputs(evaluator.metadata, systems[-1], stage.data, "validation")
        result = evaluator.on_source(source, count) if isinstance(source, FileInputs) else evaluator.on_draws(count)
        logger.info(
            "Verifiability: %.1f%% greedy, on %d validation draws.", 100 * result["verifiability"], result["samples"]
        )
        if state.is_main_process:
            folder.adopt(path)
            add_results(folder.path, result, system=systems[-1])


def _train_rounds(recipe: Recipe, folder: RunFolder, state: PartialState, earlier: ProofSystem | None) -> None:
    """The last round's model becomes the folder's own, with the rounds recorded as one stage."""
    task = _task(recipe, folder.path, system_of(recipe, earlier))
    record, system = training_record(settings_of(recipe), task.args), task.codec.system
    with writing(folder, state):
        last = expert.train_rounds(recipe, system, folder.path, state, partial(train, earlier=system))
        if state.is_main_process:
            folder.adopt(last)
            rounds = (TrainingFile.read(last) or record).stages[-recipe.method.rounds :]
            record.stages[-1].steps, record.stages[-1].rows = sum(r.steps for r in rounds), sum(r.rows for r in rounds)
            record.write(folder.path)
            add_results(folder.path, system=system)
