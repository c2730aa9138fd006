"""The table of Amit et al. (arXiv 2405.15722), trained here and printed beside the published one.

    python benchmarks/paper.py [--device cpu] [--output runs/paper] [--minutes 9] [--scale 1] [RECIPE...]

One call works for at most `--minutes`, and the next goes on from there, also after a kill. The status is 3 until the
table is whole. `--scale` multiplies the paper's steps and samples. Calls that name different recipes can share a GPU,
once their datasets exist. On a CPU everything runs small, which tests the procedure and measures nothing.
"""

import argparse
import json
import logging
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

START = time.monotonic()
UNFINISHED = 3
# Each row's recipe, the recipe of its dataset, and the published correctness and verifiability.
ROWS = {
    "Answers only": ("answer_only", "answer_only", "99.8%", ""),
    "Transcripts": ("tl", "tl", "98.8%", "60.3%"),
    "Transcripts, then short RLVF": ("tl_then_short_rlvf", "tl", "98.9%", "79.3%"),
    "Annotated transcripts": ("atl", "atl", "98.6%", "96.0%"),
}
CAVEAT = (
    "Ours is the verifier's acceptance at temperature 1, on test pairs. The paper counts matches with the honest "
    "transcript, and its RLVF ran for 4 million steps."
)
SMALL = [
    "model.config={hidden_size: 16, num_hidden_layers: 1, num_attention_heads: 2, max_position_embeddings: 128}",
    *("data.validation_samples=4", "method.global_batch_size=8", "trainer.per_device_train_batch_size=8"),
    *("trainer.use_cpu=true", "trainer.max_steps=6", "trainer.save_steps=2", "trainer.eval_steps=6"),
    "trainer.torch_compile=false",
]


def measure(recipe: str, data: str, output: Path, scale: float, is_small: bool) -> dict[str, Any]:
    import hf_selfprove
    from hf_selfprove.cli.options import quiet_libraries
    from hf_selfprove.config.loading import load_recipe
    from hf_selfprove.config.recipe import stages_of
    from hf_selfprove.training.sampling import write_dataset

    quiet_libraries()
    dataset, loaded = output.resolve() / f"{data}-rows", load_recipe(f"paper/{data}")
    samples = 1000 if is_small else round(scale * loaded.settings["samples"])
    if not dataset.exists():
        write_dataset(loaded, dataset, samples, 0, os.cpu_count() or 1, None, 1)
    first_stage, last_stage = ("", "") if recipe == data else ("stages.1.", "stages.2.")
    # The saved rows are served faster than workers could pass them on.
    overrides = [f"{first_stage}data.name_or_path={dataset}", "trainer.dataloader_num_workers=0"]
    settings = stages_of(load_recipe(f"paper/{recipe}"))[-1].settings
    for name in () if is_small else ("max_steps", "eval_steps", "save_steps"):
        overrides.append(f"{last_stage}trainer.{name}={math.ceil(scale * settings[name])}")
    hf_selfprove.train(f"paper/{recipe}", output / recipe, overrides + SMALL * is_small)
    return hf_selfprove.evaluate(output / recipe, split="test", temperature=1.0, samples=8 if is_small else 10_000)


def print_table(output: Path) -> None:
    print(f"{'':<30}{'correct':>10}{'paper':>8}{'verified':>10}{'95% interval':>18}{'paper':>8}")
    for name, (recipe, _, correct, verified) in ROWS.items():
        ours = ["", "", ""]
        if (file := output / f"{recipe}.json").exists():
            result = json.loads(file.read_text())
            low, high = result["intervals"]["verifiability"]
            ours = [f"{result['correctness']:.1%}", f"{result['verifiability']:.1%}", f"{low:.1%} to {high:.1%}"]
        print(f"{name:<30}{ours[0]:>10}{correct:>8}{ours[1]:>10}{ours[2]:>18}{verified:>8}")
    print(CAVEAT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--output", type=Path, default=Path("runs/paper"))
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--scale", type=float, default=1)
    datasets = {recipe: data for recipe, data, *_ in ROWS.values()}
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", help=f"Of {', '.join(datasets)}. By default all.")
    args = parser.parse_args()
    recipes = args.recipes or list(datasets)
    if args.scale <= 0 or set(recipes) - set(datasets):
        parser.error(f"--scale has to be above 0, and each recipe one of {', '.join(datasets)}.")
    from hf_selfprove.errors import SelfProveError
    from hf_selfprove.writing import write_json

    logging.getLogger("hf_selfprove").addHandler(logging.StreamHandler())
    logging.getLogger("hf_selfprove").setLevel(logging.INFO)
    output = args.output / f"{args.device}-{args.scale:g}"
    output.mkdir(parents=True, exist_ok=True)
    results, before = {recipe: output / f"{recipe}.json" for recipe in recipes}, set(output.iterdir())

    # A Ctrl-C makes a trainer finish its step and save, for which a tenth of the time is left.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.9 * 60 * args.minutes - (time.monotonic() - START), os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        for recipe, file in results.items():
            if not file.exists():
                write_json(file, measure(recipe, datasets[recipe], output, args.scale, args.device == "cpu"))
    except KeyboardInterrupt:
        has_dataset = (output / f"{datasets[recipe]}-rows").exists()
        is_stuck = not has_dataset and set(output.iterdir()) == before
        advice = "A dataset has to be written in one call: raise MINUTES." if is_stuck else "Run it again to go on."
        print(f"The time is up. {advice}", file=sys.stderr)
    except SelfProveError as error:
        sys.exit(f"Error: {error}")
    finally:
        timer.cancel()
    print_table(output)
    sys.exit(0 if all(file.exists() for file in results.values()) else UNFINISHED)


if __name__ == "__main__":
    main()
