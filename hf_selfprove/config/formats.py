"""Settling what a model is trained to do, from the caller's settings, the start model and the dataset."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from hf_selfprove.config.codecs import annotation_of, annotations_of, build_annotation
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.settings import TaskSettings, TranscriptSettings, check_settings
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.config.verifiers import verifier_for, warn_of_other_code
from hf_selfprove.encoding.instructions import chat_annotation
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.distributions import VARIED, distributions_of, only_variations, without_variations
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source, get_system, recordable_class, saved_parameters
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.tracing.readable.annotation import ReadableTrace, Unsuitable
from hf_selfprove.tracing.source import NotTraceable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_VARIED_WEIGHT = 0.6  # beside 1 for the sampler. Variations are shorter, so they take about a quarter of the tokens

TypicalInputs = Callable[[ProofSystem, int, dict[str, float]], Iterable[Message]]
"""Gives the inputs that a format has to suit, for a system, a bound and a distribution."""


def choose_format(
    source: Source | None,
    settings: TaskSettings,
    start: Metadata | None = None,
    dataset: Metadata | None = None,
    *,
    is_pretrained: bool = False,
    is_untaught: bool = False,
    may_trace: bool = False,
    may_vary: bool = False,
    may_grow: bool = False,
    is_sampled: bool = False,
    inputs: TypicalInputs | None = None,
    checkpoint: Metadata | None = None,
) -> tuple[Metadata, ProofSystem]:
    """The start model's record, the dataset's record or the system fills in what `settings` leaves unset.

    An LLM that `is_untaught` will be shown no transcripts, so it is asked for JSON and not for a scratchpad.
    With `may_trace`, a solver's trace comes before the generic annotation. It is fitted to what `inputs` gives. For an
    LLM that is taught, the readable trace comes before it, if it suits those inputs. Transcripts that will be
    sampled from another prover (`is_sampled`) keep that prover's reasoning instead.

    With `may_grow`, a small start model gets a wider format if the bound needs one. With `may_vary`, such a model or a
    new one also learns varied inputs.

    The run's `checkpoint` comes before these defaults, which the release that wrote it may not have had.
    """
    if isinstance(settings, TranscriptSettings) and settings.mistakes:
        if settings.crop:
            raise SelfProveError("`mistakes=` need whole transcripts. Leave out `crop=`.")
        if not start:
            raise SelfProveError(
                "`mistakes=` are those of the start model, which has to be a prover. Train one without them first, and "
                "name it with `model=`."
            )
    encoding = start.encoding if start else settings.encoding or ("chat" if is_pretrained else "scratch")
    closes_thought = start.closes_thought if start else encoding == "chat"
    grows = False
    wanted: Any = settings.annotation_options or {}
    # A dataset's text is tokenized afresh, so it has no say in the encoding.
    given = {"start model": start, "dataset": dataset and dataset.model_copy(update={"encoding": encoding})}
    records = {owner: record for owner, record in given.items() if record}
    if records:
        system, inherited = _inherited(source, settings, wanted, records)
        annotation, options = inherited.annotation, inherited.options
        bound = settings.bound or max(record.bound for record in records.values())
        distribution: Any = settings.distribution or inherited.distribution
        if may_grow and start and bound > start.bound and encoding == "scratch" and not dataset:
            options, grows = _with_room(system, annotation, options, bound), True
            if checkpoint and _can_go_on(checkpoint, system, settings, encoding, bound):
                options = checkpoint.options
    elif source is None:
        raise SelfProveError("The training names no system. Give `system=`, such as gcd, or start from a prover.")
    else:
        recordable_class(source)
        system, options, distribution = get_system(source), wanted, settings.distribution or {}
        own = [] if is_untaught and encoding == "chat" else list(system.annotations())
        is_traceable = system.defines("prove") and encoding == "scratch"
        if may_trace and is_traceable and not options:
            own.append("trace")
        is_from_solver = system.defines("prove") and not (is_untaught or is_sampled)
        if encoding == "chat" and is_from_solver and "reasoning_tokens" not in options:  # that option is of `json`
            own.append("readable-trace")
        if isinstance(system, RewardSystem):
            encoding = "chat"
        elif encoding == "scratch" and not system.input_type.public_type().model_fields:
            raise SelfProveError(
                f"All fields of {system.name!r} are private, so only a chat model can be asked, by each row's own "
                "prompt. Name one with `model=`, or for `make_dataset` give its `tokenizer=`."
            )
        generic = chat_annotation(system) if encoding == "chat" else "fields"
        annotation, bound = settings.annotation or [*own, generic][0], settings.bound or system.bounds[1]
        if checkpoint and _can_go_on(checkpoint, system, settings, encoding, bound):
            annotation, options = checkpoint.annotation, checkpoint.options | options
            closes_thought, distribution = checkpoint.closes_thought, distribution or checkpoint.distribution
    system.check_bound(bound)
    for name in distribution.keys() - distributions_of(system):
        raise unknown("distribution", name, distributions_of(system))
    if settings.inputs:
        distribution = {}
    elif not distribution and system.samplers():
        distribution = {next(iter(system.samplers())): 1.0}
    if may_vary and distribution and not settings.distribution and (grows or not (records or checkpoint)):
        distribution = {VARIED: _VARIED_WEIGHT * sum(distribution.values())} | distribution
    drawn = without_variations(system, distribution)
    if annotations_of(system).get(annotation) is Trace and inputs and "layout" not in options:
        if encoding != "scratch":
            raise SelfProveError("The annotation 'trace' is for a new model. Leave out `model=` and `encoding=`.")
        try:
            variations = inputs(system, bound, only_variations(distribution)) if drawn != distribution else ()
            options = Trace.fitted(system, inputs(system, bound, drawn), variations) | options
        except NotTraceable as error:
            raise SelfProveError(f"{error}\nOr do without a scratchpad: set `annotation=` to fields.") from None
    if annotations_of(system).get(annotation) is ReadableTrace and inputs and not (records or is_untaught):
        readable = cast(ReadableTrace, build_annotation(system, annotation, options, bound))
        try:
            options = {"limit": readable.fitted_limit(inputs(system, bound, drawn))} | options
        except Unsuitable as cause:
            if settings.annotation:
                raise SelfProveError(f"The annotation {annotation!r} does not suit {system.name!r}: {cause}") from None
            logger.warning("The transcripts are in 'json', with no scratchpad, and not in %r: %s", annotation, cause)
            annotation = "json"
    metadata = Metadata(
        system=system.name,
        parameters=saved_parameters(system),
        annotation=annotation,
        options=build_annotation(system, annotation, options, bound).model_dump(mode="json"),
        encoding=encoding,
        bound=bound,
        distribution=distribution,
        verifier=Origin.of(type(system)),
        closes_thought=closes_thought,
    )
    return metadata, system


def metadata_for(
    system: Source, tokenizer: "PreTrainedTokenizerBase | None", taught_on: TypicalInputs | None = None, **values: Any
) -> tuple[Metadata, ProofSystem]:
    """For users' own scripts: a prover's format, and without a tokenizer the system's default.

    Any other tokenizer's model will carry no record, so it gets the prompt of `json`. If it is `taught_on` transcripts,
    they hold the readable trace, which has the same prompt, unless the system has annotations of its own.
    """
    start = None if tokenizer is None else Metadata.read(tokenizer.init_kwargs)
    settings, has_model = TaskSettings(**check_settings(TaskSettings, values)), tokenizer is not None
    is_untaught = has_model and not start and not (taught_on and not get_system(system).annotations())
    return choose_format(system, settings, start, is_pretrained=has_model, is_untaught=is_untaught, inputs=taught_on)


def _with_room(system: ProofSystem, annotation: str, options: dict[str, Any], bound: int) -> dict[str, Any]:
    """A start model's options, without those that are too tight for `bound`, so that they are chosen anew."""
    kind = annotations_of(system)[annotation]
    with suppress(SelfProveError):
        build_annotation(system, annotation, options, bound)
        return {} if kind is Trace else options
    return {name: value for name, value in options.items() if name not in kind.defaults(bound, options)}


def _can_go_on(checkpoint: Metadata, system: ProofSystem, settings: TaskSettings, encoding: str, bound: int) -> bool:
    if (checkpoint.system, checkpoint.encoding, checkpoint.bound) != (system.name, encoding, bound):
        return False
    if settings.annotation not in (None, checkpoint.annotation) or checkpoint.annotation not in annotations_of(system):
        return False
    annotation = annotation_of(checkpoint, system)
    return not isinstance(annotation, Trace) or annotation.solver is not None


def _inherited(
    source: Source | None, settings: TaskSettings, wanted: dict[str, Any], records: dict[str, Metadata]
) -> tuple[ProofSystem, Metadata]:
    """The system and the format of `records`, which have to agree with each other and with `settings`."""
    systems, formats = [], []
    for owner, record in records.items():
        systems.append(verifier_for(record, source, of=owner))
        warn_of_other_code(record, systems[-1], owner)
        # The annotation fills in any option that is newer than the record.
        options = annotation_of(record, systems[-1]).model_dump(mode="json")
        formats.append({"system": systems[-1].name, "annotation": record.annotation, "options": options})
        pairs = [
            ("`annotation=`", settings.annotation, record.annotation),
            ("`encoding=`", settings.encoding, record.encoding),
            *((f"{key} in `annotation_options=`", value, options.get(key)) for key, value in wanted.items()),
            ("`bound=`", settings.bound and min(settings.bound, record.bound), record.bound),
        ]
        for setting, asked, actual in pairs:
            if asked not in (None, actual):
                raise SelfProveError(
                    f"{setting} is {asked!r}, but the {owner} has {actual!r}. "
                    f"Leave it out to inherit it, or use another {owner}."
                )
    for key, ours in formats[0].items():
        if ours != formats[-1][key]:
            raise SelfProveError(
                f"The start model has the {key} {ours!r}, and the dataset {formats[-1][key]!r}. "
                "Make a dataset in the model's format: `selfprove data` takes --set model.name_or_path=M."
            )
    return systems[0], record
