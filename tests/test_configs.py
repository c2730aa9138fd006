"""The configs are plain dataclasses, as TRL's are: they can be parsed and copied."""

import dataclasses
import pickle

import pytest
from transformers import HfArgumentParser
from trl import ModelConfig, ScriptArguments, TrlParser

import hf_selfprove
from hf_selfprove import TranscriptConfig, TranscriptTrainer, VerifierGRPOConfig

pytestmark = pytest.mark.quick
CONFIGS = [getattr(hf_selfprove, name) for name in hf_selfprove.__all__ if name.endswith("Config")]


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_config_is_parsed_and_copied(kind, tmp_path):
    (tmp_path / "config.yaml").write_text("global_batch_size: 16\nlearning_rate: 0.5\n")
    flags = ["--output_dir", str(tmp_path), "--max_steps", "4", "--report_to", "none", "--overwrite_output_dir"]
    parser = TrlParser((ScriptArguments, kind, ModelConfig))  # as in TRL's own scripts
    _, parsed, _ = parser.parse_args_and_config([*flags, "--config", str(tmp_path / "config.yaml")])
    assert (parsed.max_steps, parsed.global_batch_size, parsed.learning_rate) == (4, 16, 0.5)
    assert parsed.overwrite_output_dir and parsed.device.type and parsed.world_size == 1
    assert dataclasses.replace(parsed) == parsed == pickle.loads(pickle.dumps(parsed))
    changed = dataclasses.replace(dataclasses.replace(parsed, model_revision="v1"), global_batch_size=64)
    assert (changed.model_revision, changed.global_batch_size, changed.max_steps) == ("v1", 64, 4)
    assert "--max_steps" in HfArgumentParser(kind).format_help()


def test_a_dict_is_given_as_json_on_the_command_line(tmp_path):
    flags = ["--output_dir", str(tmp_path), "--max_steps", "1", "--annotation", "plain", "--bound", "99"]
    flags += ["--annotation_options", '{"base": 7}', "--model_config", '{"num_hidden_layers": 1}']
    flags += ["--distribution", '{"uniform": 1, "log-uniform": 3}']
    (args,) = HfArgumentParser(TranscriptConfig).parse_args_into_dataclasses(flags)
    trainer = TranscriptTrainer(system="gcd", args=args)
    trainer.save_model()
    prover = hf_selfprove.load(tmp_path)
    assert (prover.metadata.options["base"], prover.model.config.num_hidden_layers) == (7, 1)
    assert prover.metadata.distribution == {"uniform": 1, "log-uniform": 3}
    with pytest.raises(hf_selfprove.SelfProveError, match=r"`model_config=`.*JSON"):
        TranscriptConfig(tmp_path, model_config="small")


def test_a_copy_is_planned_as_the_original_is(tmp_path):
    original = TranscriptConfig(tmp_path, max_minutes=5)
    first, second = (
        TranscriptTrainer(system="gcd", args=args).args for args in (original, dataclasses.replace(original, seed=1))
    )
    assert first.muon_learning_rate and first.per_device_train_batch_size == 16
    assert dataclasses.replace(first, seed=1) == second
    assert original == TranscriptConfig(tmp_path, max_minutes=5)


def test_a_trainers_own_args_serve_another_trainer(tmp_path):
    args = VerifierGRPOConfig(tmp_path, max_steps=1, global_batch_size=16, eval_strategy="no")
    used = hf_selfprove.VerifierGRPOTrainer("builtin:gcd", args=args).args
    assert hf_selfprove.VerifierGRPOTrainer("builtin:gcd", args=used).args.generation_batch_size == 16


def test_a_long_budget_with_a_large_batch_holds_no_index(tmp_path):
    args = TranscriptConfig(tmp_path, max_minutes=180, global_batch_size=512)
    trainer = TranscriptTrainer(system="gcd", args=args)
    rows = trainer.train_dataset
    assert len(rows) > 10**9 and rows.data.nbytes < 1000 and rows[len(rows) - 1]["input_ids"]
    assert len(next(iter(trainer.get_train_dataloader()))["input_ids"]) == trainer.args.train_batch_size
