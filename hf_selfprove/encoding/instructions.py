"""The annotation `json`, for any system and any chat model: instructions, then free reasoning that ends in JSON."""

import json
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import GenerateJsonSchema

from hf_selfprove.encoding.limits import without_unsupported_limits
from hf_selfprove.encoding.replies import last_object
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.faults import SystemFault
from hf_selfprove.proofs.messages import Claim, Message, Reject
from hf_selfprove.proofs.provers import examples_of
from hf_selfprove.proofs.system import parameters_of
from hf_selfprove.settings import record_type

MAX_INPUT = 20_000


class Json(Annotation):
    """An annotation works on lists of words. Here a whole text is one word, so that its white space is kept."""

    instructions: bool = True
    """Whether the prompt explains the task. If not, it is the input alone, which is cheaper for a fine-tuned model."""
    limit: int = Field(default=2048, ge=1, le=1_000_000)
    """The most tokens in a turn."""
    reasoning_tokens: int | None = Field(default=None, ge=0, exclude_if=lambda budget: budget is None)
    """Under constrained decoding, the most tokens that may come before the message."""

    @property
    def max_tokens(self) -> int:
        return self.limit

    def prompt(self, x: Message) -> Words:
        (text,) = self.restate(x)
        return [self._preamble + text if self.instructions else text]

    def restate(self, x: Message) -> Words:
        text = _compact(x.model_dump())
        if len(text) > MAX_INPUT:
            raise Reject(f"the input is too large for a prompt: it has more than {MAX_INPUT} characters")
        return [f"Input: {text}" if self.instructions else text]

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        text = _compact(message.model_dump())
        return [f"The verifier asks: {text}\n\n{self._reply_instruction(expects)}" if self.instructions else text]

    def write(self, x: Message, messages: Sequence[Message]) -> list[Words]:
        return [[_reply_json(messages[-1])]]

    def blocks(self, text: str) -> list[Words]:
        return [[text]]

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        return _with_field_names(last_object("".join(words), expects.field_names()), expects)

    def _reply_instruction(self, kind: type[Message]) -> str:
        opening = "Reply" if self.reasoning_tokens == 0 else "You may reason first. End your reply"
        return f"{opening} with one JSON object of this schema: {_schema(kind)}"

    @cached_property
    def _preamble(self) -> str:
        system = self.system
        parts = [system.statement, f"A program will check your reply. {system.guarantee}"]
        if parameters := parameters_of(system):
            parts.append(f"Parameters: {_compact(parameters)}")
        parts += [
            f"The input has this JSON schema: {_schema(system.input_type)}",
            self._reply_instruction(system.claim_type),
        ]
        if _may_abstain(system.claim_type):
            parts.append('If you find no answer, reply {"answer":null}.')
        if system.rounds > 1:
            parts.append("The verifier may then put questions to you.")
        for example in examples_of(system):
            try:
                x, claim = system.input_type.parse(example.get("input")), system.claim_type.parse(example)
                system.admit(x)
            except Reject as rejection:
                raise SystemFault(f"An example of {system.name!r} is malformed: {rejection}. Mend it.") from None
            parts.append(f"Example input: {_compact(x.model_dump())}\nExample reply: {_reply_json(claim)}")
        return "".join(f"{part.strip()}\n\n" for part in parts if part)


def reply_schema(kind: type[Message]) -> dict[str, Any]:
    """The schema for constrained decoding, which requires every field, in order, and allows no others."""
    return json.loads(_schema(kind, _StrictSchema), object_hook=without_unsupported_limits)


def holds_message(text: str, schema: dict[str, Any]) -> bool:
    """Whether the last JSON object in a reply's content has every field of the schema."""
    try:
        keys = {key.lower() for key in last_object(text, schema["properties"].keys())}
    except Reject:
        return False
    return {key.lower() for key in schema["properties"]} <= keys


def _with_field_names(data: Any, kind: type[BaseModel]) -> Any:
    """Match keys to the fields in any case, and gather a proof's fields from beside the answer. No value is changed."""
    if not isinstance(data, dict):
        return data
    names = {name.lower(): name for name in kind.model_fields}
    renamed: dict[Any, Any] = {
        key if key in kind.model_fields else names.get(key.lower(), key): value for key, value in data.items()
    }
    if len(renamed) < len(data):
        raise Reject("the last JSON object in the output gives a key twice")
    if issubclass(kind, Claim) and "proof" not in renamed and (proof := record_type(kind, "proof")):
        parts = {key: renamed.pop(key) for key in list(renamed) if key.lower() in proof.model_fields}
        renamed |= {"proof": parts} if parts else {}
    for name in renamed.keys() & kind.model_fields.keys():
        if inner := record_type(kind, name):
            renamed[name] = _with_field_names(renamed[name], inner)
    return renamed


def _may_abstain(kind: type[Claim]) -> bool:
    try:
        kind.parse({"answer": None})
    except Reject:
        return False
    return True


def _reply_json(message: Message) -> str:
    return _compact({key: value for key, value in message.model_dump().items() if (key, value) != ("proof", None)})


class _SchemaWithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _StrictSchema(_SchemaWithoutTitles):
    def model_fields_schema(self, schema: Any) -> Any:
        record = super().model_fields_schema(schema)
        for field in record["properties"].values():
            field.pop("default", None)
        return record | {"required": list(record["properties"]), "additionalProperties": False}


@cache
def _schema(kind: type[Message], generator: type[GenerateJsonSchema] = _SchemaWithoutTitles) -> str:
    return _compact(kind.model_json_schema(schema_generator=generator))


def _compact(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)
