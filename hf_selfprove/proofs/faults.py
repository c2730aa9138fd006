"""Errors in a system's own code. They are reported with their line, and are never a verdict."""

import inspect
import sys
import traceback
from pathlib import Path

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.messages import NoReply
from hf_selfprove.proofs.system import ProofSystem

NO_VERDICT = "This is a fault of the system, and no verdict: mend that code."


class SystemFault(SelfProveError):
    """A system has raised an error, or broken the rules of a verifier."""


class Breach(BaseException):
    """A verifier has broken a rule. No `except Exception` in the verifier can hide that."""


def file_of(kind: type) -> str:
    return str(getattr(sys.modules.get(kind.__module__), "__file__", kind.__module__))


def file_of_verifier(system: ProofSystem) -> str:
    """From its code, since the module of a notebook has no file."""
    code = getattr(inspect.unwrap(system.verify), "__code__", None)
    return code.co_filename if code else file_of(type(system))


def source_files(system: type) -> list[str]:
    """Where a system and those that it extends are written."""
    files = (file_of(kind) for kind in system.__mro__ if hasattr(kind, "verify"))
    return [file for file in files if Path(file).parent != Path(__file__).parent]


def place_of(error: BaseException, files: list[str]) -> str | None:
    """The last line of `files` that the error came through."""
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{error.filename}, line {error.lineno}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None


def blame(error: BaseException, files: list[str], culprit: str) -> SystemFault:
    """`culprit` begins the message, as "The verifier of 'sat'" does."""
    place, kind = place_of(error, files) or files[0], type(error).__name__
    text = error.msg if isinstance(error, SyntaxError) else first_line(error)
    if isinstance(error, Breach):
        cause = f"broke a rule in {place}: {text}"
    else:
        cause = f"raised {kind}{'' if text == kind else f' ({text})'} in {place}"
    return SystemFault(f"{culprit} {cause}. {NO_VERDICT}")


def fault_of(system: ProofSystem, error: BaseException, culprit: str | None = None) -> NoReply:
    """What one row gets for an error in the system's `verify` or `admit`, or in a validator of its messages."""
    files = [file_of_verifier(system), *source_files(type(system))]
    files += map(file_of, (system.input_type, system.claim_type))
    return NoReply(str(blame(error, files, culprit or f"The system {system.name!r}")))
