"""The page's text boxes: one for each field of an input, and one for each part of a claim."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from hf_selfprove.encoding.shapes import shapes_of_fields
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.fields import is_text_union
from hf_selfprove.proofs.messages import Claim
from hf_selfprove.proofs.values import Cell, as_cell
from hf_selfprove.settings import record_type


@dataclass(frozen=True)
class Box:
    name: str
    field: FieldInfo
    hint: str

    @property
    def is_text(self) -> bool:
        return self.field.annotation is str or is_text_union(self.field.annotation)

    def text_of(self, value: object) -> str:
        if isinstance(value, str):
            return as_cell(value) if is_text_union(self.field.annotation) else value
        return "" if value is None else to_json(value).decode()


def boxes_of(kind: type[BaseModel], hints: Mapping[str, str]) -> list[Box]:
    """A field without one of `hints` gets its description and its shape."""
    shapes = shapes_of_fields(kind.model_json_schema())
    return [
        Box(name, field, hints.get(name) or " ".join(filter(None, [field.description, shapes.get(name)])))
        for name, field in kind.model_fields.items()
    ]


def texts_of(boxes: Sequence[Box], values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(box.text_of(values.get(box.name)) for box in boxes)


def values_of(boxes: Sequence[Box], texts: Sequence[str]) -> dict[str, Cell]:
    """An empty box leaves its field out, unless the field needs a text, which may well be empty."""
    return {
        box.name: Cell(text)
        for box, text in zip(boxes, texts, strict=True)
        if text.strip() or (box.field.annotation is str and box.field.is_required())
    }


class ClaimForm:
    """The box of the answer, followed by those of the proof."""

    def __init__(self, kind: type[Claim], hints: Mapping[str, str]) -> None:
        self._kind = kind
        declared = {box.name: box for box in boxes_of(kind, hints)}
        answer = declared.pop("answer")
        nested = None if kind.fields_beside_answer() else record_type(kind, "proof")
        parts = boxes_of(nested, hints) if nested else list(declared.values())
        self.boxes = [answer, *parts] if kind.has_a_proof() else [answer]

    def texts(self, record: Record) -> tuple[str, ...]:
        """What the model claimed, whether or not it was accepted."""
        parts = (record["proof"] or {}) if self._kind.fields_of_proof() else {"proof": record["proof"]}
        return self.boxes[0].text_of(record["claimed"]), *texts_of(self.boxes[1:], parts)

    def claim(self, texts: Sequence[str]) -> dict[str, Any]:
        answer, parts = {"answer": Cell(texts[0]) or None}, values_of(self.boxes[1:], texts[1:])
        is_flat = not self._kind.fields_of_proof() or "proof" in self._kind.fields_beside_answer()
        return answer | (parts if is_flat else {"proof": parts or None})

    def spread(self, texts: Sequence[str]) -> tuple[str, ...]:
        """Move what is typed as it is printed, such as `u=-3 v=7`, from one box to the boxes that it names."""
        names = [box.name for box in self.boxes]
        label = re.compile(rf"(?:^|[\s,;]+)({'|'.join(map(re.escape, names))})\s*=\s*")
        spread = list(texts)
        for index, (box, text) in enumerate(zip(self.boxes, texts, strict=True)):
            before, *pairs = label.split(text.strip())
            if pairs and not before and not box.is_text:
                spread[index] = ""
                for name, value in zip(pairs[::2], pairs[1::2], strict=True):
                    spread[names.index(name)] = value
        return tuple(spread)
