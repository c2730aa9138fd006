import json
import shutil
import signal
from functools import partial

import pytest
import torch
from filelock import FileLock
from helpers import (
    TINY,
    edit_json,
    format_of,
    history,
    same_tensors,
    save_untrained,
    sets,
    snapshot,
    toy_recipe,
    weights,
)
from processes import signal_once
from transformers import TrainingArguments

import hf_selfprove
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.config.loading import load_recipe, recipe_names
from hf_selfprove.config.sweep import load_sweep
from hf_selfprove.data.splits import split_of
from hf_selfprove.models import hardware
from hf_selfprove.systems.gcd.system import Gcd, Pair
from hf_selfprove.training.muon import MuonAdamW
from hf_selfprove.training.recipes import build_config
from hf_selfprove.training.run import TRAINERS, build_trainer
from hf_selfprove.training.sft import TranscriptTrainer


@pytest.fixture
def train(cli, tmp_path):
    def run(*overrides, recipe="gcd/quickstart", output="run"):
        return cli("train", recipe, "--output", tmp_path / output, *sets(*TINY, *overrides))

    return run


@pytest.mark.parametrize(
    "name", [name for name in recipe_names() if not name.startswith(("checkability/", "markovian/"))]
)
def test_every_recipe_loads(name, tmp_path):
    folder = name.partition("/")[0]
    recipes = load_sweep(name, seeds=1).recipes.values()  # a plain recipe is a sweep of one
    system = "gcd" if folder in ("gpu", "paper", "sweeps") else folder
    for stage in (stage for recipe in recipes for stage in getattr(recipe, "stages", [recipe])):
        build_config(TRAINERS[stage.method].config_type, stage.with_settings(use_cpu=True), tmp_path)
        start = None if stage.system else metadata_for(system, None)[0]
        if start and name in ("gcd/longer", "gcd/self_training"):  # they need a start with room for longer inputs
            start = format_of(load_recipe("gcd/short"))[0]
        assert format_of(stage, start, may_grow=stage.method == "sft")[0].system == system


@pytest.mark.parametrize("recipe", ["gcd/quickstart", "gcd/answer_only", "gcd/tl", "gcd/atl"])
def test_each_format_trains_into_a_model_that_loads(train, tmp_path, recipe):
    result = train(recipe=recipe)
    assert (result.status, result.out) == (0, "") and "validation verifiability" in result.err
    prover = hf_selfprove.load(tmp_path / "run")
    assert prover.metadata.annotation == load_recipe(recipe).settings["annotation"] and prover.metadata.bound == 60
    assert prover.model.config.use_cache and prover({"a": 4, "b": 6})["attempts"] >= 1


def test_the_papers_model_has_its_size_and_its_recipe_runs(cli, tmp_path):
    assert round(hf_selfprove.load(save_untrained(tmp_path, "paper/atl")).model.num_parameters(), -5) == 6_400_000
    small = "method.global_batch_size=8", "trainer.dataloader_num_workers=0", "trainer.use_cpu=true"
    small += ("trainer.torch_compile=false",)
    tiny = "stages.1.model.config={hidden_size: 16, num_hidden_layers: 1, num_attention_heads: 2}"
    overrides = sets(tiny, *TINY[1:], *small)
    assert cli("train", "paper/tl_then_short_rlvf", "--output", tmp_path / "run", *overrides).status == 0
    assert history(tmp_path / "run/stage-2", "rows")[-1] == 32


def test_training_stops_at_a_verifiability_and_stays_stopped(cli, tmp_path, toy_systems):
    recipe = toy_recipe(tmp_path, "copy", max_steps=400, eval_steps=10, save_steps=10)
    command = "train", recipe, "--output", tmp_path / "run", "--set", "method.stop_at=0.3"
    assert "stop_at (0.3) was reached" in cli(*command).err
    *earlier, last = history(tmp_path / "run", "eval_verifiability_sampled")
    assert max(earlier) < 0.3 <= last and len(earlier) < 39
    stopped = weights(tmp_path / "run")
    (tmp_path / "run/model.safetensors").unlink()  # as if it had been killed before the final save
    edit_json(tmp_path / "run/run.json", lambda record: record.update(finished=False))
    assert cli(*command).status == 0 and same_tensors(stopped, weights(tmp_path / "run"))
    cli(*command, "--set", "trainer.eval_strategy='no'", "--output", tmp_path / "blind").refused("stop_at")


def test_a_tiny_model_learns_to_prove_gcds(cli, tmp_path):
    overrides = sets("data.bound=63", "trainer.max_steps=500", "trainer.eval_on_start=true", "trainer.eval_steps=500")
    assert cli("train", "gcd/quickstart", "--output", tmp_path, *overrides).status == 0
    before, after = history(tmp_path, "eval_verifiability")
    assert before == 0 and after > 0.3


def test_a_model_learns_a_protocol_of_several_rounds(cli, tmp_path, toy_systems):
    assert cli("train", toy_recipe(tmp_path, "guess", max_steps=300), "--output", tmp_path / "run").status == 0
    (result,) = cli("eval", "--model", tmp_path / "run", "--samples", 100, "--json").records
    assert result["verifiability"] > 0.9 and (result["rounds"], result["soundness_error"]) == (4, 0.001)


def test_no_held_out_input_reaches_training(tmp_path):
    recipe = load_recipe("gcd/quickstart", [*TINY, "trainer.max_steps=500", "data.validation_samples=100"])
    trainer = build_trainer(recipe, tmp_path)
    trained, validated = (
        {Pair(**row["input"]) for row in rows} for rows in (trainer.train_dataset, trainer.eval_dataset)
    )
    assert len(trained) > 300 and {split_of(Gcd(), x) for x in trained} == {"train"}
    assert {split_of(Gcd(), x) for x in validated} == {"validation"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_resumed_run_equals_an_uninterrupted_one(train, tmp_path, number):
    overrides = ["trainer.max_steps=80", "trainer.save_steps=10", "trainer.gradient_accumulation_steps=2"]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert train(*overrides, output="whole").status == 0
    command = ["train", "gcd/quickstart", "--output", cut, *sets(*TINY, *overrides)]
    status, err = signal_once(cut / "checkpoint-20", number, command)  # the folder appears as its write begins
    assert not (cut / "model.safetensors").exists() and "Traceback" not in err
    if number == signal.SIGINT:
        assert status == 130 and "Run the same command to go on" in err
    torn = shutil.copytree(whole / "checkpoint-70", cut / "checkpoint-70")
    (torn / "trainer_state.json").write_text('{"global_step": 1')
    result = train(*overrides, output="cut")
    assert "Resuming from" in result.err and "checkpoint-70" not in result.err
    assert same_tensors(weights(whole), weights(cut))
    first, second = (torch.load(run / "checkpoint-80/optimizer.pt")["state"] for run in (whole, cut))
    assert first.keys() == second.keys() and all(same_tensors(first[key], second[key]) for key in first)


def test_a_run_killed_after_its_last_checkpoint_takes_no_further_step(train, tmp_path):
    overrides = ["data.samples=12", "trainer.lr_scheduler_type=constant"]
    assert train(*overrides).status == 0
    expected = (tmp_path / "run/model.safetensors").read_bytes()
    (tmp_path / "run/model.safetensors").unlink()
    edit_json(tmp_path / "run/run.json", lambda record: record.update(finished=False))
    assert "Resuming from" in train(*overrides).err
    assert (tmp_path / "run/model.safetensors").read_bytes() == expected


def test_nothing_is_overwritten(train, tmp_path):
    assert train().status == 0
    before = snapshot(tmp_path)
    assert "already holds this recipe's finished model" in train().err
    train("trainer.learning_rate=1e-3").refused("another recipe", "trainer.learning_rate was 0.01 and is now 0.001")
    # Unset, it is inherited from a QLoRA adapter, so false is another setting.
    train("model.load_in_4bit=false").refused("another recipe", "model.load_in_4bit was None and is now False")
    train(output=".").refused("already holds something else")
    train(output="run/config.json").refused("already holds something else")
    assert snapshot(tmp_path) == before


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with FileLock(tmp_path / "run" / ".lock"):
        train().refused("Another run is writing")


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(train, tmp_path, monkeypatch):
    stock = TranscriptTrainer.compute_loss

    def diverging(self, *args, **kwargs):
        return stock(self, *args, **kwargs) * (torch.nan if self.state.global_step == 3 else 1)

    monkeypatch.setattr(TranscriptTrainer, "compute_loss", diverging)
    train("trainer.save_steps=1").refused("not finite after step 3")
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run/checkpoint-3").values())
    assert not (tmp_path / "run/checkpoint-4").exists() and not (tmp_path / "run/model.safetensors").exists()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("trainer.max_step=5", "Did you mean 'trainer.max_steps'"),
        ("data.bond=5", "Did you mean 'data.bound'"),
        ("modle.config={}", "Did you mean 'model'"),
        ("model.config.hiden_size=8", "Did you mean 'model.config.hidden_size'"),
        ("model.config.num_attention_heads=0", "model.config does not describe"),
        ("model.config.num_key_value_heads=3", "model.config does not describe"),
        ("model.config.hidden_size=wide", "model.config does not describe"),
        ("format.options.bass=3", "Did you mean 'format.options.base'"),
        ("format.options.width=2", "do not fit"),
        ("format.annotation=step", "Did you mean 'steps'"),
        ("format.annotation=lines", "free text"),
        ("format.annotation=plain", "cannot be learned from crops"),
        ("format.encoding=chat", "Set model.name_or_path"),
        ("data.distribution=normal", "Unknown distribution"),
        ("system=lcm", "Unknown proof system"),
        ("trainer.max_length=30", "would cut the proof"),
        ("trainer.max_steps=many", "valid integer"),
        ("trainer.max_steps=0", "must set trainer.max_steps"),
        ("trainer.lr_scheduler_type=bumpy", "bumpy"),
        ("trainer.report_to=[diary]", "diary"),
        ("trainer.seed=-1", "trainer.seed must be from 0"),
        ("trainer.load_best_model_at_end=true", "ends with its last step"),
        ("model.name_or_path=~nobody1/x", "no model folder"),
        pytest.param("trainer.seed=" + "9" * 5000, "cannot be read", id="long number"),
        ("trainer.output_dir=x", "Use --output"),
        ("trainer.max_steps", "Write KEY=VALUE"),
        ("data.bound.x=1", "is a value and not a section"),
        ("model.name_or_path=./nowhere", "no model folder"),
    ],
)
def test_a_bad_recipe_is_refused_before_anything_is_written(train, tmp_path, override, cause):
    train(override).refused(cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"system: gcd\n\tdata: 1", "not valid YAML at line 2"),
        (b"system: gcd\ndata: {}\ndata: {}", "given twice"),
        (b"- gcd", "not a recipe"),
        (b"trainer: {max_steps: 1}", "names no system"),
        ("system: gcd".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_recipe_file(cli, tmp_path, content, cause):
    (tmp_path / "recipe.yaml").write_bytes(content)
    cli("train", tmp_path / "recipe.yaml", "--output", tmp_path / "run").refused(cause)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("trainer.adam_beta2=1.5", "does not fit the optimizer"),
        ("model.config.max_position_embeddings=20", "context holds 20"),
        ("trainer.metric_for_best_model=loss", "one of: eval_verifiability"),
    ],
)
def test_a_setting_that_fails_late_can_be_corrected_in_the_same_folder(train, override, cause):
    train(override, "trainer.eval_steps=2").refused(cause)
    assert train().status == 0


def test_keys_that_have_no_effect_are_named(train, untrained):
    assert "Not used" not in train().err
    result = train(f"model.name_or_path={untrained}", "data.bound=999", output="further")
    assert result.status == 0 and "model.config, which is for a new model" in result.err


def test_mistakes_are_not_sampled_in_loader_workers(train, untrained):
    start = f"model.name_or_path={untrained}", "data.bound=999", "data.crop=null"
    train(*start, "data.mistakes=0.5", "trainer.dataloader_num_workers=2").refused("dataloader_num_workers to 0")


def test_yaml_reads_no_octal_and_no_date():
    recipe = load_recipe("gcd/tl", ["data.bound=0100", "trainer.run_name=2025-02-30"])
    assert (recipe.settings["bound"], recipe.settings["run_name"]) == (100, "2025-02-30")


def test_a_start_model_lends_its_format_and_only_the_range_may_widen(cli, untrained, tmp_path):
    recipe = tmp_path / "more.yaml"
    recipe.write_text(json.dumps({"model": {"name_or_path": str(untrained)}, "trainer": {"max_steps": 1}}))
    command = ["train", recipe, "--output", tmp_path / "run", *sets("data.validation_samples=2")]
    cli(*command, *sets("format.annotation=plain")).refused("the start model has 'steps'")
    cli(*command, *sets("data.bound=99")).refused("the start model has 999")
    cli(*command, *sets("data.bound=5000", "lora.r=2")).refused("needs new tokens", "no adapter")
    assert cli(*command, *sets("data.bound=1020")).status == 0
    start, trained = (hf_selfprove.load(folder).metadata for folder in (untrained, tmp_path / "run"))
    assert trained == start.model_copy(update={"bound": 1020})


@pytest.mark.parametrize(("supported", "width", "bf16"), [(False, 256, False), (True, 16, False), (True, 256, True)])
def test_bf16_is_used_only_where_it_pays(train, tmp_path, monkeypatch, supported, width, bf16):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: supported)
    monkeypatch.setattr(hardware, "default_device", lambda: torch.device("cpu"))
    result = train(f"model.config.hidden_size={width}", "trainer.max_steps=1", "trainer.use_cpu=true")
    assert result.status == 0 and f"in {'bf16' if bf16 else 'fp32'}." in result.err
    assert {tensor.dtype for tensor in weights(tmp_path / "run").values()} == {torch.float32}


def test_a_compiled_model_trains_in_bf16_and_validates_without_compiling(train, monkeypatch):
    models, while_training = [], []
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr("shutil.which", lambda name: name)
    compile_ = partial(torch.compile, backend=lambda graph, _: while_training.append(models[0].training) or graph)
    monkeypatch.setattr(torch, "compile", lambda model, **_: models.append(model) or compile_(model))
    result = train("trainer.torch_compile=true", "trainer.max_steps=1", "trainer.use_cpu=true")
    assert result.status == 0 and "in bf16." in result.err and "validation verifiability" in result.err
    assert while_training and all(while_training)


def test_training_needs_no_compiler(train, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = train("trainer.torch_compile=true")
    assert result.status == 0 and "not compiled" in result.err


def test_muon_takes_an_orthogonal_step_on_hidden_matrices_only(untrained, tmp_path):
    model = hf_selfprove.load(untrained).model
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    optimizer = MuonAdamW(model, 0.1, TrainingArguments(tmp_path, learning_rate=0.001))
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight) * 100
    optimizer.step()
    steps = {name: weight.detach() - before[name] for name, weight in model.named_parameters()}
    singular = torch.linalg.svdvals(steps["model.layers.0.mlp.down_proj.weight"]) / 0.1
    assert singular.min() > 0.6 and singular.max() < 1.25
    assert steps["lm_head.weight"].abs().max() == pytest.approx(0.001, rel=0.01)


def test_muon_skips_a_step_that_overflows_in_fp16(untrained, tmp_path):
    model = hf_selfprove.load(untrained).model
    optimizer, scaler = MuonAdamW(model, 0.1, TrainingArguments(tmp_path)), torch.amp.GradScaler("cpu")
    scaler.scale(sum(weight.sum() for weight in model.parameters()) * torch.inf).backward()
    scaler.step(optimizer)
    assert same_tensors(model.state_dict(), weights(untrained))
