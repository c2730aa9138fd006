"""The encoding of a model trained from scratch: each word is one token."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Reject

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PAD, END, UNKNOWN = "<pad>", "<eos>", "<unk>"


def build_tokenizer(vocabulary: Words) -> "PreTrainedTokenizerBase":
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    ids = {word: index for index, word in enumerate(dict.fromkeys([PAD, END, UNKNOWN, *vocabulary]))}
    backend = Tokenizer(models.WordLevel(ids, unk_token=UNKNOWN))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=PAD,
        eos_token=END,
        unk_token=UNKNOWN,
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )


class ScratchEncoding:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", vocabulary: Words) -> None:
        self._ids: dict[str, int] = tokenizer.get_vocab()
        if missing := [word for word in [END, *vocabulary] if word not in self._ids]:
            raise SelfProveError(
                f"The model's tokenizer has no token for {missing[0]!r}, so it cannot use the scratch encoding of "
                "this annotation. For a pretrained LLM, set `encoding=` to chat."
            )
        self._words = {index: word for word, index in self._ids.items()}
        self.tokenizer, self.end, self.ends = tokenizer, self._ids[END], frozenset([self._ids[END]])
        self.end_in_history = self.end
        self.vocabulary: Words | None = sorted(set(vocabulary))

    def prompt(self, words: Words) -> list[int]:
        try:
            return [self._ids[word] for word in words]
        except KeyError as word:
            raise Reject(f"a word is not in the format's vocabulary: {str(word)[:40]}") from None

    def text(self, ids: Sequence[int]) -> str:
        return " ".join([self._words.get(index, UNKNOWN) for index in ids])

    challenge, reply = prompt, text

    def last_reply(self, ids: Sequence[int]) -> str | None:
        return self.text(ids[: ids.index(self.end)]) if self.end in ids else None

    def last_reply_in(self, text: str) -> str:
        return text

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        return [*map(self.prompt, blocks[:-1]), self.prompt([*blocks[-1], END])]

    def words(self, text: str) -> Words:
        return text.split()

    def columns(self, prompt: str, turns: Sequence[str]) -> dict[str, str]:
        return {"prompt": prompt + "\n", "completion": "\n".join(turns)}
