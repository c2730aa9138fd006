"""From a recipe to a trained model in a folder."""

import logging
from contextlib import nullcontext
from pathlib import Path

import torch
from accelerate import PartialState
from transformers import PreTrainedModel, set_seed

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.models.build import build_model
from hf_selfprove.models.hardware import processes
from hf_selfprove.models.loading import load_model, locate
from hf_selfprove.models.start import resolve_start
from hf_selfprove.training.arguments import build_arguments, check_keys
from hf_selfprove.training.base import ProverTrainer, Setup
from hf_selfprove.training.callbacks import SaveOnInterrupt
from hf_selfprove.training.folder import RunFolder
from hf_selfprove.training.sft import TranscriptTrainer
from hf_selfprove.training.speed import tuned_process

logger = logging.getLogger(__name__)

METHODS: dict[str, type[ProverTrainer]] = {"sft": TranscriptTrainer}


def train(recipe: Recipe, output: Path) -> None:
    """Train into `output`, going on from its last whole checkpoint. A Ctrl-C saves, then raises KeyboardInterrupt."""
    state = processes(cpu=recipe.trainer.get("use_cpu", False))
    folder = RunFolder(output, recipe)
    if folder.is_finished():
        logger.info("%s already holds this recipe's finished model.", output)
        return
    trainer = build_trainer(recipe, output, state)
    with folder.claimed() if state.is_main_process else nullcontext():
        state.wait_for_everyone()
        if checkpoint := folder.last_checkpoint():
            logger.info("Resuming from %s.", checkpoint)
        interrupt = SaveOnInterrupt(trainer.accelerator)
        trainer.add_callback(interrupt)
        with interrupt.listening(), tuned_process(len(trainer.setup.tokenizer)):
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        if interrupt.stopped:
            logger.warning("Stopped and saved at step %d. Run the same command to go on.", trainer.state.global_step)
            raise KeyboardInterrupt
        trainer.save_model()
        trainer.save_state()
        if state.is_main_process:
            folder.record(finished=True)
    state.wait_for_everyone()
    logger.info("Saved the model to %s.", output)


def build_trainer(recipe: Recipe, output: Path, state: PartialState) -> ProverTrainer:
    """Every refusal that needs no weights comes before they are fetched."""
    method = METHODS[recipe.method.name]
    check_keys(method.config_type, recipe.trainer)
    start = resolve_start(recipe)
    codec = start.metadata.codec(start.tokenizer)
    codec.system.total_soundness_error(attempts=1)
    args = build_arguments(method.config_type, recipe, method.defaults(recipe, codec), output, state, start.hidden_size)
    setup = Setup(recipe, start.metadata, start.tokenizer, codec, args)
    dataset = method.dataset(setup)
    set_seed(args.seed)
    trainer = method(setup, _model(setup), dataset)
    logger.info(
        "Training %s parameters by %s on %d x %s, in %s.",
        f"{trainer.get_num_trainable_parameters():,}",
        recipe.method.name,
        args.world_size,
        args.device.type,
        "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
    )
    return trainer


def _model(setup: Setup) -> PreTrainedModel:
    section = setup.recipe.model
    if not section.name_or_path:
        return build_model(section, setup.codec, setup.tokenizer)
    return load_model(locate(section.name_or_path, section.revision), torch.float32, trainable=True)
