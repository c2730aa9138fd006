"""What a card may say about the inputs that a model takes, and an input that it can read."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.saved import Result
from hf_selfprove.data.splits import InputSource, describe
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import examples_of
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import validated
from hf_selfprove.systems.plugins import is_built_in
from hf_selfprove.tracing.layout import Layout
from hf_selfprove.tracing.ranges import field_ranges

_DRAWS = 20  # that are tried on the model's format


@dataclass(frozen=True)
class InputRange:
    summary: str
    """For the row "Input range" of a card."""
    is_up_to_bound: bool
    """Whether the bound is the size of the largest input. To some samplers it means something else, or nothing."""

    def of_result(self, result: Result) -> str:
        """The inputs that an evaluation was made on."""
        if self.is_up_to_bound or not result.bound:
            return result.inputs
        return f"{result.distribution} at the bound {result.bound:,}"


def input_range(metadata: Metadata, system: ProofSystem | None) -> InputRange:
    """Without the system, only what the record itself shows is said."""
    mixture = describe(metadata.distribution)
    source = f"Drawn at the bound {metadata.bound:,}: {mixture}" if mixture else "The trainer's own inputs"
    if ranges := _traced_ranges(metadata):
        return InputRange(f"{source}. The format holds only {ranges}", False)
    if system is None or not mixture or not _takes_inputs_up_to_bound(metadata, system):
        return InputRange(source, False)
    return InputRange(f"Up to {metadata.bound:,} {system.bound_unit}".rstrip() + f": {mixture}", True)


def sizes_in_words(metadata: Metadata, system: ProofSystem) -> str:
    """The inputs that a model was trained for, without the samplers' names. Empty if the record does not show them."""
    if input_range(metadata, system).is_up_to_bound:
        unit = system.bound_unit
        return f"inputs of up to {metadata.bound:,} {unit}" if unit else f"numbers up to {metadata.bound:,}"
    return _traced_ranges(metadata)


def readable_input(metadata: Metadata, system: ProofSystem) -> Message | None:
    """A drawn input or a written example that fits the model's format, if there is one."""
    annotation = annotation_of(metadata, system)
    written = (system.input_type.parse(example["input"]) for example in examples_of(system))
    return next((x for x in chain(_draws(metadata, system), written) if _fits(annotation, x)), None)


def _traced_ranges(metadata: Metadata) -> str:
    if metadata.annotation != "trace" or "layout" not in metadata.options:
        return ""
    return "; ".join(field_ranges(validated(Layout, metadata.options["layout"], "format.options.layout")).values())


def _takes_inputs_up_to_bound(metadata: Metadata, system: ProofSystem) -> bool:
    """The system has to say what its bound measures, and the format has to hold what is drawn."""
    if not (is_built_in(type(system)) or system.bound_unit or system.defines("size")):
        return False
    annotation = annotation_of(metadata, system)
    return all(_fits(annotation, x) for x in _draws(metadata, system))


def _draws(metadata: Metadata, system: ProofSystem) -> Iterable[Message]:
    if not metadata.distribution:
        return ()
    return islice(InputSource(system, metadata.distribution, metadata.bound, "train").unvaried().stream(), _DRAWS)


def _fits(annotation: Annotation, x: Message) -> bool:
    try:
        annotation.prompt(x)
    except Reject:
        return False
    return True
