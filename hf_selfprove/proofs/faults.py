"""Messages for faults: errors in a system's own code, which name the line and neither accept nor reject a claim."""

import inspect
import sys
import traceback
from pathlib import Path

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.system import ProofSystem

NO_VERDICT = "This is a fault of the system, and no verdict: mend that code."
_MAX_QUOTED = 300  # characters of an input or an answer in a message


class SystemFault(SelfProveError):
    """A system has raised an error, or broken the rules of a verifier."""


class RuleViolation(BaseException):
    """A verifier has broken a rule of the protocol. As a `BaseException`, it passes its `except Exception`."""


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def fault_subject(system: ProofSystem, x: Message, part: str = "the verifier") -> str:
    """The start of a fault's message, such as "On the input {...}, the verifier of 'gcd'"."""
    return f"On the input {shortened(x.model_dump_json())}, {part} of {system.name!r}"


def files_of(kind: type) -> list[str]:
    """The files that define a class. A notebook's module has no file, so there these are the cells of its methods."""
    if file := getattr(sys.modules.get(kind.__module__), "__file__", None):
        return [file]
    methods = [inspect.unwrap(each) for each in vars(kind).values() if inspect.isfunction(each)]
    return [each.__code__.co_filename for each in methods if each.__module__ == kind.__module__] or [kind.__module__]


def _file_of_verifier(system: ProofSystem) -> str:
    code = getattr(inspect.unwrap(system.verify), "__code__", None)
    return code.co_filename if code else files_of(type(system))[0]


def source_files(system: type) -> list[str]:
    """The files that define a system and its base classes, other than the base classes of this package."""
    files = (file for kind in system.__mro__ if hasattr(kind, "verify") for file in files_of(kind))
    return [file for file in files if Path(file).parent != Path(__file__).parent]


def place_of(error: BaseException, files: list[str]) -> str | None:
    """The file and line of the innermost frame of the error's traceback that is in one of `files`."""
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{error.filename}, line {error.lineno}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None


def blame(error: BaseException, files: list[str], subject: str) -> SystemFault:
    """An error that says what was raised, and where in `files`. `subject` begins it, as in "The system 'sat'"."""
    place, kind = place_of(error, files) or files[0], type(error).__name__
    text = error.msg if isinstance(error, SyntaxError) else first_line(error)
    if isinstance(error, RuleViolation):
        cause = f"broke a rule in {place}: {text}"
    else:
        cause = f"raised {kind}{'' if text == kind else f' ({text})'} in {place}"
    return SystemFault(f"{subject} {cause}. {NO_VERDICT}")


def fault_of(system: ProofSystem, error: BaseException, subject: str | None = None) -> NoReply:
    """The fault of one row on which the system's `verify`, its `admit` or a validator of its messages has raised."""
    files = [_file_of_verifier(system), *source_files(type(system))]
    files += files_of(system.input_type) + files_of(system.claim_type)
    return NoReply(str(blame(error, files, subject or f"The system {system.name!r}")))
