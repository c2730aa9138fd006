"""A language model as the prover."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transformers import PreTrainedModel

from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import INTERRUPTED, NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.decoding import context_length, decode_all, seed_of


class Context(NamedTuple):
    """The tokens of one repetition so far."""

    prompt: list[int]
    turns: tuple[list[int], ...] = ()
    """They alternate, beginning with the prover's."""

    def after(self, turn: list[int]) -> "Context":
        return Context(self.prompt, (*self.turns, turn))

    @property
    def completion(self) -> list[int]:
        return [token for turn in self.turns for token in turn]

    @property
    def by_prover(self) -> list[int]:
        return [1 - index % 2 for index, turn in enumerate(self.turns) for _ in turn]


@dataclass
class ModelProver:
    """Its sampling follows from each dialogue's key, whatever the batch and the number of processes."""

    model: PreTrainedModel
    codec: Codec
    temperature: float = 0.0
    batch_size: int | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise SelfProveError(f"The temperature must be 0 (greedy) or more, not {self.temperature}.")

    @property
    def system(self) -> ProofSystem:
        return self.codec.system

    @property
    def annotation(self) -> Annotation:
        return self.codec.annotation

    def turns(self, dialogue: Dialogue) -> list[str]:
        encoding = self.codec.encoding
        turns = dialogue.memory.turns if dialogue.memory else ()
        return [encoding.text(ids[:-1] if ids[-1:] == [encoding.end] else ids) for ids in turns]

    def transcript(self, dialogue: Dialogue) -> str:
        context = dialogue.memory  # None if the model could not be asked
        return self.codec.encoding.text(context.prompt + context.completion) if context else ""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        replies: dict[Dialogue, object] = {}
        for dialogue in dialogues:
            try:
                if dialogue.messages:
                    dialogue.memory = dialogue.memory.after(self.codec.challenge(dialogue))
                else:
                    dialogue.memory = Context(self._opening(dialogue))
            except Reject as rejection:
                replies[dialogue] = rejection
        contexts = {d: d.memory.prompt + d.memory.completion for d in dialogues if d not in replies}
        for dialogue, ids in self._continued(contexts, self.max_tokens or self.codec.max_tokens, self.temperature):
            dialogue.memory = dialogue.memory.after(ids)
            is_cut = stopping.is_set() and self.codec.encoding.end not in ids
            replies[dialogue] = NoReply(INTERRUPTED) if is_cut else self.codec.read(dialogue, ids)
        return [replies[dialogue] for dialogue in dialogues]

    def chat(self, dialogues: Sequence[Dialogue], questions: Sequence[str], max_tokens: int) -> list[str]:
        encoding = self.codec.encoding
        contexts = {each: encoding.prompt([text]) for each, text in zip(dialogues, questions, strict=True)}
        replies = dict(self._continued(contexts, max_tokens, 0))
        return [encoding.text(replies[dialogue]) for dialogue in dialogues]

    def _opening(self, dialogue: Dialogue) -> list[int]:
        """With as many of the latest attempts as leave room for the new one."""
        if not dialogue.earlier:
            return self.codec.prompt(dialogue.input)
        positions = context_length(self.model)
        room = positions - min((self.max_tokens or self.codec.max_tokens) * self.system.rounds, positions // 2)
        for dropped in range(len(dialogue.earlier) + 1):
            if len(ids := self.codec.prompt(dialogue.input, dialogue.earlier[dropped:])) <= room:
                break
        return ids

    def _continued(
        self, contexts: dict[Dialogue, list[int]], max_tokens: int, temperature: float
    ) -> Iterator[tuple[Dialogue, list[int]]]:
        seeds, ending = list(map(_seed, contexts)), {"end": self.codec.encoding.end, "max_tokens": max_tokens}
        turns = decode_all(
            self.model, list(contexts.values()), seeds, self.batch_size, temperature=temperature, **ending
        )
        for (dialogue, context), ids in zip(contexts.items(), turns, strict=True):
            dialogue.tokens_read += len(context)
            dialogue.tokens_written += len(ids)
            yield dialogue, ids


def _seed(dialogue: Dialogue) -> int:
    return seed_of(f"prover/{dialogue.key}/{len(dialogue.messages)}")
