"""A run's output folder: who may write to it, stopping at a Ctrl-C, and resuming."""

import logging
import re
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, PartialState
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_selfprove.config.saved import RunFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.publishing.provenance import precision
from hf_selfprove.publishing.state import read_state
from hf_selfprove.writing import DRAFT

logger = logging.getLogger(__name__)

_LOCK = ".lock"
# These change what is shown or kept, and not what is learned.
_INCIDENTAL = re.compile(r"(stages\.\d+\.)?(hub|(\w+\.)*trainer\.(logging_|eval_|save_|report_to|disable_tqdm))")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    recipe: BaseModel
    reopening: tuple[str, ...] = ()
    """Keys that may change, after which the run has more to do."""

    def is_finished(self) -> bool:
        """Whether this recipe's run has ended here. Refuses a folder that holds anything but that run."""
        advice = "Choose a new or empty folder with `output=`."
        if not (record := RunFile.read(self.path)):
            if self.path.is_file() or any(not _is_bookkeeping(item.name) for item in self.path.glob("*")):
                raise SelfProveError(f"{self.path} already holds something else. {advice}")
            return False
        if not record.finished and all(_is_bookkeeping(item.name) for item in self.path.rglob("*") if item.is_file()):
            return False  # it stopped before it had saved anything, perhaps at a bad setting
        saved, finished = record.recipe, record.finished
        before, now = _flatten(_complete(saved, type(self.recipe))), _flatten(self.recipe.model_dump(mode="json"))
        for key in sorted(before.keys() | now.keys()):
            if not record.version and key.endswith("load_in_4bit") and not (before.get(key) or now.get(key)):
                continue  # 0.1.0 recorded false where the recipe was silent
            if before.get(key) != now.get(key) and key in self.reopening:
                finished = False
            elif before.get(key) != now.get(key) and not _INCIDENTAL.match(key):
                raise SelfProveError(
                    f"{self.path} holds a run of another recipe: {key} was {before.get(key)!r} and is now "
                    f"{now.get(key)!r}. {advice} To build on its model, set model.name_or_path."
                )
        return finished

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this run, and clear away checkpoints that were cut short."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise SelfProveError(
                f"Another run is writing to {self.path}. Wait for it, or use another `output=`."
            ) from None
        with held:
            self.record(finished=False)
            drop_torn_checkpoints(self.path)
            yield

    def record(self, finished: bool) -> None:
        recipe = self.recipe.model_dump(mode="json")
        RunFile(finished=finished, recipe=recipe, version=version("hf_selfprove")).write(self.path)

    def adopt(self, run: Path) -> None:
        """Make the model of a stage or a round this folder's own."""
        for file in run.iterdir():
            if file.is_file() and not _is_bookkeeping(file.name):
                shutil.copy(file, self.path)


def last_checkpoint(folder: Path) -> Path | None:
    return max(filter(read_state, _checkpoints(folder)), key=_step, default=None)


def drop_torn_checkpoints(folder: Path) -> None:
    """The trainer writes its state last, so a checkpoint without one was cut short."""
    for checkpoint in _checkpoints(folder):
        if not read_state(checkpoint):
            shutil.rmtree(checkpoint, ignore_errors=True)


def _checkpoints(folder: Path) -> list[Path]:
    return [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdecimal()]


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def fit(trainer: Trainer, method: str, folder: RunFolder, state: PartialState) -> None:
    """Train, resuming if possible, and save. A Ctrl-C saves a checkpoint, then raises KeyboardInterrupt."""
    args = trainer.args
    with writing(folder, state):
        logger.info(
            "Training %s parameters by %s on %d x %s, in %s.",
            *(f"{trainer.get_num_trainable_parameters():,}", method),
            *(args.world_size, args.device.type, precision(args)),
        )
        if checkpoint := last_checkpoint(folder.path):
            logger.info("Resuming from %s.", checkpoint)
        interrupt = SaveOnInterrupt(trainer.accelerator)
        trainer.add_callback(interrupt)
        with interrupt.listening():
            trainer.train(checkpoint)
        if interrupt.stopped:
            logger.warning("Stopped and saved at step %d. Run the same command to go on.", trainer.state.global_step)
            state.wait_for_everyone()  # a launcher kills the rest once one process exits
            raise KeyboardInterrupt
        trainer.save_model()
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
        return bool(self._accelerator.reduce(torch.tensor(int(self._signalled), device=self._accelerator.device)))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.was_signalled() and state.global_step < state.max_steps:
            self.stopped = control.should_save = control.should_training_stop = True


def _is_bookkeeping(name: str) -> bool:
    return name in (RunFile.file, _LOCK) or name.startswith(DRAFT)


def _complete(saved: dict[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    """With the defaults of any keys that are newer than the run."""
    try:
        return kind.model_validate(saved).model_dump(mode="json")
    except ValidationError:  # it is another kind of recipe, as the comparison will say
        return saved


def _flatten(data: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in data.items():
        value = dict(enumerate(value, start=1)) if key == "stages" else value
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
