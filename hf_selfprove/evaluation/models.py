"""Evaluating a saved model, on one process or under a launcher."""

from collections.abc import Sequence
from typing import Any

from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.metrics import evaluate
from hf_selfprove.models.hardware import processes
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proving.pipeline import load
from hf_selfprove.proving.prover import ModelProver


class Evaluator:
    def __init__(self, model: str, revision: str | None = None, temperature: float = 0.0, seed: int = 0) -> None:
        self.state = processes()
        self._pipeline = load(model, revision=revision, device=self.state.device)
        self._prover = ModelProver(self._pipeline.model, self._pipeline.codec, temperature)
        self._seed = seed
        self.system = self._prover.codec.system

    def on_draws(
        self, samples: int, split: str = "validation", distribution: str | None = None, bound: int | None = None
    ) -> dict[str, Any]:
        distribution = distribution or next(iter(self.system.samplers()), "")
        bound = bound or self._pipeline.metadata.bound
        self._prover.codec.annotation.check_range(bound)
        source = InputSource(self.system, {distribution: 1.0}, bound, split, self._seed)
        return self.on_inputs(source.take(samples)) | source.description()

    def on_inputs(self, inputs: Sequence[Message]) -> dict[str, Any]:
        return evaluate(self._prover, inputs, self.state, self._seed, progress=True)
