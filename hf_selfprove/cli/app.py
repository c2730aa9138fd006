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

from hf_selfprove.cli.options import (
    BaseUrl,
    Concurrency,
    File,
    Json,
    License,
    MaxSoundnessError,
    MaxTokens,
    Merge,
    Model,
    Overrides,
    Parameters,
    Pinned,
    RecipeName,
    RecordsFile,
    Repetitions,
    Revision,
    Source,
    System,
    SystemFile,
    Temperature,
    Timeout,
    quiet_libraries,
    reaching,
    register_file,
    with_parameters,
)
from hf_selfprove.errors import SelfProveError

app = typer.Typer(
    help="Train and run models that prove their answers to an exact verifier.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
)
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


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
    system: Pinned = None,
    parameters: Parameters = None,
    max_soundness_error: MaxSoundnessError = 0.001,
    repetitions: Repetitions = None,
    max_tokens: MaxTokens = None,
    show: Annotated[bool, Option("--show", help="Print the dialogue; with --json, the model's working too.")] = False,
    revision: Revision = None,
    base_url: BaseUrl = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
) -> None:
    """Get verified answers from a model."""
    from hf_selfprove.cli.rows import Job

    job = Job(values, file, as_json, output, show)
    options = reaching(base_url, concurrency, timeout)
    options |= {"attempts": attempts, "temperature": temperature}
    options |= {"seed": seed, "repetitions": repetitions, "max_tokens": max_tokens, "show": show}
    from hf_selfprove.proving.loading import load

    prover = load(
        model,
        revision=revision,
        system=with_parameters(system, parameters),
        max_soundness_error=max_soundness_error,
        **options,
    )
    job.prove(prover.system, prover)


@app.command(context_settings=_NEGATIVE_NUMBERS)
def verify(
    system: System,
    values: Annotated[list[str] | None, Argument(help="Input, answer and proof, such as 212 159 53 1 -1.")] = None,
    file: File = None,
    as_json: Json = False,
    output: RecordsFile = None,
    parameters: Parameters = None,
) -> None:
    """Check claims with the verifier alone."""
    from hf_selfprove.cli.rows import Job
    from hf_selfprove.systems import get_system

    Job(values, file, as_json, output).verify(get_system(with_parameters(system, parameters)))


@app.command()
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


@app.command()
def train(
    recipe: RecipeName,
    output: Annotated[Path | None, Option(help="The run's folder.  [default: runs/<recipe>]")] = None,
    overrides: Overrides = None,
) -> None:
    """Train a prover. Repeat the command to resume."""
    from hf_selfprove.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    quiet_libraries()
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
    system: Pinned = None,
    parameters: Parameters = None,
    max_soundness_error: MaxSoundnessError = 0.001,
    repetitions: Repetitions = None,
    max_tokens: MaxTokens = None,
    base_url: BaseUrl = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
) -> None:
    """Measure verifiability on held-out inputs."""
    if file and (distribution or bound or (samples and not split)):
        raise SelfProveError(
            "--file gives the inputs, so leave out --distribution and --bound, and --samples unless you name a --split."
        )
    if save and (
        (file and not split) or base_url or repetitions or max_tokens or not Path(model).expanduser().is_dir()
    ):
        raise SelfProveError(
            "--save needs a prover in a local folder, run as it was trained, on the inputs of one split. Leave it out."
        )
    options = reaching(base_url, concurrency, timeout) | {"revision": revision, "temperature": temperature}
    options |= {"max_soundness_error": max_soundness_error, "repetitions": repetitions, "max_tokens": max_tokens}
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.data.inputs import FileInputs
    from hf_selfprove.evaluation.models import Evaluator

    job = file and rows.Job(None, file)
    evaluator = Evaluator(model, seed, system=with_parameters(system, parameters), **options)
    if save and not evaluator.is_tuned:
        raise SelfProveError(f"{model} is no prover, so it has no card of ours for --save to write to. Leave it out.")
    if not job:
        result = evaluator.on_draws(samples or 1000, split or "validation", distribution, bound)
    elif split:
        source = FileInputs.among(evaluator.system, str(file), job.usable_inputs(evaluator.system), split, seed)
        result = evaluator.on_source(source, samples or len(source.rows))
    else:
        result = evaluator.on_inputs(job.usable_inputs(evaluator.system)) | {"file": file}
    if evaluator.speaks:
        try:
            tables.print_evaluation(result, as_json)
        finally:  # even if the reader of the output has gone
            if save:
                from hf_selfprove.publishing.cards import add_results

                add_results(Path(model).expanduser(), result)
    rows.require_no_faults(result["faults"])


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
    system: SystemFile = None,
) -> None:
    """Copy a model or a dataset into a clean folder, with its card."""
    register_file(system)
    quiet_libraries()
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
    system: SystemFile = None,
) -> None:
    """Publish a model, an adapter or a dataset on the Hub."""
    register_file(system)
    quiet_libraries()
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


@app.command()
def check(
    system: System,
    file: Annotated[str | None, Option(help="Inputs of yours to test on, with right answers if you have them.")] = None,
    samples: Annotated[int, Option(min=1, max=100_000, help="How many inputs to draw.")] = 100,
    seed: int = 0,
    as_json: Json = False,
    parameters: Parameters = None,
) -> None:
    """Look for faults in a verifier, before anyone trains on it."""
    from hf_selfprove.checking.run import check
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.systems import get_system

    built = get_system(with_parameters(system, parameters))
    result = check(built, samples, seed, *(rows.Job(None, file).inputs_and_claims(built) if file else ()))
    tables.print_check(result, as_json)
    if result["faults"]:
        raise typer.Exit(1)
    if not result["tests"]:
        raise SelfProveError(
            "Nothing could be tested. Give the system `examples`, or give a --file with right answers."
        )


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
    except Exception as error:
        from hf_selfprove.systems import fault_of_a_user

        if not (fault := fault_of_a_user(error)):
            raise
        print(f"Error: {fault}", file=sys.stderr)
        sys.exit(2)
