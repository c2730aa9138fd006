"""Retries with attempts and critiques in context, critics, and training on mistakes."""

import json
import math
import shutil
from random import Random

import pyarrow.parquet as pq
import pytest
from helpers import codec_for, edit_json, history, same_tensors, sets, transcripts_in, weights
from served import bezout, completion, mock_server
from toy import Copy, Number

import hf_selfprove
from hf_selfprove import Reject, SelfProveError
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.rows import NO_LOSS, judged
from hf_selfprove.proofs.dialogue import REJECTED, Attempt, Dialogue, critique_of
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proving.critics import REFINE
from hf_selfprove.proving.decoding import decode
from hf_selfprove.systems.gcd.system import Gcd, Pair
from hf_selfprove.systems.sat.system import Formula
from hf_selfprove.training.repairs import check_repairable, choices_in, repair
from hf_selfprove.training.run import build_trainer

WRONG = '{"answer": 1, "proof": {"u": 1, "v": 1}}'
CRITIQUE = "That was rejected: u*a + v*b is not the answer."
PAIR = {"a": 46, "b": 69}
ASKED = 'Input: {"a":46,"b":69}'


def talk(answer, rows=PAIR, system="gcd", **options):
    """The records, and the texts of each request. `answer` is given a request and its number."""
    chats = []

    def recorded(request):
        chats.append([message["content"] for message in request["messages"]])
        return answer(request, len(chats))

    with mock_server(recorded) as url:
        return hf_selfprove.load("llm", system=system, base_url=url, concurrency=1, **options)(rows), chats


def right_at(number):
    return lambda request, count: bezout(request) if count >= number else completion(WRONG)


@pytest.fixture
def contexts(monkeypatch):
    """What a local model is given, in order."""
    seen = []

    def spy(model, batch, *args, **options):
        seen.extend(row.context for row in batch)
        return decode(model, batch, *args, **options)

    monkeypatch.setattr("hf_selfprove.proving.torch_backend.decode", spy)
    return seen


@pytest.mark.parametrize(
    ("options", "critique"),
    [
        ({"retry": "context"}, CRITIQUE),
        ({"retry": "context", "critic": "verdict"}, REJECTED),
        ({"retry": "refine"}, CRITIQUE + REFINE),
    ],
)
def test_the_context_grows_by_an_attempt_its_critique_and_the_input(options, critique):
    record, chats = talk(right_at(3), attempts=5, **options)
    assert (record["answer"], record["attempts"]) == (23, 3)
    assert chats[2] == [chats[0][0], *[WRONG, f"{critique}\n{ASKED}"] * 2] and chats[1] == chats[2][:3]


def test_resampling_shows_nothing():
    _, chats = talk(right_at(3), attempts=5, retry="resample")
    assert chats == [chats[0]] * 3 and len(chats[0]) == 1


def test_by_default_every_other_retry_swaps_the_pair_and_the_proof_is_mapped_back():
    record, chats = talk(right_at(4), attempts=5)
    assert [chat[-1].endswith(ASKED) for chat in chats] == [True, False, True, False] and set(map(len, chats)) == {1}
    assert record["input"] == PAIR and hf_selfprove.verify("gcd", record)["answer"] == 23


def test_reordering_mends_a_confident_mistake_that_sampling_repeats():
    prover = hf_selfprove.load("builtin:gcd", attempts=2, seed=0)
    pair = {"a": 12776, "b": 10131}  # past the range that it was trained on
    assert not prover(pair, retry="resample")["verified"] and prover(pair)["answer"] == math.gcd(*pair.values())


def test_a_faulty_reordering_verifies_no_wrong_answer():
    class Muddled(Gcd):
        def reorder(self, x, retry):
            return Pair(a=6, b=4), lambda claim: claim

    record, _ = talk(right_at(2), system=Muddled, attempts=2)
    assert (record["claimed"], record["verified"]) == (2, False)


def test_a_claim_that_cannot_be_mapped_back_is_rejected():
    class Indexed(Gcd):
        def reorder(self, x, retry):
            return Pair(a=x.b, b=x.a), lambda claim: [claim][claim.answer]

    record, _ = talk(right_at(9), system=Indexed, attempts=2)
    assert record["reason"] == "the claim does not fit the reordered input"


def test_a_servers_fault_on_a_retry_leaves_the_rejection_in_the_rate(cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("a,b\n4,6\n46,69\n")
    replies = iter([bezout, lambda _: completion(WRONG), lambda _: (400, {})])
    with mock_server(lambda request: next(replies)(request)) as url:
        served = "--base-url", url, "--model", "llm", "--system", "gcd", "--concurrency", 1
        (result,) = cli("eval", *served, "--file", tmp_path / "pairs.csv", "--attempts", 2, "--json").records
    assert (result["samples"], result["verifiability"], sum(result["faults"].values())) == (2, 0.5, 1)


def test_a_critique_holds_no_number_of_a_careless_verifier():
    class Careless(Copy):
        def verify(self, x, claim, coins):
            if claim.answer != x.n % 10:
                raise Reject(f"expected {x.n % 10}")

    record, chats = talk(lambda *_: completion('{"answer": 0}'), {"n": 17}, Careless, attempts=2, retry="context")
    assert record["reason"] == "expected 7" and chats[1][-1] == 'That was rejected: expected ?.\nInput: {"n":17}'


def test_examples_show_a_critique_and_a_correction_but_never_on_the_input_itself(monkeypatch):
    for name in "solve", "prove":
        monkeypatch.setattr(f"hf_selfprove.systems.gcd.system.Gcd.{name}", None)
    records, (other, same) = talk(right_at(1), [PAIR, {"a": 159, "b": 212}], examples=True)
    verdicts = [hf_selfprove.verify("gcd", {"input": {"a": 212, "b": 159}} | json.loads(t)) for t in other[1::2]]
    assert [verdict["verified"] for verdict in verdicts] == [False, True] and verdicts[0]["reason"] in other[2]
    assert other[-1].endswith(ASKED) and len(same) == 1 and all(record["verified"] for record in records)


@pytest.mark.parametrize("critic", ["self", "self-reasoning"])
def test_a_model_that_approves_of_its_wrong_answer_ends_the_retries_and_verifies_nothing(critic):
    replies = [WRONG, "<think>no</think>Yes."]
    record, chats = talk(lambda _, count: completion(replies[count - 1]), attempts=5, critic=critic)
    assert (record["verified"], record["answer"], record["attempts"]) == (False, None, 1)
    assert '"answer":1' in chats[1][0] and ("step by step" in chats[1][0]) == (critic == "self-reasoning")


def test_a_self_critics_reasoning_stays_out_and_its_doubt_loses_no_verified_answer():
    def answer(request, count):
        return [bezout, lambda _: completion("Yes, it is 23, but no"), lambda _: completion(WRONG)][count - 1](request)

    record, chats = talk(answer, attempts=2, retry="context", critic="self-reasoning")
    assert (record["answer"], record["attempts"]) == (23, 2) and chats[2][-1] == f"{REJECTED}\n{ASKED}"


def test_a_server_with_a_full_context_gets_fewer_attempts():
    def answer(request, count):
        too_long = 400, {"error": {"message": "context length exceeded"}}
        return too_long if len(request["messages"]) > 3 else right_at(6)(request, count)

    record, chats = talk(answer, attempts=4, retry="context")
    assert (record["answer"], record["attempts"]) == (23, 4) and list(map(len, chats)) == [1, 3, 5, 3, 5, 3]


def test_a_rejected_dialogue_of_several_rounds_stays_whole(toy_systems):
    options = {"attempts": 2, "retry": "context", "repetitions": 4}
    record, chats = talk(lambda *_: completion('{"answer": -1}'), {"n": 17}, "echo", **options)
    *_, last = chats
    assert record["attempts"] == 2 and len(last) == 7 and last[2].startswith("The verifier asks")
    assert last[4].startswith("That was rejected: wrong echo.") and last[6].startswith("The verifier asks")


def test_a_scratch_model_reads_its_attempt_and_a_code_for_the_reason(untrained, contexts):
    prover = hf_selfprove.load(untrained, attempts=2, retry="context", max_tokens=5)
    prover(PAIR), prover(PAIR, critic="verdict")
    prompt, reason, _, verdict = contexts
    for context in reason, verdict:
        assert context[: len(prompt)] == context[-len(prompt) :] == prompt
        assert context[-len(prompt) - 3] == prover.codec.encoding.end
    assert reason != verdict and len(reason) == len(verdict) == 2 * len(prompt) + 5 + 1 + 2


def test_a_local_chat_model_reads_its_critique_and_can_be_its_own_critic(adapter, contexts):
    prover = hf_selfprove.load(adapter, max_tokens=4)
    prover(PAIR, attempts=2, retry="refine")
    assert prover.tokenizer.decode(contexts[1]).endswith(f"{REFINE}\ngcd(46,69)<end>\n[assistant]")
    dialogue = Dialogue(None, None)
    (reply,) = prover.prover().chat([dialogue], ["Right?"], 3)
    assert reply and (dialogue.tokens_read, dialogue.tokens_written) == (len(contexts[2]), 3)


def test_a_full_local_context_drops_the_oldest_attempts(untrained, contexts, tmp_path):
    folder = shutil.copytree(untrained, tmp_path / "short")
    edit_json(folder / "config.json", lambda config: config.update(max_position_embeddings=90))
    record = hf_selfprove.load(folder)(PAIR, attempts=6, retry="context", max_tokens=10, seed=0)
    lengths = list(map(len, contexts))
    assert record["attempts"] == 6 and lengths[0] < lengths[1] < lengths[2] and max(lengths) <= 80


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_eval_counts_attempts_tokens_and_the_critics_accuracy(cli, learner, toy_systems, noise):
    command = "eval", "--model", learner, "--samples", 400, "--temperature", 1, "--json"
    (once,), (result,) = cli(*command).records, cli(*command, "--attempts", 3, "--critic-noise", noise).records
    first, *_, last = result["by_attempt"]
    assert first["verifiability"] == once["verifiability"] and last["verifiability"] == result["verifiability"]
    assert (result["verifiability"] > once["verifiability"]) == (noise < 1)
    assert result["critic_accuracy"] == pytest.approx(1 - noise, abs=0.06)
    assert (last["standing"] == last["verifiability"]) == (noise == 0)
    assert 2 <= first["tokens_written"] < last["tokens_written"] and first["tokens_read"] < last["tokens_read"]
    assert "tokens written" in cli(*command[:-1], "--attempts", 2).out


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--retry", "context"], "--attempts 2"),
        (["--attempts", 2, "--retry", "again"], "'resample', 'context' or 'refine'"),
        (["--attempts", 2, "--retry", "refine"], "instruction to refine"),
        (["--attempts", 2, "--critic", "self"], "its opinion"),
        (["--examples"], "chat model"),
    ],
)
def test_what_a_model_could_not_read_is_refused(cli, options, phrase):
    cli("prove", 4, 6, *options).refused(phrase)


@pytest.fixture
def recipe(learner, toy_systems):
    return [f"model.name_or_path={learner}", "data.mistakes=1", "data.validation_samples=4", "trainer.max_steps=4"]


def test_mistakes_carry_no_loss_and_the_correction_does(recipe, tmp_path):
    trainer = build_trainer(load_recipe("gcd/mistakes", recipe), tmp_path)
    codec, rows = trainer.task.codec, [trainer.train_dataset[index] for index in range(200)]
    assert {len(row["mistakes"]) for row in rows} == {0, 1, 2, 3}
    for row in rows:
        digit, prompt = str(row["input"]["n"] % 10), codec.prompt(Number(**row["input"]))
        assert row["labels"] == [NO_LOSS] * (len(row["input_ids"]) - 2) + codec.turn(digit)
        assert row["input_ids"][: len(prompt)] == prompt and row["input_ids"][-len(prompt) - 2 : -2] == prompt
        assert digit not in row["mistakes"] and (len(row["input_ids"]) > len(prompt) + 2) == bool(row["mistakes"])


FORMULA = Formula(variables=4, clauses=[[1, 2], [-1, -3], [4, -4]])


def attempt_at(codec, answer):
    dialogue = judged(codec.system, RecordedProver([{"answer": answer}]), FORMULA)
    return dialogue, Attempt(FORMULA, [codec.annotation.write(FORMULA, dialogue.messages)], critique_of(dialogue))


@pytest.mark.parametrize("repeats", [True, False])
def test_a_scratch_model_reads_the_numbers_in_feedback(repeats):
    codec = codec_for("fields", 4, "sat", repeats_input=repeats)
    first, second = (
        codec.encoding.text(codec.prompt(FORMULA, [attempt_at(codec, answer)[1]])).partition("<eos>")[2].split()
        for answer in ([1, 2, 3, 4], [-1, -2, 3, 4])
    )
    again = codec.annotation.prompt(FORMULA) if repeats else ["?"]
    assert first[:2] == second[:2] and (first[2:], second[2:]) == (["-1", "-3", *again], ["1", "2", *again])


def test_a_number_that_the_vocabulary_lacks_still_gets_one_word_of_its_own():
    codec = codec_for("fields", 4, "sat")
    prompts = {tuple(codec.prompt(FORMULA, [Attempt(FORMULA, [[[]]], f"Line {n}.")])) for n in range(100, 140)}
    assert len(prompts) == 40 and len(set(map(len, prompts))) == 1


def test_a_repair_is_an_accepted_claim_that_differs_in_one_word():
    codec = codec_for("fields", 4, "sat")
    near, far, *right = (f"answer: [ {text} ]".split() for text in ("1 -2 3 4", "4 4 4 4", "-1 2 -3 -4", "1 2 -3 -4"))
    assert repair(codec, FORMULA, near, choices_in(right), Random(0)).claim.answer == [1, -2, -3, 4]
    assert repair(codec, FORMULA, far, choices_in(right), Random(0)) is None
    assert choices_in([*right * 500, far]) == choices_in(right)


@pytest.mark.parametrize(
    ("annotation", "system", "phrase"), [("paper", "gcd", "'fields'"), ("fields", "graph-isomorphism", "randomized")]
)
def test_repairs_that_the_verifier_could_not_vouch_for_are_refused(annotation, system, phrase):
    with pytest.raises(SelfProveError, match=phrase):
        check_repairable(codec_for(annotation, 8, system))


def test_expert_iteration_trains_on_repairs_of_the_clause_that_feedback_names(cli, tmp_path):
    tiny = (
        "method.repairs=true",
        "method.rounds=1",
        "data.samples=60",
        "data.validation_samples=2",
        "trainer.max_steps=1",
    )
    assert cli("train", "sat/expert_iteration", "--output", tmp_path / "run", *sets(*tiny)).status == 0
    saved = pq.read_table(tmp_path / "run/kept-1/data/train-00000-of-00001.parquet").to_pylist()
    assert {len(row["mistakes"]) for row in saved} >= {0, 1, 2}
    codec = hf_selfprove.load(tmp_path / "run").codec
    for row in (row for row in saved if row["mistakes"]):
        (changed,) = set(row["completion"].split()) - set(row["mistakes"][-1].split())
        critique = codec.encoding.text(row["input_ids"]).split("<eos>")[-2].split()
        assert (
            changed in critique[2:5]
            and hf_selfprove.verify("sat", {key: row[key] for key in ("input", "answer")})["verified"]
        )
    trained_on = transcripts_in(tmp_path / "run/kept-1", codec)
    assert [row["labels"].tolist() for row in trained_on] == [row["labels"] for row in saved]


def test_the_oldest_mistakes_make_way_when_a_row_is_too_long(recipe, tmp_path):
    trainer = build_trainer(load_recipe("gcd/mistakes", [*recipe, "trainer.max_length=20"]), tmp_path)
    rows = [trainer.train_dataset[index] for index in range(200)]
    assert max(len(row["input_ids"]) for row in rows) <= 20 and any(row["mistakes"] for row in rows)


def test_training_on_mistakes_is_repeatable_and_works_on_an_adapter(cli, recipe, adapter, tmp_path):
    for name in "ab":
        assert cli("train", "gcd/mistakes", "--output", tmp_path / name, *sets(*recipe)).status == 0
    assert same_tensors(weights(tmp_path / "a"), weights(tmp_path / "b"))
    short = "trainer.max_steps=1", "trainer.eval_strategy='no'", "trainer.logging_steps=1"
    result = cli(
        "train", "gcd/lora_mistakes", "--output", tmp_path / "c", *sets(f"model.name_or_path={adapter}", *short)
    )
    assert result.status == 0 and history(tmp_path / "c", "loss")[0] > 0


def test_saved_mistakes_are_judged_again_and_trained_on(cli, recipe, learner, tmp_path):
    assert cli("data", "gcd/mistakes", "--output", tmp_path / "data", "--samples", 60, *sets(*recipe)).status == 0
    saved = pq.read_table(tmp_path / "data/data/train-00000-of-00001.parquet").to_pylist()
    liar = saved[0] | {"mistakes": [str(saved[0]["answer"])]}
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [liar, *saved]))
    codec = hf_selfprove.load(learner).codec
    rows = transcripts_in(tmp_path / "rows.jsonl", codec)
    assert any(row["mistakes"] for row in saved)
    assert [row["labels"].tolist() for row in rows] == [row["labels"] for row in saved]
    assert max(len(row["labels"]) for row in transcripts_in(tmp_path / "rows.jsonl", codec, room=9)) < 9


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("gcd/tl", "has to be a prover"), ("gcd/quickstart", "Leave out data.crop"), ("gcd/grpo", "key of sft")],
)
def test_mistakes_need_sft_on_whole_transcripts_from_a_prover(cli, name, phrase, tmp_path):
    for command in "train", "data":
        cli(command, name, "--output", tmp_path / "out", *sets("data.mistakes=0.5")).refused(phrase)
