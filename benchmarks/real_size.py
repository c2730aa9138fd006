"""The peak GPU memory of LoRA, QLoRA, proving and constrained GRPO on a model of 7.6B parameters.

    python benchmarks/real_size.py

The model is a Llama with the sizes of Qwen2.5-7B. Its weights are random, so no network is needed. It takes 15 GB
in the folder for temporary files. QLoRA needs bitsandbytes.
"""

import gc
import tempfile
import time
from pathlib import Path

import torch
from random_llm import grpo_trainer, save_llm

import hf_selfprove

SIZES = {
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32_768,
}
TOKENS = 2048


def save(runs: Path) -> str:
    save_llm(runs / "llm", "cuda", **SIZES)
    return "The weights in bf16"


def lora(runs: Path, load_in_4bit: bool = False) -> str:
    name = "QLoRA" if load_in_4bit else "LoRA"
    overrides = {"model.name_or_path": runs / "llm", "model.load_in_4bit": load_in_4bit, "trainer.max_steps": 2}
    hf_selfprove.train("gpu/qlora_sft", runs / name, overrides | {"trainer.eval_strategy": "no"})
    return f"SFT with {name}"


def qlora(runs: Path) -> str:
    return lora(runs, load_in_4bit=True)


def prove(runs: Path) -> str:
    records = hf_selfprove.load(runs / "QLoRA")([{"a": a, "b": 39} for a in range(64)], max_tokens=64)
    return f"Proving with that adapter, {sum(record['tokens_written'] for record in records):,} tokens"


def grpo(runs: Path) -> str:
    args = hf_selfprove.VerifierGRPOConfig(
        str(runs / "grpo"),
        annotation_options={"reasoning_tokens": TOKENS - 64},
        max_completion_length=TOKENS,
        activation_checkpointing=True,
        max_steps=1,
        eval_strategy="no",
    )
    trainer = grpo_trainer(runs / "llm", args)
    trainer.train()
    lengths = [len(each.conversation.completion_ids) for each in trainer.dialogues]
    return f"Constrained GRPO on replies of {lengths} tokens"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("No GPU was found.")
    with tempfile.TemporaryDirectory() as runs:
        for step in save, lora, qlora, prove, grpo:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            left, start = torch.cuda.memory_allocated(), time.perf_counter()
            name = step(Path(runs))
            peak, seconds = torch.cuda.max_memory_allocated(), time.perf_counter() - start
            print(f"{name}: {peak / 1e9:.1f} GB ({left / 1e9:.1f} were in use before), {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
