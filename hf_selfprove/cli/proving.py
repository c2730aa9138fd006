"""The commands that run a model or a verifier."""

import os
from os.path import expanduser
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hf_selfprove.cli.options import (
    Attempts,
    BaseUrl,
    Concurrency,
    Critic,
    Examples,
    File,
    Json,
    MaxSoundnessError,
    MaxTokens,
    Model,
    Overrides,
    Parameters,
    Pinned,
    RecipeName,
    RecordsFile,
    Repetitions,
    Retry,
    Revision,
    System,
    Temperature,
    Timeout,
    quiet_libraries,
    reaching,
    retrying,
    with_parameters,
)
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import speaks


def prove(
    values: Annotated[list[str] | None, Argument(help="The fields of one or more inputs, such as 212 159.")] = None,
    model: Annotated[
        str | None,
        Option(help="A folder, a Hub id, or a built-in model.  [default: the smallest built-in one for each input]"),
    ] = None,
    file: File = None,
    as_json: Json = False,
    output: RecordsFile = None,
    attempts: Attempts = 1,
    retry: Retry = None,
    critic: Critic = None,
    examples: Examples = False,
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
    if values and (model or "builtin:").startswith("builtin:"):
        # So little work gains nothing from threads, and on a busy machine they wait for each other.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    options = retrying(attempts, examples, retry=retry, critic=critic)
    options |= reaching(base_url, concurrency, timeout) | {"temperature": temperature}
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


def evaluate(
    model: Model = "builtin:gcd",
    samples: Annotated[int | None, Option(min=1, help="How many inputs to draw.  [default: 1000]")] = None,
    file: File = None,
    split: Annotated[str | None, Option(help="validation, test or train.  [default: validation]")] = None,
    distribution: Annotated[str | None, Option(help="A sampler of the system.  [default: its first]")] = None,
    bound: Annotated[
        int | None, Option(min=1, help="The largest number, or of a graph the vertices.  [default: as trained]")
    ] = None,
    attempts: Attempts = 1,
    retry: Retry = None,
    critic: Critic = None,
    critic_noise: Annotated[
        float | None, Option(min=0, max=1, help="The chance that the critic's verdict is turned round.")
    ] = None,
    examples: Examples = False,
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
    altered = base_url or repetitions or max_tokens or attempts > 1 or examples
    if save and ((file and not split) or altered or not Path(expanduser(model)).is_dir()):
        raise SelfProveError(
            "--save needs a prover in a local folder, run once as it was trained, on the inputs of one split. "
            "Leave it out."
        )
    options = retrying(attempts, examples, retry=retry, critic=critic, critic_noise=critic_noise)
    options |= reaching(base_url, concurrency, timeout) | {"revision": revision, "temperature": temperature}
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
        result = evaluator.on_inputs(job.usable_inputs(evaluator.system))
        result |= {"split": None, "distribution": None, "bound": None, "file": file}
    if speaks():
        try:
            tables.print_evaluation(result, as_json)
        finally:  # even if the reader of the output has gone
            if save:
                from hf_selfprove.publishing.cards import add_results

                add_results(Path(expanduser(model)), result)
    rows.require_no_faults(result["faults"])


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
    """Look for faults in a verifier, before anyone trains on it."""
    from hf_selfprove.checking.run import check
    from hf_selfprove.cli.tables import print_check

    result = check(with_parameters(system, parameters), file=file, claims=claims, samples=samples, seed=seed)
    print_check(result, as_json)
    if result["faults"]:
        raise typer.Exit(1)
    if not result["soundness_tested"]:
        raise SelfProveError(
            "Soundness is untested: no test could tell that an accepted answer is wrong. Give the system `solve` or "
            "`is_right` and some inputs, or give wrong claims with --claims."
        )
