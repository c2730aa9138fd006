"""The backend for a model that runs in this process."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.codec import Codec, Encoding, tokens_of
from hf_selfprove.encoding.scratch import END, ScratchEncoding
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proofs.messages import INTERRUPTED, NoReply, Reject
from hf_selfprove.proving.architectures import context_length
from hf_selfprove.proving.decoding import Continuation, SavedCache, decode, seed_of
from hf_selfprove.proving.onnx_step import OnnxModel
from hf_selfprove.proving.prover import Backend, ModelProver, Request

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@dataclass
class TorchBackend(Backend):
    model: "PreTrainedModel | OnnxModel"
    encoding: Encoding
    batch_size: int | None = None
    lossy: bool = False
    """Whether to compute in bf16."""
    _saved_caches: dict[tuple[int, ...], SavedCache] = field(default_factory=dict, init=False, repr=False)
    """The key-value caches of the latest conversations that may go on, by their tokens."""

    def complete(self, requests: Sequence[Request]) -> list[Conversation | Reject]:
        results: dict[int, Conversation | Reject] = {}
        # Requests with the same sampling settings are decoded together.
        groups: dict[tuple[Any, ...], dict[int, tuple[Conversation, Continuation]]] = defaultdict(dict)
        for index, request in enumerate(requests):
            settings = request.max_tokens, request.temperature, tuple(request.stops)
            try:
                chat = self._tokenized(request.conversation)
                groups[settings][index] = chat, self._continuation(request, chat)
            except Reject as rejection:
                results[index] = rejection
        self._saved_caches.clear()  # so that each cache is freed as soon as `decode` has used it
        for (max_tokens, temperature, stops), group in groups.items():
            rows = [row for _, row in group.values()]
            ends = self._ids(list(stops))
            limits = {"ends": ends, "max_tokens": max_tokens, "size": self.batch_size}
            decode(self.model, rows, temperature=temperature, lossy=self.lossy, **limits)
            results |= {index: self._with_reply(chat, row, ends) for index, (chat, row) in group.items()}
        return [results[index] for index in range(len(requests))]

    def has_room(self, chat: Conversation, tokens: int) -> bool:
        positions = context_length(self.model.config)
        return len(self._tokenized(chat).prompt_ids) <= positions - min(tokens, positions // 2)

    def transcript(self, chat: Conversation) -> str:
        return self.encoding.text(chat.ids)

    def _ids(self, tokens: list[str]) -> list[int]:
        is_scratch = isinstance(self.encoding, ScratchEncoding)  # its tokenizer may not be one of transformers'
        return self.encoding.prompt(tokens) if is_scratch else self.encoding.tokenizer.convert_tokens_to_ids(tokens)

    def _tokenized(self, chat: Conversation) -> Conversation:
        """Add the tokens of the user's last message. Earlier turns keep the tokens that the model wrote and read."""
        if not chat.turns:
            return replace(chat, prompt_ids=tokens_of(self.encoding, chat.opening, chat.history))
        challenge = self.encoding.challenge(self.encoding.words(chat.turns[-1]))
        return replace(chat, turn_ids=(*chat.turn_ids, challenge))

    def _continuation(self, request: Request, chat: Conversation) -> Continuation:
        saved_cache = self._saved_caches.get(tuple(request.conversation.ids))
        row = Continuation(chat.ids, seed_of(request.key), saved_cache=saved_cache, may_continue=request.may_continue)
        if request.schema and isinstance(self.encoding, ChatEncoding):
            from hf_selfprove.proving.grammar import Constraint  # it imports torch

            ends = self._ids(list(request.stops))
            room = min(request.max_tokens, context_length(self.model.config) - len(row.context))
            row.constraint = Constraint(self.encoding, request.schema, ends, room, request.reasoning_tokens)
        return row

    def _with_reply(self, chat: Conversation, row: Continuation, ends: Sequence[int]) -> Conversation | Reject:
        ids, start = row.written, len(row.context) - len(chat.prompt_ids)
        is_whole = bool(ids) and ids[-1] in ends
        if stopping.is_set() and not is_whole:
            return NoReply(INTERRUPTED)
        if row.saved_cache and is_whole:
            self._saved_caches[(*row.context, *ids)] = row.saved_cache
        steps = row.constraint.steps if row.constraint else {}
        new_steps = [(start + position, step) for position, step in steps.items() if position < len(ids)]
        return replace(
            chat,
            turns=(*chat.turns, self.encoding.reply(ids[:-1] if is_whole else ids)),
            is_whole=is_whole,
            tokens_read=len(row.context),
            tokens_written=len(ids),
            turn_ids=(*chat.turn_ids, ids),
            grammar_steps=(*chat.grammar_steps, *new_steps),
        )


def end_tokens(model: "PreTrainedModel", encoding: Encoding) -> list[int]:
    """The ids that end a reply: the template's end of turn, then any others of the tokenizer or generation config."""
    named = model.generation_config.eos_token_id
    others = [] if named is None else [named] if isinstance(named, int) else named
    known = [token for token in others if isinstance(token, int) and 0 <= token < len(encoding.tokenizer)]
    return list(dict.fromkeys([encoding.end, *encoding.ends, *known]))


def stop_tokens(model: "PreTrainedModel", encoding: Encoding) -> list[str]:
    """`end_tokens` as strings."""
    return encoding.tokenizer.convert_ids_to_tokens(end_tokens(model, encoding))


def local_prover(
    model: "PreTrainedModel | OnnxModel",
    codec: Codec,
    temperature: float = 0.0,
    *,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lossy: bool = False,
    **options: Any,
) -> ModelProver:
    """A prover that decodes `model` in this process. `options` are the other fields of a `ModelProver`."""
    backend = TorchBackend(model, codec.encoding, batch_size, lossy)
    stops = [END] if isinstance(model, OnnxModel) else stop_tokens(model, codec.encoding)
    limits = max_tokens or codec.max_tokens, temperature, stops
    return ModelProver(backend, codec.system, codec.annotation, *limits, codec.encoding.vocabulary, **options)
