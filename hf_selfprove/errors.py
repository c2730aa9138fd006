"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class SelfProveError(Exception):
    """A call, recipe, model or file cannot be used. The message names the cause and the fix.

    >>> from hf_selfprove import verify
    >>> try:
    ...     verify("gdc", {})
    ... except SelfProveError as error:
    ...     print("Did you mean 'gcd'?" in str(error))
    True
    """

    # Not a ValueError, which `transformers.pipeline` would swallow, and then load a refused model another way.

    def __init__(self, message: object = "", for_command: str | None = None) -> None:
        """`for_command` words it for the command line, where turning each argument into its flag would not do."""
        super().__init__(message)
        self.for_command = for_command or str(message)


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit inside one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def unknown(kind: str, name: str, known: Iterable[str]) -> SelfProveError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        hint = f"Did you mean {nearest[0]!r}?"
    elif len(names) > 20:
        hint = "Check its spelling."
    else:
        hint = f"Choose from: {', '.join(names)}." if names else "None is available."
    return SelfProveError(f"Unknown {kind} {name!r}. {hint}")
