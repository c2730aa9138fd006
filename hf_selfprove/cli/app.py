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
File = Annotated[str | None, Option(help="A CSV, TSV, JSON, JSON lines or Parquet file; - is standard input.")]
RecordsFile = Annotated[Path | None, Option(help="Write the records to this .csv or .jsonl file, with your columns.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Temperature = Annotated[float, Option(min=0, help="0 is greedy.")]
RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A YAML file, or a shipped recipe such as gcd/quickstart.")]
Source = Annotated[str, Argument(help="A model or an adapter, or the folder of a dataset.")]
Merge = Annotated[bool, Option("--merge", help="Fold an adapter into its base, which gives a full model.")]
License = Annotated[str | None, Option(help="For the card, such as mit or apache-2.0.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")]


@app.command(context_settings=_NEGATIVE_NUMBERS)
def prove(
    values: Annotated[list[str] | None, Argument(help="The fields of one or more inputs, such as 212 159.")] = None,
    model: Model = "builtin:gcd",
    file: File = None,
    as_json: Json = False,
    output: RecordsFile = None,
    attempts: Annotated[int, Option(min=1, help="Sample again for rejected rows, up to this many tries.")] = 1,
    temperature: Temperature = 0.0,
    seed: Annotated[int | None, Option(help="Seeds the model's sampling, never the verifier's coins.")] = None,
    system: Annotated[str | None, Option(help="Refuse a model of any other proof system.")] = None,
    max_soundness_error: Annotated[float, Option(min=0, help="Refuse a weaker guarantee than this.")] = 0.001,
    repetitions: Annotated[
        int | None, Option(min=1, help="How often a randomized verifier tests each claim.  [default: as trained]")
    ] = None,
    show: Annotated[bool, Option("--show", help="Print the dialogue; with --json, the model's working too.")] = False,
    revision: Revision = None,
) -> None:
    """Get verified answers from a model."""
    from hf_selfprove.cli.rows import Job

    job = Job(values, file, as_json, output, show)
    _quiet_libraries()
    from hf_selfprove.proving.pipeline import load

    options = {"attempts": attempts, "temperature": temperature, "seed": seed, "repetitions": repetitions, "show": show}
    prover = load(model, revision=revision, system=system, max_soundness_error=max_soundness_error, **options)
    job.prove(prover.codec.system, prover)


@app.command(context_settings=_NEGATIVE_NUMBERS)
def verify(
    system: Annotated[str, Argument(help="A proof system, such as gcd.")],
    values: Annotated[list[str] | None, Argument(help="Input, answer and proof, such as 212 159 53 1 -1.")] = None,
    file: File = None,
    as_json: Json = False,
    output: RecordsFile = None,
) -> None:
    """Check claims with the verifier alone."""
    from hf_selfprove.cli.rows import Job
    from hf_selfprove.systems import get_system

    Job(values, file, as_json, output).verify(get_system(system))


@app.command()
def data(
    recipe: RecipeName,
    output: Annotated[Path, Option(help="A new or empty folder.")],
    samples: Annotated[int, Option(min=1, help="Training rows; the other splits get a twentieth each.")] = 10_000,
    seed: int = 0,
    workers: Annotated[
        int | None, Option(min=1, help="Processes; the rows are the same.  [default: the cores]")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write honest transcripts as a Parquet dataset."""
    from hf_selfprove.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    _quiet_libraries()
    from hf_selfprove.config.recipe import Chain
    from hf_selfprove.data.saving import save_transcripts
    from hf_selfprove.models.start import resolve_start
    from hf_selfprove.publishing.cards import write_card
    from hf_selfprove.writing import whole_folder

    start = resolve_start(loaded.stages[0] if isinstance(loaded, Chain) else loaded)
    with whole_folder(output) as draft:
        save_transcripts(draft, start.metadata, start.tokenizer, samples, seed, workers or os.cpu_count() or 1)
        write_card(draft)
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
    bound: Annotated[
        int | None, Option(min=1, help="The largest number, or of a graph the vertices.  [default: as trained]")
    ] = None,
    temperature: Temperature = 0.0,
    seed: int = 0,
    revision: Revision = None,
    as_json: Json = False,
    save: Annotated[bool, Option("--save", help="Keep the result in the model's folder, and on its card.")] = False,
) -> None:
    """Measure verifiability on held-out inputs."""
    if file and (samples or split or distribution or bound):
        raise SelfProveError("--file gives the inputs, so leave out --samples, --split, --distribution and --bound.")
    if save and (file or not Path(model).expanduser().is_dir()):
        raise SelfProveError("--save needs a model in a local folder, and drawn inputs. Leave it out, or --file.")
    _quiet_libraries()
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.evaluation.models import Evaluator

    evaluator = Evaluator(model, revision, temperature, seed)
    if file:
        result = evaluator.on_inputs(rows.Job(None, file).usable_inputs(evaluator.system)) | {"file": file}
    else:
        result = evaluator.on_draws(samples or 1000, split or "validation", distribution, bound)
    if evaluator.state.is_main_process:
        try:
            tables.print_evaluation(result, as_json)
        finally:  # even if the reader of the output has gone
            if save:
                from hf_selfprove.publishing.cards import add_results

                add_results(Path(model).expanduser(), result)


@app.command()
def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Folders of runs, or models with saved results.")],
    output: Annotated[Path, Option(help="An .html page; or an .svg or .png of the curves alone.")] = Path(
        "report.html"
    ),
) -> None:
    """Write a page that compares runs."""
    from hf_selfprove.publishing.report import write_report

    write_report(runs, output)
    typer.echo(f"Wrote {output}.", err=True)


@app.command()
def export(
    source: Source,
    output: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    merge: Merge = False,
    license: License = None,
    revision: Revision = None,
) -> None:
    """Copy a model or a dataset into a clean folder, with its card."""
    _quiet_libraries()
    from hf_selfprove.publishing.cards import Listing
    from hf_selfprove.publishing.export import export

    export(source, output, Listing(source if source.startswith("builtin:") else None, license=license), merge, revision)
    typer.echo(f"Exported to {output}.", err=True)


@app.command()
def push(
    source: Source,
    repo_id: Annotated[str, Argument(help="Such as you/gcd-prover.")],
    private: Annotated[
        bool, Option("--private", help="Refuse to upload to anything but a private repository.")
    ] = False,
    revision: Annotated[str | None, Option(help="The branch to push to, which is made if need be.")] = None,
    merge: Merge = False,
    license: License = None,
    related: Annotated[list[str] | None, Option(help="Link this on the card: you/model or datasets/you/name.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and upload nothing.")] = False,
) -> None:
    """Publish a model, an adapter or a dataset on the Hub."""
    _quiet_libraries()
    from huggingface_hub.utils import enable_progress_bars

    from hf_selfprove.config.recipe import HubSection
    from hf_selfprove.publishing.push import push

    if sys.stderr.isatty():
        enable_progress_bars()  # an upload can take long
    hub = HubSection(
        repo_id=repo_id, private=private, revision=revision, merge=merge, license=license, related=related or []
    )
    pushed = push(source, hub, dry_run)
    for name, size in pushed.sizes.items():
        print(f"{size:>15,}  {name}")
    typer.echo(f"{'Would push' if dry_run else 'Pushed'} {len(pushed.sizes)} files to {pushed.url}", err=True)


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
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # reasons quote the user's text
    speaks = os.environ.get("RANK", "0") == "0"  # under a launcher, one process speaks for all
    logger = logging.getLogger("hf_selfprove")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if speaks else logging.CRITICAL)
    try:
        app(prog_name="selfprove")
    except (SelfProveError, OSError) as error:  # such as a full disk; any process may be the only one to meet it
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
