"""Rollouts a second, generation and update together, against a stock GRPOTrainer.

    python benchmarks/rollouts.py MODEL [STEPS]

Both run gcd/grpo's settings from the same model: the same batch, groups, loss, precision and length limit.
Four steps use up one batch of rollouts, so make STEPS a multiple of four.
"""

import sys
import tempfile
import time
from pathlib import Path

from trl import GRPOTrainer

import hf_selfprove
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.models.hardware import tuned_process
from hf_selfprove.training.run import build_trainer


def rate(trainer: GRPOTrainer) -> float:
    start = time.perf_counter()
    trainer.train()
    rollouts = trainer.args.max_steps * trainer.get_total_train_batch_size(trainer.args)
    return rollouts / (time.perf_counter() - start)


def main(model: str, steps: str = "4") -> None:
    quiet = ["trainer.eval_strategy='no'", "trainer.save_strategy='no'", "trainer.disable_tqdm=true"]
    quiet.append("trainer.eval_on_start=false")
    recipe = load_recipe("gcd/grpo", [f"model.name_or_path={model}", f"trainer.max_steps={steps}", *quiet])
    with tempfile.TemporaryDirectory() as folder:
        ours = build_trainer(recipe, Path(folder))
        start = hf_selfprove.load(model)
        stock = GRPOTrainer(
            start.model,
            args=ours.args,
            processing_class=start.tokenizer,
            train_dataset=ours.train_dataset,
            reward_funcs=hf_selfprove.verifier_reward("gcd", tokenizer=start.tokenizer),
        )
        slow = rate(stock)  # first, since the allocator's settings last for the rest of the process
        with tuned_process():
            fast = rate(ours)
    print(f"stock {slow:.1f}, hf_selfprove {fast:.1f} rollouts a second: {fast / slow:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
