"""The commands that run a model or a verifier."""

import os
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from hf_selfprove.cli.options import (
    LOSSY,
    MODEL,
    NOISE,
    RETRIES,
    SAMPLING,
    VERIFIER,
    AnyModel,
    Bound,
    File,
    Json,
    Model,
    Overrides,
    Overwrite,
    Parameters,
    RecipeName,
    RecordsFile,
    System,
    loading,
    parsed,
    quiet_libraries,
    whole_numbers,
)
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import speaks
from hf_selfprove.writing import check_writable

if TYPE_CHECKING:
    from hf_selfprove.config.metadata import Metadata


@loading(RETRIES | SAMPLING | VERIFIER | MODEL | LOSSY)
def prove(
    options: dict[str, Any],
    values: Annotated[list[str] | None, Argument(help="The fields of one or more inputs, such as 212 159.")] = None,
    model: AnyModel = None,
    file: File = None,
    as_json: Json = False,
    output: RecordsFile = None,
    overwrite: Overwrite = False,
    seed: Annotated[int | None, Option(help="Seeds the model's sampling, never the verifier's coins.")] = None,
    show: Annotated[bool, Option("--show", help="Print the dialogue; with --json, the scratchpad too.")] = False,
) -> None:
    """Get verified answers from a model. With --output, repeat the command to resume."""
    from hf_selfprove.cli.rows import Job
    from hf_selfprove.proving.resuming import is_unfinished

    job = Job(values, file, as_json, output, overwrite or bool(output and is_unfinished(output)), show)
    if values and (model or "builtin:").startswith("builtin:"):
        # A few inputs gain nothing from threads, and on a busy machine the threads wait for each other.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if model or options.get("lossy"):  # otherwise the built-in models run without transformers
        _quiet_unless_served(options)
    job.prove(model, options | {"seed": seed, "show": show})


@loading(RETRIES | SAMPLING | VERIFIER | MODEL)
def demo(
    options: dict[str, Any],
    model: AnyModel = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="[default: the first free one from 7860]")] = None,
) -> None:
    """Serve a page, on this machine only, on which to ask a model and to test its verifier."""
    _quiet_unless_served(options)
    from hf_selfprove.demo.page import make_demo

    page = make_demo(model, **options)
    try:
        private = {"server_name": "127.0.0.1", "share": False, "ssr_mode": False, "footer_links": []}
        address = page.launch(server_port=port, quiet=True, prevent_thread_lock=True, **private)[1]
    except OSError:
        raise SelfProveError(f"Port {port or 7860} is in use. Choose another with --port.") from None
    typer.echo(f"Open {address} in a browser. Ctrl-C stops it.", err=True)
    page.block_thread()


def verify(
    system: System,
    values: Annotated[list[str] | None, Argument(help="Input, answer and proof, such as 212 159 53 1 -1.")] = None,
    file: File = None,
    certificate: Annotated[str | None, Option(help="A solver's result file, for the problem in --file.")] = None,
    as_json: Json = False,
    output: RecordsFile = None,
    overwrite: Overwrite = False,
    parameters: Parameters = None,
) -> None:
    """Check claims with the verifier alone."""
    from hf_selfprove.cli.rows import Job
    from hf_selfprove.systems import get_system

    job = Job(values, file, as_json, output, overwrite, certificate=certificate)
    job.verify(get_system(system, parsed(parameters)))


@loading(SAMPLING | MODEL)
def data(
    options: dict[str, Any],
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
) -> None:
    """Write transcripts as a Parquet dataset. With --prover, repeat the command to resume."""
    if prover in (None, "guess") and (any(options.values()) or (attempts > 1 and not prover)):
        raise SelfProveError("Those options are for a model's sampling. Name the model with --prover.")
    from hf_selfprove.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    check_writable(output.parent)
    quiet_libraries()
    from hf_selfprove.cli.rows import require_verdicts, stoppable
    from hf_selfprove.config.recipe import Chain
    from hf_selfprove.training.sampling import write_dataset

    first, workers = loaded.stages[0] if isinstance(loaded, Chain) else loaded, workers or os.cpu_count() or 1
    with stoppable() if prover else nullcontext():
        faults = write_dataset(first, output, samples, seed, workers, prover, attempts, **options)
    typer.echo(f"Saved the dataset to {output}.", err=True)
    require_verdicts(faults, "The dataset lacks those")


@loading(RETRIES | NOISE | SAMPLING | VERIFIER | MODEL)
def evaluate(
    options: dict[str, Any],
    model: Model = "builtin:gcd",
    samples: Annotated[int | None, Option(min=1, help="How many inputs to draw.  [default: 1000]")] = None,
    file: File = None,
    split: Annotated[str | None, Option(help="validation, test or train.  [default: validation]")] = None,
    distribution: Annotated[str | None, Option(help="A sampler of the system.  [default: its first]")] = None,
    bound: Bound = None,
    seed: int = 0,
    pass_at: Annotated[
        str | None, Option(metavar="K,...", help="Estimate pass@k too, such as 1,8, from replies sampled apart.")
    ] = None,
    num_generations: Annotated[
        int | None, Option(min=1, help="With --pass-at, replies for each input.  [default: the largest k]")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Compare with this model, on the same inputs and options.")
    ] = None,
    as_json: Json = False,
    save: Annotated[bool, Option("--save", help="Keep the result in the model's folder, and on its card.")] = False,
) -> None:
    """Measure verifiability on held-out inputs."""
    folder, ks = Path(expanduser(model)), whole_numbers(pass_at, "--pass-at")
    if save:
        _check_saving(folder, options, is_of_one_split=bool(split or not file))
    _quiet_unless_served(options)
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.evaluation.models import evaluate
    from hf_selfprove.evaluation.soundness import Unsound

    options |= {"samples": samples, "split": split, "distribution": distribution, "bound": bound, "seed": seed}
    try:
        result = evaluate(model, inputs=file, pass_at=ks, num_generations=num_generations, against=against, **options)
    except Unsound as error:
        if speaks():
            tables.print_evaluation(error.result, as_json)
        raise SelfProveError(f"{error} The result is not saved." if save else error) from None
    faults = Counter[str]()
    for each in result, result.get("against", {}):
        faults.update(each.get("faults"))
        faults.update(each.get("sampling", {}).get("faults"))
    if speaks():
        try:
            tables.print_evaluation(result, as_json)
        finally:  # the result is saved even if standard output has been closed
            if save and not faults and not result["malformed"]:
                from hf_selfprove.publishing.cards import add_results

                add_results(folder, result, system=options.get("system"))
    outcome = "They count as not verified, so the result is not saved" if save else "They count as not verified"
    rows.require_verdicts(faults, outcome, result["malformed"])


def _check_saving(folder: Path, options: dict[str, Any], is_of_one_split: bool) -> None:
    """Refuse a --save whose result would not describe the model in `folder`, or could not be written."""
    from hf_selfprove.config.metadata import Metadata
    from hf_selfprove.settings import read_settings

    changes = {"base_url", "repetitions", "max_tokens", "constrain", "reasoning_tokens", "examples", "load_in_4bit"}
    if altered := sorted(options.keys() & changes) + ["attempts"] * (options.get("attempts", 1) > 1):
        raise SelfProveError(
            f"--save needs the model run once as it was trained, which `{altered[0]}=` changes. Leave one of them out."
        )
    if not is_of_one_split:
        raise SelfProveError("--save needs the inputs of one split. Add --split test, or leave --save out.")
    if not folder.is_dir():
        raise SelfProveError("--save needs a prover in a local folder. Export the model to one, or leave --save out.")
    if (config := folder / "tokenizer_config.json").is_file():
        if not (metadata := Metadata.read(read_settings(config))):
            raise SelfProveError(
                f"{folder} is no prover, so it has no card of ours for --save to write to. Leave it out."
            )
        if metadata.is_for_reward_function and "system" in options:
            _require_own_reward(metadata, options["system"], options.get("parameters"))
    check_writable(folder)


def _require_own_reward(metadata: "Metadata", source: str, parameters: dict[str, Any] | None) -> None:
    """Any reward function may judge such a model, but its card names the one that it was trained with."""
    from hf_selfprove.config.verifier_provenance import Origin
    from hf_selfprove.proofs.system import parameters_of
    from hf_selfprove.systems import get_system

    system = get_system(source, parameters)
    recorded, here, settings = metadata.verifier or Origin(), Origin.of(type(system)), parameters_of(system)
    is_same_code = recorded == Origin() or here.matches(recorded)  # a script's function has only its name
    if not (is_same_code and system.name == metadata.system and settings == metadata.statement_parameters):
        was = f"{metadata.system!r} with {metadata.statement_parameters}, from {recorded}"
        now = f"{system.name!r} with {settings}, from {here}"
        raise SelfProveError(
            f"The model's card is of the reward function {was}. This is {now}, so its figures do not belong there. "
            "Leave out --save, or give the same function and threshold as in training."
        )


@loading(VERIFIER | MODEL)
def audit(
    options: dict[str, Any],
    model: Model = "builtin:gcd",
    output: Annotated[Path | None, Option(help="A new folder for the findings, the report and the failures.")] = None,
    seconds: Annotated[int | None, Option(min=1, help="How long to search.  [default: 90]")] = None,
    samples: Annotated[
        int | None, Option(min=1, help="Try this many inputs instead, which can be repeated exactly.")
    ] = None,
    bound: Bound = None,
    file: Annotated[str | None, Option(help="Try the inputs of this file, and no others.")] = None,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Search for the inputs on which a model fails, and say what a test set would have missed."""
    _quiet_unless_served(options)
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.evaluation.soundness import Unsound
    from hf_selfprove.publishing.audits import audit

    options |= {"output": output, "seconds": seconds, "samples": samples, "bound": bound, "seed": seed}
    try:
        result = audit(model, inputs=file, **options)
    except Unsound as error:
        tables.print_audit(error.result, as_json)
        raise
    tables.print_audit(result, as_json)
    if result["interrupted"]:
        raise KeyboardInterrupt
    rows.require_verdicts(result["faults"], "They count as failures", result["malformed"])


def systems() -> None:
    """List the installed proof systems."""
    from hf_selfprove.cli.tables import print_systems

    print_systems()


def check(
    system: System,
    file: Annotated[str | None, Option(help="Inputs of yours to test on, with right answers if you have them.")] = None,
    claims: Annotated[str | None, Option(help="Right and wrong claims, each with `expect`: true or false.")] = None,
    samples: Annotated[int, Option(min=1, max=100_000, help="How many inputs to draw.")] = 100,
    seed: int = 0,
    as_json: Json = False,
    parameters: Parameters = None,
) -> None:
    """Look for faults in a verifier, or for hacks of a reward function, before anyone trains on it."""
    from hf_selfprove.checking.run import check
    from hf_selfprove.cli.checks import print_check, require_tested

    with redirect_stdout(sys.stderr):  # what the user's code prints must not spoil the report
        result = check(system, file=file, claims=claims, samples=samples, seed=seed, parameters=parsed(parameters))
    print_check(result, as_json)
    if result["faults"]:
        raise typer.Exit(1)
    require_tested(result)


def _quiet_unless_served(options: dict[str, Any]) -> None:
    if "base_url" not in options:  # a served model needs no transformers, which is slow to import
        quiet_libraries()
