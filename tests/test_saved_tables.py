"""A large dataset of `selfprove data` is served in batches, and gives what checking each row would."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import edit_json

from hf_selfprove import TranscriptConfig, TranscriptTrainer
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.saving import split_file
from hf_selfprove.data.tables import TokenTable
from hf_selfprove.training.sampling import write_dataset

ROWS = 700


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "rows"
    write_dataset(load_recipe("gcd/tl"), folder, ROWS, 0, 1, None, 1)
    return folder


def trainer_on(dataset, output, **settings):
    args = TranscriptConfig(output, max_steps=5, per_device_train_batch_size=300, eval_strategy="no", **settings)
    return TranscriptTrainer(args=args, train_dataset=dataset)


def rows_of(trainer):
    return trainer.train_dataset.rows.rows


@pytest.mark.parametrize("settings", [{}, {"samples": 650, "pad_to_multiple_of": 16}])
def test_batches_across_epochs_are_those_of_rows_that_were_checked_one_by_one(saved, tmp_path, settings):
    unsealed = shutil.copytree(saved, tmp_path / "rows")
    edit_json(unsealed / "selfprove.json", lambda record: record.pop("train_sha256"))  # as 0.2.0 wrote it
    fast, slow = (trainer_on(dataset, tmp_path / "run", **settings) for dataset in (saved, unsealed))
    assert isinstance(rows_of(fast), TokenTable) and isinstance(rows_of(slow), list)
    assert fast.train_dataset[ROWS + 3] == slow.train_dataset[ROWS + 3]
    batches = list(zip(fast.get_train_dataloader(), slow.get_train_dataloader(), strict=True))
    assert len(batches) == 5
    for ours, theirs in batches:
        torch.testing.assert_close(dict(ours), dict(theirs))


def test_a_wrong_row_at_the_end_of_a_changed_file_is_left_out(saved, tmp_path):
    file = shutil.copytree(saved, tmp_path / "rows") / split_file("train")
    table = pq.read_table(file)
    *rows, last = table.to_pylist()
    pq.write_table(pa.Table.from_pylist([*rows, last | {"answer": last["answer"] + 1}], table.schema), file)
    assert len(rows_of(trainer_on(tmp_path / "rows", tmp_path / "run"))) == ROWS - 1


def test_rows_that_another_verifier_accepted_are_checked_again(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "rows")
    edit_json(folder / "selfprove.json", lambda record: record["format"]["verifier"].update(version="0.0.1"))
    assert isinstance(rows_of(trainer_on(folder, tmp_path / "run")), list)


def test_a_dataset_without_proofs_trains_a_model_to_answer_only(tmp_path):
    write_dataset(load_recipe("gcd/answer_only"), tmp_path / "rows", 20, 0, 1, None, 1)
    assert len(rows_of(trainer_on(tmp_path / "rows", tmp_path / "run"))) == 20


def test_saved_tokens_of_another_tokenizer_are_not_used(saved, llm, tmp_path):
    args = TranscriptConfig(tmp_path, max_steps=1, eval_strategy="no", encoding="chat")
    trainer = TranscriptTrainer(llm, args=args, train_dataset=saved)
    assert "<b><end>\n[assistant]+" in trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])
