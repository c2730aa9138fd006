"""FSDP and ZeRO-3 in two CPU processes, with the environment that the launcher makes of each shipped config."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType, prepare_deepspeed_cmd_env, prepare_multi_gpu_env
from helpers import TINY, edit_json, history, rl_recipe, sets, weights
from processes import ACCELERATE, command, in_two_processes
from torch.distributed import ProcessGroupGloo

import hf_selfprove
from hf_selfprove import SelfProveError, compat
from hf_selfprove.training.base_trainer import BaseTrainer

WITH_DEEPSPEED = [
    pytest.mark.quick,
    pytest.mark.skipif(not find_spec("deepspeed"), reason="`make test-oldest` runs it"),
]
LAUNCHES = [
    pytest.param(("fsdp",), id="fsdp"),
    pytest.param(("deepspeed_zero3",), id="zero3", marks=WITH_DEEPSPEED),
]
ONLY_SHARDS = [
    pytest.param(("fsdp", "--fsdp_state_dict_type", "SHARDED_STATE_DICT"), id="fsdp, sharded state"),
    pytest.param(("deepspeed_zero3", "--zero3_save_16bit_model", "false"), id="zero3, no gather", marks=WITH_DEEPSPEED),
]


def environment_of(name, *flags):
    command = launch_command_parser().parse_args(["--config_file", str(ACCELERATE / f"{name}.yaml"), *flags, "x.py"])
    command, *_ = _validate_launch_command(command)
    command.deepspeed_fields_from_accelerate_config = ""  # the launcher adds it, for a check of its own
    environment = prepare_multi_gpu_env(command) if name == "fsdp" else prepare_deepspeed_cmd_env(command)[1]
    return {key: value for key, value in environment.items() if key.startswith(("ACCELERATE_", "FSDP_"))}


def use_one_gloo_worker():
    """With its default of two worker threads, torch's gloo backend now and then corrupts the heap when FSDP saves.

    In `ProcessGroupGloo::runLoop`, each worker assigns the name of its last collective to one `std::string`, with no
    lock. A DTensor is gathered by ALLGATHER_COALESCED, a name long enough to be on the heap, which both may then free.
    """
    start = ProcessGroupGloo.__init__

    def with_one_worker(group, store, rank, size, timeout):
        options = ProcessGroupGloo._Options()
        options._devices = [ProcessGroupGloo.create_device(interface=os.environ["GLOO_SOCKET_IFNAME"])]
        options._threads, options._timeout = 1, timeout
        start(group, store, rank, size, options)

    ProcessGroupGloo.__init__ = with_one_worker


def sharded_selfprove(*args):
    """Accelerate starts FSDP only on accelerators, though torch runs it on a CPU too."""
    start, step = AcceleratorState.__init__, BaseTrainer.training_step

    def with_fsdp(state, *given, fsdp_plugin=None, **options):
        start(state, *given, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin:
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
            state.fsdp_plugin = fsdp_plugin

    def checked_step(trainer, *given, **options):
        held = sum(compat.shard_of(weight).numel() for weight in trainer.model.parameters())
        assert held < 0.6 * compat.size_of(trainer.model)
        assert torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._threads == 1
        return step(trainer, *given, **options)

    AcceleratorState.__init__, BaseTrainer.training_step = with_fsdp, checked_step
    use_one_gloo_worker()
    command(*args)


def train_sharded(launch, *args):
    return in_two_processes("train", *args, function=sharded_selfprove, environment=environment_of(*launch))


def check_run_and_resume(cli, launch, args, folder, file="model.safetensors"):
    """Four steps, which save after two, have to equal those of one process."""
    assert "on 2 x cpu" in train_sharded(launch, *args, "--output", folder / "two")
    assert cli("train", *args, "--output", folder / "one").status == 0
    for figure in "loss", "grad_norm":
        assert history(folder / "two", figure) == pytest.approx(history(folder / "one", figure), rel=2e-3, abs=1e-5)
    expected = weights(folder / "one", file)
    torch.testing.assert_close(weights(folder / "two", file), expected, atol=2e-4, rtol=0)
    shutil.rmtree(folder / "two/checkpoint-4")
    (folder / "two" / file).unlink()
    edit_json(folder / "two/run.json", lambda run: run.update(finished=False))
    assert "checkpoint-2" in train_sharded(launch, *args, "--output", folder / "two")
    torch.testing.assert_close(weights(folder / "two", file), expected, atol=2e-4, rtol=0)
    return hf_selfprove.load(folder / "two")


@pytest.mark.parametrize("launch", LAUNCHES + ONLY_SHARDS)
def test_a_new_model_trains_saves_resumes_and_loads(cli, tmp_path, launch):
    settings = "method.global_batch_size=8", "method.muon_learning_rate=null", "trainer.learning_rate=1e-3"
    args = "gcd/quickstart", *sets(*TINY, *settings, "trainer.logging_steps=1", "trainer.save_steps=2")
    assert check_run_and_resume(cli, launch, args, tmp_path)({"a": 4, "b": 6})["attempts"] >= 1


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize(("method", "lora"), [("rlvf", None), ("grpo", {"r": 4})])
def test_rl_from_a_saved_model_trains_saves_resumes_and_loads(
    cli, learner, toy_systems, tmp_path, launch, method, lora
):
    settings = {"max_steps": 4, "learning_rate": 1e-3, "save_steps": 2, "num_generations": 2, "adam_epsilon": 1e-5}
    recipe = rl_recipe(tmp_path, method, learner, lora=lora, **settings)
    file = "adapter_model.safetensors" if lora else "model.safetensors"
    assert check_run_and_resume(cli, launch, [recipe], tmp_path, file).system.name == "copy"
    assert max(history(tmp_path / "two", "grad_norm")) > 0


@pytest.mark.parametrize("launch", LAUNCHES)
def test_constrained_rollouts_are_scored_on_a_sharded_head(cli, llm, tmp_path, launch):
    settings = {"max_steps": 2, "learning_rate": 1e-3, "adam_epsilon": 1e-5, "max_completion_length": 80}
    recipe = rl_recipe(tmp_path, "rlvf", llm, batch=8, eval_strategy="no", **settings)
    options = "{instructions: false, reasoning_tokens: 0}"
    args = recipe, *sets(f"system={Path(__file__).with_name('parity.py')}", f"format.options={options}")
    train_sharded(launch, *args, "--output", tmp_path / "two")
    assert cli("train", *args, "--output", tmp_path / "one").status == 0
    assert history(tmp_path / "two", "grad_norm") == pytest.approx(history(tmp_path / "one", "grad_norm"), rel=2e-3)
    assert min(history(tmp_path / "two", "grad_norm")) > 0


@pytest.mark.parametrize("launch", LAUNCHES)
def test_rounds_load_whole_models_between_their_trainings(cli, learner, toy_systems, tmp_path, launch):
    recipe = rl_recipe(tmp_path, "expert-iteration", learner, eval_strategy="no", adam_epsilon=1e-5)
    args = recipe, *sets("method.rounds=2", "data.samples=101")
    train_sharded(launch, *args, "--output", tmp_path / "two")
    assert cli("train", *args, "--output", tmp_path / "one").status == 0
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["fsdp", "deepspeed_zero3", "in the config"])
def test_what_cannot_be_sharded_is_refused_with_its_alternative(name, monkeypatch):
    settings = {"fsdp": True} if name == "in the config" else {}
    for key, value in () if settings else environment_of(name).items():
        monkeypatch.setenv(key, value)
    with pytest.raises(SelfProveError, match=r"Muon needs whole weight matrices.*multi_gpu"):
        hf_selfprove.TranscriptConfig("out", muon_learning_rate=0.02, use_cpu=True, **settings)
    with pytest.raises(SelfProveError, match=r"not sharded.*multi_gpu"):
        hf_selfprove.VerifierPPOConfig("out", **settings)
