"""Rows a CPU second that a trainer gets from a saved dataset of the paper's recipe, against an earlier commit.

    python benchmarks/saved_rows.py [COMMIT] [ROWS]

Each writes the dataset itself. The time covers opening it, and ten epochs of padded batches, as in the paper.
"""

import sys
import tempfile
import time
from pathlib import Path

from released import checkouts, python

EPOCHS, BATCH = 10, 1024


def serve(dataset):
    from hf_selfprove import TranscriptConfig, TranscriptTrainer

    steps = EPOCHS * int(sys.argv[3]) // BATCH
    args = TranscriptConfig(f"{dataset}-run", max_steps=steps, per_device_train_batch_size=BATCH, eval_strategy="no")
    start = time.process_time()
    trainer = TranscriptTrainer(args=args, train_dataset=dataset)
    opened = time.process_time()
    rows = sum(len(batch["input_ids"]) for batch in trainer.get_train_dataloader())
    print(rows / (time.process_time() - start), rows / (time.process_time() - opened))


def main(commit="a1f3acb", rows=50_000):
    with checkouts(commit) as versions, tempfile.TemporaryDirectory() as folder:
        rates = []
        for name, checkout in versions.items():
            dataset = Path(folder, name)
            python(checkout, "-m", "hf_selfprove", "data", "paper/atl", "--samples", rows, "--output", dataset)
            rates.append(list(map(float, python(checkout, Path(__file__).resolve(), "serve", dataset, rows).split())))
            print(f"{name}: {rates[-1][0]:,.0f} rows a second, and {rates[-1][1]:,.0f} once it is open")
    print("Ratios: {:.1f} and {:.1f}".format(*(new / old for old, new in zip(*rates, strict=True))))


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["serve"] else main(*sys.argv[1:])
