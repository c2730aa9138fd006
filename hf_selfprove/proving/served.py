"""The pipeline for a model behind a server. Nothing here needs torch."""

from os.path import expanduser
from pathlib import Path
from typing import Any

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.verifiers import prover_metadata, warn_of_other_code
from hf_selfprove.encoding.chat import takes_system_message
from hf_selfprove.encoding.codec import longest_text
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate_model
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.openai_client import OpenAIBackend, Traffic, connect
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.verified import Options, Verifying
from hf_selfprove.settings import read_settings, validated
from hf_selfprove.systems import Source


class ServedPipeline(Verifying):
    """Takes the options of `SelfProvingPipeline`, and `concurrency`, `timeout` (in seconds) and `api_key_env`."""

    chunk = 256

    def __init__(self, model: str, base_url: str, system: Source | None, revision: str | None, **options: Any) -> None:
        if model.startswith("builtin:"):
            raise SelfProveError("With a base URL, `model=` is the name by which the server knows its model.")
        self._traffic = validated(Traffic, {key: options.pop(key) for key in Traffic.model_fields if key in options})
        self._model, self._defaults, self._client = model, options, connect(base_url, self._traffic)
        self.concurrency = self._traffic.concurrency
        folder = _folder(model, revision, must_exist=system is None)
        config = read_settings(path) if (path := folder / "tokenizer_config.json").is_file() else {}
        self.is_tuned = Metadata.read(config) is not None
        self.metadata, self.system = prover_metadata(config, system, model, options.pop("parameters", None))
        warn_of_other_code(self.metadata, self.system)
        if self.metadata.encoding != "chat":
            raise SelfProveError(f"{model} was trained from scratch, and knows no chat. Leave out the base URL.")
        self._annotation = annotation_of(self.metadata, self.system)
        self._preamble, self._stops = [], []
        if self.is_tuned:  # a fine-tuned prover is prompted as it was in training
            path = folder / "chat_template.jinja"
            template = path.read_text(encoding="utf-8") if path.is_file() else config.get("chat_template")
            self._preamble = [{"role": "system", "content": ""}] * takes_system_message(str(template or ""))
            self._stops = [end] if isinstance(end := config.get("eos_token"), str) else []
        self.options()

    def _prover(self, system: ProofSystem, options: Options, lossy: bool = False) -> ModelProver:
        if options.lossy:
            raise SelfProveError(
                "`lossy=` is for a local model, since a server chooses its own precision. Leave it out."
            )
        return ModelProver(
            OpenAIBackend(self._client, self._model, self._traffic.concurrency, self._preamble),
            system,
            self._annotation,
            options.max_tokens or longest_text(self._annotation) + self.is_tuned,  # and its end token
            options.temperature,
            self._stops,
            # A server's schema leaves no room for the prose that a tuned model may have learned to write first.
            constrain=not self.is_tuned if options.constrain is None else options.constrain,
            reasoning_tokens=options.reasoning_tokens,
        )


def _folder(model: str, revision: str | None, must_exist: bool) -> Path:
    """Where the model's tokenizer config may be. Unless it `must_exist`, the Hub is not asked for the server's name."""
    try:
        return locate_model(model, revision, weights=False) if must_exist else Path(expanduser(model))
    except SelfProveError as error:
        raise SelfProveError(f"Name the proof system with `system=`, unless the model is a prover. {error}") from None
