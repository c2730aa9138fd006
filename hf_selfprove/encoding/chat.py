"""The encoding of a pretrained LLM: text, in the tokenizer's own chat template."""

import copy
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import cache
from types import FrameType
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from hf_selfprove.encoding.codec import Chat, as_chat, as_text
from hf_selfprove.encoding.markup import CLOSED_THOUGHT, QUESTION, REPLY, Markup
from hf_selfprove.encoding.replies import outside_thoughts
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.annotation import Words

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PLAIN_TEMPLATE = (
    "{% for m in messages if m.role != 'system' %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{{ '\\n' }}"
    "{% endfor %}"
)
"""For a base model: one turn a line."""
# Keys of a saved tokenizer's config. A prover of release 0.2.0 or earlier has the first and lacks the second.
_RECORD, _FOLLOWS_TEMPLATE = "hf_selfprove", "hf_selfprove_follows_template"
_TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError, LookupError, ArithmeticError, RecursionError)
_FIXED_DATE = date(2025, 1, 1)  # for templates that print the date, so that a prompt never changes after training
_NOW = re.compile(r"""strftime_now\(\s*(["'])([^"'\\]{0,99})\1\s*\)""")
_SECONDS = 5  # for rendering one chat


class ChatEncoding:
    """The `Encoding` of a chat model, whose methods are described there.

    Later turns are appended as tokens, since some templates rewrite earlier turns when they render a chat again. With
    `closes_thought`, a reply has to close a <think> block that the template has opened.
    """

    vocabulary: Words | None = None

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", closes_thought: bool = False) -> None:
        if tokenizer.eos_token is None:
            raise SelfProveError("The model's tokenizer has no end token, so a turn could not end. Use another model.")
        self.tokenizer = tokenizer
        self._template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        self._template_with_date = _NOW.sub(lambda call: json.dumps(_FIXED_DATE.strftime(call[2])), self._template)
        # An empty system message displaces the template's default one, which would cost tokens in every row.
        self.preamble: Chat = [{"role": "system", "content": ""}] if takes_system_message(self._template) else []
        # The templates of some vision models drop any content that is not a list of parts.
        self._needs_parts = False  # for the trial on the next line
        self._needs_parts = QUESTION not in self._try_render(as_chat([QUESTION]), True)
        if QUESTION not in self._render(as_chat([QUESTION])):
            raise SelfProveError("The model's chat template leaves out the user's message. Use another model.")

        added = [token.content for token in tokenizer.added_tokens_decoder.values()]
        self.markup = Markup.of(self._try_render, self._template, added, tokenizer.eos_token)
        self._follows_template = _RECORD not in tokenizer.init_kwargs or _FOLLOWS_TEMPLATE in tokenizer.init_kwargs
        if not self._follows_template or (self.markup.is_in_thought and not closes_thought):
            self.markup = self._markup_of_content_only(closes_thought)
        self.is_in_thought = self.markup.is_in_thought
        self.end: int = tokenizer.convert_tokens_to_ids(self.markup.end)
        self.end_in_history: int = tokenizer.convert_tokens_to_ids(self.markup.end_in_history)
        self.ends = frozenset([self.end, tokenizer.eos_token_id])
        if self.markup.end_in_history not in self.markup.thought_closes:  # otherwise it also ends the reasoning
            self.ends |= {self.end_in_history}

    def _markup_of_content_only(self, closes_thought: bool) -> Markup:
        """The markup of a model that was trained on a reply's bare content and one end token, as in release 0.2.0."""
        special = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        end = max(filter(self._after_reply(QUESTION).startswith, special), key=len, default=self.tokenizer.eos_token)
        markup = replace(self.markup, lead="", closing="", end=end, end_in_history=end, is_in_thought=False)
        if not markup.has_think_tags:
            return markup
        if closes_thought and self.markup.is_in_thought:
            markup = replace(markup, lead=CLOSED_THOUGHT, is_in_thought=True)
        return replace(markup, thought_closes=CLOSED_THOUGHT)

    def adopt(self) -> None:
        """Write the template and the end-of-turn token into the tokenizer, so that they are saved with the model."""
        self.tokenizer.chat_template = self.tokenizer.chat_template or PLAIN_TEMPLATE
        if self._follows_template:
            self.tokenizer.init_kwargs[_FOLLOWS_TEMPLATE] = True
        before, chat = self.tokenizer.eos_token, as_chat([QUESTION, REPLY, QUESTION])
        rendered, self.tokenizer.eos_token = self._render(chat), self.markup.end
        if self._render(chat) != rendered:  # the template prints `eos_token` elsewhere, so it must not change
            self.tokenizer.eos_token = before

    def prompt(self, words: Words) -> list[int]:
        return self.encode(self._render(as_chat([" ".join(words)])))

    def challenge(self, words: Words) -> list[int]:
        turn_end = self.markup.closing + self.markup.end_in_history
        return self.encode(self._after_reply(" ".join(words)).removeprefix(turn_end))

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        return [[*self.encode(self.markup.write(as_text(blocks))), self.end]]

    def words(self, text: str) -> Words:
        return [text]

    def reply(self, ids: Sequence[int]) -> str:
        return self.markup.read(self.text(ids), self.is_in_thought)

    def last_reply(self, ids: Sequence[int]) -> str | None:
        start = self.markup.last_turn_start(self.text(ids))
        for place, token in enumerate(ids):
            if token in self.ends and len(text := self.text(ids[:place])) >= start:
                return self._last_turn(text, start)
        return None

    def last_reply_in(self, text: str) -> str:
        text = self.markup.restored(text)
        for end in self.tokenizer.convert_ids_to_tokens(list(self.ends)):
            text = text.removesuffix(end)
        return self._last_turn(text, self.markup.last_turn_start(text))

    def _last_turn(self, text: str, start: int) -> str:
        """The reply that begins at `start`, without any tool call, whose arguments must not be read as the answer."""
        reply = self.markup.read(text[start:], self.is_in_thought and not start)
        content = outside_thoughts(reply)
        if self.markup.tool_call and self.markup.tool_call in content:
            return content.partition(self.markup.tool_call)[0]
        return reply

    def text(self, ids: Sequence[int]) -> str:
        # Special tokens stay in: dropping them would read "1<pad>2" as 12.
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def columns(self, prompt: str, turns: Sequence[str]) -> dict[str, Any]:
        """TRL's conversational form, so that a trainer applies the template once and adds no second BOS."""
        question, *completion = as_chat([prompt, *turns])
        return {"prompt": [*self.preamble, question], "completion": completion}

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def _after_reply(self, text: str) -> str:
        """What the template puts between a reply and the next one, when the user has said `text`."""
        return self._render(as_chat([QUESTION, REPLY, text])).partition(REPLY)[2]

    def _render(self, chat: Chat) -> str:
        try:
            return self._apply_template(chat, True)
        except _TEMPLATE_ERRORS as error:
            raise SelfProveError(f"The model's chat template fails: {first_line(error)}. Use another model.") from None

    def _try_render(self, chat: Sequence[dict[str, Any]], add_generation_prompt: bool) -> str:
        """The rendered chat, or an empty string if the template refuses it, as many do a chat with tools."""
        try:
            return self._apply_template(chat, add_generation_prompt)
        except _TEMPLATE_ERRORS:
            return ""

    def _apply_template(self, chat: Sequence[dict[str, Any]], add_generation_prompt: bool) -> str:
        messages: list[dict[str, Any]] = [*self.preamble, *chat]
        if self._needs_parts:
            messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
        with _template_deadline():
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=self._template_with_date,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
            )


def with_template_options(tokenizer: Any, options: Mapping[str, Any] | None) -> Any:
    """A copy of `tokenizer` whose template sets these `chat_template_kwargs` itself, so that they are saved with it."""
    tokenizer = copy.deepcopy(tokenizer)
    if options and tokenizer.chat_template:
        settings = "".join(f"{{% set {name} = {value!r} %}}" for name, value in options.items())
        tokenizer.chat_template = settings + "{{ '' }}" + tokenizer.get_chat_template()
    return tokenizer


# Jinja's sandbox bounds neither time nor memory, and one operation such as 9**9**9 cannot be interrupted.
_TRIAL_SCRIPT = """
import contextlib, json, re, sys
from jinja2.sandbox import ImmutableSandboxedEnvironment
with contextlib.suppress(ImportError, ValueError):
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
    resource.setrlimit(resource.RLIMIT_CPU, (3, 3))
template, chats = json.load(sys.stdin)
environment = ImmutableSandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
environment.filters["tojson"] = lambda value, **_: json.dumps(value)
environment.globals |= {"add_generation_prompt": True, "strftime_now": str, "bos_token": "", "eos_token": ""}
template = re.sub(r"{%-?\\s*(end)?generation\\s*-?%}", "", template)
for messages in chats:
    try:
        if len(environment.from_string(template).render(messages=messages)) > 1_000_000:
            raise MemoryError
        print("rendered")
    except MemoryError:
        raise
    except Exception:
        print("refused")
"""
_TOO_COSTLY = "The model's chat template takes too much time or memory, and is refused. Use another model."


@cache
def takes_system_message(template: str) -> bool:
    """Whether the template accepts a system message.

    It is rendered in a subprocess with limits on time and memory. Raises `SelfProveError` if it exceeds them.
    """
    if template == PLAIN_TEMPLATE:
        return True
    chat = as_chat([QUESTION, REPLY, QUESTION])
    given = json.dumps([template, [[{"role": "system", "content": ""}, *chat], chat]]).encode()
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-c", _TRIAL_SCRIPT], input=given, capture_output=True, timeout=60
        )
        trial.check_returncode()
    except subprocess.SubprocessError:
        raise SelfProveError(_TOO_COSTLY) from None
    return trial.stdout.split() != [b"refused", b"rendered"]


@contextmanager
def _template_deadline() -> Iterator[None]:
    """Limit the time of rendering, for a template that passed `takes_system_message` and loops on other messages."""
    deadline, previous = time.thread_time() + _SECONDS, sys.gettrace()

    def on_line(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_filename != "<template>":
            return None
        if time.thread_time() > deadline:
            raise SelfProveError(_TOO_COSTLY)
        return on_line

    sys.settrace(on_line)
    try:
        yield
    finally:
        sys.settrace(previous)
