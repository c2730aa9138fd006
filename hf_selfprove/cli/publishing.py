"""The commands that show or share what was trained."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hf_selfprove.cli.options import (
    License,
    Merge,
    Overwrite,
    Revision,
    Source,
    SystemFile,
    check_system,
    quiet_libraries,
)

_REPORT = Path("report.html")


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Folders of runs, or models with saved results.")],
    output: Annotated[Path, Option(help="An .html page; or an .svg or .png of the curves alone.")] = _REPORT,
    overwrite: Overwrite = False,
) -> None:
    """Write a page that compares runs."""
    from hf_selfprove.publishing.report import write_report
    from hf_selfprove.writing import check_file, check_writable

    check_file(output, overwrite or _is_report(output))
    check_writable(output.parent)
    write_report(runs, output)
    typer.echo(f"Wrote {output}.", err=True)


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1024)
    return head.lstrip().startswith(b"<!doctype html>") and b"<title>Self-proving models: " in head


def export(
    source: Source,
    output: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    merge: Merge = False,
    license: License = None,
    revision: Revision = None,
    system: SystemFile = None,
    space: Annotated[bool, Option("--space", help="Write a Hugging Face Space with the page of `demo`.")] = False,
) -> None:
    """Copy a model or a dataset into a clean folder, with its card."""
    check_system(system)
    quiet_libraries()
    from hf_selfprove.publishing.cards import Listing
    from hf_selfprove.publishing.export import export
    from hf_selfprove.publishing.space import export_space

    listing = Listing(source if source.startswith("builtin:") else None, license=license)
    if space:
        export_space(source, output, listing, merge, revision, system)
    else:
        export(source, output, listing, merge, revision, system)
    typer.echo(f"Exported to {output}.", err=True)


def push(
    source: Source,
    repo_id: Annotated[str, Argument(help="Such as you/gcd-prover.")],
    private: Annotated[
        bool, Option("--private", help="Refuse to upload to anything but a private repository.")
    ] = False,
    revision: Annotated[str | None, Option(help="The branch to push to, which is made if need be.")] = None,
    merge: Merge = False,
    license: License = None,
    related: Annotated[list[str] | None, Option(help="Link this on the card: you/model or datasets/you/name.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and upload nothing.")] = False,
    system: SystemFile = None,
) -> None:
    """Publish a model, an adapter or a dataset on the Hub."""
    check_system(system)
    quiet_libraries()
    from hf_selfprove.config.recipe import HubSection
    from hf_selfprove.publishing.push import push

    hub = HubSection(
        repo_id=repo_id, private=private, revision=revision, merge=merge, license=license, related=related or []
    )
    pushed = push(source, hub, dry_run, system=system)
    for name, size in pushed.sizes.items():
        print(f"{size:>15,}  {name}")
    typer.echo(f"{'Would push' if dry_run else 'Pushed'} {len(pushed.sizes)} files to {pushed.url}", err=True)
