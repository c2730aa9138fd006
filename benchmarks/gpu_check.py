"""Runs every trainer and the decoder on one device, with no network, and writes one JSON report.

    python benchmarks/gpu_check.py [--device cpu] [--output gpu-check.json]

A check that fails does not stop the others. The status is 1 if any has failed. On a CPU everything runs small.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from timeit import timeit
from typing import Any
from unittest.mock import patch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
ARGS = parser.parse_args()
IS_GPU = ARGS.device == "cuda"
# Before the imports, which read them.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"} | (
    {} if IS_GPU else {"CUDA_VISIBLE_DEVICES": ""}
)

import torch  # noqa: E402
from peft import LoraConfig  # noqa: E402
from proofs import generate  # noqa: E402
from random_llm import grpo_trainer, save_llm  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

import hf_selfprove  # noqa: E402
from hf_selfprove.data.splits import InputSource  # noqa: E402
from hf_selfprove.hub import locate_model  # noqa: E402
from hf_selfprove.models.hardware import has_fast_bf16  # noqa: E402

Figures = dict[str, Any]
BF16 = has_fast_bf16(torch.device(ARGS.device)) if torch.cuda.is_available() or not IS_GPU else False
STEPS, ROWS, BOUND = (600, 1000, 9999) if IS_GPU else (24, 8, 30)
SFT = [
    *(f"trainer.max_steps={STEPS}", f"trainer.save_steps={STEPS // 4}", f"trainer.logging_steps={STEPS // 4}"),
    *(f"trainer.bf16={BF16}", "trainer.warmup_steps=2", "trainer.eval_strategy='no'"),
]
# Otherwise a small model decodes few rows on the CPU.
ALWAYS_ON_THE_DEVICE = patch("hf_selfprove.proving.onnx_step._GPU_WORK", 0)


def require(holds: object, claim: str, figures: Figures) -> Figures:
    if not holds:
        raise AssertionError(f"It is false that {claim}: {figures}")
    return figures


@contextmanager
def peak_memory() -> Iterator[dict[str, int]]:
    """The bytes in use `before`, and then the most `bytes` since. On a CPU, Linux tells the process's."""

    def resident(name: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])

    torch.cuda.reset_peak_memory_stats() if IS_GPU else Path("/proc/self/clear_refs").write_text("5")
    peak = {"before": torch.cuda.memory_allocated() if IS_GPU else resident("VmRSS")}
    yield peak
    peak["bytes"] = torch.cuda.max_memory_allocated() if IS_GPU else resident("VmHWM")


def logged(folder: Path, name: str) -> list[float]:
    return [
        logs[name] for logs in json.loads((folder / "trainer_state.json").read_text())["log_history"] if name in logs
    ]


def distance(first: Path, second: Path) -> float:
    """The largest difference of a weight."""
    old, new = (load_file(folder / "model.safetensors") for folder in (first, second))
    return max((old[name] - new[name]).abs().max().item() for name in old)


def sft(runs: Path) -> Figures:
    (stage,) = hf_selfprove.train("gcd/quickstart", runs / "sft", SFT)["stages"]
    figures = {"device": stage["device"], "precision": stage["precision"], "losses": logged(runs / "sft", "loss")}
    require((stage["device"], stage["precision"] == "bf16") == (ARGS.device, BF16), "it runs as asked", figures)
    return require(figures["losses"][-1] < 0.8 * figures["losses"][0], "the loss falls", figures)


def kill_and_resume(runs: Path) -> Figures:
    folder, first = runs / "killed", runs / f"killed/checkpoint-{STEPS // 4}/trainer_state.json"
    flags = [word for setting in SFT for word in ("--set", setting)]
    with subprocess.Popen(
        [sys.executable, "-m", "hf_selfprove", "train", "gcd/quickstart", "--output", folder, *flags]
    ) as run:
        while run.poll() is None and not (first.is_file() and first.stat().st_size):
            time.sleep(0.01)
        run.kill()
    require(first.is_file() and not (folder / "model.safetensors").exists(), "the kill came in mid-run", {})
    hf_selfprove.train("gcd/quickstart", folder, SFT)
    resumed, whole = logged(folder, "loss")[-1], logged(runs / "sft", "loss")[-1]
    figures = {"loss": resumed, "uninterrupted": whole, "weights differ by": distance(folder, runs / "sft")}
    # A GPU's kernels are not deterministic, so two runs drift apart.
    return require(abs(resumed / whole - 1) < (0.25 if IS_GPU else 1e-4), "it ends as the whole run does", figures)


def reinforce(runs: Path, trainer_type: Any, **settings: Any) -> Figures:
    folder = runs / trainer_type.method
    sizes = {"max_steps": 6 if IS_GPU else 2, "per_device_train_batch_size": 64 if IS_GPU else 8}
    checks = {"validation_samples": min(ROWS, 100), "eval_steps": 100, "logging_steps": 1}
    args = trainer_type.config_type(str(folder), bf16=BF16, learning_rate=1e-5, **sizes, **checks, **settings)
    trainer = trainer_type("builtin:gcd", args=args)
    trainer.train()
    trainer.save_model()
    figures = {name: logged(folder, name) for name in ("acceptance", "grad_norm", "eval_verifiability")}
    require(max(figures["acceptance"]) and distance(folder, locate_model("builtin:gcd")), "the weights move", figures)
    return require(figures["eval_verifiability"][-1] > 0.8, "the model still proves", figures)


def save_small_llm(folder: Path, **sizes: int) -> None:
    width = 512 if IS_GPU else 32
    sizes |= {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 4, "num_key_value_heads": 2}
    save_llm(folder, "cpu", num_hidden_layers=2, **sizes)


def lora(runs: Path) -> Figures:
    save_small_llm(runs / "llm")
    settings = {"max_steps": STEPS // 2, "logging_steps": STEPS // 8, "learning_rate": 3e-3, "eval_strategy": "no"}
    args = hf_selfprove.TranscriptConfig(
        str(runs / "lora"), annotation="lines", bound=99, bf16=BF16, activation_checkpointing=True, **settings
    )
    trainer = hf_selfprove.TranscriptTrainer(
        runs / "llm", "gcd", args, peft_config=LoraConfig(target_modules="all-linear")
    )
    trainer.train()
    trainer.save_model()
    records = hf_selfprove.load(runs / "lora")([{"a": 46, "b": 39}, {"a": 4, "b": 6}], max_tokens=20)
    constrained = hf_selfprove.load(runs / "llm", system="gcd")({"a": 4, "b": 6}, max_tokens=20, show=True)
    figures = {"losses": logged(runs / "lora", "loss"), "constrained reply": constrained["dialogue"][0]["text"]}
    require(all(record["tokens_written"] for record in records), "the adapter loads and writes", figures)
    require("{" in figures["constrained reply"], "a constrained reply has a message", figures)
    return require(figures["losses"][-1] < figures["losses"][0], "the loss falls", figures)


def constrained_rl(runs: Path) -> Figures:
    """A GRPO step under a grammar, with as many words as Qwen has."""
    vocabulary, tokens = 150_000, 1024 if IS_GPU else 256
    save_small_llm(runs / "wide", vocab_size=vocabulary)
    brief = {"instructions": False, "reasoning_tokens": tokens - 8}
    settings = {"max_completion_length": tokens, "max_steps": 1, "logging_steps": 1, "eval_strategy": "no"}
    # In bf16 a CPU keeps a kernel for each length of text, which at this size would outweigh what is measured.
    settings |= {"bf16": BF16} if IS_GPU else {"bf16": False, "model_init_kwargs": {"dtype": torch.float32}}
    args = hf_selfprove.VerifierGRPOConfig(str(runs / "constrained"), annotation_options=brief, **settings)
    trainer = grpo_trainer(runs / "wide", args)
    with peak_memory() as peak:
        trainer.train()
    logits = 4 * vocabulary * sum(len(each.conversation.completion_ids) for each in trainer.dialogues)
    figures = {"peak memory over the model, in batches of logits": (peak["bytes"] - peak["before"]) / logits}
    require(trainer.grammar_steps and trainer.state.log_history[0]["grad_norm"], "it trains under a grammar", figures)
    return require(min(figures.values()) < 0.5, "it never holds the logits", figures)


@ALWAYS_ON_THE_DEVICE
def proving(_: Path) -> Figures:
    prover = hf_selfprove.load("builtin:gcd")
    pairs = InputSource(prover.system, {"log-uniform": 1}, BOUND, "validation").take(ROWS)
    prompts, texts, seconds = [prover.codec.prompt(x) for x in pairs], {}, {}
    ways = {
        "exact": lambda: [record["dialogue"][0]["text"] for record in prover(pairs, show=True, lossy=False)],
        "lossy": lambda: [record["dialogue"][0]["text"] for record in prover(pairs, show=True, lossy=True)],
        "refilled": lambda: [r["dialogue"][0]["text"] for r in prover(pairs, show=True, batch_size=ROWS // 2)],
        "generate": lambda: generate(prover, prompts, ROWS),
    }
    prover(pairs[0])  # a warm-up
    for name, write in ways.items():
        start = time.perf_counter()
        texts[name], seconds[name] = write(), time.perf_counter() - start
    same = {name: sum(map(str.__eq__, each, texts["generate"])) / ROWS for name, each in texts.items()}
    figures = {
        "same as generate": same,
        "times as fast": {name: seconds["generate"] / s for name, s in seconds.items()},
    }
    on_cpu = hf_selfprove.load("builtin:gcd", device="cpu")
    on_cpu(pairs[0])  # a warm-up
    figures["times as fast as the CPU, by rows"] = {
        count: timeit(partial(on_cpu, pairs[:count]), number=1) / timeit(partial(prover, pairs[:count]), number=1)
        for count in (1, 32, ROWS)
    }
    require(prover.model.device.type == ARGS.device, "it runs on the device", figures)
    return require(min(same.values()) >= 0.99, "the tokens are those of generate", figures)


@ALWAYS_ON_THE_DEVICE
def dialogues(_: Path) -> Figures:
    prover = hf_selfprove.load("builtin:sumcheck")
    inputs = InputSource(prover.system, {"uniform": 1}, prover.metadata.bound, "validation").take(32 if IS_GPU else 1)
    share = sum(record["verified"] for record in prover(inputs)) / len(inputs)
    return require(share > 0.9, "the verifier accepts", {"verified": share})


# Hot enough that some rollouts fail, or a group would have no advantage.
HOT = {"temperature": 2.8}
CHECKS = {
    "proving": proving,
    "dialogues": dialogues,
    "sft": sft,
    "kill and resume": kill_and_resume,
    "rlvf": lambda runs: reinforce(runs, hf_selfprove.RLVFTrainer),
    "grpo": lambda runs: reinforce(runs, hf_selfprove.VerifierGRPOTrainer, **HOT),
    "ppo": lambda runs: reinforce(runs, hf_selfprove.VerifierPPOTrainer, **HOT),
    "lora": lora,
    "constrained rl": constrained_rl,
}


def main() -> None:
    if IS_GPU and not torch.cuda.is_available():
        raise SystemExit("No GPU was found. `make gpu-check DEVICE=cpu` runs the same checks small.")
    report: Figures = {"device": torch.cuda.get_device_name() if IS_GPU else "cpu", "bf16": BF16, "checks": {}}
    report["versions"] = {name: version(name) for name in ("torch", "transformers", "trl", "accelerate", "peft")}
    with tempfile.TemporaryDirectory() as runs:
        for name, check in CHECKS.items():
            start = time.perf_counter()
            try:
                with peak_memory() as peak:
                    result = {"passed": True} | check(Path(runs))
                result["peak megabytes"] = peak["bytes"] >> 20
            except Exception:
                result = {"passed": False, "error": traceback.format_exc()}
            report["checks"][name] = result | {"seconds": round(time.perf_counter() - start, 1)}
            ARGS.output.write_text(json.dumps(report, indent=1))  # now, in case a time limit ends the run
            print(f"{name}: {result.get('error', 'passed')}", flush=True)
    sys.exit(not all(result["passed"] for result in report["checks"].values()))


if __name__ == "__main__":
    main()
