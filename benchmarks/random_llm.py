"""A chat model with random weights, for a machine that cannot download one."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from hf_selfprove import VerifierGRPOConfig, VerifierGRPOTrainer


def save_llm(folder: Path, device: str, **sizes: Any) -> None:
    """It is saved in bf16, as a downloaded one would be. Its tokens are bytes, however large its vocabulary is."""
    alphabet = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytes_ = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    bytes_.pre_tokenizer, bytes_.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<end>\n{% endfor %}[assistant]"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytes_, eos_token="<end>", chat_template=template)
    tokenizer.save_pretrained(folder)
    config = LlamaConfig(bos_token_id=None, eos_token_id=0, **{"vocab_size": len(alphabet)} | sizes)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def grpo_trainer(folder: Path, args: VerifierGRPOConfig) -> VerifierGRPOTrainer:
    """GRPO with LoRA on GCD. Such a model proves nothing, so a further reward gives every rollout an advantage."""
    return VerifierGRPOTrainer(
        folder,
        "gcd",
        args,
        peft_config=LoraConfig(target_modules="all-linear"),
        reward_funcs=lambda completions, **_: list(range(len(completions))),
    )
