"""Finding a folder by its path or its Hub id, and what to tell the user when the Hub fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from os.path import expanduser
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    HFValidationError,
    IncompleteSnapshotError,
    OfflineModeIsEnabled,
    RevisionNotFoundError,
)
from huggingface_hub.utils import httpx

from hf_selfprove.errors import SelfProveError, first_line, unknown
from hf_selfprove.progress import closing_bars
from hf_selfprove.resources import shipped

NOTICES = ("LICENSE", "LICENSE.md", "LICENSE.txt", "NOTICE")
_BUILTIN = "builtin:"
_ADVICE = {
    "model": "Give a folder that `selfprove train` wrote, a Hub id, or builtin:gcd.",
    "dataset": "Give a folder that `selfprove data` wrote, a file of claims, or a Hub id.",
}
_STATUS_CAUSES = {
    401: "it wants a valid token (401). Check the name, and log in with `hf auth login` or set HF_TOKEN",
    403: "it denies this token access (403). Use a token with the right to that repository",
    404: "it has no such repository or namespace (404). Check the name, and that the token may see it",
    429: "it has had too many requests (429). Wait a few minutes, and repeat the command",
}


def is_path(name: str) -> bool:
    return name.startswith((".", "~")) or os.path.isabs(name) or os.path.exists(name)


def is_hub_id(name: str | None) -> bool:
    return bool(name and not name.startswith(_BUILTIN) and not is_path(name))


def builtin_models() -> dict[str, Path]:
    return {_BUILTIN + path.parent.name: path.parent for path in shipped("pretrained").glob("*/config.json")}


def locate_model(name: str, revision: str | None = None, *, weights: bool = True, **access: Any) -> Path:
    """The local folder of a built-in model, a path or a Hub id. Without `weights`, only small files are fetched."""
    if name.startswith(_BUILTIN):
        if name not in (builtins := builtin_models()):
            raise unknown("model", name, builtins)
        return builtins[name]
    patterns = ["*.json", "*.jinja", "*.txt", "*.model", "README.md", *NOTICES, *["*.safetensors"] * weights]
    needed = "*.safetensors" if weights else "*config.json"
    # Mistral's repositories hold the weights a second time, as consolidated.safetensors.
    return locate("model", name, revision, patterns, needed, ignore_patterns=["*/*", "consolidated*"], **access)


def locate(kind: str, name: str, revision: str | None, patterns: list[str], needed: str = "", **options: Any) -> Path:
    """The local folder of a model or a dataset. `patterns` choose the files, and `options` go to `snapshot_download`.

    If the Hub cannot be reached, a cache that lacks some of them will do, provided that it has the `needed` ones.
    """
    path = Path(expanduser(name))
    if path.is_dir():
        return path
    missing = f"There is no {kind} folder {name!r}"
    if not is_path(name):
        with explained(f"{missing}, and the Hub gave none"), closing_bars() as bar:
            try:
                options |= {"repo_type": kind, "revision": revision, "allow_patterns": patterns}
                return Path(snapshot_download(name, tqdm_class=bar, **options))
            except IncompleteSnapshotError as error:  # transformers caches only what it reads, and so no README
                if needed and any(Path(error.snapshot_path).glob(needed)):
                    return Path(error.snapshot_path)
                raise
            except HFValidationError:
                pass
    raise SelfProveError(f"{missing}. {_ADVICE[kind]}")


@contextmanager
def explained(failure: str, outcome: str = "") -> Iterator[None]:
    """Turns the Hub client's errors into ours. `failure` begins the message, and `outcome` ends it."""
    try:
        yield
    except (OSError, RuntimeError, JSONDecodeError, httpx.HTTPError) as error:
        raise SelfProveError(f"{failure}: {_cause(error)}.{outcome}") from None


def _cause(error: BaseException) -> str:
    """The cause and the fix. The client wraps the informative error in others, such as "not in the cache"."""
    link: BaseException | None = error
    while link:
        if isinstance(link, OfflineModeIsEnabled):
            return "offline mode is on. Unset HF_HUB_OFFLINE"
        if isinstance(link, RevisionNotFoundError):
            return "the repository has no such revision. Check the branch, tag or commit"
        if isinstance(link, httpx.HTTPStatusError):
            status = link.response.status_code
            if status >= 500:
                return f"it has a fault of its own ({status}). Repeat the command later"
            return _STATUS_CAUSES.get(status, f"it refused the request ({status}: {link.response.text[:200]})")
        if isinstance(link, httpx.TransportError):
            return f"the connection failed ({first_line(link)}). Check the network, and repeat the command"
        link = link.__cause__
    return first_line(error)
