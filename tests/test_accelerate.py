import json
import os

import pyarrow.parquet as pq
import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from helpers import ROOT, TINY, history, rl_recipe, sets, weights
from processes import ACCELERATE, in_two_processes, launch, selfprove

from hf_selfprove.training.base_trainer import BaseTrainer


@pytest.mark.parametrize("name", ["single_gpu", "multi_gpu", "fsdp", "deepspeed_zero3", "multi_node", "multi_cpu"])
def test_accelerate_reads_each_config(name):
    assert (load_config_from_file(str(ACCELERATE / f"{name}.yaml")).num_processes > 1) == (name != "single_gpu")


def test_two_processes_evaluate_as_one_does(cli):
    args = ["eval", "--samples", 101, "--temperature", 2.8, "--json"]
    two = json.loads(in_two_processes(*args))
    assert (two["processes"], two["samples"]) == (2, 101) and 0 < two["verifiability"] < 1
    assert two | {"processes": 1, "varied": two["varied"] | {"processes": 1}} == cli(*args).records[0]


def losing_a_process_at_the_second_save(*args):
    save = BaseTrainer.save_model

    def save_or_die(trainer, *given, **options):
        if trainer.state.global_step == 4 and trainer.args.process_index == 1:
            os._exit(9)
        save(trainer, *given, **options)

    BaseTrainer.save_model = save_or_die
    selfprove(*args)


def test_a_process_that_is_lost_in_a_save_is_not_blamed_on_the_disk(tmp_path):
    args = "train", "gcd/quickstart", "--output", tmp_path / "run", *sets(*TINY, "trainer.save_steps=2")
    printed = in_two_processes(*args, function=losing_a_process_at_the_second_save, statuses=(2, 9))
    assert "another process of this run has stopped" in printed and "checkpoint-2 is kept" in printed
    assert "Make room" not in printed and "Traceback" not in printed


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


def test_the_example_scripts_parse_their_configs_and_train_under_the_launcher(tmp_path):
    (tmp_path / "short.yaml").write_text("max_steps: 2\nvalidation_samples: 2\nglobal_batch_size: 16\n")
    short = "--config", tmp_path / "short.yaml"
    launch(ROOT / "examples/sft.py", *short, "--system", "gcd", "--bound", 99, "--output_dir", tmp_path / "sft")
    start = "--model_name_or_path", tmp_path / "sft", "--use_peft", "--lora_target_modules", "all-linear"
    launch(ROOT / "examples/grpo.py", *short, *start, "--output_dir", tmp_path / "grpo")
    stages = json.loads((tmp_path / "grpo/training.json").read_text())["stages"]
    assert [(each["recipe"]["method"]["name"], each["rows"], each["processes"]) for each in stages] == [
        ("sft", 32, 2),
        ("grpo", 32, 2),
    ]
    assert (tmp_path / "grpo/adapter_model.safetensors").is_file()
