"""Claims whose proof is in fields beside the answer, and a `prove` that returns its claim."""

import json

import pytest
from helpers import TINY, sets
from served import completion, mock_server
from transformers import AutoTokenizer

import hf_selfprove
from hf_selfprove import Challenge, Claim, Message, ProofSystem, Reject, check, make_dataset, verify

# `labels` is also a column of our datasets, and `output` is a name for a model's reply.
SYSTEM = """
from __future__ import annotations

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Numbers(Message):
    xs: list[int]


class Counts(Claim):
    answer: dict[int, int]
    labels: dict[int, int]
    output: str
    repeated: list[int] | None = None


class Tally(ProofSystem[Numbers, Counts]):
    statement = "Count each number, say where it first stands, mark the odd ones, and list any that repeat."
    examples = [{"input": {"xs": [5]}, "answer": {5: 1}, "labels": {5: 0}, "output": "o"}]

    def verify(self, x, claim, coins):
        if claim.answer != {n: x.xs.count(n) for n in x.xs}:
            raise Reject("a count is wrong")
        if claim != self.prove(x):
            raise Reject("the proof is wrong")

    def prove(self, x):
        counts = {n: x.xs.count(n) for n in x.xs}
        return Counts(
            answer=counts,
            labels={n: x.xs.index(n) for n in counts},
            output="".join("o" for n in x.xs if n % 2),
            repeated=sorted(n for n in counts if counts[n] > 1) or None,
        )

    def samplers(self):
        return {"digits": lambda rng, bound: Numbers(xs=rng.choices(range(10), k=rng.randint(1, 3)))}
"""
X, ANSWER = {"xs": [3, 2, 3]}, {"2": 1, "3": 2}
PROOF = {"labels": {"2": 1, "3": 0}, "output": "oo", "repeated": [3]}
EVEN = {"input": {"xs": [4]}, "answer": {"4": 1}, "proof": {"labels": {"4": 0}, "output": "", "repeated": None}}


def written(folder, *changes):
    source = SYSTEM
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    (folder / "tally.py").write_text(source)
    return folder / "tally.py"


@pytest.fixture
def tally(tmp_path):
    return written(tmp_path)


def claim_of(record):
    return {key: record[key] for key in ("input", "answer", "proof")}


def honest_reply(request):
    is_even = request["messages"][-1]["content"].endswith("[4]}")
    claim = {"answer": EVEN["answer"], **EVEN["proof"]} if is_even else {"answer": ANSWER, **PROOF}
    return completion(f"I counted.\n{json.dumps(claim)}")


@pytest.mark.parametrize(
    "claim",
    [
        {"answer": ANSWER, **PROOF},
        {"answer": ANSWER, "proof": PROOF},
        {"answer": ANSWER, "proof": json.dumps(PROOF)},
        {"answer": ANSWER, "proof": PROOF, "labels": [-100, 7]},
        {"answer": ANSWER, "proof": PROOF | {"answer": {"9": 9}}},
        {"completion": json.dumps({"answer": ANSWER, **PROOF})},
        {"completion": json.dumps({"answer": ANSWER, "proof": PROOF})},
    ],
)
def test_a_record_holds_the_other_fields_under_proof(tally, claim):
    record = verify(tally, {"input": X, **claim})
    assert record["verified"] and claim_of(record) == {"input": X, "answer": ANSWER, "proof": PROOF}
    assert verify(tally, record) == record


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"answer": ANSWER}, "labels is missing"),
        ({"answer": ANSWER, **PROOF, "output": "o"}, "the proof is wrong"),
        ({"answer": ANSWER, "proof": "trust me"}, "proof is not a record with the fields labels, output, repeated"),
        ({"answer": ANSWER, "proof": {"labels": {}, "output": "", "repeats": [3]}}, "'repeats' may stand for it"),
        ({"answer": ANSWER, "labels": {}, "output": "", "repeats": [3]}, "'repeats' may stand for it"),
        ({"completion": f"<answer>{json.dumps(ANSWER)}</answer>"}, "answer is missing"),
    ],
)
def test_a_missing_or_wrong_part_is_named(tally, claim, reason):
    record = verify(tally, {"input": X, **claim})
    assert record["answer"] is None and reason in record["reason"]


def test_arguments_and_columns_are_the_fields(cli, tally, tmp_path):
    shown = 'xs=[3,2,3]  answer={"2":1,"3":2}  verified  (labels={"2":1,"3":0} output=oo repeated=[3])\n'
    assert cli("verify", tally, "[3,2,3]", "{2: 1, 3: 2}", "{2: 1, 3: 0}", "oo", "[3]").out == shown
    (tmp_path / "claims.csv").write_text("xs;Answer;Labels;Output\n[4];{4: 1};{4: 0};\n")
    assert claim_of(cli("verify", tally, "--file", tmp_path / "claims.csv", "--json").records[0]) == EVEN


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_what_prove_writes_is_read_back_by_verify(cli, tally, tmp_path, suffix):
    proved, again, requests = tmp_path / f"proved.{suffix}", tmp_path / f"again.{suffix}", []
    with mock_server(lambda request: requests.append(request) or honest_reply(request)) as url:
        options = "--system", tally, "--base-url", url, "--model", "chat", "--output", proved
        assert cli("prove", "[3,2,3]", "[4]", *options).status == 0
    result = cli("verify", tally, "--file", proved, "--output", again, "--json")
    assert list(map(claim_of, result.records)) == [{"input": X, "answer": ANSWER, "proof": PROOF}, EVEN]
    assert cli("verify", tally, "--file", again, "--json").records == result.records
    prompt = requests[0]["messages"][-1]["content"]
    assert '"output": "<text>", "repeated": [<integer>, ...] or null}' in prompt and '"proof"' not in prompt
    assert 'Example reply: {"answer":{"5":1},"labels":{"5":0},"output":"o","repeated":null}' in prompt


def test_check_finds_a_field_that_the_verifier_trusts(tally, tmp_path):
    labelled = [{"input": X, "answer": ANSWER, **PROOF, "output": text, "expect": text == "oo"} for text in ("oo", "")]
    report = check(tally, samples=5, claims=labelled)
    assert not report["faults"] and not any("annotation" in gap or "malformed" in gap for gap in report["untested"])
    trusting = ("claim.answer != {n: x.xs.count(n) for n in x.xs}", "claim.answer.keys() != claim.labels.keys()")
    assert check(written(tmp_path, trusting, ("claim != self.prove(x)", "False")), samples=5)["faults"]


def test_a_dataset_keeps_its_columns_and_trains_a_model(cli, tally, tmp_path):
    settings = sets(*TINY, "format.annotation=fields", "format.options.limit=60")
    assert cli("train", tally, *settings, "--output", tmp_path / "model").status == 0
    rows = make_dataset(tally, tokenizer=AutoTokenizer.from_pretrained(tmp_path / "model"), samples=20)
    assert rows.column_names == ["input", "answer", "proof", "prompt", "completion", "input_ids", "labels"]
    assert all(verify(tally, row)["verified"] and row["completion"].split()[0] == "labels:" for row in rows)
    assert {"repeated:" in row["completion"] for row in rows} == {True, False}
    rows.to_parquet(tmp_path / "rows.parquet")
    assert cli("verify", tally, "--file", tmp_path / "rows.parquet").status == 0
    again = *sets(f"data.name_or_path={tmp_path / 'rows.parquet'}"), "--output", tmp_path / "again"
    assert cli("train", tally, *settings, *again).status == 0


def test_the_reward_reads_the_fields_of_a_reply(tally, llm):
    reward = hf_selfprove.verifier_reward(tally, tokenizer=AutoTokenizer.from_pretrained(llm))
    replies = [json.dumps({"answer": ANSWER, **PROOF, "output": text}) for text in ("oo", "o")]
    assert reward(completions=replies, input=[X, X]) == [1.0, 0.0]


def test_a_constrained_model_writes_every_field(tmp_path, llm):
    types = [("answer: dict[int, int]", "answer: bool"), ("labels: dict[int, int]", "labels: bool")]
    types += [("output: str", "output: bool"), ("repeated: list[int]", "repeated: bool"), ("examples =", "_unused =")]
    prover = hf_selfprove.load(llm, system=written(tmp_path, *types), reasoning_tokens=0, max_tokens=300, attempts=1)
    record = prover(X)
    assert record["reason"] == "a count is wrong" and list(record["proof"]) == list(PROOF)


def test_the_pages_boxes_hold_a_claim_that_verifies(tally):
    pytest.importorskip("gradio")
    with mock_server(honest_reply) as url:
        page = hf_selfprove.make_demo("chat", system=tally, base_url=url)
        actions = {each.name: each.fn for each in page.fns.values()}
        outcome, answer, *parts = actions["prove"]("[3,2,3]")
        assert "Verified" in outcome["verdict"] and len(parts) == len(PROOF)
        assert "Verified" in actions["verify"]("[3,2,3]", answer, *parts)[0]["verdict"]
        changed = [part.replace("oo", "o") for part in parts]
        assert "the proof is wrong" in actions["verify"]("[3,2,3]", answer, *changed)[0]["verdict"]


class Number(Message):
    n: int


class Parts(Claim):
    answer: int
    proof: dict[str, int]
    sign: int = 1


class Split(ProofSystem[Number, Parts]):
    def verify(self, x, claim, coins):
        if not claim.answer == x.n == claim.sign * sum(claim.proof.values()):
            raise Reject("the parts do not add up")


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_field_named_proof_is_one_among_the_others(cli, tmp_path, suffix):
    (tmp_path / "split.py").write_text("from test_plain_claims import Split as SYSTEM")
    claims = [{"proof": {"A": 1, "sign": 2}}, {"proof": {"b": -3}, "sign": -1}]
    (tmp_path / "in.json").write_text(json.dumps([{"n": 3, "answer": 3, **claim} for claim in claims]))
    command, output = ("verify", tmp_path / "split.py", "--json", "--file"), tmp_path / f"out.{suffix}"
    records = cli(*command, tmp_path / "in.json", "--output", output).records
    assert [record["proof"] for record in records if record["verified"]] == [{"sign": 1} | claim for claim in claims]
    assert cli(*command, output).records == records


def test_fields_are_inherited():
    class Witnessed(Claim):
        answer: int
        witness: int

    class Noted(Witnessed):
        note: str = ""

    assert Noted.parse({"answer": 1, "proof": {"witness": 2}}).model_dump() == {"answer": 1, "witness": 2, "note": ""}


class Total(Claim):
    answer: int


class Twice(ProofSystem[Number, Total]):
    rounds, exchanges = 2, (Number,)

    def verify(self, x, claim, coins):
        reply = yield Challenge(Number(n=claim.answer), Number)
        if not claim.answer == reply.n == 2 * x.n:
            raise Reject("not the double")

    def prove(self, x):
        asked = yield from self.opening(x)
        return Number(n=asked.n)

    def opening(self, x):
        return (yield Total(answer=2 * x.n))


def test_a_generator_may_delegate_and_return_its_last_message():
    assert not check(Twice, file=[{"n": 1}, {"n": 2}])["faults"]


def only_yields(self, x):
    yield Total(answer=2 * x.n)


def only_returns(self, x):
    return Total(answer=2 * x.n)


@pytest.mark.parametrize("prove", [only_yields, only_returns])
def test_a_prove_that_leaves_a_challenge_unanswered_is_told_so(monkeypatch, prove):
    monkeypatch.setattr(Twice, "prove", prove)
    completeness = check(Twice, file=[{"n": 1}])["tests"][0]["counterexample"]
    assert "`prove` ends with no reply to a challenge" in completeness["fault"]
