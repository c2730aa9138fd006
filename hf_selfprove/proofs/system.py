"""The interface of a proof system."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Challenge, Claim, Message

if TYPE_CHECKING:
    from hf_selfprove.proofs.annotation import Annotation

InputT = TypeVar("InputT", bound=Message)
ClaimT = TypeVar("ClaimT", bound=Claim)
Sampler = Callable[[Random, int], Message]
"""Draws an input whose size is at most the given bound."""

MAX_SOUNDNESS_ERROR = 0.001


class ProofSystem(BaseModel, Generic[InputT, ClaimT]):
    """Typed messages and a verifier. A subclass's fields are its parameters, which are validated on loading.

    Only `verify` is required. The first sampler and the first annotation are the defaults.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: ClassVar[str]
    guarantee: ClassVar[str]
    input_type: ClassVar[type[Message]]
    claim_type: ClassVar[type[Claim]]
    samplers: ClassVar[Mapping[str, Sampler]] = {}

    @abstractmethod
    def verify(self, x: InputT, claim: ClaimT, coins: Random) -> Generator[Challenge, Any, None] | None:
        """Return to accept, or raise `Reject`. For more rounds, yield a `Challenge` and be sent the reply."""

    @property
    def rounds(self) -> int:
        """The most messages that the prover sends."""
        return 1

    @property
    def soundness_error(self) -> float:
        """The most that any prover's chance of getting a wrong answer accepted can be, on any input."""
        return 0.0

    def solve(self, x: InputT) -> object | None:
        """The right answer, or None without a solver. Only evaluation calls it."""
        return None

    def prove(self, x: InputT) -> Generator[Message, Any, None]:
        """The honest prover: yields the claim, then is sent each challenge and yields its reply."""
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
                f"{limit:g}. Allow fewer attempts, use stronger parameters, or raise the limit."
            )
        return error
