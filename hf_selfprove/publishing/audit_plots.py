"""The map of where an audited model fails."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from hf_selfprove.config.audit import FailureMap
from hf_selfprove.publishing.plots import SETTINGS, rendered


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
