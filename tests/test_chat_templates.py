"""Every chat template that TRL installs: what is taught, what is judged, and what the grammar lets a model write.

The expected text always comes from the template's own rendering of a chat.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import pytest
import torch
import trl
from helpers import edit_json
from pydantic import Field
from systems_of_users import Factoring, Number
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl.chat_template_utils import add_response_schema

import hf_selfprove
from hf_selfprove import Claim, ProofSystem, Reject, TranscriptConfig, TranscriptTrainer
from hf_selfprove.encoding.chat import ChatEncoding

FOLDER = Path(trl.__file__).parent / "chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
X, RIGHT, WRONG = {"n": 77}, '{"answer":7}', '{"answer":5}'
USER = {"role": "user", "content": "Factor it."}
BYTES = {letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}


def tokenizer_of(name):
    """One token a byte, and a special token for each tag that the template holds or writes."""
    core = Tokenizer(models.BPE(BYTES, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    eos = "<|return|>" if name.startswith("gptoss") else "</s>"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token=eos, bos_token="<s>", pad_token="<|pad|>")
    tokenizer.chat_template = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    text = tokenizer.chat_template + render(tokenizer, said("A."), USER, prompts=True)
    tags = set(re.findall(r"""<(?:\|"\||[^<>\s'"{}]+)>|\[/?[A-Z_]{4,}\]""", text))
    tokenizer.add_tokens(sorted(tags), special_tokens=True)
    return tokenizer


def said(content, thought=None, calls=None):
    message = {"role": "assistant", "content": content}
    if thought:
        message |= dict.fromkeys(["thinking", "reasoning", "reasoning_content"], thought)
    if calls:
        message["tool_calls"] = [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": calls}}]
    return message


def render(tokenizer, *messages, prompts=False):
    """What follows the user's first message. It is empty if the template refuses the chat."""
    chat = [USER, *messages]
    for each in chat, [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]:
        with suppress(Exception):
            text = tokenizer.apply_chat_template(each, tokenize=False, add_generation_prompt=prompts)
            if USER["content"] in text:
                return text.partition(USER["content"])[2]
    return ""


def written(tokenizer, *messages):
    """What the model writes, and is told, for the chat to hold these messages. None if it cannot be had so."""
    prompt, text = render(tokenizer, prompts=True), render(tokenizer, *messages)
    if not text.startswith(prompt):
        return None
    return text.removeprefix(prompt) + tokenizer.eos_token


@pytest.fixture
def no_template_trial(monkeypatch):
    """The trial starts a process for each template, which 200 of them cannot afford. It has tests of its own."""
    monkeypatch.setattr("hf_selfprove.encoding.chat.takes_system_message", lambda template: False)


@pytest.mark.parametrize("name", NAMES)
def test_a_template_is_taught_and_judged_as_it_renders(name, no_template_trial):
    tokenizer = tokenizer_of(name)
    reward = hf_selfprove.verifier_reward(Factoring(), tokenizer=tokenizer)

    def earns(text):
        return reward(completion_ids=[tokenizer.encode(text)], input=[X])[0]

    # An SFT row is the template's own turn, up to a token that stops the model.
    encoding, content = ChatEncoding(tokenizer, closes_thought=True), RIGHT
    (labels,) = encoding.turn([[content]])
    taught = tokenizer.decode(labels)
    own = written(tokenizer, said(content))
    assert labels[-1] in tokenizer.added_tokens_decoder and content in taught
    assert tokenizer.decode(encoding.prompt([USER["content"]])).endswith(
        USER["content"] + render(tokenizer, prompts=True)
    )
    if own:
        assert own.startswith(tokenizer.decode(labels[:-1]))
    after = [render(tokenizer, said(content), *more).partition(content)[2] for more in ([], [USER])]
    assert any(text.startswith(taught.partition(content)[2]) for text in after)
    assert [earns(taught.replace(content, answer)) for answer in (RIGHT, WRONG)] == [1, 0]
    assert earns(taught.partition(content)[0] + RIGHT) == 0  # it has no end

    # Reasoning is a draft.
    for thought, final, wanted in (WRONG, RIGHT, 1), (RIGHT, WRONG, 0), (RIGHT, "I give up.", 0):
        if (text := written(tokenizer, said(final, thought))) and thought in text:
            assert earns(text) == wanted
            assert earns(text.partition(thought)[0] + thought + tokenizer.eos_token) == 0

    # A reply in an earlier round is no answer to the later one.
    again = render(tokenizer, said(RIGHT), USER, prompts=True).partition(RIGHT)[2]
    assert earns(taught + again.removeprefix(taught.partition(RIGHT)[2]) + taught.replace(RIGHT, "No.")) == 0

    # Nor are a tool's arguments and its result.
    result = {"role": "tool", "name": "f", "tool_call_id": "123456789", "content": RIGHT}
    for guess, final, wanted in (5, RIGHT, 1), (7, WRONG, 0), (7, "I give up.", 0):
        call = said("", "Hm.", {"answer": guess})
        before = render(tokenizer, call, result, prompts=True)
        if "answer" in before.partition(RIGHT)[0] and before.startswith(prompt := render(tokenizer, prompts=True)):
            assert earns(before.removeprefix(prompt) + taught.replace(RIGHT, final)) == wanted
            assert earns(written(tokenizer, call)) == 0


@pytest.mark.parametrize("name", ["gemma4", "gemma4_v5", "gptoss", "qwen3", "glm4moe"])
def test_the_content_is_the_one_that_transformers_parses(name, no_template_trial):
    tokenizer = add_response_schema(tokenizer_of(name))
    reward, prompt = hf_selfprove.verifier_reward(Factoring(), tokenizer=tokenizer), render(tokenizer, prompts=True)
    for thought, final in (WRONG, RIGHT), (RIGHT, "No."):
        text = written(tokenizer, said(final, thought))
        if name == "gemma4":  # its template drops the reasoning that its model writes
            text = f"<|channel>thought\n{thought}<channel|>{text}"
        message = tokenizer.parse_response(text.removesuffix("</s>"), prefix=prompt)
        assert message["content"].strip().startswith(final)
        rewards = [
            reward(completion_ids=[tokenizer.encode(text)], input=[X]),
            reward(completions=[text], input=[X]),
            reward(completions=[[message]], input=[X]),
            [hf_selfprove.verify(Factoring(), {"input": X, "completion": [message]})["verified"]],
        ]
        assert rewards == [[final == RIGHT]] * 4


def channels(thought, final, header="final"):
    analysis = f"<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant"
    return f"{analysis}<|channel|>{header}<|message|>{final}<|return|>"


def test_channels_are_read_as_gpt_oss_writes_them():
    tokenizer = tokenizer_of("gptoss")
    reward = hf_selfprove.verifier_reward(Factoring(), tokenizer=tokenizer)
    cases = {
        channels(WRONG, RIGHT, "final <|constrain|>json"): 1,
        channels(f"</think>{RIGHT}", "No."): 0,
        channels("Hm.", RIGHT, "commentary to=functions.f json"): 0,
        f"<|channel|>analysis<|message|></think>{RIGHT}<|return|>": 0,
    }
    assert reward(completion_ids=list(map(tokenizer.encode, cases)), input=[X] * 4) == list(cases.values())
    # TRL's text has no special tokens.
    ids = [tokenizer.encode(channels(*parts)) for parts in [(WRONG, RIGHT), (RIGHT, "No.")]]
    assert reward(completions=tokenizer.batch_decode(ids, skip_special_tokens=True), input=[X] * 2) == [1, 0]


def test_messages_are_judged_by_the_last_content_whatever_the_prompt_has_opened():
    reward = hf_selfprove.verifier_reward(Factoring(), tokenizer=tokenizer_of("qwen3_5_think"))
    call, result = said(RIGHT, calls={"n": 77}), {"role": "tool", "content": RIGHT}
    completions = [[said(RIGHT, WRONG)], [call, result, said(RIGHT)], [call, result, said(WRONG)], [call, result]]
    assert reward(completions=completions, input=[X] * 4) == [1, 1, 0, 0]
    record = hf_selfprove.verify(Factoring(), {"input": X, "completion": [said(None, RIGHT)]})
    assert not record["verified"] and "in the reasoning" in record["reason"]


def tiny_model(tokenizer):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=4096, **sizes, **ends))


def saved(name, folder):
    tokenizer = tokenizer_of(name)
    tokenizer.save_pretrained(folder)
    tiny_model(tokenizer).save_pretrained(folder)
    return folder


def scripted(monkeypatch, tokenizer, text):
    """Makes any local model want to write `text`, and where it may not, to write a 7 and stop."""

    def decode(model, rows, *, ends, max_tokens, **_):
        for row in rows:
            wishes = tokenizer.encode(text)
            while len(row.written) < max_tokens and not (row.written and row.written[-1] in ends):
                logits = torch.zeros(len(tokenizer))
                for rank, token in enumerate([*tokenizer.encode('{"answer:7}'), ends[0], *wishes[:1]], start=1):
                    logits[token] = rank
                token = int((row.constraint.restrict(logits) if row.constraint else logits).argmax())
                row.written.append(row.constraint.accept(token) if row.constraint else token)
                wishes = wishes[1:]
            turns.append(tokenizer.decode(row.written))

    turns = []
    monkeypatch.setattr("hf_selfprove.proving.torch_backend.decode", decode)
    return turns


@pytest.mark.parametrize(
    "name",
    ["gptoss", "inkling", "muse_glimmer", "gemma4_v5", "mistral_large_4", "cohere2", "qwen3_6", "glm5_1_training"],
)
def test_a_local_model_reasons_and_answers_in_its_own_markup(name, tmp_path, monkeypatch, no_template_trial):
    prover = hf_selfprove.load(saved(name, tmp_path), system=Factoring(), max_tokens=200)
    tokenizer = prover.tokenizer
    own = written(tokenizer, said(RIGHT, f"Say\n{WRONG}?"))
    for constrain in False, True:
        turns = scripted(monkeypatch, tokenizer, own)
        record = prover(X, constrain=constrain, show=True)
        assert record["answer"] == 7 and own.startswith(turns[0])
        assert re.fullmatch(rf"(<think>Say\n{WRONG}\?\s*</think>)?\s*{RIGHT}", record["dialogue"][0]["text"])

    # Without a budget the grammar writes the markup before the message, and it closes reasoning that runs on.
    turns = scripted(monkeypatch, tokenizer, "")
    assert prover(X, reasoning_tokens=0)["answer"] == 7 and written(tokenizer, said(RIGHT)).startswith(turns[0])
    if WRONG in own:
        opening = own.partition("Say")[0]
        turns = scripted(monkeypatch, tokenizer, opening + "a" * 200)
        assert prover(X, reasoning_tokens=len(tokenizer.encode(opening)) + 3)["answer"] == 7
        assert written(tokenizer, said(RIGHT, "aaa")).startswith(turns[0])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Annotated[int, Field(ge=0, lt=2**64)], 9876543210987654321),
        (Annotated[int, Field(gt=1, lt=10**30)], 12345678901234567890123),
        (Annotated[int, Field(ge=0, le=2**53 + 1)], 2**53 + 1),
        (Annotated[int, Field(ge=-(2**63), lt=2**63)], 8),
        (Annotated[int, Field(multiple_of=10**10)], 3 * 10**10),
        (Literal[1, 2**60 + 1], 2**60 + 1),
        (Annotated[str, Field(pattern=r"^\w+\b$")], "café"),
    ],
)
def test_the_grammar_lets_a_model_write_any_value_within_the_limits(tmp_path, monkeypatch, kind, value):
    class Value(Claim):
        answer: kind

    class Equal(ProofSystem[Number, Value]):
        def verify(self, x, claim, coins):
            if claim.answer != value:
                raise Reject("it is another value")

    prover = hf_selfprove.load(saved("qwen2_5", tmp_path), system=Equal(), max_tokens=200)
    scripted(monkeypatch, prover.tokenizer, json.dumps({"answer": value}, ensure_ascii=False))
    assert prover(X)["answer"] == value


def divides(n: int, d: int) -> bool:
    """Tells whether d divides n.

    Args:
        n: The number.
        d: The divisor.
    """
    return n % d == 0


@pytest.mark.parametrize(("first", "last", "wanted"), [(WRONG, RIGHT, 1), (RIGHT, WRONG, 0)])
def test_a_stock_trainer_with_tools_rewards_the_last_turn(tmp_path, first, last, wanted):
    tokenizer = tokenizer_of("qwen3")
    tokenizer.eos_token = "<|im_end|>"
    call = '<tool_call>\n{"name": "divides", "arguments": {"n": 77, "d": 7}}\n</tool_call>'
    model, turns = tiny_model(tokenizer), iter([f"{first}\n{call}", last])

    def generate(input_ids, **_):
        ids = torch.tensor(tokenizer.encode(next(turns) + "<|im_end|>"))
        return torch.cat([input_ids, ids.expand(len(input_ids), -1)], dim=1)

    model.generate = generate
    rows = hf_selfprove.make_dataset(Factoring(), "prompts", tokenizer=tokenizer, inputs=[X], samples=2)
    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 400}
    args = trl.GRPOConfig(tmp_path, max_steps=1, logging_steps=1, bf16=False, use_cpu=True, report_to="none", **sizes)
    reward = hf_selfprove.verifier_reward(Factoring(), tokenizer=tokenizer)
    trainer = trl.GRPOTrainer(model, reward, args, rows, processing_class=tokenizer, tools=[divides])
    trainer.train()
    log = trainer.state.log_history[0]
    assert (log["tools/call_frequency"], log["rewards/verifier/mean"]) == (1, wanted)


def test_a_prover_of_an_earlier_release_keeps_its_own_turns(tmp_path):
    args = TranscriptConfig(tmp_path / "tuned", max_steps=1, eval_strategy="no", annotation="json", bound=20)
    TranscriptTrainer(saved("gptoss", tmp_path / "llm"), "gcd", args).save_model()

    def taught():
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "tuned")
        (row,) = hf_selfprove.make_dataset("gcd", tokenizer=tokenizer, samples=1)
        labels = [label for label in row["labels"] if label != -100]
        assert hf_selfprove.verifier_reward("gcd", tokenizer=tokenizer)(
            completion_ids=[labels], input=[row["input"]]
        ) == [1]
        return tokenizer.decode(labels).replace(row["completion"][0]["content"], "...")

    assert taught() == "<|channel|>final<|message|>...<|return|>"
    edit_json(tmp_path / "tuned/tokenizer_config.json", lambda config: config.pop("hf_selfprove_follows_template"))
    assert taught() == "...<|end|>"
