"""Tunes a chat model on one task of reasoning-gym, by rejection sampling and then GRPO, and measures the gain.

The rows and the scorer are reasoning-gym's. The scorer is given the whole reply. A stage that has finished is not run
again, so choose settings with the default `--split`, and give `--split test` once.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

import reasoning_gym
from peft import LoraConfig

from hf_selfprove import (
    RewardSystem,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
    evaluate,
    load,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--output", type=Path, default=Path("runs/reward-training"))
parser.add_argument("--sampled", type=int, default=500, help="Rows on which the untuned model is sampled.")
parser.add_argument("--steps", type=int, default=30, help="Of GRPO.")
parser.add_argument("--split", default="validation")
parser.add_argument("--samples", type=int, default=100, help="Held-out rows.")
parser.add_argument("--stages", nargs="+", default=["untuned", "sft", "grpo"], help="The models to measure.")
options = parser.parse_args()

task = reasoning_gym.create_dataset("number_format", size=6000, seed=0)
rows, folder, TOKENS = list(task), options.output, 32


def score(completions, question, answer, metadata, **columns):
    entries = ({"question": q, "answer": a, "metadata": m} for q, a, m in zip(question, answer, metadata, strict=True))
    return [
        task.score_answer(reply[0]["content"].strip(), each) for reply, each in zip(completions, entries, strict=True)
    ]


def last_number(text):
    return [*re.findall(r"[0-9][0-9,]*(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?", text)[-1:], text][0]


def score_of_last_number(completions, **columns):
    return score([[{"content": last_number(reply[0]["content"])}] for reply in completions], **columns)


def sampled_rows():
    """The untuned model answers in sentences, so a sample is kept by its last number, and is cut down to that."""
    file = folder / "kept.json"
    if not file.exists():
        prover = load(options.model, system=RewardSystem(score_of_last_number))
        records = prover(rows[: options.sampled], temperature=0.7, max_tokens=TOKENS, seed=0)
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps([each["verified"] and last_number(each["answer"]) for each in records]))
    return [row | {"completion": kept} for row, kept in zip(rows, json.loads(file.read_text()), strict=False) if kept]


def trained(stage):
    if stage == "untuned":
        return options.model
    if (folder / stage / "training.json").exists():
        return folder / stage
    shared = {"eval_strategy": "no", "logging_steps": 5, "save_strategy": "no"}
    if stage == "sft":
        shared |= {"annotation_options": {"limit": TOKENS}, "per_device_train_batch_size": 4}
        args = TranscriptConfig(folder / stage, num_train_epochs=3, **shared)
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        trainer = TranscriptTrainer(options.model, RewardSystem(score), args, sampled_rows(), peft_config=lora)
    else:
        shared |= {"num_generations": 4, "global_batch_size": 16, "per_device_train_batch_size": 4}
        args = VerifierGRPOConfig(folder / stage, max_steps=options.steps, learning_rate=3e-4, **shared)
        trainer = VerifierGRPOTrainer(trained("sft"), RewardSystem(score), args, rows)
    trainer.train()
    trainer.save_model()
    return folder / stage


held_out = {"inputs": rows, "split": options.split, "samples": options.samples, "max_tokens": TOKENS}
for stage in options.stages:
    for function in [score, score_of_last_number] if stage == "untuned" else [score]:
        result = evaluate(trained(stage), system=RewardSystem(function), **held_out)
        low, high = result["intervals"]["verifiability"]
        print(f"{stage}, {function.__name__}: {result['verifiability']:.1%} ({low:.1%} to {high:.1%})", flush=True)
constant = Counter(row["answer"] for row in rows).most_common(1)[0][1] / len(rows)
print(f"The best constant reply: {constant:.2%}")
