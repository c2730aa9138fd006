"""study.json, which holds the findings of checkability training or Markovian training as tables."""

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from hf_selfprove.config.metadata import StudyMethod
from hf_selfprove.config.saved import SavedFile


class Figure(BaseModel):
    """A measured rate or mean, with its 95% confidence interval."""

    value: FiniteFloat
    interval: tuple[FiniteFloat, FiniteFloat]
    samples: NonNegativeInt
    is_rate: bool = True

    def __str__(self) -> str:
        form = "{:z.1%}" if self.is_rate else "{:z.2f}"
        return f"{form} ({form} to {form})".format(self.value, *self.interval)


Cells = dict[str, Figure | int | str | None]
"""One line of a table, by column. A cell is None where nothing could be measured."""


class Table(BaseModel):
    note: str
    plotted: list[str] = []
    """The columns that a report plots against the first one."""
    rows: list[Cells] = []

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def cells(self) -> list[list[str]]:
        return [["n/a" if row.get(name) is None else str(row[name]) for name in self.columns] for row in self.rows]


class StudyFile(SavedFile):
    file = "study.json"

    method: StudyMethod
    problems: str
    """A description of the problems on which the figures were measured."""
    tables: dict[str, Table] = Field(default_factory=dict)
    examples: list[dict[str, str]] = Field(default_factory=list)
