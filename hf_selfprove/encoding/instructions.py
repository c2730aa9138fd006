"""The annotation that serves any system with any chat model: instructions, then free reasoning that ends in JSON."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jiter import from_json
from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema

from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.examples import examples_of
from hf_selfprove.proofs.faults import SystemFault
from hf_selfprove.proofs.messages import Claim, Message, Reject

MAX_INPUT = 20_000
_TAIL = 200_000  # characters of a reply that are searched
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}]|```')
_OPENING = re.compile(r'\{\s*"')


class Json(Annotation):
    """Each text is one word, so that the white space in it is kept."""

    instructions: bool = True
    """Without them the prompt is the input alone, which is cheaper for a model that is tuned anyway."""
    limit: int = Field(2048, ge=1, le=1_000_000)
    """The most tokens in a turn."""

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
        return [f"The verifier asks: {text}\n\n{_wanted(expects)}" if self.instructions else text]

    def write(self, x: Message, messages: Sequence[Message]) -> list[Words]:
        return [[_reply(messages[-1])]]

    def blocks(self, text: str) -> list[Words]:
        return [[text]]

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        """The last JSON object that is not in a thought. An earlier one is a draft, even if the last is broken."""
        text = "".join(words)[-_TAIL:].rpartition("</think>")[2].partition("<think>")[0]
        try:
            return from_json(_last_object(text).encode(), float_mode="decimal", catch_duplicate_keys=True)
        except ValueError:
            raise Reject("the last JSON object in the output is not valid") from None

    @cached_property
    def _preamble(self) -> str:
        system = self.system
        parts = [system.statement, f"A program will check your reply. {system.guarantee}"]
        if parameters := system.model_dump(mode="json", exclude={"repetitions"}):
            parts.append(f"Parameters: {_compact(parameters)}")
        parts += [f"The input has this JSON schema: {_schema(system.input_type)}", _wanted(system.claim_type)]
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
            parts.append(f"Example input: {_compact(x.model_dump())}\nExample reply: {_reply(claim)}")
        return "".join(f"{part.strip()}\n\n" for part in parts if part)


def _last_object(text: str) -> str:
    """In one pass. Prose may hold stray braces and quotes, so only a brace before a quoted key opens an object."""
    found, place = "", 0
    while opening := _OPENING.search(text, place):
        depth, place = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth or token[0] == "```":  # a fence ends a draft that was never closed
                place = token.end()
                break
        found = text[opening.start() : place]
    if not found:
        raise Reject("the output holds no JSON object")
    return found


def _wanted(kind: type[Message]) -> str:
    return f"You may reason first. End your reply with one JSON object of this schema: {_schema(kind)}"


def _may_abstain(kind: type[Claim]) -> bool:
    try:
        kind.parse({"answer": None})
    except Reject:
        return False
    return True


def _reply(message: Message) -> str:
    return _compact({key: value for key, value in message.model_dump().items() if (key, value) != ("proof", None)})


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _schema(kind: type[Message]) -> str:
    return _compact(kind.model_json_schema(schema_generator=_Untitled))


def _compact(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)
