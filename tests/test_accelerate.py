import json

import pyarrow.parquet as pq
import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import (
    DeepSpeedPlugin,
    FullyShardedDataParallelPlugin,
    prepare_deepspeed_cmd_env,
    prepare_multi_gpu_env,
)
from helpers import TINY, history, rl_recipe, sets, weights
from processes import ACCELERATE, in_two_processes, launch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import hf_selfprove
from hf_selfprove import SelfProveError
from hf_selfprove.models.hardware import processes
from hf_selfprove.training.base_trainer import unsharded


@pytest.mark.parametrize("name", ["single_gpu", "multi_gpu", "fsdp", "deepspeed_zero3", "multi_node", "multi_cpu"])
def test_accelerate_reads_each_config(name):
    assert (load_config_from_file(str(ACCELERATE / f"{name}.yaml")).num_processes > 1) == (name != "single_gpu")


def test_two_processes_evaluate_as_one_does(cli):
    args = ["eval", "--samples", 101, "--temperature", 2.8, "--json"]
    two = json.loads(in_two_processes(*args))
    assert (two["processes"], two["samples"]) == (2, 101) and 0 < two["verifiability"] < 1
    assert two | {"processes": 1} == cli(*args).records[0]


@pytest.mark.parametrize("method", ["sft", "rlvf", "grpo", "ppo"])
def test_two_processes_run_the_same_experiment_as_one(cli, learner, toy_systems, tmp_path, method):
    if method == "sft":
        args = ["gcd/quickstart", *sets(*TINY, "method.global_batch_size=8", "trainer.logging_steps=1")]
        err = launch("-m", "hf_selfprove", "train", *args, "--output", tmp_path / "two").stderr
    else:
        settings = {"optim": "sgd", "learning_rate": 0.1, "save_steps": 2, "num_generations": 2}
        args = [rl_recipe(tmp_path, method, learner, max_steps=4, **settings)]
        err = in_two_processes("train", *args, "--output", tmp_path / "two")
    assert "Warning" not in err
    assert err.count("on 2 x cpu") == err.count("validation verifiability") == 1
    assert cli("train", *args, "--output", tmp_path / "one").status == 0
    assert history(tmp_path / "two", "grad_norm") == pytest.approx(history(tmp_path / "one", "grad_norm"), rel=1e-3)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-3, rtol=0)


def test_two_processes_iterate_as_one_does(cli, learner, toy_systems, tmp_path):
    recipe = rl_recipe(tmp_path, "expert-iteration", learner, optim="sgd", eval_strategy="no")
    args = "train", recipe, *sets("method.rounds=2", "data.samples=101")
    assert in_two_processes(*args, "--output", tmp_path / "two").count("of 101 inputs") == 2
    assert cli(*args, "--output", tmp_path / "one").status == 0
    assert pq.read_table(tmp_path / "two/kept-2/data") == pq.read_table(tmp_path / "one/kept-2/data")
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4, rtol=0)


def decode_with_sharded_weights():
    rank, prover = processes().process_index, hf_selfprove.load("builtin:gcd")
    mesh = init_device_mesh("cpu", (2,))
    for module in [*prover.model.model.layers, prover.model]:
        fully_shard(module, mesh=mesh)
    for _ in range(2):
        with unsharded(prover.model, True):
            assert prover({"a": 212, "b": [4, 159][rank]})["answer"] == [4, 53][rank]
        assert prover.model.lm_head.weight.to_local().numel() < prover.model.lm_head.weight.numel()
    print("decoded")


def test_sharded_weights_decode_although_processes_finish_apart():
    assert in_two_processes(function=decode_with_sharded_weights).count("decoded") == 2


@pytest.mark.parametrize("name", ["fsdp", "deepspeed_zero3"])
def test_a_sharded_config_reaches_its_plugin_and_what_cannot_be_sharded_is_refused(name, monkeypatch):
    """With the environment that the launcher would give its processes, which it starts only on GPUs."""
    command = launch_command_parser().parse_args(["--config_file", str(ACCELERATE / f"{name}.yaml"), "script.py"])
    command, *_ = _validate_launch_command(command)
    command.deepspeed_fields_from_accelerate_config = ""  # the launcher adds it, for a check of its own
    environment = prepare_multi_gpu_env(command) if name == "fsdp" else prepare_deepspeed_cmd_env(command)[1]
    for key, value in environment.items():
        if key.startswith(("ACCELERATE_", "FSDP_")):
            monkeypatch.setenv(key, value)
    if name == "fsdp":
        plugin = FullyShardedDataParallelPlugin()
        assert (plugin.fsdp_version, plugin.reshard_after_forward) == (2, True)
        assert plugin.state_dict_type.name == "FULL_STATE_DICT"  # or a saved model would be no stock one
    else:
        zero = DeepSpeedPlugin().deepspeed_config["zero_optimization"]
        assert (zero["stage"], zero["stage3_gather_16bit_weights_on_model_save"]) == (3, True)
    with pytest.raises(SelfProveError, match="Muon needs whole weight matrices"):
        hf_selfprove.TranscriptConfig("out", muon_learning_rate=0.02)
    with pytest.raises(SelfProveError, match="not sharded"):
        hf_selfprove.VerifierPPOConfig("out")
