"""The trainers as a user's own script builds them."""

import copy
import json
import resource
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import trl.trainer.utils
from datasets import Dataset
from helpers import TINY, history, same_tensors, sets, weights
from peft import LoraConfig, PeftModel
from processes import in_a_process, selfprove
from pydantic import PrivateAttr
from toy import Copy, Digit, Number
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback, pipeline
from trl import SFTConfig

import hf_selfprove
from hf_selfprove import (
    ProofSystem,
    Reject,
    RLVFConfig,
    RLVFTrainer,
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
    VerifierPPOConfig,
    VerifierPPOTrainer,
)
from hf_selfprove.data.splits import split_of

pytestmark = pytest.mark.usefixtures("toy_systems")
RL = {
    "rlvf": (RLVFTrainer, RLVFConfig),
    "grpo": (VerifierGRPOTrainer, VerifierGRPOConfig),
    "ppo": (VerifierPPOTrainer, VerifierPPOConfig),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Parity(ProofSystem[Number, Digit]):
    """A system of a script: no sampler, no annotation."""

    _asked: list = PrivateAttr(default_factory=list)

    def verify(self, x, claim, coins):
        self._asked.append(x.n)
        if claim.answer != x.n % 2:
            raise Reject("wrong parity")

    def prove(self, x):
        yield Digit(answer=x.n % 2)


@pytest.mark.parametrize("method", RL)
def test_a_script_and_its_recipe_give_the_same_weights(cli, tmp_path, method):
    small = {"validation_samples": 4, "eval_steps": 1000}
    trainer = TranscriptTrainer(system="copy", args=TranscriptConfig("out", max_steps=60, learning_rate=0.01, **small))
    trainer.train()
    trainer.save_model()
    kind, config = RL[method]
    trainer = kind(model="out", args=config("rl", max_steps=5, per_device_train_batch_size=32, **small))
    trainer.train()
    trainer.save_model()
    assert not same_tensors(weights("out"), weights("rl"))
    # A trainer records the recipe that would train the same.
    stages = json.loads((tmp_path / "rl/training.json").read_text())["stages"]
    for name, stage in zip(("out", "rl"), stages, strict=True):
        (tmp_path / "recipe.yaml").write_text(json.dumps(stage["recipe"]))
        (printed,) = cli("train", "recipe.yaml", "--output", f"{name}-again", "--json").records
        assert same_tensors(weights(name), weights(f"{name}-again"))
        assert printed == hf_selfprove.train("recipe.yaml", f"{name}-again")
    assert [stage["steps"] for stage in printed["stages"]] == [60, 5] and len(printed["results"]) == 2
    assert hf_selfprove.evaluate("rl", samples=50)["verifiability"] > 0.1


def test_a_system_of_the_script_on_a_real_llm_with_lora(tmp_path):
    name, system, steps = "HuggingFaceTB/SmolLM2-135M-Instruct", Parity(), []

    class Counting(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            steps.append(state.global_step)

    options = {"annotation_options": {"instructions": False, "limit": 24, "reasoning_tokens": 0}}
    trainer = TranscriptTrainer(
        name,
        system,
        TranscriptConfig("out", max_steps=2, per_device_train_batch_size=1, eval_strategy="no", **options),
        Dataset.from_dict({"n": list(range(8))}),
        peft_config=LoraConfig(r=2),
        callbacks=[Counting()],
    )
    trainer.train()
    trainer.save_model()
    adapter = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert steps == [1, 2] and adapter["base_model_name_or_path"] == name and len(adapter["revision"]) == 40
    system._asked.clear()
    record = pipeline("self-proving", model="out", system=system)({"n": 7})
    assert record["system"] == "parity" and isinstance(record["claimed"], int) and system._asked == [7]


@pytest.mark.parametrize("form", [list, iter, Dataset.from_list])
def test_a_train_dataset_passes_the_verifier_and_the_split(form, caplog):
    rows = [{"input": {"n": n}, "answer": n % 2 if n % 5 else 7} for n in range(100)]
    args = TranscriptConfig("out", max_steps=25, per_device_train_batch_size=4)
    trainer = TranscriptTrainer(system=Parity, args=args, train_dataset=form(rows), eval_dataset=[{"n": 1000}])
    texts = {trainer.processing_class.decode(row["input_ids"]) for row in trainer.train_dataset}
    kept = [n for n in range(100) if n % 5 and split_of(Parity(), Number(n=n)) == "train"]
    assert len(texts) == len(kept)
    assert "wrong parity" in caplog.text and trainer.evaluate()["eval_verifiability"] == 0


def test_an_endless_dataset_is_read_as_far_as_the_run_needs():
    args = TranscriptConfig("out", max_steps=3, eval_strategy="no")
    assert TranscriptTrainer(None, "copy", args, hf_selfprove.make_dataset("copy")).train().global_step == 3


@pytest.mark.parametrize(
    ("build", "phrase"),
    [
        (lambda: TranscriptTrainer(None, "copy", TranscriptConfig("out", max_steps=0)), "`max_steps=`"),
        (lambda: TranscriptTrainer(args=TranscriptConfig("out", max_steps=1)), "`system=`"),
        (lambda: TranscriptTrainer(None, "copy", SFTConfig("out", use_cpu=True)), "a TranscriptConfig"),
        (lambda: TranscriptTrainer(None, "copy", TranscriptConfig("out", max_steps=1, bound=0)), "`bound=`"),
        (lambda: TranscriptTrainer(None, Parity, TranscriptConfig("out", max_steps=1)), "`inputs=`"),
        (lambda: TranscriptTrainer(None, "copy", TranscriptConfig("o", max_steps=1), None, [{"n": "x"}]), "row 1"),
        (lambda: TranscriptTrainer(None, "copy", TranscriptConfig("o", max_steps=1), {"train": []}), "its splits"),
        (lambda: RLVFTrainer(system="copy", args=RLVFConfig("out", max_steps=1)), "`model=`"),
        (lambda: RLVFConfig("out", beta=0.1), "`beta=` must be 0.0"),
        (lambda: VerifierGRPOConfig("out", top_k=5), "`top_k=` must be 0"),
    ],
)
def test_an_error_names_the_argument(build, phrase):
    with pytest.raises(SelfProveError) as error:
        build()
    assert phrase in str(error.value) and "--" not in str(error.value) and "trainer." not in str(error.value)


def test_saving_over_an_earlier_model_drops_its_results(learner, tmp_path):
    for strategy in "steps", "no":
        args = TranscriptConfig("out", max_steps=1, eval_strategy=strategy, validation_samples=2)
        TranscriptTrainer(learner, args=args).save_model()
        assert len(json.loads((tmp_path / "out/evaluation.json").read_text())["results"]) == 2 * (strategy == "steps")
    with pytest.raises(SelfProveError, match="another kind"):
        TranscriptTrainer(learner, args=args, peft_config=LoraConfig())


def test_no_token_reaches_the_records(learner, tmp_path):
    secrets = {"hub_token": "hf_secret", "model_init_kwargs": {"token": "hf_secret"}}
    TranscriptTrainer(learner, args=TranscriptConfig("out", max_steps=1, eval_strategy="no", **secrets)).save_model()
    assert not any("hf_secret" in (tmp_path / "out" / name).read_text() for name in ("training.json", "README.md"))


def test_the_host_is_left_alone(llm, monkeypatch):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(llm), AutoTokenizer.from_pretrained(llm)
    monkeypatch.setattr(torch, "set_flush_denormal", None)
    monkeypatch.setattr("ctypes.CDLL", None)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    stock, seen = dict(vars(trl.trainer.utils)), []

    class Looking(TrainerCallback):
        def on_step_end(self, *_, **__):
            seen.append(all(vars(trl.trainer.utils)[name] is value for name, value in stock.items()))

    pipeline("self-proving", model=model.train(), tokenizer=tokenizer, system="copy", max_tokens=4)({"n": 3})
    assert model.training and model.config._attn_implementation == "sdpa"
    args = TranscriptConfig("out", max_steps=1, eval_strategy="no")
    TranscriptTrainer(model, "copy", args, processing_class=tokenizer, callbacks=[Looking()]).train()
    assert seen == [True] and model.dtype == torch.bfloat16 and args.learning_rate is None


@pytest.mark.parametrize("method", RL)
def test_a_verifiers_fault_costs_one_rollout_and_a_run_of_them_stops(learner, monkeypatch, method):
    (kind, config), verify = RL[method], Copy.verify
    monkeypatch.setattr(Copy, "verify", lambda self, x, *rest: 1 / (x.n % 4) and verify(self, x, *rest))
    args = config("rl", max_steps=4, per_device_train_batch_size=64, logging_steps=4, eval_strategy="no")
    trainer = kind(learner, args=args)
    trainer.train()
    trainer.save_model()
    assert 0.05 < history("rl", "faults")[0] < 0.5 and not same_tensors(weights("rl"), weights(learner))
    trainer.model.train()
    batch = trainer._generate_and_score_completions(next(iter(trainer.get_train_dataloader())))
    faulted = torch.tensor([dialogue.fault for dialogue in trainer.dialogues])
    assert faulted.any() and not batch["advantages"][faulted].any() and batch["advantages"].isfinite().all()
    monkeypatch.setattr(Copy, "verify", lambda *_: 1 / 0)
    with pytest.raises(SelfProveError, match=r"inputs in a row.*ZeroDivisionError"):
        kind(learner, args=replace(args, output_dir="faulty")).train()


def test_a_fault_in_a_transcript_costs_one_row(monkeypatch):
    monkeypatch.setattr(Copy, "verify", lambda self, x, *_: None if x.n % 10 else 1 / 0)
    assert {row["answer"] for row in hf_selfprove.make_dataset("copy", samples=200)} == set(range(1, 10))
    monkeypatch.setattr(Copy, "verify", lambda *_: 1 / 0)
    with pytest.raises(SelfProveError, match=r"inputs in a row.*ZeroDivisionError"):
        hf_selfprove.make_dataset("copy", samples=1)


def with_small_files(limit, *args):
    """A file that grows past the limit fails to be written, as on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    selfprove(*args)


@pytest.mark.parametrize("failing", ["model.safetensors", "optimizer.pt"])
def test_a_full_disk_is_named_and_the_last_checkpoint_is_kept(cli, tmp_path, failing):
    command = ["train", "gcd/quickstart", "--output", tmp_path / "run", *sets(*TINY, "trainer.save_steps=2")]
    assert cli(*command).status == 0
    whole, limit = weights(tmp_path / "run"), (tmp_path / "run/checkpoint-2" / failing).stat().st_size - 100
    (tmp_path / "run/checkpoint-4/trainer_state.json").unlink()
    (tmp_path / "run/run.json").write_text((tmp_path / "run/run.json").read_text().replace("true", "false", 1))
    status, printed = in_a_process(with_small_files, limit, *command)
    assert (
        status == 2 and "Traceback" not in printed and "Cannot save to" in printed and "checkpoint-2 is kept" in printed
    )
    assert not (tmp_path / "run/checkpoint-4").exists()
    assert cli(*command).status == 0 and same_tensors(weights(tmp_path / "run"), whole)


def test_a_model_object_keeps_its_format_and_the_callers_tokenizer_stays_plain(llm):
    tokenizer, short = AutoTokenizer.from_pretrained(llm), {"max_steps": 2, "eval_strategy": "no"}
    args = TranscriptConfig("out", bound=20, annotation="lines", **short)
    first = TranscriptTrainer(llm, "gcd", args, processing_class=tokenizer, peft_config=LoraConfig(r=2))
    first.train()
    first.save_model()
    assert "hf_selfprove" not in tokenizer.init_kwargs
    for given in {}, {"processing_class": tokenizer}:
        metadata = RLVFTrainer(first.model, "gcd", RLVFConfig("rl", **short), **given).task.metadata
        assert (metadata.annotation, metadata.bound) == ("lines", 20)
    by_hand = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(llm), "out", is_trainable=True)
    with pytest.raises(SelfProveError, match="processing_class"):
        RLVFTrainer(by_hand, "gcd", RLVFConfig("rl", **short))
    with pytest.raises(SelfProveError, match="another kind"):
        TranscriptTrainer(system="gcd", args=TranscriptConfig("full", **short)).save_model("out")


def test_an_adapter_is_refused_on_weights_that_are_saved_nowhere(llm):
    model, args = AutoModelForCausalLM.from_pretrained(llm, dtype=torch.float32), TranscriptConfig("out", max_steps=1)
    TranscriptTrainer(copy.deepcopy(model), "copy", args, peft_config=LoraConfig(r=2))
    model.model.layers[-1].mlp.up_proj.weight.data += 1e-3
    with pytest.raises(SelfProveError, match="would load onto another model"):
        TranscriptTrainer(model, "copy", args, peft_config=LoraConfig(r=2))


def test_resuming_with_more_epochs_trains_on():
    for epochs, resume, steps in (1, None, 2), (3, True, 6), (3, True, 6):
        args = TranscriptConfig("out", num_train_epochs=epochs, samples=16, eval_strategy="no")
        assert TranscriptTrainer(system="copy", args=args).train(resume).global_step == steps


def test_epochs_of_rl_reach_every_row(learner):
    rows, seen = hf_selfprove.make_dataset("copy", "prompts", samples=13)["input"], set()

    class Watching(TrainerCallback):
        def on_step_end(self, *_, **__):
            seen.update(dialogue.input.n for dialogue in trainer.dialogues)

    args = RLVFConfig("rl", num_train_epochs=8, eval_strategy="no")
    trainer = RLVFTrainer(learner, args=args, train_dataset=list(rows), callbacks=[Watching()])
    trainer.train()
    assert seen == {row["n"] for row in rows}


def test_the_best_model_is_that_of_the_best_validation(learner):
    args = VerifierPPOConfig("rl", max_steps=8, learning_rate=0.3, load_best_model_at_end=True, save_total_limit=None)
    trainer = VerifierPPOTrainer(learner, args=args)
    trainer.train()
    trainer.save_model()
    best = Path(trainer.state.best_model_checkpoint)
    assert best.name != "checkpoint-8"
    for file in "model.safetensors", "value_head.safetensors":
        assert same_tensors(weights("rl", file), weights(best, file))
    assert json.loads(Path("rl/training.json").read_text())["stages"][-1]["steps"] == trainer.state.best_global_step


def test_rows_of_make_dataset_in_another_format_give_their_claims():
    rows = hf_selfprove.make_dataset("gcd", samples=4, bound=99)
    trainer = TranscriptTrainer(system="gcd", args=TranscriptConfig("out", eval_strategy="no"), train_dataset=rows)
    assert len(trainer.train_dataset) == 4


def test_a_failing_validation_does_not_cost_the_weights(monkeypatch):
    trainer = TranscriptTrainer(system="copy", args=TranscriptConfig("out", max_steps=1, validation_samples=2))
    monkeypatch.setattr(trainer, "validate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.save_model()
    assert hf_selfprove.load("out").metadata.system == "copy"
