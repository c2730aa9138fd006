"""The one versioned record that says what a model proves and how it writes.

It lives in `tokenizer_config.json`, the only file that survives full saves, checkpoints and adapter saves alike.
"""

import logging
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from hf_selfprove.config.origin import Origin
from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.encoding.scratch import ScratchEncoding, build_tokenizer
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.system import MAX_BOUND, NAME, ProofSystem, RepeatedSystem, chosen_parameters
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source, get_system, is_known, register, system_names

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

KEY = "hf_selfprove"
FORMAT_VERSION = 1
Bound = Annotated[int, Field(ge=1, le=MAX_BOUND)]
EncodingName = Literal["scratch", "chat"]
StudyMethod = Literal["checkability", "markovian"]


def _record(tokenizer_config: Mapping[str, Any]) -> dict[str, Any] | None:
    if KEY not in tokenizer_config:
        return None
    record = tokenizer_config[KEY]
    version = record.get("format_version") if isinstance(record, dict) else None
    if version != FORMAT_VERSION:
        raise SelfProveError(
            f"The model's metadata has format version {version!r}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade hf_selfprove."
        )
    return dict(record)


class StudyMetadata(BaseModel):
    """Stands in the record's place for a model of a method that has no exact verifier."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    method: StudyMethod
    encoding: EncodingName
    prompts: dict[str, str]
    """By role. The text takes the place of `{}`."""

    @classmethod
    def read(cls, tokenizer_config: Mapping[str, Any]) -> Self | None:
        record = _record(tokenizer_config)
        return validated(cls, record, KEY) if record and "method" in record else None

    def attach(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        tokenizer.init_kwargs[KEY] = self.model_dump()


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
    """Empty if the inputs were the trainer's own."""
    verifier: Origin | None = None

    @field_validator("system")
    @classmethod
    def _is_a_bare_name(cls, name: str) -> str:
        """A path here would have a stranger's file run."""
        if not re.fullmatch(NAME, name):
            raise ValueError("Unknown proof system: a model may give a name, and no path or module. Use another model")
        return name

    @classmethod
    def read(cls, tokenizer_config: Mapping[str, Any]) -> Self | None:
        """The record in a tokenizer's config, or None if the model is not a prover."""
        if study := StudyMetadata.read(tokenizer_config):
            raise SelfProveError(
                f"The model is from {study.method} training, and proves nothing: no exact verifier checks what it "
                "writes, so no answer of its can be marked verified. Use a prover. `selfprove report` shows what "
                "this model's run has measured."
            )
        record = _record(tokenizer_config)
        return None if record is None else validated(cls, record, KEY)

    @classmethod
    def of(cls, tokenizer: "PreTrainedTokenizerBase") -> Self:
        """The record of a model that has to be a prover."""
        if metadata := cls.read(tokenizer.init_kwargs):
            return metadata
        raise _not_a_prover(tokenizer.name_or_path)

    def attach(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        tokenizer.init_kwargs[KEY] = self.model_dump() | {
            "verifier": self.verifier and self.verifier.model_dump(exclude_none=True)
        }

    def build_system(self) -> ProofSystem:
        if not is_known(self.system):
            if not self.verifier:
                raise unknown("proof system", self.system, system_names())
            raise SelfProveError(
                f"The proof system {self.system!r} is not installed. Its verifier is said to come from "
                f"{self.verifier}, and nothing is fetched for you. {self.verifier.advice}"
            )
        return get_system(self.system, self.parameters)

    def warn_of_another_verifier(self) -> None:
        if self.verifier:
            self.verifier.warn_if_not(self.build_system())

    def warn_of_surprises(self, asked: Source | None) -> None:
        """At inference. Parameters change what acceptance means, so a model may not set them unseen."""
        self.warn_of_another_verifier()
        chosen = chosen_parameters(self.build_system())
        if chosen and not isinstance(asked, ProofSystem):
            shown = ", ".join(f"{key}={value!r}" for key, value in chosen.items())
            logger.warning("The model has its verifier run with %s. --system and --parameter would pin that.", shown)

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


def prover_metadata(tokenizer_config: Mapping[str, Any], source: Source | None, name: str) -> Metadata:
    """How to ask a model: as its own record says, if that is of the system asked for; any other by instructions."""
    metadata = Metadata.read(tokenizer_config)
    wanted = None if source is None else register(source)
    if metadata is None:
        if source is None:
            raise _not_a_prover(name, " Or name a system with --system, and it is asked as a chat model.")
        system = get_system(source)
        return Metadata(
            system=system.name,
            parameters=system.model_dump(mode="json"),
            annotation="json",
            options={},
            encoding="chat",
            bound=system.bounds[1],
            distribution={},
        )
    if wanted not in (None, metadata.system):
        raise SelfProveError(f"The model proves {metadata.system!r}, but {wanted!r} was asked for. Use another model.")
    own = metadata.build_system()
    if isinstance(source, ProofSystem) and own.once().model_dump() != source.once().model_dump():
        raise SelfProveError(f"The model proves {own!r}, but {source!r} was asked for. Use another model.")
    if isinstance(source, RepeatedSystem) and source.repetitions:  # a model works with any number
        return metadata.model_copy(update={"parameters": metadata.parameters | {"repetitions": source.repetitions}})
    return metadata


def _not_a_prover(name: str, alternative: str = "") -> SelfProveError:
    return SelfProveError(
        f"{name or 'This model'} is not a self-proving model: its tokenizer names no proof system. Train it with "
        f"`selfprove train`.{alternative} For an adapter, pass its folder as `tokenizer=` too."
    )


def annotations_of(system: ProofSystem) -> dict[str, type[Annotation]]:
    """The system's own, and then the two that serve any."""
    own = system.annotations()
    return {**own, "fields": Fields, "json": Json, **own}  # a system's own of either name wins


def build_annotation(system: ProofSystem, name: str, options: dict[str, Any], bound: int) -> Annotation:
    kinds = annotations_of(system)
    if name not in kinds:
        raise unknown("annotation", name, kinds)
    settings = kinds[name].defaults(bound, options) | options | {"system": system}
    annotation = validated(kinds[name], settings, "format.options")
    annotation.check_range(bound)
    return annotation
