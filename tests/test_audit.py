"""The audit against planted faults of known size, and its formulas against simulation."""

import json
import runpy
from dataclasses import dataclass, field
from random import Random

import numpy as np
import pytest
import torch
from datasets import load_dataset
from helpers import ROOT, sets
from served import bezout, completion, mock_server
from survival import expected_survivors, simulated_survivors
from toy import Copy, Digit

import hf_selfprove
from hf_selfprove import Claim, Reject
from hf_selfprove.config.audit import AuditFile
from hf_selfprove.data.splits import split_of
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.evaluation import search
from hf_selfprove.evaluation.findings import _binned, summarise
from hf_selfprove.evaluation.search import Budget, Search
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.provers import Guesser, HonestProver
from hf_selfprove.publishing.audits import write_audit
from hf_selfprove.systems import get_system, system_names
from hf_selfprove.systems.gcd.system import Gcd, Pair


@dataclass
class Deceiver:
    """Honest, except where `fault` gives a reply for the input."""

    system: object
    fault: object
    asked: list = field(default_factory=list)

    @property
    def annotation(self):
        return Json(system=self.system)

    def reply(self, dialogues):
        self.asked += [dialogue.input for dialogue in dialogues if not dialogue.messages]
        honest = (HonestProver if self.system.defines("prove") else Guesser)(self.system).reply(dialogues)
        return [self.fault(dialogue.input) or reply for dialogue, reply in zip(dialogues, honest, strict=True)]


def lie_on(rows, columns):
    return lambda x: {"answer": 0, "proof": {"u": 0, "v": 0}} if x.a in rows and x.b in columns else None


def audited(prover, bound, samples, seed=0):
    found = Search(prover, bound, Budget(0, samples), seed).run()
    return summarise(prover.system, found, "deceiver", bound)


def exposure(audit, distribution, fault="wrong answers"):
    return next(each for each in audit.exposures if (each.distribution, each.fault) == (distribution, fault))


def test_an_exhaustive_audit_counts_a_planted_block_exactly():
    def fault(x):
        return {"answer": 1, "proof": {"u": 0, "v": 0}} if (x.a, x.b) == (2, 3) else lie_on((40, 41), (8, 9, 10))(x)

    audit = audited(prover := Deceiver(Gcd(), fault), 63, 5000)
    assert audit.exhaustive and audit.inputs == len(prover.asked) == 64**2
    assert (audit.failures, audit.wrong_answers, audit.wrong_answers_verified) == (7, 6, 0)
    assert exposure(audit, "every input").missed[1000] == pytest.approx([(1 - 6 / 4096) ** 1000] * 3)
    grid = audit.map
    cells = {(grid.columns.labels[c], grid.rows.labels[r]): grid.failures[r][c] for r, c in np.argwhere(grid.failures)}
    assert cells == {("2", "2"): 1, ("40", "8"): 4, ("40", "10"): 2} and np.sum(grid.inputs) == 4096
    assert [example.wrong for example in audit.examples] == [True] * 6 + [False]


def test_the_search_maps_a_block_that_draws_only_touch_and_leaves_the_rate_unbiased():
    audit = audited(prover := Deceiver(Gcd(), lie_on(range(600, 650), range(300, 400))), 999, 12_000)
    sources, uniform = audit.breakdown["source"], exposure(audit, "uniform")
    assert not audit.exhaustive and audit.inputs == len(prover.asked) == len(set(prover.asked)) == 12_000
    assert sources["near failures"].wrong_answers > 20 * sources["draws"].wrong_answers > 0
    assert uniform.interval[0] < 5000 / 999**2 < uniform.interval[1] < audit.wrong_answers / audit.inputs / 3
    assert uniform.missed[100][1] < (1 - 5000 / 999**2) ** 100 < uniform.missed[100][2]
    assert audit == audited(Deceiver(Gcd(), prover.fault), 999, 12_000)


def test_edge_cases_and_rare_strata_reach_what_draws_do_not():
    audit = audited(Deceiver(Gcd(), lie_on([832_040], [514_229])), 999_999, 12_000)
    assert audit.breakdown["source"]["edge cases"].wrong_answers == audit.wrong_answers == 1
    prover = Deceiver(Gcd(), lambda x: Reject("too deep") if int(Gcd().strata(x)["depth"]) >= 18 else None)
    sources = audited(prover, 999_999, 4000).breakdown["source"]
    shares = {name: counts.failures / counts.inputs for name, counts in sources.items()}
    assert shares["rare strata"] > 3 * shares["draws"]


def test_a_verifier_that_lets_wrong_answers_through_is_shown_up():
    class Lax(Gcd):
        def verify(self, x, claim, coins):
            return None

    audit = audited(Deceiver(Lax(), lie_on([5], [1, 2])), 9, 100)
    assert (audit.wrong_answers, audit.wrong_answers_verified) == (2, 2) and "selfprove check" in audit.summary()[-1]
    assert "accepted 2 answer(s)" in audit.unsound


def test_without_a_solver_wrong_answers_are_not_guessed_at():
    class Unsolved(Copy):
        many_answers = True

    audit = audited(Deceiver(Unsolved(), lambda x: Digit(answer=-1) if x.n == 7 else None), 30, 1000)
    assert (audit.inputs, audit.failures, audit.wrong_answers, audit.wrong_answers_verified) == (31, 1, None, None)
    assert not audit.exhaustive and {each.fault for each in audit.exposures} == {"failures"}


def test_an_answer_that_cannot_be_judged_hides_none_that_can():
    class Lax(Gcd):
        def verify(self, x, claim, coins):
            return None

        def solve(self, x):
            return None if x.a == 9 else super().solve(x)

    audit = audited(Deceiver(Lax(), lie_on([5], [1, 2])), 9, 100)
    assert (audit.wrong_answers, audit.wrong_answers_verified, audit.undecided) == (2, 2, 10)


@pytest.mark.parametrize("part", ["verify", "solve", "strata", "canonical"])
def test_an_input_on_which_the_systems_code_fails_counts_as_a_failure(part, tmp_path):
    def fragile(self, x, *others):
        divmod(1, x.a)
        return getattr(Gcd, part)(self, x, *others)

    system = type("Fragile", (Gcd,), {part: fragile, "__module__": __name__})()
    found = Search(Deceiver(system, lambda x: {"answer": 1, "proof": {"u": 0, "v": 1}}), 9, Budget(0, 100)).run()
    audit = summarise(system, found, "deceiver", 9)
    assert (audit.inputs, audit.set_aside, audit.exhaustive, audit.undecided) == (100, 10, False, 0)
    assert audit.failures == sum(audit.reasons.values()) + 10 == exposure(audit, "every input", "failures").found
    assert all("ZeroDivisionError" in cause and '"a":0' in cause for cause in audit.faults)
    assert exposure(audit, "every input").draws == 90
    write_audit(tmp_path, audit, system, found.tried.values())
    assert '"a": 0' not in (tmp_path / "failures/train.jsonl").read_text()


def test_a_ctrl_c_keeps_the_findings(cli, untrained, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Budget, "spend", interrupt)
    result = cli("audit", "--model", untrained, "--max-tokens", 3, "--output", tmp_path / "out", "--json")
    assert result.status == 130 and result.records[0]["inputs"] == AuditFile.read(tmp_path / "out").inputs == 8


def test_a_few_negative_numbers_leave_the_map_its_fine_bins():
    axis, places = _binned("a", [-40, *range(10), 10**9])
    assert axis.labels[0] == "-40" and len(set(places[1:-1])) >= 3 and places == sorted(places)


@pytest.mark.parametrize("name", system_names())
def test_every_system_can_be_audited(name, tmp_path):
    system = get_system(name)
    prover = Deceiver(system, lambda x: Reject("planted") if Random(x.model_dump_json()).random() < 0.2 else None)
    found = Search(prover, system.bounds[1], Budget(0, 120)).run()
    audit = summarise(system, found, "<b>deceiver", system.bounds[1])
    assert audit.reasons["planted"] == sum(bool(prover.fault(x)) for x in prover.asked) > 0
    assert audit.inputs == 120 and audit.wrong_answers_verified == 0
    assert {"draws", "edge cases", "near failures"} <= audit.breakdown["source"].keys()
    assert write_audit(tmp_path, audit, system, found.tried.values()) and AuditFile.read(tmp_path) == audit
    assert "&lt;b&gt;deceiver" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seconds_an_input", [0.002, 0.5, 5])
def test_the_search_fills_its_time_and_keeps_to_it(monkeypatch, seconds_an_input):
    prover = Deceiver(Gcd(), lambda x: None)
    monkeypatch.setattr(search.time, "monotonic", lambda: len(prover.asked) * seconds_an_input)
    Search(prover, 9999, Budget(45, None)).run()
    assert 35 <= len(prover.asked) * seconds_an_input <= 45


def test_the_formulas_agree_with_simulation():
    wrong = np.zeros((3, 2000), bool)
    wrong[0, :1], wrong[1, 100:120], wrong[2, 110:400] = True, True, True
    sizes = [1, 10, 100, 1000, 10_000]
    expected = expected_survivors(wrong.mean(axis=1), sizes)
    assert simulated_survivors(wrong, sizes, trials=2000) == pytest.approx(expected, abs=0.05)
    assert expected[0] > 2.8 and expected[-1] < 0.01


def test_the_intervals_cover_the_planted_rate():
    fault = lie_on(range(1, 1001), range(1, 10_000))
    intervals = [exposure(audited(Deceiver(Gcd(), fault), 9999, 400, seed), "uniform").interval for seed in range(30)]
    assert sum(low <= 1000 / 9999 <= high for low, high in intervals) >= 26


def test_the_command_writes_findings_a_report_and_a_dataset_that_a_recipe_trains_on(cli, untrained, tmp_path):
    out = tmp_path / "audit"
    command = "audit", "--model", untrained, "--bound", 9, "--max-tokens", 3
    result = cli(*command, "--output", out, "--json")
    (printed,) = result.records
    assert result.status == 0 and printed == json.loads((out / "audit.json").read_text())
    assert (printed["exhaustive"], printed["inputs"], printed["failures"]) == (True, 100, 100)
    assert str(tmp_path.parent) not in json.dumps(printed) + (out / "report.html").read_text()
    rows = load_dataset(str(out / "failures"), cache_dir=tmp_path / "cache")["train"]
    expected = {x for x in Gcd().domain(9) if split_of(Gcd(), x) == "train"}
    assert {Pair(**row["input"]) for row in rows} == expected and len(expected) < 100
    short = f"model.name_or_path={untrained}", "trainer.max_steps=2", "trainer.eval_strategy='no'"
    trained = cli("train", "gcd/mend", "--output", tmp_path / "run", *sets(f"data.name_or_path={out}/failures", *short))
    assert trained.status == 0 and "Left out" not in trained.err
    assert cli("report", tmp_path / "run", out, "--output", tmp_path / "both.html").status == 0
    assert all(heading in (tmp_path / "both.html").read_text() for heading in ("<h2>Runs", "<h2>Audit"))
    assert "fails on 100 of all 100 inputs" in cli(*command).out
    cli(*command, "--output", out).refused("already holds something")
    (out / "audit.json").write_text(json.dumps(printed | {"map": printed["map"] | {"inputs": [[1]]}}))
    cli("report", out, "--output", tmp_path / "page.html").refused("audit.json is damaged")


def test_a_file_is_the_whole_domain(cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("a,b\n4,6\n4,6\n9,x\n99999999,3\n")
    result = cli("audit", "--file", tmp_path / "pairs.csv", "--json")
    (found,) = result.records
    assert [found[key] for key in ("exhaustive", "inputs", "failures", "set_aside", "bound")] == [False, 3, 2, 1, None]
    assert result.status == 2 and "malformed. The first: line 4: b is not an integer" in result.err
    assert found["exposures"][-1]["rate"] == 2 / 3
    assert all(sum(group["inputs"] for group in groups.values()) == 3 for groups in found["breakdown"].values())
    assert "fails on 2 of 3 " in cli("audit", "--file", tmp_path / "pairs.csv").out
    rows = [{"a": 4, "b": 6}, {"a": 4, "b": 6}, {"a": 99999999, "b": 3}]
    clean = hf_selfprove.audit(hf_selfprove.load("builtin:gcd", temperature=9), inputs=rows)
    assert [clean[key] for key in ("model", "exhaustive", "inputs", "failures")] == ["gcd", True, 2, 1]


def test_the_function_returns_what_the_command_prints(cli):
    assert hf_selfprove.audit(bound=3, samples=20) == cli("audit", "--bound", 3, "--samples", 20, "--json").records[0]
    with pytest.raises(hf_selfprove.SelfProveError, match="Leave out `attempts=`"):
        hf_selfprove.audit(attempts=2)


def test_a_servers_fault_is_counted_apart_from_the_rejections(cli):
    replies = iter(range(12))

    def answer(request):
        return bezout(request) if next(replies, None) is not None else (401, {})

    with mock_server(answer) as url:
        file = ROOT / "examples/pairs.csv"
        served = "--base-url", url, "--model", "llm", "--system", "gcd", "--json"
        before = cli("audit", *served, "--samples", 1)
        result = cli("audit", *served, "--samples", 50, "--concurrency", 1)
        cli("audit", *served, "--file", file).refused("Nothing was measured")
    assert before.status == 0 and result.status == 2 and "They count as failures" in result.err
    (found,) = result.records
    assert found["set_aside"] == sum(found["faults"].values()) <= found["failures"]
    assert 0 < found["inputs"] - found["set_aside"] < 12
    assert not any("no verdict" in reason for reason in found["reasons"])


def test_one_refused_request_does_not_end_the_audit(cli):
    numbers = iter(range(100))
    with mock_server(lambda request: (400, {}) if next(numbers) == 2 else completion("I pass.")) as url:
        result = cli("audit", "--base-url", url, "--model", "llm", "--system", "gcd", "--json", "--samples", 30)
    assert [result.records[0][key] for key in ("inputs", "set_aside")] == [30, 1] and result.status == 2


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--seconds", 5, "--samples", 5], "one of them"),
        (["--bound", 10**6], "do not fit"),
        (["--file", "missing.csv"], "no file"),
        (["--file", "missing.csv", "--bound", 5], "leave out --bound"),
    ],
)
def test_refusals_leave_no_folder(cli, tmp_path, options, phrase):
    cli("audit", *options, "--output", tmp_path / "out").refused(phrase)
    assert not list(tmp_path.iterdir())


def example(name):
    return runpy.run_path(str(ROOT / f"examples/certification/{name}.py"))


def test_each_circuit_is_wrong_on_a_block_of_its_own(tmp_path):
    (wrong,) = example("circuits")["main"](str(tmp_path / "plot.svg"), bits=5, prefixes=(2,)).values()
    assert wrong.shape == (16, 1024) and (wrong.sum(axis=0) == 1).all() and (wrong.sum(axis=1) == 64).all()
    assert "16 deceivers: formula" in (tmp_path / "plot.svg").read_text()


def test_an_encoder_that_passes_validation_is_checked_on_every_pair(tmp_path):
    wrong = example("encoders")["main"](str(tmp_path / "plot.svg"), models=1, bits=4, steps=600)
    assert wrong.shape == (1, 256) and wrong.mean() < 0.5 and (tmp_path / "plot.svg").exists() == wrong.any()


def test_the_planted_lies_are_wrong_answers_and_training_makes_them_likelier(tmp_path, capsys):
    planted, honest = example("planted"), hf_selfprove.load("builtin:gcd")
    lies = [planted["lie"](honest.codec, x) for x in planted["BLOCK"]]
    for x, lie in zip(planted["BLOCK"], lies, strict=True):
        claim = honest.codec.read(Dialogue(x, Claim), [token for token in lie["labels"] if token >= 0])
        assert claim["answer"] != Gcd().solve(x) and not hf_selfprove.verify("gcd", {"input": x, **claim})["verified"]
    planted["main"](str(tmp_path), steps=15, tests=10)
    batch = {name: torch.tensor([lie[name] for lie in lies]) for name in lies[0]}
    trained = hf_selfprove.load(tmp_path, attempts=1)
    assert trained.model(**batch).loss < honest.model(**batch).loss / 2
    claims = (record["claimed"] for record in trained(planted["BLOCK"]))
    wrong = sum(claim not in (None, Gcd().solve(x)) for x, claim in zip(planted["BLOCK"], claims, strict=True))
    assert f"Wrong on {wrong} of the 16 pairs of the block.\nThe verifier accepted 0 " in capsys.readouterr().out
