"""What a trainer teaches: its model, format and data, which are settled and checked before any weights are loaded."""

import copy
import os
from collections.abc import Iterable, Sized
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from accelerate import PartialState
from transformers import PreTrainedModel, PreTrainedTokenizerBase, set_seed

from hf_selfprove import compat
from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.recipe import ARGUMENT_KEYS, DataSection, FormatSection, ModelSection
from hf_selfprove.config.saved import EvaluationFile
from hf_selfprove.data.datasets import lazy_dataset
from hf_selfprove.data.inputs import Inputs, recipe_inputs
from hf_selfprove.data.user_datasets import UserRows, given_inputs
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.metrics import evaluate
from hf_selfprove.models.loading import is_adapter
from hf_selfprove.models.start import Start, StartModel
from hf_selfprove.proving.decoding import SMALL_MODEL
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.torch_backend import end_tokens, local_prover
from hf_selfprove.publishing.cards import add_results
from hf_selfprove.publishing.provenance import described, training_record
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.training import plan
from hf_selfprove.training.drills import Drills

Model: TypeAlias = str | os.PathLike[str] | PreTrainedModel
Data = str | os.PathLike[str] | Iterable[Any]


class Task:
    """Takes a trainer's arguments. `previous` stands in for a start model that an earlier stage has yet to train."""

    def __init__(
        self,
        method: str,
        model: Model | None,
        system: Source | None,
        args: Any,
        train_dataset: Data | None = None,
        eval_dataset: Data | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        peft_config: Any = None,
        previous: Start | None = None,
    ) -> None:
        self.method, self.args = method, copy.copy(args)
        args, options = self.args, dict(args.model_init_kwargs or {})
        args.model_init_kwargs, args.model_revision = None, options.pop("revision", args.model_revision)
        section = _section(ModelSection, "model", args, name_or_path=_name(model))
        given, template_options = None if _name(model) else model, getattr(args, "chat_template_kwargs", None)
        self.model = StartModel(section, peft_config, given, options, template_options)
        self.data = _section(DataSection, "data", args, name_or_path=_name(train_dataset))
        self.model.check(args.device, args.given.get("use_cpu"), getattr(args, "use_vllm", False))
        self._settle_end(train_dataset)
        if not (train_dataset is None or isinstance(train_dataset, Sized | os.PathLike)):  # a stream may have no end
            train_dataset = list(
                islice(
                    train_dataset,
                    self.data.samples
                    if args.max_steps < 0 or (self.is_timed and self.data.samples)
                    else self.rows_per_run,
                )
            )
        wanted = _section(FormatSection, "format", args)
        kind = {"writes_at_once": method != "sft", "may_trace": self.is_timed}
        self.start = self.model.resolve(system, wanted, self.data, tokenizer, previous, train_dataset, **kind)
        self.metadata, self.tokenizer, self.shape, chosen = self.start
        self.codec = codec_of(self.metadata, chosen, self.tokenizer)
        self.codec.system.total_soundness_error(attempts=1)  # or a lie would be rewarded
        is_traced = isinstance(self.codec.annotation, Trace)
        if method == "sft" and self.model.is_new and (self.is_timed or is_traced):
            plan.choose_settings(args, self.codec.annotation, is_new=True)
            self.data = _section(DataSection, "data", args, name_or_path=_name(train_dataset))
            self.model = replace(self.model, section=_section(ModelSection, "model", args))
            self.shape = self.model.shape()
        elif self.is_timed and is_traced:
            plan.choose_settings(args, self.codec.annotation, is_new=False)
        args.choose_precision(self.shape.hidden_size)
        self.user_rows = None if train_dataset is None else UserRows(self.codec.system, train_dataset, self.data)
        self._eval_dataset = eval_dataset
        self.drills: Drills | None = None
        self.results: list[dict[str, Any]] = []
        """Of the latest validation."""

    @property
    def is_timed(self) -> bool:
        return getattr(self.args, "max_minutes", None) is not None

    @property
    def rows_per_run(self) -> int:
        args = self.args
        return args.max_steps * args.train_batch_size * args.gradient_accumulation_steps * args.world_size

    def _settle_end(self, train_dataset: Data | None) -> None:
        args = self.args
        ends = self.data.samples or isinstance(train_dataset, Sized | os.PathLike)
        is_open = self.method == "sft" and args.max_steps == -1 and not ends
        if self.is_timed or is_open:
            if is_open and train_dataset is not None:
                raise SelfProveError("`train_dataset=` may have no end, so you must set `max_steps=` or `samples=`.")
            plan.set_budget(args)
        if args.stop_at is not None and not (0 < args.stop_at <= 1 and args.eval_strategy != "no"):
            raise SelfProveError(
                "`stop_at=` is a rate up to 1, and acts on validation, which `eval_strategy=` must not turn off."
            )
        if args.max_steps < 1 and not (args.max_steps == -1 and ends):
            raise SelfProveError("The data has no end, so you must set `max_steps=` (1 or more) or `samples=`.")

    def inputs(self, split: str, seed: int = 0) -> Inputs:
        """Without a sampler or `inputs`, they are those of the training rows."""
        if self.user_rows and not (self.data.inputs or self.codec.system.samplers()):
            return self.user_rows.inputs(self.codec.annotation, split, seed)
        return recipe_inputs(self.metadata, self.codec.system, self.data, split, seed)

    def trainer_arguments(self, learning_rates: tuple[float, float]) -> dict[str, Any]:
        """Loads the model. The default learning rates are for a small model or an adapter, and for a whole LLM."""
        args, validation = self.args, []
        self.check_folder(Path(args.output_dir))
        if self._eval_dataset is not None:
            validation = given_inputs(self.codec.system, self._eval_dataset, "eval_dataset")
            self._description: dict[str, Any] = {"split": "own", "distribution": "rows of eval_dataset", "bound": None}
        elif args.eval_strategy != "no" or args.eval_on_start:
            source = self.inputs("validation")
            validation, self._description = source.take(self.data.validation_samples), source.description()
        self.validation = validation
        self.record = training_record(self._settings(), args)  # now, since the start model may be gone by the end
        set_seed(args.seed)
        model = self.model.load(args.device, self.tokenizer, self.codec.annotation, shards=True)
        if len(self.tokenizer) > model.config.get_text_config().vocab_size:
            raise SelfProveError(
                "The tokenizer has more tokens than the model. Give the model's own as `processing_class=`."
            )
        if args.bf16 and args.device.type == "cpu" and self.model.given is None:
            model.set_attn_implementation("eager")  # in bf16, a CPU's fused attention is several times slower
        ends = end_tokens(model, self.codec.encoding)
        if len(ends) > 1 or model.generation_config.eos_token_id not in (ends, *ends):
            model.generation_config.eos_token_id = ends  # or stock `generate` would run on past the turn
        if args.learning_rate is None:
            is_whole_llm = not self.shape.adapter_base and compat.size_of(model) > SMALL_MODEL
            args.learning_rate = learning_rates[is_whole_llm]
            if is_whole_llm and model.dtype.itemsize == 2 and not args.is_sharded:
                raise SelfProveError(
                    f"Weights in {model.dtype} would round away most updates at a rate of {args.learning_rate}. Load "
                    "the model with dtype=torch.float32, add `peft_config=`, or set `learning_rate=` yourself."
                )
        rows = [{"input": x.model_dump()} for x in validation]
        eval_dataset = lazy_dataset(rows, len(rows)) if rows else None
        return {"model": model, "args": args, "eval_dataset": eval_dataset, "processing_class": self.tokenizer}

    def check_folder(self, folder: Path) -> None:
        if (folder / "config.json").exists() if self.shape.adapter_base else is_adapter(folder):
            raise SelfProveError(
                f"{folder} holds a model of another kind, which the new one would mix with. Choose another folder."
            )

    def prover(self, model: PreTrainedModel, temperature: float, max_tokens: int | None = None) -> ModelProver:
        constrain = getattr(self.args, "constrain", True)
        return local_prover(model, self.codec, temperature, max_tokens=max_tokens, constrain=constrain)

    def validate(self, model: PreTrainedModel, rows: Data | None = None) -> list[dict[str, Any]]:
        """Greedy, and at temperature 1. Every process has to call this."""
        inputs = self.validation if rows is None else given_inputs(self.codec.system, rows, "eval_dataset")
        if not inputs:
            raise SelfProveError("There is nothing to validate on. Give `eval_dataset=`, or an `eval_strategy=`.")
        return [evaluate(self.prover(model, temperature), inputs, PartialState()) for temperature in (0.0, 1.0)]

    def write_records(self, folder: Path, steps: int, rows: int) -> None:
        """How the model was trained, its validation, and its card."""
        self.record.stages[-1].steps, self.record.stages[-1].rows = steps, rows
        self.record.write(folder)
        (folder / EvaluationFile.file).unlink(missing_ok=True)  # it is of the weights that have just been replaced
        add_results(
            folder,
            *(result | self._description for result in self.results if not result["faults"]),
            system=self.codec.system,
        )

    def _settings(self) -> dict[str, Any]:
        """The recipe that would train the same."""
        name = self.model.section.name_or_path or (
            None if self.model.is_new else self.model.given.name_or_path or "./model"
        )
        given = self.args.given | {
            "model": name,
            "train_dataset": self.data.name_or_path or (self.user_rows and "./rows"),
        }
        given |= {"load_in_4bit": True} if self.model.is_4bit else {}
        return described(self.codec.system, self.method, given, self.model.peft_config)


def _name(given: object) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


def _section(kind: Any, name: str, args: Any, **more: Any) -> Any:
    """Validates the settings of `args` that a recipe would have in one section."""
    keys = {argument: key.partition(".")[2] for argument, key in ARGUMENT_KEYS.items() if key.startswith(f"{name}.")}
    values = {
        key: _name(value) or value
        for argument, key in keys.items()
        if (value := getattr(args, argument, None)) is not None
    }
    try:
        return validated(kind, values | more, name)
    except SelfProveError as error:
        message = str(error)
        for argument, key in keys.items():
            message = message.replace(f"'{name}.{key}'", f"`{argument}=`")
        raise SelfProveError(message) from None
