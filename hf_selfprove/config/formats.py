"""Settling what a model is trained to do, from the caller's settings, the start model and the dataset."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from hf_selfprove.config.codecs import annotation_of, annotations_of, build_annotation
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import DataSection, FormatSection
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.config.verifiers import verifier_for
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source, get_system, recordable_class, saved_parameters
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.tracing.source import NotTraceable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_GENERIC = {"scratch": "fields", "chat": "json"}


def choose_format(
    source: Source | None,
    wanted: FormatSection,
    data: DataSection,
    start: Metadata | None = None,
    dataset: Metadata | None = None,
    *,
    is_pretrained: bool = False,
    writes_at_once: bool = False,
    may_trace: bool = False,
    inputs: Callable[[ProofSystem, int, dict[str, float]], Iterable[Message]] | None = None,
) -> tuple[Metadata, ProofSystem]:
    """The start model, the dataset or the system fills in what is not given.

    A model that `writes_at_once`, as in RL, has not seen a scratchpad of the system's own, and is asked for JSON.
    With `may_trace`, a solver's trace comes before the generic annotation. It is fitted to what `inputs` gives.
    """
    if data.mistakes and not start:
        raise SelfProveError(
            "`mistakes=` are those of the start model, which has to be a prover. Train one without them first, and "
            "name it with `model=`."
        )
    encoding = start.encoding if start else wanted.encoding or ("chat" if is_pretrained else "scratch")
    # A dataset's text is tokenized afresh, so it has no say in the encoding.
    given = {"start model": start, "dataset": dataset and dataset.model_copy(update={"encoding": encoding})}
    lenders = {name: each for name, each in given.items() if each}
    systems = [verifier_for(lender, source, of=name) for name, lender in lenders.items()]
    for (name, lender), system in zip(lenders.items(), systems, strict=True):
        _check_against(lender, system, wanted, data, name)
    if lenders:
        first, last = next(iter(lenders.values())), next(reversed(lenders.values()))
        _check_agreement((first, systems[0]), (last, systems[-1]))
        system, annotation, options = systems[0], last.annotation, last.options
        bound, distribution = data.bound or max(first.bound, last.bound), data.distribution or last.distribution
    elif source is None:
        raise SelfProveError("The training names no system. Give `system=`, such as gcd, or start from a prover.")
    else:
        recordable_class(source)
        system, options, distribution = get_system(source), wanted.options, data.distribution or {}
        own = [] if writes_at_once and encoding == "chat" else list(system.annotations())
        is_traceable = system.defines("prove") and system.rounds == 1 and encoding == "scratch"
        own += ["trace"] * (may_trace and is_traceable and not options)
        annotation, bound = wanted.annotation or [*own, _GENERIC[encoding]][0], data.bound or system.bounds[1]
    system.check_bound(bound)
    samplers = system.samplers()
    for sampler in distribution.keys() - samplers.keys():
        raise unknown("distribution", sampler, samplers)
    distribution = {} if data.inputs else distribution or dict.fromkeys([*samplers][:1], 1.0)
    if annotations_of(system).get(annotation) is Trace and inputs and "layout" not in options:
        if encoding != "scratch":
            raise SelfProveError("The annotation 'trace' is for a new model. Leave out `model=` and `encoding=`.")
        try:
            options = Trace.fitted(system, inputs(system, bound, distribution)) | options
        except NotTraceable as error:
            raise SelfProveError(f"{error}\nOr do without a scratchpad: set `annotation=` to fields.") from None
    metadata = Metadata(
        system=system.name,
        parameters=saved_parameters(system),
        annotation=annotation,
        options=build_annotation(system, annotation, options, bound).model_dump(mode="json"),
        encoding=encoding,
        bound=bound,
        distribution=distribution,
        verifier=Origin.of(type(system)),
        closes_thought=start.closes_thought if start else encoding == "chat",
    )
    return metadata, system


def metadata_for(
    system: Source, tokenizer: "PreTrainedTokenizerBase | None", **data: Any
) -> tuple[Metadata, ProofSystem]:
    """For users' own scripts: a prover's format, JSON for any other tokenizer, and without one the system's default."""
    start = None if tokenizer is None else Metadata.read(tokenizer.init_kwargs)
    stock = tokenizer is not None
    return choose_format(
        system, FormatSection(), validated(DataSection, data), start, is_pretrained=stock, writes_at_once=stock
    )


def _check_against(lender: Metadata, system: ProofSystem, wanted: FormatSection, data: DataSection, name: str) -> None:
    options = annotation_of(lender, system).model_dump(mode="json")
    pairs = [
        ("`annotation=`", wanted.annotation, lender.annotation),
        ("`encoding=`", wanted.encoding, lender.encoding),
        *((f"{key} in `annotation_options=`", value, options.get(key)) for key, value in wanted.options.items()),
        ("`bound=`", data.bound and min(data.bound, lender.bound), lender.bound),
    ]
    for setting, asked, actual in pairs:
        if asked not in (None, actual):
            raise SelfProveError(
                f"{setting} is {asked!r}, but the {name} has {actual!r}. "
                f"Leave it out to inherit it, or use another {name}."
            )


def _check_agreement(start: tuple[Metadata, ProofSystem], dataset: tuple[Metadata, ProofSystem]) -> None:
    # By way of the annotation, which fills in an option that is newer than either record.
    both = [
        (each.system, each.annotation, annotation_of(each, system).model_dump(mode="json"))
        for each, system in (start, dataset)
    ]
    for key, ours, theirs in zip(("system", "annotation", "options"), *both, strict=True):
        if ours != theirs:
            raise SelfProveError(
                f"The start model has the {key} {ours!r}, and the dataset {theirs!r}. "
                "Make a dataset in the model's format: `selfprove data` takes --set model.name_or_path=M."
            )
