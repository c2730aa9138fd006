"""The `self-proving` task for `transformers.pipeline`. Importing this module registers it."""

import os
from dataclasses import replace
from typing import Any

import torch
from transformers import Pipeline, PreTrainedModel, PreTrainedTokenizerBase
from transformers.pipelines import PIPELINE_REGISTRY

from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.metadata import KEY
from hf_selfprove.config.verifiers import prover_metadata, warn_of_other_code
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate_model
from hf_selfprove.models.hardware import default_device, warn_of_slow_weights
from hf_selfprove.models.loading import VettedAutoModel, load_frozen, load_tokenizer, tokenizer_for
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.onnx_step import SMALL_MODEL
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.stock_step import is_lossy_faster
from hf_selfprove.proving.torch_backend import local_prover
from hf_selfprove.proving.verified import Options, Verifying
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source

TASK = "self-proving"


class SelfProvingPipeline(Verifying, Pipeline):
    """Asks a model for an answer and its proof, and returns the answer only if the verifier accepts.

    Args:
        model: A prover, or with `system` any chat model.
        tokenizer: Its tokenizer, which holds a prover's system and format.
        system: What the model must prove: a name, a Python file, a class or an object.
        kwargs: `parameters` of that system, `device`, and the options of `load`, which a call takes too.

    A call returns a record for one input, a list for a list or a dataset, and an iterator for any other stream.

    >>> from transformers import pipeline
    >>> from hf_selfprove import SelfProvingPipeline, load
    >>> gcd = load("builtin:gcd")
    >>> pipeline("self-proving", model=gcd.model, tokenizer=gcd.tokenizer)({"a": 46, "b": 39})["answer"]
    1
    """

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, system: Source | None = None, **kwargs: Any
    ) -> None:
        parameters = kwargs.pop("parameters", None)
        tokenizer = tokenizer_for(model, tokenizer)
        self.metadata, self.system = prover_metadata(tokenizer.init_kwargs, system, tokenizer.name_or_path, parameters)
        warn_of_other_code(self.metadata, self.system)
        self.is_tuned = KEY in tokenizer.init_kwargs
        self.codec = codec_of(self.metadata, self.system, tokenizer)
        super().__init__(model, tokenizer, **kwargs)
        self.is_small = self.metadata.encoding == "scratch" and model.num_parameters() < SMALL_MODEL
        self._defaults = {"batch_size": self._batch_size} | self._forward_params
        self.options()
        warn_of_slow_weights(self.model)

    def _prover(self, system: ProofSystem, options: Options, lossy: bool = False) -> ModelProver:
        settings = options.model_dump(include={"batch_size", "max_tokens", "reasoning_tokens"})
        codec, constrain = replace(self.codec, system=system), options.constrain is not False
        return local_prover(self.model, codec, options.temperature, constrain=constrain, lossy=lossy, **settings)

    def _is_lossy_faster(self) -> bool:
        return is_lossy_faster(self.model)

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


def load_local(
    name: str, revision: str | None, system: Source | None, device: Any, loading: dict[str, Any], /, **options: Any
) -> SelfProvingPipeline:
    """`loading` has the arguments of `load` that concern the weights."""
    tokenizer = load_tokenizer(locate_model(name, revision, weights=False))
    parameters = options.pop("parameters", None)
    if device and "device_map" in loading:
        raise SelfProveError("`device=` and `device_map=` both say where the weights go. Leave one out.")
    chosen = validated(Options, options)
    metadata, verifier = prover_metadata(tokenizer.init_kwargs, system, name, parameters)
    chosen.applied(verifier)  # these three refuse what they can before any weights are fetched
    chosen.check(metadata, verifier)
    codec_of(metadata, verifier, tokenizer)
    device = torch.device(device) if device else default_device()
    weights = load_frozen(locate_model(name, revision), device, **loading)
    placed = {} if getattr(weights, "hf_device_map", None) else {"device": weights.device}
    return SelfProvingPipeline(weights, tokenizer, verifier, task=TASK, **placed, **options)
