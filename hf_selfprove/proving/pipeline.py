"""The `self-proving` task for `transformers.pipeline`. Importing this module registers it."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt
from transformers import Pipeline, PreTrainedModel, PreTrainedTokenizerBase
from transformers.pipelines import PIPELINE_REGISTRY

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate_model
from hf_selfprove.models.hardware import default_device, has_fast_bf16, weight_dtype
from hf_selfprove.models.loading import VettedAutoModel, load_model, load_tokenizer
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.system import MAX_REPETITIONS, MAX_SOUNDNESS_ERROR, ProofSystem, RepeatedSystem
from hf_selfprove.proving.attempts import prove_rows
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.settings import validated

TASK = "self-proving"
_CHUNK = 1024  # rows held in memory at a time


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    attempts: PositiveInt = 1
    temperature: NonNegativeFloat = 0.0
    seed: int | None = None
    batch_size: PositiveInt | None = None
    max_soundness_error: NonNegativeFloat = MAX_SOUNDNESS_ERROR
    repetitions: int | None = Field(None, ge=1, le=MAX_REPETITIONS)
    show: bool = False


class SelfProvingPipeline(Pipeline):
    """Asks a model for an answer and its proof, and returns the answer only if the verifier accepts.

    The options are `attempts`, `temperature`, `seed`, `batch_size`, `max_soundness_error`, `repetitions` and `show`,
    given here or with a call. `system` pins the proof system that the model must name.
    """

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, system: str | None = None, **kwargs: Any
    ) -> None:
        self.metadata = _pinned(tokenizer, system)
        self.codec = self.metadata.codec(tokenizer)
        super().__init__(model, tokenizer, **kwargs)
        self._options({})
        if self.device.type == "cpu" and not has_fast_bf16(self.device):
            model.float()
        model.eval()

    def __call__(self, inputs: Any, **options: Any) -> Record | list[Record] | Iterator[Record]:
        """A record for one input; a list of records for a list or a Dataset; an iterator for any other stream."""
        if isinstance(inputs, Mapping | str | bytes) or not isinstance(inputs, Iterable):
            return next(self._stream([inputs], *self._options(options)))
        records = self._stream(inputs, *self._options(options))
        return list(records) if hasattr(inputs, "__len__") else records

    def _options(self, given: dict[str, Any]) -> tuple[_Options, ProofSystem, float]:
        return _checked({"batch_size": self._batch_size} | self._forward_params | given, self.codec.system)

    def _stream(
        self, inputs: Iterable[object], options: _Options, system: ProofSystem, error: float
    ) -> Iterator[Record]:
        seed = secrets.randbits(64) if options.seed is None else options.seed
        prover = ModelProver(self.model, replace(self.codec, system=system), options.temperature, options.batch_size)
        numbered = enumerate(inputs)
        while chunk := list(islice(numbered, max(_CHUNK, options.batch_size or 0))):
            keys = [f"{seed}/{index}" for index, _ in chunk]
            yield from prove_rows(prover, [row for _, row in chunk], keys, options.attempts, error, options.show)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        options.pop("local_files_only", None)  # `pipeline` passes its own argument on
        return {}, options, {}

    # The base class's three stages cannot hold a dialogue with retries, so `_forward` does it all.
    def preprocess(self, row: object) -> object:
        return row

    def _forward(self, row: object, **options: Any) -> object:
        return self(row, **options)

    def postprocess(self, record: Record) -> Record:
        return record

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Unlike the base class, writes no `custom_pipelines`, which would make loading run the publisher's code."""
        self.model.save_pretrained(save_directory, **kwargs)
        self.tokenizer.save_pretrained(save_directory)


PIPELINE_REGISTRY.register_pipeline(TASK, SelfProvingPipeline, pt_model=VettedAutoModel, type="text")


def load(
    model: str | os.PathLike[str] = "builtin:gcd",
    *,
    revision: str | None = None,
    system: str | None = None,
    device: str | torch.device | None = None,
    **options: Any,
) -> SelfProvingPipeline:
    """The pipeline for a folder, a Hub id or a built-in model.

    >>> load("builtin:gcd")({"a": 212, "b": 159})["answer"]
    53
    """
    name = os.fspath(model)
    tokenizer = load_tokenizer(locate_model(name, revision, weights=False))
    _checked(options, _pinned(tokenizer, system).build_system())  # before any weights are fetched
    device = torch.device(device) if device else default_device()
    weights = load_model(locate_model(name, revision), weight_dtype(device))
    return SelfProvingPipeline(weights, tokenizer, task=TASK, device=device, **options)


def _checked(given: dict[str, Any], system: ProofSystem) -> tuple[_Options, ProofSystem, float]:
    """The options, the system as they have it run, and the soundness error that they allow."""
    options = validated(_Options, given)
    if options.repetitions:
        if not isinstance(system, RepeatedSystem):
            raise SelfProveError(f"The verifier of {system.name!r} is run only once. Leave out repetitions.")
        system = system.model_copy(update={"repetitions": options.repetitions})
    return options, system, system.total_soundness_error(options.attempts, options.max_soundness_error)


def _pinned(tokenizer: PreTrainedTokenizerBase, system: str | None) -> Metadata:
    metadata = Metadata.of(tokenizer)
    if system not in (None, metadata.system):
        raise SelfProveError(f"The model proves {metadata.system!r}, but {system!r} was asked for. Use another model.")
    return metadata
