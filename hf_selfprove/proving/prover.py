"""A language model as the prover."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from transformers import PreTrainedModel

from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proving.decoding import decode, quick_attention


@dataclass
class Context:
    """The tokens of one dialogue so far."""

    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    by_prover: list[int] = field(default_factory=list)

    def extend(self, ids: list[int], by_prover: bool) -> None:
        self.completion += ids
        self.by_prover += [int(by_prover)] * len(ids)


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

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        replies: dict[Dialogue, object] = {}
        for dialogue in dialogues:
            try:
                if dialogue.messages:
                    dialogue.memory.extend(self.codec.challenge(dialogue.messages[-1]), by_prover=False)
                else:
                    dialogue.memory = Context(self.codec.prompt(dialogue.input))
            except Reject as rejection:
                replies[dialogue] = rejection
        ready = [dialogue for dialogue in dialogues if dialogue not in replies]
        # A small model's step is mostly overhead, which a large batch shares; a large model's cache fills memory.
        size = self.batch_size or (512 if self.model.num_parameters() < 20_000_000 else 32)
        for start in range(0, len(ready), size):
            batch = ready[start : start + size]
            with quick_attention(self.model):
                turns = decode(
                    self.model,
                    [dialogue.memory.prompt + dialogue.memory.completion for dialogue in batch],
                    [_seed(dialogue) for dialogue in batch],
                    end=self.codec.encoding.end,
                    max_tokens=self.max_tokens or self.codec.annotation.max_tokens + 1,
                    temperature=self.temperature,
                )
            for dialogue, ids in zip(batch, turns, strict=True):
                dialogue.memory.extend(ids, by_prover=True)
                replies[dialogue] = self.codec.read(dialogue, ids)
        return [replies[dialogue] for dialogue in dialogues]


def _seed(dialogue: Dialogue) -> int:
    name = f"prover/{dialogue.key}/{len(dialogue.messages)}"
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest(), "big")
