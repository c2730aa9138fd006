"""Models behind an OpenAI-compatible server: a mock for each kind of failure, and then a real one."""

import csv
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from urllib.request import urlopen

import pyarrow.parquet as pq
import pytest
from helpers import ROOT, WITHOUT_TORCH, sets
from processes import free_port
from served import bezout, completion, mock_server
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_selfprove
from hf_selfprove.launch import stopping
from hf_selfprove.proving.openai_client import Traffic, connect

KEY = "sk-test-0123456789"
PAIRS = [212, 159, 46, 39, 12, 18]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("SERVER_KEY", KEY)
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)


def served(url, system="gcd"):
    return "--base-url", url, "--model", "some-llm", "--system", system, "--api-key-env", "SERVER_KEY"


def asks_for(request, number):
    return request["messages"][-1]["content"].rpartition("Input: ")[2].startswith(f'{{"a":{number},')


def test_prove_and_eval_need_no_torch():
    with mock_server(bezout) as url:
        proved, evaluated = (
            subprocess.run([*WITHOUT_TORCH, *command, *served(url), "--json"], capture_output=True, check=True)
            for command in (["prove", "212", "159"], ["eval", "--samples", "20"])
        )
    assert json.loads(proved.stdout)["answer"] == 53 and json.loads(evaluated.stdout)["verifiability"] == 1


def test_requests_overlap_up_to_the_limit_and_records_keep_their_order():
    gate, lock, open_now, most = threading.Barrier(4, timeout=60), threading.Lock(), 0, 0

    def answer(request):
        nonlocal open_now, most
        with lock:
            most = max(most, open_now := open_now + 1)
        gate.wait()
        with lock:
            open_now -= 1
        return bezout(request)

    with mock_server(answer) as url:
        records = hf_selfprove.load("llm", system="gcd", base_url=url, concurrency=4)(
            [{"a": n, "b": n} for n in range(1, 25)]
        )
    assert most == 4 and [record["answer"] for record in records] == list(range(1, 25))


def test_a_wrong_or_cut_reply_is_a_rejection_and_is_sampled_again(cli):
    requests = []

    def answer(request):
        requests.append(request)
        replies = [completion('{"answer": 1, "proof": {"u": 1, "v": 1}}'), completion(None, "length", reasoning="Hm")]
        return [*replies, bezout(request)][len(requests) - 1]

    with mock_server(answer) as url:
        (record,) = cli("prove", *served(url), "--attempts", 5, "--max-tokens", 77, "--json", 212, 159).records
    assert (record["answer"], record["attempts"]) == (53, 3) and "fault" not in record
    assert [(r["temperature"], r["max_tokens"]) for r in requests] == [(0, 77), (0, 77), (1, 77)]
    assert len({r["seed"] for r in requests}) == 3 and requests[0]["authorization"] == f"Bearer {KEY}"


def test_many_rounds_each_repetition_in_a_chat_of_its_own(cli, toy_systems, tmp_path):
    chats = []

    def answer(request):
        chats.append(messages := request["messages"])
        if len(messages) == 1:
            n = json.loads(messages[0]["content"].rpartition("Input: ")[2])["n"]
            return completion(f'<think>It ends in</think>{{"answer": {n % 10}}}')
        return completion(f'{{"answer": {messages[-1]["content"].partition(":")[2].split("}")[0][-1]}}}')

    with mock_server(answer) as url:
        (record,) = cli("prove", *served(url, "echo"), "--repetitions", 4, "--json", 17).records
        assert record["answer"] == 7 and record["soundness_error"] == pytest.approx(1e-4)
        assert [[m["role"] for m in chat] for chat in chats] == [["user"]] + [["user", "assistant", "user"]] * 4
        cli("prove", *served(url, "echo"), "--repetitions", 1, 17).refused("soundness error")


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_failure_is_retried(cli, status):
    failures = iter([(status, {})] * 3)
    with mock_server(lambda request: next(failures, None) or bezout(request)) as url:
        result = cli("prove", *served(url), "--json", 212, 159)
    assert result.status == 0 and result.records[0]["attempts"] == 1


@pytest.mark.parametrize(
    ("reply", "phrase", "requests"),
    [
        ((429, {}), "too many requests", 4),
        ((502, {}), "fault of its own (502)", 4),
        (None, "timed out", 4),
        ((400, {"error": {"message": f"too long for {KEY}"}}), "too long for ***", 1),
        ((200, {"choices": []}), "did not send a chat completion", 1),
        (completion("", "abort"), "broke it off", 1),
        (completion(None, "content_filter"), "content filter", 1),
        ((307, {}, {"Location": "/elsewhere"}), "redirects", 1),
        ((200, "<html>"), "did not send a chat completion", 1),
    ],
)
def test_a_lasting_failure_is_a_fault_and_the_other_rows_are_kept(cli, tmp_path, reply, phrase, requests):
    asked, done = Counter(), threading.Event()

    def answer(request):
        asked[asks_for(request, 46)] += 1
        return bezout(request) if not asks_for(request, 46) else reply or done.wait(60)

    with mock_server(answer) as url:
        options = "--attempts", 3, "--concurrency", 1, "--timeout", 30 if reply else 1, "--output", tmp_path / "out.csv"
        result = cli("prove", *served(url), *options, "--json", *PAIRS)
        done.set()
    assert result.status == 2 and "failed on 1 row(s)" in result.err and phrase in result.err
    assert [(r["answer"], r.get("fault")) for r in result.records] == [(53, None), (None, True), (6, None)]
    assert asked[True] == requests
    text = (tmp_path / "out.csv").read_text()
    assert [(row["answer"], row["fault"]) for row in csv.DictReader(text.splitlines())] == [
        ("53", ""),
        ("", "true"),
        ("6", ""),
    ]
    assert KEY not in result.out + result.err + text


@pytest.mark.parametrize(
    ("status", "phrase", "most"),
    [(401, "--api-key-env", 2), (402, "payment", 2), (400, "refused", 68), (404, "/v1", 2), (500, "its log", 40)],
)
def test_a_server_that_is_gone_is_not_asked_for_every_row(cli, status, phrase, most):
    requests = []
    with mock_server(lambda request: requests.append(request) or (status, {})) as url:
        result = cli("prove", *served(url), "--concurrency", 2, "--json", *range(1, 601))
        assert result.status == 2 and phrase in result.err and len(requests) <= most
        assert len(result.records) == 300 and all(record["fault"] for record in result.records)
        cli("eval", *served(url), "--samples", 5).refused("Nothing was measured", phrase)


def test_unusable_calls_are_refused(cli, untrained, monkeypatch):
    with mock_server(bezout) as url:
        cli("prove", *served("localhost:8000"), 4, 6).refused("http://localhost:8000/v1")
        cli("prove", "--base-url", url, 4, 6).refused("Name it with --model")
        cli("prove", "--base-url", url, "--model", "./absent", 4, 6).refused("--system")
        cli("prove", "--base-url", url, "--model", untrained, 4, 6).refused("knows no chat")
        cli("prove", "--concurrency", 4, 4, 6).refused("--base-url")
        cli("prove", *served(url), "--timeout", 0, 4, 6).refused("timeout")
        monkeypatch.setenv("SERVER_KEY", "sk-\nsecret")
        result = cli("prove", *served(url), 4, 6)
    result.refused("line break")
    assert "secret" not in result.err


def test_openais_credentials_go_to_no_other_server(monkeypatch):
    secrets = {"API_KEY": "sk-secret", "ORG_ID": "org-secret", "PROJECT_ID": "proj-secret", "ADMIN_KEY": "admin-secret"}
    for name, value in (secrets | {"CUSTOM_HEADERS": "X-Gateway: secret\nAuthorization: Bearer secret"}).items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    requests = []
    with mock_server(lambda request: requests.append(request) or bezout(request)) as url:

        def sent(**options):
            assert hf_selfprove.load("llm", system="gcd", base_url=url, **options)({"a": 4, "b": 6})["verified"]
            return requests[-1]["headers"]

        assert "secret" not in sent()
        assert "secret" not in (headers := sent(api_key_env="SERVER_KEY")) and KEY in headers
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
        assert "secret" not in sent()
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
        assert all(secrets[name] in sent() for name in ("API_KEY", "ORG_ID", "PROJECT_ID"))


def test_no_key_crosses_plain_http(monkeypatch):
    """Nothing is sent: a client is only built."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert connect("https://api.openai.com/v1", Traffic()).api_key == "sk-secret"
    for url in "http://api.openai.com/v1", "https://api.openai.com.invalid/v1", "http://llm.invalid/v1":
        assert connect(url, Traffic()).api_key == "none"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://llm.invalid/v1")
    for url, variable in [("llm.invalid", None), ("localhost.invalid", "SERVER_KEY"), ("me:pass@other.invalid", None)]:
        with pytest.raises(hf_selfprove.SelfProveError, match="plain text"):
            connect(f"http://{url}/v1", Traffic(api_key_env=variable))
    with pytest.raises(hf_selfprove.SelfProveError, match="not the key") as error:
        connect("https://llm.invalid/v1", Traffic(api_key_env="sk-pasted"))
    assert "sk-pasted" not in str(error.value)


def test_a_request_holds_the_schema_and_leaves_the_server_no_filter_of_its_own():
    requests, reply = [], '{"reasoning": "6 - 4 = 2\\nSo:", "answer": 2, "proof": {"u": -1, "v": 1}}'
    with mock_server(lambda request: requests.append(request) or completion([{"type": "text", "text": reply}])) as url:
        prover = hf_selfprove.load("llm", system="gcd", base_url=url)
        record = prover({"a": 4, "b": 6}, show=True)
        prover({"a": 4, "b": 6}, reasoning_tokens=0), prover({"a": 4, "b": 6}, constrain=False)
    assert record["verified"] and record["dialogue"][0]["text"].startswith('6 - 4 = 2\nSo:\n{"answer": 2')
    fields = [request["response_format"]["json_schema"]["schema"]["required"] for request in requests[:2]]
    assert fields == [["reasoning", "answer", "proof"], ["answer", "proof"]] and "response_format" not in requests[2]
    assert [requests[0][name] for name in ("top_p", "top_k", "min_p", "repetition_penalty")] == [1, 0, 0, 1]


def test_settings_that_a_server_refuses_are_left_out_from_then_on(cli):
    requests, complaints = (
        [],
        {
            "top_k": "Unrecognized request arguments supplied: min_p, repeat_penalty, repetition_penalty, top_k",
            "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
            "response_format": "json_schema is not available",
        },
    )

    def answer(request):
        requests.append(request)
        said = next((text for name, text in complaints.items() if name in request), None)
        return (400, {"error": {"message": said}}) if said else bezout(request)

    with mock_server(answer) as url:
        result = cli("prove", *served(url), "--concurrency", 1, "--max-tokens", 99, *PAIRS)
    assert result.status == 0 and len(requests) == 5 + 3 and requests[-1]["max_completion_tokens"] == 99
    assert result.err.count("refuses temperature") == result.err.count("refuses response_format") == 1


@pytest.mark.parametrize(
    "refusal",
    [
        (400, "xgrammar cannot compile a feature of this JSON schema."),
        (422, "JSON mode is off for this model"),
        (500, "Failed to parse grammar"),
    ],
)
def test_a_schema_that_a_server_refuses_in_its_own_words_is_left_out_from_then_on(cli, refusal):
    constrained = []

    def answer(request):
        constrained.append("response_format" in request)
        return (refusal[0], {"error": {"message": refusal[1]}}) if constrained[-1] else bezout(request)

    with mock_server(answer) as url:
        result = cli("prove", *served(url), "--concurrency", 1, *PAIRS)
    assert result.status == 0 and result.err.count("refuses response_format") == 1
    assert constrained[constrained.index(False) :] == [False] * 3


def test_a_refusal_for_another_cause_keeps_the_schema():
    requests, too_long = [], (400, {"error": {"message": "The prompt is too long."}})
    with mock_server(lambda each: requests.append(each) or (too_long if asks_for(each, 4) else bezout(each))) as url:
        prover = hf_selfprove.load("llm", system="gcd", base_url=url, concurrency=1)
        refused, answered = prover([{"a": 4, "b": 6}, {"a": 6, "b": 9}])
    assert "too long" in refused["reason"] and answered["verified"] and "response_format" in requests[-1]


MESSAGE = '"answer": 2, "proof": {"u": -1, "v": 1}'


@pytest.mark.parametrize(
    ("reasoning", "rest", "answer"),
    [
        ('"<think>6 - 4"', MESSAGE, 2),
        (json.dumps('I will begin with {"answer": '), MESSAGE, 2),
        ('"The largest of {d: d divides both, so:"', MESSAGE, 2),
        (r'"\(6 = 2 \cdot 3\), \sqrt{4} = \underline{2}"', MESSAGE, 2),
        ('"A line\nbreak, and the word reasoning"', MESSAGE, 2),
        (json.dumps(f"Perhaps {{{MESSAGE}}}"), '"verdict": "unsure"', None),
    ],
)
def test_nothing_in_the_reasoning_field_changes_which_message_is_read(reasoning, rest, answer):
    with mock_server(lambda request: completion(f'{{"reasoning": {reasoning}, {rest}}}')) as url:
        record = hf_selfprove.load("llm", system="gcd", base_url=url)({"a": 4, "b": 6})
    assert record["answer"] == answer and "fault" not in record


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_reply_that_is_wholly_in_the_servers_reasoning_says_so(field):
    with mock_server(lambda request: completion(None, **{field: f"{{{MESSAGE}}}"})) as url:
        record = hf_selfprove.load("llm", system="gcd", base_url=url)({"a": 4, "b": 6})
    assert not record["verified"] and record["reason"].startswith("the whole output is in the reasoning")


def test_an_evaluation_claims_no_temperature_that_the_server_refused(cli):
    refusal = 400, {"error": {"message": "Unsupported value: 'temperature' does not support 0 with this model."}}
    with mock_server(lambda request: refusal if "temperature" in request else bezout(request)) as url:
        [result] = cli("eval", *served(url), "--samples", 3, "--json").records
        shown = cli("eval", *served(url), "--samples", 3).out
    assert (result["verifiability"], result["temperature"]) == (1, None) and "greedy" not in result["decoding"]
    assert "the server's own temperature" in shown and "greedy" not in shown


def test_a_long_wait_that_the_server_asks_for_is_kept(monkeypatch):
    waits, busy = [], iter([(429, {}, {"Retry-After": 600})])
    monkeypatch.setattr(stopping, "wait", waits.append)
    with mock_server(lambda request: next(busy, None) or bezout(request)) as url:
        assert hf_selfprove.load("llm", system="gcd", base_url=url)({"a": 4, "b": 6})["verified"]
    assert waits == [600]


def test_a_tuned_prover_is_asked_in_its_own_format(cli, adapter):
    requests = []
    with mock_server(lambda request: requests.append(request) or completion("a:46-39=7\ng=1,u=-11,v=13")) as url:
        assert cli("prove", "--base-url", url, "--model", adapter, 46, 39).status == 0
    assert [message["content"] for message in requests[0]["messages"]] == ["", "gcd(46,39)"]


def test_a_served_models_accepted_reasoning_becomes_a_dataset_that_tunes_another(cli, llm, tmp_path):
    replies = iter(range(10**6))
    recipe = (
        "gcd/lora_sft",
        *sets("format={annotation: json, options: {instructions: false}}", f"model.name_or_path={llm}"),
        *sets("data.distribution=uniform"),
    )
    with mock_server(lambda request: bezout(request) if next(replies) % 3 else completion("No idea.")) as url:
        options = "--prover", "some-llm", "--base-url", url, "--samples", 30
        result = cli("data", *recipe, *options, "--output", tmp_path / "data")
    rows = pq.read_table(next(tmp_path.glob("data/data/train*"))).to_pylist()
    assert (
        result.status == 0
        and len(rows) == 20
        and all(row["completion"][0]["content"].startswith("By Euclid.\n{") for row in rows)
    )
    saved = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    assert KEY.encode() not in saved and url.encode() not in saved and b"The model some-llm wrote" in saved
    quick = sets(f"data.name_or_path={tmp_path / 'data'}", "trainer.max_steps=1", "trainer.eval_strategy='no'")
    result = cli("train", *recipe, *quick, "--output", tmp_path / "run")
    assert result.status == 0 and "Left out" not in result.err


def test_a_real_server_writes_what_the_same_model_writes_here(cli, tmp_path):
    model = tmp_path / "model"
    for kind in AutoTokenizer, AutoModelForCausalLM:
        kind.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(model)
    port = free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--host", "127.0.0.1", "--port", port]
    with open(tmp_path / "log", "w") as log:
        server = subprocess.Popen(
            list(map(str, [*command, "--device", "cpu", "--dtype", "float32"])), stdout=log, stderr=log
        )
    try:
        for _ in range(600):
            assert server.poll() is None, (tmp_path / "log").read_text()
            try:
                urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                time.sleep(0.5)
        common = "--model", model, "--system", "gcd", "--max-tokens", 12, "--json", "--no-constrain"
        remote = cli("prove", "--base-url", f"http://127.0.0.1:{port}/v1", *common, "--show", 46, 39)
        (rates,) = cli("eval", "--base-url", f"http://127.0.0.1:{port}/v1", *common, "--samples", 1).records
    finally:
        server.kill()
        server.wait()
    assert remote.status in (0, 1) and (rates["samples"], rates["faults"]) == (1, {})
    (local,) = cli("prove", *common, "--show", 46, 39).records
    assert remote.records[0]["tokens_read"] > local["tokens_read"]  # the server adds the template's own system message
    assert local["dialogue"][0]["text"] and remote.records[0] | {"tokens_read": local["tokens_read"]} == local


def test_a_schema_has_no_limit_that_llama_cpp_cannot_compile():
    requests, days = [], {day: ["Ann"] for day in ("mon", "tue", "wed", "thu")}
    with mock_server(lambda request: requests.append(request) or completion("")) as url:
        prover = hf_selfprove.load("some-llm", system=ROOT / "examples/roster.py", base_url=url)
        for budget in 20, 5000:
            prover(days, reasoning_tokens=budget)
    limits = [re.findall(r'"max\w+": (\d+)', json.dumps(request["response_format"])) for request in requests]
    assert limits == [["40"], []]
