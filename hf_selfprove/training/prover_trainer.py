"""What the trainers of provers share: loading a `Task`'s model, validation by the verifier, and the model's card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from accelerate import PartialState
from transformers import PreTrainedModel, set_seed

from hf_selfprove import compat
from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.recipe import stages_of
from hf_selfprove.config.saved import EvaluationFile
from hf_selfprove.data.datasets import LazyDataset, indexed_rows
from hf_selfprove.data.splits import InputSource
from hf_selfprove.data.user_datasets import given_inputs
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.metrics import RATES, evaluate
from hf_selfprove.evaluation.soundness import require_sound, warn_if_unsound
from hf_selfprove.models.factors import Factors
from hf_selfprove.models.start import check_tokenizer
from hf_selfprove.proofs.distributions import VARIED
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proving import pipeline  # noqa: F401  so that a script which trains can call pipeline("self-proving")
from hf_selfprove.proving.onnx_step import SMALL_MODEL
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.torch_backend import end_tokens, local_prover
from hf_selfprove.publishing.cards import add_results
from hf_selfprove.publishing.provenance import history_of, training_record
from hf_selfprove.training.base_trainer import BaseTrainer
from hf_selfprove.training.fingerprints import fingerprints
from hf_selfprove.training.folder import RunFolder, checkpoint_format
from hf_selfprove.training.task import Data, Task

_VARIED_SLACK = 3  # at the target, varied inputs may fail this many times as often as drawn ones


class ProverTrainer(BaseTrainer):
    method: ClassVar[str]
    learning_rates: ClassVar[tuple[float, float]]
    """The defaults: for a small model or an adapter, and for all weights of an LLM."""

    def __init__(self, task: Task, eval_dataset: Data | None, extra_rewards: Sequence[Any] = (), **kwargs: Any) -> None:
        args, rows = task.args, task.train_dataset
        self.task, self.system = task, task.codec.system
        self.validation, self._description = _validation_inputs(task, eval_dataset)
        self._varied = _varied_inputs(task) if self.validation and eval_dataset is None else []
        self.results: list[dict[str, Any]] = []
        """Of the latest validation: greedy, at temperature 1, and on varied inputs if it trains on such."""
        self._validated_at: int | None = None
        self._history = history_of(task.recipe)
        sources = fingerprints(type(self.system), task.model, rows and rows.source, args.inputs, extra_rewards)
        run_folder = RunFolder(Path(args.output_dir), task.recipe, sources)
        set_seed(args.seed)
        model = self.load_model(task)
        args = args.completed(learning_rate=self._learning_rate(model))
        args.model_init_kwargs = None  # they are used up, and TRL would warn of them
        inputs = [{"input": x.model_dump()} for x in self.validation]
        kwargs |= {"eval_dataset": LazyDataset(inputs, len(inputs)) if inputs else None}
        super().__init__(run_folder, model=model, args=args, processing_class=task.tokenizer, **kwargs)

    def load_model(self, task: Task) -> PreTrainedModel:
        model, args = task.load_model(), task.args
        check_tokenizer(task.tokenizer, model)
        if args.bf16 and args.device.type == "cpu" and isinstance(task.model, str | None):
            model.set_attn_implementation("eager")  # in bf16, a CPU's fused attention is several times slower
        ends = end_tokens(model, task.codec.encoding)
        if len(ends) > 1 or model.generation_config.eos_token_id not in (ends, *ends):
            model.generation_config.eos_token_id = ends  # or stock `generate` would run on past the turn
        return model

    def _learning_rate(self, model: PreTrainedModel) -> float:
        is_whole_llm = not self.task.adapter_base and compat.size_of(model) > SMALL_MODEL
        rate, args = self.learning_rates[is_whole_llm], self.task.args
        if is_whole_llm and model.dtype.itemsize == 2 and not args.is_sharded and args.learning_rate is None:
            raise SelfProveError(
                f"Weights in {model.dtype} would round away most updates at a rate of {rate}. Load the model with "
                "dtype=torch.float32, add `peft_config=`, or set `learning_rate=` yourself."
            )
        return rate

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._validated_at = None
        output = super().train(*args, **kwargs)
        if self.best_checkpoint():  # its weights have taken the place of those that were validated last
            self._validated_at = None
        return output

    train.__doc__ = BaseTrainer.train.__doc__

    def check_checkpoint(self, checkpoint: Path) -> None:
        super().check_checkpoint(checkpoint)
        saved, ours = checkpoint_format(checkpoint), self.task.metadata
        if saved and not (
            (saved.system, saved.annotation) == (ours.system, ours.annotation)
            # The annotation fills in any option that is newer than the checkpoint.
            and annotation_of(saved, self.task.codec.system).model_dump(mode="json") == ours.options
        ):
            raise SelfProveError(
                f"{checkpoint} was trained on other tokens than this run has: its system, its solver or its "
                "annotation was another. Restore that, or train into a new folder."
            )

    def factors(self) -> Factors | None:
        return Factors.of(self.task.codec.annotation, self.task.tokenizer, getattr(self.args, "factored", None))

    def prover(self, model: PreTrainedModel, temperature: float, max_tokens: int | None = None) -> ModelProver:
        constrain = getattr(self.args, "constrain", True)
        return local_prover(model, self.task.codec, temperature, max_tokens=max_tokens, constrain=constrain)

    def validate(self, model: PreTrainedModel, eval_dataset: Data | None = None) -> dict[str, float]:
        system = self.task.codec.system
        inputs = self.validation if eval_dataset is None else given_inputs(system, eval_dataset, "eval_dataset")
        if not inputs:
            raise SelfProveError("There is nothing to validate on. Give `eval_dataset=`, or an `eval_strategy=`.")
        # A chat model may write on for thousands of tokens, so it gets the limit that its rollouts have.
        limit = (
            getattr(self.args, "max_completion_length", None) if isinstance(self.task.codec.annotation, Json) else None
        )
        greedy, sampled = (evaluate(self.prover(model, each, limit), inputs, PartialState()) for each in (0.0, 1.0))
        require_sound(greedy)
        require_sound(sampled)
        metrics = {f"eval_{name}": greedy[name] for name in (*RATES, "score") if greedy.get(name) is not None}
        metrics["eval_verifiability_sampled"] = sampled["verifiability"]
        if eval_dataset is None:
            self.results = [result | self._description for result in (greedy, sampled)]
            self._validated_at = self.state.global_step
        if eval_dataset is None and self._varied:
            warn_if_unsound(varied := evaluate(self.prover(model, 0.0, limit), self._varied, PartialState()))
            self.results.append(varied | self._description | {"distribution": VARIED})
            metrics["eval_verifiability_varied"] = varied["verifiability"]
        if eval_dataset is not None or self._description["split"] == "own":  # they may hold rows of the train split
            held_out = greedy["held_out"] or {"samples": 0}
            metrics |= {
                f"eval_held_out_{key}": held_out[key] for key in ("samples", "verifiability") if key in held_out
            }
        return metrics

    def is_enough(self, logs: dict[str, float]) -> bool:
        return "eval_verifiability_sampled" in logs and self.is_at_target(
            logs["eval_verifiability_sampled"], logs.get("eval_verifiability_varied", 1)
        )

    def is_at_target(self, sampled: float, varied: float = 1) -> bool:
        """Whether these shares of verified draws, at temperature 1, and of varied inputs meet `stop_at`."""
        target = self.args.stop_at
        return target is not None and sampled >= target and round(1 - varied - _VARIED_SLACK * (1 - target), 9) <= 0

    def before_saving(self) -> None:
        if self.validation and self._validated_at != self.state.global_step:
            self.results = []
            self.evaluate()

    def write_records(self, folder: Path) -> None:
        """How the model was trained, its validation, and its card."""
        steps = self.state.best_global_step if self.best_checkpoint() else self.state.global_step
        rows = self.progress()["rows"] * steps // max(self.state.global_step, 1)
        training_record(self._history, stages_of(self.run_folder.recipe)[-1], self.args, steps, rows).write(folder)
        (folder / EvaluationFile.file).unlink(missing_ok=True)  # it is of the weights that have just been replaced
        results = (result for result in self.results if not result["faults"])
        add_results(folder, *results, system=self.system)


def _validation_inputs(task: Task, eval_dataset: Data | None) -> tuple[list[Message], dict[str, Any]]:
    """The inputs, and how an evaluation's record describes them."""
    if eval_dataset is not None:
        description = {"split": "own", "distribution": "rows of eval_dataset", "bound": None}
        return given_inputs(task.codec.system, eval_dataset, "eval_dataset"), description
    if task.args.eval_strategy == "no" and not task.args.eval_on_start:
        return [], {}
    source = task.inputs("validation")
    source = source.unvaried() if isinstance(source, InputSource) else source
    return source.take(task.args.validation_samples), source.description()


def _varied_inputs(task: Task) -> list[Message]:
    """Those that the format can hold, since no training could make up for another."""
    source = task.inputs("validation")
    if not isinstance(source, InputSource) or source == source.unvaried():
        return []
    inputs, rows = source.varied().take(task.args.validation_samples), indexed_rows(task.codec, "transcripts", source)
    return [x for x in inputs if rows.of_variation(x, VARIED)] if task.codec.system.defines("prove") else inputs
