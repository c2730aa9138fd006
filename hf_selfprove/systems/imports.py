"""The files that a system's file imports from its own folder. They are part of its verifier."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def local_imports(path: Path) -> list[Path]:
    """The files under the folder of `path` that it imports, also by way of each other. Nothing is run."""
    found = [path]
    for file in found:
        for place, parts in _imported(file, path.parent):
            for part in parts:
                place /= part
                candidates = place.with_name(f"{part}.py"), place / "__init__.py"
                found += [each for each in candidates if each.is_file() and each not in found]
    return [file for file in found[1:] if file.is_relative_to(path.parent)]


def _imported(file: Path, root: Path) -> Iterator[tuple[Path, list[str]]]:
    """For each name that `file` imports, the folder in which the search starts, and the parts of the name."""
    with suppress(SyntaxError, ValueError, OSError):  # Python reports these, if it comes to import the file
        for node in ast.walk(ast.parse(file.read_bytes())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            start = file.parents[min(level, len(file.parents)) - 1] if level else root
            for alias in node.names:
                parts = f"{module}.{alias.name}".strip(".").split(".")
                if parts[0] != "hf_selfprove":  # a clone of this package may be in the folder
                    yield start, parts
