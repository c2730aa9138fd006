"""Time to a verifiability, for gcd/quickstart and for an untuned SFTTrainer with AdamW.

    python benchmarks/training.py [BUDGET]

Both start from the same weights, and learn the same format and inputs. The stock trainer gets whole transcripts, and
its own defaults but for three that would cripple it: it runs in fp32, keeps its activations, and takes AdamW's usual
rate of 1e-3. Its schedule spans BUDGET (4) times our time. The clock counts making the data, and stops for validation.
Each ratio is a ceiling: our time is rounded up to the next validation, and the stock trainer's down to the last.
"""

import math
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
from hf_selfprove.models.build import build_model
from hf_selfprove.models.hardware import tuned_process
from hf_selfprove.proving.torch_backend import local_prover
from hf_selfprove.training.run import build_trainer
from hf_selfprove.training.task import Task

GOALS = (0.5, 0.8, 0.9, 0.96)


class Curve(TrainerCallback):
    """Seconds of training, and verifiability on 500 log-uniform validation draws at temperature 1."""

    def __init__(self, name: str, task: Task, count: int) -> None:
        self.name, self.codec, self.count = name, task.codec, count
        self.inputs = InputSource(self.codec.system, {"log-uniform": 1}, task.metadata.bound, "validation").take(500)
        self.points: list[tuple[float, float]] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, _: Any, state: TrainerState, __: Any, model: Any, **___: Any) -> None:
        if state.global_step % (state.max_steps // self.count):
            return
        seconds = time.perf_counter() - self.start
        rate = evaluate(local_prover(model.eval(), self.codec, 1.0), self.inputs, None)["verifiability"]
        self.points.append((seconds, rate))
        print(f"{self.name}: {seconds:.0f} s, {state.num_input_tokens_seen / 1e6:.1f}M tokens, {rate:.1%}", flush=True)
        self.start = time.perf_counter() - seconds

    def crossing(self, goal: float) -> tuple[float, float | None]:
        """The times of the validations on either side of the first to reach `goal`."""
        before = 0.0
        for seconds, rate in self.points:
            if rate >= goal:
                return before, seconds
            before = seconds
        return before, None


def stock_trainer(model: Any, task: Task, folder: str, steps: int) -> SFTTrainer:
    rows = hf_selfprove.make_dataset("gcd", tokenizer=task.tokenizer, distribution=task.metadata.distribution)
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
    trainer = SFTTrainer(deepcopy(model), args, train_dataset=rows, processing_class=task.tokenizer)
    trainer.remove_callback(PrinterCallback)
    return trainer


def main(budget: str = "4") -> None:
    quiet = ["eval_strategy='no'", "save_strategy='no'", "include_num_input_tokens_seen=non_padding"]
    recipe = load_recipe("gcd/quickstart", [f"trainer.{setting}" for setting in quiet])
    with tempfile.TemporaryDirectory() as folder:
        trainer = build_trainer(recipe, Path(folder))
        task = trainer.task
        # A copy of the trainer's own model would keep a patched `forward` that still calls the original.
        start = build_model(task.args, task.tokenizer, task.codec.annotation)
        start.load_state_dict(trainer.model.state_dict())
        ours, stock = Curve("hf_selfprove", task, 10), Curve("stock", task, 20)
        trainer.add_callback(ours)
        with tuned_process():
            trainer.train()
        speed = stock_trainer(start, task, folder, 50).train().metrics["train_steps_per_second"]
        steps = stock.count * math.ceil(float(budget) * ours.points[-1][0] * speed / stock.count)
        baseline = stock_trainer(start, task, folder, steps)
        baseline.add_callback(stock)
        baseline.train()
    for goal in GOALS:
        fast, (slow, reached) = ours.crossing(goal)[1], stock.crossing(goal)
        ratio = f"at most {fast / slow:.2f} of the stock trainer's time" if fast and slow else "no ratio"
        our_time = f"{fast:.0f} s" if fast else "not reached"
        print(f"To {goal:.0%}: {our_time}, {ratio}" + ("" if reached else " (unreached)"))


if __name__ == "__main__":
    main(*sys.argv[1:])
