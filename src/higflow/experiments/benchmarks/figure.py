"""The bar chart of benchmark speed ratios."""

import pandas as pd
from matplotlib.figure import Figure

from higflow.experiments.benchmarks.table import add_ratio_column, format_thread_count
from higflow.output.figure_style import COLOURS, WIDTH_IN, add_top_legend, escape_mathtext

DEFAULT_BASELINE = "lightsim2grid"


def draw_benchmark_figure(figure: Figure, timings: pd.DataFrame) -> None:
    timings = add_ratio_column(timings).query("peer != 'pandapower'").dropna(subset="ratio")
    baseline_suffix = ("\n(" + timings.peer + ")").where(timings.peer != DEFAULT_BASELINE, "")
    row_indices, labels = pd.factorize(timings.task + baseline_suffix)
    figure.set_size_inches(WIDTH_IN, 0.9 + 0.3 * len(labels))
    axes, thread_counts = figure.subplots(), sorted(set(timings.threads))
    for index, thread_count in enumerate(thread_counts):
        is_selected, height = (timings.threads == thread_count).to_numpy(), 0.8 / len(thread_counts)
        ratio = timings.ratio[is_selected]
        bars = axes.barh(
            row_indices[is_selected] - 0.4 + (index + 0.5) * height,
            ratio - 1,
            height,
            left=1,
            color=COLOURS[index % len(COLOURS)],
            label=format_thread_count(thread_count),
        )
        axes.bar_label(bars, [f"{value:.1f}×" for value in ratio], padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(labels)), map(escape_mathtext, labels), fontsize=8)
    axes.set_xlabel(f"higflow's rate ÷ that of {DEFAULT_BASELINE},\nor of the named baseline")
    axes.set(xscale="log", ylim=(len(labels) - 0.5, -0.5))
    axes.set_xlim(min(timings.ratio.min() / 2, 0.9), timings.ratio.max() * 2)
    axes.xaxis.set_minor_formatter("")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(visible=False, axis="y")
    add_top_legend(figure, axes)
