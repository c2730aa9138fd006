"""A model behind a server as the prover. Nothing here needs torch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from random import Random
from typing import Any

from pydantic import BaseModel, Field, PositiveFloat
from tqdm.auto import tqdm

from hf_selfprove.config.metadata import Metadata, prover_metadata
from hf_selfprove.encoding.codec import TRUNCATED, prompt_texts, read_text
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate_model
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.server import Completion, Refused, Session, connect
from hf_selfprove.proving.verified import Options, Verifying
from hf_selfprove.settings import read_settings, validated
from hf_selfprove.systems import Source


class _Traffic(BaseModel):
    concurrency: int = Field(16, ge=1, le=256)
    timeout: PositiveFloat = Field(300, allow_inf_nan=False)
    api_key_env: str | None = None


@dataclass
class ServedProver:
    """A dialogue's memory is its texts: the prompt, and then each turn."""

    session: Session
    system: ProofSystem
    annotation: Annotation
    temperature: float
    max_tokens: int
    concurrency: int
    is_tuned: bool

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return self._each(self._reply, dialogues)

    def chat(self, dialogues: Sequence[Dialogue], questions: Sequence[str], max_tokens: int) -> list[str]:
        def ask(dialogue: Dialogue, question: str) -> str:
            result = self._complete(dialogue, [question], 0, max_tokens)
            return "" if isinstance(result, Reject) else result.text

        return self._each(ask, dialogues, questions)

    def turns(self, dialogue: Dialogue) -> list[str]:
        return list(dialogue.memory[1:]) if dialogue.memory else []

    def transcript(self, dialogue: Dialogue) -> str:
        return "\n".join(dialogue.memory or ())

    def _each(self, request: Callable[..., Any], dialogues: Sequence[Dialogue], *more: Sequence[Any]) -> list[Any]:
        pool = ThreadPoolExecutor(self.concurrency)
        try:
            replies = pool.map(request, dialogues, *more)
            return list(tqdm(replies, total=len(dialogues), desc="Asking", leave=False, disable=None))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # a Ctrl-C must not wait for the queue

    def _reply(self, dialogue: Dialogue) -> object:
        try:
            if dialogue.messages:
                words = self.annotation.challenge(dialogue.messages[-1], dialogue.expects)
            else:
                words = self.annotation.prompt(dialogue.input)
        except Reject as rejection:
            return rejection
        dialogue.memory = (*(dialogue.memory or ()), " ".join(words))
        while True:
            texts = [*prompt_texts(self.annotation, dialogue.input, dialogue.earlier), *dialogue.memory[1:]]
            result = self._complete(dialogue, texts, self.temperature, self.max_tokens)
            if not (isinstance(result, Refused) and dialogue.earlier):
                break
            dialogue.earlier = dialogue.earlier[1:]  # only a refusal shows how much the server's context holds
        if isinstance(result, Reject):
            return result
        dialogue.memory = (*dialogue.memory, result.text)
        return read_text(self.annotation, dialogue, result.text) if result.is_whole else Reject(TRUNCATED)

    def _complete(
        self, dialogue: Dialogue, texts: Sequence[str], temperature: float, max_tokens: int
    ) -> Completion | NoReply:
        messages = [{"role": "system", "content": ""}] * self.is_tuned  # as in its training
        messages += [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
        seed = Random(f"prover/{dialogue.key}/{len(dialogue.messages)}").getrandbits(31)
        result = self.session.complete(messages, temperature=temperature, max_tokens=max_tokens, seed=seed)
        if isinstance(result, Completion):
            dialogue.tokens_read += result.tokens_read
            dialogue.tokens_written += result.tokens_written
        return result


class ServedPipeline(Verifying):
    """Takes the options of `SelfProvingPipeline`, and `concurrency` and `timeout` (in seconds)."""

    chunk = 256

    def __init__(self, model: str, base_url: str, system: Source | None, revision: str | None, **options: Any) -> None:
        if model.startswith("builtin:"):
            raise SelfProveError("With a base URL, give the name by which the server knows its model: --model NAME.")
        self._traffic = validated(_Traffic, {key: options.pop(key) for key in _Traffic.model_fields if key in options})
        self._model, self._defaults = model, options
        self._client = connect(base_url, self._traffic.timeout)
        config = _tokenizer_config(model, revision, must_exist=system is None)
        self.is_tuned = Metadata.read(config) is not None
        self.metadata = prover_metadata(config, system, model, options.pop("parameters", None))
        if self.metadata.encoding != "chat":
            raise SelfProveError(f"{model} was trained from scratch, and knows no chat. Leave out the base URL.")
        self._annotation = self.metadata.build_annotation()
        self.system = self._annotation.system
        self._options({})

    def _prover(self, system: ProofSystem, options: Options) -> ServedProver:
        # A word of the other annotations may take as many tokens as it has characters.
        per_word = max((len(word.encode()) + 1 for word in self._annotation.vocabulary() or ()), default=1)
        limit = self._annotation.max_tokens * per_word + self.is_tuned  # and its end token
        return ServedProver(
            Session(self._client, self._model),
            system,
            self._annotation,
            options.temperature,
            options.max_tokens or limit,
            self._traffic.concurrency,
            self.is_tuned,
        )


def _tokenizer_config(model: str, revision: str | None, must_exist: bool) -> dict[str, Any]:
    """A served prover is asked in its own format. With a system given, the Hub is not searched for a server's name."""
    try:
        folder = locate_model(model, revision, weights=False) if must_exist else Path(expanduser(model))
    except SelfProveError as error:
        raise SelfProveError(f"Name the proof system with --system, unless the model is a prover. {error}") from None
    path = folder / "tokenizer_config.json"
    return read_settings(path) if path.is_file() else {}
