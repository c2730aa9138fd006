"""The `selfprove` command."""

import gc
import logging
import os
import sys
from typing import NoReturn

import typer

from hf_selfprove.cli import proving, publishing, training
from hf_selfprove.cli.options import Sectioned, as_flags
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import has_peers, speaks


def _finish(_: object) -> None:
    """Leave the process group, but only after success: a failed process could wait for the others for ever."""
    if has_peers() and "torch" in sys.modules:
        from hf_selfprove.models.hardware import leave_launch

        leave_launch()


app = typer.Typer(
    help="Train and run models that prove their answers to an exact verifier.",
    no_args_is_help=True,
    add_completion=False,
    result_callback=_finish,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
)
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}

app.command(cls=Sectioned, context_settings=_NEGATIVE_NUMBERS)(proving.prove)
app.command(cls=Sectioned)(proving.demo)
app.command(context_settings=_NEGATIVE_NUMBERS)(proving.verify)
app.command(cls=Sectioned)(proving.data)
app.command()(training.train)
app.command()(training.sweep)
app.command("eval", cls=Sectioned)(proving.evaluate)
app.command(cls=Sectioned)(proving.audit)
app.command()(publishing.report)
app.command()(publishing.export)
app.command()(publishing.push)
app.command()(proving.systems)
app.command()(proving.check)
app.command(context_settings=_NEGATIVE_NUMBERS)(training.trace)


def main() -> None:
    # A short command spends most of its time on imports. Garbage collection and pydantic's plugins would slow them.
    gc.set_threshold(100_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # reasons quote the user's text
    logger = logging.getLogger("hf_selfprove")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if speaks() else logging.CRITICAL)
    try:
        app(prog_name="selfprove")
    except (SelfProveError, OSError) as error:  # such as a full disk; any process may be the only one to meet it
        _fail(getattr(error, "for_command", error))
    except Exception as error:
        from hf_selfprove.systems import fault_of_a_user

        if not (fault := fault_of_a_user(error)):
            raise
        _fail(fault)


def _fail(cause: object) -> NoReturn:
    sys.stderr.write(f"Error: {as_flags(str(cause))}\n")  # in one piece, or the lines of two processes would mix
    sys.exit(2)
