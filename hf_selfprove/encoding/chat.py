"""The encoding of a pretrained LLM: words as text, in the model's own chat template."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from hf_selfprove.encoding.codec import as_text, criticised
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Words

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_USER, _REPLY, _CHALLENGE = "@@user@@", "@@reply@@", "@@challenge@@"


class ChatEncoding:
    """The template is rendered once, around placeholders.

    Later rounds then only append tokens: some templates rewrite earlier turns when rendered again.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        if tokenizer.eos_token is None:
            raise SelfProveError("The model's tokenizer has no end token, so a turn could not end. Use another model.")
        self._tokenizer = tokenizer
        self._opening = self._render(_USER)
        between = self._render(_USER, _REPLY, _CHALLENGE).partition(_REPLY)[2]
        # Some templates, such as Gemma's, end a turn with a special token of their own.
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        end = max((token for token in special if between.startswith(token)), key=len, default=tokenizer.eos_token)
        self.end: int = tokenizer.convert_tokens_to_ids(end)
        self._between = between.removeprefix(end)

    def prompt(self, words: Words) -> list[int]:
        return self._encode(self._opening.replace(_USER, " ".join(words)))

    def challenge(self, words: Words) -> list[int]:
        return self._encode(self._between.replace(_CHALLENGE, " ".join(words)))

    def again(self, critique: str, words: Words) -> list[int]:
        return self.challenge([criticised(critique, words)])

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        return [[*self._encode(as_text(blocks)), self.end]]

    def text(self, ids: Sequence[int]) -> str:
        # Special tokens stay in: dropping them would read "1<pad>2" as 12.
        return self._tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def most_tokens(self, word: str) -> int:
        return len(word.encode()) + 1

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _render(self, *turns: str) -> str:
        if not self._tokenizer.chat_template:
            return "\n".join(turns) + "\n"
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
        options = {"tokenize": False, "add_generation_prompt": True}
        try:
            # An empty system message displaces the template's default one, which would cost tokens in every row.
            return self._tokenizer.apply_chat_template([{"role": "system", "content": ""}, *messages], **options)
        except TemplateError:  # this template has no system role
            return self._tokenizer.apply_chat_template(messages, **options)
