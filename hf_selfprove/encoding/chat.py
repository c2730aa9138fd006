"""The encoding of a pretrained LLM: text, in the tokenizer's own chat template."""

import copy
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cache
from types import FrameType
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from hf_selfprove.encoding.codec import THINK, THOUGHT_ENDS, Chat, as_chat, as_text
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.annotation import Words

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PLAIN_TEMPLATE = (
    "{% for m in messages if m.role != 'system' %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{{ '\\n' }}"
    "{% endfor %}"
)
"""For a base model: one turn a line."""
_EXCHANGE = ("A question.", "A reply.")
_DAY = date(2025, 1, 1)  # for templates that print the date, so that a prompt is the same in training and after it
_NOW = re.compile(r"""strftime_now\(\s*(["'])([^"'\\]{0,99})\1\s*\)""")
_SECONDS = 5


class ChatEncoding:
    """Later turns are appended as tokens, since some templates rewrite earlier turns when they render a chat again.

    With `closes_thought`, a reply has to close a <think> block that the template has opened.
    """

    vocabulary: Words | None = None

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", closes_thought: bool = False) -> None:
        if tokenizer.eos_token is None:
            raise SelfProveError("The model's tokenizer has no end token, so a turn could not end. Use another model.")
        self.tokenizer = tokenizer
        self._template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        self._dated = _NOW.sub(lambda call: json.dumps(_DAY.strftime(call[2])), self._template)
        # An empty system message displaces the template's default one, which would cost tokens in every row.
        self.preamble: Chat = [{"role": "system", "content": ""}] * takes_system_message(self._template)
        opening = self._render(_EXCHANGE[:1])
        self.is_in_thought = closes_thought and opening.rstrip().endswith(THINK)
        # Some templates, such as Gemma's, end a turn with a special token of their own.
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        closing = self._after_reply(_EXCHANGE[0])
        self._end = max(filter(closing.startswith, special), key=len, default=tokenizer.eos_token)
        self.end: int = tokenizer.convert_tokens_to_ids(self._end)
        self.ends = frozenset([self.end, tokenizer.eos_token_id])

    def adopt(self) -> None:
        """Give the tokenizer this template, and as its end token the one that ends a turn."""
        self.tokenizer.chat_template = self.tokenizer.chat_template or PLAIN_TEMPLATE
        before, chat = self.tokenizer.eos_token, [*_EXCHANGE, _EXCHANGE[0]]
        rendered, self.tokenizer.eos_token = self._render(chat), self._end
        if self._render(chat) != rendered:  # the template prints it somewhere else
            self.tokenizer.eos_token = before

    def prompt(self, words: Words) -> list[int]:
        return self.encode(self._render([" ".join(words)]))

    def challenge(self, words: Words) -> list[int]:
        return self.encode(self._after_reply(" ".join(words)).removeprefix(self._end))

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        text = as_text(blocks)
        if self.is_in_thought and (THINK in text or THOUGHT_ENDS in text):
            text = text.removeprefix(THINK)
        elif self.is_in_thought:
            text = f"\n{THOUGHT_ENDS}\n\n{text}"
        return [[*self.encode(text), self.end]]

    def words(self, text: str) -> Words:
        return [text]

    def reply(self, ids: Sequence[int]) -> str:
        return THINK * self.is_in_thought + self.text(ids)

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
        return self._render([*_EXCHANGE, text]).partition(_EXCHANGE[1])[2]

    def _render(self, texts: Sequence[str]) -> str:
        options = {"chat_template": self._dated, "add_generation_prompt": True}
        try:
            with _template_deadline():
                return self.tokenizer.apply_chat_template([*self.preamble, *as_chat(texts)], tokenize=False, **options)
        except (TemplateError, TypeError, ArithmeticError, RecursionError) as error:
            raise SelfProveError(f"The model's chat template fails: {first_line(error)}. Use another model.") from None


def with_template_options(tokenizer: Any, options: Mapping[str, Any] | None) -> Any:
    """A copy whose template sets `chat_template_kwargs` itself, so that they are saved with it."""
    tokenizer = copy.deepcopy(tokenizer)
    if options and tokenizer.chat_template:
        settings = "".join(f"{{% set {name} = {value!r} %}}" for name, value in options.items())
        tokenizer.chat_template = settings + "{{ '' }}" + tokenizer.get_chat_template()
    return tokenizer


# Jinja's sandbox bounds neither time nor memory, and one operation such as 9**9**9 cannot be interrupted.
_TRIAL = """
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
_ENDLESS = "The model's chat template takes too much time or memory, and is refused. Use another model."


@cache
def takes_system_message(template: str) -> bool:
    """Tries the template in a process of its own, and refuses one that exceeds the limits there."""
    if template == PLAIN_TEMPLATE:
        return True
    chat = as_chat([*_EXCHANGE, _EXCHANGE[0]])
    given = json.dumps([template, [[{"role": "system", "content": ""}, *chat], chat]]).encode()
    try:
        trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL], input=given, capture_output=True, timeout=60)
        trial.check_returncode()
    except subprocess.SubprocessError:
        raise SelfProveError(_ENDLESS) from None
    return trial.stdout.split() != [b"refused", b"rendered"]


@contextmanager
def _template_deadline() -> Iterator[None]:
    """For a template that loops only on some messages."""
    deadline, previous = time.thread_time() + _SECONDS, sys.gettrace()

    def on_line(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_filename != "<template>":
            return None
        if time.thread_time() > deadline:
            raise SelfProveError(_ENDLESS)
        return on_line

    sys.settrace(on_line)
    try:
        yield
    finally:
        sys.settrace(previous)
