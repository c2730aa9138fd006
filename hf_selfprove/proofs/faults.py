"""Errors in a system's own code. They are reported with their line, and are never a verdict."""

import inspect
import sys
import traceback
from pathlib import Path

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.system import ProofSystem

NO_VERDICT = "This is a fault of the system, and no verdict: mend that code."
_SHOWN = 300  # characters of an input or an answer in a message


class SystemFault(SelfProveError):
    """A system has raised an error, or broken the rules of a verifier."""


class Breach(BaseException):
    """A verifier has broken a rule. No `except Exception` in the verifier can hide that."""


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def culprit_of(system: ProofSystem, x: Message, part: str = "the verifier") -> str:
    """The words with which the fault of one row begins."""
    return f"On the input {shortened(x.model_dump_json())}, {part} of {system.name!r}"


def files_of(kind: type) -> list[str]:
    """Where a class is written. The module of a notebook has no file, so there its methods name their cells."""
    if file := getattr(sys.modules.get(kind.__module__), "__file__", None):
        return [file]
    methods = [inspect.unwrap(each) for each in vars(kind).values() if inspect.isfunction(each)]
    return [each.__code__.co_filename for each in methods if each.__module__ == kind.__module__] or [kind.__module__]


def _file_of_verifier(system: ProofSystem) -> str:
    code = getattr(inspect.unwrap(system.verify), "__code__", None)
    return code.co_filename if code else files_of(type(system))[0]


def source_files(system: type) -> list[str]:
    """Where a system and those that it extends are written."""
    files = (file for kind in system.__mro__ if hasattr(kind, "verify") for file in files_of(kind))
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
    files = [_file_of_verifier(system), *source_files(type(system))]
    files += files_of(system.input_type) + files_of(system.claim_type)
    return NoReply(str(blame(error, files, culprit or f"The system {system.name!r}")))
