"""The typed messages that a prover and a verifier exchange."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, PlainValidator, ValidationError
from pydantic.json_schema import SkipJsonSchema

from hf_selfprove.proofs.fields import exact_schema
from hf_selfprove.settings import record_type

ABSTAINED = "the prover abstained"
INTERRUPTED = "no verdict: the job was interrupted"


class Reject(Exception):
    """Raised by a verifier to reject a claim.

    Args:
        reason: Why. Keep values out of it, so that reasons can be counted. A prover sees it with its digits blanked.
        feedback: What a prover that tries again is told, word for word. It must not give the answer away.

    >>> Reject("a clause is not satisfied", feedback="Clause 3 is false.").feedback
    'Clause 3 is false.'
    """

    feedback: str | None = None

    def __init__(self, *reason: object, feedback: str | None = None) -> None:
        super().__init__(*reason)
        if feedback is not None:
            self.feedback = str(feedback)


class NoReply(Reject):
    """A fault: the prover could not be asked or the system's own code failed, so there is no verdict on this row."""


class Unfit(Reject):
    """An input that does not fit a format whose sizes were chosen from sample inputs. Training skips it."""


class Message(BaseModel):
    """An input, a claim, a challenge or a reply. Its fields are read exactly, and have size limits.

    >>> from decimal import Decimal
    >>> class Shifts(Message):
    ...     hours: dict[str, Decimal]
    >>> Shifts(hours={"Mon": "7.50"}).model_dump()
    {'hours': {'Mon': '7.5'}}
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return exact_schema(cls, handler)

    @classmethod
    @cache
    def field_names(cls) -> frozenset[str]:
        return frozenset(cls.model_fields)

    @classmethod
    @cache
    def is_immutable(cls) -> bool:
        """Whether a copy is needless. Only integers, and nested messages of integers, are recognised as immutable."""
        for name, field in cls.model_fields.items():
            nested = record_type(cls, name)
            if any(each.annotation is not int for each in (nested.model_fields.values() if nested else [field])):
                return False
        return True

    def private_copy(self) -> Self:
        """A deep copy to pass to a system's own code, which may sort or empty a list that it is given."""
        if self.is_immutable():
            return self
        return self.model_copy(update={name: _copied(value) for name, value in vars(self).items()})

    @classmethod
    def parse(cls, data: object) -> Self:
        """Check untrusted `data` against this type, or raise `Reject` with the first error."""
        if type(data) is not dict:  # a plain dict skips these checks, which are as slow as the validation
            if isinstance(data, cls):
                return data
            if not isinstance(data, Mapping):
                raise Reject(f"expected a record with the fields {', '.join(cls.model_fields)}")
        try:
            return cls.__pydantic_validator__.validate_python(data)  # a third faster than `model_validate`
        except ValidationError as error:
            fault = error.errors()[0]
        field = ".".join(str(part) for part in fault["loc"] if str(part).strip())  # skips the blank tags of unions
        if fault["type"] == "missing":
            raise Reject(f"{field} is missing")
        if fault["type"] == "value_error":
            raise Reject(f"{field} {fault['ctx']['error']}".strip())
        raise Reject(f"{field} is malformed: {fault['msg']}")


def _copied(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([item if type(item) is int else _copied(item) for item in value])
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return value.private_copy() if isinstance(value, Message) else value


class Claim(Message):
    """The prover's first message. A system gives `answer` a type, and `proof` too if it has one.

    If `answer` may be None, that is how a prover abstains. The verifier never sees such a claim.

    >>> class Factor(Claim):
    ...     answer: int | None
    >>> Factor(answer=7).answer
    7
    """

    answer: Any
    proof: SkipJsonSchema[Annotated[Any, PlainValidator(lambda _: None)]] = None


@dataclass(frozen=True)
class Challenge:
    """What a verifier yields: its message, and the type of the reply that it wants.

    >>> class Point(Message):
    ...     r: int
    >>> Challenge(Point(r=3), reply_type=Point).message.r
    3
    """

    message: Message
    reply_type: type[Message]
