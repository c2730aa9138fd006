"""The decoder's logits against those of `generate` on one row at a time, on a tiny random model of each kind."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig

from hf_selfprove.launch import stopping
from hf_selfprove.proving.architectures import TESTED_ARCHITECTURES, context_length, has_dynamic_rope
from hf_selfprove.proving.decoding import Continuation, decode

END, VOCABULARY = 1, 64
# Each architecture gets those of these settings that its config has.
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "sliding_window": 9,
    "use_sliding_window": True,
    "max_window_layers": 1,
    "initializer_range": 0.2,
    "init_std": 0.2,
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "shared_intermediate_size"), 16),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
    "num_experts_per_tok": 2,
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "mamba_d_head", "mamba_d_state"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    "mamba_n_heads": 8,
    "mamba_chunk_size": 16,
}
WINDOWS = {"layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
LATENT = {"num_key_value_heads": 4} | dict.fromkeys(
    ("kv_lora_rank", "q_lora_rank", "v_head_dim", "qk_rope_head_dim", "qk_nope_head_dim"), 8
)
GEMMA4 = WINDOWS | {"global_head_dim": 16, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY}
SPECIAL = {
    "afmoe": WINDOWS,
    "bamba": {"attn_layer_indices": [1]},
    "cohere2": WINDOWS,
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "exaone4": WINDOWS,
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma2": {"num_key_value_heads": 4, "attn_logit_softcapping": 0.1},
    "gemma3_text": WINDOWS,
    "gemma4_text": GEMMA4
    | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "layer_types": WINDOWS["layer_types"] * 2},
    "glm4_moe_lite": LATENT,
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 9},
    "gptj": {"rotary_dim": 4},
    "granitemoehybrid": LINEAR,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "llama4_text": {
        "attention_chunk_size": 16,
        "floor_scale": 8,
        "no_rope_layers": [1, 0],
        "intermediate_size_mlp": 32,
    },
    "ministral3": {
        "rope_parameters": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16}
        | {"rope_theta": 1e4, "llama_4_scaling_beta": 0.5}
    },
    "nemotron_h": {"mamba_num_heads": 8, "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 1, "chunk_size": 16},
    "olmo3": WINDOWS,
    "olmo_hybrid": LINEAR,
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32},
    "qwen3_5_moe_text": LINEAR,
    "qwen3_5_text": LINEAR,
    "qwen3_next": LINEAR,
    "recurrent_gemma": {"lru_width": 32, "attention_window_size": 16, "block_types": ["recurrent", "attention"]},
    "smollm3": {"no_rope_layers": [1, 0]},
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
WRAPPERS = {"gemma3": {"vision_config": VISION}, "gemma4": {}}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.0, 2.0, 4.0, 8.0]}


def config_of(kind, **settings):
    if kind in WRAPPERS:
        return AutoConfig.for_model(kind, text_config=config_of(f"{kind}_text", **settings), **WRAPPERS[kind])
    stock = AutoConfig.for_model(kind)
    names = vars(stock).keys() | stock.attribute_map.keys()
    small = {name: value for name, value in (SMALL | {"head_dim": 8}).items() if name in names}
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    return AutoConfig.for_model(kind, **deepcopy(small | tokens | SPECIAL.get(kind, {}) | settings))


def tiny(kind, **settings):
    return AutoModelForCausalLM.from_config(config_of(kind, **settings)).eval()


class Recorder:
    """A constraint that keeps its row's logits, and ends the turn at a given length."""

    def __init__(self, length):
        self.length, self.logits = length, []

    def restrict(self, logits):
        self.logits.append(torch.as_tensor(logits).clone())
        return logits

    def accept(self, token):
        return END if len(self.logits) == self.length else token


def drawn(length):
    return torch.randint(2, VOCABULARY, (length,)).tolist()


def assert_equals_generate(model):
    """Long and short prompts with a common start share a batch, end at different times, and get a second turn.

    Then come two prompts of one length, which need no padding.
    """
    untouched, start = deepcopy(model), drawn(10)
    plan = (2, 6), (19, 2), (19, 4), (68, 1), (75, 5)  # the tokens of a prompt after the start, and of its reply
    rows = [
        Continuation(start + drawn(length), constraint=Recorder(reply), may_continue=True) for length, reply in plan
    ]
    assert_rows_equal_generate(model, untouched, rows)
    rows = [replace(r, context=r.context + r.written + drawn(3), written=[], constraint=Recorder(2)) for r in rows[::2]]
    assert_rows_equal_generate(model, untouched, rows)
    assert_rows_equal_generate(
        model, untouched, [Continuation(start + drawn(3), constraint=Recorder(3)) for _ in range(2)]
    )


def assert_rows_equal_generate(model, untouched, rows):
    decode(model, rows, ends=[END], max_tokens=6, temperature=0, size=4)
    for row in rows:
        reference = (
            deepcopy(untouched) if has_dynamic_rope(model.config) else untouched
        )  # `generate` changes such a model
        expected = reference.generate(
            input_ids=torch.tensor([row.context]),
            attention_mask=torch.ones(1, len(row.context), dtype=torch.long),
            max_new_tokens=len(row.written),
            output_logits=True,
            return_dict_in_generate=True,
        )
        logits, exact = torch.stack(row.constraint.logits), torch.cat(expected.logits)
        assert row.written[-1] == END and (logits - exact).norm() < 1e-4 * exact.norm()


def calls_of_generate(model, monkeypatch):
    """The shapes of the batches that `generate` gets from now on."""
    shapes, generate = [], type(model).generate

    def spy(self, **inputs):
        if self is model:
            shapes.append(tuple(inputs["input_ids"].shape))
        return generate(self, **inputs)

    monkeypatch.setattr(type(model), "generate", spy)
    return shapes


@pytest.mark.parametrize("kind", sorted(TESTED_ARCHITECTURES))
def test_the_shortcuts_hold_for_every_listed_architecture(kind, monkeypatch):
    model = tiny(kind)
    shapes = calls_of_generate(model, monkeypatch)
    assert_equals_generate(model)
    assert not shapes


@pytest.mark.parametrize(
    "kind", ["mamba", "falcon_mamba", "jamba", "recurrent_gemma", "llama4_text", "gpt_neo", "rwkv"]
)
def test_any_other_architecture_equals_generate(kind):
    assert_equals_generate(tiny(kind))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 8.0}, "max_position_embeddings": 32}),
        (
            "llama",
            {
                "rope_parameters": {
                    "rope_type": "llama3",
                    "factor": 8.0,
                    "low_freq_factor": 1.0,
                    "high_freq_factor": 4.0,
                    "original_max_position_embeddings": 32,
                }
            },
        ),
        ("llama", {"is_causal": False}),
        ("gemma3_text", {"use_bidirectional_attention": True}),
        ("falcon", {"alibi": True, "multi_query": False}),
    ],
    ids=str,
)
def test_a_variant_of_a_listed_architecture_equals_generate(kind, settings):
    assert_equals_generate(tiny(kind, **settings))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 31}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 31}),
    ],
    ids=["longrope", "dynamic"],
)
def test_only_the_rows_that_could_change_the_frequencies_go_to_generate(kind, settings, monkeypatch):
    model = tiny(kind, **settings)
    shapes = calls_of_generate(model, monkeypatch)
    assert_equals_generate(model)
    assert shapes[:3] == [(2, 29), (1, 78), (1, 85)]


def test_activated_lora_equals_generate():
    lora = LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, alora_invocation_tokens=[5])
    assert_equals_generate(get_peft_model(tiny("llama"), lora).eval())


def test_custom_code_under_a_listed_name_goes_to_generate(monkeypatch):
    class CustomConfig(LlamaConfig):
        pass

    model = tiny("llama")
    model.config.__class__ = CustomConfig
    shapes = calls_of_generate(model, monkeypatch)
    decode(model, [Continuation(drawn(4)) for _ in range(3)], ends=[END], max_tokens=1, temperature=0, size=2)
    assert shapes == [(2, 4), (1, 4)]


def test_a_multimodal_model_has_the_context_of_its_text_model():
    model = tiny("gemma3", max_position_embeddings=20)
    decode(model, [row := Continuation(drawn(17))], ends=[VOCABULARY], max_tokens=9, temperature=0)
    assert (context_length(model.config), len(row.written)) == (20, 3)


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_both_paths_write_the_same_whatever_the_generation_config(temperature, monkeypatch):
    model, contexts = tiny("llama", attention_dropout=0.5).train(), [drawn(length) for length in (5, 5, 5, 9)]
    model.generation_config.update(
        do_sample=True, top_k=2, num_beams=3, repetition_penalty=9.0, eos_token_id=list(range(20, 40))
    )
    before = model.generation_config.to_dict()

    def written():
        rows = [Continuation(context, seed) for seed, context in enumerate(contexts)]
        decode(model, rows, ends=range(1, 8), max_tokens=12, temperature=temperature)
        return [row.written for row in rows]

    fast = written()
    monkeypatch.setattr("hf_selfprove.proving.architectures.TESTED_ARCHITECTURES", ())
    shapes = calls_of_generate(model, monkeypatch)
    assert written() == fast and shapes and len(set(map(len, fast))) > 1
    assert model.training and model.generation_config.to_dict() == before


@pytest.mark.parametrize("kind", ["llama", "mamba"])
def test_an_interrupt_stops_decoding_at_the_next_token(kind):
    class Interrupting(Recorder):
        def accept(self, token):
            if len(self.logits) == self.length:
                stopping.set()
            return token

    rows = [Continuation(drawn(3), constraint=Interrupting(2)), Continuation(drawn(4))]
    try:
        decode(tiny(kind), rows, ends=[VOCABULARY], max_tokens=9, temperature=0, size=1)
    finally:
        stopping.clear()
    assert [len(row.written) for row in rows] == [2, 0]
