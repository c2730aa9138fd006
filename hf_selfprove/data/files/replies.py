"""Finding a model's reply in a dataset's row. The reply is judged, and an `answer` beside it is only a reference."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from hf_selfprove.encoding.codec import completion_text
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.values import MAX_TEXT, native, parse_list

COMPLETION = "completion"
_REPLY_NAME = re.compile(
    r"(?!(expected|reference|ref|gold|target|true|correct|ideal|n|num|min|max|has|is)[_ .-])"  # no reference or count
    r"(.*[_ .-])?"  # any prefix, such as the name of a model
    r"((completion|response|output|generation|prediction|conversation|resp)s?|reply|replies|messages|generated|assistant)"
    r"([_ .-]?(text|content|[0-9]+))?"
)
_LIST_AS_TEXT = re.compile(r"""\s*\[\s*(["']|\[?\s*\{\s*["'](role|content|from)["'])""")
_SHAREGPT_ROLES = {"gpt": "assistant", "human": "user"}


@lru_cache(maxsize=1024)  # the rows of a file mostly have the same names
def is_reply_name(name: object) -> bool:
    return isinstance(name, str) and bool(_REPLY_NAME.fullmatch(name.strip().lower()))


def is_own_record(names: Container[str]) -> bool:
    """Whether these are the keys of a record that `prove` or `verify` wrote, which states its claim."""
    return "soundness_error" in names


def is_own_dataset(names: Container[str]) -> bool:
    """Whether these are the columns of one of our training datasets, whose `completion` is a scratchpad."""
    return "input_ids" in names and "labels" in names


def replies_in(row: Mapping[str, Any], fields: Container[str]) -> dict[str, list[Any]]:
    """The replies in each column that has a reply's name or holds a chat. The system's own `fields` are skipped."""
    if is_own_record(row):
        return {}
    found = {}
    for name, cell in row.items():
        if name in fields or not (is_reply_name(name) or (type(cell) is not dict and _is_answered_chat(cell))):
            continue
        if name == COMPLETION and is_own_dataset(row):
            continue
        if replies := _replies(cell):
            found[name] = replies
    return found


def reply_text(replies: Mapping[str, list[Any]]) -> str:
    """The text of a row's one reply, which several columns may repeat."""
    texts = {completion_text(reply).strip() for column in replies.values() for reply in column}
    if len(texts) > 1:
        raise Reject("the row has several replies; give each a row of its own")
    return texts.pop()


def _replies(cell: Any) -> list[Any]:
    """The replies in one cell. A chat with no turn of the assistant has none, and a blank cell is one empty reply."""
    cell = _unpacked(cell)
    if _is_chat(cell):
        chat = [_message(each) for each in cell]
        return [chat] if any(message.get("role") not in ("system", "developer", "user") for message in chat) else []
    if isinstance(cell, list | tuple) and cell:
        return [reply for each in cell for reply in _replies(each)]
    return [cell if isinstance(cell, str | Mapping) else ""]


def _unpacked(cell: Any) -> Any:
    """A cell as plain Python data. A CSV holds a list as text, and a DataFrame holds it as an array."""
    if isinstance(cell, str) and _LIST_AS_TEXT.match(cell):
        with suppress(ValueError):
            return parse_list(0, MAX_TEXT, cell)
    return native(cell)


def _is_chat(cell: object) -> bool:
    if not (isinstance(cell, list) and cell and isinstance(cell[0], dict)):
        return False
    return all(isinstance(each, dict) and ("role" in each or each.keys() >= {"from", "value"}) for each in cell)


def _is_answered_chat(cell: Any) -> bool:
    return _is_chat(cell := _unpacked(cell)) and _message(cell[-1])["role"] == "assistant"


def _message(message: dict[str, Any]) -> dict[str, Any]:
    """A chat message with the keys `role` and `content`. ShareGPT's datasets have `from` and `value`."""
    if "role" in message:
        return message
    return {"role": _SHAREGPT_ROLES.get(str(message["from"]), message["from"]), "content": message["value"]}
