"""A run's output folder: who may write to it, and where to resume from."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from hf_selfprove.errors import SelfProveError

FORMAT_VERSION = 1
_RECORD, _PENDING, _LOCK = "run.json", ".run.json.tmp", ".lock"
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
        try:
            record = json.loads((self.path / _RECORD).read_text(encoding="utf-8"))
            version, saved, finished = record["format_version"], record["recipe"], record["finished"]
        except (OSError, ValueError, KeyError, TypeError):
            if self.path.is_file() or any(item.name not in (_PENDING, _LOCK) for item in self.path.glob("*")):
                raise SelfProveError(f"{self.path} already holds something else. {advice}") from None
            return False
        if version != FORMAT_VERSION:
            raise SelfProveError(f"{self.path} holds a run of format version {version}. Upgrade hf_selfprove.")
        before, now = _flatten(_complete(saved, type(self.recipe))), _flatten(self.recipe.model_dump(mode="json"))
        for key in sorted(before.keys() | now.keys()):
            if before.get(key) != now.get(key) and key in self.reopening:
                finished = False
            elif before.get(key) != now.get(key) and not _INCIDENTAL.match(key):
                raise SelfProveError(
                    f"{self.path} holds a run of another recipe: {key} was {before.get(key)!r} and is now "
                    f"{now.get(key)!r}. {advice} To build on its model, set model.name_or_path."
                )
        return bool(finished)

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
        record = {"format_version": FORMAT_VERSION, "finished": finished, "recipe": self.recipe.model_dump(mode="json")}
        (self.path / _PENDING).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        (self.path / _PENDING).replace(self.path / _RECORD)

    def adopt(self, run: Path) -> None:
        """Make the model of a stage or a round this folder's own."""
        for file in run.iterdir():
            if file.is_file() and file.name not in (_RECORD, _PENDING, _LOCK):
                shutil.copy(file, self.path)

    def last_checkpoint(self) -> Path | None:
        return max(filter(_is_whole, self._checkpoints()), key=_step, default=None)

    def _checkpoints(self) -> list[Path]:
        return [path for path in self.path.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdecimal()]


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_whole(checkpoint: Path) -> bool:
    """The trainer writes its state last."""
    try:
        json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return False
    return True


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
