"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class SelfProveError(Exception):
    """A call, recipe, model or file cannot be used. The message names the cause and the fix."""

    # Not a ValueError, which `transformers.pipeline` would swallow, and then load a refused model another way.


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
