"""The one versioned record that says what a model proves and how it writes.

It lives in `tokenizer_config.json`, the only file that survives full saves, checkpoints and adapter saves alike.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.encoding.scratch import ScratchEncoding, build_tokenizer
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.system import MAX_BOUND, ProofSystem
from hf_selfprove.settings import validated
from hf_selfprove.systems import get_system

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

KEY = "hf_selfprove"
FORMAT_VERSION = 1
Bound = Annotated[int, Field(ge=1, le=MAX_BOUND)]
EncodingName = Literal["scratch", "chat"]


class Metadata(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    system: str
    parameters: dict[str, Any]
    annotation: str
    options: dict[str, Any]
    encoding: EncodingName
    bound: Bound
    distribution: dict[str, float]

    @classmethod
    def read(cls, tokenizer_config: Mapping[str, Any]) -> Self | None:
        """The record in a tokenizer's config, or None if the model is not a prover."""
        if KEY not in tokenizer_config:
            return None
        record = tokenizer_config[KEY]
        version = record.get("format_version") if isinstance(record, dict) else None
        if version != FORMAT_VERSION:
            raise SelfProveError(
                f"The model's metadata has format version {version!r}, and this release reads version "
                f"{FORMAT_VERSION}. Upgrade hf_selfprove."
            )
        return validated(cls, record, KEY)

    @classmethod
    def of(cls, tokenizer: "PreTrainedTokenizerBase") -> Self:
        """The record of a model that has to be a prover."""
        if metadata := cls.read(tokenizer.init_kwargs):
            return metadata
        raise SelfProveError(
            f"{tokenizer.name_or_path or 'This model'} is not a self-proving model: its tokenizer names no proof "
            "system. Train it with `selfprove train`. For an adapter, pass its folder as `tokenizer=` too."
        )

    def attach(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        tokenizer.init_kwargs[KEY] = self.model_dump()

    def build_system(self) -> ProofSystem:
        return get_system(self.system, self.parameters)

    def build_annotation(self) -> Annotation:
        return build_annotation(self.build_system(), self.annotation, self.options, self.bound)

    def new_tokenizer(self) -> "PreTrainedTokenizerBase":
        if self.encoding != "scratch":
            raise SelfProveError("The chat encoding needs a pretrained model's tokenizer. Set model.name_or_path.")
        tokenizer = build_tokenizer(self._vocabulary())
        self.attach(tokenizer)
        return tokenizer

    def codec(self, tokenizer: "PreTrainedTokenizerBase") -> Codec:
        if self.encoding == "chat":
            return Codec(self.build_system(), self.build_annotation(), ChatEncoding(tokenizer))
        return Codec(self.build_system(), self.build_annotation(), ScratchEncoding(tokenizer, self._vocabulary()))

    def _vocabulary(self) -> Words:
        vocabulary = self.build_annotation().vocabulary()
        if vocabulary is None:
            raise SelfProveError(f"The annotation {self.annotation!r} is free text. Set format.encoding to chat.")
        return vocabulary


def build_annotation(system: ProofSystem, name: str, options: dict[str, Any], bound: int) -> Annotation:
    kinds = system.annotations()
    if name not in kinds:
        raise unknown("annotation", name, kinds)
    settings = kinds[name].defaults(bound, options) | options | {"system": system}
    annotation = validated(kinds[name], settings, "format.options")
    annotation.check_range(bound)
    return annotation
