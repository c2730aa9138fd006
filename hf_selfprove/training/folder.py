"""A run's output folder. `run.json` says which run it belongs to, so that no other run can take its place."""

import reprlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any

from accelerate import PartialState
from filelock import FileLock, Timeout

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import Chain, Recipe, stages_of
from hf_selfprove.config.saved import RunFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.publishing.state import read_state
from hf_selfprove.settings import read_settings
from hf_selfprove.writing import DRAFT

_LOCK = ".lock"
# Settings that begin so change what is shown or kept, and not what is learned.
_INCIDENTAL = ("hub", "log", "eval_", "save_", "dataloader_", "report_to", "disable_tqdm", "run_name", "local_rank")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    recipe: Recipe | Chain
    fingerprints: dict[str, str] = field(default_factory=dict)
    extendable: tuple[str, ...] = ()
    """Settings that may change, after which the same run has more to do."""

    def is_finished(self) -> bool:
        """Whether this recipe's run has ended here. Refuses a folder that holds anything but that run."""
        advice = "Choose a new or empty folder with `output=`."
        if not (record := RunFile.read(self.path)):
            if self.path.is_file() or any(not _is_bookkeeping(item.name) for item in self.path.glob("*")):
                raise SelfProveError(f"{self.path} already holds something else. {advice}")
            return False
        if not record.finished and all(_is_bookkeeping(item.name) for item in self.path.rglob("*") if item.is_file()):
            return False  # it stopped before it had saved anything, perhaps at a bad setting
        if difference := self.difference(record, Recipe.key_of):
            raise SelfProveError(
                f"{self.path} holds a run of another recipe: {difference}. {advice} To build on its model, set "
                "model.name_or_path."
            )
        return record.finished and not any(self._changes(record))

    def require_own(self, holds_work: bool = False) -> None:
        """For a script, whose folder may hold other files too. Refuses one with another run's model or checkpoints.

        `holds_work` says that the caller has found other work in it, such as finished stages.
        """
        if not (holds_work or any(self.path.glob("*model*.safetensors")) or last_checkpoint(self.path)):
            return
        record = RunFile.read(self.path)
        if difference := self.difference(record) if record else "it has no run.json":
            raise SelfProveError(
                f"{self.path} holds the work of another run: {difference}. Choose another folder, or set "
                "`overwrite_output_dir=` to True to replace that work."
            )

    def difference(
        self, record: RunFile, spell: Callable[[Recipe, str], str] = lambda recipe, name: f"`{name}=`"
    ) -> str | None:
        """Why `record` is of another run, if it is. `spell` gives a setting's name as the user knows it."""
        for number, stage, name, before, now in self._changes(record):
            if name not in self.extendable:
                place = f"in stage {number}, " if isinstance(self.recipe, Chain) else ""
                return f"{place}{spell(stage, name)} was {reprlib.repr(before)} and is now {reprlib.repr(now)}"
        for name, digest in self.fingerprints.items():
            if record.fingerprints.get(name, digest) != digest:
                return f"{name} has changed since"
        return None

    def _changes(self, record: RunFile) -> Iterator[tuple[int, Recipe, str, Any, Any]]:
        """Each setting that differs: the number and the recipe of its stage, its name, and its two values."""
        saved = [_arguments(sections) for sections in record.recipe.get("stages", [record.recipe])]
        for number, (before, stage) in enumerate(zip_longest(saved, stages_of(self.recipe)), start=1):
            before, now = before or {}, stage.arguments() if stage else {}
            for name in dict.fromkeys([*now, *before]):
                if before.get(name) != now.get(name) and not name.rpartition(".")[2].startswith(_INCIDENTAL):
                    yield number, stage or Recipe(), name, before.get(name), now.get(name)

    @contextmanager
    def claimed(self, state: PartialState, discarded: Sequence[Path] = ()) -> Iterator[None]:
        """The main process holds the folder for this run, and clears away checkpoints that were cut short."""
        state.wait_for_everyone()  # each has looked at the folder before it changes
        with ExitStack() as held:
            if state.is_main_process:
                try:
                    self.path.mkdir(parents=True, exist_ok=True)
                    held.enter_context(FileLock(self.path / _LOCK).acquire(blocking=False))
                    self.record(False, discarded)
                except Timeout:
                    raise SelfProveError(
                        f"Another run is writing to {self.path}. Wait, or use another folder."
                    ) from None
                except OSError as error:
                    raise unwritable(self.path, error) from None
                drop_torn_checkpoints(self.path)
            state.wait_for_everyone()
            yield

    @contextmanager
    def writing(self, state: PartialState) -> Iterator[None]:
        """For a run of several trainings: claims the folder, and marks the run as finished if the block ends well."""
        with self.claimed(state):
            yield
            if state.is_main_process:
                self.record(finished=True)
        state.wait_for_everyone()

    def record(self, finished: bool, discarded: Sequence[Path] = ()) -> None:
        """Marks the folder as this run's. Another run's checkpoints, which are `discarded`, have to go first."""
        for checkpoint in discarded:
            shutil.rmtree(checkpoint)
        facts: dict[str, Any] = {"recipe": self.recipe.sections(), "fingerprints": self.fingerprints}
        RunFile(finished=finished, version=version("hf_selfprove"), **facts).write(self.path)

    def adopt(self, run: Path) -> None:
        """Make the model of a stage or a round this folder's own."""
        for file in run.iterdir():
            if file.is_file() and not _is_bookkeeping(file.name):
                shutil.copy(file, self.path)


def unwritable(folder: Path, error: OSError) -> SelfProveError:
    return SelfProveError(f"Cannot write to {folder}: {error.strerror}. Use another folder.")


def last_checkpoint(folder: Path) -> Path | None:
    return max(filter(read_state, checkpoints(folder)), key=_step, default=None)


def checkpoint_format(checkpoint: Path) -> Metadata | None:
    file = checkpoint / "tokenizer_config.json"
    return Metadata.read(read_settings(file)) if file.is_file() else None


def drop_torn_checkpoints(folder: Path) -> None:
    """The trainer writes its state last, so a checkpoint without one was cut short."""
    for checkpoint in checkpoints(folder):
        if not read_state(checkpoint):
            shutil.rmtree(checkpoint, ignore_errors=True)


def checkpoints(folder: Path) -> list[Path]:
    return [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdecimal()]


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_bookkeeping(name: str) -> bool:
    return name in (RunFile.file, _LOCK) or name.startswith(DRAFT)


def _arguments(sections: dict[str, Any]) -> dict[str, Any]:
    try:
        return Recipe.from_sections(sections).arguments()
    except SelfProveError:  # it is another kind of run, as the comparison will say
        return {}
