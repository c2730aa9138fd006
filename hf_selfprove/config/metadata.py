"""The one versioned record that says what a model proves and how it writes.

It lives in `tokenizer_config.json`, the only file that survives full saves, checkpoints and adapter saves alike.
"""

import json
import logging
import os
import re
import reprlib
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator

from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.encoding.scratch import ScratchEncoding, build_tokenizer
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.system import (
    MAX_BOUND,
    MAX_REPETITIONS,
    NAME,
    ProofSystem,
    RepeatedSystem,
    chosen_parameters,
    parameters_of,
    with_repetitions,
)
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source, get_system, is_known, register, saved_parameters, system_names
from hf_selfprove.tracing.annotation import Trace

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
    closes_thought: bool = Field(False, exclude_if=lambda closes: not closes)
    """Whether the model closes a <think> block that its chat template opens. Earlier ones were not trained to."""
    _system: ProofSystem | None = PrivateAttr(None)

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
        """Make `tokenizer` that of this prover, so that stock tools also prompt it and stop it rightly."""
        record = self.model_dump() | {"verifier": self.verifier and self.verifier.model_dump(exclude_none=True)}
        if self.encoding == "chat":
            encoding = ChatEncoding(tokenizer, self.closes_thought)
            encoding.adopt()
            if not encoding.is_in_thought:
                record.pop("closes_thought", None)
        tokenizer.init_kwargs[KEY] = record

    def build_system(self) -> ProofSystem:
        """The verifier that `judged_by` has settled on. Without one, the model's own word, which may only describe."""
        if self._system is not None:
            return self._system
        self._require_installed()
        return get_system(self.system, self.parameters)

    def with_system(self, system: ProofSystem) -> Self:
        record = self.model_copy(update={"parameters": saved_parameters(system)})
        record._system = system
        return record

    def judged_by(self, source: Source | None, parameters: Mapping[str, Any] | None = None, of: str = "model") -> Self:
        """This record with the caller's verifier, which is the installed one at its defaults unless they give another.

        The model chooses only the repetitions, if the caller does not: they leave the statement as it is.
        """
        if source is None:
            self._require_installed()
        elif (name := register(source)) != self.system:
            raise SelfProveError(f"The {of} proves {self.system!r}, but {name!r} was asked for. Use another {of}.")
        try:
            system = get_system(self.system if source is None else source, parameters)
        except SelfProveError:
            if parameters or isinstance(source, ProofSystem):
                raise
            raise self._other_parameters(self.build_system(), "none were given", source, of) from None
        self._check_code(system, source is not None, of)
        if parameters_of(system) != {key: value for key, value in self.parameters.items() if key != "repetitions"}:
            wanted = validated(type(system), self.parameters, "system.parameters")  # fills in newer defaults
            if wanted.model_dump(exclude={"repetitions"}) != system.model_dump(exclude={"repetitions"}):
                raise self._other_parameters(wanted, f"the statement is of {_spelled(system)}", source, of)
        if isinstance(system, RepeatedSystem) and not system.repetitions and self.parameters.get("repetitions"):
            system = with_repetitions(system, validated(_Repeats, self.parameters, "system.parameters").repetitions)
        return self.with_system(system)

    def _require_installed(self) -> None:
        if is_known(self.system):
            return
        if not self.verifier:
            raise unknown("proof system", self.system, system_names())
        raise SelfProveError(
            f"The proof system {self.system!r} is not installed. Its verifier is said to come from "
            f"{self.verifier}, and nothing is fetched for you. {self.verifier.advice}"
        )

    def _check_code(self, system: ProofSystem, is_named: bool, of: str) -> None:
        here, recorded = Origin.of(system), self.verifier or Origin()
        if recorded.is_code_of(system) or (here.is_built_in and not self.verifier):
            return
        found = f"The {of} was made with the verifier from {recorded}. The one here is from {here}."
        if not is_named:
            raise SelfProveError(f"{found} To judge it by this one, name {self.system} with `system=`.")
        if Origin() not in (here, recorded):
            logger.warning(found)

    def _other_parameters(self, wanted: ProofSystem, ours: str, source: Source | None, of: str) -> SelfProveError:
        found = f"The {of} was made for {_spelled(wanted)}, and {ours}. To accept what it proves,"
        chosen = chosen_parameters(wanted)
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else self.system
        name = (self.verifier and self.verifier.file) or name if isinstance(source, ProofSystem) else name
        flags = [word for key, value in chosen.items() for word in ("--parameter", f"{key}={json.dumps(value)}")]
        return SelfProveError(
            f"{found} pass a system with the parameters {chosen!r}.",
            f"{found} give {shlex.join(['--system', name, *flags])}"
            + f", or in a recipe `system: {json.dumps({'name': name, 'parameters': chosen})}`.",
        )

    def build_annotation(self) -> Annotation:
        return build_annotation(self.build_system(), self.annotation, self.options, self.bound)

    def new_tokenizer(self) -> "PreTrainedTokenizerBase":
        if self.encoding != "scratch":
            raise SelfProveError("The chat encoding needs a pretrained model's tokenizer. Set `model=`.")
        tokenizer = build_tokenizer(self._vocabulary())
        self.attach(tokenizer)
        return tokenizer

    def codec(self, tokenizer: "PreTrainedTokenizerBase") -> Codec:
        if self.encoding == "chat":
            return Codec(self.build_system(), self.build_annotation(), ChatEncoding(tokenizer, self.closes_thought))
        return Codec(self.build_system(), self.build_annotation(), ScratchEncoding(tokenizer, self._vocabulary()))

    def _vocabulary(self) -> Words:
        vocabulary = self.build_annotation().vocabulary()
        if vocabulary is None:
            raise SelfProveError(f"The annotation {self.annotation!r} is free text. Set `encoding=` to chat.")
        return vocabulary


class _Repeats(BaseModel):
    repetitions: int = Field(ge=1, le=MAX_REPETITIONS, strict=True)


def _spelled(system: ProofSystem) -> str:
    return ", ".join(f"{key}={reprlib.repr(value)}" for key, value in parameters_of(system).items())


def prover_metadata(
    tokenizer_config: Mapping[str, Any], source: Source | None, name: str, parameters: Mapping[str, Any] | None = None
) -> Metadata:
    """How to ask a model: as its own record says, if that is of the system asked for; any other by instructions."""
    if metadata := Metadata.read(tokenizer_config):
        return metadata.judged_by(source, parameters)
    if source is None:
        raise _not_a_prover(name, " Or name a system with `system=`, and it is asked as a chat model.")
    register(source)
    system = get_system(source, parameters)
    asked = {"annotation": "json", "options": {}, "encoding": "chat", "bound": system.bounds[1], "distribution": {}}
    return Metadata.model_validate(
        {"system": system.name, "parameters": {}, "closes_thought": True, **asked}
    ).with_system(system)


def _not_a_prover(name: str, alternative: str = "") -> SelfProveError:
    return SelfProveError(
        f"{name or 'This model'} is not a self-proving model: its tokenizer names no proof system. Train it with "
        f"`selfprove train`.{alternative}"
    )


def annotations_of(system: ProofSystem) -> dict[str, type[Annotation]]:
    """The system's own, and then those that serve any."""
    own = system.annotations()
    return {**own, "fields": Fields, "json": Json, "trace": Trace, **own}  # a system's own of the same name wins


def build_annotation(system: ProofSystem, name: str, options: dict[str, Any], bound: int) -> Annotation:
    kinds = annotations_of(system)
    if name not in kinds:
        raise unknown("annotation", name, kinds)
    settings = kinds[name].defaults(bound, options) | options | {"system": system}
    annotation = validated(kinds[name], settings, "format.options")
    annotation.check_range(bound)
    return annotation
