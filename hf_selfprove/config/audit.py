"""What an audit finds, as it is printed and saved."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from hf_selfprove.config.saved import SavedFile

Share = Annotated[float, Field(ge=0, le=1)]


class Counts(BaseModel):
    inputs: PositiveInt
    failures: NonNegativeInt
    wrong_answers: NonNegativeInt | None


class Exposure(BaseModel):
    """How often one distribution meets one kind of fault, and the chance that a test set from it would meet none."""

    distribution: str
    fault: Literal["wrong answers", "failures"]
    draws: PositiveInt
    found: NonNegativeInt
    rate: Share
    interval: tuple[Share, Share]
    missed: dict[PositiveInt, tuple[Share, Share, Share]]
    """By the size of the test set: the chance at the measured rate, and its least and its greatest in the interval."""

    def shown(self, size: int) -> str:
        """The chance for a test set of `size` inputs, as a table's cell."""
        chance, least, greatest = self.missed.get(size, (1.0, 0.0, 1.0))
        if least == greatest:
            return f"{chance:.1%}"
        return f"{chance:.0%} [{100 * least:.0f}, {100 * greatest:.0f}]" if self.found else f"{least:.0%} or more"


class Axis(BaseModel):
    name: str
    labels: list[str] = Field(min_length=1, max_length=64)


class FailureMap(BaseModel):
    """The numbers of tried inputs and of failures, in a grid over two properties of the input."""

    rows: Axis
    columns: Axis
    inputs: list[list[NonNegativeInt]]
    failures: list[list[NonNegativeInt]]

    @model_validator(mode="after")
    def _fills_its_axes(self) -> Self:
        shape = [len(self.columns.labels)] * len(self.rows.labels)
        if not shape == list(map(len, self.inputs)) == list(map(len, self.failures)):
            raise ValueError("The map's counts do not fit its axes")
        return self


class Failure(BaseModel):
    input: dict[str, Any]
    claimed: Any
    wrong: bool | None
    reason: str | None
    source: str
    split: str


class AuditFile(Counts, SavedFile):
    file = "audit.json"

    model: str
    system: str
    bound: PositiveInt | None
    exhaustive: bool
    wrong_answers_verified: NonNegativeInt | None
    undecided: NonNegativeInt
    set_aside: NonNegativeInt
    soundness_error: Share
    reasons: dict[str, PositiveInt]
    breakdown: dict[str, dict[str, Counts]]
    exposures: list[Exposure]
    map: FailureMap
    examples: list[Failure]
    faults: dict[str, PositiveInt] = {}
    malformed: list[str] = []
    interrupted: bool = False
    unsound: str | None = None
    """What shows that the verifier is unsound, if anything does."""

    @property
    def test_sizes(self) -> list[int]:
        return sorted({size for exposure in self.exposures for size in exposure.missed})

    def summary(self) -> list[str]:
        scope = f"up to {self.bound:,}" if self.bound else "of the file"
        count = f"all {self.inputs:,} inputs" if self.exhaustive else f"{self.inputs:,} distinct inputs"
        lines = [f"{self.model} fails on {self.failures:,} of {count} {scope}, greedy, at one attempt."]
        if self.wrong_answers is None:
            lines.append(f"The system {self.system!r} has no solver, so wrong answers cannot be told from bad proofs.")
        else:
            lines.append(f"Without its verifier it would have returned {self.wrong_answers:,} wrong answer(s).")
            lines.append(f"The verifier let {self.wrong_answers_verified:,} of them through.")
            if self.undecided:
                lines.append(f"The system could not tell whether {self.undecided:,} other answer(s) are right.")
        if self.unsound:
            lines.append("So the verifier is unsound. `selfprove check` looks for more such answers.")
        elif self.wrong_answers_verified:
            lines.append(f"Its stated soundness error is {self.soundness_error:g}. `selfprove check` tests that.")
        if self.set_aside:
            # A file of release 0.1.0 lists neither, and left such inputs out of its counts.
            counted = "count as failures" if self.faults or self.malformed else "are in no count"
            lines.append(f"{self.set_aside:,} input(s) got no verdict, and {counted}.")
        if not self.exhaustive:
            lines.append("The inputs that were not judged may hold more failures.")
            if len(self.breakdown.get("source", ())) > 1:
                lines.append("The search seeks failures out, so these counts overstate the rate of failure.")
        return lines
