"""A clean copy of a model, an adapter or a dataset: only the files that loading needs, and a card."""

import logging
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.metadata import Metadata, StudyMetadata
from hf_selfprove.config.recipe import HubSection
from hf_selfprove.config.saved import DatasetFile, EvaluationFile, TrainingFile
from hf_selfprove.config.study import StudyFile
from hf_selfprove.config.verifiers import described_system
from hf_selfprove.data.saving import TOKENIZER, split_file
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import NOTICES, is_hub_id, locate_model
from hf_selfprove.models.loading import base_of, is_adapter, load_tokenizer, vet
from hf_selfprove.models.quantization import Quantization
from hf_selfprove.models.vetting import weight_files
from hf_selfprove.publishing.cards import Listing, write_card
from hf_selfprove.publishing.merging import save_merged
from hf_selfprove.settings import read_settings
from hf_selfprove.systems import Source
from hf_selfprove.writing import whole_folder, write_json

logger = logging.getLogger(__name__)

_CONFIGS = ("config.json", "generation_config.json", "adapter_config.json", "tokenizer_config.json")
# The keys in which transformers notes the local path of a model.
_PATH_KEYS = ("_name_or_path", "name_or_path", "is_local", "local_files_only")


def export(
    name: str,
    target: Path,
    listing: Listing,
    merge: bool = False,
    revision: str | None = None,
    system: Source | None = None,
) -> None:
    """Copy `name`, which is any model or the folder of a dataset. `target` appears whole or not at all."""
    with whole_folder(target) as draft:
        source = locate_model(name, revision)
        if merge and not is_adapter(source):
            raise SelfProveError(f"{name} is not an adapter, so there is nothing to merge. Leave out `merge=`.")
        if DatasetFile.is_in(source):
            _copy_dataset(source, draft)
        else:
            _copy_model(source, draft, merge, system)
        for path in source.iterdir():
            if path.name in NOTICES and path.is_file():
                shutil.copyfile(path, draft / path.name)
        for config in _CONFIGS:
            for path in draft.rglob(config):
                _drop_paths(path)
        write_card(draft, listing, previous=source, system=system)


def check_merge(hub: HubSection, adapter_base: str | None) -> None:
    """Refuse, before a long training, a `hub.merge` that would fail the push at its end."""
    if hub.merge and not adapter_base:
        raise SelfProveError("This recipe trains no adapter, so there is nothing to merge. Leave out hub.merge.")
    if adapter_base and not hub.merge:
        _require_public_base(adapter_base)


def _require_public_base(base: str) -> None:
    if not is_hub_id(base):
        raise SelfProveError(
            f"The adapter's base is the local model {base}, which nobody else could load. Merge the two, with "
            "`merge=` or the recipe's hub.merge."
        )


def _copy_model(source: Path, draft: Path, merge: bool, named: Source | None) -> None:
    tokenizer = load_tokenizer(source)
    if not StudyMetadata.read(tokenizer.init_kwargs):
        metadata = Metadata.of(tokenizer)
        if (system := described_system(metadata, named)) is not None:
            codec_of(metadata, system, tokenizer)  # refuses a tokenizer that does not fit its record
        elif not metadata.is_for_reward_function:
            logger.warning(
                "The system %r is not installed, so the card lacks its guarantee and its soundness error. To have "
                "them, name its file with --system.",
                metadata.system,
            )
    vet(source)
    tokenizer.save_pretrained(draft)
    if merge:
        save_merged(source, draft)
    elif is_adapter(source):
        _require_public_base(base_of(source)[0])
        _copy_weights(
            source, draft, "adapter_model", "adapter_config.json", "generation_config.json", Quantization.file
        )
    else:
        _copy_weights(source, draft, "model", "config.json", "generation_config.json")
    for kind in TrainingFile, EvaluationFile, StudyFile:
        if record := kind.read(source):
            record.write(draft)


def _copy_weights(source: Path, draft: Path, stem: str, *configs: str) -> None:
    weights = [path.name for path in weight_files(source, stem)]
    index = [] if weights == [f"{stem}.safetensors"] else [f"{stem}.safetensors.index.json"]
    for name in [*weights, *index, *configs]:
        if (source / name).is_file():
            shutil.copyfile(source / name, draft / name)


def _copy_dataset(source: Path, draft: Path) -> None:
    record = DatasetFile.read(source)
    assert record
    (draft / "data").mkdir()
    for split in record.rows:
        path = source / split_file(split)
        try:
            whole = pq.read_metadata(path).num_rows == record.rows.get(split)
        except (OSError, pa.ArrowException):
            whole = False
        if not whole:
            raise SelfProveError(f"{path} is missing, damaged or changed. Make it again with `selfprove data`.")
        shutil.copyfile(path, draft / split_file(split))
    load_tokenizer(source / TOKENIZER).save_pretrained(draft / TOKENIZER)
    record.write(draft)


def _drop_paths(config: Path) -> None:
    settings = read_settings(config)
    kept = {
        key: value
        for key, value in settings.items()
        if key not in _PATH_KEYS and not (key.endswith(("_file", "_dir")) and isinstance(value, str))
    }
    if kept != settings:
        write_json(config, kept)
