"""What decoding may assume about a model: its context length, and whether continuous batching is exact for it.

Continuous batching takes shortcuts: padding, chunked prefill, and moving rows from one cache to another. Each changes
the output of some architecture, with no error, so they are taken only for the architectures that are listed here.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

# To add a `model_type`, list it here. tests/test_architectures.py then compares its logits with those of `generate`.
TESTED_ARCHITECTURES = {
    "afmoe", "apertus", "arcee", "bamba", "bitnet", "cohere", "cohere2", "deepseek_v2", "deepseek_v3", "ernie4_5",
    "ernie4_5_moe", "exaone4", "falcon", "falcon_h1", "gemma", "gemma2", "gemma3", "gemma3_text", "gemma4",
    "gemma4_text", "glm", "glm4", "glm4_moe", "glm4_moe_lite", "gpt2", "gpt_bigcode", "gpt_neox", "gpt_oss", "gptj",
    "granite", "granitemoe", "granitemoehybrid", "helium", "hunyuan_v1_dense", "lfm2", "lfm2_moe", "llama",
    "minimax_m2", "ministral", "ministral3", "mistral", "mixtral", "nanochat", "nemotron", "nemotron_h", "olmo",
    "olmo2", "olmo3", "olmo_hybrid", "olmoe", "opt", "phi", "phi3", "qwen2", "qwen2_moe", "qwen3", "qwen3_5_moe_text",
    "qwen3_5_text", "qwen3_moe", "qwen3_next", "seed_oss", "smollm3", "stablelm", "starcoder2",
}  # fmt: skip
_FIXED_ROPE = ("default", "linear", "llama3", "proportional", "yarn")  # their frequencies ignore the text's length
_UNLIMITED = 10**9


def context_length(config: "PreTrainedConfig") -> int:
    """The most tokens that a prompt and its completion may have together."""
    if has_dynamic_rope(config := config.get_text_config()):
        return _UNLIMITED
    length = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", _UNLIMITED)
    for rope in _ropes(config):
        if rope["rope_type"] == "yarn":  # it is often turned on without raising `max_position_embeddings`
            length = max(length, int((rope.get("factor") or 1) * rope.get("original_max_position_embeddings", 0)))
    return length


def shortcut_length(model: "PreTrainedModel") -> int:
    """The longest text on which the shortcuts give the logits of `generate`. It is 0 for an untested kind of model."""
    config = model.config.get_text_config()
    if not (_is_tested(model.config) and _is_tested(config) and _is_causal(config) and _has_plain_adapters(model)):
        return 0
    lengths = [context_length(config)]
    for rope in _ropes(config):
        # Past these lengths, the longest row of a batch would set the frequencies of all.
        if rope["rope_type"] == "longrope":
            lengths.append(rope["original_max_position_embeddings"])
        elif rope["rope_type"] == "dynamic":
            lengths.append(config.max_position_embeddings)
        elif rope["rope_type"] not in _FIXED_ROPE:
            return 0
    return min(lengths)


def takes_batches(model: "PreTrainedModel") -> bool:
    """False for RWKV, in whose own `generate` even rows of one length change each other."""
    return bool(model.config.model_type != "rwkv")


def has_dynamic_rope(config: "PreTrainedConfig") -> bool:
    return any(rope["rope_type"] == "dynamic" for rope in _ropes(config.get_text_config()))


def _ropes(config: "PreTrainedConfig") -> list[dict[str, Any]]:
    """A config has one set of RoPE parameters, or one for each type of layer, or none."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [each for each in (parameters, *parameters.values()) if isinstance(each, dict) and "rope_type" in each]


def _is_tested(config: "PreTrainedConfig") -> bool:
    """Custom code may reuse the `model_type` of a stock architecture."""
    return config.model_type in TESTED_ARCHITECTURES and type(config).__module__.startswith("transformers.models.")


def _is_causal(config: "PreTrainedConfig") -> bool:
    is_bidirectional = getattr(config, "use_bidirectional_attention", None) in (True, "all")
    return getattr(config, "is_causal", True) and not is_bidirectional


def _has_plain_adapters(model: "PreTrainedModel") -> bool:
    """Whether every adapter is plain LoRA. Prompt tuning adds tokens, and activated LoRA searches the whole prompt."""
    adapters = getattr(model, "peft_config", {}).values()
    return all(adapter.peft_type == "LORA" and not adapter.alora_invocation_tokens for adapter in adapters)
