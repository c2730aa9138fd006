"""From a solver's file to a prover with no recipe, and on to RL, expert iteration and publishing."""

import json
from difflib import SequenceMatcher
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, edit_json, history, rl_recipe, run_snippet, same_tensors, sets, spy, weights
from programs import program
from saved.traces import GUARDED, inputs_of
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

import hf_selfprove
from hf_selfprove import SelfProveError, TranscriptConfig, TranscriptTrainer, evaluate, load
from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.data.variations import Variations
from hf_selfprove.models.factors import Factors
from hf_selfprove.systems import get_system
from hf_selfprove.training import plan

LARGEST = """\
from hf_selfprove import Claim, Message, ProofSystem, Reject


class Numbers(Message):
    values: list[int]


class Place(Claim):
    answer: int
    proof: int


class Largest(ProofSystem[Numbers, Place]):
    bounds = 2, 5, 9

    def verify(self, x, claim, coins):
        if not 0 <= claim.proof < len(x.values) or not x.values[claim.proof] == claim.answer >= max(x.values):
            raise Reject("not the largest")

    def prove(self, x):
        best, place = -1, 0
        for i, value in enumerate(x.values):
            if value > best:
                best, place = value, i
        yield Place(answer=best, proof=place)

    def samplers(self):
        return {"any": lambda rng, n: Numbers(values=[rng.randint(0, 9) for _ in range(rng.randint(n - 1, n))])}
"""
SMALL = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 3}


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    (path := tmp_path_factory.mktemp("solver") / "largest.py").write_text(LARGEST)
    return path


@pytest.fixture(scope="module")
def traced(solver):
    """Trained until it reaches its target, in cycles that are shorter than a user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "FIRST_CYCLE", 80)
        small = {"model.config": SMALL, "method.stop_at": 0.9, "data.validation_samples": 50}
        hf_selfprove.train(solver, solver.parent / "run", small | {"trainer.per_device_train_batch_size": 8})
    return solver.parent / "run"


def test_it_stops_at_its_target_at_the_end_of_a_cycle(traced, solver):
    rates, steps = history(traced, "eval_verifiability_sampled"), history(traced, "step")
    assert rates[-1] >= 0.9 > max(rates[:-1], default=0) and steps[-1] == 80 * (2 ** len(rates) - 1)
    assert evaluate(traced, system=solver, split="test", samples=100)["verifiability"] > 0.9


def test_stock_generate_writes_a_proof_without_the_solver(traced, solver, tmp_path):
    (bare := tmp_path / "bare.py").write_text(LARGEST[: LARGEST.index("    def prove")])
    prover = load(traced, system=bare, attempts=1)
    assert prover({"values": [3, 8, 2, 7]})["answer"] == 8 and not prover.system.defines("prove")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(traced), AutoTokenizer.from_pretrained(traced)
    prompt = "in:x.values#.0=4 in:x.values[0].0=3 in:x.values[1].0=8 in:x.values[2].0=2 in:x.values[3].0=7 ?"
    output = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=60)
    assert tokenizer.decode(output[0]).endswith("out:answer.0=8 out:proof.0=1 <eos>")


def test_an_input_that_does_not_fit_is_rejected_alone(traced, solver):
    records = load(traced, system=solver)([{"values": values} for values in ([1, 2, 3, 400], [3, 8, 2, 7], [1] * 9)])
    assert [record["verified"] for record in records] == [False, True, False]
    assert records[0]["reason"].endswith("outside the range of this model, which takes values[] from 0 to 9")
    assert records[2]["reason"].endswith("which takes the length of values from 1 to 5")


def test_it_proves_inputs_that_its_sampler_never_draws_and_its_card_has_their_rate(traced, solver):
    records = load(traced, system=solver, attempts=1)([{"values": [a, b]} for a in range(10) for b in (0, 4, 9)])
    assert sum(record["verified"] for record in records) >= 24
    assert "| validation | varied at the bound 5 | greedy |" in (traced / "README.md").read_text()


def test_a_tie_that_only_a_varied_input_has_is_a_warning_and_no_error(traced, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(Variations, "is_solved", lambda *_: True)  # as if the solver broke ties in its own way
    distinct = LARGEST.replace("[rng.randint(0, 9) for _ in range(rng.randint(n - 1, n))]", "rng.sample(range(10), n)")
    fussy = "    def is_right(self, x, answer):\n        return x.values.count(answer) == 1\n"
    (path := tmp_path / "largest.py").write_text(distinct + fussy)
    result = evaluate(traced, system=path, samples=60)
    assert not result["unsound"] and result["varied"]["unsound"] and "On varied inputs only" in caplog.text


def test_it_grows_to_a_larger_bound_with_what_it_has_learned(traced, solver, tmp_path):
    args = TranscriptConfig(tmp_path / "run", bound=8, max_minutes=5, max_steps=150, validation_samples=20)
    trainer = TranscriptTrainer(traced, solver, args)
    small = [{"values": [a, 8, 2, 7]} for a in range(10)]
    assert trainer.evaluate(small)["eval_verifiability"] >= 0.8
    trainer.train()
    trainer.save_model()
    assert evaluate(tmp_path / "run", system=solver, samples=40)["verifiability"] > 0.7
    assert load(tmp_path / "run", system=solver)({"values": [3, 1, 4, 1, 5, 2, 6, 0]})["attempts"] >= 1


def test_a_format_of_fixed_width_grows_too(tmp_path):
    args = TranscriptConfig(tmp_path, bound=10**6, max_steps=1, eval_strategy="no", per_device_train_batch_size=1)
    trainer, before = TranscriptTrainer("builtin:gcd", args=args), load("builtin:gcd").model
    assert torch.equal(trainer.model.lm_head.weight[:4], before.lm_head.weight[:4])
    assert trainer.model.config.sliding_window > before.config.sliding_window
    trainer.train()
    trainer.save_model()
    assert load(tmp_path, attempts=1)({"a": 999_999, "b": 7}, max_tokens=5)["attempts"] == 1


def test_shuffled_weights_prove_nothing_and_eval_names_the_line(traced, solver, cli, tmp_path):
    prover, generator = load(traced, system=solver), torch.Generator().manual_seed(0)
    for weight in prover.model.parameters():
        weight.data = weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight)
    prover.save_pretrained(tmp_path)
    assert evaluate(tmp_path, system=solver, samples=20)["verifiability"] == 0
    assert (
        "largest.py:21  best, place = -1, 0" in cli("eval", "--model", tmp_path, "--system", solver, "--samples", 5).out
    )


def test_embeddings_stay_sums_of_their_factors(traced, solver):
    tokenizer = AutoTokenizer.from_pretrained(traced)
    table = Factors.of(annotation_of(Metadata.of(tokenizer), get_system(solver)), tokenizer).table.to_dense().double()
    assert table.shape[0] > 3 * torch.linalg.matrix_rank(table)
    for name in "model.embed_tokens.weight", "lm_head.weight":
        matrix = weights(traced)[name].double()
        assert torch.allclose(table @ torch.linalg.pinv(table) @ matrix, matrix, atol=1e-4)


def test_rl_expert_iteration_and_export_take_it_as_any_other(traced, solver, cli, tmp_path):
    start = sets(f"system={solver}", "data.validation_samples=20")
    assert (
        cli(
            "train", rl_recipe(tmp_path, "rlvf", traced, learning_rate=1e-4), "--output", tmp_path / "rl", *start
        ).status
        == 0
    )
    assert min(history(tmp_path / "rl", "acceptance")) > 0.7
    recipe = {"model": {"name_or_path": str(tmp_path / "rl")}, "data": {"samples": 32}, "trainer": {"max_steps": 2}}
    (tmp_path / "expert.yaml").write_text(json.dumps(recipe | {"method": {"name": "expert-iteration", "rounds": 2}}))
    result = cli("train", tmp_path / "expert.yaml", "--output", tmp_path / "expert", *start)
    assert result.status == 0, result.err
    assert cli("export", tmp_path / "expert", tmp_path / "clean", "--system", solver).status == 0
    card = (tmp_path / "clean/README.md").read_text()
    assert "The trace annotation, in the scratch encoding" in card and "slots" not in card
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(solver.parent)
        assert run_snippet(tmp_path / "clean")["record"]["verified"]


def test_a_saved_dataset_lends_its_layout(solver, cli, tmp_path):
    assert cli("data", solver, "--output", tmp_path / "rows", "--samples", 40, "--workers", 1).status == 0
    args = TranscriptConfig(tmp_path / "run", max_steps=2, eval_strategy="no")
    trainer = TranscriptTrainer(system=solver, args=args, train_dataset=tmp_path / "rows")
    saved = json.loads((tmp_path / "rows/selfprove.json").read_text())["format"]
    assert trainer.train().global_step == 2 and trainer.task.metadata.options == saved["options"]


@pytest.mark.parametrize("by_file", [True, False])
def test_the_layout_is_fitted_to_the_users_inputs(by_file, solver, tmp_path):
    rows = [{"values": [100 * n, 7]} for n in range(60)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    inputs = {"inputs": tmp_path / "rows.jsonl"} if by_file else {}
    args = TranscriptConfig(tmp_path / "run", annotation="trace", max_steps=1, eval_strategy="no", **inputs)
    trainer = TranscriptTrainer(system=solver, args=args, train_dataset=None if by_file else rows)
    assert trainer.train().global_step == 1 and trainer.task.codec.annotation.layout.widths["best"] == 4


def test_a_trainer_with_no_settings_plans_its_run(solver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = TranscriptTrainer(system=get_system(solver))
    assert (trainer.task.metadata.annotation, trainer.args.max_minutes, trainer.args.stop_at) == ("trace", 30, 0.99)
    assert trainer.args.muon_learning_rate and trainer.model.config.num_hidden_layers == 3
    given = TranscriptConfig("out", model_config={"num_hidden_layers": 1}, learning_rate=0.5, annotation="fields")
    trainer = TranscriptTrainer(system=get_system(solver), args=given)
    assert (trainer.task.metadata.annotation, trainer.args.learning_rate) == ("fields", 0.5)
    assert trainer.model.config.num_hidden_layers == 1 and given.max_steps == -1
    stock = TranscriptConfig("out", annotation="fields", per_device_train_batch_size=8, weight_decay=0.0, optim="sgd")
    args = TranscriptTrainer(system=get_system(solver), args=stock).args
    assert (args.per_device_train_batch_size, args.weight_decay, args.muon_learning_rate) == (8, 0, None)
    own = TranscriptTrainer(system="gcd").task
    assert (own.metadata.annotation, own.args.crop) == ("steps", 4)


def test_a_planned_run_can_be_evaluated_before_it_begins(solver, tmp_path):
    args = TranscriptConfig(str(tmp_path), max_minutes=1, validation_samples=4)
    assert TranscriptTrainer(system=get_system(solver), args=args).evaluate()["eval_verifiability"] == 0


def test_training_draws_more_of_the_steps_that_fail(solver, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "FIRST_CYCLE", 0)
    args = TranscriptConfig(tmp_path, max_minutes=5, max_steps=64, model_config=SMALL, eval_strategy="no")
    trainer = TranscriptTrainer(system=solver, args=args)
    drills, tokenizer = trainer.drills, trainer.task.tokenizer
    hard, size = tokenizer.convert_tokens_to_ids("out:answer.0=5"), 32 * trainer.args.train_batch_size

    def rows_with_it(window):
        return sum(hard in drills[index]["input_ids"] for index in range(window * size, (window + 1) * size))

    usual = rows_with_it(0)
    # A model that has learned all but this token.
    tally = torch.stack([torch.zeros(len(tokenizer)), torch.ones(len(tokenizer))])
    tally[0, hard] = 1
    drills.observe(tally)
    assert rows_with_it(1) > 1.5 * usual > 0
    observed = spy(monkeypatch, type(drills), "observe")
    trainer.add_callback(Stop())
    trainer.train()
    first, last = (losses.sum() / counts.sum() for _, (losses, counts), *_ in (observed[0], observed[-1]))
    assert len(observed) == 20 and first > last > 0


@pytest.mark.parametrize("system", ["gcd", None])
def test_training_goes_back_to_the_rows_that_it_fails_and_to_their_neighbours(system, solver, tmp_path):
    args = TranscriptConfig(tmp_path, max_minutes=5, model_config=SMALL, eval_strategy="no")
    trainer = TranscriptTrainer(system=system or solver, args=args)
    drills, size = trainer.drills, 32 * trainer.args.train_batch_size
    failed = max((drills[index] for index in range(size)), key=lambda row: len(str(row["input"])))
    drills.observe(torch.zeros(2, len(trainer.task.tokenizer)), [failed["input_ids"] + [0, 0]])
    later = [drills[index] for index in range(size, 2 * size)]
    closeness = [SequenceMatcher(None, str(failed["input"]), str(row["input"])).ratio() for row in later]
    assert failed in later and any(0.85 < each < 1 for each in closeness)


def test_inputs_that_the_caller_has_chosen_are_not_varied(solver, tmp_path):
    def distribution(rows=None, **settings):
        args = TranscriptConfig(tmp_path, annotation="fields", eval_strategy="no", **settings)
        return set(TranscriptTrainer(None, solver, args, rows).task.metadata.distribution)

    assert distribution() == {"any", "varied"}
    rows = [{"values": [n, 7]} for n in range(9)]
    assert distribution(distribution="any") == distribution(max_steps=1) == distribution(rows, max_minutes=1) == {"any"}


class Stop(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = control.should_training_stop = state.global_step == 20


def test_the_budget_ends_the_run_and_a_resumed_one_keeps_its_minutes(solver, tmp_path, monkeypatch, capsys):
    def trainer(*callbacks):
        settings = {"model_config": SMALL, "per_device_train_batch_size": 2, "eval_strategy": "no", "logging_steps": 1}
        args = TranscriptConfig(tmp_path, max_minutes=1, **settings)
        return TranscriptTrainer(system=solver, args=args, callbacks=list(callbacks))

    seconds = iter(range(10**6))  # a step takes one
    monkeypatch.setattr(plan, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    assert trainer(Stop()).train().global_step == 20
    resumed = trainer()
    assert resumed.train(resume_from_checkpoint=True).global_step == 60
    rates = [entry["learning_rate"] for entry in resumed.state.log_history if "learning_rate" in entry]
    assert rates[-1] < 0.1 * max(rates) and "At this pace" in capsys.readouterr().err
    assert trainer().train(resume_from_checkpoint=True).global_step == 60


def test_a_run_of_fixed_length_resumes_exactly(solver, tmp_path):
    def trained(folder, checkpoint=None):
        settings = {"model_config": SMALL, "per_device_train_batch_size": 2, "eval_strategy": "no", "save_steps": 3}
        trainer = TranscriptTrainer(None, solver, TranscriptConfig(folder, annotation="trace", max_steps=6, **settings))
        trainer.train(checkpoint)
        trainer.save_model()
        return weights(folder)

    assert same_tensors(trained(tmp_path / "whole"), trained(tmp_path / "resumed", tmp_path / "whole/checkpoint-3"))


@pytest.mark.parametrize("is_chat", [False, True])
def test_a_checkpoint_keeps_the_format_that_was_its_releases_default(is_chat, llm, tmp_path):
    """Release 0.2.0 traced a solver's guards, and taught a chat model `json` in another wording."""
    system = program(tmp_path, GUARDED)
    layout = json.loads((ROOT / "tests/saved/0.2.0/traces.json").read_text())["guarded"]["layout"]
    old = {"annotation": "json", "annotation_options": {"wording": 1}}
    old = old if is_chat else {"annotation": "trace", "annotation_options": {"layout": layout}}

    def trainer(**settings):
        args = TranscriptConfig(tmp_path / "run", max_minutes=5, eval_strategy="no", save_steps=1, **settings)
        return TranscriptTrainer(llm if is_chat else None, system, args, [x.model_dump() for x in inputs_of(system)])

    (first := trainer(max_steps=1, **old)).train()
    (tmp_path / "run/run.json").unlink()  # a script of that release wrote none
    edit_json(tmp_path / "run/checkpoint-1/tokenizer_config.json", lambda saved: as_released(saved, layout))
    resumed = trainer(max_steps=2)
    assert resumed.task.metadata.options == first.task.metadata.options and resumed.train(True).global_step == 2
    assert trainer(max_steps=2, overwrite_output_dir=True).task.metadata.options != first.task.metadata.options


def as_released(saved, layout):
    options = saved["hf_selfprove"]["options"]
    options.pop("wording", None)
    options |= {"layout": layout} if "layout" in options else {}


def test_a_solver_of_two_rounds_is_learned(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "FIRST_CYCLE", 150)
    source = (ROOT / "tests/cases/solvers/two_rounds.py").read_text()
    (path := tmp_path / "bits.py").write_text(source.replace("randint(0, 4)", "randint(0, 1)"))
    small = {"model.config": SMALL, "method.stop_at": 0.7, "data.validation_samples": 10}
    hf_selfprove.train(path, tmp_path / "run", small | {"trainer.per_device_train_batch_size": 8})
    assert Metadata.of(AutoTokenizer.from_pretrained(tmp_path / "run")).annotation == "trace"
    assert evaluate(tmp_path / "run", system=path, distribution="digits", samples=10)["verifiability"] > 0.5


def test_refusals(solver, llm, cli, tmp_path):
    (tmp_path / "halving.py").write_text(LARGEST.replace("enumerate(x.values)", "enumerate(v / 2 for v in x.values)"))
    run = "--output", tmp_path / "run"
    cli("train", tmp_path / "halving.py", *run).refused("halving.py, line 22", "operator /", "format.annotation")
    cli("train", tmp_path / "absent.py", *run).refused("Cannot read the system")
    cli("train", solver, *run, *sets("method.name=grpo", "method.max_minutes=1")).refused("a key of sft")
    cli("train", solver, *run, *sets("method.name=grpo", "trainer.max_steps=1")).refused("RL needs a prover")
    cli("train", solver, *run, *sets(f"model.name_or_path={llm}", "format.annotation=trace")).refused("new model")
    assert not (tmp_path / "run").exists()
    with pytest.raises(SelfProveError, match="greater than 0"):
        TranscriptTrainer(system=solver, args=TranscriptConfig(tmp_path, max_minutes=0))
