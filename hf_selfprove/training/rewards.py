"""The verifier as TRL takes it: a reward function, and for many rounds a rollout function."""

import json
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from hf_selfprove.config.recipe import metadata_for
from hf_selfprove.data.claims import parse_input
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.systems import Source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase
    from trl import GRPOTrainer

_VERDICT = "selfprove_verdict"


def verifier_reward(
    system: Source, *, tokenizer: "PreTrainedTokenizerBase | None" = None
) -> Callable[..., list[float]]:
    """A reward of 1 where the verifier accepts a completion, and otherwise 0.

    It needs the `input` column of `make_dataset(kind="prompts")`, and for many rounds `verifier_rollout`. The
    prover's `tokenizer` supplies the format; without one it is the system's default.
    """
    codec = _codec(system, tokenizer)

    def verifier(completion_ids: Sequence[Sequence[int]], **columns: Any) -> list[float]:
        if codec.system.rounds > 1:
            if _VERDICT not in columns:
                raise SelfProveError(
                    f"A reward sees finished completions only, so it cannot put the challenges of {system!r} to the "
                    f"model. Give the trainer rollout_func=verifier_rollout({system!r}) as well."
                )
            return list(map(float, columns[_VERDICT]))
        if "input" not in columns:
            raise SelfProveError('The reward needs an `input` column. Use make_dataset(..., kind="prompts").')
        return [float(d.accepted) for d in judge_completions(codec, columns["input"], completion_ids)]

    return verifier


def verifier_rollout(
    system: Source, *, tokenizer: "PreTrainedTokenizerBase | None" = None
) -> "Callable[[list[str], GRPOTrainer], dict[str, Any]] | None":
    """The `rollout_func` of a `GRPOTrainer`: it holds each dialogue with the verifier, whose tokens get no loss.

    It needs the prompts of `make_dataset(kind="prompts")`, and hands its verdicts to `verifier_reward`. For a
    system of one message it is None, which leaves the generation to TRL.
    """
    from trl.models import unwrap_model_for_generation

    from hf_selfprove.proving.prover import ModelProver
    from hf_selfprove.training.policy import check_sampling

    codec, calls = _codec(system, tokenizer), count()

    def roll_out(prompts: list[str], trainer: "GRPOTrainer") -> dict[str, Any]:
        check_sampling(trainer.args)
        try:
            inputs = [parse_input(codec.system, json.loads(prompt)) for prompt in prompts]
        except (ValueError, TypeError, Reject):
            raise SelfProveError(
                f'A prompt is not an input of {system!r} in JSON. Use make_dataset(..., kind="prompts").'
            ) from None
        name = f"{trainer.args.seed}/{trainer.accelerator.process_index}/{trainer.state.global_step}/{next(calls)}"
        was_training = trainer.model.training
        with unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as model:
            prover = ModelProver(model.eval(), codec, trainer.temperature, max_tokens=trainer.max_completion_length)
            keys = [f"rollout/{name}/{index}" for index in range(len(inputs))]
            dialogues = driver.run(codec.system, prover, inputs, keys, seeded_coins=True)
        trainer.model.train(was_training)
        return rollout_tokens(dialogues) | {_VERDICT: [dialogue.accepted for dialogue in dialogues]}

    return roll_out if codec.system.rounds > 1 else None


def _codec(system: Source, tokenizer: "PreTrainedTokenizerBase | None") -> Codec:
    metadata = metadata_for(system, tokenizer)
    codec = metadata.codec(metadata.new_tokenizer() if tokenizer is None else tokenizer)
    codec.system.total_soundness_error(attempts=1)  # or a lie would be rewarded
    return codec


def rollout_tokens(dialogues: Sequence[Dialogue]) -> dict[str, Any]:
    """TRL takes one sequence a rollout: the repetition that decided the verdict."""
    contexts = [dialogue.deciding.memory for dialogue in dialogues]
    return {
        "prompt_ids": [context.prompt for context in contexts],
        "completion_ids": [context.completion for context in contexts],
        "env_mask": [context.by_prover for context in contexts],
        "logprobs": None,
    }


def judge_completions(codec: Codec, inputs: Sequence[object], completions: Sequence[Sequence[int]]) -> list[Dialogue]:
    """Verdicts from token ids. TRL's decoded text drops special tokens, and would read "1<pad>2" as 12."""

    class Completions:
        def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
            return [codec.read(dialogue, ids) for dialogue, ids in zip(dialogues, completions, strict=True)]

    return driver.run(codec.system, Completions(), [codec.system.input_type.parse(x) for x in inputs])
