"""The annotations for any chat model: `json`, a prompt and then a reply that ends in the claim, and `text`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic.json_schema import GenerateJsonSchema

from hf_selfprove.encoding.fields import Fields
from hf_selfprove.encoding.limits import without_unsupported_limits
from hf_selfprove.encoding.replies import last_object, marked_answer
from hf_selfprove.encoding.shapes import notes_on, shape_of
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.faults import SystemFault
from hf_selfprove.proofs.fields import is_text_union
from hf_selfprove.proofs.guard import guarded
from hf_selfprove.proofs.messages import Claim, Message, Reject
from hf_selfprove.proofs.prompts import Chat, as_messages, row_prompt
from hf_selfprove.proofs.provers import examples_of
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem, parameters_of
from hf_selfprove.proofs.values import Cell, as_cell, parse_json
from hf_selfprove.settings import record_type

MAX_INPUT = 20_000


class Json(Annotation):
    """An annotation works on lists of words. Here a whole text is one word, so that its white space is kept."""

    instructions: bool = True
    """Whether the prompt explains the task. If not, it is the input alone, which is cheaper for a fine-tuned model."""
    limit: int = Field(default=2048, ge=1, le=1_000_000)
    """The most tokens in a turn."""
    wording: Literal[1, 2] = 2
    """Models of 0.2.0 and earlier were trained on 1, which shows JSON schemas and never a prompt of the user's."""
    reasoning_tokens: int | None = Field(default=None, ge=0, exclude_if=lambda budget: budget is None)
    """Under constrained decoding, the most tokens that may come before the message."""

    @property
    def max_tokens(self) -> int:
        return self.limit

    def prompt(self, x: Message) -> Words:
        if own := self._own_prompt(x):
            return [own[-1]["content"]]
        return [self._preamble + self._input(x) if self.instructions else self._input(x)]

    def restate(self, x: Message) -> Words:
        return [own[-1]["content"] if (own := self._own_prompt(x)) else self._input(x)]

    def messages_before_prompt(self, x: Message) -> Chat | None:
        return own[:-1] if (own := self._own_prompt(x)) else None

    def constraint(self, x: Message, expects: type[Message]) -> dict[str, Any] | None:
        """A prompt of the user's may ask for tags or a box, and only a claim with a proof has to be in JSON."""
        return None if _is_bare_claim(expects) and self._own_prompt(x) else reply_schema(expects)

    def _own_prompt(self, x: Message) -> Chat | None:
        """The prompt that the row has brought, or else the system's own. None if the default one is to be used."""
        if self.wording == 1:
            return None
        if (given := row_prompt(x)) is not None:
            chat = as_messages(given)
            if not self._is_from_make_dataset(x, chat[-1]["content"]):
                return chat
        if self.system.defines("prompt"):
            return as_messages(
                guarded(self.system, "prompt", x, lambda: self.system.prompt(x.public_part().private_copy()))
            )
        return as_messages(given) if isinstance(given := vars(x.public_part()).get("prompt"), str) else None

    def _is_from_make_dataset(self, x: Message, text: str) -> bool:
        """Its rows hold our default prompt, the input as JSON, or with no tokenizer the words of a scratch model."""
        with suppress(ValueError, Reject):  # that JSON has the private fields too, which `x` lacks
            if text.startswith("{") and self.system.input_type.parse(parse_json(text)).public_part() == x.public_part():
                return True
        return text.startswith(self._preamble) or {*text.split()} <= self._scratch_words

    @cached_property
    def _scratch_words(self) -> set[str]:
        kind = next(iter(self.system.annotations().values()), Fields)
        with suppress(SelfProveError, ValueError):  # the system may have no scratch format
            return {*(kind(system=self.system, **kind.defaults(self.system.bounds[1], {})).vocabulary() or ())}
        return set()

    def _input(self, x: Message) -> str:
        text = _compact(x.public_part().model_dump())
        if len(text) > MAX_INPUT:
            raise Reject(f"the input is too large for a prompt: it has more than {MAX_INPUT} characters")
        return f"Input: {text}" if self.instructions else text

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        text = _compact(message.model_dump())
        return [f"The verifier asks: {text}\n\n{self._reply_instruction(expects)}" if self.instructions else text]

    def write(self, x: Message, messages: Sequence[Any]) -> list[Words]:
        """In JSON, unless a prompt of the user's asks for tags or a box."""
        last, asked = messages[-1], " ".join(each["content"] for each in self._own_prompt(x) or ())
        if _is_bare_claim(type(last)) and last.answer is not None:
            answer = answer if isinstance(answer := last.model_dump()["answer"], str) else _compact(answer)
            if isinstance(last.answer, str) and is_text_union(type(last).model_fields["answer"].annotation):
                answer = as_cell(answer)
            if "<answer>" in asked:
                return [[f"<answer>{answer}</answer>"]]
            if "\\boxed" in asked:
                return [[f"\\boxed{{{answer}}}"]]
        return [[_reply_json(last)]]

    def blocks(self, text: str) -> list[Words]:
        return [[text]]

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        text, fields = "".join(words), expects.field_names()
        if _is_bare_claim(expects) and (answer := marked_answer(text, fields)) is not None:
            is_claim = re.match(r"""\{\s*["']?answer["']?\s*:""", answer)
            return _with_field_names(last_object(answer, fields), expects) if is_claim else {"answer": Cell(answer)}
        return _with_field_names(last_object(text, fields), expects)

    def _reply_instruction(self, kind: type[Message]) -> str:
        opening = "Reply" if self.reasoning_tokens == 0 else "You may reason first. End your reply"
        if self.wording == 1:
            return f"{opening} with one JSON object of this schema: {_schema(kind)}"
        shape = shape_of(json.loads(_schema(kind)))
        return "\n".join([f"{opening} with one JSON object of this form: {shape}", *_own_notes(kind)])

    @cached_property
    def _preamble(self) -> str:
        system = self.system
        guarantee = "" if system.guarantee == ProofSystem.guarantee else system.guarantee
        if self.wording == 1:
            guarantee = f"A program will check your reply. {system.guarantee}"
        parts = [system.statement, guarantee]
        if parameters := parameters_of(system):
            parts.append(f"Parameters: {_compact(parameters)}")
        if self.wording == 1:
            parts.append(f"The input has this JSON schema: {_schema(system.input_type.public_type())}")
        else:
            parts.append("\n".join(_own_notes(system.input_type.public_type())))
        parts.append(self._reply_instruction(system.claim_type))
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
            parts.append(
                f"Example input: {_compact(x.public_part().model_dump())}\nExample reply: {_reply_json(claim)}"
            )
        return "".join(f"{part.strip()}\n\n" for part in parts if part)


class Text(Json):
    """For a `RewardSystem`: the row's own prompt, and a reply that is judged whole."""

    def constraint(self, x: Message, expects: type[Message]) -> None:
        return None

    def write(self, x: Message, messages: Sequence[Any]) -> list[Words]:
        return [[messages[-1].answer]]

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        return {"answer": "".join(words)}

    def _own_prompt(self, x: Any) -> Chat:
        return as_messages(x.prompt)


def chat_annotation(system: ProofSystem) -> str:
    """The annotation in which a chat model is asked that has not been taught another."""
    return "text" if isinstance(system, RewardSystem) else "json"


def _is_bare_claim(kind: type[Message]) -> bool:
    """Whether it is a claim with no proof."""
    return issubclass(kind, Claim) and not kind.has_a_proof()


def _own_notes(kind: type[Message]) -> list[str]:
    return notes_on(json.loads(_schema(kind)))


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
    has_proof_field = issubclass(kind, Claim) and "proof" in kind.model_fields
    if has_proof_field and "proof" not in renamed and (proof := record_type(kind, "proof")):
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
