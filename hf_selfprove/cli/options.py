"""The options that commands share, and what follows from them."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hf_selfprove.errors import SelfProveError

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
System = Annotated[str, Argument(help="A proof system's name, such as gcd, or its Python file.")]
Pinned = Annotated[
    str | None,
    Option("--system", help="A system's name or Python file: what a prover must prove, or any chat model is asked to."),
]
SystemFile = Annotated[str | None, Option("--system", help="The Python file of a system that is not installed.")]
Parameters = Annotated[
    list[str] | None, Option("--parameter", metavar="KEY=VALUE", help="A parameter of the system, such as modulus=17.")
]
MaxSoundnessError = Annotated[float, Option(min=0, help="Refuse a weaker guarantee than this.")]
Repetitions = Annotated[
    int | None, Option(min=1, help="How often a randomized verifier tests each claim.  [default: as trained]")
]
MaxTokens = Annotated[
    int | None, Option(min=1, help="The most that a model may write in a turn.  [default: by format]")
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible server; its key is read from OPENAI_API_KEY.")]
Concurrency = Annotated[int | None, Option(min=1, help="With --base-url, requests at a time.  [default: 16]")]
Timeout = Annotated[float | None, Option(help="With --base-url, seconds for one request.  [default: 300]")]
Attempts = Annotated[int, Option(min=1, help="Try a rejected row again, up to this many times in all.")]
Retry = Annotated[
    str | None,
    Option(help="reorder, resample, or with attempts and critiques in view, context or refine.  [default: reorder]"),
]
Critic = Annotated[
    str | None, Option(help="Who asks for a retry: reason, verdict, self or self-reasoning.  [default: reason]")
]
Examples = Annotated[bool, Option("--examples", help="Show a chat model solved examples, with their critiques.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")]


def with_parameters(system: str | None, settings: list[str] | None) -> Any:
    """The system as `load` and `get_system` take it. An instance pins all its parameters."""
    if not settings:
        return system
    if not system:
        raise SelfProveError("--parameter needs the system that it belongs to. Name it with --system.")
    from hf_selfprove.config.loading import assigned
    from hf_selfprove.systems import get_system

    return get_system(system, assigned({}, settings, "--parameter"))


def register_file(system: str | None) -> None:
    if system:
        from hf_selfprove.systems import register

        register(system)


def reaching(base_url: str | None, concurrency: int | None, timeout: float | None) -> dict[str, Any]:
    """The options of `load` that say where the model runs."""
    traffic = {key: value for key, value in (("concurrency", concurrency), ("timeout", timeout)) if value is not None}
    if base_url:
        return {"base_url": base_url, **traffic}
    if traffic:
        raise SelfProveError(f"--{min(traffic)} is for a served model. Give --base-url, or leave it out.")
    quiet_libraries()
    return {}


def retrying(attempts: int, examples: bool, **given: Any) -> dict[str, Any]:
    """The options of `load` that say how a row is tried again."""
    given = {key: value for key, value in given.items() if value is not None}
    if given and attempts == 1:
        raise SelfProveError(f"--{min(given).replace('_', '-')} is for a second attempt. Give --attempts 2 or more.")
    return given | {"attempts": attempts, "examples": examples}


def quiet_libraries() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import transformers

    from hf_selfprove.progress import LateBar

    if sys.stderr.isatty():
        transformers.logging.set_tqdm_hook(lambda _, args, options: LateBar(*args, **options))
    else:
        transformers.logging.disable_progress_bar()  # the Hub's too
