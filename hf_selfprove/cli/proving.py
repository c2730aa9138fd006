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
    Parameters,
    Pinned,
    RecordsFile,
    Repetitions,
    Retry,
    Revision,
    System,
    Temperature,
    Timeout,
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


def systems() -> None:
    """List the installed proof systems."""
    from hf_selfprove.cli.tables import print_systems

    print_systems()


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
