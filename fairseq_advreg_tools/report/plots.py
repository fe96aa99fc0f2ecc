"""Figures with one panel per corpus or test set. A system has the same style in every figure."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fairseq_advreg_tools.report.schema import Comparison, SystemScores
from fairseq_advreg_tools.report.tables import (
    NOISE_LABELS,
    NOISY_BLEU_KEYS,
    has_noisy_scores,
    select_time_unit,
)
from fairseq_advreg_tools.text.normalization import escape_unprintable

Style = dict[str, Any]
StyledSystems = list[tuple[SystemScores, Style]]

# File name to the y-axis label, and the keys of the x and y values in a curve's points.
_CURVE_PLOTS = {
    "valid-bleu": ("Validation BLEU", "updates", "bleu"),
    "valid-chrf3": ("Validation chrF3", "updates", "chrf3"),
    "valid-loss": ("Validation NLL (bits a token)", "updates", "nll_loss"),
    "wasserstein": ("Wasserstein estimate", "updates", "wasserstein"),
    "valid-bleu-by-time": ("Validation BLEU", "seconds", "bleu"),
}
_COST_PLOT, _ROBUSTNESS_PLOT = "bleu-by-time", "robustness"
_RC_PARAMS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType. Publishers reject the default, Type 3.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
}


def write_plots(comparisons: list[Comparison], directory: Path) -> list[str]:
    """Write each figure that has data as NAME.png and NAME.pdf, and return the names."""
    names = []
    with matplotlib.rc_context(_RC_PARAMS):
        for name, figure in make_figures(comparisons):
            figure.savefig(directory / f"{name}.png", dpi=150, bbox_inches="tight")
            figure.savefig(directory / f"{name}.pdf", bbox_inches="tight", metadata={"CreationDate": None})
            names.append(name)
    return names


def make_figures(comparisons: list[Comparison]) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each plot for which `comparisons` have data."""
    names = dict.fromkeys(system.name for comparison in comparisons for system in comparison.rows)
    styles = {
        name: {"color": f"C{index % 10}", "marker": "osD^vPX"[index % 7], "linestyle": _get_line_style(index)}
        for index, name in enumerate(names)
    }
    for name, (label, x_key, y_key) in _CURVE_PLOTS.items():
        if panels := _make_curve_panels(comparisons, x_key, y_key):
            yield name, _make_figure(panels, styles, label, partial(_draw_curves, x_key=x_key, y_key=y_key))

    cost_panels = [
        (comparison.name, [system for system in comparison.rows if system.get_values("seconds")])
        for comparison in comparisons
    ]
    if cost_panels := [(title, systems) for title, systems in cost_panels if systems]:
        yield _COST_PLOT, _make_figure(cost_panels, styles, "BLEU", _draw_cost)
    if robustness_panels := [
        (comparison.name, comparison.rows) for comparison in comparisons if has_noisy_scores(comparison)
    ]:
        yield _ROBUSTNESS_PLOT, _make_figure(robustness_panels, styles, "BLEU", _draw_robustness)


def _make_curve_panels(
    comparisons: list[Comparison], x_key: str, y_key: str
) -> list[tuple[str, list[SystemScores]]]:
    """Return titled panels. Test sets that the same runs translated have equal curves and share one."""
    panels: dict[str, tuple[Comparison, list[SystemScores]]] = {}
    for comparison in comparisons:
        if systems := [system for system in comparison.rows if _extract_curves(system, x_key, y_key)]:
            curves = [(system.name, [run.curve for run in system.runs]) for system in systems]
            panels.setdefault(repr((comparison.corpus, curves)), (comparison, systems))
    corpus_counts = Counter(comparison.corpus for comparison, _ in panels.values())
    return [
        (comparison.corpus if corpus_counts[comparison.corpus] == 1 else comparison.name, systems)
        for comparison, systems in panels.values()
    ]


def _get_line_style(index: int) -> str:
    return ("-", "--", ":", "-.")[index // 10 % 4]


def _make_figure(
    panels: list[tuple[str, list[SystemScores]]],
    styles: dict[str, Style],
    label: str,
    draw: Callable[[Axes, StyledSystems], None],
) -> Figure:
    column_count = math.ceil(math.sqrt(len(panels)))
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure(figsize=(0.8 + 3.8 * column_count, 0.4 + 2.8 * row_count), layout="constrained")
    for panel_number, (title, systems) in enumerate(panels, 1):
        axes = figure.add_subplot(
            row_count, column_count, panel_number, title=escape_unprintable(title), ylabel=label
        )
        draw(axes, [(system, styles[system.name]) for system in systems])

    names = dict.fromkeys(system.name for _, systems in panels for system in systems)
    handles = [Line2D([], [], markersize=4, **styles[name]) for name in names]
    # matplotlib hides a label that starts with an underscore.
    labels = [f" {escape_unprintable(name)}" for name in names]
    figure.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _extract_curves(system: SystemScores, x_key: str, y_key: str) -> list[np.ndarray]:
    """Return an array of shape (2, point_count) for each seed that logged both keys."""
    curves = (
        [(point[x_key], point[y_key]) for point in run.curve if x_key in point and y_key in point]
        for run in system.runs
    )
    return [np.array(points, dtype=float).T for points in curves if points]


def _draw_curves(axes: Axes, systems: StyledSystems, x_key: str, y_key: str) -> None:
    if x_key == "seconds":
        scale = _label_time_axis(
            axes, max(xs.max() for system, _ in systems for xs, _ in _extract_curves(system, x_key, y_key))
        )
    else:
        scale = 1
        axes.set_xlabel("Updates")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    for system, style in systems:
        curves = _extract_curves(system, x_key, y_key)
        if len(curves) > 1:
            for xs, ys in curves:
                axes.plot(xs / scale, ys, color=style["color"], alpha=0.3, linewidth=0.7, marker=".", ms=1.5)
        xs, ys = _compute_mean_curve(curves)
        axes.plot(xs / scale, ys, linewidth=1.5, markersize=4, markevery=max(1, len(xs) // 8), **style)
    axes.set_xlim(left=0)


def _compute_mean_curve(curves: list[np.ndarray]) -> np.ndarray:
    """Average over the x range that all seeds cover, so that early stopping causes no discontinuity."""
    if len(curves) == 1:
        return curves[0]
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[(grid >= max(xs[0] for xs, _ in curves)) & (grid <= min(xs[-1] for xs, _ in curves))]
    return np.array([grid, np.mean([np.interp(grid, xs, ys) for xs, ys in curves], axis=0)])


def _draw_cost(axes: Axes, systems: StyledSystems) -> None:
    max_seconds = max(max(system.get_values("seconds")) for system, _ in systems)
    scale = _label_time_axis(axes, max_seconds)
    for system, style in systems:
        _draw_mean(axes, np.mean(system.get_values("seconds")) / scale, system, "bleu", style)
    axes.set_xlim(0, 1.1 * max(max_seconds, 1) / scale)
    axes.margins(y=0.1)


def _draw_robustness(axes: Axes, systems: StyledSystems) -> None:
    keys = ["bleu", *NOISY_BLEU_KEYS]
    for index, (system, style) in enumerate(systems):
        for position, key in enumerate(keys):
            _draw_mean(axes, position + 0.6 * ((index + 0.5) / len(systems) - 0.5), system, key, style)
    axes.set_xticks(range(len(keys)), NOISE_LABELS)
    axes.set(xlabel="Source", xlim=(-0.5, len(keys) - 0.5))
    axes.grid(axis="x", visible=False)


def _draw_mean(axes: Axes, x: Any, system: SystemScores, key: str, style: Style) -> None:
    axes.errorbar(
        x,
        np.mean(system.get_values(key)),
        system.compute_standard_deviation(key),
        capsize=2,
        markersize=5,
        **style,
    )


def _label_time_axis(axes: Axes, max_seconds: float) -> int:
    unit, unit_seconds = select_time_unit(max_seconds)
    axes.set_xlabel(f"Training time ({unit})")
    return unit_seconds
