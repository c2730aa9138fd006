"""The trainer's saved log, read without torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError


class State(BaseModel):
    global_step: int
    max_steps: int
    log_history: list[dict[str, Any]]


def read_state(folder: Path) -> State | None:
    """None if it is missing, or is being written just now."""
    try:
        return State.model_validate_json((folder / "trainer_state.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None
