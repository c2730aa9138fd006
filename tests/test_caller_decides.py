"""What is proved is the caller's choice, and the caller's own object judges it."""

import json
import shutil

import pytest
from helpers import edit_json, rl_recipe, sets
from pydantic import PrivateAttr
from served import completion, mock_server
from systems_of_users import PROVE, write_numbers, write_system
from toy import Copy, Digit, Echo, Guess
from transformers import AutoTokenizer, pipeline

import hf_selfprove
from hf_selfprove import (
    Message,
    ProofSystem,
    Reject,
    RLVFConfig,
    RLVFTrainer,
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
)
from hf_selfprove.hub import locate_model
from hf_selfprove.systems.sumcheck.system import SumCheck

TABLES = {
    "tables": [[3, 1, 4, 1, 5, 2, 2, 6, 5, 3, 5, 1, 2, 0, 2, 3], [2, 0, 1, 1, 2, 1, 1, 1, 2, 1, 4, 5, 2, 0, 4, 5]]
}


def changed(folder, change):
    edit_json(folder / "tokenizer_config.json", lambda config: change(config["hf_selfprove"]))
    return folder


@pytest.fixture
def modulo_7(tmp_path):
    folder = shutil.copytree(locate_model("builtin:sumcheck"), tmp_path / "model")
    return changed(folder, lambda record: (record["parameters"].update(modulus=7), record.update(bound=6)))


def test_a_model_cannot_choose_its_statement(cli, modulo_7, tmp_path):
    for command in ["prove", json.dumps(TABLES["tables"])], ["eval"], ["audit"]:
        for named in [], ["--system", "sumcheck"]:
            cli(*command, "--model", modulo_7, *named).refused("modulus=31", "--system sumcheck --parameter modulus=7")
    cli("train", rl_recipe(tmp_path, "rlvf", modulo_7), "--output", tmp_path / "run").refused('{"modulus": 7}')
    tokenizer = AutoTokenizer.from_pretrained(modulo_7)
    for call in (
        lambda: hf_selfprove.load(modulo_7),
        lambda: hf_selfprove.load(modulo_7, system=SumCheck),
        lambda: pipeline("self-proving", model=str(modulo_7)),
        lambda: hf_selfprove.verifier_reward("sumcheck", tokenizer=tokenizer),
        lambda: hf_selfprove.make_dataset("sumcheck", tokenizer=tokenizer),
    ):
        with pytest.raises(SelfProveError, match="made for modulus=7"):
            call()


def test_the_caller_can_accept_it_and_every_record_says_so(modulo_7):
    for choice in {"system": SumCheck(modulus=7)}, {"parameters": {"modulus": 7}}:
        records = hf_selfprove.load(modulo_7, max_tokens=2, **choice)([TABLES, {"tables": 1}])
        assert [(each["system"], each["parameters"]["modulus"]) for each in records] == [("sumcheck", 7)] * 2
    with pytest.raises(SelfProveError, match="made for modulus=7"):  # that choice does not outlast its call
        hf_selfprove.load(modulo_7)


def test_a_later_stage_keeps_the_parameters_that_the_first_has_named(cli, toy_systems, tmp_path):
    first = {"system": {"name": "guess", "parameters": {"challenges": 4}}, "trainer": {"max_steps": 1}}
    (tmp_path / "first.yaml").write_text(json.dumps(first))
    stages = [{"recipe": "first.yaml"}, {"recipe": rl_recipe(tmp_path, "rlvf", "./none").name}]
    (tmp_path / "both.yaml").write_text(json.dumps({"stages": stages}))
    assert (
        cli("train", tmp_path / "both.yaml", "--output", tmp_path / "run", *sets("data.validation_samples=2")).status
        == 0
    )
    assert hf_selfprove.load(tmp_path / "run", parameters={"challenges": 4}).system.rounds == 5


def test_other_code_than_the_model_recorded_judges_only_if_it_is_named(cli, tmp_path):
    system = write_system(tmp_path, PROVE)
    recipe = {"system": str(system), "data": {"inputs": str(write_numbers(tmp_path))}, "trainer": {"max_steps": 1}}
    (tmp_path / "own.yaml").write_text(json.dumps(recipe))
    hf_selfprove.train(tmp_path / "own.yaml", tmp_path / "run", {"trainer.eval_strategy": "no"})
    assert hf_selfprove.load(tmp_path / "run", system=system).system.name == "last-digit"
    write_system(tmp_path, PROVE, change=("% 10", "% 9"))
    assert "was made with the verifier" in cli("prove", "--model", tmp_path / "run", "--system", system, 17).err
    cli("prove", "--model", tmp_path / "run", 17).refused("is not installed", "last_digit.py with --system")


def test_what_the_systems_file_imports_is_part_of_the_recorded_verifier(cli, tmp_path):
    def written(name, modulus):
        (folder := tmp_path / name / "digit_rules").mkdir(parents=True)
        (folder / "last.py").write_text("from . import limits\nMODULUS = limits.MODULUS\n")
        (folder / "limits.py").write_text(f"MODULUS = {modulus}\n")
        (folder / "unused.py").write_text(name)
        return write_system(folder.parent, PROVE, "\nimport json\nfrom digit_rules.last import MODULUS\n")

    system, model = written("ours", 10), tmp_path / "run"
    recipe = {"system": str(system), "data": {"inputs": str(write_numbers(tmp_path))}, "trainer": {"max_steps": 1}}
    (tmp_path / "own.yaml").write_text(json.dumps(recipe))
    hf_selfprove.train(tmp_path / "own.yaml", model, {"trainer.eval_strategy": "no"})
    card = (model / "README.md").read_text()
    assert "rules/last.py" in card and "rules/limits.py" in card and "unused.py" not in card

    def warnings(system):
        return cli("prove", "--model", model, "--system", system, 17).err.count("was made with the verifier")

    assert (warnings(written("same", 10)), warnings(other := written("other", 9))) == (0, 1)
    assert "digit_rules/limits.py" in cli("export", model, tmp_path / "space", "--space", "--system", system).err
    assert (tmp_path / "space/system/digit_rules/limits.py").read_text() == "MODULUS = 10\n"
    changed(model, lambda record: record["verifier"].pop("imports"))  # as 0.2.0 wrote it
    assert warnings(other) == 0


@pytest.mark.parametrize(
    "origin", [None, {"file": "copy.py", "sha256": "0" * 64}, {"package": "toy-systems", "version": "0.9"}]
)
def test_an_installed_system_judges_a_model_of_other_code_only_if_it_is_named(
    cli, learner, toy_systems, tmp_path, origin
):
    folder = changed(shutil.copytree(learner, tmp_path / "model"), lambda record: record.update(verifier=origin))
    cli("prove", "--model", folder, 17).refused("The one here is from the package toy-systems 1.0", "--system")
    assert cli("prove", "--model", folder, "--system", "copy", "--json", 17).records[0]["attempts"] == 1


class Near(Copy):
    slack: int = 0

    def verify(self, x, claim, coins):
        if abs(claim.answer - x.n % 10) > self.slack:
            raise Reject("too far")


def test_an_earlier_call_changes_no_later_verdict(toy_systems):
    claim = {"n": 17, "answer": 3}
    hf_selfprove.verifier_reward(Near(slack=10))
    assert hf_selfprove.verify(Near, claim)["reason"] == "too far"
    with pytest.raises(SelfProveError, match="Unknown proof system 'near'"):
        hf_selfprove.verify("near", claim)
    hf_selfprove.verifier_reward(Guess(challenges=4))
    with mock_server(lambda _: completion("{}")) as url:
        assert hf_selfprove.load("llm", system="guess", base_url=url).system.challenges == 3


def test_a_class_that_has_been_mended_since_the_training_judges_no_more(tmp_path):
    class Mended(Copy):
        def verify(self, x, claim, coins):
            pass

    TranscriptTrainer(system=Mended, args=TranscriptConfig(tmp_path, max_steps=1, eval_strategy="no")).save_model()

    class Mended(Copy):
        def verify(self, x, claim, coins):
            raise Reject("mended")

    with pytest.raises(SelfProveError, match=r"'mended' is not installed.*`system=`"):
        hf_selfprove.load(tmp_path)
    assert hf_selfprove.load(tmp_path, system=Mended).verify({"n": 17, "answer": 3})["reason"] == "mended"


class Banning(Copy):
    name = "copy"
    _banned: set = PrivateAttr(default_factory=set)

    def verify(self, x, claim, coins):
        if claim.answer in self._banned:
            raise Reject("banned")
        Copy.verify(self, x, claim, coins)


def test_the_callers_own_object_judges_on_every_path(learner, tmp_path):
    system, inputs = Banning(), [{"n": n} for n in range(1000, 1100)]
    prover = hf_selfprove.load(learner, system=system)
    assert any(record["verified"] for record in prover(inputs))
    system._banned = set(range(10))
    stock = pipeline("self-proving", model=str(learner), system=system)
    for each in prover, stock:
        assert each.system is system and not any(record["verified"] for record in each(inputs))
    assert hf_selfprove.verify(system, {"n": 17, "answer": 7})["reason"] == "banned"
    assert hf_selfprove.evaluate(learner, system=system, samples=50)["verifiability"] == 0
    reward = hf_selfprove.verifier_reward(system, tokenizer=prover.tokenizer)
    assert reward(completions=["7"], input=[{"n": 17}]) == [0]
    with pytest.raises(SelfProveError, match="banned"):
        hf_selfprove.make_dataset(system, samples=1)
    trainer = RLVFTrainer(learner, system, RLVFConfig(tmp_path, max_steps=2, logging_steps=1, eval_strategy="no"))
    trainer.train()
    assert trainer.state.log_history[0]["rejected/banned"] > 0.5 and trainer.state.log_history[0]["acceptance"] == 0


def test_other_repetitions_keep_the_objects_private_state():
    class Closing(Echo):
        _is_open: bool = PrivateAttr(True)

        def verify(self, x, claim, coins):
            if not self._is_open:
                raise Reject("closed")

    system = Closing()
    with mock_server(lambda _: completion('{"answer": 7}')) as url:
        prover = hf_selfprove.load("llm", system=system, base_url=url, repetitions=5).prover()
    system._is_open = False
    assert prover.system.runs == 5 and not prover.system._is_open


def test_an_input_of_no_length_is_still_recorded():
    class Items(Message):
        items: list[int]

        def __len__(self):
            return len(self.items)

    class Counting(ProofSystem[Items, Digit]):
        def verify(self, x, claim, coins):
            if claim.answer != len(x):
                raise Reject("wrong count")

    record = hf_selfprove.verify(Counting, {"items": [], "answer": 0})
    assert record["verified"] and record["input"] == {"items": []}


def test_a_recipes_parameters_hold_for_that_recipe_alone(toy_systems, tmp_path):
    settings = {"system": {"name": "guess", "parameters": {"challenges": 4}}, "format": {}, "trainer.max_steps": 1}
    hf_selfprove.train("gcd/tl", tmp_path, settings | {"data.validation_samples": 1})
    with pytest.raises(SelfProveError, match="challenges=4"):
        hf_selfprove.load(tmp_path)
