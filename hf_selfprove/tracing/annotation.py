"""The annotation `trace`: the values that a system's own `prove` computes are the scratchpad."""

import linecache
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject, Unfit
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing.layout import Layout
from hf_selfprove.tracing.ranges import field_ranges
from hf_selfprove.tracing.reading import read_message
from hf_selfprove.tracing.runs import checked_turns, fit, plain_messages
from hf_selfprove.tracing.source import refused
from hf_selfprove.tracing.subset import Solver, check
from hf_selfprove.tracing.values import LENGTH, Event, Line, NeedsLetters, Unsupported, challenge_events, input_events

START = "?"  # ends the prompt, and each challenge
_READ_BACK = 50  # samples whose messages are read back from their tokens, as a test of the layout


class Trace(Annotation):
    """Prompting and reading need the layout alone. The interpreter is imported only to write training data."""

    layout: Layout

    legend = (
        "It is each value that the solver would compute, one digit at a time, lowest first. `28:total.0=2,1` says that "
        "step 28 of the program gives place 0 of `total` the digit 2, and carries 1."
    )

    @classmethod
    def fitted(cls, system: ProofSystem, inputs: Iterable[Any], variations: Iterable[Any] = ()) -> dict[str, Any]:
        """The options of this annotation for `system`: a layout that is fitted to traced runs on `inputs`."""
        layout, samples = fit(system, inputs, True, variations)
        annotation = cls(system=system, layout=layout)
        for x, messages in samples[:_READ_BACK]:
            for count in range(1, len(messages) + 1, 2):
                annotation._require_readable(x, messages[:count])
        return {"layout": layout}

    def _require_readable(self, x: Message, messages: Sequence[Message]) -> None:
        """The honest scratchpad has to read back as the solver's message, or even a perfect model would be rejected."""
        lines, kind = self.lines(x, messages), type(messages[-1])
        with suppress(Reject):
            if kind.parse(self.read(x, [word for _, words in lines for word in words], kind)) == messages[-1]:
                return
        raise refused(lines[-1][0], "a message of this shape", "Build it of integers, texts, containers and Messages")

    @property
    def max_tokens(self) -> int:
        return self.layout.max_tokens

    def vocabulary(self) -> Words:
        return [START, *self.layout.tokens]

    def factors(self, word: str) -> Sequence[object]:
        if not (token := self.layout.tokens.get(word)):
            return [word]
        step, name, place, index, digit, carry = token
        indices = [("index", *pair) for pair in enumerate(reversed(index))]
        named = [("step", step), ("variable", name), ("place", place), ("digit", digit), ("carry", carry)]
        return [*named, ("slot", step, name, place), *indices]

    def prompt(self, x: Message) -> Words:
        return self._question(lambda: input_events(x, self.layout.spelled))

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        return self._question(lambda: challenge_events(message, self.layout.spelled))

    def _question(self, events: Callable[[], Iterable[Event]]) -> Words:
        try:
            return [*(word for event in events() for word in self.layout.spell(event)), START]
        except (Unfit, Unsupported) as fault:
            field = re.split(r"[\[# ]|\.<", fault.args[0])[0].partition(".")[2]  # "edges" from "x.edges[][]"
            ranges = field_ranges(self.layout)
            allowed = ranges.get(fault.args[0]) or ranges.get(fault.args[0].rpartition("[]")[0] + LENGTH)
            known = f", which takes {allowed}" if allowed else ""
            raise Unfit(f"{field} is outside the range of this model{known}") from None

    def write(self, x: Message, messages: Sequence[Message]) -> list[Words]:
        return [words for _, words in self.lines(x, messages)]

    def lines(self, x: Message, messages: Sequence[Message] = ()) -> list[tuple[Line, Words]]:
        """The honest turn that ends with the last of `messages`, with the source line that writes each part of it.

        By default it is the turn of the claim.
        """
        if not self.solver:
            raise SelfProveError(
                f"`prove` of {self.system.name!r} has changed since this model's scratchpad was fitted to it. Go back "
                "to that version, or train a new model."
            )
        try:
            turns = checked_turns(self.solver, x, messages or plain_messages(self.system, x)[:1], self.layout.spelled)
            written = [(event.line, word) for event in turns[-1] for word in self.layout.spell(event)]
        except (Unfit, NeedsLetters):
            raise Unfit("the solver reaches a value or a branch that the scratchpad has no tokens for") from None
        if len(written) > self.max_tokens:
            raise Unfit("the solver's run is longer than the scratchpad")
        return [(line, [word for _, word in part]) for line, part in groupby(written, lambda pair: pair[0])]

    def first_wrong_line(self, dialogue: Dialogue, turns: Sequence[Words]) -> Line | None:
        """The source line at which a model's `turns` first differ from the solver's, if there is one to be found."""
        with suppress(Reject, SelfProveError):
            messages: list[Message] = []
            for number, words in enumerate(turns):
                messages += dialogue.messages[2 * number - 1 : 2 * number] if number else []
                reply = HonestProver(self.system).replies(replace(dialogue, messages=messages))[-1]
                messages.append(reply if number else self.system.claim_type.parse(reply))
                honest = [(line, word) for line, part in self.lines(dialogue.input, messages) for word in part]
                for (line, expected), written in zip(honest, [*words, ""], strict=False):
                    if written != expected:
                        return line
                if len(words) > len(honest):
                    return honest[-1][0]
        return None

    @cached_property
    def solver(self) -> Solver | None:
        """None if `prove` is no longer the one that the layout was fitted to."""
        try:
            solver = check(self.system)
        except SelfProveError:
            return None
        if solver.digest != self.layout.solver:
            return None
        return solver if self.layout.skips_guards else replace(solver, untraced=set())

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        return read_message([self.layout.tokens.get(word) for word in words], self.layout.widths)


def quoted(line: Line) -> str:
    return f"{Path(line[0]).name}:{line[1]}  {linecache.getline(*line).strip()}"
