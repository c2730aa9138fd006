"""The encoding of a model trained from nothing: one token a word."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from zlib import crc32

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
                "this annotation. For a pretrained LLM, set format.encoding to chat."
            )
        self._words = {index: word for word, index in self._ids.items()}
        self.end, self._vocabulary = self._ids[END], sorted(set(vocabulary))

    def prompt(self, words: Words) -> list[int]:
        try:
            return [self._ids[word] for word in words]
        except KeyError as word:
            raise Reject(f"a word is not in the format's vocabulary: {str(word)[:40]}") from None

    challenge = prompt

    def again(self, critique: str, words: Words) -> list[int]:
        """The model knows no English, so a critique is two words that its hash picks. Training gives them meaning."""
        code, size = crc32(critique.encode(errors="replace")), len(self._vocabulary)
        return self.prompt([self._vocabulary[code % size], self._vocabulary[code // size % size], *words])

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        return [*map(self.prompt, blocks[:-1]), self.prompt([*blocks[-1], END])]

    def text(self, ids: Sequence[int]) -> str:
        return " ".join([self._words.get(index, UNKNOWN) for index in ids])

    def most_tokens(self, word: str) -> int:
        return 1
