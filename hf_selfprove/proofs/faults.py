"""Messages for faults: errors in a system's own code, which name the line and neither accept nor reject a claim."""

import inspect
import sys
import traceback
from pathlib import Path

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.messages import Message, NoReply, Reject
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
    return f"On the input {shortened(x.public_part().model_dump_json())}, {part} of {system.name!r}"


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
    if frames and frames[-1].lineno is None:  # a timer may stop a loop at its jump back, which has no line
        return f"{frames[-1].filename}, function {frames[-1].name}"
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None


def blame(error: BaseException, files: list[str], subject: str, x: Message | None = None) -> SystemFault:
    """An error that says what was raised, and where in `files`. `subject` begins it, as in "The system 'sat'".

    It quotes no private value of the input `x`.
    """
    place, kind = place_of(error, files) or files[0], type(error).__name__
    text = error.msg if isinstance(error, SyntaxError) else first_line(error)
    text = text if x is None else x.without_private_values(text)
    if isinstance(error, RuleViolation):
        cause = f"broke a rule in {place}: {text}"
    else:
        cause = f"raised {kind}{'' if text == kind else f' ({text})'} in {place}"
    return SystemFault(f"{subject} {cause}. {NO_VERDICT}")


def rejection_by(system: ProofSystem, error: BaseException, x: Message | None, is_verifier: bool = True) -> Reject:
    """What is recorded of an error from a system's `verify`, `admit` or validators, with the private values blanked.

    Any error but a `Reject` becomes the fault of this one row.
    """
    if isinstance(error, KeyboardInterrupt):
        raise error
    if not isinstance(error, Reject):
        files = [_file_of_verifier(system), *source_files(type(system))]
        files += files_of(system.input_type) + files_of(system.claim_type)
        subject = fault_subject(system, x) if is_verifier and x is not None else f"The system {system.name!r}"
        return NoReply(str(blame(error, files, subject, x)))
    if x is None or not x.private_names() or isinstance(error, NoReply):
        return error
    feedback = error.feedback and x.without_private_values(error.feedback)
    return Reject(x.without_private_values(str(error)), feedback=feedback, score=error.score)
