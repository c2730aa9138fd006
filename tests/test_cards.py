"""What a card says of the inputs is true, and its snippet runs, whichever way the system was given."""

import sys
import types

import pytest
from helpers import blocks, run_snippet
from toy import Copy, Guess

from hf_selfprove import TranscriptConfig, TranscriptTrainer

HEAVIEST = """
from hf_selfprove import Claim, Message, ProofSystem, Reject


class Load(Message):
    weights: list[int]
    price: int
    urgent: bool


class Weight(Claim):
    answer: int


class HeaviestItem(ProofSystem[Load, Weight]):
    def verify(self, x, claim, coins):
        if claim.answer != max(x.weights):
            raise Reject("not the heaviest")

    def prove(self, x):
        best = 0
        for weight in x.weights:
            if weight > best:
                best = weight
        yield Weight(answer=best)

    def samplers(self):
        def draw(rng, bound):
            weights = [rng.randint(1, 9) for _ in range(rng.randint(2, 30))]
            return Load(weights=weights, price=10 * rng.randint(1, 50), urgent=rng.random() < 0.5)

        return {"any": draw}
"""


def save(folder, system, rows=None, **settings):
    args = TranscriptConfig(folder, max_steps=1, eval_strategy="no", **settings)
    TranscriptTrainer(system=system, args=args, train_dataset=rows).save_model()
    return folder


def card_of(folder):
    return (folder / "README.md").read_text().replace("\\", "")


def test_a_built_in_model(cli, tmp_path):
    assert cli("export", "builtin:gcd", tmp_path).status == 0
    assert "| Input range | Up to 9,999: " in card_of(tmp_path) and run_snippet(tmp_path)["record"]["verified"]


def test_a_traced_system_in_a_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (system := tmp_path / "heaviest item.py").write_text(HEAVIEST)
    save(tmp_path / "run", system, annotation="trace")
    assert cli("eval", "--model", "run", "--system", system, "--samples", 1, "--save").status == 0
    assert cli("export", "run", "clean", "--system", system).status == 0
    assert "lacks its guarantee" in cli("export", "run", "bare").err
    for folder in "clean", "bare":
        card = card_of(tmp_path / folder)
        assert "up to 9,999" not in card.lower() and "| any at the bound 9,999 |" in card
        for field in "weights[] from 1 to 9", "price from 0 to 590 with gaps", "urgent as False or True":
            assert field in card
        assert "the length of weights from 0 to 30" in card
    snippet = run_snippet(tmp_path / "clean")
    assert snippet["record"]["attempts"] >= 1
    usual = {"weights": [1, 9] * 15, "price": 500, "urgent": True}
    changes = [{}, {"weights": [10, 1]}, {"weights": [1] * 31}, {"price": 600}, {"price": 15}]
    records = snippet["prover"]([usual | change for change in changes], max_tokens=1)
    assert [bool(record["attempts"]) for record in records] == [1, 0, 0, 0, 0]


def test_a_class_of_a_script(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", script := types.ModuleType("__main__"))
    exec(HEAVIEST, vars(script))
    run = tmp_path / "run"
    args = TranscriptConfig(run, max_steps=1, validation_samples=2, annotation_options={"limit": 80})
    trainer = TranscriptTrainer(system=script.HeaviestItem(), args=args)
    trainer.train()
    trainer.save_model()
    assert "| Input range | Drawn at the bound 9,999: any |" in card_of(run)
    assert cli("export", run, tmp_path / "clean").status == 0
    for folder in run, tmp_path / "clean":
        snippet = blocks("python", card_of(folder))[0].replace("path/to/this/folder", str(folder))
        assert "# Define the class HeaviestItem here" in snippet
        exec(snippet, scope := {"HeaviestItem": script.HeaviestItem})
        assert scope["record"]["attempts"] >= 1


@pytest.mark.parametrize(("system", "named"), [(Copy, "system=Copy()"), (Guess(challenges=4), '{"challenges": 4}')])
def test_a_class_of_a_module_is_imported(tmp_path, system, named):
    run = save(tmp_path, system)
    assert "from toy import " in card_of(run) and named in card_of(run)
    assert run_snippet(run)["record"]["attempts"] >= 1


def test_a_format_that_holds_only_some_draws_is_not_said_to_reach_the_bound(tmp_path):
    class Sized(Copy):
        def size(self, x):
            return x.n

        def samplers(self):
            return {"mixed": lambda rng, bound: self.input_type(n=rng.choice([rng.randint(0, 99), bound]))}

    assert "| Up to 9,999: mixed |" in card_of(save(tmp_path / "wide", Sized))
    options = {"annotation": "fields", "annotation_options": {"limit": 5}}
    rows = [{"n": n, "answer": n % 10} for n in range(20)]
    assert "| Drawn at the bound 9,999: mixed |" in card_of(save(tmp_path / "narrow", Sized, rows, **options))
