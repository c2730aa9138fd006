"""The backend for a model that runs in this process."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from transformers import PreTrainedModel

from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec, Encoding, tokens_of
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.messages import INTERRUPTED, NoReply, Reject
from hf_selfprove.proving.decoding import context_length, decode_all, seed_of
from hf_selfprove.proving.grammar import Constraint, Step
from hf_selfprove.proving.prover import Backend, Completion, Conversation, ModelProver, Request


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

    def complete(self, requests: Sequence[Request]) -> list[Completion | Reject]:
        results: dict[int, Completion | Reject] = {}
        groups: dict[tuple[Any, ...], dict[int, Tokens]] = defaultdict(dict)
        for index, request in enumerate(requests):
            try:
                groups[request.max_tokens, request.temperature, *request.stops][index] = self._tokens(request)
            except Reject as rejection:
                results[index] = rejection
        for chats in groups.values():
            results |= zip(chats, self._continued([requests[i] for i in chats], list(chats.values())), strict=True)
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

    def _continued(self, requests: list[Request], chats: list[Tokens]) -> Iterator[Completion | Reject]:
        """For requests of the same limits."""
        first, contexts = requests[0], [chat.prompt + chat.completion for chat in chats]
        ends = self.encoding.tokenizer.convert_tokens_to_ids(list(first.stops))
        rooms = (min(first.max_tokens, context_length(self.model) - len(context)) for context in contexts)
        constraints = [
            Constraint(self.encoding, request.schema, ends, room, request.reasoning_tokens)
            if request.schema and isinstance(self.encoding, ChatEncoding)
            else None
            for request, room in zip(requests, rooms, strict=True)
        ]
        seeds, limits = [seed_of(request.key) for request in requests], {"max_tokens": first.max_tokens, "ends": ends}
        turns = decode_all(
            self.model, contexts, seeds, self.batch_size, constraints, temperature=first.temperature, **limits
        )
        for chat, context, ids, constraint in zip(chats, contexts, turns, constraints, strict=True):
            is_whole, start = bool(ids) and ids[-1] in ends, len(context) - len(chat.prompt)
            if stopping.is_set() and not is_whole:
                yield NoReply(INTERRUPTED)
                continue
            steps = [(start + at, step) for at, step in constraint.steps.items() if at < len(ids)] if constraint else []
            tokens = Tokens(chat.prompt, (*chat.turns, ids), (*chat.steps, *steps))
            yield Completion(
                self.encoding.reply(ids[:-1] if is_whole else ids), is_whole, len(context), len(ids), tokens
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
    **options: Any,
) -> ModelProver:
    """`options` are the other fields of a `ModelProver`."""
    backend = TorchBackend(model, codec.encoding, batch_size)
    limits = max_tokens or codec.max_tokens, temperature, stop_tokens(model, codec.encoding)
    return ModelProver(backend, codec.system, codec.annotation, *limits, codec.encoding.vocabulary, **options)
