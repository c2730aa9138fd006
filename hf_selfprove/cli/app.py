"""The `selfprove` command."""

import atexit
import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hf_selfprove.errors import SelfProveError

app = typer.Typer(
    help="Train and run models that prove their answers to an exact verifier.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
)
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}

Model = Annotated[str, Option(help="A folder, a Hub id, or a built-in model.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
File = Annotated[str | None, Option(help="A CSV, TSV or JSON lines file; - is standard input.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Temperature = Annotated[float, Option(min=0, help="0 is greedy.")]
RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A YAML file, or a shipped recipe such as gcd/quickstart.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")]


@app.command(context_settings=_NEGATIVE_NUMBERS)
def prove(
    values: Annotated[list[str] | None, Argument(help="The fields of one or more inputs, such as 212 159.")] = None,
    model: Model = "builtin:gcd",
    file: File = None,
    as_json: Json = False,
    attempts: Annotated[int, Option(min=1, help="Sample again for rejected rows, up to this many tries.")] = 1,
    temperature: Temperature = 0.0,
    seed: Annotated[int | None, Option(help="Seeds the model's sampling, never the verifier's coins.")] = None,
    system: Annotated[str | None, Option(help="Refuse a model of any other proof system.")] = None,
    max_soundness_error: Annotated[float, Option(min=0, help="Refuse a weaker guarantee than this.")] = 0.001,
    revision: Revision = None,
) -> None:
    """Get verified answers from a model."""
    from hf_selfprove.cli import rows

    rows.check_source(values, file)
    _quiet_libraries()
    from hf_selfprove.proving.pipeline import load

    options = {"attempts": attempts, "temperature": temperature, "seed": seed}
    prover = load(model, revision=revision, system=system, max_soundness_error=max_soundness_error, **options)
    rows.report(rows.inputs(prover.codec.system, values, file), prover, as_json)


@app.command(context_settings=_NEGATIVE_NUMBERS)
def verify(
    system: Annotated[str, Argument(help="A proof system, such as gcd.")],
    values: Annotated[list[str] | None, Argument(help="Input, answer and proof, such as 212 159 53 1 -1.")] = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Check claims with the verifier alone."""
    from hf_selfprove.cli import rows
    from hf_selfprove.data.claims import verify_claim
    from hf_selfprove.proofs.provers import require_replayable
    from hf_selfprove.systems import get_system

    rows.check_source(values, file)
    checker = get_system(system)
    require_replayable(checker)
    rows.report(rows.claims(checker, values, file), lambda claims: (verify_claim(checker, c) for c in claims), as_json)


@app.command()
def data(
    recipe: RecipeName,
    output: Annotated[Path, Option(help="A new or empty folder.")],
    samples: Annotated[int, Option(min=1, help="Training rows; the other splits get a twentieth each.")] = 10_000,
    seed: int = 0,
    overrides: Overrides = None,
) -> None:
    """Write honest transcripts as a Parquet dataset."""
    from hf_selfprove.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    _quiet_libraries()
    from hf_selfprove.config.recipe import Chain
    from hf_selfprove.data.datasets import save_dataset
    from hf_selfprove.models.start import resolve_start

    start = resolve_start(loaded.stages[0] if isinstance(loaded, Chain) else loaded)
    save_dataset(start.metadata, start.tokenizer, output, samples, seed)
    typer.echo(f"Saved the dataset to {output}.", err=True)


@app.command()
def train(
    recipe: RecipeName,
    output: Annotated[Path | None, Option(help="The run's folder.  [default: runs/<recipe>]")] = None,
    overrides: Overrides = None,
) -> None:
    """Train a prover. Repeat the command to resume."""
    from hf_selfprove.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    _quiet_libraries()
    from hf_selfprove.training import run

    run.train(loaded, output or Path("runs", Path(recipe).stem))


@app.command("eval")
def evaluate(
    model: Model = "builtin:gcd",
    samples: Annotated[int | None, Option(min=1, help="How many inputs to draw.  [default: 1000]")] = None,
    file: File = None,
    split: Annotated[str | None, Option(help="validation, test or train.  [default: validation]")] = None,
    distribution: Annotated[str | None, Option(help="A sampler of the system.  [default: its first]")] = None,
    bound: Annotated[int | None, Option(min=1, max=10**18, help="The largest input.  [default: as trained]")] = None,
    temperature: Temperature = 0.0,
    seed: int = 0,
    revision: Revision = None,
    as_json: Json = False,
) -> None:
    """Measure verifiability on held-out inputs."""
    if file and (samples or split or distribution or bound):
        raise SelfProveError("--file gives the inputs, so leave out --samples, --split, --distribution and --bound.")
    _quiet_libraries()
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.evaluation.models import Evaluator

    evaluator = Evaluator(model, revision, temperature, seed)
    if file:
        result = evaluator.on_inputs(rows.usable_inputs(evaluator.system, file)) | {"file": file}
    else:
        result = evaluator.on_draws(samples or 1000, split or "validation", distribution, bound)
    if evaluator.state.is_main_process:
        tables.print_evaluation(result, as_json)


@app.command()
def systems() -> None:
    """List the installed proof systems."""
    from hf_selfprove.cli.tables import print_systems

    print_systems()


def _quiet_libraries() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import transformers

    transformers.logging.disable_progress_bar()


def main() -> None:
    # A short command is mostly imports. Spare it the collections during them and at exit, and a search for plugins.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    speaks = os.environ.get("RANK", "0") == "0"  # under a launcher, one process speaks for all
    logger = logging.getLogger("hf_selfprove")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if speaks else logging.CRITICAL)
    try:
        app(prog_name="selfprove")
    except (SelfProveError, OSError) as error:  # such as a full disk; any process may be the only one to meet it
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
