"""Running a recipe's trainer to its end, or to a Ctrl-C that loses no work."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_selfprove.publishing.provenance import precision
from hf_selfprove.training.folder import last_checkpoint

logger = logging.getLogger(__name__)


def fit(trainer: Trainer, method: str) -> None:
    """Train, resuming if possible, and save. A Ctrl-C saves a checkpoint, then raises KeyboardInterrupt."""
    args = trainer.args
    logger.info(
        "Training %s parameters by %s on %d x %s, in %s.",
        *(f"{trainer.get_num_trainable_parameters():,}", method),
        *(args.world_size, args.device.type, precision(args)),
    )
    if checkpoint := last_checkpoint(Path(args.output_dir)):
        logger.info("Resuming from %s.", checkpoint)
    interrupt = SaveOnInterrupt(trainer.accelerator)
    trainer.add_callback(interrupt)
    with interrupt.listening():
        trainer.train(checkpoint)
    if interrupt.stopped:
        logger.warning("Stopped and saved at step %d. Run the same command to go on.", trainer.state.global_step)
        trainer.accelerator.wait_for_everyone()  # a launcher kills the rest once one process exits
        raise KeyboardInterrupt
    trainer.save_model()
    logger.info("Saved the model to %s.", args.output_dir)
    if interrupt.was_signalled():  # too late to stop this run, but not the stages or the runs after it
        raise KeyboardInterrupt


class SaveOnInterrupt(TrainerCallback):
    """The first Ctrl-C or SIGTERM finishes the step, saves and stops. A second one acts as usual."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._signalled = False
        self.stopped = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.getsignal(number) for number in numbers}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def request_stop(*_: object) -> None:
            self._signalled = True
            if self._accelerator.num_processes == 1:  # a launcher passes the terminal's signal on a second time
                restore()

        for number in numbers:
            signal.signal(number, request_stop)
        try:
            yield
        finally:
            restore()

    def was_signalled(self) -> bool:
        """In any process, since all must stop at the same point."""
        if self._accelerator.num_processes == 1:  # a tensor would make each step wait for the device
            return self._signalled
        return bool(self._accelerator.reduce(torch.tensor(int(self._signalled), device=self._accelerator.device)))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.was_signalled() and state.global_step < state.max_steps:
            self.stopped = control.should_save = control.should_training_stop = True
