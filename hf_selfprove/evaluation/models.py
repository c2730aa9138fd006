"""Evaluating a model: a saved one, on one process or under a launcher, or a served one."""

from collections.abc import Sequence
from typing import Any

from hf_selfprove.data.inputs import Inputs
from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.metrics import evaluate
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proving.loading import load


class Evaluator:
    """`options` are those of `load`."""

    def __init__(self, model: str, seed: int = 0, **options: Any) -> None:
        self._state = None
        if not options.get("base_url"):
            from hf_selfprove.models.hardware import processes

            self._state = processes()
            options["device"] = self._state.device
        pipeline = load(model, **options)
        self.metadata, self._prover, self._seed = pipeline.metadata, pipeline.prover(), seed
        self.system, self._retries = self._prover.system, pipeline.retries()
        self.is_tuned = pipeline.is_tuned

    def on_draws(
        self, samples: int, split: str = "validation", distribution: str | None = None, bound: int | None = None
    ) -> dict[str, Any]:
        names = [distribution] if distribution else list(self.system.samplers())[:1]
        bound = bound or self.metadata.bound
        self._prover.annotation.check_range(bound)
        return self.on_source(InputSource(self.system, dict.fromkeys(names, 1.0), bound, split, self._seed), samples)

    def on_source(self, source: Inputs, samples: int) -> dict[str, Any]:
        return self.on_inputs(source.take(samples)) | source.description()

    def on_inputs(self, inputs: Sequence[Message]) -> dict[str, Any]:
        return evaluate(self._prover, inputs, self._state, self._seed, progress=True, retries=self._retries)
