"""From a recipe to a trained model in a folder."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_selfprove.config.recipe import EXPERT_ITERATION, Chain, Recipe, stages_of
from hf_selfprove.config.saved import TrainingFile
from hf_selfprove.data.inputs import FileInputs
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.models import Evaluator
from hf_selfprove.evaluation.soundness import require_sound
from hf_selfprove.legibility.checkability.trainer import CheckabilityTrainer
from hf_selfprove.legibility.markovian.trainer import MarkovianTrainer
from hf_selfprove.legibility.staged import stage_folders, staged_folder
from hf_selfprove.models.hardware import processes
from hf_selfprove.models.loading import base_of, is_adapter
from hf_selfprove.models.start import existing_base
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.publishing.cards import add_results
from hf_selfprove.publishing.export import check_merge
from hf_selfprove.publishing.provenance import history_of, training_record
from hf_selfprove.publishing.push import check_login, push
from hf_selfprove.systems import system_class
from hf_selfprove.training import expert
from hf_selfprove.training.fingerprints import fingerprints
from hf_selfprove.training.folder import RunFolder, last_checkpoint
from hf_selfprove.training.interrupts import fit
from hf_selfprove.training.recipes import build_config, lora_config, naming_keys, system_of, unused_keys
from hf_selfprove.training.rl import RLVFTrainer, VerifierGRPOTrainer, VerifierPPOTrainer
from hf_selfprove.training.sft import TranscriptTrainer
from hf_selfprove.training.task import Task, resolve

logger = logging.getLogger(__name__)

TRAINERS: dict[str, Any] = {
    "sft": TranscriptTrainer,
    "rlvf": RLVFTrainer,
    "grpo": VerifierGRPOTrainer,
    "ppo": VerifierPPOTrainer,
    EXPERT_ITERATION: TranscriptTrainer,  # in each round
    "markovian": MarkovianTrainer,
    "checkability": CheckabilityTrainer,
}


@naming_keys()
def train(recipe: Recipe | Chain, output: Path, earlier: ProofSystem | None = None) -> None:
    """Train into `output`, going on from its last whole checkpoint. A Ctrl-C saves, then raises KeyboardInterrupt.

    `earlier` is the system of the stage before this one.
    """
    folder, state, stages = run_folder(recipe, output), launch(recipe), stages_of(recipe)
    hub = stages[-1].hub if state.is_main_process else None
    if hub:
        check_login(hub, output)
    if folder.is_finished():
        logger.info("%s already holds this recipe's finished model.", output)
    elif isinstance(recipe, Chain):
        _train_stages(recipe, folder, state)
    elif recipe.method == EXPERT_ITERATION:
        _train_rounds(recipe, folder, state, earlier)
    elif not recipe.trains_prover:
        _train_without_verifier(recipe, folder)
    else:
        _train_one(recipe, folder, earlier)
    if hub:
        system = next((stage.system for stage in reversed(stages) if stage.system), None)
        logger.info("Pushed the model to %s.", push(str(output), hub, system=system).url)


def run_folder(recipe: Recipe | Chain, output: Path) -> RunFolder:
    if isinstance(recipe, Recipe) and not recipe.trains_prover:
        return staged_folder(recipe, output, recipe.model, recipe.train_dataset)
    digests: dict[str, str] = {}
    for number, stage in enumerate(stages_of(recipe), start=1):
        system = system_class(stage.system) if stage.system else None
        found = fingerprints(system, stage.model, stage.train_dataset, stage.settings.get("inputs"))
        digests |= {name if number == 1 else f"{name} of stage {number}": digest for name, digest in found.items()}
    return RunFolder(output, recipe, digests)


def launch(recipe: Recipe | Chain) -> PartialState:
    return processes(stages_of(recipe)[0].settings)


@naming_keys()
def check(recipe: Recipe | Chain, output: Path) -> list[Task]:
    """Refuses now what would otherwise be refused only after other stages or runs. Gives the task of each stage."""
    tasks: list[Task] = []
    for path, stage in (_stages(recipe, output) if isinstance(recipe, Chain) else {output: recipe}).items():
        previous = tasks[-1] if tasks else None
        task = _task(stage, path, previous.codec.system if previous else None, previous)
        if stage.method != EXPERT_ITERATION:
            TRAINERS[stage.method].dataset(task)
        if task.model is None:
            task.load_model()  # only building it shows whether its sizes fit
        tasks.append(task)
    return tasks


def _arguments(recipe: Recipe, output: Path, earlier: ProofSystem | None) -> dict[str, Any]:
    return {
        "model": recipe.model,
        **({"system": system_of(recipe, earlier)} if recipe.trains_prover else {}),
        "args": build_config(TRAINERS[recipe.method].config_type, recipe, output),
        "train_dataset": recipe.train_dataset,
        "peft_config": lora_config(recipe.lora),
    }


def _task(recipe: Recipe, output: Path, earlier: ProofSystem | None, previous: Task | None = None) -> Task:
    if is_expert := recipe.method == EXPERT_ITERATION:
        recipe = recipe.with_settings(samples=recipe.settings.get("samples", expert.INPUTS))
    task = resolve(recipe.method, **_arguments(recipe, output, earlier), previous=previous)
    if recipe.hub:
        check_merge(recipe.hub, task.adapter_base)
    if is_expert:
        expert.check(recipe, task)
    return task


def build_trainer(recipe: Recipe, output: Path, earlier: ProofSystem | None = None) -> Any:
    if recipe.hub and recipe.trains_prover:
        _task(recipe, output, earlier)  # a model that could not be pushed is refused before it is loaded
    arguments = _arguments(recipe, output, earlier)
    if recipe.lora is not None and (checkpoint := last_checkpoint(output)) and is_adapter(checkpoint):
        arguments["args"].model_revision = base_of(checkpoint)[1]  # its branch may have moved on
    try:
        return TRAINERS[recipe.method](**arguments)
    except (ValueError, ImportError, RuntimeError) as error:  # such as a tracker that is not installed
        raise SelfProveError(f"The trainer cannot start: {error}") from error


def _train_one(recipe: Recipe, folder: RunFolder, earlier: ProofSystem | None) -> None:
    trainer = build_trainer(recipe, folder.path, earlier)
    trainer.run_folder = folder  # the records then hold the recipe as its author wrote it
    if unused := unused_keys(recipe):
        logger.warning("Not used in this run: %s.", "; ".join(unused))
    fit(trainer, recipe.method)
    if (goal := trainer.args.stop_at) and trainer.results:
        is_reached = trainer.is_at_target(*(result["verifiability"] for result in trainer.results[1:]))
        verdict = "was" if is_reached else "was NOT"
        logger.info("method.stop_at (%g) %s reached, after %d steps.", goal, verdict, trainer.state.global_step)


def _train_without_verifier(recipe: Recipe, folder: RunFolder) -> None:
    trainer = build_trainer(recipe, folder.path)
    if recipe.hub:
        check_merge(recipe.hub, existing_base(trainer.model, None))
    trainer.run_folder = folder
    trainer.train(resume_from_checkpoint=bool(stage_folders(folder.path)))
    trainer.save_model()
    logger.info("Saved the model to %s.", folder.path)


def _stages(chain: Chain, output: Path) -> dict[Path, Recipe]:
    """Each stage by its folder. It starts from the one before, and only the last may push."""
    stages: dict[Path, Recipe] = {}
    for number, stage in enumerate(chain.stages, start=1):
        if stages:  # by an absolute path, so that the run can be resumed from another directory
            stage = replace(stage, model=str(next(reversed(stages)).resolve())).with_settings(model_revision=None)
        stages[output / f"stage-{number}"] = stage if number == len(chain.stages) else replace(stage, hub=None)
    return stages


def _train_stages(chain: Chain, folder: RunFolder, state: PartialState) -> None:
    """The last stage's model is evaluated, and becomes the folder's own."""
    tasks = check(chain, folder.path)
    systems, last = [task.codec.system for task in tasks], tasks[-1]
    with folder.writing(state):
        for (path, stage), earlier in zip(_stages(chain, folder.path).items(), [None, *systems], strict=False):
            train(replace(stage, hub=None), path, earlier)  # the whole run pushes, after its evaluation
        evaluator, source = Evaluator(str(path), system=systems[-1]), last.inputs("validation")
        count = last.args.validation_samples
        result = evaluator.on_source(source, count) if isinstance(source, FileInputs) else evaluator.on_draws(count)
        require_sound(result)
        logger.info(
            "Verifiability: %.1f%% greedy, on %d validation draws.", 100 * result["verifiability"], result["samples"]
        )
        if state.is_main_process:
            folder.adopt(path)
            add_results(folder.path, result, system=systems[-1])
    logger.info("Saved the model to %s.", folder.path)


def _train_rounds(recipe: Recipe, folder: RunFolder, state: PartialState, earlier: ProofSystem | None) -> None:
    """The last round's model becomes the folder's own, with the rounds recorded as one stage."""
    task, history = _task(recipe, folder.path, earlier), history_of(recipe)
    system = task.codec.system
    with folder.writing(state):
        last = expert.train_rounds(recipe, system, folder.path, state, partial(train, earlier=system))
        if state.is_main_process:
            folder.adopt(last)
            rounds = (TrainingFile.read(last) or history).stages[len(history.stages) :]
            steps, rows = sum(each.steps for each in rounds), sum(each.rows for each in rounds)
            training_record(history, recipe, task.args, steps, rows).write(folder.path)
            add_results(folder.path, system=system)
    logger.info("Saved the model to %s.", folder.path)
