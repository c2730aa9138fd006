"""The flags that commands share. This module loads for --help, so it imports nothing heavy."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from hf_selfprove.errors import SelfProveError

Command = Callable[..., None]

Model = Annotated[str, Option(help="A folder, a Hub id, or a built-in model.")]
AnyModel = Annotated[
    str | None,
    Option(help="A folder, a Hub id, or a built-in model.  [default: the smallest built-in one for each input]"),
]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
File = Annotated[str | None, Option(help="A CSV, TSV, JSON, JSON lines or Parquet file; - is standard input.")]
RecordsFile = Annotated[Path | None, Option(help="Write the records to this .csv or .jsonl file, with your columns.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Let --output replace a file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Bound = Annotated[
    int | None, Option(min=1, help="The largest number, or of a graph the vertices.  [default: as trained]")
]
RecipeName = Annotated[
    str,
    Argument(metavar="RECIPE", help="A YAML file, a shipped recipe such as gcd/quickstart, or a system's Python file."),
]
Source = Annotated[str, Argument(help="A model or an adapter, or the folder of a dataset.")]
Merge = Annotated[bool, Option("--merge", help="Fold an adapter into its base, which gives a full model.")]
License = Annotated[str | None, Option(help="For the card, such as mit or apache-2.0.")]
System = Annotated[str, Argument(help="A proof system's name, such as gcd, or its Python file.")]
SystemFile = Annotated[str | None, Option("--system", help="The Python file of a system that is not installed.")]
Parameters = Annotated[
    list[str] | None, Option("--parameter", metavar="KEY=VALUE", help="A parameter of the system, such as modulus=17.")
]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")]


def _flag(kind: Any, help: str, *names: str, **settings: Any) -> Any:
    return Annotated[kind | None, Option(*names, help=help, **settings)]


# The arguments of `load`, in groups. One that is not given is not passed on, so the defaults are the library's.
RETRIES = {
    "attempts": _flag(
        int, "Tries of a row in all. Outside eval a small model gets 4, where that is sound.  [default: 1]", min=1
    ),
    "retry": _flag(str, "reorder, resample, or with critiques in view, context or refine.  [default: reorder]"),
    "critic": _flag(str, "Who asks for a retry: reason, verdict, self or self-reasoning.  [default: reason]"),
    "examples": _flag(bool, "Show a chat model solved examples, with their critiques.", "--examples"),
}
NOISE = {"critic_noise": _flag(float, "The chance that the critic's verdict is turned round.", min=0, max=1)}
SAMPLING = {"temperature": _flag(float, "0 is greedy.  [default: 0]", min=0)}
LOSSY = {
    "lossy": _flag(bool, "Try each row in bf16 first.  [default: where that is faster]", "--lossy/--no-lossy"),
}
VERIFIER = {
    "system": _flag(str, "A system's name or Python file: what a prover must prove, or any chat model is asked to."),
    "parameters": Parameters,
    "max_soundness_error": _flag(float, "Refuse a weaker guarantee than this.  [default: 0.001]", min=0),
    "repetitions": _flag(int, "How often a randomized verifier tests each claim.  [default: as trained]", min=1),
}
WEIGHTS = {
    "dtype": _flag(str, "float32, bfloat16, float16, or auto for as saved.  [default: by the device]"),
    "device_map": _flag(str, "A device, or auto to spread the model over the GPUs and the CPU."),
    "load_in_4bit": _flag(
        bool, "Quantise with bitsandbytes.  [default: as an adapter was trained]", "--load-in-4bit/--no-load-in-4bit"
    ),
}
MODEL = WEIGHTS | {
    "revision": Revision,
    "max_tokens": _flag(int, "The most that a model may write in a turn.  [default: by format]", min=1),
    "constrain": _flag(
        bool, "Hold a chat model's message to its JSON schema.  [default: by model]", "--constrain/--no-constrain"
    ),
    "reasoning_tokens": _flag(int, "With a schema, the most that may come before the message.", min=0),
    "base_url": _flag(str, "An OpenAI-compatible server, to ask in place of a local model."),
    "api_key_env": _flag(
        str,
        "The environment variable with that server's key. OPENAI_API_KEY goes only to OpenAI or OPENAI_BASE_URL.",
        metavar="NAME",
    ),
    "concurrency": _flag(int, "With --base-url, requests at a time.  [default: 16]", min=1),
    "timeout": _flag(float, "With --base-url, seconds for one request.  [default: 300]"),
}


def loading(flags: dict[str, Any]) -> Callable[[Command], Command]:
    """Adds `flags` to a command. Its argument `options` gets those that were given, as `load` takes them."""

    def add(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            command(_checked(given), **arguments)

        own = list(inspect.signature(command).parameters.values())[1:]
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in flags]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]  # Typer reads these two
        run.__annotations__ = command.__annotations__ | flags
        return run

    return add


_SECTIONS = {
    "Retries": (*RETRIES, *NOISE),
    "The guarantee": ("parameters", "max_soundness_error", "repetitions"),
    "Decoding": (*SAMPLING, "max_tokens", "constrain", "reasoning_tokens", *LOSSY),
    "The weights": tuple(WEIGHTS),
    "A served model": ("base_url", "api_key_env", "concurrency", "timeout"),
}


class Sectioned(TyperCommand):
    """A command whose help lists the usual options first, and the others in sections by purpose."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Options", *_SECTIONS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = next((title for title, names in _SECTIONS.items() if parameter.name in names), usual)
            sections[title].append(parameter.get_help_record(ctx))
        for title, lines in sections.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """Refuse flags that would have no effect, and parse --parameter."""
    if "base_url" not in options and (unused := options.keys() & {"api_key_env", "concurrency", "timeout"}):
        raise SelfProveError(f"`{min(unused)}=` is for a served model. Give --base-url, or leave it out.")
    if options.get("attempts", 1) == 1 and (unused := options.keys() & {"retry", "critic", "critic_noise"}):
        raise SelfProveError(f"`{min(unused)}=` is for a second attempt. Give --attempts 2 or more.")
    return options | {"parameters": parsed(options["parameters"])} if "parameters" in options else options


def parsed(parameters: list[str] | None) -> dict[str, Any] | None:
    """The KEY=VALUE texts of --parameter, as a dict."""
    if not parameters:
        return None
    from hf_selfprove.config.loading import assigned

    return assigned({}, parameters, "--parameter")


def whole_numbers(text: str | None, flag: str) -> list[int] | None:
    """A text such as 1,8, as a list."""
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(re.fullmatch(r"[1-9][0-9]{0,8}", part) for part in parts):
        raise SelfProveError(f"{flag} is {text!r}. Give whole numbers, 1 or more, with commas between them: 1,8.")
    return list(map(int, parts))


def as_flags(message: str) -> str:
    """The library names an argument as `base_url=`, which is the flag --base-url. Two are spelled differently."""
    message = re.sub(r"`([a-z0-9_]+)=`", lambda match: "--" + match[1].replace("_", "-"), message)
    renamed = {"--inputs": "--file", "--parameters": "--parameter"}
    return re.sub(r"--(inputs|parameters)\b", lambda flag: renamed[flag[0]], message)


def check_system(system: str | None) -> None:
    """Report a faulty file before the slow imports."""
    if system:
        from hf_selfprove.systems import recordable_class

        recordable_class(system)


def quiet_libraries() -> None:
    """Turn off the Hub's telemetry, and show transformers' progress bars only for slow work on a terminal."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import transformers

    from hf_selfprove.progress import LateBar

    if sys.stderr.isatty():
        transformers.logging.set_tqdm_hook(lambda _, args, options: LateBar(*args, **options))
    else:
        transformers.logging.disable_progress_bar()  # the Hub's too
