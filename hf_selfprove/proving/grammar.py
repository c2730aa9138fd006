"""Constrained decoding: free reasoning, and then one JSON message that llguidance constrains to its schema.

The message begins where the model opens a line with a brace, outside its reasoning. If the model would end its reply
without a message, or has spent its reasoning budget, a line break is inserted and the message has to follow.
"""

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.instructions import holds_message
from hf_selfprove.encoding.replies import is_thinking, outside_thoughts
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.conversation import GrammarStep

_MESSAGE_TOKENS = 512  # reserved for the message by default, but never more than half of the reply's limit
# White space is bounded, since a weak model would write it without end.
_OPTIONS: Any = {"whitespace_pattern": r"[\x20\x0A]{1,16}", "lenient": True, "coerce_one_of": True}


class Constraint:
    """The constraint on one reply. `restrict` is called before each token is drawn, and `accept` after."""

    def __init__(
        self, encoding: ChatEncoding, schema: dict[str, Any], ends: Sequence[int], room: int, reasoning: int | None
    ) -> None:
        self.steps: dict[int, GrammarStep] = {}  # by position in the reply
        self._encoding, self._schema, self._ends = encoding, schema, ends
        self._matcher = _matcher(encoding.tokenizer, encoding.end, json.dumps(schema))
        default_budget = room - min(_MESSAGE_TOKENS, room // 2)
        self._reasoning_budget = default_budget if reasoning is None else min(reasoning, room - 1)
        self._ids: list[int] = []
        self._to_insert: list[int] = []
        self._in_message = False

    def restrict(self, logits: torch.Tensor | np.ndarray) -> torch.Tensor | np.ndarray:
        if not self._in_message and len(self._ids) >= self._reasoning_budget:
            self._begin_message()
        if not self._in_message or self._to_insert:
            return logits
        allowed, logits = self._matcher.compute_bitmask(), torch.as_tensor(logits)
        self.steps[len(self._ids)] = GrammarStep(allowed)
        return logits.masked_fill(~unpacked([allowed], len(logits), logits.device)[0], -torch.inf)

    def accept(self, token: int) -> int:
        """Take the drawn token, and return the one to write, which differs while tokens are being inserted."""
        if self._to_insert:
            self.steps[len(self._ids)], token = GrammarStep(), self._to_insert.pop(0)
        elif self._in_message:
            self._matcher.consume_token(token)
            if (closing := self._encoding.markup.closing) and self._matcher.is_accepting():
                self._to_insert = [*self._encoding.encode(closing), self._encoding.end]
        elif token not in self._ends:
            self._in_message = self._opens_message(token)
        elif not holds_message(self._encoding.reply(self._ids), self._schema):
            self._begin_message(new_line=True)
            self.steps[len(self._ids)], token = GrammarStep(drawn=self._ends), self._to_insert.pop(0)
        self._ids.append(token)
        return token

    def _opens_message(self, token: int) -> bool:
        if not self._matcher.validate_tokens([token]) or "{" not in self._encoding.text([token]):
            return False
        text = self._encoding.reply(self._ids)
        is_line_start = not outside_thoughts(text).rpartition("\n")[2].strip()
        return is_line_start and not is_thinking(text) and self._matcher.consume_token(token)

    def _begin_message(self, new_line: bool = False) -> None:
        """Queue the tokens that must precede the message, such as a closing </think> or a line break."""
        markup = self._encoding.markup
        if not self._ids and markup.lead:
            gap = markup.lead
        elif is_thinking(self._encoding.reply(self._ids)):
            gap = markup.thought_closes
        else:
            gap = "\n" if new_line or self._ids else ""
        self._to_insert, self._in_message = self._encoding.encode(gap), True


def unpacked(masks: Sequence[bytes], vocabulary: int, device: torch.device) -> torch.Tensor:
    """llguidance's bit masks as booleans, of the shape (masks, vocabulary). They go to the device still packed."""
    packed = torch.frombuffer(bytearray(b"".join(masks)), dtype=torch.uint8).view(len(masks), -1, 1).to(device)
    bits = (packed >> torch.arange(8, dtype=torch.uint8, device=device) & 1).flatten(1)
    return pad(bits, (0, vocabulary - bits.shape[1])).bool()  # a head and its tokenizer may differ in size


@lru_cache(maxsize=4)
def _vocabulary(tokenizer: Any, end: int) -> Any:
    from llguidance.hf import from_tokenizer

    return from_tokenizer(tokenizer, eos_token=end)


@cache
def _grammar(schema: str) -> str:
    from llguidance import LLMatcher

    return LLMatcher.grammar_from_json_schema(schema, overrides=_OPTIONS)


def _matcher(tokenizer: Any, end: int, schema: str) -> Any:
    from llguidance import LLMatcher

    try:
        matcher = LLMatcher(_vocabulary(tokenizer, end), _grammar(schema), log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
    except ValueError as error:
        cause = f"This model's replies cannot be held to their schema: {first_line(error)}."
        raise SelfProveError(f"{cause} Pass constrain=False.", f"{cause} Give --no-constrain.") from None
    return matcher
