"""MkDocs hooks. They add the pages outside docs/, and generate the reference from the docstrings and the commands."""

import posixpath
import re
from pathlib import Path
from textwrap import indent
from typing import Any

import griffe
import typer
from mkdocs.structure.files import File, Files

import hf_selfprove
from hf_selfprove.cli.app import app

ROOT = Path(__file__).parents[1]
OUTSIDE = ("CHANGELOG.md", "CONTRIBUTING.md", "model_cards/*.md", "examples/*.*", "benchmarks/*.*")


class Doctests(griffe.Extension):
    """Shows the example that ends a docstring as code."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring and ">>>" in obj.docstring.value:
            text, prompt, example = obj.docstring.value.partition(">>>")
            obj.docstring.value = f"{text}Examples:\n{indent(prompt + example, '    ')}"


def on_files(files: Files, config: Any) -> Files:
    for path in (path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    pages = {"index.md": (ROOT / "README.md").read_text(), "api.md": python_api(), "cli.md": command_line()}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """In the site, docs/ and the repository's root are one folder, so the links between them change."""
    source = Path(page.file.abs_src_path or ROOT / page.file.src_uri).parent

    def moved(link: re.Match[str]) -> str:
        if not (target := (source / link[1]).resolve()).exists():
            return link[0]
        name = target.relative_to(ROOT.resolve()).as_posix().removeprefix("docs/").replace("README.md", "index.md")
        return f"]({posixpath.relpath(name, posixpath.dirname(page.file.src_uri) or '.')}"

    return re.sub(r"\]\(([^)#:]+)(?=[)#])", moved, markdown)


def python_api() -> str:
    return (
        "# Python API\n\nOf the members here, the [supported names](reference.md) stay in later releases.\n"
        + "".join(
            f"\n::: {getattr(hf_selfprove, name).__module__}.{name}\n"
            for name in sorted(hf_selfprove.__all__, key=str.lower)
        )
    )


def command_line() -> str:
    group, page = typer.main.get_command(app), "# Command line\n"
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=f"selfprove {name}", terminal_width=78)
        page += f"\n## {name}\n\n```text\n{command.get_help(context)}\n```\n"
    return page
