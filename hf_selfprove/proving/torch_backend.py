"""The backend for a model that runs in this process."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transformers import PreTrainedModel

from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec, Encoding, tokens_of
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.messages import INTERRUPTED, NoReply, Reject
from hf_selfprove.proving.decoding import Memory, Row, decode, seed_of
from hf_selfprove.proving.grammar import Constraint, Step
from hf_selfprove.proving.prover import Backend, Completion, Conversation, ModelProver, Request
from hf_selfprove.proving.stock_step import context_length


class Tokens(NamedTuple):
    """A chat as the model read and wrote it, which is what RL has to score."""

    prompt: list[int]
    turns: tuple[list[int], ...] = ()
    """They alternate, beginning with the model's."""
    steps: tuple[tuple[int, Step], ...] = ()
    """The places in the completion at which a grammar had a say."""

    @property
    def completion(self) -> list[int]:
        return [token for turn in self.turns for token in turn]

    @property
    def by_prover(self) -> list[int]:
        return [1 - index % 2 for index, turn in enumerate(self.turns) for _ in turn]


@dataclass
class TorchBackend(Backend):
    model: PreTrainedModel
    encoding: Encoding
    batch_size: int | None = None
    lossy: bool = False
    _memories: dict[int, tuple[Tokens, Memory]] = field(default_factory=dict, init=False, repr=False)
    """The caches of the latest replies, by the identity of their tokens, which are held so that it stays theirs."""

    def complete(self, requests: Sequence[Request]) -> list[Completion | Reject]:
        results: dict[int, Completion | Reject] = {}
        groups: dict[tuple[Any, ...], dict[int, tuple[Tokens, Row]]] = defaultdict(dict)
        for index, request in enumerate(requests):
            try:
                chat = self._tokens(request)
                groups[request.max_tokens, request.temperature, *request.stops][index] = chat, self._row(request, chat)
            except Reject as rejection:
                results[index] = rejection
        self._memories.clear()  # each is freed as soon as its rows have taken it
        for (max_tokens, temperature, *stops), group in groups.items():
            rows, ends = [row for _, row in group.values()], self.encoding.tokenizer.convert_tokens_to_ids(stops)
            limits = {"ends": ends, "max_tokens": max_tokens, "size": self.batch_size}
            decode(self.model, rows, temperature=temperature, lossy=self.lossy, **limits)
            results |= {index: self._completion(chat, row, ends) for index, (chat, row) in group.items()}
        return [results[index] for index in range(len(requests))]

    def has_room(self, messages: Sequence[str], tokens: int) -> bool:
        positions = context_length(self.model)
        return len(tokens_of(self.encoding, messages)) <= positions - min(tokens, positions // 2)

    def transcript(self, chat: Conversation) -> str:
        return self.encoding.text(chat.tokens.prompt + chat.tokens.completion) if chat.tokens else ""

    def _tokens(self, request: Request) -> Tokens:
        if (earlier := request.tokens) is None:
            return Tokens(tokens_of(self.encoding, request.messages))
        challenge = self.encoding.challenge(self.encoding.words(request.messages[-1]))
        return earlier._replace(turns=(*earlier.turns, challenge))

    def _row(self, request: Request, chat: Tokens) -> Row:
        _, memory = self._memories.get(id(request.tokens), (None, None))
        row = Row(chat.prompt + chat.completion, seed_of(request.key), memory=memory, goes_on=request.goes_on)
        if request.schema and isinstance(self.encoding, ChatEncoding):
            ends = self.encoding.tokenizer.convert_tokens_to_ids(list(request.stops))
            room = min(request.max_tokens, context_length(self.model) - len(row.context))
            row.constraint = Constraint(self.encoding, request.schema, ends, room, request.reasoning_tokens)
        return row

    def _completion(self, chat: Tokens, row: Row, ends: Sequence[int]) -> Completion | Reject:
        ids, start = row.written, len(row.context) - len(chat.prompt)
        is_whole = bool(ids) and ids[-1] in ends
        if stopping.is_set() and not is_whole:
            return NoReply(INTERRUPTED)
        held = row.constraint.steps if row.constraint else {}
        steps = [(start + at, step) for at, step in held.items() if at < len(ids)]
        tokens = Tokens(chat.prompt, (*chat.turns, ids), (*chat.steps, *steps))
        if row.memory and is_whole:
            self._memories[id(tokens)] = tokens, row.memory
        return Completion(
            self.encoding.reply(ids[:-1] if is_whole else ids), is_whole, len(row.context), len(ids), tokens
        )


def end_tokens(model: PreTrainedModel, encoding: Encoding) -> list[int]:
    """The template's end of a turn, and then any others that the tokenizer or the model names."""
    named = model.generation_config.eos_token_id
    others = [] if named is None else [named] if isinstance(named, int) else named
    known = [token for token in others if isinstance(token, int) and 0 <= token < len(encoding.tokenizer)]
    return list(dict.fromkeys([encoding.end, *encoding.ends, *known]))


def stop_tokens(model: PreTrainedModel, encoding: Encoding) -> list[str]:
    return encoding.tokenizer.convert_ids_to_tokens(end_tokens(model, encoding))


def local_prover(
    model: PreTrainedModel,
    codec: Codec,
    temperature: float = 0.0,
    *,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lossy: bool = False,
    **options: Any,
) -> ModelProver:
    """`options` are the other fields of a `ModelProver`."""
    backend = TorchBackend(model, codec.encoding, batch_size, lossy)
    limits = max_tokens or codec.max_tokens, temperature, stop_tokens(model, codec.encoding)
    return ModelProver(backend, codec.system, codec.annotation, *limits, codec.encoding.vocabulary, **options)
