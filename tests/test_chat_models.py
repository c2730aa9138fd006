"""Chat models as they are: their templates, their end tokens, and replies that are held to a schema."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from datasets import Dataset
from helpers import CASES, decoded, edit_json
from peft import LoraConfig, get_peft_model
from served import completion, mock_server
from tokenizers import processors
from toy import Number
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from trl import GRPOConfig, GRPOTrainer

import hf_selfprove
from hf_selfprove import (
    Claim,
    ProofSystem,
    Reject,
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
)
from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.encoding.instructions import reply_schema
from hf_selfprove.hub import locate_model
from hf_selfprove.proving.grammar import Constraint
from hf_selfprove.systems import get_system

pytestmark = pytest.mark.usefixtures("toy_systems")
TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<end>\n{% endfor %}[assistant]"
THINKING = TURNS + "<think>\n"
NO_SYSTEM = "{{ raise_exception('no system role') if messages[0].role == 'system' }}" + TURNS
BARE = {"annotation": "json", "annotation_options": {"instructions": False, "limit": 60}}


def variant(llm, folder, template, special=()):
    """The stand-in LLM with another template, and more special tokens."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(llm),
        AutoModelForCausalLM.from_pretrained(llm, dtype=torch.float32),
    )
    tokenizer.chat_template = template
    tokenizer.add_tokens(list(special), special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for part in tokenizer, model:
        part.save_pretrained(folder)
    return folder


def tuned(start, folder, **options):
    args = TranscriptConfig(folder, max_steps=1, eval_strategy="no", **BARE)
    TranscriptTrainer(start, "copy", args, **options).save_model()
    return folder


def stock_trainer(model, folder, dataset, reward, **options):
    args = {"max_steps": 1, "max_completion_length": 8, "use_cpu": True, "bf16": False, "logging_steps": 1}
    config = GRPOConfig(folder, activation_checkpointing=False, report_to=[], **args)
    return GRPOTrainer(str(model), reward, config, dataset, **options)


def test_a_thought_that_the_template_opens_has_to_be_closed(llm, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(variant(llm, tmp_path / "llm", THINKING))
    texts = ['{"answer": 7}', 'Hm.\n</think>\n{"answer": 7}', '{"answer": 7}</think>']
    ids = [tokenizer.encode(text + "<end>") for text in texts]
    reward = hf_selfprove.verifier_reward("copy", tokenizer=tokenizer)
    assert (
        reward(completion_ids=ids, input=[{"n": 17}] * 3)
        == reward(completions=texts, input=[{"n": 17}] * 3)
        == [0, 1, 0]
    )
    prover = hf_selfprove.load(tuned(tmp_path / "llm", tmp_path / "tuned"))
    (row,) = hf_selfprove.make_dataset("copy", tokenizer=prover.tokenizer, samples=1)
    assert re.search(r'<think>\n</think>\n\n{"answer":\d}<end>$', tokenizer.decode(row["input_ids"]))
    assert re.search(r"^<think>.*</think>\s*{", prover({"n": 17}, show=True)["dialogue"][0]["text"], re.DOTALL)
    # A model of release 0.1.0 was trained to write inside the thought, and still may.
    edit_json(tmp_path / "tuned/tokenizer_config.json", lambda config: config["hf_selfprove"].pop("closes_thought"))
    older = AutoTokenizer.from_pretrained(tmp_path / "tuned")
    assert hf_selfprove.verifier_reward("copy", tokenizer=older)(completion_ids=ids[:1], input=[{"n": 17}]) == [1]


@pytest.mark.parametrize("template", ["{{ bos_token }}" + TURNS, None])
def test_a_stock_trainer_prompts_with_the_tokens_that_we_do(llm, tmp_path, template):
    tokenizer = AutoTokenizer.from_pretrained(variant(llm, tmp_path / "llm", template, ["<s>"]), bos_token="<s>")
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)]
    )
    assert tokenizer.encode("a")[0] == tokenizer.bos_token_id
    prompts = hf_selfprove.make_dataset("copy", "prompts", tokenizer=tokenizer, samples=8)
    reward = hf_selfprove.verifier_reward("copy", tokenizer=tokenizer)
    trainer = stock_trainer(tmp_path / "llm", tmp_path, prompts, reward, processing_class=tokenizer)
    ((theirs,), *_), codec = (
        trainer._tokenize_prompts([prompts[0]["prompt"]]),
        codec_of(*metadata_for("copy", tokenizer), tokenizer),
    )
    assert theirs == codec.prompt(codec.system.input_type(**prompts[0]["input"]))
    assert theirs.count(tokenizer.bos_token_id) == bool(template)
    trainer.train()
    assert sum(share for key, share in trainer.state.log_history[0].items() if key.startswith("rejected/")) == 1


def test_a_reward_with_another_tokenizer_raises(llm, tmp_path):
    small, large = (AutoTokenizer.from_pretrained(locate_model(f"builtin:{name}")) for name in ("gcd", "gcd-large"))
    chat = AutoTokenizer.from_pretrained(llm)
    for model, own, wrong in [(llm, chat, None), (llm, chat, small), (small.name_or_path, small, large)]:
        for of_prompts, of_reward in (own, wrong), (wrong, wrong), (wrong, own):
            if own is chat and of_reward is own:
                continue  # a chat model may be asked in any words
            prompts = hf_selfprove.make_dataset("gcd", "prompts", tokenizer=of_prompts, samples=8)
            reward = hf_selfprove.verifier_reward("gcd", tokenizer=of_reward)
            with pytest.raises(SelfProveError, match="the model's own tokenizer"):
                stock_trainer(model, tmp_path, prompts, reward).train()
    with pytest.raises(SelfProveError, match="another tokenizer"):
        by_hand = {"completion_ids": [chat.encode("12<end>")], "completions": ["12"], "input": [{"a": 4, "b": 6}]}
        hf_selfprove.verifier_reward("gcd")(**by_hand)


@pytest.mark.parametrize("lora", [None, LoraConfig(r=2)])
def test_the_saved_end_token_is_the_turns_end(cli, llm, tmp_path, lora):
    start = variant(llm, tmp_path / "llm", TURNS.replace("<end>", "<turn>"), ["<turn>"])
    folder = tuned(start, tmp_path / "tuned", peft_config=lora)
    assert cli("export", folder, tmp_path / "copy", *["--merge"] * bool(lora)).status == 0
    for saved in folder, tmp_path / "copy":
        tokenizer = AutoTokenizer.from_pretrained(saved)
        assert tokenizer.eos_token == "<turn>"
        assert GenerationConfig.from_pretrained(saved).eos_token_id == tokenizer.convert_tokens_to_ids(
            ["<turn>", "<end>"]
        )


def test_any_end_token_of_the_model_ends_a_reply(llm, tmp_path):
    prover = hf_selfprove.load(llm, system="copy", max_tokens=5, constrain=False, show=True)
    first = prover.tokenizer.encode(prover({"n": 1})["dialogue"][0]["text"])
    prover.model.generation_config.eos_token_id = list(range(len(prover.tokenizer)))
    record = prover({"n": 1})
    assert first and (record["tokens_written"], record["reason"]) == (1, "the output holds no JSON object")


def test_a_template_without_a_system_role_is_sent_none(llm, tmp_path):
    folder, requests = tuned(variant(llm, tmp_path / "llm", NO_SYSTEM), tmp_path / "tuned"), []
    with mock_server(lambda request: requests.append(request) or completion('{"answer": 7}')) as url:
        assert hf_selfprove.load(folder, base_url=url)({"n": 17})["verified"]
    assert requests[0]["messages"] == [{"role": "user", "content": '{"n":17}'}] and requests[0]["stop"] == ["<end>"]


def test_a_template_sees_the_real_text_and_a_fixed_date(llm):
    tokenizer = AutoTokenizer.from_pretrained(llm)
    tokenizer.chat_template = "{{ strftime_now('%Y') }}" + TURNS.replace("m.content", "m.content | trim")
    encoding = ChatEncoding(tokenizer)
    assert encoding.text(encoding.prompt([" a "])) == "2025[system]<end>\n[user]a<end>\n[assistant]"
    assert encoding.text(encoding.challenge([" A reply. "])) == "\n[user]A reply.<end>\n[assistant]"


def test_an_adapter_with_added_tokens_loads(llm, tmp_path):
    tokenizer, model = AutoTokenizer.from_pretrained(llm), AutoModelForCausalLM.from_pretrained(llm)
    tokenizer.add_tokens(["<tool>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    get_peft_model(model, LoraConfig(r=2)).save_pretrained(tmp_path, save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path)
    loaded = hf_selfprove.load(tmp_path, system="copy").model
    assert torch.equal(loaded.get_input_embeddings().weight.float(), model.get_input_embeddings().weight.float())


LOOP = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (30, 30)), resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
from hf_selfprove import SelfProveError
from hf_selfprove.encoding.chat import takes_system_message
try:
    takes_system_message(sys.argv[1])
except SelfProveError as error:
    print(error)
"""


@pytest.mark.parametrize("template", [LOOP, "{{ 9 ** (9 ** 9) }}", "{{ 'a' * 10 ** 10 }}"])
def test_an_endless_template_is_refused_under_a_cap(template):
    result = subprocess.run([sys.executable, "-c", CAPPED, template], capture_output=True, text=True, check=True)
    assert "too much time or memory" in result.stdout


def test_a_template_that_loops_on_some_inputs_is_refused(cli, llm, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_selfprove.encoding.chat._SECONDS", 0.2)
    folder = shutil.copytree(llm, tmp_path / "llm")
    (folder / "chat_template.jinja").write_text("{% if '17' in messages[-1].content %}" + LOOP + "{% endif %}" + TURNS)
    cli("prove", "--model", folder, "--system", "copy", 17).refused("too much time or memory")


def follow(llm, text, room=100, reasoning=None, system="gcd", template=TURNS):
    """What is written when a model wants to write `text`, and else takes the last token that it may."""
    tokenizer = AutoTokenizer.from_pretrained(llm, chat_template=template)
    tokenizer.chat_template = template
    encoding = ChatEncoding(tokenizer, closes_thought=True)
    constraint = Constraint(encoding, reply_schema(get_system(system).claim_type), [encoding.end], room, reasoning)
    wishes, written = tokenizer.encode(text), []
    liking = torch.zeros(len(tokenizer)).index_fill(0, torch.tensor(tokenizer.encode('"},1:')), 1.0)
    liking[tokenizer.encode("}")] = 2.0
    while len(written) < room and written[-1:] != [encoding.end]:
        logits = liking.index_fill(0, torch.tensor(wishes[:1], dtype=torch.long), 9.0)
        logits[tokenizer.encode(" \n")] -= 5
        written.append(constraint.accept(int(constraint.restrict(logits).argmax())))
        wishes = wishes[1:]
    return tokenizer.decode(written)


RIGHT = '{"answer": 53, "proof": {"u": 1, "v": -1}}'


@pytest.mark.parametrize(
    "reply",
    [RIGHT, f"The set {{1, 53}}.\n```json\n{RIGHT}", f"So {RIGHT}, I think.", f'<think>\n{{"a": 1}}</think>{RIGHT}'],
)
def test_a_well_formed_reply_is_left_as_it_is(llm, reply):
    assert follow(llm, reply + "<end>", room=200) == reply + "<end>"


def test_a_reply_ends_with_its_message(llm):
    assert follow(llm, RIGHT + "\nHope this helps!") == RIGHT + "<end>"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("wish", "options", "opening"),
    [
        ("It is 53.<end>", {}, "It is 53.\n{"),
        ("On and on and on", {"reasoning": 6}, "On and\n{"),
        ("Anything", {"reasoning": 0}, "{"),
        ("Hm, hm, hm", {"reasoning": 3, "template": THINKING}, "Hm,\n</think>\n\n{"),
        ('{"answer": many}', {}, '{"answer": '),
    ],
)
def test_any_other_reply_ends_in_a_message_of_the_schema(llm, wish, options, opening):
    text = follow(llm, wish, **options)
    assert text.startswith(opening) and text.endswith("}<end>")
    get_system("gcd").claim_type.parse(json.loads(text[text.index("{") : -len("<end>")]))


def test_the_real_model_writes_a_message_only_when_it_is_constrained(cli, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # in bf16 it writes another reply
    command = "prove", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--system", "copy", "--max-tokens", 48, 17
    (record,) = cli(*command, "--json").records
    assert isinstance(record["claimed"], int) and record["tokens_read"] > 40
    free = cli(*command, "--no-constrain", "--show").out
    assert "NOT VERIFIED" in free and re.search(r"\(no readable message\) .\w+ \w+", free)


@pytest.mark.parametrize("temperature", [0, 1])
def test_reading_the_shared_start_once_changes_no_token(llm, temperature):
    model = hf_selfprove.load(llm, system="copy").model.float()
    for weight in model.parameters():
        weight.data *= 8
    contexts = [[*range(1, 100), *tail] for tail in ([], [5], [7, 8, 9] * 30, [7, 7])]
    options, read = {"ends": [0], "max_tokens": 9, "temperature": temperature}, []
    with model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel())):
        together = decoded(model, contexts, range(4), **options)
    assert together == [decoded(model, [context], [seed], **options)[0] for seed, context in enumerate(contexts)]
    assert sum(read) <= 98 + 4 * (91 + 8)


@pytest.mark.parametrize(
    "case", [*map(json.loads, (CASES / "llm_replies.jsonl").read_text().splitlines())], ids=lambda c: c["kind"]
)
def test_replies_as_models_write_them(case):
    assert hf_selfprove.verify("gcd", case)["verified"] == case["expect"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_file_of_replies_is_judged_by_them_and_not_by_its_reference_answers(cli, tmp_path, suffix):
    replies = ['It ends in 7, so:\n{"answer": 7}', '{"answer": 8}', "Seven."]
    rows, path = [{"n": 17, "answer": 7, "completion": text} for text in replies], tmp_path / f"replies{suffix}"
    table = Dataset.from_list(rows)
    (table.to_csv if suffix == ".csv" else table.to_json)(path)
    records = cli("verify", "copy", "--file", path, "--json", "--output", tmp_path / "out.csv").records
    assert [record["claimed"] for record in records] == [7, 8, None]
    assert "answer_2" in (tmp_path / "out.csv").read_text().splitlines()[0]


class Vote(Claim):
    answer: bool


class Assent(ProofSystem[Number, Vote]):
    def verify(self, x, claim, coins):
        if not claim.answer:
            raise Reject("it is no assent")


def test_constrained_grpo_moves_an_untuned_models_adapter_towards_the_rewarded_reply(llm, tmp_path):
    options = {"instructions": False, "reasoning_tokens": 0, "limit": 64}
    pace = {"max_steps": 12, "learning_rate": 0.01, "per_device_train_batch_size": 32}  # smaller batches are erratic
    args = VerifierGRPOConfig(tmp_path, annotation_options=options, eval_strategy="no", **pace)
    inputs, lora = [{"n": n} for n in range(100)], LoraConfig(r=4, target_modules="all-linear")
    trainer = VerifierGRPOTrainer(llm, Assent(), args, inputs, peft_config=lora)
    trainer.model.get_decoder().norm.weight.data *= 4  # or the frozen random head could not be sure of anything
    before = trainer.evaluate(inputs)["eval_verifiability_sampled"]
    trainer.train()
    assert 0 < before < 0.7 and trainer.evaluate(inputs)["eval_verifiability_sampled"] > before + 0.2


def test_template_options_reach_the_prompt_the_reward_and_the_saved_model(llm, tmp_path):
    folder = variant(llm, tmp_path / "llm", TURNS + "{{ '<think>' if enable_thinking is not false }}")
    options = {"chat_template_kwargs": {"enable_thinking": False}, "max_steps": 1}
    VerifierGRPOTrainer(folder, "copy", VerifierGRPOConfig(tmp_path / "rl", eval_strategy="no", **options)).save_model()
    prover = hf_selfprove.load(tmp_path / "rl")
    assert prover.codec.encoding.text(prover.codec.prompt(Number(n=1))).endswith("[assistant]")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    reward, prompts = hf_selfprove.verifier_reward("copy", tokenizer=tokenizer), Dataset.from_list([{"prompt": ""}] * 8)
    trainer = GRPOTrainer(str(folder), reward, GRPOConfig(tmp_path, bf16=False, use_cpu=True, **options), prompts)
    reply = {"completions": ['{"answer": 7}'], "input": [{"n": 17}]}
    assert (reward(**reply), reward(**reply, log_metric=trainer._log_metric)) == ([0], [1])
