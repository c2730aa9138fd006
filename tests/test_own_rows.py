"""Rows as other people's datasets have them."""

import json
from collections import Counter

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from systems_of_users import Factor, Factoring

from hf_selfprove import Message, ProofSystem, Reject, load, make_dataset, verify
from hf_selfprove.data.files import read_rows


@pytest.mark.parametrize(("inputs", "samples"), [(1000, 800), (300, 250), (1400, 1200), (100, 700)])
def test_no_input_is_repeated_while_another_is_unused(inputs, samples):
    rows = [{"a": a, "b": 9973} for a in range(1, inputs + 1)]
    drawn = make_dataset("gcd", kind="prompts", inputs=rows, samples=samples)["input"]
    counts = Counter(x["a"] for x in drawn)
    assert max(counts.values()) - min(counts.values()) <= 1 and len(counts) >= min(samples, 0.8 * inputs)
    assert samples > inputs or len(counts) == samples


REFERENCE = {"a": 4, "b": 6, "answer": 2, "u": -1, "v": 1}
WRONG, RIGHT = 'So:\n{"answer": 1, "proof": {"u": 1, "v": 1}}', '{"answer": 2, "proof": {"u": 2, "v": -1}}'
QUESTION = {"role": "user", "content": "The GCD of 4 and 6?"}
SHAPES = {
    "completion": lambda text: text,
    "Response": lambda text: text,
    "output": lambda text: text,
    "r1_generation": lambda text: text,
    "generated_text": lambda text: text,
    "responses": lambda text: [text],
    "completions": lambda text: [[{"role": "assistant", "content": text}]],
    "messages": lambda text: [QUESTION, {"role": "assistant", "content": text}],
    "conversations": lambda text: [{"from": "human", "value": "The GCD?"}, {"from": "gpt", "value": text}],
    "trajectory": lambda text: [QUESTION, {"role": "assistant", "content": text}],
}


def save(rows, path):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("column", SHAPES)
def test_a_reply_is_judged_and_not_the_reference_beside_it(cli, tmp_path, column):
    rows = [REFERENCE | {column: SHAPES[column](text)} for text in (WRONG, RIGHT)]
    expected = [(False, 1, {"u": 1, "v": 1}), (True, 2, {"u": 2, "v": -1})]
    results = [[verify("gcd", row | {"proof": {"u": -1, "v": 1}}) for row in rows]]
    for suffix in ".jsonl", ".json", ".parquet", ".csv":
        results.append(cli("verify", "gcd", "--json", "--file", save(rows, tmp_path / f"rows{suffix}")).records)
    for records in results:
        assert [(record["verified"], record["claimed"], record["proof"]) for record in records] == expected


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"response": None}, "under 'response', "),
        ({"output": "5"}, "under 'output', "),
        ({"responses": []}, "under 'responses', "),
        ({"responses": ['{"answer": 7}', '{"answer": 5}']}, "several replies"),
        ({"completion": '{"answer": 7}', "response": '{"answer": 5}'}, "several replies"),
        ({"messages": [{"role": "assistant", "content": '{"answer": 5}'}, QUESTION]}, "under 'messages', "),
    ],
)
def test_a_row_with_no_one_reply_is_not_verified_by_its_reference(more, reason):
    assert reason in verify(Factoring(), {"n": 77, "answer": 7} | more)["reason"]


@pytest.mark.parametrize("more", [{"messages": [QUESTION]}, {"expected_output": "7"}, {"output_tokens": 9}])
def test_a_prompt_a_reference_or_a_count_is_no_reply(more):
    assert verify(Factoring(), {"n": 77, "answer": 7} | more)["verified"]


def test_the_pipeline_verifies_the_reply_too():
    claim = REFERENCE | {"proof": {"u": -1, "v": 1}, "response": WRONG}
    record = load("builtin:gcd").verify(claim)
    assert (record["verified"], record["claimed"]) == (False, 1)


def test_output_keeps_the_reference_beside_the_verdict_on_the_reply(cli, tmp_path):
    rows = save([REFERENCE | {"response": WRONG}], tmp_path / "rows.csv")
    cli("verify", "gcd", "--file", rows, "--output", tmp_path / "out.jsonl")
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert (record["answer_2"], record["claimed"], record["answer"]) == ("2", 1, None)


class Coins(Message):
    count: int


class Card(Message):
    cents: int


class Basket(Message):
    prices: dict[str, int]
    paid: Coins | Card
    notes: dict[str, int | None] = {}  # noqa: RUF012


class Total(ProofSystem[Basket, Factor]):
    def verify(self, x, claim, coins):
        if claim.answer != sum(x.prices.values()):
            raise Reject("the answer is not the total")


def test_the_nulls_with_which_arrow_pads_a_dict_or_a_record_are_no_values(tmp_path):
    inputs = [
        {"prices": {"tea": 2}, "paid": {"count": 1}, "notes": {"tip": None}},
        {"prices": {"jam": 3}, "paid": {"cents": 300}, "notes": {"tip": 1}},
    ]
    rows = [x | {"answer": sum(x["prices"].values())} for x in inputs]
    saved = read_rows(str(save(rows, tmp_path / "rows.parquet")), ["prices", "paid", "notes", "answer"], Total())
    for table in Dataset.from_list(rows), [row.data for row in saved]:
        records = [verify(Total(), row) for row in table]
        assert [record["input"] for record in records] == inputs and all(record["verified"] for record in records)
