"""Transcript learning: cross-entropy on the prover's tokens of honest transcripts."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.brought import brought_transcripts
from hf_selfprove.data.datasets import indexed_rows, lazy_dataset
from hf_selfprove.data.inputs import recipe_inputs
from hf_selfprove.data.rows import Rows
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.training.base import ProverTrainer, Setup
from hf_selfprove.training.mistakes import Mistakes, RowsWithMistakes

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
        args, data, metadata = setup.args, setup.recipe.data, setup.metadata
        if data.crop and not (setup.codec.annotation.can_be_cropped and metadata.encoding == "scratch"):
            raise SelfProveError(
                f"Transcripts in the annotation {metadata.annotation!r} and the {metadata.encoding} encoding cannot "
                "be learned from crops. Set data.crop to null."
            )
        length = args.max_steps * args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
        room = min(setup.positions, args.max_length or setup.positions)
        rows: Rows
        if data.name_or_path:
            rows = brought_transcripts(data, setup.codec, args.seed, room)
            length = length if length > 0 else len(rows.rows)
        else:
            source = recipe_inputs(metadata, data, "train", args.seed)
            rows = indexed_rows(metadata, setup.tokenizer, "transcripts", source, data.crop)
            rows[0]  # a system that cannot give transcripts is refused before any weights are loaded
            length = data.samples or length
        if args.max_length:
            # Rows are never cut, so a longer one that comes later is still trained on whole.
            longest = max(len(rows[index]["input_ids"]) for index in range(min(length, _INSPECTED)))
            if longest > args.max_length:
                raise SelfProveError(
                    f"trainer.max_length is {args.max_length}, which would cut the proof off a row of {longest} "
                    "tokens. Raise it, or set it to null."
                )
        if data.mistakes:
            if args.dataloader_num_workers:
                raise SelfProveError("data.mistakes runs a model, so set trainer.dataloader_num_workers to 0.")
            rows = RowsWithMistakes(rows, Mistakes(setup.recipe, setup.codec, args.device, room), length, args.seed)
        return lazy_dataset(rows, length)

    def _prepare_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        longest = int(inputs["position_ids"].max()) + 1 if self.padding_free else inputs["input_ids"].shape[1]
        if longest > self.setup.positions:
            raise SelfProveError(
                f"A transcript has {longest:,} tokens, and the model's context holds {self.setup.positions:,}. Lower "
                "data.bound, or use a longer context: for a new model, model.config.max_position_embeddings."
            )
        return dict(super()._prepare_inputs(inputs))
