"""`Private`, which marks a field of an input that only the verifier sees, and the blanking of its values in a text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import UnionType
from typing import Annotated, Any, TypeAlias, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from hf_selfprove.proofs.fields import plain

T = TypeVar("T")
ONLY_INPUTS = "Only a top-level field of a system's input can be Private"


class _Mark(Enum):  # unlike a bare object, a member is still itself after copying or pickling
    PRIVATE = "private"


Private: TypeAlias = Annotated[T, _Mark.PRIVATE]
Private.__doc__ = """Marks a field of a system's input that only the verifier sees, such as a reference answer.

No prompt, scratchpad, critique, server, page or published example gets it. Records and datasets keep it.

>>> from hf_selfprove import Message, Private
>>> class Question(Message):
...     text: str
...     reference: Private[str]
>>> Question(text="The capital of Peru?", reference="Lima").public_part()
Question(text='The capital of Peru?')
"""


def private_fields(kind: type[BaseModel]) -> tuple[str, ...]:
    """The names of a message's private fields. Raises `TypeError` for a `Private` deeper down, which hides nothing."""
    kind.model_rebuild()  # resolves the annotations that are strings
    for name, field in kind.model_fields.items():
        if not _is_private(field) and (place := _mark_within(field.annotation, f"{kind.__name__}.{name}", [])):
            raise TypeError(f"{place} is Private. {ONLY_INPUTS}, so move it there, or mark the whole of such a field")
    return tuple(name for name, field in kind.model_fields.items() if _is_private(field))


def _is_private(field: FieldInfo) -> bool:
    """`Private[str] | None` counts as `Private[str | None]`."""
    members = get_args(field.annotation) if get_origin(field.annotation) in (Union, UnionType) else ()
    marks = [*field.metadata, *(mark for member in members for mark in getattr(member, "__metadata__", ()))]
    return any(mark is _Mark.PRIVATE for mark in marks)


def _mark_within(annotation: Any, field: str, seen: list[Any]) -> str | None:
    """Where in the type of `field` a `Private` stands, if anywhere."""
    if annotation is _Mark.PRIVATE:
        return f"a part of {field}"
    if any(annotation is each for each in seen):
        return None
    seen.append(annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        annotation.model_rebuild(raise_errors=False)
        inner = {f"{annotation.__name__}.{name}": each for name, each in annotation.model_fields.items()}
        found = (
            name if _is_private(each) else _mark_within(each.annotation, name, seen) for name, each in inner.items()
        )
    else:
        aliased = [getattr(annotation, name, None) for name in ("__value__", "__supertype__")]
        found = (_mark_within(part, field, seen) for part in [*get_args(annotation), *aliased])
    return next(filter(None, found), None)


def blanked(text: str, values: Iterable[Any]) -> str:
    """`text` with a question mark wherever one of `values`, or a part of one, stands as whole words in any case."""
    lower = text.lower()
    found = {each for value in values for each in _spellings(value) if each and each.lower() in lower}
    if not found:
        return text
    # The longest go first, so that nothing is left of a value that begins with another.
    return re.sub("|".join(map(_as_whole_words, sorted(found, key=len, reverse=True))), "?", text, flags=re.IGNORECASE)


def _as_whole_words(spelling: str) -> str:
    """An underscore parts words here, and a script that has no spaces needs none around the value."""
    starts, ends = (end.isascii() and end.isalnum() for end in (spelling[0], spelling[-1]))
    return r"(?<![A-Za-z0-9])" * starts + re.escape(spelling) + r"(?![A-Za-z0-9])" * ends


def _spellings(value: Any) -> Iterator[str]:
    """How Python or JSON would print each number and each text in `value`, and each line of a text."""
    if isinstance(value, BaseModel):
        value = [item for _, item in value]
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, Enum):
        value = [value.name, value.value]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _spellings(item)
    elif isinstance(value, str):
        for text in {part.strip().rstrip(end) for part in (value, *value.splitlines()) for end in ("", ".")}:
            yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    elif value is not None:
        yield from (str(value), repr(value), str(plain(value)))
