"""How a chat template marks up the assistant's turn, found by rendering sample chats with it.

The rest of the package knows one form of a reply: its content, after any reasoning in a <think> block. `Markup`
translates between that form and what the model writes.

transformers' `parse_response` does not serve here. It needs a response template, which few tokenizers ship and TRL has
only for the chat templates in its table, and it can neither write a turn nor tell where an unfinished one stands.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hf_selfprove.encoding.replies import REASONING_KEYS, THINK, THOUGHT_ENDS, as_thought, outside_thoughts

QUESTION, REPLY = "A question.", "A reply."
CLOSED_THOUGHT = f"\n{THOUGHT_ENDS}\n\n"
_THOUGHT, _TOOL, _RESULT = "A thought.", "a_tool", "A result."
_USER, _ASSISTANT = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": REPLY}

Render = Callable[[Sequence[dict[str, Any]], bool], str]
"""Renders a chat, with or without a generation prompt. It gives an empty string if the template refuses the chat."""


@dataclass(frozen=True)
class Markup:
    """The strings that a template puts around a reply. Examples are from gpt-oss, unless they name another model."""

    lead: str
    """Between the generation prompt and the content, if there is no reasoning: `<|channel|>final<|message|>`."""
    closing: str
    """Between the content and the end token: Command R's `<|END_RESPONSE|>`."""
    end: str
    """The token that ends the model's turn: `<|return|>`."""
    end_in_history: str
    """The token that replaces `end` once the user has spoken again: `<|end|>`."""
    thought_opens: str
    """Before reasoning: `<|channel|>analysis<|message|>`."""
    thought_closes: str
    """Between reasoning and content: `<|end|><|start|>assistant<|channel|>final<|message|>`."""
    is_in_thought: bool
    """Whether the generation prompt has opened the reasoning, as DeepSeek-R1's does."""
    separators: tuple[str, ...]
    """What precedes the model's turn, after a user's message and after a tool's result."""
    tool_call: str
    """The token that opens a tool call, if there is one: Qwen's `<tool_call>`."""
    tokens: re.Pattern[str]
    """Matches those of the tokenizer's added tokens that the template uses."""

    @classmethod
    def of(cls, render: Render, template: str, added_tokens: Iterable[str], eos: str) -> Self:
        def after_question(*messages: dict[str, Any], prompts: bool = False) -> str:
            return render([_USER, *messages], prompts).partition(QUESTION)[2]

        # 1. Render the generation prompt, and a reply that is plain, has reasoning, is followed up, or calls a tool.
        prompt, plain = after_question(prompts=True), after_question(_ASSISTANT)
        reasoned = after_question(_ASSISTANT | dict.fromkeys(REASONING_KEYS, _THOUGHT))
        continued = after_question(_ASSISTANT, _USER, prompts=True)
        with_tool = (after_question(*messages, prompts=True) for messages in _tool_exchanges())
        before_result, _, after_result = next((text for text in with_tool if _RESULT in text), "").partition(_RESULT)

        # 2. Find the added tokens that the template uses.
        seen = "".join([template, prompt, plain, reasoned, continued, before_result, after_result])
        used = sorted({eos, *(token for token in added_tokens if token.strip() and token in seen)}, key=_longest_first)
        tokens = re.compile("|".join(map(re.escape, used)))

        # 3. Find what surrounds the reasoning, and what precedes the content.
        opens, closes = (
            _rendered_thought(prompt, reasoned, tokens)
            or _thought_dropped_from_history(lambda text: after_question(_ASSISTANT | {"content": text}, _USER), used)
            or (THINK, CLOSED_THOUGHT)
        )
        is_in_thought = prompt.rstrip().endswith(opens.strip())
        before_reply, _, after_reply = plain.partition(REPLY)
        lead = before_reply.removeprefix(prompt) if before_reply.startswith(prompt) else ""
        if is_in_thought and closes.strip() not in lead:
            lead = closes

        # 4. Find what ends the last turn, and what ends an earlier one.
        last, earlier = _leading_tokens(after_reply, tokens), _leading_tokens(continued.partition(REPLY)[2], tokens)
        if after_question() == prompt:  # the template always adds a generation prompt, which is not part of the turn
            last = last[:1]
        closing, end, end_in_history = _turn_end(last, earlier, eos)

        # 5. Find what precedes a turn, and what opens a tool call.
        separators = (_separator(text, opens, tokens) for text in (prompt, after_result))
        in_call = tokens.findall(before_result.partition(_TOOL)[0]) if _TOOL in before_result else []
        tool_call = next((token for token in in_call if token not in plain + reasoned + continued + opens + closes), "")
        return cls(
            lead=lead,
            closing=closing,
            end=end,
            end_in_history=end_in_history,
            thought_opens=opens,
            thought_closes=closes,
            is_in_thought=is_in_thought,
            separators=tuple(filter(str.strip, separators)),
            tool_call=tool_call,
            tokens=tokens,
        )

    @property
    def has_think_tags(self) -> bool:
        return THOUGHT_ENDS in self.thought_closes

    def write(self, reply: str) -> str:
        """The text that the model writes for `reply`, between the generation prompt and the end token."""
        if self.has_think_tags and outside_thoughts(reply) != reply:
            text = reply.removeprefix(THINK) if self.is_in_thought else reply
        elif reply.startswith(THINK):
            text = reply.removeprefix(THINK).replace(THOUGHT_ENDS, self.thought_closes, 1)
            text = text if self.is_in_thought else self.thought_opens + text
        else:
            text = self.lead + reply
        return text + self.closing

    def read(self, written: str, is_in_thought: bool) -> str:
        """The inverse of `write`, also for an unfinished turn. Reasoning that the model has not closed stays open."""
        text = written.removesuffix(self.closing)
        if self.has_think_tags:
            return THINK + text if is_in_thought else text.removeprefix(self._plain_lead)
        if is_in_thought:
            text = self.thought_opens + text
        reasoning, content = self._split(text)
        # Any other channel after the content is no part of it.
        content, opening, unfinished = content.partition(self._first_token(self.thought_opens))
        reply = (as_thought(self._without_markup(reasoning)) if reasoning else "") + content
        if opening:
            reply += as_thought(self._without_markup(opening + unfinished)).removesuffix(THOUGHT_ENDS)
        return reply

    def last_turn_start(self, completion: str) -> int:
        """Where the model's last turn begins, in a completion that may hold tool results and further questions."""
        places = (completion.rfind(each) + len(each) for each in self.separators if each in completion)
        return max(places, default=0)

    def restored(self, text: str) -> str:
        """Put the reasoning's markup back into text that was decoded without special tokens.

        Such decoding leaves only the markup's plain words, such as gpt-oss's "analysis" and "assistantfinal".
        """
        opens, closes = (self.tokens.sub("", each).strip() for each in (self.thought_opens, self.thought_closes))
        if self.has_think_tags or not (opens and closes and text.lstrip().startswith(opens)):
            return text
        return text.replace(closes, self.thought_closes).replace(opens, self.thought_opens, 1)

    @property
    def _plain_lead(self) -> str:
        """The part of `lead` that `read` strips. An empty <think> block is left as the model wrote it."""
        return "" if THOUGHT_ENDS in self.lead else self.lead

    def _split(self, text: str) -> tuple[str, str]:
        """Split a turn into its reasoning, still with markup, and its final content."""
        if self.lead.strip() and self.thought_closes.endswith(self.lead):
            # The content has a channel of its own, whose header may also name a format before its last token.
            *_, last = self.tokens.findall(self.lead) or [self.lead]
            name, _, rest = self.lead.rpartition(last)
            marker = re.escape(name) + (".{0,40}?" if name else "") + re.escape(last + rest)
        else:
            marker = re.escape(self.thought_closes.strip())
        found = list(re.finditer(marker, text))
        return (text[: found[-1].start()], text[found[-1].end() :]) if found else ("", text)

    def _first_token(self, markup: str) -> str:
        return (self.tokens.findall(markup) or [markup])[0]

    def _without_markup(self, reasoning: str) -> str:
        reasoning = reasoning.removeprefix(self.thought_opens)
        return reasoning.removesuffix(self.thought_closes.removesuffix(self.lead or self.thought_closes.strip()))


def _tool_exchanges() -> Iterator[list[dict[str, Any]]]:
    """A tool call and its result, in the form of transformers and then of OpenAI. A template takes one or the other."""
    forms: list[tuple[str | None, object]] = [("", {}), (None, "{}")]
    for content, arguments in forms:
        call = {"id": "call12345", "type": "function", "function": {"name": _TOOL, "arguments": arguments}}
        yield [
            {"role": "assistant", "content": content, "tool_calls": [call]},
            {"role": "tool", "name": _TOOL, "tool_call_id": call["id"], "content": _RESULT},
        ]


def _longest_first(token: str) -> tuple[int, str]:
    return -len(token), token


def _rendered_thought(prompt: str, reasoned: str, tokens: re.Pattern[str]) -> tuple[str, str] | None:
    """What the template writes before and after a message's reasoning, if it writes that."""
    before, _, after = reasoned.partition(_THOUGHT)
    closes = after.partition(REPLY)[0]
    if REPLY not in after or not closes.strip():
        return None
    if THOUGHT_ENDS in closes:
        return THINK, closes
    if before.startswith(prompt) and before.removeprefix(prompt).strip():
        return before.removeprefix(prompt), closes
    found = list(tokens.finditer(before))  # the generation prompt has itself opened the reasoning, or closed it
    return (before[found[-1].start() :], closes) if found else None


def _thought_dropped_from_history(in_history: Callable[[str], str], tokens: Sequence[str]) -> tuple[str, str] | None:
    """The two tokens between which the template drops an earlier reply's text, as Gemma 4's does with reasoning.

    They are found by rendering a reply in which each token is followed by a number, and seeing which numbers vanish.
    """
    twice = [*tokens, *tokens]  # so that any token follows any other
    rendered = in_history(REPLY + "".join(f"{token}({number})" for number, token in enumerate(twice)))
    is_kept = [f"({number})" in rendered for number in range(len(twice))]
    if REPLY not in rendered or all(is_kept):
        return None
    opening = is_kept.index(False)
    if True not in is_kept[opening:] or twice[opening] == THINK:
        return None
    return twice[opening], twice[is_kept.index(True, opening)]


def _leading_tokens(text: str, tokens: re.Pattern[str]) -> list[str]:
    """The tokens with which `text` begins, each with the white space before it."""
    found, token = [], re.compile(rf"\s*(?:{tokens.pattern})")
    while match := token.match(text):
        found.append(match[0])
        text = text[match.end() :]
    return found


def _turn_end(last: list[str], earlier: list[str], eos: str) -> tuple[str, str, str]:
    """`closing`, `end` and `end_in_history`, from the tokens that follow the last reply and an earlier one.

    The tokens with which both lists begin belong to the turn. The rest of `last` ends the whole text, and the rest of
    `earlier` opens the user's next message.
    """
    shared = 0
    while shared < min(len(last), len(earlier)) and last[shared] == earlier[shared]:
        shared += 1
    *before, final = last[: max(shared, 1)] or earlier[:1] or [eos]
    end = final.lstrip()
    return "".join(before) + final.removesuffix(end), end, earlier[0].lstrip() if earlier and not shared else end


def _separator(after_message: str, thought_opens: str, tokens: re.Pattern[str]) -> str:
    """The text from the first added token after a message to the model's turn, without any opening of reasoning."""
    first = tokens.search(after_message)
    text = after_message[first.start() :] if first else after_message
    return text.rstrip().removesuffix(thought_opens.strip()).rstrip()
