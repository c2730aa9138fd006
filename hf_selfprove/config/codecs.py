"""From a model's record and a system to the annotation, the tokenizer and the codec that the model writes with."""

from typing import TYPE_CHECKING, Any

from hf_selfprove.config.metadata import KEY, Metadata
from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.encoding.instructions import Json, Text
from hf_selfprove.encoding.scratch import ScratchEncoding, build_tokenizer
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import validated
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.tracing.readable.annotation import ReadableTrace

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def annotations_of(system: ProofSystem) -> dict[str, type[Annotation]]:
    """The system's own annotations, and then those that serve any system."""
    if isinstance(system, RewardSystem):
        return {"text": Text}
    own = system.annotations()
    general: dict[str, type[Annotation]]
    general = {"fields": Fields, "json": Json, "trace": Trace, "readable-trace": ReadableTrace}
    return {**own, **general, **own}  # a system's own of the same name wins


def build_annotation(system: ProofSystem, name: str, options: dict[str, Any], bound: int) -> Annotation:
    kinds = annotations_of(system)
    if name not in kinds:
        raise unknown("annotation", name, kinds)
    settings = kinds[name].defaults(bound, options) | options | {"system": system}
    annotation = validated(kinds[name], settings, "format.options")
    annotation.check_range(bound)
    return annotation


def annotation_of(metadata: Metadata, system: ProofSystem) -> Annotation:
    return build_annotation(system, metadata.annotation, metadata.options, metadata.bound)


def codec_of(metadata: Metadata, system: ProofSystem, tokenizer: "PreTrainedTokenizerBase") -> Codec:
    annotation = annotation_of(metadata, system)
    if metadata.encoding == "chat":
        return Codec(system, annotation, ChatEncoding(tokenizer, metadata.closes_thought))
    return Codec(system, annotation, ScratchEncoding(tokenizer, _vocabulary(metadata, annotation)))


def new_tokenizer(metadata: Metadata, system: ProofSystem) -> "PreTrainedTokenizerBase":
    """The tokenizer of a model that is trained from scratch, with the record attached."""
    if metadata.encoding != "scratch":
        raise SelfProveError("The chat encoding needs a pretrained model's tokenizer. Set `model=`.")
    tokenizer = build_tokenizer(_vocabulary(metadata, annotation_of(metadata, system)))
    attach(metadata, tokenizer)
    return tokenizer


def attach(metadata: Metadata, tokenizer: "PreTrainedTokenizerBase") -> None:
    """Make `tokenizer` that of this prover, so that stock tools also prompt it and stop it correctly."""
    record = metadata.model_dump() | {"verifier": metadata.verifier and metadata.verifier.model_dump(exclude_none=True)}
    if metadata.encoding == "chat":
        encoding = ChatEncoding(tokenizer, metadata.closes_thought)
        encoding.adopt()
        if not encoding.is_in_thought:
            record.pop("closes_thought", None)
    tokenizer.init_kwargs[KEY] = record


def _vocabulary(metadata: Metadata, annotation: Annotation) -> Words:
    vocabulary = annotation.vocabulary()
    if vocabulary is None:
        raise SelfProveError(f"The annotation {metadata.annotation!r} is free text. Set `encoding=` to chat.")
    return vocabulary
