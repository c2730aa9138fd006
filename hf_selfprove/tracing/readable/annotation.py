"""The annotation `readable-trace`: the steps of the real `prove`, and then its message as `json` writes it."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, ClassVar

from pydantic import Field

from hf_selfprove.encoding.codec import read_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.guard import guarded
from hf_selfprove.proofs.messages import Message, NoReply, Reject, Unfit
from hf_selfprove.proofs.provers import HonestProver, messages_of
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing.readable.recorder import Recorder
from hf_selfprove.tracing.readable.state import State
from hf_selfprove.tracing.readable.values import TooLong

logger = logging.getLogger(__name__)

_TRIED = 32  # inputs
_LEAST_LIMIT = 1024
_MAX_UNFIT = 1 / 8  # of them. Training skips such inputs, and stops if they are more than a fifth
_OTHER_MESSAGE = "`prove` gives another message when it runs again. Make it depend on its input's public fields alone."
_VARYING_ORDER = "loops over a set in an order that differs between processes, and no model can learn. Use `sorted`."


class Unsuitable(Exception):
    """Why a system's transcripts cannot be written as readable traces."""


class ReadableTrace(Json):
    """It prompts and reads as `json` does, so `prove` runs only to write training data."""

    limit: int = Field(default=8192, ge=1, le=1_000_000)
    """The most tokens in a turn. A turn for training has at most so many bytes, which holds for any tokenizer."""
    reasoning_tokens: ClassVar[None] = None  # type: ignore[misc]  # no option here, since there is no constraint
    legend = "Each line has the values that the solver would change, and the branches that it would take."

    def constraint(self, x: Message, expects: type[Message]) -> None:
        """A budget for reasoning would cut a long trace short, and a server would ask for the trace inside JSON."""
        return None

    def write(self, x: Message, messages: Sequence[Any]) -> list[Words]:
        """A message that is not the one of `prove`, such as a proof from the user's data, has no steps before it."""
        if (steps := self._steps(x, messages)) is None:
            _warn_once(f"A message is not the one that `prove` of {self.system.name!r} gives, so it has no trace.")
        return [[self._turn(x, messages, steps or [])]]

    def _turn(self, x: Message, messages: Sequence[Any], steps: list[str]) -> str:
        ((message,),) = super().write(x, messages)
        if len((turn := "\n".join([*steps, message])).encode()) > self.limit:
            raise self._too_long()
        asked = Dialogue(x, type(messages[-1]))
        if steps and read_text(self, asked, turn) != read_text(self, asked, message):
            raise Unfit("a text in the readable trace of `prove` would be read as its message")
        return turn

    def _steps(self, x: Message, messages: Sequence[Any]) -> list[str] | None:
        """The lines that lead to the last of `messages`, or None if `prove` does not give those messages."""
        if (turns := guarded(self.system, "prove", x, lambda: self._record(x, messages))) is None:
            raise self._too_long()
        with suppress(Reject):
            if all(type(given).parse(sent) == given for (sent, _), given in zip(turns, messages[::2], strict=True)):
                return turns[-1][1]
        return None

    def _record(self, x: Message, messages: Sequence[Any]) -> list[tuple[object, list[str]]] | None:
        """Each message of `prove` with the lines before it, or None if they are too long."""
        recorder = Recorder(State(self.system, [x, *messages]), self.limit)
        x, challenges = x.private_copy(), [each.private_copy() for each in messages[1::2]]
        with suppress(TooLong):
            recorder.values.take_in(x)
            with recorder.recording():
                turns = [(sent, recorder.take_lines()) for sent in messages_of(self.system.prove(x), challenges)]
            if recorder.has_varying_order:
                _warn_once(f"`prove` of {self.system.name!r} {_VARYING_ORDER}")
            return turns
        return None

    def _too_long(self) -> Unfit:
        return Unfit(f"the readable trace of `prove` is longer than its limit of {self.limit:,} characters")

    def fitted_limit(self, inputs: Iterable[Message]) -> int:
        """A `limit` that suits the first of `inputs`, so that a model that goes astray is stopped soon.

        Raises `Unsuitable` if the system's transcripts cannot be written in this annotation.
        """
        if not self.system.defines("prove"):
            raise Unsuitable("there is no `prove` to trace. Add one.")
        tried, longest, unfit = list(islice(inputs, _TRIED)), 0, 0
        for x in tried:
            dialogue = honest_run(self.system, x)
            if dialogue.fault:  # no annotation could help, and the making of rows reports it
                return self.limit
            try:
                longest = max(longest, self._longest_turn(x.public_part(), dialogue.messages))
            except Unfit as error:
                longest, unfit = self.limit, unfit + 1
                if unfit > _MAX_UNFIT * len(tried):
                    raise Unsuitable(f"{error}. Lower `bound=`, or raise `limit` in `annotation_options=`.") from None
            except (NoReply, SelfProveError) as error:
                raise Unsuitable(str(error)) from None
        return min(self.limit, max(_LEAST_LIMIT, 1 << (2 * longest).bit_length()))

    def _longest_turn(self, x: Message, messages: Sequence[Any]) -> int:
        longest = 0
        for end in range(1, len(messages) + 1, 2):
            if (steps := self._steps(x, messages[:end])) is None:
                raise Unsuitable(_OTHER_MESSAGE)
            longest = max(longest, len(self._turn(x, messages[:end], steps).encode()))
        return longest


def honest_run(system: ProofSystem, x: Message) -> Dialogue:
    """One repetition, with coins that are the same each time."""
    return driver.run(system.once(), HonestProver(system.once()), [x], seeded_coins=True)[0]


@cache
def _warn_once(text: str) -> None:
    logger.warning(text)
