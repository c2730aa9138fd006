"""What a report reads of a run: finished, in progress, or only its exported model."""

from dataclasses import dataclass, replace
from os.path import expanduser
from pathlib import Path

from hf_selfprove.config.audit import AuditFile
from hf_selfprove.config.metadata import Metadata, StudyMetadata
from hf_selfprove.config.saved import EvaluationFile, Result, Stage, SweepFile, TrainingFile
from hf_selfprove.config.study import StudyFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_path, locate_model
from hf_selfprove.publishing.state import State, read_state
from hf_selfprove.settings import read_settings


@dataclass(frozen=True)
class Run:
    name: str
    metadata: Metadata | None
    stage: Stage | None
    state: State | None
    results: list[Result]
    series: str
    """What a plot calls it. The seeds of one setting of a sweep share this."""

    def curve(self, key: str) -> list[tuple[float, float]]:
        """A logged value against the transcripts or rollouts so far."""
        entries = self.state.log_history if self.state else []
        if key == "loss":  # an RL method's loss says nothing of its progress
            entries = [entry for entry in entries if "reward" not in entry]
        points = ((entry.get("rows"), entry.get(key)) for entry in entries)
        return [(x, y) for x, y in points if isinstance(x, int | float) and isinstance(y, int | float)]

    @property
    def headline(self) -> Result | None:
        """The result to break down: greedy if there is one, and then the largest."""
        return max(self.results, key=lambda result: (not result.temperature, result.samples), default=None)


def locate_runs(names: list[str]) -> dict[str, Path]:
    """The folders, by the labels that they go by."""
    names = list(dict.fromkeys(names))
    return {label: locate_model(name, weights=False) for name, label in zip(names, _labels(names), strict=True)}


def read_runs(folders: dict[str, Path]) -> list[Run]:
    """Each stage or round counts as a run, and so does each run of a sweep."""
    runs = []
    for label, folder in folders.items():
        if grid := SweepFile.read(folder):
            places = [grid.folder(setting, seed) for setting in grid.settings() for seed in range(grid.seeds)]
            found = [run for at in places for run in _parts(folder / at, Path(label, at), Path(label, at.parent))]
        elif StudyFile.is_in(folder):
            continue  # it has tables of its own
        else:
            found = _parts(folder, Path(label), Path(label))
        if not (found or AuditFile.is_in(folder)):
            raise SelfProveError(
                f"{label} has no logs and no results yet. Give a folder that `selfprove train` has saved to, or run "
                "`selfprove eval --save` on it."
            )
        runs += found
    return runs


def _parts(folder: Path, name: Path, series: Path) -> list[Run]:
    stages = sorted([*folder.glob("stage-*"), *folder.glob("round-*")], key=lambda path: (len(path.name), path.name))
    found = [_read(stage, name / stage.name, series / stage.name) for stage in stages] or [_read(folder, name, series)]
    if stages and (results := EvaluationFile.results_in(folder)):  # the folder's own model is the last stage's
        found[-1] = replace(found[-1], results=results)
    return [run for run in found if run.state or run.results]


def _labels(names: list[str]) -> list[str]:
    """A path goes by as few of its last parts as tell the runs apart."""
    parts = [Path(expanduser(name)).resolve().parts if is_path(name) else (name,) for name in names]
    depths = range(1, max(map(len, parts)) + 1)
    depth = next((n for n in depths if len({part[-n:] for part in parts}) == len(set(parts))), 1)
    return ["/".join(part[-depth:]) for part in parts]


def _read(folder: Path, name: Path, series: Path) -> Run:
    states = {path: state for path in folder.glob("checkpoint-*") if (state := read_state(path))}
    if state := read_state(folder):
        states = {folder: state}
    latest = max(states, key=lambda path: states[path].global_step, default=folder)
    try:
        settings = read_settings(latest / "tokenizer_config.json")
    except FileNotFoundError:  # nothing is saved yet, or a run in progress has just dropped this checkpoint
        settings = {}
    metadata = None if StudyMetadata.read(settings) else Metadata.read(settings)
    stages = (TrainingFile.read(folder) or TrainingFile()).stages
    stage, results = stages[-1] if stages else None, EvaluationFile.results_in(folder)
    return Run(name.as_posix(), metadata, stage, states.get(latest), results, series.as_posix())
