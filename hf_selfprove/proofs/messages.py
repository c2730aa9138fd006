"""The typed messages that a prover and a verifier exchange."""

import inspect
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeGuard

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, PlainValidator, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.fields import exact_schema, misspelling
from hf_selfprove.proofs.private import ONLY_INPUTS, blanked, private_fields
from hf_selfprove.proofs.values import is_blank, parse_record
from hf_selfprove.settings import record_type

ABSTAINED = "the prover abstained"
INTERRUPTED = "no verdict: the job was interrupted"
ROW_PROMPT = "_row_prompt"
"""The key of a row's prompt in its input's `__dict__`, which pydantic copies but neither dumps nor compares."""


class Reject(Exception):
    """Raised by a verifier to reject a claim.

    Args:
        reason: Why. Keep values out of it, so that reasons can be counted. A prover sees it with its digits blanked.
        feedback: What a prover that tries again is told, word for word. It must not give the answer away.

    >>> Reject("a clause is not satisfied", feedback="Clause 3 is false.").feedback
    'Clause 3 is false.'
    """

    feedback: str | None = None
    score: float | None = None
    """What a reward function gave the reply."""

    def __init__(self, *reason: object, feedback: str | None = None, score: float | None = None) -> None:
        super().__init__(*reason)
        self.score = score
        if feedback is not None:
            self.feedback = str(feedback)


class Score(float):
    """What a `RewardSystem` returns from `verify`, in place of None, for a reply that it accepts."""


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

    @classmethod
    @cache
    def private_names(cls) -> tuple[str, ...]:
        return private_fields(cls)

    @classmethod
    def require_public(cls) -> None:
        """For a claim, a challenge or a reply, which the prover sees whole. Raises `TypeError`."""
        if names := cls.private_names():
            raise TypeError(f"{cls.__name__}.{names[0]} is Private. {ONLY_INPUTS}, so move it there or unmark it")

    @classmethod
    @cache
    def public_type(cls) -> "type[Message]":
        """The type of `public_part()`."""
        if not (hidden := cls.private_names()):
            return cls
        fields: Any = {
            name: (each.annotation, copy(each)) for name, each in cls.model_fields.items() if name not in hidden
        }
        kind = create_model(
            cls.__name__, __base__=_PublicPart, __doc__=cls.__doc__, __module__=cls.__module__, **fields
        )
        kind._whole_type = cls
        return kind

    def public_part(self) -> "Message":
        """The part of an input that a model may be shown: all but its `Private` fields."""
        if not self.private_names():
            return self
        kind, own = self.public_type(), vars(self)
        part = kind.model_construct(**{name: own[name] for name in kind.field_names()})
        if ROW_PROMPT in own:
            vars(part)[ROW_PROMPT] = own[ROW_PROMPT]
        return part

    def without_private_values(self, text: str) -> str:
        """`text`, which a system's own code has written about this input, with the private values blanked."""
        return blanked(text, [getattr(self, name) for name in self.private_names()])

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
        is_worded = fault["type"] == "value_error"
        cause = str(fault["ctx"]["error"]) if is_worded else f"is malformed: {fault['msg']}"
        if hidden := cls.private_names():
            if (name := field.partition(".")[0]) in hidden:  # the path may hold a key, and a value follows a colon
                field, cause = name, cause.partition(": ")[0] if is_worded else cause
            cause = blanked(cause, map(data.get, hidden))
        raise Reject(f"{field} {cause}".strip())


class _PublicPart(Message):
    """The base of the types that `Message.public_type` derives. It lends them the methods of the whole input."""

    _whole_type: ClassVar[type[Message]]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            whole = self._whole_type
            if name in whole.private_names():  # no AttributeError, which a default of `getattr` would swallow
                raise SelfProveError(
                    f"{whole.__name__}.{name} is Private, so the code that writes a prompt or a scratchpad cannot read "
                    "it. Use the other fields there, or unmark it if the model may see it."
                )
            if name.startswith("__"):
                raise AttributeError(name)
            member = inspect.getattr_static(whole, name)
            return member.__get__(self, whole) if hasattr(member, "__get__") else member


def is_message(kind: Any) -> TypeGuard[type[Message]]:
    return isinstance(kind, type) and issubclass(kind, Message)


def _copied(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([item if type(item) is int else _copied(item) for item in value])
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return value.private_copy() if isinstance(value, Message) else value


class Claim(Message):
    """The prover's first message. A system gives `answer` a type, and any other fields are the proof.

    If `answer` may be None, that is how a prover abstains. The verifier never sees such a claim.

    >>> class Factor(Claim):
    ...     answer: int | None
    ...     cofactor: int | None = None
    >>> Factor(answer=7, cofactor=13).answer_and_proof()
    {'answer': 7, 'proof': {'cofactor': 13}}
    """

    answer: Any
    proof: SkipJsonSchema[Annotated[Any, PlainValidator(lambda _: None)]] = None

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        fields = cls.__pydantic_fields__
        # The inherited `proof` stands in for a missing one. Beside other fields it would be a stray null in every dump.
        if len(fields) > 2 and "proof" in fields and fields["proof"].annotation is Any:
            del fields["proof"]

    @classmethod
    @cache
    def fields_beside_answer(cls) -> tuple[str, ...]:
        """The fields that a record gathers under `proof`. Empty if the only one is `proof` itself."""
        names = tuple(name for name in cls.model_fields if name != "answer")
        return () if names == ("proof",) else names

    @classmethod
    def fields_of_proof(cls) -> dict[str, FieldInfo]:
        """The fields under a record's `proof`, which are columns in a table. Empty if the proof has no named parts."""
        if names := cls.fields_beside_answer():
            return {name: cls.model_fields[name] for name in names}
        return dict(kind.model_fields) if (kind := record_type(cls, "proof")) else {}

    @classmethod
    def has_a_proof(cls) -> bool:
        return bool(cls.fields_beside_answer()) or cls.model_fields["proof"].annotation is not Any

    def answer_and_proof(self) -> dict[str, Any]:
        """The claim as records and datasets hold it: plain data with the two keys `answer` and `proof`."""
        data = self.__pydantic_serializer__.to_python(self)  # twice as fast as `model_dump`
        return {"answer": data.pop("answer"), "proof": data} if self.fields_beside_answer() else data

    @classmethod
    def parse(cls, data: object) -> Self:
        """The proof's fields may stand beside `answer`, as they are declared, or under `proof`, as in a record."""
        if (names := cls.fields_beside_answer()) and isinstance(data, Mapping):
            data = _with_proof_unpacked(data, names)
        return super().parse(data)


def _with_proof_unpacked(claim: Mapping[str, Any], names: tuple[str, ...]) -> Mapping[str, Any]:
    """What stands under `proof` wins, since a dataset may have a column of the same name, such as `labels`."""
    proof = parse_record(claim.get("proof"))
    if "proof" in names:  # it is one field among several, unless it holds them all
        return {**claim, **proof} if isinstance(proof, Mapping) and proof.keys() == set(names) else claim
    if not isinstance(proof, Mapping):
        if is_blank(proof) or any(name in claim for name in names):
            return claim
        raise Reject(f"proof is not a record with the fields {', '.join(names)}")
    if fault := misspelling(names, proof):
        raise Reject(f"proof is malformed: {fault}")
    return {**claim, **{name: proof[name] for name in names if name in proof}}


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
