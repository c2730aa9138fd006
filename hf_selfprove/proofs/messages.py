"""The typed messages that a prover and a verifier exchange."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class Reject(Exception):
    """Ends a dialogue without acceptance. Keep values out of a verifier's reasons, so that they can be counted."""


class Message(BaseModel):
    """An input, a claim, a challenge or a reply."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    @cache
    def field_names(cls) -> frozenset[str]:
        return frozenset(cls.model_fields)

    @classmethod
    def parse(cls, data: object) -> Self:
        """Check untrusted `data` against this type, or raise `Reject` with the first fault."""
        if type(data) is not dict:  # checks against abstract classes would take as long as the validation
            if isinstance(data, cls):
                return data
            if not isinstance(data, Mapping):
                raise Reject(f"expected a record with the fields {', '.join(cls.model_fields)}")
        try:
            return cls.__pydantic_validator__.validate_python(data)  # a third faster than `model_validate`
        except ValidationError as error:
            fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        if fault["type"] == "missing":
            raise Reject(f"{field} is missing")
        if fault["type"] == "value_error":
            raise Reject(f"{field} {fault['ctx']['error']}".strip())
        raise Reject(f"{field} is malformed: {fault['msg']}")


class Claim(Message):
    """The prover's first message. A system narrows both fields."""

    answer: Any
    proof: Any = None


@dataclass(frozen=True)
class Challenge:
    """What a verifier yields: its message, and the type of the reply that it wants."""

    message: Message
    reply_type: type[Message]
