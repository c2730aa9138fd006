"""The commands that follow a recipe."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hf_selfprove.cli.options import (
    Overrides,
    RecipeName,
    quiet_libraries,
)
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import speaks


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
