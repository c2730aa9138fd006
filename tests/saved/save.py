"""Saves tiny samples of each kind of file in a folder named for this version. Run it once, before a release.

    python tests/saved/save.py

The folders of earlier versions are never changed: they stand for the files that users have.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import SELFPROVE, edit_json, save_llm, sets, study_recipe

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
RECIPE = {
    "system": "gcd",
    "format": {"annotation": "plain", "options": {"base": 10}},
    "data": {"bound": 9, "distribution": "uniform", "validation_samples": 4},
    "model": {"config": SIZES, "embedding_std": 0.5},
    "method": {"name": "sft", "muon_learning_rate": 0.02},
    "trainer": {"max_steps": 400, "per_device_train_batch_size": 32, "learning_rate": 0.01, "save_steps": 398},
}
INPUTS = [4, 6, 9, 3, 5, 7, 8, 8]


def selfprove(*args):
    run = subprocess.run([*SELFPROVE, *map(str, args)], capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stderr
    return run.stdout


def main():
    folder = Path(__file__).resolve().parent / version("hf_selfprove")
    folder.mkdir()
    os.chdir(folder)
    Path("recipe.yaml").write_text(json.dumps(RECIPE, indent=2) + "\n")
    selfprove("train", "recipe.yaml", "--output", "run")
    selfprove("export", "run", "model")
    for path in Path("run").iterdir():  # what is left is a run that was killed just before its end
        if path.name not in ("run.json", "checkpoint-398"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    edit_json(Path("run/run.json"), lambda run: run.update(finished=False))
    selfprove("data", "recipe.yaml", "--output", "dataset", "--samples", 20)
    selfprove("audit", "--model", "./model", "--samples", 10, "--output", "audit")

    save_llm(Path("base"))
    short = [
        "trainer.max_steps=8",
        "trainer.warmup_steps=0",
        "trainer.eval_strategy='no'",
        "trainer.save_strategy='no'",
    ]
    settings = sets(
        *short, "method.muon_learning_rate=null", "trainer.learning_rate=0.1", "lora.r=2", "model.name_or_path=./base"
    )
    selfprove("train", "gcd/lora_sft", "--output", "adapter", *settings)
    edit_json(Path("adapter/adapter_config.json"), lambda config: config.update(base_model_name_or_path="./base"))

    Path("scratch").mkdir()
    selfprove("train", study_recipe(Path("scratch"), "markovian", model={"config": SIZES}), "--output", "scratch/run")
    selfprove("export", "scratch/run", "study")
    shutil.rmtree("scratch")

    for name in "model", "adapter":
        options = "--json", "--show", "--max-tokens", 12, "--attempts", 1
        written = selfprove("prove", "--model", f"./{name}", *INPUTS, *options)
        Path(f"{name}.jsonl").write_text(written)
    subprocess.run([sys.executable, folder.parent / "prompts.py"], check=True)
    for pattern in "training_args.bin", ".lock", "*.html", "README.md":  # nothing opens these
        for path in Path().rglob(pattern):
            if path != Path("dataset/README.md"):
                path.unlink()


if __name__ == "__main__":
    main()
