"""The plots of an audit: where a model fails, and how many faulty models a test set lets pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from hf_selfprove.config.audit import FailureMap
from hf_selfprove.evaluation.survival import expected_survivors, simulated_survivors
from hf_selfprove.publishing.plots import SETTINGS, rendered, series_style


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


def survivors(populations: Mapping[str, np.ndarray], sizes: Sequence[int], kind: str = "svg") -> bytes:
    """Faulty models that pass a uniform test set, against its size. A population is `wrong[model, input]`."""
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(9, 4.2), layout="constrained")
        panel = figure.subplots()
        for index, (name, wrong) in enumerate(populations.items()):
            style: Any = series_style(index)
            formula = expected_survivors(wrong.mean(axis=1), sizes)
            panel.plot(sizes, formula, color=style["color"], linestyle=style["linestyle"], label=f"{name}: formula")
            drawn = simulated_survivors(wrong, sizes)
            panel.plot(sizes, drawn, **style | {"linestyle": "none"}, label=f"{name}: drawn test sets")
        panel.set(xscale="log", xlabel="Size of the test set", ylabel="Faulty models that pass")
        panel.legend(frameon=False)
        return rendered(figure, kind)
