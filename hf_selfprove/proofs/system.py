"""The interface of a proof system: a task, its typed messages, and the verifier of its answers."""

import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.fields import plain
from hf_selfprove.proofs.messages import Challenge, Claim, Message, Reject
from hf_selfprove.proofs.prompts import prompt_key, row_prompt

if TYPE_CHECKING:
    from hf_selfprove.proofs.annotation import Annotation

InputT = TypeVar("InputT", bound=Message)
ClaimT = TypeVar("ClaimT", bound=Claim)
SystemT = TypeVar("SystemT", bound="ProofSystem")
Sampler = Callable[[Random, int], Message]
"""Draws an input whose size is at most the given bound."""

MAX_SOUNDNESS_ERROR = 0.001
MAX_REPETITIONS = 256
MAX_BOUND = 10**60
NAME = r"[a-z0-9][a-z0-9-]{0,63}"


class FileFormat(NamedTuple):
    """A kind of text file that holds one system's inputs, such as DIMACS."""

    suffix: str
    opening: re.Pattern[str]
    """Matches such a file's first line that is not blank."""
    rows: Callable[[Iterable[tuple[int, str]]], Iterator[tuple[int, dict[str, Any] | Reject]]]
    """Parses numbered lines into rows, each with the number of its first line."""
    certified: Callable[..., Iterator[Any]] | None = None
    """Takes those rows and the numbered lines of a solver's result file, and adds the solver's answer to each row."""


class ProofSystem(BaseModel, Generic[InputT, ClaimT]):
    """Typed messages and a verifier. A subclass's fields are its parameters, which are validated on loading.

    Subclass `ProofSystem[Input, Claim]`. Only `verify` is required. The first sampler and annotation are the defaults.

    >>> from hf_selfprove import verify
    >>> class Square(Message):
    ...     n: int
    >>> class Root(Claim):
    ...     answer: int
    >>> class Roots(ProofSystem[Square, Root]):
    ...     def verify(self, x, claim, coins):
    ...         if claim.answer < 0 or claim.answer**2 != x.n:
    ...             raise Reject("not the root")
    >>> verify(Roots(), {"input": {"n": 49}, "answer": 7})["verified"]
    True
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: ClassVar[str]
    """By default it is made from the class's name: `shortest-path` for `ShortestPath`."""
    guarantee: ClassVar[str] = "An accepted answer has passed the verifier, which states no guarantee."
    """What an accepted answer is known to be, for model cards and reports."""
    statement: ClassVar[str] = ""
    """Describes the task and the required proof in a chat model's prompt."""
    examples: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Right claims, each with `input` and the claim's fields. Written out, since inference may call no solver."""
    many_answers: ClassVar[bool] = False
    """Whether an input can have more than one right answer."""
    input_type: ClassVar[type[Message]]
    claim_type: ClassVar[type[Claim]]
    exchanges: ClassVar[Sequence[type[Message]]] = ()
    """The types of the challenges and the replies, for the vocabulary of the `fields` annotation."""
    file_format: ClassVar[FileFormat | None] = None
    bound_unit: ClassVar[str] = ""
    """The unit of the samplers' bound on a model card, such as "vertices". Empty if it bounds a value."""
    if not TYPE_CHECKING:  # lets a subclass give these properties as plain values
        rounds: ClassVar[int]
        soundness_error: ClassVar[float]
        repetition_error: ClassVar[float]
        bounds: ClassVar[tuple[int, int, int]]
        # Optional, and read with `getattr`. docs/guides/own-systems.md describes them under "Faults and time limits".
        verify_timeout: ClassVar[float | None]
        verify_workers: ClassVar[int | None]
        solve_timeout: ClassVar[float | None]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        # Never inherited: another verifier must not pass under its parent's name.
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", cls.__name__).strip("-").lower()
        if types := cls.__pydantic_generic_metadata__["args"]:
            cls.input_type, cls.claim_type = types

    @abstractmethod
    def verify(self, x: InputT, claim: ClaimT, coins: Random) -> Generator[Challenge, Any, None] | None:
        """Return to accept, or raise `Reject`. For more rounds, yield a `Challenge` and be sent the reply.

        `coins` is the only source of randomness that a verifier may use.
        """

    def prompt(self, x: InputT) -> str | list[dict[str, str]] | None:
        """What a chat model is asked, as text or as chat messages, in place of the default prompt."""
        return None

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

    def once(self) -> Self:
        """This system with one repetition."""
        return self

    @property
    def soundness_error(self) -> float:
        """An upper bound on the probability that a wrong answer is accepted, for any prover and any input."""
        return 0.0

    @property
    def is_interactive(self) -> bool:
        """Whether the verifier draws coins or sends challenges, so that a recorded dialogue proves nothing."""
        return self.soundness_error > 0 or self.rounds > 1

    def samplers(self) -> Mapping[str, Sampler]:
        """The distributions of inputs, by name."""
        return {}

    @property
    def bounds(self) -> tuple[int, int, int]:
        """The least, the default and the greatest bound that the samplers take."""
        return 1, 9999, MAX_BOUND

    def size(self, x: InputT) -> int | None:
        """The smallest bound that includes `x`. It is used to pick the smallest built-in model that can read `x`."""
        return None

    def reorder(self, x: InputT, retry: int) -> tuple[InputT, Callable[[ClaimT], ClaimT]] | None:
        """An equivalent input for retry 1, 2 and so on, and a function that maps a claim on it back to a claim on `x`.

        The function gets the prover's claim before it has been verified.
        """
        return None

    def domain(self, bound: int) -> Iterable[InputT]:
        """Every input up to `bound`, lazily, so that an audit can try them all if they are few."""
        return ()

    def edge_cases(self, bound: int) -> Iterable[InputT]:
        """Inputs that draws seldom give, for an audit."""
        return ()

    def check_bound(self, bound: int) -> None:
        least, _, greatest = self.bounds
        if not least <= bound <= greatest:
            limit = f"{least} or more" if bound < least else f"at most {greatest}"
            raise SelfProveError(f"No inputs of {self.name!r} can be drawn at the bound {bound}. Make it {limit}.")

    def solve(self, x: InputT) -> object | None:
        """A right answer, or None without a solver. Only evaluation and `check` call it."""
        return None

    def is_right(self, x: InputT, answer: Any) -> bool | None:
        """Whether `answer` is right, or None if that is unknown. By default it is compared with `solve`.

        A system with `many_answers` can define this, independently of its verifier.
        """
        truth = None if self.many_answers else self.solve(x)
        return None if truth is None else bool(plain(answer) == plain(truth))

    def rightness(self, x: InputT, claim: Claim) -> bool | None:
        """Calls `is_right` on copies, in case it changes its arguments, and converts a NumPy boolean to `bool`."""
        right = self.is_right(x.private_copy(), claim.private_copy().answer)
        return None if right is None else bool(right)

    def prove(self, x: InputT) -> ClaimT | Generator[Message, Any, Message | None]:
        """The honest prover, which returns the claim and uses no coins.

        For more rounds it yields the claim, is sent each challenge, and yields its reply. It may return the last one.
        """
        raise SelfProveError(
            f"The system {self.name!r} has no honest prover to write transcripts. Keep another prover's with "
            "`selfprove data --prover`, or train by the method expert-iteration."
        )

    def guess(self, x: InputT, rng: Random) -> ClaimT:
        """A random well-formed claim. Without an honest prover, the accepted guesses are the first training data."""
        raise SelfProveError(
            f"The system {self.name!r} defines no `guess`. Add one, or start from a model that is accepted at times."
        )

    def defines(self, method: str) -> bool:
        """Whether the system has an optional part, such as `prove`."""
        return getattr(type(self), method) is not getattr(ProofSystem, method)

    def cheaters(self) -> Mapping[str, Any]:
        """Provers that know how to lie to this verifier, by name, for `selfprove check`.

        Each has a method `reply(dialogues)`, which lists the next message of each dialogue.
        """
        return {}

    def annotations(self) -> "Mapping[str, type[Annotation]]":
        """The system's own ways for a model to write its dialogues, by name. `fields` and `json` serve any."""
        return {}

    def canonical(self, x: InputT) -> str:
        """A text that equivalent inputs share. Its hash decides whether the input is for training or held out.

        By default it is the JSON of the fields that a model is shown. If all are private, it is the row's prompt.
        """
        shown = x.public_part()
        return shown.model_dump_json() if shown.field_names() else prompt_key(row_prompt(x)) or x.model_dump_json()

    def strata(self, x: InputT) -> Mapping[str, str]:
        """The groups that `x` falls in, by which an evaluation is broken down."""
        return {}

    def stated_error(self, attempts: int = 1) -> float | None:
        """The soundness error that records and cards state. None if the system promises none."""
        return min(1.0, attempts * self.soundness_error)

    def total_soundness_error(self, attempts: int, limit: float = MAX_SOUNDNESS_ERROR) -> float:
        """The soundness error over all allowed attempts, which must not exceed `limit`."""
        error = min(1.0, attempts * self.soundness_error)
        if not error <= limit:
            raise SelfProveError(
                f"The soundness error of {self.name!r} over {attempts} attempt(s) is {error:g}, above the limit of "
                f"{limit:g}. {self._how_to_lower_error(limit / attempts)}, allow fewer attempts, or raise the limit."
            )
        return error

    def _how_to_lower_error(self, limit: float) -> str:
        return "Use stronger parameters"


class RepeatedSystem(ProofSystem[InputT, ClaimT]):
    """A randomized verifier that is run several times on one claim, with fresh coins, and has to accept each time.

    >>> class Halving(RepeatedSystem[Message, Claim]):
    ...     repetition_error = 0.5
    ...     def verify(self, x, claim, coins): ...
    >>> Halving().runs, Halving(repetitions=2).soundness_error
    (10, 0.25)
    """

    repetitions: Annotated[int, Field(ge=1, le=MAX_REPETITIONS, strict=True)] | None = None
    """By default, the fewest that bring the soundness error down to 0.001."""

    @property
    @abstractmethod
    def repetition_error(self) -> float:
        """The soundness error of one repetition."""

    @property
    def runs(self) -> int:
        return self.repetitions or self._fewest_repetitions(MAX_SOUNDNESS_ERROR) or MAX_REPETITIONS

    def once(self) -> Self:
        return with_repetitions(self, 1)

    @property
    def soundness_error(self) -> float:
        # A float that underflowed would claim a perfect verifier.
        return max(self.repetition_error**self.runs, sys.float_info.min)

    def _fewest_repetitions(self, limit: float) -> int | None:
        error = self.repetition_error
        return next((count for count in range(1, MAX_REPETITIONS + 1) if 0 < error**count <= limit), None)

    def _how_to_lower_error(self, limit: float) -> str:
        return (
            f"Set repetitions to {count}"
            if (count := self._fewest_repetitions(limit))
            else super()._how_to_lower_error(limit)
        )


def knows_answers(system: ProofSystem) -> bool:
    """Whether the system can tell a right answer from a wrong one without its verifier."""
    return system.defines("is_right") or (system.defines("solve") and not system.many_answers)


def with_repetitions(system: SystemT, repetitions: int) -> SystemT:
    """The same verifier, run another number of times. It shares the private attributes of the caller's object."""
    copy = system.model_copy(update={"repetitions": repetitions})
    object.__setattr__(copy, "__pydantic_private__", system.__pydantic_private__)
    return copy


def parameters_of(system: ProofSystem, **options: Any) -> dict[str, Any]:
    """The system's parameters as JSON data, without `repetitions`. A function or an object is given by its name."""
    return system.model_dump(mode="json", exclude={"repetitions"}, fallback=_name_of, **options)


def _name_of(value: object) -> str:
    return getattr(value, "__qualname__", type(value).__qualname__)


def chosen_parameters(system: ProofSystem) -> dict[str, Any]:
    """The parameters that differ from their defaults, and so change what acceptance means."""
    return parameters_of(system, exclude_defaults=True)
