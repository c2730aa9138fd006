"""Transcript learning: cross-entropy on the prover's tokens of honest transcripts."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.datasets import indexed_rows, lazy_dataset
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.training.base import ProverTrainer, Setup

_INSPECTED = 2048


class TranscriptTrainer(ProverTrainer, SFTTrainer):
    config_type = SFTConfig

    @classmethod
    def defaults(cls, recipe: Recipe, codec: Codec) -> dict[str, Any]:
        return {
            "dataset_kwargs": {"skip_prepare_dataset": True},
            "max_length": None,
            "learning_rate": 1e-3,
            "train_sampling_strategy": "sequential",  # the rows are random draws already
        }

    @classmethod
    def dataset(cls, setup: Setup) -> Dataset:
        args, data = setup.args, setup.recipe.data
        rows = indexed_rows(setup.metadata, setup.tokenizer, "transcripts", "train", args.seed, data.crop)
        batch = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
        length = data.samples or args.max_steps * batch
        if args.max_length:
            # Rows are never cut, so a longer one that comes later is still trained on whole.
            longest = max(len(rows[index]["input_ids"]) for index in range(min(length, _INSPECTED)))
            if longest > args.max_length:
                raise SelfProveError(
                    f"trainer.max_length is {args.max_length}, which would cut the proof off a row of {longest} "
                    "tokens. Raise it, or set it to null."
                )
        return lazy_dataset(rows, length)
