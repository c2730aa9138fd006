"""What the methods that train a prover share: its setup, and validation by the verifier."""

from dataclasses import dataclass, replace
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from transformers import PreTrainedModel

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.inputs import recipe_inputs
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.evaluation.metrics import RATES, evaluate
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.training.guarded import BaseSetup, GuardedTrainer


@dataclass(frozen=True)
class Setup(BaseSetup):
    metadata: Metadata
    codec: Codec
    positions: int


class ProverTrainer(GuardedTrainer):
    @classmethod
    def defaults(cls, recipe: Recipe, codec: Codec) -> dict[str, Any]:
        """The method's own defaults for the `trainer` section."""
        raise NotImplementedError

    @classmethod
    def dataset(cls, setup: Setup) -> Dataset:
        """The training rows. Refuses a setup that the method cannot train."""
        raise NotImplementedError

    def __init__(self, setup: Setup, model: PreTrainedModel, dataset: Dataset, **kwargs: Any) -> None:
        rows = []
        if setup.args.eval_strategy != "no" or setup.args.eval_on_start:
            self._source = recipe_inputs(setup.metadata, setup.recipe.data, "validation")
            rows = [{"input": x.model_dump()} for x in self._source.take(setup.recipe.data.validation_samples)]
        self._latest: tuple[int, list[dict[str, Any]]] = -1, []
        super().__init__(setup, model, dataset, validation=rows, **kwargs)

    def validate(self, model: PreTrainedModel) -> dict[str, float]:
        """Verifiability on the validation split, greedy and sampled."""
        prover = ModelProver(model, self.setup.codec)
        inputs = [prover.system.input_type.parse(row["input"]) for row in self.eval_dataset]
        greedy, sampled = (evaluate(replace(prover, temperature=t), inputs, PartialState()) for t in (0.0, 1.0))
        self._latest = self.state.global_step, [greedy, sampled]
        metrics = {f"eval_{name}": greedy[name] for name in RATES if greedy[name] is not None}
        return metrics | {"eval_verifiability_sampled": sampled["verifiability"]}

    def _is_enough(self, logs: dict[str, float]) -> bool:
        goal = self.setup.recipe.method.stop_at
        return goal is not None and logs.get("eval_verifiability_sampled", 0) >= goal

    def final_validation(self) -> list[dict[str, Any]]:
        """The whole results of validating the model as it stands. Every process has to call this."""
        if self.eval_dataset is not None and self._latest[0] != self.state.global_step:
            self.evaluate()
        return [result | self._source.description() for result in self._latest[1]]
