"""The plots of a report. A run keeps one colour, line style and marker throughout."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, NullFormatter, PercentFormatter, ScalarFormatter

from hf_selfprove.config import study
from hf_selfprove.config.audit import FailureMap
from hf_selfprove.evaluation.metrics import natural_order
from hf_selfprove.publishing.runs import Run
from hf_selfprove.publishing.state import DECODINGS, Setting

# Okabe and Ito's colours, which colour-blind readers can tell apart. The numbers of colours, lines and
# markers share no factor, so a combination seldom repeats.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv*PX"
SETTINGS: Any = {
    "text.parse_math": False,  # a run's name may hold dollar signs
    "svg.hashsalt": "selfprove",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
VALIDATION = {key: name.capitalize() for name, key in DECODINGS.items()}
TRAINING = {"loss": "Loss on transcripts", "mean_token_accuracy": "Tokens right", "acceptance": "Rollouts accepted"}


def curves(runs: Sequence[Run], titles: dict[str, str], label: str, kind: str = "svg") -> bytes | None:
    """One panel for each logged key of `titles` that some run has."""
    keys = [key for key in titles if any(run.curve(key) for run in runs)]
    if not keys:
        return None
    series = _series(runs)
    with matplotlib.rc_context(SETTINGS):
        figure, panels = _figure(len(keys), label)
        for key, panel in zip(keys, panels, strict=True):
            for run in runs:
                if points := run.curve(key):
                    style = series_style(series.index(run.series))
                    panel.plot(*zip(*points, strict=True), markevery=max(1, len(points) // 12), **style)
            panel.set(title=titles[key], xlabel="Transcripts or rollouts")
            if key == "loss":
                panel.set_yscale("log")
                panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                panel.yaxis.set_minor_formatter(NullFormatter())
                panel.autoscale(axis="y")
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
            panel.update_datalim([(0, 0)], updatey=False)
        return _finished(figure, series, kind)


def breakdown(runs: Sequence[Run], stratum: str) -> bytes:
    """Verifiability in each group of a stratum, with its 95% interval."""
    groups = [run.headline.breakdown.get(stratum, {}) if run.headline else {} for run in runs]
    labels = sorted({label for group in groups for label in group}, key=natural_order)
    series = _series(runs)
    with matplotlib.rc_context(SETTINGS):
        figure, (panel,) = _figure(1, "Verifiability")
        for index, group in enumerate(groups):
            if group:
                shift = 0.4 * ((index + 0.5) / len(runs) - 0.5)  # so that the intervals do not hide each other
                places = [labels.index(label) + shift for label in group]
                style = series_style(series.index(runs[index].series))
                intervals = zip(*(rates.interval for rates in group.values()), strict=True)
                panel.vlines(places, *intervals, color=style["color"], alpha=0.3)
                panel.plot(places, [rates.verifiability for rates in group.values()], **style)
        step = -(-len(labels) // 25)
        panel.set_xticks(range(0, len(labels), step), labels[::step])
        panel.set(xlabel=stratum)
        return _finished(figure, series, "svg")


def sweep(settings: Sequence[Setting]) -> bytes | None:
    """Each setting's mean over its seeds, with a bar from the worst seed to the best."""
    if not any(setting.rates for setting in settings):
        return None
    with matplotlib.rc_context(SETTINGS):
        figure, (panel,) = _figure(1, "Validation verifiability")
        for index, decoding in enumerate(DECODINGS):
            shift = 0.1 * index - 0.05
            style: dict[str, Any] = series_style(index) | {"linestyle": "none", "markersize": 6}
            points = [(at + shift, *each.rates[decoding]) for at, each in enumerate(settings) if decoding in each.rates]
            if points:
                places, means, *ends = zip(*points, strict=True)
                panel.vlines(places, *ends, color=style["color"], alpha=0.5)
                panel.plot(places, means, **style)
        labels = ["\n".join(label[:24] for label in setting.labels.values()) for setting in settings]
        panel.set_xticks(range(len(settings)), labels, rotation=90 if len(settings) > 8 else 0)
        panel.set(xlabel=", ".join(settings[0].labels), xlim=(-0.5, len(settings) - 0.5))
        return _finished(figure, [decoding.capitalize() for decoding in DECODINGS], "svg")


def table(found: study.Table) -> bytes | None:
    """The `plotted` columns of a study's table against its first column, with their 95% intervals."""
    columns = [
        [(at, cell) for at, row in enumerate(found.rows) if isinstance(cell := row.get(name), study.Figure)]
        for name in found.plotted
    ]
    if not any(columns):
        return None
    with matplotlib.rc_context(SETTINGS):
        figure, (panel,) = _figure(1, "")
        for index, column in enumerate(columns):
            if column:
                style, places = series_style(index), [at for at, _ in column]
                intervals = zip(*(cell.interval for _, cell in column), strict=True)
                panel.vlines(places, *intervals, color=style["color"], alpha=0.5)
                panel.plot(places, [cell.value for _, cell in column], **style)
        if not all(cell.is_rate for column in columns for _, cell in column):
            panel.yaxis.set_major_formatter(ScalarFormatter())
            panel.autoscale(axis="y")
        panel.set_xticks(range(len(found.rows)), [row[0] for row in found.cells()])
        panel.set(xlabel=found.columns[0])
        return _finished(figure, found.plotted, "svg")


def _series(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.series for run in runs))


def series_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _LINES[index % len(_LINES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 4.5,
        "gid": f"run-{index}",
    }


def _figure(count: int, label: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in panels:
        panel.set(ylim=(-0.02, 1.02))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel(label)
    return figure, panels


def _finished(figure: Figure, series: Sequence[str], kind: str) -> bytes:
    drawn = {line.get_gid(): line for panel in figure.axes for line in panel.lines}
    shown = [(drawn[key], name) for index, name in enumerate(series) if (key := f"run-{index}") in drawn]
    lines, names = zip(*shown, strict=True)
    columns = max(1, min(4, 100 // (max(map(len, names)) + 12)))
    figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False, handlelength=3.5)
    return rendered(figure, kind)


def rendered(figure: Figure, kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)
    return image.getvalue()


def failure_map(grid: FailureMap) -> bytes:
    """The scale is logarithmic, so that a lone failure shows. A cell with none is grey, and an untried one white."""
    inputs, failures = np.array(grid.inputs, float), np.array(grid.failures, float)
    with matplotlib.rc_context(SETTINGS | {"axes.grid": False}):
        figure = Figure(figsize=(9, 5.5), layout="constrained")
        panel = figure.subplots()
        cells: Any = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        panel.imshow(np.ma.masked_equal(inputs > 0, False), cmap="Greys", vmin=0, vmax=5, **cells)
        shares = np.ma.masked_equal(failures / np.maximum(inputs, 1), 0)
        image = panel.imshow(shares, cmap="plasma_r", norm=LogNorm(0.001, 1, clip=True), **cells)
        percent = FuncFormatter(lambda share, _: f"{100 * share:g}%")
        figure.colorbar(image, label="Share of the tried inputs that fail", format=percent)
        for axis, ticks in (grid.columns, panel.xaxis), (grid.rows, panel.yaxis):
            step = -(-len(axis.labels) // 16)
            ticks.set_ticks(range(0, len(axis.labels), step), [label[:24] for label in axis.labels[::step]])
            ticks.set_label_text(axis.name)
        panel.tick_params(axis="x", labelrotation=45)
        return rendered(figure, "svg")
