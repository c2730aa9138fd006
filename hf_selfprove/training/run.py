"""From a recipe to a trained model in a folder."""

import logging
from pathlib import Path

from accelerate import PartialState
from transformers import set_seed

from hf_selfprove.config.recipe import Chain, Recipe
from hf_selfprove.config.saved import TrainingFile
from hf_selfprove.data.inputs import FileInputs, recipe_inputs
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.models import Evaluator
from hf_selfprove.models.hardware import processes
from hf_selfprove.models.start import Start, check_machine, load_start, resolve_start
from hf_selfprove.publishing.cards import add_results
from hf_selfprove.publishing.export import check_merge
from hf_selfprove.publishing.push import check_login, push
from hf_selfprove.training import expert
from hf_selfprove.training.arguments import build_arguments, check_keys
from hf_selfprove.training.base import ProverTrainer, Setup
from hf_selfprove.training.fitting import begin_record, fit, starting, writing
from hf_selfprove.training.folder import RunFolder
from hf_selfprove.training.guarded import is_sharded
from hf_selfprove.training.ppo import PPOTrainer
from hf_selfprove.training.rl import RolloutTrainer
from hf_selfprove.training.rlvf import RLVFTrainer
from hf_selfprove.training.sft import TranscriptTrainer

logger = logging.getLogger(__name__)

METHODS: dict[str, type[ProverTrainer]] = {
    "sft": TranscriptTrainer,
    "rlvf": RLVFTrainer,
    "grpo": RolloutTrainer,
    "ppo": PPOTrainer,
    expert.NAME: TranscriptTrainer,  # in each round
}


def train(recipe: Recipe | Chain, output: Path) -> None:
    """Train into `output`, going on from its last whole checkpoint. A Ctrl-C saves, then raises KeyboardInterrupt."""
    state = launch(recipe)
    folder = RunFolder(output, recipe)
    hub = (recipe.stages[-1] if isinstance(recipe, Chain) else recipe).hub if state.is_main_process else None
    if hub:
        check_login(hub)
    if folder.is_finished():
        logger.info("%s already holds this recipe's finished model.", output)
    elif isinstance(recipe, Chain):
        _train_stages(recipe, folder, state)
    elif recipe.method.name == expert.NAME:
        _train_rounds(recipe, folder, state)
    else:
        _train_one(recipe, folder, state)
    if hub:
        logger.info("Pushed the model to %s.", push(str(output), hub).url)


def launch(recipe: Recipe | Chain) -> PartialState:
    first = recipe.stages[0] if isinstance(recipe, Chain) else recipe
    return processes(cpu=first.trainer.get("use_cpu", False))


def check(recipe: Recipe | Chain, output: Path, state: PartialState) -> None:
    """Refuse now what would otherwise be refused after other stages or runs have been trained."""
    start = None
    for path, stage in (_stages(recipe, output) if isinstance(recipe, Chain) else {output: recipe}).items():
        setup, start = _prepare(stage, path, state, start)
        if stage.method.name != expert.NAME:
            METHODS[stage.method.name].dataset(setup)
        if not stage.model.name_or_path:
            load_start(stage, start, state.device)  # only building a new model shows whether its sizes fit


def build_trainer(recipe: Recipe, output: Path, state: PartialState) -> ProverTrainer:
    setup, start = _prepare(recipe, output, state)
    method = METHODS[recipe.method.name]
    dataset = method.dataset(setup)
    set_seed(setup.args.seed)
    model = load_start(recipe, start, state.device)
    with starting(model, setup.args):
        return method(setup, model, dataset)


def _prepare(recipe: Recipe, output: Path, state: PartialState, previous: Start | None = None) -> tuple[Setup, Start]:
    """Settles and checks all that needs no weights."""
    method = METHODS[recipe.method.name]
    check_keys(method.config_type, recipe.trainer)
    check_machine(recipe, state.device)
    if recipe.method.muon_learning_rate and is_sharded():
        raise SelfProveError(
            "Muon needs whole weight matrices, and FSDP and DeepSpeed split them. Set method.muon_learning_rate to "
            "null, or launch with multi_gpu.yaml."
        )
    start = resolve_start(recipe, previous)
    if recipe.hub:
        check_merge(recipe.hub, start.shape.adapter_base)
    codec = start.metadata.codec(start.tokenizer)
    codec.system.total_soundness_error(attempts=1)
    if recipe.method.name == expert.NAME:
        expert.check(recipe, start)
    defaults = method.defaults(recipe, codec)
    args = build_arguments(method.config_type, recipe, defaults, output, state, start.shape.hidden_size)
    return Setup(recipe, start.tokenizer, args, start.metadata, codec, start.shape.positions), start


def _train_one(recipe: Recipe, folder: RunFolder, state: PartialState) -> None:
    trainer = build_trainer(recipe, folder.path, state)
    record = begin_record(recipe, trainer.args)
    if idle := recipe.idle_keys():
        logger.warning("Not used in this run: %s.", "; ".join(idle))

    def save() -> None:
        results = trainer.final_validation()
        if (goal := recipe.method.stop_at) and results:
            verdict = "was" if results[-1]["verifiability"] >= goal else "was NOT"
            logger.info("method.stop_at (%g) %s reached, after %d steps.", goal, verdict, trainer.state.global_step)
        trainer.save_model()
        trainer.save_state()
        if state.is_main_process:
            record.stages[-1].steps, record.stages[-1].rows = trainer.state.global_step, trainer.progress()["rows"]
            record.write(folder.path)
            add_results(folder.path, *results)

    fit(trainer, recipe.method.name, folder, state, save)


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
    check(chain, folder.path, state)
    with writing(folder, state):
        for path, stage in _stages(chain, folder.path).items():
            train(stage.model_copy(update={"hub": None}), path)  # the whole run pushes, after its evaluation
        evaluator, count = Evaluator(str(path)), stage.data.validation_samples
        source = recipe_inputs(evaluator.metadata, stage.data, "validation")
        result = evaluator.on_source(source, count) if isinstance(source, FileInputs) else evaluator.on_draws(count)
        logger.info(
            "Verifiability: %.1f%% greedy, on %d validation draws.", 100 * result["verifiability"], result["samples"]
        )
        if state.is_main_process:
            folder.adopt(path)
            add_results(folder.path, result)


def _train_rounds(recipe: Recipe, folder: RunFolder, state: PartialState) -> None:
    """The last round's model becomes the folder's own, with the rounds recorded as one stage."""
    record = begin_record(recipe, _prepare(recipe, folder.path, state)[0].args)
    with writing(folder, state):
        last = expert.train_rounds(recipe, folder.path, state, train)
        if state.is_main_process:
            folder.adopt(last)
            rounds = (TrainingFile.read(last) or record).stages[-recipe.method.rounds :]
            record.stages[-1].steps, record.stages[-1].rows = sum(r.steps for r in rounds), sum(r.rows for r in rounds)
            record.write(folder.path)
            add_results(folder.path)
