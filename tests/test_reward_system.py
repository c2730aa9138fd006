"""A reward function and a dataset that were written for TRL, unchanged."""

import json
import re
import time
from functools import partial

import pandas as pd
import pytest
from datasets import Dataset
from helpers import history, same_tensors, sets, weights
from peft import LoraConfig
from served import completion, mock_server
from transformers import AutoTokenizer
from trl.rewards import accuracy_reward, get_soft_overlong_punishment

import hf_selfprove
from hf_selfprove import (
    RewardSystem,
    RLVFConfig,
    RLVFTrainer,
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
    VerifierPPOConfig,
    VerifierPPOTrainer,
    evaluate,
    load,
    make_dataset,
    verifier_reward,
    verify,
)

SUMS = [{"prompt": f"{n} + 1 =", "answer": str(n + 1), "info": {"weight": 0.5}} for n in range(60)]
FILE = """\
from hf_selfprove import RewardSystem


def exact(completions, answer, **columns):
    return [1.0 if text.strip() == str(right) else 0.25 for text, right in zip(completions, answer)]


SYSTEM = RewardSystem(exact, threshold=0.9)
"""
SHORT = {"max_steps": 2, "max_completion_length": 4, "eval_strategy": "no", "logging_steps": 1, "learning_rate": 0.01}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exact(completions, answer, **columns):
    return [float(text.strip() == right) for text, right in zip(completions, answer, strict=True)]


def letters(completions, **columns):
    """Partial credit that a model with random weights earns unevenly."""
    return [sum(map(str.isalpha, text)) / 10 for text in completions]


def adder(request):
    return completion(str(int(re.findall(r"([0-9]+) \+", request["messages"][-1]["content"])[-1]) + 1))


def test_the_function_gets_what_trl_would_pass():
    calls = []

    def spy(**arguments):
        calls.append(arguments)
        return [2.5]

    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    columns = {"Target": 0.1, "input": "text", "meta": {3: (1, 2), "deep": [{"x": None}]}}
    for prompt, written in ("Hi", "<think>a</think>b"), (chat, [{"role": "assistant", "content": "<think>a</think>b"}]):
        record = verify(RewardSystem(spy), {"prompt": prompt, "completion": "<think>a</think>b", **columns})
        assert (record["verified"], record["score"], record["soundness_error"]) == (True, 2.5, None)
        assert (calls[-1]["prompts"], calls[-1]["completions"]) == ([prompt], [written])
        assert {name: calls[-1][name] for name in columns} == {name: [cell] for name, cell in columns.items()}
        assert "completion" not in calls[-1] and calls[-1]["trainer_state"].global_step == 0
        assert verify(RewardSystem(spy), record)["verified"]


def test_any_kind_of_callable_serves():
    async def waited(completions, **_):
        return [1]

    class Scorer:
        def __call__(self, completions):
            return [True]

    functions = waited, Scorer(), partial(lambda completions, score, **_: [score], score=1.0)
    systems = list(map(RewardSystem, functions))
    assert [system.name for system in systems] == ["waited", "scorer", "lambda"]
    assert all(verify(system, {"prompt": "a", "completion": "b"})["verified"] for system in systems)
    with pytest.raises(SelfProveError, match="has to be a function"):
        RewardSystem("some/reward-model")
    with pytest.raises(SelfProveError, match="takes one function"):
        RewardSystem(list(functions))


def test_the_threshold_decides_and_a_reference_is_never_judged():
    row = {"prompt": "a", "completion": "abcde"}
    low, high = (verify(RewardSystem(letters, threshold), row) for threshold in (0.5, 0.6))
    assert (low["answer"], high["answer"], high["claimed"], high["score"]) == ("abcde", None, "abcde", 0.5)
    assert "has no reply" in verify(RewardSystem(exact), SUMS[0])["reason"]


@pytest.mark.parametrize("timeout", [None, 1])
@pytest.mark.parametrize("bad", [None, float("nan"), "1", ZeroDivisionError, "hang"])
def test_no_score_costs_one_row(bad, timeout):
    def moody(prompts, **_):
        if prompts == ["bad"] and bad == "hang" and timeout:
            time.sleep(60)
        return [1 / 0 if bad is ZeroDivisionError else bad] if prompts == ["bad"] else [0.75]

    reward = verifier_reward(RewardSystem(moody, 0.5, verify_timeout=timeout))
    assert reward(prompts=["good", "bad", "good"], completions=["x"] * 3) == [0.75, None, 0.75]
    record = verify(RewardSystem(moody, 0.8, verify_timeout=timeout), {"prompt": "good", "completion": "x"})
    assert (record["verified"], record["score"], "fault" in record) == (False, 0.75, False)


def test_a_server_sees_the_prompt_and_nothing_else():
    chat = [{"role": "system", "content": "Add."}, {"role": "user", "content": "1 + 1 ="}]
    chat += [{"role": "assistant", "content": "2"}, {"role": "user", "content": "6 + 1 ="}]
    rows = [{"prompt": "4 + 1 =", "answer": "SECRET"}, {"prompt": chat, "answer": "SECRET"}]
    requests = []
    with mock_server(lambda request: requests.append(request) or adder(request)) as url:
        prover = load("any", system=RewardSystem(lambda **_: [0.0]), base_url=url, concurrency=1)
        assert [record["claimed"] for record in prover(rows)] == ["5", "7"]
        assert [each["messages"] for each in requests] == [[{"role": "user", "content": "4 + 1 ="}], chat]
        prover(rows[0], attempts=2, retry="refine", critic="self")
    assert "SECRET" not in json.dumps(requests) and not any("response_format" in each for each in requests)


def test_a_local_model_reads_the_prompt_as_trl_would_render_it(llm):
    tokenizer, prover = AutoTokenizer.from_pretrained(llm), load(llm, system=RewardSystem(letters))
    chat = [{"role": "system", "content": "Add."}, {"role": "user", "content": "1 + 1 ="}]
    for row, messages in (
        ({"prompt": chat}, chat),
        ({"prompt": "1 + 1 ="}, chat[1:]),
        ({"question": "1 + 1 ="}, chat[1:]),
    ):
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        (made,) = make_dataset(prover.system, "prompts", tokenizer=tokenizer, inputs=[row], samples=1)
        assert made["prompt"] == messages
        assert prover(row | {"answer": "2"}, max_tokens=1)["tokens_read"] == len(tokenizer(expected)["input_ids"])
    begun = [*chat, {"role": "assistant", "content": "Let me"}]
    assert "does not end with a message of the user" in prover({"prompt": begun})["reason"]


def test_a_prompt_that_has_its_template_already_gets_no_second():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True, tokenize=False
    )
    rows = [{"prompt": text + "Well", "completion": "abcdefghij"}]
    (row,) = make_dataset(RewardSystem(letters), tokenizer=tokenizer, inputs=rows, samples=1)
    assert tokenizer.decode(row["input_ids"]) == f"{text}Wellabcdefghij<|im_end|>"


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_command_line_takes_a_file_with_system(cli, tmp_path, kind):
    (tmp_path / "reward.py").write_text(FILE.replace("== str(right)", "== str(right + 0)"))
    table = pd.DataFrame([{"prompt": f"{n} + 1 =", "answer": n + 1, "Weight": 0.5} for n in range(40)])
    save = {"csv": partial(table.to_csv, index=False), "jsonl": partial(table.to_json, orient="records", lines=True)}
    save.get(kind, table.to_parquet)(f"rows.{kind}")
    with mock_server(adder) as url:
        asked = "--model", "any", "--base-url", url, "--system", "reward.py", "--file", f"rows.{kind}"
        (result,) = cli("eval", *asked, "--json").records
        assert cli("prove", *asked, "--output", "out.jsonl").status == 0
        assert cli("prove", *asked, "--output", "out.csv").status == 0
        assert "score 1" in cli("prove", *asked).out
    assert (result["verifiability"], result["samples"]) == (1, 40)
    records = cli("verify", "reward.py", "--file", "out.jsonl", "--json").records
    assert all(each["verified"] for each in records) and records[0]["input"] == table.iloc[0].to_dict()
    assert pd.read_csv("out.csv")["score"].tolist() == [1] * 40


def test_make_dataset_keeps_the_accepted_completions(caplog):
    rows = [row | {"completion": row["answer"] if int(row["answer"]) % 2 else "no"} for row in SUMS]
    made = make_dataset(RewardSystem(exact), inputs=rows, samples=20)
    assert {int(row["completion"][0]["content"]) % 2 for row in made} == {1} and "Left out 30 of 60" in caplog.text
    prompts = make_dataset(RewardSystem(exact), "prompts", inputs=SUMS, samples=3).to_dict()
    answers = [json.loads(each)["answer"] for each in prompts["input"]]
    completions = [[{"role": "assistant", "content": text}] for text in (*answers[:2], "no")]
    rewards = verifier_reward(RewardSystem(exact))(prompts=prompts.pop("prompt"), completions=completions, **prompts)
    assert rewards == [1, 1, 0]
    assert next(iter(make_dataset(RewardSystem(exact), "prompts", inputs=SUMS)))["prompt"][0]["role"] == "user"
    with pytest.raises(SelfProveError, match="has no completion"):
        make_dataset(RewardSystem(exact), inputs=SUMS)


def test_rejection_sampling_then_sft_then_expert_iteration(cli, llm, tmp_path):
    (tmp_path / "reward.py").write_text(FILE)
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, SUMS)))
    recipe = {"system": "reward.py", "model": {"name_or_path": str(llm)}, "data": {"inputs": "rows.jsonl"}}
    recipe |= {
        "format": {"options": {"limit": 4}},
        "trainer": {"max_steps": 30, "learning_rate": 0.03, "eval_strategy": "no"},
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    with mock_server(adder) as url:
        made = cli("data", "recipe.yaml", "--prover", "any", "--base-url", url, "--samples", 20, "--output", "kept")
    assert made.status == 0 and "kept 20 of 20" in made.err
    trained = cli("train", "recipe.yaml", "--output", "sft", *sets("data.name_or_path=./kept"))
    assert trained.status == 0 and "Left out" not in trained.err
    assert load("sft", system="reward.py")(SUMS[0])["claimed"].isdigit()
    rounds = sets("method=expert-iteration", "method.rounds=2", "data.samples=4", "system.parameters.threshold=0.25")
    rounds += sets("model.name_or_path=./sft", "trainer.max_steps=1")
    assert cli("train", "recipe.yaml", "--output", "expert", *rounds).status == 0


def test_sft_takes_a_dataset_of_prompts_and_completions(llm):
    rows = Dataset.from_list([row | {"completion": row["answer"]} for row in SUMS[:8]])
    trainer = TranscriptTrainer(llm, RewardSystem(exact), TranscriptConfig("out", eval_strategy="no"), rows)
    texts = {trainer.processing_class.decode(row["input_ids"]) for row in trainer.train_dataset}
    assert texts and texts <= {f"[user]{n} + 1 =<end>\n[assistant]{n + 1}<end>" for n in range(8)}


@pytest.mark.parametrize(
    ("kind", "config", "learns"),
    [
        (VerifierGRPOTrainer, VerifierGRPOConfig, True),
        (VerifierPPOTrainer, VerifierPPOConfig, True),
        (RLVFTrainer, RLVFConfig, False),
    ],
)
def test_grpo_and_ppo_train_on_the_score_and_rlvf_on_the_verdict(kind, config, learns, llm, caplog):
    seen = []

    def scored(completions, completion_ids, trainer_state, log_metric, **columns):
        seen.append((trainer_state.global_step, len(completion_ids[0])))
        log_metric("seen", 1.0)
        return letters(completions)

    trainer = kind(llm, RewardSystem(scored), config("rl", **SHORT), SUMS, peft_config=LoraConfig(r=2))
    trainer.train()
    trainer.save_model()
    assert history("rl", "acceptance") == [0, 0] and history("rl", "seen") == [1, 1]
    assert {step for step, _ in seen} == {0, 1} and max(length for _, length in seen) == 4
    moved = [each.any() for name, each in weights("rl", "adapter_model.safetensors").items() if "lora_B" in name]
    assert (min(history("rl", "reward")) > 0) == all(moved) == learns


def test_ppos_value_loss_does_not_grow_with_the_scale_of_the_rewards(llm):
    def value_loss(scale):
        system = RewardSystem(lambda completions, **_: [scale * score for score in letters(completions)])
        args = VerifierPPOConfig(f"ppo{scale}", **SHORT)
        trainer = VerifierPPOTrainer(llm, system, args, SUMS, peft_config=LoraConfig(r=2))
        trainer.train()
        return next(entry["value_loss"] for entry in trainer.state.log_history if "value_loss" in entry)

    assert 0 < value_loss(1e3) == pytest.approx(value_loss(1e5), rel=1e-3)


def test_further_rewards_shape_training_and_verify_nothing(llm):
    def shorter(completions, prompts, info, **_):
        assert prompts[0].endswith("=") and info[0] == {"weight": 0.5}
        return [10.0 + score for score in letters(completions)]

    def trained(folder, system, **options):
        args = VerifierGRPOConfig(folder, reward_weights=options.pop("reward_weights", None), **SHORT)
        trainer = VerifierGRPOTrainer(llm, RewardSystem(system), args, SUMS, **options)
        trainer.train()
        trainer.save_model()

    trained("plain", exact)
    trained("shaped", exact, reward_funcs=[shorter], reward_weights=[1, 2])
    assert history("shaped", "acceptance") == [0, 0] and not same_tensors(weights("plain"), weights("shaped"))
    assert history("shaped", "reward") == pytest.approx([2 * n for n in history("shaped", "rewards/shorter/mean")])
    with pytest.raises(SelfProveError, match="the system's, and then one for each"):
        trained("bad", exact, reward_funcs=shorter, reward_weights=[1])


def test_a_rollout_with_no_verdict_earns_nothing_from_further_rewards(llm):
    def half(completions, **_):
        return [None if sum(map(ord, completions[0])) % 2 else 0.0]

    args = VerifierGRPOConfig("rl", **SHORT)
    trainer = VerifierGRPOTrainer(
        llm, RewardSystem(half), args, SUMS, reward_funcs=lambda prompts, **_: [1] * len(prompts)
    )
    trainer.train()
    faults = [dialogue.fault for dialogue in trainer.dialogues]
    assert trainer.rewards.isnan().tolist() == faults and any(faults) and not all(faults)


def gsm8k_reward(completions, answer, **columns):
    return accuracy_reward(completions, solution=[each.partition("#### ")[2] for each in answer])


def verl_reward(completions, reward_model, **columns):
    return accuracy_reward(completions, solution=[each["ground_truth"] for each in reward_model])


def chat(n):
    return [{"role": "user", "content": f"{n} + 1 ="}]


@pytest.mark.parametrize(
    ("reward", "row"),
    [
        (accuracy_reward, lambda n: {"prompt": chat(n), "solution": str(n + 1)}),
        (accuracy_reward, lambda n: {"problem": f"{n} + 1 =", "solution": f"${n + 1}$"}),
        (gsm8k_reward, lambda n: {"question": f"{n} + 1 =", "answer": f"Add: <<{n}+1={n + 1}>>\n#### {n + 1}"}),
        (
            verl_reward,
            lambda n: {"prompt": chat(n), "reward_model": {"ground_truth": str(n + 1)}, "extra_info": {"i": n}},
        ),
    ],
)
def test_trls_accuracy_reward_on_rows_as_they_are_published(reward, row, llm):
    def boxed(request):
        n = int(request["messages"][-1]["content"].split()[0])
        return completion(f"It is \\boxed{{{n + n % 2}}}.")

    rows, system = Dataset.from_list(list(map(row, range(20)))), RewardSystem(reward)
    with mock_server(boxed) as url:
        result = evaluate("any", base_url=url, system=system, inputs=rows)
    assert (result["verifiability"], result["faults"]) == (0.5, {})
    trainer = VerifierGRPOTrainer(llm, system, VerifierGRPOConfig("rl", **SHORT | {"max_steps": 1}), rows)
    assert trainer.train().global_step == 1 and not any(dialogue.fault for dialogue in trainer.dialogues)


def test_another_function_is_another_run_and_may_judge_the_same_model(llm):
    args = VerifierGRPOConfig("rl", **SHORT | {"max_steps": 1})
    VerifierGRPOTrainer(llm, RewardSystem(exact, name="mine"), args, SUMS).train()
    with pytest.raises(SelfProveError, match="the system's code"):
        VerifierGRPOTrainer(llm, RewardSystem(letters, name="mine"), args, SUMS).train()
    other = hf_selfprove.load("rl/checkpoint-1", system=RewardSystem(letters, 0.0))
    assert other(SUMS[0], max_tokens=2)["verified"]


PATTERNS = re.compile("a"), re.compile("b")


def scaled(completions, scale, **_):
    return [scale * score for score in letters(completions)]


def matching(pattern):
    return lambda completions, **_: [float(bool(pattern.search(text))) for text in completions]


@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"system": RewardSystem(partial(scaled, scale=n))},
        lambda n: {"system": RewardSystem(matching(PATTERNS[n]))},
        lambda n: {"system": RewardSystem(get_soft_overlong_punishment(6 + n, 2))},
        lambda n: {"system": RewardSystem(exact), "reward_funcs": partial(scaled, scale=n)},
        lambda n: {"system": RewardSystem(exact), "reward_funcs": [letters] * n},
    ],
)
def test_other_arguments_of_a_reward_make_another_run(arguments, llm):
    def trainer(n):
        args = VerifierGRPOConfig("rl", **SHORT | {"max_steps": 1})
        return VerifierGRPOTrainer(llm, args=args, train_dataset=SUMS, **arguments(n))

    trainer(0).train()
    trainer(0).train(resume_from_checkpoint=True)
    for resume in None, True:
        with pytest.raises(SelfProveError, match="another run"):
            trainer(1).train(resume)


def test_prove_resumes_with_its_replies_and_scores(cli, tmp_path):
    (tmp_path / "reward.py").write_text(FILE)
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, SUMS[:20])))
    asked, limit = [], 10

    def answer(request):
        asked.append(request)
        is_odd = int(request["messages"][0]["content"].split()[0]) % 2
        return (401, {}) if len(asked) > limit else adder(request) if is_odd else completion("no")

    with mock_server(answer) as url:
        command = ["prove", "--model", "any", "--base-url", url, "--system", "reward.py", "--file", "rows.jsonl"]
        command += ["--output", "out.jsonl", "--concurrency", 1]
        assert cli(*command).status == 2
        asked.clear()
        assert cli(*command).status == 1 and len(asked) == 10
    records = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [(each["claimed"], each["score"]) for each in records[:2]] == [("no", 0.25), ("2", 1)]


def test_a_stock_trainer_may_pass_other_tasks_rows_and_any_prompt():
    reward = verifier_reward(RewardSystem(lambda task, **_: [0.5 if task == ["ours"] else None]))
    prompts = [[*chat(n), {"role": "assistant", "content": "<think>"}] for n in range(21)]
    completions = [[{"role": "assistant", "content": "x"}]] * 21
    assert reward(prompts=prompts, completions=completions, task=["other"] * 20 + ["ours"]) == [None] * 20 + [0.5]


def test_the_prompt_beside_an_input_column_is_the_one_that_is_sent():
    made = make_dataset(RewardSystem(exact), "prompts", inputs=SUMS[3:4], samples=1)[0]
    own = {"prompt": "3 + 1 = ?", "input": {"question": "9 + 1"}, "answer": "4", "blob": b"\xff"}
    requests, system = [], RewardSystem(lambda answer, **_: [answer == ["4"]])
    with mock_server(lambda request: requests.append(request) or adder(request)) as url:
        result = evaluate(
            "any", system=system, base_url=url, concurrency=1, inputs=[made | {"prompt": "New: 3 + 1"}, own]
        )
    assert [each["messages"][0]["content"] for each in requests] == ["New: 3 + 1", "3 + 1 = ?"]
    assert result["verifiability"] == 1


def test_validation_has_the_rollouts_limit(llm):
    lengths = []
    system = RewardSystem(lambda completion_ids, **_: lengths.append(len(completion_ids[0])) or [0])
    VerifierGRPOTrainer(llm, system, VerifierGRPOConfig("rl", **SHORT), SUMS, SUMS[:4]).evaluate()
    assert max(lengths) == 4


def test_a_csv_gives_numbers_and_names_a_column_that_stays_text(tmp_path, caplog):
    (tmp_path / "rows.csv").write_text('Prompt,nums,size,cost,code\nAdd.,"[1, 2]",1e3,2,a\nSum.,[3],,n/a,b\n')
    rows = make_dataset(RewardSystem(exact), "prompts", inputs="rows.csv", samples=2)["input"]
    assert {(row["prompt"], row["size"], row["cost"]) for row in map(json.loads, rows)} == {
        ("Add.", 1000.0, "2"),
        ("Sum.", None, "n/a"),
    }
    assert "'nums' reaches the reward function as text" in caplog.text and "(line 3: 'n/a')" in caplog.text
    assert "'code'" not in caplog.text
