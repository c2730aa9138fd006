"""What each of the trainers' shortcuts saves: a recipe's training time without it, over its time with all of them.

    python benchmarks/shortcuts.py RECIPE SHORTCUT[,SHORTCUT...] [KEY=VALUE ...]

The shortcuts are the keys of `WITHOUT`, and the settings are those of `--set`. Give `trainer.max_steps`, since each
variant trains three times from the same start. The variants take turns in one process, on one thread. The clock is
the process's CPU time, and it counts the rollouts too.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from transformers import TrainerCallback

from hf_selfprove import compat
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.models.hardware import tuned_process
from hf_selfprove.training import policy, ppo
from hf_selfprove.training.run import build_trainer

REPEATS = 3
QUIET = ["eval_strategy='no'", "eval_on_start=false", "save_strategy='no'", "disable_tqdm=true"]


def in_given_order(completion_mask: torch.Tensor, size: int) -> list[tuple[torch.Tensor, int]]:
    batches = torch.arange(len(completion_mask)).split(size)
    return [(rows, max(1, int(completion_mask[rows].sum(dim=1).max()))) for rows in batches if len(rows)]


WITHOUT: dict[str, list[Any]] = {
    "skips_rows": [patch.object(policy.PolicyHooks, "skips_rows", lambda self: False)],
    "rows_to_score": [patch.object(policy.PolicyHooks, "rows_to_score", lambda self, count: torch.arange(count))],
    "by_length": [patch.object(module, "by_length", in_given_order) for module in (policy, ppo)],
    "plain_head": [patch.object(compat, "_MOST_LOGITS", 0)],
    "logits_to_keep": [patch.object(compat, "_LARGE_VOCABULARY", sys.maxsize)],
}


class Clock(TrainerCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.process_time()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.process_time() - self.start


def seconds(recipe: Any, patches: list[Any]) -> float:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        trainer, clock = build_trainer(recipe, Path(folder)), Clock()
        trainer.add_callback(clock)
        trainer.train()
    return clock.seconds


def main(name: str, shortcuts: str, *settings: str) -> None:
    torch.set_num_threads(1)
    recipe = load_recipe(name, [*(f"trainer.{setting}" for setting in QUIET), *settings])
    variants = {"nothing": []} | {shortcut: WITHOUT[shortcut] for shortcut in shortcuts.split(",")}
    times: dict[str, list[float]] = {variant: [] for variant in variants}
    with tuned_process():
        for repeat in range(REPEATS):
            for variant in reversed(variants) if repeat % 2 else variants:
                times[variant].append(seconds(recipe, variants[variant]))
    for variant, taken in times.items():
        ratio = median(taken) / median(times["nothing"])
        print(f"Without {variant}: {ratio:.2f} times as long ({', '.join(f'{each:.1f}' for each in taken)} s)")


if __name__ == "__main__":
    main(*sys.argv[1:])
