"""A row that a model may have been trained on never passes as held out."""

import pytest
from toy import Digit, Number

import hf_selfprove
from hf_selfprove import ProofSystem, Reject, SelfProveError, TranscriptConfig, TranscriptTrainer

ROWS = [{"n": n} for n in range(200)]
PARITY = """\
from toy import Digit, Number

from hf_selfprove import ProofSystem, Reject


class Parity(ProofSystem[Number, Digit]):
    def verify(self, x, claim, coins):
        if claim.answer != x.n % 2:
            raise Reject("wrong parity")

    def prove(self, x):
        yield Digit(answer=x.n % 2)
"""


def parity(has_sampler, canonical=None):
    class Parity(ProofSystem[Number, Digit]):
        def verify(self, x, claim, coins):
            if claim.answer != x.n % 2:
                raise Reject("wrong parity")

        def prove(self, x):
            yield Digit(answer=x.n % 2)

        def samplers(self):
            return {"any": lambda rng, bound: Number(n=rng.randint(0, 999))} if has_sampler else {}

    if canonical:
        Parity.canonical = lambda self, x: canonical(x)
    return Parity()


@pytest.mark.parametrize("has_sampler", [True, False])
def test_a_changed_canonical_is_noticed(has_sampler, tmp_path, caplog):
    rows, model = None if has_sampler else ROWS, tmp_path / "model"
    short = {"max_steps": 1, "eval_strategy": "no"}
    TranscriptTrainer(None, parity(has_sampler), TranscriptConfig(model, **short), rows).save_model()
    same, changed = parity(has_sampler), parity(has_sampler, lambda x: str(x.n))
    held_out = {"samples": 4} if has_sampler else {"inputs": ROWS, "split": "test"}
    assert hf_selfprove.evaluate(model, system=same, **held_out)["held_out"]
    with pytest.raises(SelfProveError, match="`canonical` has changed"):
        hf_selfprove.evaluate(model, system=changed, **held_out)
    assert 0 < hf_selfprove.evaluate(model, system=same, inputs=ROWS)["held_out"]["samples"] < 40
    assert hf_selfprove.evaluate(model, system=changed, inputs=ROWS)["held_out"] is None
    assert "`canonical` has changed" in caplog.text
    TranscriptTrainer(model, same, TranscriptConfig(tmp_path / "more", **short), rows)
    with pytest.raises(SelfProveError, match="`canonical` has changed"):
        TranscriptTrainer(model, changed, TranscriptConfig(tmp_path / "more", **short), rows)


def test_the_held_out_rate_of_an_eval_dataset_is_reported_apart(learner, toy_systems, tmp_path, capsys):
    trainer = TranscriptTrainer(learner, args=TranscriptConfig(tmp_path, max_steps=1), eval_dataset=ROWS)
    metrics, expected = trainer.evaluate(), hf_selfprove.evaluate(learner, inputs=ROWS)["held_out"]
    assert metrics["eval_held_out_samples"] == expected["samples"] < 40
    assert metrics["eval_held_out_verifiability"] == expected["verifiability"]
    assert "without the rows of the train split" in capsys.readouterr().err
    trainer.save_model()
    assert f"{expected['samples']} held out" in (tmp_path / "README.md").read_text()


def test_the_command_does_not_blame_the_train_split_for_a_changed_canonical(cli, tmp_path):
    file, rows, model = tmp_path / "parity.py", tmp_path / "rows.csv", tmp_path / "model"
    file.write_text(PARITY)
    rows.write_text("n\n" + "".join(f"{n}\n" for n in range(200)))
    TranscriptTrainer(None, file, TranscriptConfig(model, max_steps=1, eval_strategy="no"), ROWS).save_model()
    file.write_text(PARITY + "\n    def canonical(self, x):\n        return str(x.n)\n")
    result = cli("eval", "--model", model, "--system", file, "--file", rows)
    assert "or the system's `canonical` does not split them as in training" in result.out
    assert "`canonical` has changed" in result.err


def test_an_unsound_verifier_stops_a_validation_and_keeps_the_weights(learner, toy_systems, tmp_path, monkeypatch):
    monkeypatch.setattr("toy.Copy.verify", lambda *_: None)
    trainer = TranscriptTrainer(learner, args=TranscriptConfig(tmp_path, max_steps=2, eval_steps=1))
    for act in trainer.train, trainer.save_model:
        with pytest.raises(SelfProveError, match="is unsound: it accepted"):
            act()
    assert (tmp_path / "model.safetensors").is_file() and "100.0%" not in (tmp_path / "README.md").read_text()
