"""With no model named, each input goes to the smallest built-in model that was trained on its size.

Unless a device or bf16 is asked for, the models run on the CPU with neither torch nor transformers imported.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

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
from hf_selfprove.proving.onnx_step import OnnxModel
from hf_selfprove.proving.prover import ModelProver, WritingProver
from hf_selfprove.proving.torch_backend import local_prover
from hf_selfprove.proving.verified import Options, Verifying
from hf_selfprove.settings import read_settings
from hf_selfprove.systems import Source, system_class

if TYPE_CHECKING:
    import torch


class BuiltinModels(Verifying):
    """The pipeline over all built-in models of one system. Each is loaded when the first input needs it."""

    is_tuned = True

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
        self._options({})

    def name_for(self, x: Message) -> str:
        """The model for `x`. An input that is past every range goes to the largest one, which may still manage it."""
        size = self.system.size(x)
        return next((name for bound, name in self._bounds if size is not None and size <= bound), self._bounds[-1][1])

    def _prover(self, system: ProofSystem, options: Options, lossy: bool = False) -> "_Router":
        @cache
        def prover(name: str) -> ModelProver:
            model, codec = self._load(name, lossy)
            limits = options.model_dump(include={"batch_size", "max_tokens"})
            return local_prover(model, replace(codec, system=system), options.temperature, lossy=lossy, **limits)

        return _Router(system, annotation_of(self.metadata, self.system), self.name_for, prover, options.temperature)

    def _lossy_prover(self, system: ProofSystem, options: Options) -> "_Router | None":
        return self._prover(system, options, lossy=True) if options.lossy else None


def _load(name: str, system: ProofSystem, device: "str | torch.device | None", lossy: bool) -> tuple[Any, Codec]:
    if device or lossy:
        from hf_selfprove.proving.pipeline import load_local

        pipeline = load_local(name, None, system, device)
        return pipeline.model, pipeline.codec
    folder = locate_model(name)
    metadata, _ = prover_metadata(read_settings(folder / "tokenizer_config.json"), system, name, None)
    return OnnxModel.read(folder), codec_of(metadata, system, Tokenizer.from_file(str(folder / "tokenizer.json")))


@dataclass
class _Router:
    """A prover that hands each dialogue to the model for its input."""

    system: ProofSystem
    annotation: Annotation
    """The largest model's annotation, which refuses an input that no model can read."""
    name_for: Callable[[Message], str]
    prover: Callable[[str], Any]
    temperature: float

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        groups = defaultdict(list)
        for dialogue in dialogues:
            groups[self.name_for(dialogue.input)].append(dialogue)
        replies: dict[Dialogue, object] = {}
        for name, group in groups.items():
            replies |= zip(group, replace(self.prover(name), temperature=self.temperature).reply(group), strict=True)
        return [replies[dialogue] for dialogue in dialogues]

    def turns(self, dialogue: Dialogue) -> list[str]:
        return self._of(dialogue).turns(dialogue)

    def transcript(self, dialogue: Dialogue) -> str:
        return self._of(dialogue).transcript(dialogue)

    def _of(self, dialogue: Dialogue) -> WritingProver:
        return self.prover(self.name_for(dialogue.input))
