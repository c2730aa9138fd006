"""The commands that train, and that show what would be trained on."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hf_selfprove.cli.options import (
    Json,
    Overrides,
    Parameters,
    RecipeName,
    System,
    parsed,
    quiet_libraries,
)
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.launch import speaks

if TYPE_CHECKING:
    from hf_selfprove.proofs.messages import Message
    from hf_selfprove.proofs.system import ProofSystem

_TRACES = ("trace", "readable-trace")
_LONGEST_SHOWN = 30_000  # characters of a readable trace, so that one can see why it exceeds the default limit


def train(
    recipe: RecipeName,
    output: Annotated[Path | None, Option(help="The run's folder.  [default: runs/<recipe>]")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Train a model. Repeat the command to resume."""
    from hf_selfprove import running
    from hf_selfprove.config.loading import load_recipe

    load_recipe(recipe, overrides or (), needs_prover=False)  # a faulty recipe is reported before the slow imports
    quiet_libraries()
    from hf_selfprove.models.hardware import tuned_process

    with tuned_process():
        result = running.train(recipe, output, overrides or ())
    if speaks() and as_json:
        print(json.dumps(result))
    elif speaks() and result["study"]:
        from hf_selfprove.cli.tables import print_study
        from hf_selfprove.config.study import StudyFile

        print_study(StudyFile(**result["study"]))


def trace(
    system: System,
    values: Annotated[
        list[str] | None, Argument(help="The fields of one input, such as 212 or [1,2].  [default: a draw]")
    ] = None,
    bound: Annotated[
        int | None, Option(min=1, help="Fit the tokens to draws up to this size.  [default: the system's]")
    ] = None,
    parameters: Parameters = None,
    annotation: Annotated[str, Option(help="trace, for a new model, or readable-trace, for a chat model.")] = "trace",
) -> None:
    """Show the scratchpad that a system's `prove` gives, and what it costs."""
    from hf_selfprove.systems import get_system

    if annotation not in _TRACES:
        raise unknown("annotation", annotation, _TRACES)
    built = get_system(system, parsed(parameters))
    if not built.defines("prove"):
        raise SelfProveError(f"{built.name!r} has nothing to trace. Give it a `prove`.")
    bound = bound or built.bounds[1]
    if values or not built.samplers():
        x = _typed_input(built, values or [])
    else:
        x = next(_draws(built, bound))
        typer.echo(f"The input is {x.public_part().model_dump_json()}.", err=True)
    if annotation == "readable-trace":
        _print_readable_trace(built, x)
    else:
        _print_token_trace(built, x, bound)


def _typed_input(system: "ProofSystem", values: list[str]) -> "Message":
    from hf_selfprove.data.claims import parse_input
    from hf_selfprove.proofs.messages import Reject
    from hf_selfprove.proofs.values import Cell

    fields = list(system.input_type.model_fields)
    if len(values) != len(fields):
        raise SelfProveError(f"Got {len(values)} value(s), but an input takes {len(fields)}: {' '.join(fields)}.")
    try:
        return parse_input(system, dict(zip(fields, map(Cell, values), strict=True)))
    except Reject as rejection:
        raise SelfProveError(f"That is no input of {system.name!r}: {rejection}. Correct the values.") from None


def _draws(system: "ProofSystem", bound: int) -> "Iterator[Message]":
    """From the system's first sampler, if it has one."""
    from hf_selfprove.data.splits import InputSource

    sampler = dict.fromkeys([*system.samplers()][:1], 1.0)
    return iter(InputSource(system, sampler, bound, "train").stream() if sampler else ())


def _print_token_trace(system: "ProofSystem", x: "Message", bound: int) -> None:
    from itertools import chain

    from hf_selfprove.cli.tables import print_trace
    from hf_selfprove.proofs.messages import NoReply, Reject
    from hf_selfprove.tracing.annotation import Trace
    from hf_selfprove.tracing.runs import fit, plain_messages
    from hf_selfprove.tracing.subset import check

    check(system)
    try:
        plain_messages(system, x)
    except NoReply as fault:
        raise SelfProveError(fault) from None
    except Reject:  # the fitting explains it
        pass
    # With no sampler, nothing tells a constant from a value that this one input happens to keep.
    layout, ((_, messages), *_) = fit(system, chain([x], _draws(system, bound)), bool(system.samplers()))
    trace = Trace(system=system, layout=layout)
    turns = [(trace.prompt(x), trace.lines(x, messages[:1]))]
    for end in range(3, len(messages) + 1, 2):
        turns.append((trace.challenge(messages[end - 2], type(messages[end - 1])), trace.lines(x, messages[:end])))
    print_trace(turns, layout)


def _print_readable_trace(system: "ProofSystem", x: "Message") -> None:
    """The turns as a model is trained on them, with the verifier's challenges between them."""
    from hf_selfprove.proofs.messages import Reject
    from hf_selfprove.tracing.readable.annotation import ReadableTrace, honest_run

    dialogue, usual_limit = honest_run(system, x), ReadableTrace(system=system).limit
    messages, annotation = dialogue.messages, ReadableTrace(system=system, limit=_LONGEST_SHOWN)
    if dialogue.fault or not messages:
        raise SelfProveError(dialogue.reason if dialogue.fault else f"There is no claim to trace: {dialogue.reason}.")
    try:
        turns = [annotation.write(x, messages[: index + 1])[0][0] for index in range(0, len(messages), 2)]
    except Reject as rejection:
        raise SelfProveError(f"That input cannot be traced: {str(rejection).rstrip('.')}. Try a smaller one.") from None
    print(turns[0])
    for challenge, turn in zip(messages[1::2], turns[1:], strict=False):
        print(f"\nThe verifier asks: {challenge.model_dump_json()}\n\n{turn}")
    longest = max(len(turn.encode()) for turn in turns)
    typer.echo(
        f"\nThe longest turn has {longest:,} characters. Training takes up to {usual_limit:,} by default.", err=True
    )
    if dialogue.reason:
        typer.echo(f"The verifier does not accept it: {dialogue.reason}.", err=True)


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
    from hf_selfprove.running import default_folder

    loaded = load_sweep(recipe, vary or (), seeds, overrides or ())
    output = output or default_folder(recipe, "-sweep")
    quiet_libraries()
    from hf_selfprove.cli.tables import print_sweep
    from hf_selfprove.models.hardware import tuned_process
    from hf_selfprove.publishing.state import summarise
    from hf_selfprove.training.sweep import run_sweep

    with tuned_process():
        failures = run_sweep(loaded, output, jobs)
    if speaks():
        print_sweep(summarise(output, loaded.grid))
        typer.echo(f"`selfprove report {output}` draws the runs.", err=True)
    for path, cause in failures.items():
        raise SelfProveError(f"{len(failures)} run(s) failed, and the others are kept. The first was {path}: {cause}")
