"""One self-contained HTML page about some runs."""

import base64
from pathlib import Path

import jinja2

from hf_selfprove.config.audit import AuditFile
from hf_selfprove.config.saved import SweepFile
from hf_selfprove.config.study import StudyFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.publishing import plots
from hf_selfprove.publishing.runs import Run, locate_runs, read_runs
from hf_selfprove.publishing.state import DECODINGS, Setting, summarise
from hf_selfprove.writing import whole_file


def write_report(names: list[str], output: Path) -> None:
    """Write the page. If `output` has an image's suffix, write only the validation curves."""
    kind = output.suffix.lower().removeprefix(".")
    if kind not in ("html", "svg", "png"):
        raise SelfProveError(f"Cannot tell the format of {output}. End its name with .html, .svg or .png.")
    folders = locate_runs(names)
    runs = read_runs(folders)
    if kind == "html":
        sweeps = {label: summarise(path, grid) for label, path in folders.items() if (grid := SweepFile.read(path))}
        audits = [audit for path in folders.values() if (audit := AuditFile.read(path))]
        studies = {label: study for label, path in folders.items() if (study := StudyFile.read(path))}
        content: bytes | None = _page(runs, sweeps, audits, studies).encode(errors="backslashreplace")
    else:
        content = plots.curves(runs, plots.VALIDATION, "Validation verifiability", kind)
    if not content:
        raise SelfProveError(
            "No run here had its verifiability validated in training, so there is no curve. Write an .html report."
        )
    with whole_file(output) as draft:
        draft.write_bytes(content)


def _page(
    runs: list[Run], sweeps: dict[str, list[Setting]], audits: list[AuditFile], studies: dict[str, StudyFile]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    # As an image, an SVG can run no script and load nothing.
    environment.filters["image"] = lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    headlines = [run.headline for run in runs if run.headline]
    strata = dict.fromkeys(name for result in headlines for name, groups in result.breakdown.items() if groups)
    return environment.get_template("report.html.jinja").render(
        runs=runs,
        sweeps=[(name, settings, plots.sweep(settings)) for name, settings in sweeps.items()],
        audits=[(audit, plots.failure_map(audit.map)) for audit in audits],
        studies=[
            (name, study, {title: plots.table(table) for title, table in study.tables.items()})
            for name, study in studies.items()
        ],
        decodings=DECODINGS,
        validation=plots.curves(runs, plots.VALIDATION, "Validation verifiability"),
        training=plots.curves(runs, plots.TRAINING, "In training"),
        breakdowns={name: plots.breakdown(runs, name) for name in strata},
        reasons=dict.fromkeys(reason for result in headlines for reason in result.reasons),
    )
