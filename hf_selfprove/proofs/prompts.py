"""The prompt that a user's row brings, which is carried along with the row's input."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from hf_selfprove.proofs.messages import ROW_PROMPT, Message, Reject
from hf_selfprove.proofs.values import native

Chat = list[dict[str, str]]
MessageT = TypeVar("MessageT", bound=Message)


def with_prompt(x: MessageT, prompt: object) -> MessageT:
    """`x` with the `prompt` cell of its row. The cell is checked only if a chat model is to be shown it."""
    copy = x.model_copy()
    vars(copy)[ROW_PROMPT] = prompt
    return copy


def row_prompt(x: Message) -> object:
    """The `prompt` cell of the row that `x` was read from, or None."""
    return vars(x).get(ROW_PROMPT)


def prompt_key(prompt: object) -> str:
    """A text that is the same for a prompt as text and as one chat message. Empty for no prompt."""
    try:
        return "" if prompt is None else json.dumps(as_messages(prompt))
    except Reject:
        return ascii(prompt)


def identity(x: Message) -> str:
    """A text that tells two rows apart, also where only their prompts differ."""
    return x.model_dump_json() + prompt_key(row_prompt(x))


def as_messages(prompt: Any) -> Chat:
    """A prompt in either of TRL's forms, as chat messages. Text is one message of the user."""
    if isinstance(prompt := native(prompt), str):
        prompt = [{"role": "user", "content": prompt}]
    if not (isinstance(prompt, list | tuple) and prompt and all(isinstance(each, Mapping) for each in prompt)):
        raise Reject("the prompt is neither text nor a list of chat messages")
    chat = [{"role": str(each.get("role")), "content": _text_of(each.get("content"))} for each in prompt]
    if chat[-1]["role"] != "user":
        raise Reject("the prompt does not end with a message of the user; leave out any begun reply")
    if not chat[-1]["content"].strip():
        raise Reject("the prompt is empty")
    return chat


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    parts = native(content)
    if not (
        isinstance(parts, list) and all(isinstance(part, Mapping) and part.get("type") == "text" for part in parts)
    ):
        raise Reject("a message of the prompt holds something other than text")
    return "".join(str(part.get("text")) for part in parts)
