"""A run's output folder: who may write to it, and where to resume from."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from hf_selfprove.config.saved import RunFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.publishing.state import read_state
from hf_selfprove.writing import DRAFT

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
        advice = "Choose a new or empty folder with --output."
        if not (record := RunFile.read(self.path)):
            if self.path.is_file() or any(not _is_bookkeeping(item.name) for item in self.path.glob("*")):
                raise SelfProveError(f"{self.path} already holds something else. {advice}")
            return False
        if not record.finished and all(_is_bookkeeping(item.name) for item in self.path.rglob("*") if item.is_file()):
            return False  # it stopped before it had saved anything, perhaps at a bad setting
        saved, finished = record.recipe, record.finished
        before, now = _flatten(_complete(saved, type(self.recipe))), _flatten(self.recipe.model_dump(mode="json"))
        for key in sorted(before.keys() | now.keys()):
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
                f"Another run is writing to {self.path}. Wait for it, or use another --output."
            ) from None
        with held:
            self.record(finished=False)
            for checkpoint in self._checkpoints():
                if not _is_whole(checkpoint):
                    shutil.rmtree(checkpoint)
            yield

    def record(self, finished: bool) -> None:
        RunFile(finished=finished, recipe=self.recipe.model_dump(mode="json")).write(self.path)

    def adopt(self, run: Path) -> None:
        """Make the model of a stage or a round this folder's own."""
        for file in run.iterdir():
            if file.is_file() and not _is_bookkeeping(file.name):
                shutil.copy(file, self.path)

    def last_checkpoint(self) -> Path | None:
        return max(filter(_is_whole, self._checkpoints()), key=_step, default=None)

    def _checkpoints(self) -> list[Path]:
        return [path for path in self.path.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdecimal()]


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_whole(checkpoint: Path) -> bool:
    """The trainer writes its state last."""
    return read_state(checkpoint) is not None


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
