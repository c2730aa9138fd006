"""The verifier's verdict as a reward function for TRL."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hf_selfprove.config.recipe import metadata_for
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def verifier_reward(system: str, *, tokenizer: "PreTrainedTokenizerBase | None" = None) -> Callable[..., list[float]]:
    """A reward of 1 where the verifier accepts a completion, and otherwise 0.

    It needs the `input` column of `make_dataset(kind="prompts")`. The prover's `tokenizer` supplies the format;
    without one it is the system's default, which is that of its built-in model.
    """
    metadata = metadata_for(system, tokenizer)
    codec = metadata.codec(metadata.new_tokenizer() if tokenizer is None else tokenizer)
    require_one_message(codec, "verifier_reward")

    def verifier(completion_ids: Sequence[Sequence[int]], **columns: Any) -> list[float]:
        if "input" not in columns:
            raise SelfProveError('The reward needs an `input` column. Use make_dataset(..., kind="prompts").')
        return [float(d.accepted) for d in judge_completions(codec, columns["input"], completion_ids)]

    return verifier


def require_one_message(codec: Codec, what: str) -> None:
    if codec.system.rounds > 1:
        raise SelfProveError(
            f"{what} sees finished completions only, so it cannot put the challenges of {codec.system.name!r} to "
            "the model. Train with `selfprove train` and its own rollouts."
        )


def judge_completions(codec: Codec, inputs: Sequence[object], completions: Sequence[Sequence[int]]) -> list[Dialogue]:
    """Verdicts from token ids. TRL's decoded text drops special tokens, and would read "1<pad>2" as 12."""

    class Completions:
        def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
            return [codec.read(dialogue, ids) for dialogue, ids in zip(dialogues, completions, strict=True)]

    return driver.run(codec.system, Completions(), [codec.system.input_type.parse(x) for x in inputs])
