"""Rows in which the start model's rejected attempts, and their critiques, come before the right transcript.

The mistakes are the model's own. An edited honest transcript would teach it to copy the working that went wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from random import Random

import torch
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from hf_selfprove import compat
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.rows import Row, Rows, after_mistakes, fitting
from hf_selfprove.encoding.codec import Codec, as_text
from hf_selfprove.hub import locate_model
from hf_selfprove.models.loading import load_frozen
from hf_selfprove.models.start import Model
from hf_selfprove.proofs.dialogue import REJECTED, Attempt, critique_of
from hf_selfprove.proving.attempts import Retries, as_attempt, attempt_all
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.torch_backend import local_prover

_CHUNK = 256
_MOST = 3  # mistakes in a row
_BARE = 0.25  # the share of rows whose critiques give no reason, so that the model can read either critic


def sampler_of(model: Model, revision: str | None, device: torch.device) -> Callable[[], PreTrainedModel]:
    """A frozen copy of the start model, so that a resumed run meets the same mistakes. It is loaded when needed."""
    if isinstance(model, str):
        return lambda: load_frozen(locate_model(model, revision), device)
    return partial(compat.copy_of(model).requires_grad_(False).to, device)


@dataclass
class Mistakes:
    load: Callable[[], PreTrainedModel]
    codec: Codec
    share: float
    room: int
    """Tokens in a row."""

    @cached_property
    def _prover(self) -> ModelProver:
        return local_prover(self.load(), self.codec, 1.0)

    def added(self, rows: Sequence[Row], key: str) -> list[Row]:
        """A row stays as it is unless it is picked, and the model then fails on its input."""
        rng, system = Random(key), self.codec.system.once()
        inputs = [parse_input(system, row) for row in rows]
        allowed = [rng.randint(1, _MOST) * (rng.random() < self.share) for _ in rows]
        made: list[Sequence[Attempt]] = [[] for _ in rows]
        for attempts in tqdm(sorted(set(allowed) - {0}), desc="Sampling mistakes", leave=False, disable=None):
            picked = [index for index, count in enumerate(allowed) if count == attempts]
            asked, keys = [inputs[index] for index in picked], [f"{key}/{index}" for index in picked]
            retries = Retries(attempts=attempts, retry="resample")
            outcomes = attempt_all(system, self._prover, asked, keys, retries, seeded_coins=True)
            for index, tries in zip(picked, outcomes, strict=True):
                is_bare, rejected = rng.random() < _BARE, [each for each in tries.judged.dialogues if not each.accepted]
                shown = [as_attempt(self._prover, d, REJECTED if is_bare else critique_of(d)) for d in rejected]
                made[index] = fitting(self.codec, inputs[index], rows[index], shown, self.room)
        return [
            row | after_mistakes(self.codec, x, row, attempts) | {"mistakes": [as_text(a.turns[0]) for a in attempts]}
            for x, row, attempts in zip(inputs, rows, made, strict=True)
        ]


@dataclass
class RowsWithMistakes:
    """Each is still a function of its index. They are made a chunk at a time, for the model to sample in batches."""

    rows: Rows
    mistakes: Mistakes
    length: int
    seed: int
    _latest: tuple[int, list[Row]] = field(default=(-1, []), init=False)

    def __getitem__(self, index: int) -> Row:
        chunk, offset = divmod(index, _CHUNK)
        if self._latest[0] != chunk:
            plain = [self.rows[each] for each in range(chunk * _CHUNK, min(self.length, (chunk + 1) * _CHUNK))]
            self._latest = chunk, self.mistakes.added(plain, f"mistakes/{self.seed}/{chunk}")
        return self._latest[1][offset]
