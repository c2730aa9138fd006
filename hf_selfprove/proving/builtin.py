"""With no model named, each input goes to the smallest built-in model that was trained on its size.

Unless a device or bf16 is asked for, the models run on the CPU with neither torch nor transformers imported.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from tokenizers import Tokenizer

from hf_selfprove.config.codecs import annotation_of, codec_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.verifiers import prover_metadata
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import builtin_models, locate_model
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.attempts import Retries, next_replier
from hf_selfprove.proving.onnx_step import OnnxModel
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.torch_backend import local_prover
from hf_selfprove.proving.verified import Options, Verifying
from hf_selfprove.settings import read_settings
from hf_selfprove.systems import Source, system_class

if TYPE_CHECKING:
    import torch

_ATTEMPTS_A_MODEL = 2  # the input as it is, and reordered, before it goes to the next larger model


class BuiltinModels(Verifying):
    """The pipeline over all built-in models of one system. Each is loaded when the first input needs it."""

    is_tuned = is_small = True

    def __init__(self, system: Source, device: "str | torch.device | None", **options: Any) -> None:
        settings = {name: read_settings(path / "tokenizer_config.json") for name, path in builtin_models().items()}
        records = {name: record for name, each in settings.items() if (record := Metadata.read(each))}
        wanted = system_class(system).name
        self._bounds = sorted((record.bound, name) for name, record in records.items() if record.system == wanted)
        if not self._bounds:
            raise SelfProveError(f"No built-in model proves {wanted!r}. Name a model with `model=`.")
        largest = self._bounds[-1][1]
        self.metadata, self.system = prover_metadata(
            settings[largest], system, largest, options.pop("parameters", None)
        )
        self._load = cache(lambda name, lossy: _load(name, self.system, device, lossy))
        self._defaults = options
        self.options()

    def names_for(self, x: Message) -> list[str]:
        """The models for `x`, smallest first. Past every range it gets the largest one, which may still manage it."""
        size = self.system.size(x)
        return [name for bound, name in self._bounds if size is not None and size <= bound] or [self._bounds[-1][1]]

    def _prover(self, system: ProofSystem, options: Options, lossy: bool = False) -> "_Router":
        @cache
        def prover(name: str) -> ModelProver:
            model, codec = self._load(name, lossy)
            limits = options.model_dump(include={"batch_size", "max_tokens"})
            return local_prover(model, replace(codec, system=system), options.temperature, lossy=lossy, **limits)

        return _Router(system, annotation_of(self.metadata, self.system), self.names_for, prover, options.temperature)


def _load(name: str, system: ProofSystem, device: "str | torch.device | None", lossy: bool) -> tuple[Any, Codec]:
    if device or lossy:
        from hf_selfprove.proving.pipeline import load_local

        pipeline = load_local(name, None, system, device, {})
        return pipeline.model, pipeline.codec
    folder = locate_model(name)
    metadata, _ = prover_metadata(read_settings(folder / "tokenizer_config.json"), system, name, None)
    return OnnxModel.read(folder), codec_of(metadata, system, Tokenizer.from_file(str(folder / "tokenizer.json")))


@dataclass
class _Router:
    """A prover that hands each dialogue to the model for its input, and a retry perhaps to a larger one."""

    system: ProofSystem
    annotation: Annotation
    """The largest model's annotation, which refuses an input that no model can read."""
    names_for: Callable[[Message], list[str]]
    prover: Callable[[str], ModelProver]
    temperature: float
    retries: Retries = field(default_factory=Retries)
    retry: int = 0
    passed_to: WeakKeyDictionary[Dialogue, str] = field(default_factory=WeakKeyDictionary)
    """The model of each dialogue that went on to a larger one."""

    def retrying(self, retries: Retries, retry: int) -> Self:
        return replace(self, retries=retries, retry=retry)

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        groups = defaultdict(list)
        for dialogue in dialogues:
            names = self.names_for(dialogue.input)
            # A model cannot read another's attempts, so a retry with those in view stays with its model.
            passes = 0 if dialogue.earlier else min(self.retry // _ATTEMPTS_A_MODEL, len(names) - 1)
            if passes:
                self.passed_to[dialogue] = names[passes]
            groups[names[passes], self.retry - passes * _ATTEMPTS_A_MODEL].append(dialogue)
        replies: dict[Dialogue, object] = {}
        for (name, retry), group in groups.items():
            model = replace(self.prover(name), temperature=self.temperature)
            replies |= zip(group, next_replier(self.system, model, self.retries, retry).reply(group), strict=True)
        return [replies[dialogue] for dialogue in dialogues]

    def transcript(self, dialogue: Dialogue) -> str:
        return self.prover(self.passed_to.get(dialogue) or self.names_for(dialogue.input)[0]).transcript(dialogue)
