"""A language model as the prover. `ModelProver` writes the user's side of a chat, and a `Backend` adds the replies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from hf_selfprove.encoding.codec import TRUNCATED, opening_messages, read_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.driver import Prover
from hf_selfprove.proofs.messages import NoReply, Reject
from hf_selfprove.proofs.reward import Reply
from hf_selfprove.proofs.system import ProofSystem


class Request(NamedTuple):
    """A conversation that ends with the user, and how its next reply is to be sampled."""

    conversation: Conversation
    key: str
    """Seeds the sampling, so that a reply does not depend on its batch."""
    max_tokens: int
    temperature: float
    stops: Sequence[str] = ()
    """The tokens that end a reply, as text."""
    schema: dict[str, Any] | None = None
    """The JSON schema that constrains the message, which comes after any free reasoning."""
    reasoning_tokens: int | None = None
    """With a schema, the most tokens that may come before the message."""
    may_continue: bool = False
    """Whether the verifier may answer the reply with a challenge."""


class Refused(NoReply):
    """A server has refused this one request, for instance because its prompt is too long."""


class Backend:
    """Generates chat replies with a local model or a server. It knows nothing of proofs."""

    def complete(self, requests: Sequence[Request]) -> Sequence[Conversation | Reject]:
        """Each request's conversation with the model's reply added, or the reason why there is no reply."""
        raise NotImplementedError

    def takes_temperature(self) -> bool:
        """False once a server has refused `temperature`, so that requests go without it."""
        return True

    def has_room(self, chat: Conversation, tokens: int) -> bool:
        """Whether a reply of `tokens` tokens fits after `chat`. A server shows that only by refusing a request."""
        return True

    def transcript(self, chat: Conversation) -> str:
        return "\n".join(chat.messages)


class WritingProver(Prover, Protocol):
    """A `ModelProver`, or a router among several. It is a dataclass, so that `replace` can change its temperature."""

    system: ProofSystem
    annotation: Annotation
    temperature: float

    def transcript(self, dialogue: Dialogue) -> str:
        """All that the model read and wrote in one repetition."""


@dataclass
class ModelProver:
    """Turns each dialogue into a request to the backend, and parses the reply into the verifier's next message."""

    backend: Backend
    system: ProofSystem
    annotation: Annotation
    max_tokens: int
    temperature: float = 0.0
    stops: Sequence[str] = ()
    vocabulary: Words | None = None
    """The words of a model that was trained from scratch, and so reads no English. None for a pretrained model."""
    constrain: bool = True
    """Whether a reply in JSON is decoded under its schema."""
    reasoning_tokens: int | None = None

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        replies: dict[Dialogue, object] = {}
        waiting = list(dialogues)
        while waiting:
            chats = {}
            for dialogue in waiting:
                try:
                    chats[dialogue] = self._next_question(dialogue)
                except Reject as rejection:
                    replies[dialogue] = rejection
            results = self._complete({dialogue: self._request(dialogue, chat) for dialogue, chat in chats.items()})
            waiting = []
            for (dialogue, chat), result in zip(chats.items(), results, strict=True):
                if isinstance(result, Refused) and dialogue.earlier:  # it may fit without its oldest attempt
                    dialogue.earlier = dialogue.earlier[1:]
                    waiting.append(dialogue)
                elif isinstance(result, Reject):
                    dialogue.conversation, replies[dialogue] = chat, result
                else:
                    dialogue.conversation, replies[dialogue] = result, self._read(dialogue, result)
        return [replies[dialogue] for dialogue in dialogues]

    def chat(self, dialogues: Sequence[Dialogue], questions: Sequence[str], max_tokens: int) -> list[str]:
        """The greedy reply to each question, in a new chat. The tokens are added to the matching dialogue's counts."""
        requests = {
            dialogue: Request(Conversation((question,)), _key(dialogue), max_tokens, 0, self.stops)
            for dialogue, question in zip(dialogues, questions, strict=True)
        }
        return ["" if isinstance(result, Reject) else result.last_reply for result in self._complete(requests)]

    def transcript(self, dialogue: Dialogue) -> str:
        return self.backend.transcript(dialogue.conversation)

    def _read(self, dialogue: Dialogue, chat: Conversation) -> object:
        if dialogue.expects is Reply:  # as in TRL, a reward function also scores a reply that is cut off
            return Reply.of(chat.last_reply, chat.completion_ids or None)
        return read_text(self.annotation, dialogue, chat.last_reply) if chat.is_whole else Reject(TRUNCATED)

    def _next_question(self, dialogue: Dialogue) -> Conversation:
        """The chat up to the user's last message, with as many of the latest attempts as leave room for a new one."""
        if dialogue.messages:
            chat = dialogue.conversation
            challenge = " ".join(self.annotation.challenge(dialogue.messages[-1], dialogue.expects))
            # The opening is built again only if `reply` has dropped an earlier attempt since the last turn.
            expected_length = sum(len(attempt.turns) + 1 for attempt in dialogue.earlier) + 1
            opening = chat.opening if len(chat.opening) == expected_length else self._opening(dialogue)
            return replace(chat, opening=opening, turns=(*chat.turns, challenge))
        while True:
            chat = Conversation(self._opening(dialogue), history=self.annotation.messages_before_prompt(dialogue.input))
            if not dialogue.earlier or self.backend.has_room(chat, self.max_tokens * self.system.rounds):
                return chat
            dialogue.earlier = dialogue.earlier[1:]

    def _opening(self, dialogue: Dialogue) -> tuple[str, ...]:
        return tuple(opening_messages(self.annotation, dialogue.input, dialogue.earlier, self.vocabulary))

    def _request(self, dialogue: Dialogue, chat: Conversation) -> Request:
        schema, budget = None, self.reasoning_tokens
        if self.constrain and isinstance(self.annotation, Json):
            schema = self.annotation.constraint(dialogue.input, dialogue.expects)
            budget = self.annotation.reasoning_tokens if budget is None else budget
        may_continue = len(dialogue.messages) // 2 + 1 < self.system.rounds
        return Request(
            chat, _key(dialogue), self.max_tokens, self.temperature, self.stops, schema, budget, may_continue
        )

    def _complete(self, requests: dict[Dialogue, Request]) -> Sequence[Conversation | Reject]:
        results = self.backend.complete(list(requests.values()))
        for dialogue, result in zip(requests, results, strict=True):
            if isinstance(result, Conversation):
                dialogue.tokens_read += result.tokens_read
                dialogue.tokens_written += result.tokens_written
        return results


def _key(dialogue: Dialogue) -> str:
    return f"prover/{dialogue.key}/{len(dialogue.messages)}"


def dialogue_entries(dialogue: Dialogue) -> list[dict[str, Any]]:
    """A record's `dialogue`: the claim, which all repetitions share, and then the later turns of each repetition.

    A turn that could not be parsed has a `text` and no `message`.
    """
    entries = []
    for number, repetition in enumerate(dialogue.repetitions, start=1):
        turns, messages = repetition.conversation.turns, repetition.messages
        first = 0 if number == 1 else 1
        for index in range(first, max(len(turns), len(messages))):
            entries.append(
                {
                    "repetition": number if index else None,
                    "speaker": "verifier" if index % 2 else "prover",
                    "message": messages[index].model_dump() if index < len(messages) else None,
                    "text": turns[index] if index < len(turns) else None,
                }
            )
    return entries
