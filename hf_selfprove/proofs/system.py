"""The interface of a proof system."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Challenge, Claim, Message

if TYPE_CHECKING:
    from hf_selfprove.proofs.annotation import Annotation

InputT = TypeVar("InputT", bound=Message)
ClaimT = TypeVar("ClaimT", bound=Claim)
Sampler = Callable[[Random, int], Message]
"""Draws an input whose size is at most the given bound."""

MAX_SOUNDNESS_ERROR = 0.001
MAX_REPETITIONS = 256
MAX_BOUND = 10**60


class ProofSystem(BaseModel, Generic[InputT, ClaimT]):
    """Typed messages and a verifier. A subclass's fields are its parameters, which are validated on loading.

    Only `verify` is required. The first sampler and the first annotation are the defaults.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: ClassVar[str]
    guarantee: ClassVar[str]
    input_type: ClassVar[type[Message]]
    claim_type: ClassVar[type[Claim]]
    bound_unit: ClassVar[str] = ""
    """What the bound on drawn inputs counts, if it is not their value."""

    @abstractmethod
    def verify(self, x: InputT, claim: ClaimT, coins: Random) -> Generator[Challenge, Any, None] | None:
        """Return to accept, or raise `Reject`. For more rounds, yield a `Challenge` and be sent the reply."""

    def admit(self, x: InputT) -> None:
        """Raise `Reject` for an input that its type allows, but this system's parameters do not."""

    @property
    def rounds(self) -> int:
        """The most messages that the prover sends in one repetition."""
        return 1

    @property
    def runs(self) -> int:
        """How many times `verify` has to accept the same claim."""
        return 1

    @property
    def soundness_error(self) -> float:
        """The most that any prover's chance of getting a wrong answer accepted can be, on any input."""
        return 0.0

    @property
    def is_interactive(self) -> bool:
        """Whether a verdict rests on the verifier's own choices, so that a record of it proves nothing."""
        return self.soundness_error > 0 or self.rounds > 1

    def samplers(self) -> Mapping[str, Sampler]:
        """The distributions of inputs, by name."""
        return {}

    @property
    def bounds(self) -> tuple[int, int, int]:
        """The least, the default and the greatest bound that the samplers take."""
        return 1, 9999, MAX_BOUND

    def check_bound(self, bound: int) -> None:
        least, _, greatest = self.bounds
        if not least <= bound <= greatest:
            limit = f"{least} or more" if bound < least else f"at most {greatest}"
            raise SelfProveError(f"No inputs of {self.name!r} can be drawn at the bound {bound}. Make it {limit}.")

    def solve(self, x: InputT) -> object | None:
        """The right answer, or None without a solver. Only evaluation calls it."""
        return None

    def prove(self, x: InputT) -> Generator[Message, Any, None]:
        """The honest prover: yields the claim, then is sent each challenge and yields its reply. It uses no coins."""
        raise SelfProveError(f"The system {self.name!r} has no honest prover, so it has no transcripts to train on.")

    def annotations(self) -> "Mapping[str, type[Annotation]]":
        """The ways in which a model can write this system's dialogues, by name."""
        return {}

    def canonical(self, x: InputT) -> str:
        """A text that equivalent inputs share. Its hash decides the split."""
        return x.model_dump_json()

    def strata(self, x: InputT) -> Mapping[str, str]:
        """The groups that `x` falls in, by which an evaluation is broken down."""
        return {}

    def total_soundness_error(self, attempts: int, limit: float = MAX_SOUNDNESS_ERROR) -> float:
        """The soundness error over all allowed attempts, which must not exceed `limit`."""
        error = min(1.0, attempts * self.soundness_error)
        if not error <= limit:
            raise SelfProveError(
                f"The soundness error of {self.name!r} over {attempts} attempt(s) is {error:g}, above the limit of "
                f"{limit:g}. {self._stronger(limit / attempts)}, allow fewer attempts, or raise the limit."
            )
        return error

    def _stronger(self, limit: float) -> str:
        return "Use stronger parameters"


class RepeatedSystem(ProofSystem[InputT, ClaimT]):
    """A randomized verifier that is run several times on one claim, with fresh coins, and has to accept each time."""

    repetitions: Annotated[int, Field(ge=1, le=MAX_REPETITIONS, strict=True)] | None = None
    """By default, the fewest that bring the soundness error down to 0.001."""

    @property
    @abstractmethod
    def repetition_error(self) -> float:
        """The soundness error of one repetition."""

    @property
    def runs(self) -> int:
        return self.repetitions or self._fewest(MAX_SOUNDNESS_ERROR) or MAX_REPETITIONS

    @property
    def soundness_error(self) -> float:
        # A float that underflowed would claim a perfect verifier.
        return max(self.repetition_error**self.runs, sys.float_info.min)

    def _fewest(self, limit: float) -> int | None:
        error = self.repetition_error
        return next((count for count in range(1, MAX_REPETITIONS + 1) if 0 < error**count <= limit), None)

    def _stronger(self, limit: float) -> str:
        return f"Set repetitions to {count}" if (count := self._fewest(limit)) else super()._stronger(limit)
