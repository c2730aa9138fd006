"""A typed system on the user's own rows: their prompt, their answer format and their columns."""

import json
import runpy
from typing import Annotated, Literal

import pandas as pd
import pytest
from datasets import Dataset, concatenate_datasets
from helpers import ROOT
from pydantic import Field
from served import completion, mock_server
from transformers import AutoTokenizer

from hf_selfprove import (
    Claim,
    Message,
    Private,
    ProofSystem,
    Reject,
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
    evaluate,
    load,
    make_dataset,
    verifier_reward,
    verify,
)


class Puzzle(Message):
    nums: list[int]
    target: int


class Sum(Claim):
    answer: str


class Countdown(ProofSystem[Puzzle, Sum]):
    def verify(self, x, claim, coins):
        terms = claim.answer.replace(" ", "").split("+")
        if not all(map(str.isdecimal, terms)) or sorted(map(int, terms)) != x.nums or sum(x.nums) != x.target:
            raise Reject("wrong")

    def prove(self, x):
        yield Sum(answer=" + ".join(map(str, x.nums)))


class Asked(Countdown):
    def prompt(self, x):
        return [{"role": "system", "content": "Use \\boxed{}."}, {"role": "user", "content": f"Make {x.target}."}]


PUZZLE = {"nums": [2, 5], "target": 7}
ROWS = [{"nums": [2, n], "target": n + 2, "prompt": f"Reach {n + 2} in <answer> tags."} for n in range(2, 60)]


def asked(system, rows, reply="<answer>2 + 5</answer>", **options):
    """The requests that a server gets, and the records."""
    requests = []
    with mock_server(lambda request: requests.append(request) or completion(reply)) as url:
        return requests, load("any", system=system, base_url=url, concurrency=1)(rows, **options)


@pytest.mark.parametrize(
    ("reply", "claimed"),
    [
        ("<think><answer>1</answer></think>So <answer> 2 + 5 </answer>.", "2 + 5"),
        ("<answer>2 + 5</answer> No: <answer>5</answer>", "5"),
        ("Put it in <answer> tags: <answer>2+5</answer>", "2+5"),
        (r"First \boxed{1}, then \boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (r"<answer>$\boxed{2 + 5}$</answer>", "2 + 5"),
        ('<answer>{"answer": "2 + 5"}</answer>', "2 + 5"),
        (r'\boxed{1} or rather {"answer": "2 + 5"}', "2 + 5"),
        (r'{"answer": "2 + 5"} or rather \boxed{1}', "1"),
        (r'{"answer": "\\boxed{1}"}', r"\boxed{1}"),
        (r"\boxed{2 + 5} or \boxed{3", None),
        ("<answer>2 + 5</answer> or <answer>3", None),
        ("<think><answer>2 + 5</answer>", None),
        ("2 + 5", None),
    ],
)
def test_the_last_answer_is_read_from_tags_a_box_or_json(reply, claimed):
    assert verify(Countdown, PUZZLE | {"completion": reply})["claimed"] == claimed


def test_a_claim_with_a_proof_is_not_read_from_tags():
    record = verify("gcd", {"a": 4, "b": 6, "completion": '{"answer": 2, "u": -1, "v": 1} \\boxed{3}'})
    assert record["answer"] == 2


def test_a_rows_prompt_comes_first_and_then_the_systems():
    chat = [{"role": "system", "content": "Mine."}, {"role": "user", "content": "Go."}]
    requests, records = asked(Asked, [PUZZLE | {"prompt": chat}, PUZZLE | {"prompt": "Go."}, PUZZLE | {"prompt": None}])
    assert [each["messages"] for each in requests] == [chat, chat[1:], Asked().prompt(Puzzle(**PUZZLE))]
    assert all(each["verified"] for each in records) and not any("response_format" in each for each in requests)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("prompt", ["Go, now.", [{"role": "user", "content": "Go, now."}]])
def test_a_files_prompt_is_used(kind, prompt, tmp_path):
    table, path, requests = pd.DataFrame([PUZZLE | {"prompt": prompt}]), tmp_path / f"rows.{kind}", []
    {"csv": table.to_csv, "parquet": table.to_parquet}.get(kind, lambda p: table.to_json(p, orient="records"))(path)
    with mock_server(lambda request: requests.append(request) or completion("<answer>2+5</answer>")) as url:
        assert evaluate("any", system=Countdown, base_url=url, inputs=path)["verifiability"] == 1
    assert requests[0]["messages"] == [{"role": "user", "content": "Go, now."}]


def test_one_prompt_serves_datasets_training_and_inference(llm, tmp_path):
    tokenizer, expected = AutoTokenizer.from_pretrained(llm), "[user]Reach 7 in <answer> tags.<end>\n[assistant]"
    rows, short = [ROWS[3]], {"max_steps": 1, "eval_strategy": "no"}
    (made,) = make_dataset(Countdown, tokenizer=tokenizer, inputs=rows, samples=1)
    assert tokenizer.decode(made["input_ids"]) == f"{expected}<answer>2 + 5</answer><end>"
    sft = TranscriptTrainer(llm, Countdown, TranscriptConfig(tmp_path / "sft", **short), rows)
    assert sft.train_dataset[0]["input_ids"] == made["input_ids"]
    sft.save_model()
    args = VerifierGRPOConfig(tmp_path / "rl", max_completion_length=2, **short)
    grpo = VerifierGRPOTrainer(tmp_path / "sft", Countdown, args, rows)
    grpo.train()
    assert {tokenizer.decode(each.conversation.prompt_ids) for each in grpo.dialogues} == {expected}
    for model in llm, tmp_path / "sft":
        assert load(model, system=Countdown)(rows[0], max_tokens=1)["tokens_read"] == len(expected) - len("end>")
    (boxed,) = make_dataset(Asked, tokenizer=tokenizer, inputs=[PUZZLE], samples=1)
    assert boxed["completion"][0]["content"] == "\\boxed{2 + 5}"


@pytest.mark.parametrize("system", ["gcd", "sumcheck", Countdown])
@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_the_prompt_column_of_our_own_rows_is_not_taken_for_the_users(system, has_tokenizer, llm):
    options = {"tokenizer": AutoTokenizer.from_pretrained(llm) if has_tokenizer else None}
    (row,) = make_dataset(system, "prompts", samples=1, inputs=[PUZZLE] if system is Countdown else None, **options)
    (with_prompt, without), _ = asked(system, [row, row["input"]], reply="no")
    assert with_prompt["messages"] == without["messages"] and "response_format" in with_prompt


def test_the_default_prompt_shows_the_shape_and_none_of_our_limits():
    class Step(Message):
        move: Literal["up", "down"]
        size: Annotated[int, Field(ge=1, le=9, description="In metres.")]

    class Route(Claim):
        answer: str
        proof: list[Step]

    class Walk(ProofSystem[Puzzle, Route]):
        def verify(self, x, claim, coins): ...

    (request,), _ = asked(Walk, [PUZZLE])
    text = request["messages"][0]["content"]
    shape = '{"answer": "<text>", "proof": [{"move": "up" or "down", "size": <integer, at least 1, at most 9>}, ...]}'
    assert shape in text and "size: In metres." in text
    assert not any(word in text for word in ("10000", "maxLength", "title", "Route", "schema"))


NESTED = {
    "verl": {
        "prompt": [{"role": "user", "content": "Go."}],
        "reward_model": {"style": "rule", "ground_truth": PUZZLE},
        "extra_info": {"index": 0},
    },
    "reasoning-gym": {"question": "Go.", "answer": "5 + 2", "metadata": PUZZLE | {"difficulty": {"value": [1, 9]}}},
    "partly flat": {"target": 7, "extra_info": {"nums": [2, 5], "target": 9}},
}


@pytest.mark.parametrize("row", NESTED.values(), ids=NESTED)
def test_an_input_is_read_from_nested_columns(row, tmp_path, llm):
    assert verify(Countdown, row | {"completion": "<answer>2+5</answer>"})["verified"]
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    Dataset.from_list([row]).to_parquet(tmp_path / "rows.parquet")
    for name in "rows.jsonl", "rows.parquet":
        assert make_dataset(Countdown, "prompts", inputs=tmp_path / name, samples=1)[0]["input"] == PUZZLE
    reward = verifier_reward(Countdown, tokenizer=AutoTokenizer.from_pretrained(llm))
    columns = {"prompts" if name == "prompt" else name: [cell] * 2 for name, cell in row.items()}
    assert reward(completions=["<answer>2+5</answer>", "<answer>7</answer>"], **columns) == [1, 0]


def test_nested_columns_that_disagree_are_rejected():
    row = {"nums": [2, 5], "a": {"target": 7}, "b": {"target": 8}, "completion": "<answer>2+5</answer>"}
    assert "target has different values" in verify(Countdown, row)["reason"]
    assert verify(Countdown, {"nums": [2, 5], "answer": {"target": 7}})["reason"] == "target is missing"


@pytest.mark.parametrize("ours", [PUZZLE, {"input": PUZZLE}])
def test_another_tasks_row_gets_none(ours, llm):
    parts = [ours | {"prompt": "Go."}], [{"prompt": "Name a colour.", "colour": "red"}]
    columns = concatenate_datasets(list(map(Dataset.from_list, parts))).to_dict()
    reward = verifier_reward(Countdown, tokenizer=AutoTokenizer.from_pretrained(llm))
    prompts = columns.pop("prompt")
    assert reward(prompts=prompts, completions=["<answer>2+5</answer>"] * 2, **columns) == [1, None]
    other = {name: cells[1:] for name, cells in columns.items()}
    assert reward(prompts=prompts[1:], completions=["red"], **other) == [None]


def test_the_sql_example_hides_its_reference_and_survives_an_endless_query(tmp_path):
    replies = {
        "How many": "SELECT count(name) FROM pets",
        "each cat": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
        "greatest": "SELECT min(age) FROM pets",
        "older": f"ATTACH '{tmp_path / 'made.db'}' AS other",
    }
    rows, requests = runpy.run_path(str(ROOT / "examples/sql.py"))["QUESTIONS"], []

    def answer(request):
        requests.append(request)
        (query,) = (query for words, query in replies.items() if words in request["messages"][0]["content"])
        return completion(f"<answer>{query}</answer>")

    with mock_server(answer) as url:
        records = load("any", system=ROOT / "examples/sql.py", base_url=url)(rows, attempts=2, retry="context")
    assert [(each["verified"], "fault" in each) for each in records] == [(1, 0), (0, 1), (0, 0), (0, 0)]
    assert not any(row["reference"] in json.dumps(requests) for row in rows) and not list(tmp_path.iterdir())


class Truth(Message):
    ground_truth: Private[str]


class Choice(ProofSystem[Truth, Sum]):
    def verify(self, x, claim, coins):
        if claim.answer != x.ground_truth:
            raise Reject("wrong")


def test_rows_with_only_a_private_field_are_told_apart_by_their_prompts(llm, tmp_path):
    rows = [{"prompt": f"Question {n}?", "reward_model": {"ground_truth": "AB"[n % 2]}} for n in range(200)]
    args = VerifierGRPOConfig(tmp_path, max_steps=1, max_completion_length=2, validation_samples=2)
    VerifierGRPOTrainer(llm, Choice, args, rows).save_model()
    result = evaluate(tmp_path, system=Choice, inputs=rows, max_tokens=1)
    assert result["distinct_inputs"] == 200 and 10 < result["held_out"]["samples"] < 30
    with pytest.raises(SelfProveError, match="only a chat model can be asked"):
        make_dataset(Choice, "prompts", inputs=rows)


def test_a_job_is_not_resumed_with_other_prompts(cli, tmp_path):
    replies = iter([completion('{"answer": 2, "u": -1, "v": 1}')])
    with mock_server(lambda _: next(replies, (401, {}))) as url:
        for wording in "Old", "New":
            (tmp_path / "rows.csv").write_text(f"a,b,prompt\n4,6,{wording}\n6,8,{wording}\n")
            options = "--file", tmp_path / "rows.csv", "--output", tmp_path / "out.csv", "--concurrency", 1
            result = cli("prove", "--model", "any", "--base-url", url, "--system", "gcd", *options)
    result.refused("another job", "another prompt")
