"""Runs the code of 0.1.0, from git history, in this environment."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "71902c3"


@contextmanager
def checkouts(commit: str = RELEASE) -> Iterator[dict[str, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield {"0.1.0" if commit == RELEASE else commit: Path(folder), "now": ROOT}


def python(checkout: Path, *arguments: object) -> str:
    """Its standard output."""
    path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
