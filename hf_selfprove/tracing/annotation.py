"""The annotation `trace`: the values that a system's own `prove` computes are the scratchpad."""

import linecache
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.faults import SystemFault, shortened
from hf_selfprove.proofs.guard import TooSlow
from hf_selfprove.proofs.messages import Message, NoReply, Reject, Unfit
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing.digits import Token
from hf_selfprove.tracing.layout import Layout, fit_layout
from hf_selfprove.tracing.source import NotTraceable, check
from hf_selfprove.tracing.values import CLAIM_STEP, LENGTH, Event, Unsupported, input_events

logger = logging.getLogger(__name__)

Line = tuple[str, int]  # a file and a line number
START = "?"  # ends the prompt
_MAX_SAMPLES, _MAX_EVENTS = 2000, 500_000  # that a layout is fitted to
_READ_BACK = 50  # samples whose claim is read back from its tokens, as a test of the layout
_MAX_FAULTS = 8  # the fitting stops once `prove` has failed on this many samples, if they are the majority
_SECONDS = 1  # for one untraced run of `prove`. A slower one has far more steps than a scratchpad can hold
_UNREADABLE = "the output does not end with a well-formed claim"
_SYMBOLS = {"True": True, "False": False, "None": None}


class Trace(Annotation):
    """Prompting and reading need the layout alone. The interpreter is imported only to write training data."""

    layout: Layout

    @classmethod
    def fitted(cls, system: ProofSystem, inputs: Iterable[Any], finds_constants: bool = True) -> dict[str, Any]:
        """The options of this annotation for `system`: a layout that is fitted to traced runs on `inputs`."""
        solver, events = check(system), 0
        runs: list[list[Event]] = []
        first: list[Any] = []
        faults: dict[str, NoReply] = {}  # by input
        for x in islice(inputs, _MAX_SAMPLES):
            if faults and x.model_dump_json() in faults:
                continue
            try:
                run = _checked_run(system, x)
            except NoReply as fault:
                faults[x.model_dump_json()] = fault
                if len(faults) >= _MAX_FAULTS and len(faults) > len(runs):
                    break
                continue
            except Reject as rejection:
                raise SelfProveError(
                    f"`prove` of {system.name!r} cannot be traced on {shortened(x.model_dump_json())}: {rejection}. "
                    "It has to yield a well-formed claim that depends on its input alone, and not on an assert's "
                    "side effect, a spent generator or a default that has changed."
                ) from None
            runs.append([*input_events(x), *run])
            if len(first) < _READ_BACK:
                first.append(x)
            if (events := events + len(run)) > _MAX_EVENTS:
                break
        if faults:
            cause = next(iter(faults.values()))
            if len(faults) > len(runs) and isinstance(cause, TooSlow):
                raise NotTraceable(("", 0), "runs as long as most of these", str(cause).rstrip("."))
            if len(faults) > len(runs):
                raise SystemFault(f"`prove` fails on most inputs. {cause}")
            logger.warning("The scratchpad is fitted without %d input(s). %s", len(faults), cause)
        annotation = cls(system=system, layout=fit_layout(runs, solver, finds_constants))
        for x in first:
            annotation._require_readable(x)
        return {"layout": annotation.layout}

    def _require_readable(self, x: Message) -> None:
        """The honest scratchpad has to read back as the solver's claim, or even a perfect model would be rejected."""
        lines, claim_type = self.lines(x), self.system.claim_type
        words = [word for _, line_words in lines for word in line_words]
        with suppress(Reject):
            if claim_type.parse(self.read(x, words, claim_type)) == plain_claim(self.system, x):
                return
        raise NotTraceable(lines[-1][0], "a claim of this shape", "Build it of integers, lists, tuples and Messages")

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
        try:
            return [*(word for event in input_events(x) for word in self.layout.spell(event)), START]
        except (Unfit, Unsupported) as fault:
            field = re.split(r"[\[# ]", fault.args[0])[0].partition(".")[2]  # "edges" from "x.edges[][]"
            raise Unfit(f"{field} is outside the range of values and lengths that this model reads") from None

    def write(self, x: Message, messages: Sequence[Message]) -> list[Words]:
        return [words for _, words in self.lines(x, messages[-1])]

    def lines(self, x: Message, claim: object = None) -> list[tuple[Line, Words]]:
        """The honest scratchpad, with the source line that writes each part of it."""
        if not self.has_same_solver:
            raise SelfProveError(
                f"`prove` of {self.system.name!r} has changed since this model's scratchpad was fitted to it. Go back "
                "to that version, or train a new model."
            )
        try:
            events = _checked_run(self.system, x, claim)
            written = [(event.line, word) for event in events for word in self.layout.spell(event)]
        except Unfit:
            raise Unfit("the solver reaches a value or a branch that the scratchpad has no tokens for") from None
        if len(written) > self.max_tokens:
            raise Unfit("the solver's run is longer than the scratchpad")
        return [(line, [word for _, word in part]) for line, part in groupby(written, lambda pair: pair[0])]

    def first_wrong_line(self, x: Message, words: Words) -> Line | None:
        """The source line at which a model's `words` first differ from the solver's, if there is one to be found."""
        try:
            lines = self.lines(x)
        except (Reject, SelfProveError):
            return None
        honest = [(line, word) for line, line_words in lines for word in line_words]
        for (line, expected), written in zip(honest, [*words, ""], strict=False):
            if written != expected:
                return line
        return honest[-1][0] if len(words) > len(honest) else None

    @cached_property
    def has_same_solver(self) -> bool:
        try:
            return check(self.system) == self.layout.solver
        except SelfProveError:
            return False

    def read(self, x: Message, words: Words, expects: type[Message]) -> object:
        """Rebuilds the claim from the run of claim tokens that ends `words`."""
        tokens = [self.layout.tokens.get(word) for word in words]
        start = max((i + 1 for i, token in enumerate(tokens) if not token or token.step != CLAIM_STEP), default=0)
        cells = list(self._cells(filter(None, tokens[start:])))
        tree: dict[Any, Any] = {}
        for path, value in cells:
            node = tree
            for key in path[:-1]:
                if not isinstance(node := node.setdefault(key, {}), dict):
                    raise Reject(_UNREADABLE)
            if path[-1] in node:
                raise Reject(_UNREADABLE)
            node[path[-1]] = value
        return _from_tree(tree)

    def _cells(self, tokens: Iterable[Token]) -> Iterator[tuple[list[str], Any]]:
        """Each value of a claim, with the keys that lead to it."""
        for (name, index), group in groupby(tokens, lambda token: (token.name, token.indices)):
            places, digits = zip(*((token.place, token.digit) for token in group), strict=True)
            if isinstance(digits[0], str) and len(digits) == 1:
                value: Any = _SYMBOLS.get(digits[0], unquote(digits[0][1:]))
            elif places == tuple(range(self.layout.widths.get(name, 1))) and str not in map(type, digits):
                value = sum(digit * 10**place for place, digit in enumerate(digits))
            else:
                raise Reject(_UNREADABLE)
            for number in index:
                name = name.replace("[]", f".[{number}]", 1)
            yield name.replace(LENGTH, f".{LENGTH}").split("."), value


def quoted(line: Line) -> str:
    return f"{Path(line[0]).name}:{line[1]}  {linecache.getline(*line).strip()}"


def _from_tree(node: Any) -> Any:
    """Turn the nested dicts that `Trace.read` builds into records and lists.

    A list has the keys "[0]", "[1]" and so on, and its length. A tuple has the keys "0", "1" and so on.
    """
    if not isinstance(node, dict):
        return node
    if node and all(key.isidentifier() for key in node):
        return {key: _from_tree(child) for key, child in node.items()}
    if LENGTH in node:
        length, key_format = node.pop(LENGTH), "[{}]"
    else:
        length, key_format = len(node) or None, "{}"
    if length != len(node) or list(node) != [key_format.format(place) for place in range(len(node))]:
        raise Reject(_UNREADABLE)
    return list(map(_from_tree, node.values()))


def plain_claim(system: ProofSystem, x: Message) -> Message:
    """The claim of `prove`, run without the tracer."""
    (claim,) = HonestProver(system).replies(Dialogue(x, system.claim_type), _SECONDS)
    if isinstance(claim, Reject):
        raise claim
    return system.claim_type.parse(claim)


def _checked_run(system: ProofSystem, x: Message, claim: object = None) -> list[Event]:
    """The events of a traced run. Its claim has to equal `claim`, which by default comes from an untraced run."""
    from hf_selfprove.tracing.interpreter import trace

    claim = claim or plain_claim(system, x)
    events, traced = trace(system, x)
    if system.claim_type.parse(traced) != system.claim_type.parse(claim):
        raise Reject("the claim is not the one that the traced solver gives")
    return events
