"""The one versioned record that says what a model proves and how it writes.

It lives in `tokenizer_config.json`, the only file that survives full saves, checkpoints and adapter saves alike.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.system import MAX_BOUND, NAME
from hf_selfprove.settings import validated

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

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


class Metadata(BaseModel):
    """A prover's record. It is only data: `verifiers` chooses who judges it, and `codecs` builds its format."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    system: str
    parameters: dict[str, Any]
    annotation: str
    options: dict[str, Any]
    encoding: EncodingName
    bound: Bound
    distribution: dict[str, float]
    """The weight of each sampler in training. Empty if the inputs came from the user's own data."""
    split_witnesses: dict[str, str] = Field(default_factory=dict, exclude_if=lambda witnesses: not witnesses)
    """For a system that is not built in: see `data.splits.split_witnesses`."""
    verifier: Origin | None = None
    closes_thought: bool = Field(False, exclude_if=lambda closes: not closes)
    """Whether the model closes a <think> block that its chat template opens. Older models never learned to."""

    @field_validator("system")
    @classmethod
    def _is_a_bare_name(cls, name: str) -> str:
        """A path here would make loading a model run a file of its author's choice."""
        if not re.fullmatch(NAME, name):
            raise ValueError("Unknown proof system: a model may give a name, and no path or module. Use another model")
        return name

    @field_validator("options")
    @classmethod
    def _keeps_its_wording(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Up to 0.2.0, `json` had one wording and no option for it. A model keeps the prompt that it was trained on."""
        return {"wording": 1} | options if info.data.get("annotation") == "json" and "limit" in options else options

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
        """The record of a tokenizer. Refuses one that is not a prover's."""
        if metadata := cls.read(tokenizer.init_kwargs):
            return metadata
        raise not_a_prover(tokenizer.name_or_path)

    @property
    def is_for_reward_function(self) -> bool:
        """Whether the system is a `RewardSystem`, which the record shows even where the code is not at hand."""
        return self.annotation == "text" and "threshold" in self.parameters

    @property
    def statement_parameters(self) -> dict[str, Any]:
        """The parameters that the statement depends on, which are all but the repetitions."""
        return {key: value for key, value in self.parameters.items() if key != "repetitions"}


def not_a_prover(name: str, alternative: str = "") -> SelfProveError:
    return SelfProveError(
        f"{name or 'This model'} is not a self-proving model: its tokenizer names no proof system. Train it with "
        f"`selfprove train`.{alternative}"
    )
