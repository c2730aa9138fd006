"""`resolve` turns a trainer's arguments into a `Task`, and refuses what cannot work, before any weights are loaded."""

import dataclasses
import os
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from trl import GRPOConfig

from hf_selfprove.config.codecs import annotation_of, attach, codec_of, new_tokenizer
from hf_selfprove.config.formats import choose_format
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.config.saved import ROWS_IN_MEMORY
from hf_selfprove.config.settings import TaskSettings, as_name
from hf_selfprove.data.inputs import Inputs
from hf_selfprove.data.splits import OTHER_SPLITS, has_same_splits, split_witnesses
from hf_selfprove.data.user_datasets import UserRows, dataset_record, input_source, own_inputs, typical_inputs
from hf_selfprove.encoding.chat import with_template_options
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.models import start
from hf_selfprove.models.build import build_model, new_config
from hf_selfprove.models.growing import grown
from hf_selfprove.proofs.system import ProofSystem, chosen_parameters
from hf_selfprove.proving.architectures import context_length
from hf_selfprove.publishing.provenance import PRIVATE
from hf_selfprove.systems import Source
from hf_selfprove.systems.plugins import is_built_in
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.training import plan
from hf_selfprove.training.folder import checkpoint_format, last_checkpoint

Model: TypeAlias = str | os.PathLike[str] | PreTrainedModel
Data = str | os.PathLike[str] | Iterable[Any]


@dataclass(frozen=True)
class Task:
    """What a trainer teaches, to which model, and with which settings."""

    args: Any
    """The completed config."""
    metadata: Metadata
    codec: Codec
    """Holds the system, the annotation and the tokenizer."""
    model: start.Model | None
    """A folder or a Hub id, the caller's own object, or None for a new model."""
    model_config: PretrainedConfig
    outgrown: PreTrainedTokenizerBase | None
    """The start model's tokenizer, if the bound has called for another."""
    peft_config: Any
    adapter_base: str | None
    """The name of the model under the adapter, if one is trained."""
    train_dataset: UserRows | None
    recipe: Recipe
    """The arguments as the user gave them, for the records of the run."""

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self.codec.encoding.tokenizer

    @property
    def context_length(self) -> int:
        return context_length(self.model_config)

    def inputs(self, split: str, seed: int = 0) -> Inputs:
        return input_source(self.metadata, self.codec.annotation, split, seed, self.args.inputs, self.train_dataset)

    def load_model(self) -> PreTrainedModel:
        if self.model is None:
            return build_model(self.args, self.tokenizer, self.codec.annotation)
        model = start.load_start(self.model, self.args, self.args.device, self.peft_config, shards=True)
        return model if self.outgrown is None else grown(model, self.outgrown, self.tokenizer, self.codec.annotation)


def resolve(
    method: str,
    model: Model | None,
    system: Source | None,
    args: Any,
    train_dataset: Data | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    peft_config: Any = None,
    previous: Task | None = None,
) -> Task:
    """`previous` is the task of an earlier stage, whose output will be the start model but does not exist yet."""
    model, train_dataset = as_name(model), as_name(train_dataset)
    is_sft, is_rl = method == "sft", isinstance(args, GRPOConfig)  # expert iteration is neither
    planned: dict[str, Any] = {"model_revision": (args.model_init_kwargs or {}).get("revision")}
    start.check_start(model, args, peft_config)

    # 1. What ends the run.
    has_end = bool(args.samples) or isinstance(train_dataset, Sized)
    if is_sft and train_dataset is not None and not has_end and args.max_steps == -1:
        raise SelfProveError("`train_dataset=` may have no end, so you must set `max_steps=` or `samples=`.")
    planned |= plan.length(args, has_end) if is_sft else {}
    settings, is_timed = args.completed(**planned), "max_minutes" in planned
    if settings.max_steps < 1 and not (settings.max_steps == -1 and has_end):
        raise SelfProveError("The data has no end, so you must set `max_steps=` (1 or more) or `samples=`.")
    if settings.stop_at and settings.eval_strategy == "no":
        raise SelfProveError("`stop_at=` acts on validation, which `eval_strategy=` must not turn off.")
    if not (train_dataset is None or isinstance(train_dataset, Sized)):  # a stream is read as far as the run needs
        has_samples = settings.samples and (is_timed or settings.max_steps < 0)
        train_dataset = list(islice(train_dataset, settings.samples if has_samples else settings.rows_per_run))

    # 2. The system, and the format in which the model writes.
    revision = settings.model_revision
    tokenizer = previous.tokenizer if previous else start.start_tokenizer(model, revision, tokenizer)
    last = None if settings.overwrite_output_dir else last_checkpoint(Path(settings.output_dir))
    saved = checkpoint_format(last) if last else None
    metadata, codec = resolve_format(
        method, system, settings, tokenizer, train_dataset, checkpoint=saved, may_grow=is_sft
    )
    codec.system.total_soundness_error(attempts=1)  # refuses a verifier that would reward lies

    # 3. The settings that suit the model and the data.
    is_traced = isinstance(codec.annotation, Trace)
    if is_sft and model is None and (is_timed or is_traced):
        planned |= plan.optimizer(args, codec.annotation, is_new=True) | plan.new_model(settings, codec.annotation)
    elif is_timed and is_traced:
        planned |= plan.optimizer(args, codec.annotation, is_new=False)
    if train_dataset is not None and settings.max_steps < 0:  # or each epoch would have the same batches
        if is_rl:
            planned["shuffle_dataset"] = True
        elif settings.num_train_epochs > 1 and not settings.mistakes:
            planned["train_sampling_strategy"] = "random"
    if is_rl:
        planned["max_completion_length"] = codec.max_tokens

    # 4. The model.
    if previous:
        config = previous.model_config
    elif model is not None:
        config = start.start_config(model, revision)
    elif not is_rl:
        config = new_config(args.completed(**planned), codec.encoding.tokenizer, codec.annotation)
    else:
        raise SelfProveError("RL needs a prover that is accepted at times. Name one with `model=`.")
    existing = previous.adapter_base if previous else start.existing_base(model, revision)
    grows = tokenizer is not None and has_grown(Metadata.read(tokenizer.init_kwargs), metadata, codec.system)
    if grows and (existing or peft_config is not None or settings.is_sharded):
        raise SelfProveError("A larger `bound=` needs new tokens, so train all weights, with no adapter or sharding.")
    if grows and hasattr(config, "n_positions"):
        raise SelfProveError(
            "This model has learned its positions, so it cannot grow. Train a new one at that `bound=`."
        )
    return Task(
        args=args.completed(**planned, **plan.precision(settings, config, bool(existing or peft_config))),
        metadata=metadata,
        codec=codec,
        model=model,
        model_config=config,
        outgrown=tokenizer if grows else None,
        peft_config=peft_config,
        adapter_base=start.adapter_base(model, settings, peft_config, existing),
        train_dataset=UserRows.of(codec.system, train_dataset, settings.dataset_revision),
        recipe=as_recipe(method, model, codec.system, args, train_dataset, peft_config),
    )


def resolve_format(
    method: str,
    system: Source | None,
    settings: TaskSettings,
    tokenizer: PreTrainedTokenizerBase | None,
    train_dataset: Any = None,
    is_sampled: bool = False,
    checkpoint: Metadata | None = None,
    may_grow: bool = False,
) -> tuple[Metadata, Codec]:
    """`tokenizer` is the start model's, and None for a new model. The codec gets a copy of it."""
    start_format = None if tokenizer is None else Metadata.read(tokenizer.init_kwargs)
    record = dataset_record(train_dataset, settings.dataset_revision)
    is_timed = bool(getattr(settings, "max_minutes", None))
    metadata, verifier = choose_format(
        system,
        settings,
        start_format,
        record.format if record else None,
        is_pretrained=tokenizer is not None,
        is_untaught=method != "sft",
        may_trace=is_timed,
        may_vary=is_timed and train_dataset is None,
        is_sampled=is_sampled,
        inputs=partial(typical_inputs, settings, train_dataset),
        may_grow=may_grow,
        checkpoint=checkpoint,
    )
    if not is_built_in(type(verifier)):
        inputs = [] if verifier.samplers() else own_inputs(settings, train_dataset, verifier)
        witnesses = start_format.split_witnesses if start_format else {}
        if not has_same_splits(witnesses, verifier, inputs):
            raise SelfProveError(f"{OTHER_SPLITS} Restore `canonical`, or train a new model.")
        metadata = metadata.model_copy(update={"split_witnesses": witnesses or split_witnesses(verifier, inputs)})
    if tokenizer is None or has_grown(start_format, metadata, verifier):
        return metadata, codec_of(metadata, verifier, new_tokenizer(metadata, verifier))
    tokenizer = with_template_options(tokenizer, getattr(settings, "chat_template_kwargs", None))
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "left"
    attach(metadata, tokenizer)
    return metadata, codec_of(metadata, verifier, tokenizer)


def has_grown(start_format: Metadata | None, metadata: Metadata, system: ProofSystem) -> bool:
    """Whether the start model's format was too tight for the bound, so that the run has tokens of its own."""
    if not start_format or start_format.encoding != "scratch":
        return False
    return annotation_of(start_format, system).model_dump(mode="json") != metadata.options


def as_recipe(
    method: str, model: Any, system: ProofSystem | None, args: Any, train_dataset: Any, peft_config: Any
) -> Recipe:
    """A script's arguments as the recipe that would train the same, for the run's records."""
    settings = {name: value for name, value in args.changed_settings().items() if not PRIVATE.fullmatch(name)}
    if getattr(model, "is_loaded_in_4bit", False):
        settings["load_in_4bit"] = True
    lora = None
    if peft_config is not None:
        stock = dataclasses.asdict(type(peft_config)())
        lora = {key: value for key, value in dataclasses.asdict(peft_config).items() if value != stock[key]}
    return Recipe(
        method=method,
        system=system.name if system else None,
        parameters=(system and chosen_parameters(system)) or None,
        model=None if model is None else start.name_of(model) or "./model",
        train_dataset=train_dataset if isinstance(train_dataset, str | None) else ROWS_IN_MEMORY,
        lora=lora,
        settings=settings,
    )
