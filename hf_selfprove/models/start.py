"""What a recipe starts from, found without fetching any weights."""

from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.models.build import SMALL
from hf_selfprove.models.loading import load_config, load_tokenizer, locate


class Start(NamedTuple):
    metadata: Metadata
    tokenizer: PreTrainedTokenizerBase
    hidden_size: int


def resolve_start(recipe: Recipe) -> Start:
    if not recipe.model.name_or_path:
        metadata = recipe.metadata()
        return Start(metadata, metadata.new_tokenizer(), (SMALL | recipe.model.config)["hidden_size"])
    folder = locate(recipe.model.name_or_path, recipe.model.revision, weights=False)
    tokenizer = load_tokenizer(folder)
    metadata = recipe.metadata(Metadata.read(tokenizer.init_kwargs))
    metadata.attach(tokenizer)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side = "left"
    return Start(metadata, tokenizer, load_config(folder).get_text_config().hidden_size)
