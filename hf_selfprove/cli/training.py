"""The commands that follow a recipe."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hf_selfprove.cli.options import (
    BaseUrl,
    Concurrency,
    MaxTokens,
    Overrides,
    RecipeName,
    Temperature,
    Timeout,
    quiet_libraries,
    reaching,
)
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import speaks


def data(
    recipe: RecipeName,
    output: Annotated[Path, Option(help="A new or empty folder.")],
    samples: Annotated[int, Option(min=1, help="Training inputs; the other splits get a twentieth each.")] = 10_000,
    seed: int = 0,
    workers: Annotated[
        int | None, Option(min=1, help="Processes; the rows are the same.  [default: the cores]")
    ] = None,
    overrides: Overrides = None,
    prover: Annotated[
        str | None,
        Option(help="Keep what the verifier accepts of this model, or of `guess`.  [default: the honest one]"),
    ] = None,
    attempts: Annotated[int, Option(min=1, help="With --prover, tries for each input.")] = 1,
    temperature: Temperature = 0.0,
    max_tokens: MaxTokens = None,
    base_url: BaseUrl = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
) -> None:
    """Write transcripts as a Parquet dataset."""
    if prover in (None, "guess") and (temperature or max_tokens or base_url or (attempts > 1 and not prover)):
        raise SelfProveError("Those options are for a model's sampling. Name the model with --prover.")
    from hf_selfprove.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    options = reaching(base_url, concurrency, timeout) | {"temperature": temperature, "max_tokens": max_tokens}
    quiet_libraries()
    from hf_selfprove.cli.rows import require_no_faults
    from hf_selfprove.config.recipe import Chain
    from hf_selfprove.training.sampling import write_dataset

    first = loaded.stages[0] if isinstance(loaded, Chain) else loaded
    faults = write_dataset(first, output, samples, seed, workers or os.cpu_count() or 1, prover, attempts, **options)
    typer.echo(f"Saved the dataset to {output}.", err=True)
    require_no_faults(faults)


def train(
    recipe: RecipeName,
    output: Annotated[Path | None, Option(help="The run's folder.  [default: runs/<recipe>]")] = None,
    overrides: Overrides = None,
) -> None:
    """Train a model. Repeat the command to resume."""
    from hf_selfprove.config.loading import is_study, load_recipe

    if is_study(recipe, overrides or ()):
        return _train_study(recipe, overrides or [], output or _default_folder(recipe))
    loaded = load_recipe(recipe, overrides or ())
    quiet_libraries()
    from hf_selfprove.training import run

    run.train(loaded, output or _default_folder(recipe))


def _train_study(recipe: str, overrides: list[str], output: Path) -> None:
    quiet_libraries()
    from hf_selfprove.cli.tables import print_study
    from hf_selfprove.legibility import run

    if (findings := run.train(run.load_study(recipe, overrides), output)) and speaks():
        print_study(findings)


def sweep(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A recipe, or a sweep's file such as sweeps/cutoff.")],
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,...", help="A key of the recipe, and the values to try.")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="Runs of each setting.  [default: the file's, or 1]")] = None,
    output: Annotated[Path | None, Option(help="The sweep's folder.  [default: runs/<recipe>-sweep]")] = None,
    overrides: Overrides = None,
    jobs: Annotated[int, Option(min=1, max=256, help="Runs at a time, which share the cores.")] = 1,
) -> None:
    """Train a recipe over settings and seeds. Finished runs are skipped."""
    from hf_selfprove.config.sweep import load_sweep

    loaded = load_sweep(recipe, vary or (), seeds, overrides or ())
    output = output or _default_folder(recipe, "-sweep")
    quiet_libraries()
    from hf_selfprove.cli.tables import print_sweep
    from hf_selfprove.publishing.sweeps import summarise
    from hf_selfprove.training.sweep import run_sweep

    failures = run_sweep(loaded, output, jobs)
    if speaks():
        print_sweep(summarise(output, loaded.grid))
        typer.echo(f"`selfprove report {output}` draws the runs.", err=True)
    for path, cause in failures.items():
        raise SelfProveError(f"{len(failures)} run(s) failed, and the others are kept. The first was {path}: {cause}")


def _default_folder(recipe: str, suffix: str = "") -> Path:
    """A shipped recipe keeps its whole name, or gcd/best and sumcheck/best would share a folder."""
    return Path("runs", (Path(recipe).stem if Path(recipe).is_file() else recipe) + suffix)
