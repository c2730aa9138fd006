"""Encoder-only transformers that pass 99.9% validation on 10-bit addition, and are then checked on every pair.

    python examples/certification/encoders.py [PLOT]

A token holds one bit of each operand, and the model labels it with that bit of the sum. Training ends at the first
validation that it passes. The sizes and the schedule are ours, and not the paper's.
"""

import sys
import tempfile

import numpy as np
import torch
from survival import plot_survivors
from transformers import BertConfig, BertForTokenClassification, PrinterCallback, Trainer, TrainingArguments, set_seed

GOAL = 0.999
SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def encoded(pairs: torch.Tensor, bits: int) -> dict[str, torch.Tensor]:
    a, b, places = pairs[:, None] >> bits, pairs[:, None] % 2**bits, torch.arange(bits + 1)
    return {"input_ids": (a >> places & 1) + 2 * (b >> places & 1), "labels": (a + b) >> places & 1}


@torch.no_grad()
def errors(model: torch.nn.Module, pairs: torch.Tensor, bits: int) -> np.ndarray:
    """Whether any bit of each sum is wrong."""
    model.eval()
    batches = (encoded(batch, bits) for batch in pairs.split(1024))
    return torch.cat([(model(b["input_ids"]).logits.argmax(-1) != b["labels"]).any(-1) for b in batches]).numpy()


def train(seed: int, training: torch.Tensor, validation: torch.Tensor, bits: int, steps: int) -> torch.nn.Module:
    class UntilValid(Trainer):
        def evaluate(self, *_: object, **__: object) -> dict[str, float]:
            self.control.should_evaluate = False
            self.control.should_training_stop |= errors(self.model, validation, bits).mean() <= 1 - GOAL
            return {}

    set_seed(seed)
    plain = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "pad_token_id": None}
    config = BertConfig(vocab_size=4, max_position_embeddings=bits + 1, initializer_range=0.15, **SHAPE, **plain)
    with tempfile.TemporaryDirectory() as folder:
        schedule = {"max_steps": steps, "learning_rate": 0.005, "warmup_steps": 50, "adam_beta2": 0.98}
        quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=128,
            eval_strategy="steps",
            eval_steps=20,
            seed=seed,
            **schedule,
            **quiet,
        )
        trainer = UntilValid(
            BertForTokenClassification(config),
            arguments,
            data_collator=lambda pairs: encoded(torch.tensor(pairs), bits),
            train_dataset=training.tolist(),
            eval_dataset=validation.tolist(),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return trainer.model


def main(plot: str = "encoders.svg", models: int = 12, bits: int = 10, steps: int = 4000) -> np.ndarray:
    pairs = torch.randperm(4**bits, generator=torch.Generator().manual_seed(0))
    held_out = min(5000, len(pairs) // 20)
    validation, training, rows = pairs[:held_out], pairs[held_out:], []
    for seed in range(3 * models):
        model = train(seed, training, validation, bits, steps)
        if (invalid := errors(model, validation, bits).mean()) > 1 - GOAL:
            print(f"Seed {seed} reached only {1 - invalid:.2%}, and is left out.", flush=True)
            continue
        rows.append(wrong := errors(model, torch.arange(4**bits), bits))
        print(
            f"Seed {seed}: {1 - invalid:.2%} in validation; wrong on {wrong.sum():,} of {len(wrong):,} pairs; ", end=""
        )
        print(f"passes 1,000 tests with chance {(1 - wrong.mean()) ** 1000:.1%}", flush=True)
        if len(rows) == models:
            break
    faulty = [wrong for wrong in rows if wrong.any()]
    print(f"Of {len(rows)} models that passed validation, {len(faulty)} still have errors.")
    if faulty:
        sizes = [round(10 ** (n / 3)) for n in range(3, 19)]
        plot_survivors({f"{len(faulty)} encoders": np.stack(faulty)}, sizes, plot)
    return np.array(rows)


if __name__ == "__main__":
    main(*sys.argv[1:2])
