"""The command that searches a model for failures."""

from contextlib import nullcontext
from os.path import expanduser
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hf_selfprove.cli.options import (
    BaseUrl,
    Concurrency,
    Json,
    MaxSoundnessError,
    MaxTokens,
    Model,
    Parameters,
    Pinned,
    Repetitions,
    Revision,
    Timeout,
    reaching,
    with_parameters,
)
from hf_selfprove.errors import SelfProveError

SECONDS = 90


def audit(
    model: Model = "builtin:gcd",
    output: Annotated[Path | None, Option(help="A new folder for the findings, the report and the failures.")] = None,
    seconds: Annotated[int | None, Option(min=1, help=f"How long to search.  [default: {SECONDS}]")] = None,
    samples: Annotated[
        int | None, Option(min=1, max=1_000_000, help="Try this many inputs instead, which can be repeated exactly.")
    ] = None,
    bound: Annotated[int | None, Option(min=1, help="The largest input.  [default: as trained]")] = None,
    file: Annotated[str | None, Option(help="Try the inputs of this file, and no others.")] = None,
    seed: int = 0,
    as_json: Json = False,
    revision: Revision = None,
    system: Pinned = None,
    parameters: Parameters = None,
    max_soundness_error: MaxSoundnessError = 0.001,
    repetitions: Repetitions = None,
    max_tokens: MaxTokens = None,
    base_url: BaseUrl = None,
    concurrency: Concurrency = None,
    timeout: Timeout = None,
) -> None:
    """Search for the inputs on which a model fails, and say what a test set would have missed."""
    if seconds and samples:
        raise SelfProveError("--seconds and --samples each limit the search. Give one of them.")
    if file and bound:
        raise SelfProveError("--file gives the inputs, so leave out --bound.")
    from hf_selfprove.cli import rows, tables
    from hf_selfprove.evaluation.audit.search import Budget, Search
    from hf_selfprove.evaluation.audit.summary import summarise
    from hf_selfprove.hub import is_path
    from hf_selfprove.proving.loading import load
    from hf_selfprove.writing import whole_folder

    job = rows.Job(None, file) if file else None
    with whole_folder(output) if output else nullcontext() as draft:
        options = reaching(base_url, concurrency, timeout)
        options |= {"max_soundness_error": max_soundness_error, "max_tokens": max_tokens, "repetitions": repetitions}
        pipeline = load(model, revision=revision, system=with_parameters(system, parameters), **options)
        prover, bound = pipeline.prover(), bound or pipeline.metadata.bound
        prover.annotation.check_range(bound)
        inputs = job.usable_inputs(prover.system) if job else None
        found = Search(prover, bound, Budget(seconds or SECONDS, samples), seed, inputs).run()
        name = Path(expanduser(model)).resolve().name if is_path(model) else model
        result = summarise(prover.system, found, name, None if file else bound)
        if draft:
            from hf_selfprove.publishing.audits import FAILURES, write_audit

            kept = write_audit(draft, result, prover.system, found.tried.values())
    tables.print_audit(result, as_json)
    if output:
        training = f", and {kept:,} failure(s) of the train split to {output / FAILURES}" if kept else ""
        typer.echo(f"Wrote {output / 'report.html'}{training}.", err=True)
    if found.interrupted:
        raise KeyboardInterrupt
    if found.set_aside:
        raise SelfProveError(
            f"{len(found.set_aside):,} input(s) got no verdict and were set aside; the findings on the others stand. "
            f"{found.first_fault()}"
        )
