"""Reading a trainer's saved log without torch, and summarising the logs of a sweep."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from hf_selfprove.config.saved import SweepFile

DECODINGS = {"greedy": "eval_verifiability", "temperature 1": "eval_verifiability_sampled"}


class State(BaseModel):
    global_step: int
    max_steps: int
    log_history: list[dict[str, Any]]


def read_state(folder: Path) -> State | None:
    """The saved log, or None if it is missing or is being written just now."""
    try:
        return State.model_validate_json((folder / "trainer_state.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


class Spread(NamedTuple):
    """A rate over the seeds of one setting."""

    mean: float
    least: float
    most: float

    def __str__(self) -> str:
        return f"{self.mean:.1%}" + (f" ({self.least:.1%} to {self.most:.1%})" if self.least < self.most else "")


@dataclass(frozen=True)
class Setting:
    """One combination of the values that a sweep varies, with its results."""

    labels: dict[str, str]
    seeds: int
    """How many seeds have a result."""
    rates: dict[str, Spread]
    """The verifiability, for each of `DECODINGS`."""


def summarise(folder: Path, grid: SweepFile) -> list[Setting]:
    settings = []
    for labels in grid.settings():
        runs = [rates for seed in range(grid.seeds) if (rates := _validation(folder / grid.folder(labels, seed)))]
        found = {name: values for name in DECODINGS if (values := [rates[name] for rates in runs if name in rates])}
        spreads = {name: Spread(fmean(values), min(values), max(values)) for name, values in found.items()}
        settings.append(Setting(labels, len(runs), spreads))
    return settings


def _validation(run: Path) -> dict[str, float]:
    """The last validation in training. Unlike saved evaluations, it is measured the same way in every run."""
    state = read_state(run)
    entries = state.log_history if state else []
    return {name: entry[key] for entry in entries for name, key in DECODINGS.items() if key in entry}
