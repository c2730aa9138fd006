"""Running one trainer in its folder: resuming, a Ctrl-C, and saving."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from accelerate import PartialState
from transformers import PreTrainedModel, TrainingArguments

from hf_selfprove.config.recipe import Section
from hf_selfprove.config.saved import TrainingFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.publishing.provenance import training_record
from hf_selfprove.training.callbacks import SaveOnInterrupt
from hf_selfprove.training.folder import RunFolder
from hf_selfprove.training.guarded import GuardedTrainer
from hf_selfprove.training.speed import tuned_process

logger = logging.getLogger(__name__)


@contextmanager
def starting(model: PreTrainedModel, args: TrainingArguments) -> Iterator[None]:
    """For building a trainer on `model`."""
    if args.bf16 and args.device.type == "cpu":
        model.set_attn_implementation("eager")  # in bf16, a CPU's fused attention is several times slower
    try:
        yield
    except (ValueError, ImportError, RuntimeError) as error:  # such as a tracker that is not installed
        raise SelfProveError(f"The trainer cannot start: {error}") from error


def precision(args: TrainingArguments) -> str:
    return "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"


def begin_record(recipe: Section, args: TrainingArguments) -> TrainingFile:
    """Begun before training, since the start model may be gone by the end."""
    return training_record(recipe, processes=args.world_size, device=args.device.type, precision=precision(args))


def fit(trainer: GuardedTrainer, method: str, folder: RunFolder, state: PartialState, save: Callable[[], None]) -> None:
    """`save` is called in every process when training has ended. A Ctrl-C saves, then raises KeyboardInterrupt."""
    args = trainer.args
    with writing(folder, state):
        logger.info(
            "Training %s parameters by %s on %d x %s, in %s.",
            *(f"{trainer.get_num_trainable_parameters():,}", method),
            *(args.world_size, args.device.type, precision(args)),
        )
        if checkpoint := folder.last_checkpoint():
            logger.info("Resuming from %s.", checkpoint)
        interrupt = SaveOnInterrupt(trainer.accelerator)
        trainer.add_callback(interrupt)
        with interrupt.listening(), tuned_process(len(trainer.setup.tokenizer), args.device):
            trainer.train_from(checkpoint)
        if interrupt.stopped:
            logger.warning("Stopped and saved at step %d. Run the same command to go on.", trainer.state.global_step)
            state.wait_for_everyone()  # a launcher kills the rest once one process exits
            raise KeyboardInterrupt
        save()
    if interrupt.was_signalled():  # too late to stop this run, but not the stages or the runs after it
        raise KeyboardInterrupt


@contextmanager
def writing(folder: RunFolder, state: PartialState) -> Iterator[None]:
    """One process holds the folder, and marks the run as finished if the block ends well."""
    state.wait_for_everyone()  # each has looked at the folder before it changes
    with folder.claimed() if state.is_main_process else nullcontext():
        state.wait_for_everyone()
        yield
        if state.is_main_process:
            folder.record(finished=True)
    state.wait_for_everyone()
    logger.info("Saved the model to %s.", folder.path)
