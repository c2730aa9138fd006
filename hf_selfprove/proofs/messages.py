"""The typed messages that a prover and a verifier exchange."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, PlainValidator, ValidationError
from pydantic.json_schema import SkipJsonSchema

from hf_selfprove.proofs.fields import make_exact

ABSTAINED = "the prover abstained"


class Reject(Exception):
    """Ends a dialogue without acceptance. Keep values out of a verifier's reasons, so that they can be counted."""


class NoReply(Reject):
    """The prover could not be asked, as when its server is down. That is a fault, and says nothing of any proof."""


class Message(BaseModel):
    """An input, a claim, a challenge or a reply. Its fields are read exactly, and have size limits."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        schema = handler(source)
        make_exact(handler.resolve_ref_schema(schema), handler.resolve_ref_schema)
        return schema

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
        field = ".".join(str(part) for part in fault["loc"] if part != "")  # a union's choices have no names
        if fault["type"] == "missing":
            raise Reject(f"{field} is missing")
        if fault["type"] == "value_error":
            raise Reject(f"{field} {fault['ctx']['error']}".strip())
        raise Reject(f"{field} is malformed: {fault['msg']}")


class Claim(Message):
    """The prover's first message. A system gives `answer` a type, and `proof` too if it has one.

    If `answer` may be None, that is how a prover abstains. The verifier never sees such a claim.
    """

    answer: Any
    proof: SkipJsonSchema[Annotated[Any, PlainValidator(lambda _: None)]] = None


@dataclass(frozen=True)
class Challenge:
    """What a verifier yields: its message, and the type of the reply that it wants."""

    message: Message
    reply_type: type[Message]
