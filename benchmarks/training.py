"""Time to a verifiability, for gcd/quickstart and for an untuned SFTTrainer with AdamW.

    python benchmarks/training.py [BUDGET]

Both start from the same weights, and learn the same format and inputs. The stock trainer gets whole transcripts, and
its own defaults but for three that would cripple it: it runs in fp32, keeps its activations, and takes AdamW's usual
rate of 1e-3. Its schedule spans BUDGET (5) times our time. The clock counts making the data, and stops for validation.
"""

import sys
import tempfile
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import PrinterCallback, TrainerCallback, TrainerState
from trl import SFTConfig, SFTTrainer

import hf_selfprove
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.metrics import evaluate
from hf_selfprove.models.hardware import processes
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.training.base import Setup
from hf_selfprove.training.run import build_trainer
from hf_selfprove.training.speed import tuned_process

POINTS = 10
GOALS = (0.5, 0.8, 0.9, 0.96)


class Curve(TrainerCallback):
    """Seconds of training, and verifiability on 500 log-uniform validation draws at temperature 1."""

    def __init__(self, name: str, setup: Setup) -> None:
        self.name, self.codec = name, setup.codec
        self.inputs = InputSource(self.codec.system, {"log-uniform": 1}, setup.metadata.bound, "validation").take(500)
        self.points: list[tuple[float, float]] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, _: Any, state: TrainerState, __: Any, model: Any, **___: Any) -> None:
        if state.global_step % (state.max_steps // POINTS):
            return
        seconds = time.perf_counter() - self.start
        rate = evaluate(ModelProver(model.eval(), self.codec, 1.0), self.inputs, None)["verifiability"]
        self.points.append((seconds, rate))
        print(f"{self.name}: {seconds:.0f} s, {state.num_input_tokens_seen / 1e6:.1f}M tokens, {rate:.1%}", flush=True)
        self.start = time.perf_counter() - seconds

    def time_to(self, goal: float) -> float | None:
        return next((seconds for seconds, rate in self.points if rate >= goal), None)


def stock_trainer(model: Any, setup: Setup, folder: str, steps: int) -> SFTTrainer:
    rows = hf_selfprove.make_dataset("gcd", tokenizer=setup.tokenizer, distribution=setup.metadata.distribution)
    args = SFTConfig(
        folder,
        max_steps=steps,
        learning_rate=1e-3,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        include_num_input_tokens_seen="non_padding",
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    rows = rows.select_columns(["input_ids", "labels"])
    trainer = SFTTrainer(deepcopy(model), args, train_dataset=rows, processing_class=setup.tokenizer)
    trainer.remove_callback(PrinterCallback)
    return trainer


def main(budget: str = "5") -> None:
    quiet = ["eval_strategy='no'", "save_strategy='no'", "include_num_input_tokens_seen=non_padding"]
    recipe = load_recipe("gcd/quickstart", [f"trainer.{setting}" for setting in quiet])
    with tempfile.TemporaryDirectory() as folder:
        trainer = build_trainer(recipe, Path(folder), processes(cpu=True))
        setup, start = trainer.setup, deepcopy(trainer.model)
        ours, stock = Curve("hf_selfprove", setup), Curve("stock", setup)
        trainer.add_callback(ours)
        with tuned_process(len(setup.tokenizer), setup.args.device):
            trainer.train()
        speed = stock_trainer(start, setup, folder, 50).train().metrics["train_steps_per_second"]
        steps = POINTS * max(1, round(float(budget) * ours.points[-1][0] * speed / POINTS))
        baseline = stock_trainer(start, setup, folder, steps)
        baseline.add_callback(stock)
        baseline.train()
    for goal in GOALS:
        fast, slow = ours.time_to(goal), stock.time_to(goal)
        ratio = fast and (f"{fast / slow:.2f}" if slow else f"under {fast / stock.points[-1][0]:.2f}")
        print(f"To {goal:.0%}: " + (f"{fast:.0f} s, {ratio} of the stock trainer's time" if fast else "not reached"))


if __name__ == "__main__":
    main(*sys.argv[1:])
