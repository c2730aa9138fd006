"""What a study has found. A study is a run of one of the methods that have no exact verifier."""

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from hf_selfprove.config.metadata import StudyMethod
from hf_selfprove.config.saved import SavedFile


class Figure(BaseModel):
    value: FiniteFloat
    interval: tuple[FiniteFloat, FiniteFloat]
    """At 95%."""
    samples: NonNegativeInt
    is_rate: bool = True

    def __str__(self) -> str:
        form = "{:z.1%}" if self.is_rate else "{:z.2f}"
        return f"{form} ({form} to {form})".format(self.value, *self.interval)


Row = dict[str, Figure | int | str | None]
"""None where nothing could be measured."""


class Table(BaseModel):
    note: str
    plotted: list[str] = []
    """Columns to draw against the first."""
    rows: list[Row] = []

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def cells(self) -> list[list[str]]:
        return [["n/a" if row.get(name) is None else str(row[name]) for name in self.columns] for row in self.rows]


class StudyFile(SavedFile):
    file = "study.json"

    method: StudyMethod
    problems: str
    """What the figures are measured on."""
    tables: dict[str, Table] = Field(default_factory=dict)
    examples: list[dict[str, str]] = Field(default_factory=list)
