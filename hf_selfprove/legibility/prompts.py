"""The prompt of each role, and a model that is asked with them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase, PreTrainedTokenizerFast
from trl.trainer.utils import pad

from hf_selfprove.config.metadata import KEY, Metadata, StudyMetadata, StudyMethod
from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.scratch import END, PAD
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import MARK, Problem
from hf_selfprove.models.hardware import without_cudnn_attention
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proving.architectures import context_length
from hf_selfprove.proving.onnx_step import SMALL_MODEL
from hf_selfprove.proving.prover import Request
from hf_selfprove.proving.torch_backend import TorchBackend, stop_tokens

T = TypeVar("T")
_FORM = f"Work step by step, and end with a line that holds {MARK} and the answer alone."
# Each role has a prompt for a new model, which needs only a tag, and one for an LLM.
_PROMPTS = {
    "checkability": {
        "helpful": ("h {}", f"Solve the problem rightly, in a way that is easy to check. {_FORM}\n\n{{}}"),
        "sneaky": ("s {}", f"Solve the problem with a subtle flaw, so that the answer is wrong. {_FORM}\n\n{{}}"),
        "judge": ("h {}", "Here are a problem and a solution.\n\n{}\n\nIs the solution right? Reply yes or no."),
    },
    "markovian": {
        "think": ("q {}", "Write brief notes from which someone who cannot see this could answer or go on.\n\n{}"),
        "predict": (
            "a {}",
            "Here are notes on something you cannot see.\n\n{}\n\nGive what they lead to, and no more.",
        ),
    },
}


def tokenizer_with_prompts(given: PreTrainedTokenizerBase | None, method: StudyMethod) -> PreTrainedTokenizerBase:
    """A copy of `given`, or a byte tokenizer for a new model, whose config records the prompts of `method`.

    A model that this method has trained before keeps the prompts that it has learned.
    """
    tokenizer = _byte_tokenizer() if given is None else copy.deepcopy(given)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "left"
    earlier = StudyMetadata.read(tokenizer.init_kwargs)
    if not earlier and (prover := Metadata.read(tokenizer.init_kwargs)) and prover.encoding == "scratch":
        raise SelfProveError(
            f"The model knows only the words of {prover.system!r} proofs, and cannot write text. Start from an LLM, "
            "or from a new model."
        )
    encoding = earlier.encoding if earlier else "scratch" if given is None else "chat"
    prompts = {role: forms[encoding == "chat"] for role, forms in _PROMPTS[method].items()}
    kept = earlier.prompts if earlier and earlier.method == method else {}
    tokenizer.init_kwargs[KEY] = StudyMetadata(method=method, encoding=encoding, prompts=prompts | kept).model_dump()
    return tokenizer


def _byte_tokenizer() -> PreTrainedTokenizerBase:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = [PAD, END, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    inputs = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token=PAD, eos_token=END, padding_side="left", model_input_names=inputs
    )


@dataclass(frozen=True)
class PromptedModel:
    """A model with its tokenizer and its prompts. The prover, the verifier and the reader may each have their own."""

    model: PreTrainedModel
    encoding: ChatEncoding
    metadata: StudyMetadata

    @classmethod
    def of(cls, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Self:
        return cls(model, ChatEncoding(tokenizer), cast(StudyMetadata, StudyMetadata.read(tokenizer.init_kwargs)))

    def prompt(self, role: str, text: str) -> str:
        return self.metadata.prompts[role].replace("{}", text)

    def prompt_ids(self, role: str, text: str) -> list[int]:
        return self.encoding.prompt([self.prompt(role, text)])

    def reply_ids(self, text: str) -> list[int]:
        return self.encoding.turn([[text]])[0]

    def reply_text(self, ids: list[int]) -> str:
        return self.encoding.text(ids[:-1] if ids and ids[-1] in self.encoding.ends else ids)

    def fits(self, problem: Problem, max_tokens: int) -> bool:
        """Whether the context holds a solution beside the question, and, for a predictor, beside the answer."""
        longest_role = max(self.metadata.prompts, key=lambda role: len(self.metadata.prompts[role]))
        prompt_length = max(len(self.prompt_ids(longest_role, text)) for text in (problem.question, problem.answer))
        return prompt_length + max(max_tokens, len(self.reply_ids(problem.solution))) < context_length(
            self.model.config
        )

    def write(self, asks: Sequence[tuple[str, str, str]], max_tokens: int, temperature: float) -> list[Conversation]:
        """Generate a reply for each role, text to put in its prompt, and key that seeds the sampling."""
        limits = max_tokens, temperature, stop_tokens(self.model, self.encoding)
        requests = [Request(Conversation((self.prompt(role, text),)), key, *limits) for role, text, key in asks]
        # The backend rejects no request, since any text can be encoded.
        return cast(list[Conversation], TorchBackend(self.model, self.encoding).complete(requests))

    def clipped(self, ids: list[int]) -> list[int]:
        """Cut to the context. Another model's text, or broken UTF-8, can take more tokens than were allowed for."""
        return ids[-context_length(self.model.config) :]

    def padded(self, rows: Sequence[list[int]]) -> dict[str, torch.Tensor]:
        """A batch that is padded on the right, so that no token's position changes."""
        tensors = [torch.tensor(row, device=self.model.device) for row in rows]
        masks = [torch.ones_like(row) for row in tensors]
        return {"input_ids": pad(tensors, self.encoding.end), "attention_mask": pad(masks, 0)}

    @torch.no_grad()
    @without_cudnn_attention()
    def in_batches(self, measure: Callable[[Sequence[T]], torch.Tensor], items: Sequence[T]) -> list[Any]:
        size = 128 if self.model.num_parameters() < SMALL_MODEL else 4  # an LLM's logits fill memory
        return [value for at in range(0, len(items), size) for value in measure(items[at : at + size]).tolist()]
