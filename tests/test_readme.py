"""The results quoted in the README match the published tables."""

import pandas as pd
import pytest
from helpers import ROOT
from pages import run_python_blocks

README_LINES = (ROOT / "README.md").read_text().splitlines()


def read_table(name, *labels):
    return pd.read_csv(ROOT / f"docs/results/tables/{name}.csv", index_col=labels).sort_index()


def format_value(value):
    if value < 0.01:
        return f"{value:.1e}".replace("e-0", "e-")
    return f"{float(f'{value:.2g}'):g}"


def format_range(values):
    return f"| {format_value(values.min())}× | {format_value(values.max())}× |"


def find_readme_line(*substrings):
    (line,) = [line for line in README_LINES if all(text in line for text in substrings)]
    return line


@pytest.fixture
def speedups():
    rows = read_table("benchmarks", "task").reset_index()
    return rows[rows.metric.str.startswith("ratio")]


def test_readme_matches_the_paper_reproduction_tables():
    residual = read_table("table5", "method", "split", "metric").loc["HIG", "test", "residual"]
    line = find_readme_line("test residual")
    assert f"| {residual.published} | {format_value(residual.value)} |" in line
    variations = read_table("variations", "variation", "method", "metric")
    assert variations.note["Table 4's formula", "DP-HIG", "residual"] == "diverged"

    r2 = read_table("table8", "case", "method", "split").loc["case118", "PINN-HIG", "test"]
    constant = read_table("accuracy", "case", "method", "metric").value[
        "case118", "Training mean", "R2"
    ]
    expected = f"| {r2.published:.1f}% | {r2.value:.1f}% | {constant:.1f}% |"
    assert expected in find_readme_line("R² on case118")


def test_linear_regression_is_more_accurate_than_the_paper_networks():
    errors = read_table("accuracy", "case", "metric", "method").value["case118", "theta_mae_rad"]
    networks = errors.filter(regex="^(SL|DP-|PINN-)")
    assert len(networks) == 7 and networks.min() > 10 * errors["Linear regression"]


def test_readme_matches_the_fair_comparison_table():
    rows = read_table("fair", "metric", "case", "method").loc["rmse"]
    errors = rows[rows.network != "Message-passing"].value.unstack()
    trivial = ["Training mean", "No control", "Linear regression"]
    others = errors.drop(columns=[*errors.filter(like="Kronecker"), *trivial])
    ratios = others.min(axis=1) / errors["Kronecker-HIG"]
    assert len(ratios) == 5
    assert format_range(ratios) in find_readme_line("Kronecker HIG", "best other optimizer")
    ratios = (errors["Linear regression"] / errors["Kronecker-HIG"]).filter(like="case")
    assert format_range(ratios) in find_readme_line("Kronecker HIG", "Linear regression")
    assert format_range(errors["Adam"] / errors["HIG"]) in find_readme_line("Tuned Adam")


def test_readme_matches_the_surrogate_table():
    errors = read_table("surrogates", "metric", "study", "method").value["p_mae_mw"].unstack()
    errors = errors.filter(like="changing", axis=0)
    best_baseline = errors.drop(columns="Surrogate").min(axis=1)
    assert best_baseline.equals(errors["Eight steps with Anderson"])
    for count in ("Four", "Eight"):
        ratios = errors[f"{count} steps with Anderson"] / errors["Surrogate"]
        assert format_range(ratios) in find_readme_line(f"{count} untrained Anderson steps")


@pytest.mark.parametrize(
    ("label", "peer", "task"),
    [
        ("Speed of a gradient", "lightsim2grid", "gradient"),
        ("Solver speed on a year", "power-grid-model", "Profiles"),
        ("Speed of the exact HIG step", "explicit SVD", "HIG step"),
    ],
)
def test_readme_matches_the_other_benchmarks(speedups, label, peer, task):
    ratios = speedups.value[(speedups.peer == peer) & speedups.task.str.contains(task)]
    assert format_range(ratios) in find_readme_line(label, peer)


def test_readme_matches_the_solver_benchmarks(speedups):
    solves = speedups[(speedups.peer == "lightsim2grid") & ~speedups.task.str.contains("gradient")]
    is_single_row, is_eight_rows = (
        solves.task.str.startswith(f"Voltages, {rows} ×") for rows in (1, 8)
    )
    is_special_case = is_eight_rows | solves.task.str.endswith("loads 0.5 to 2.0")
    for label, mask in (
        ("on batches", ~(is_single_row | is_special_case)),
        ("on eight scenarios", is_special_case),
        ("on a single scenario", is_single_row),
    ):
        assert format_range(solves.value[mask]) in find_readme_line("Solver speed", label)


@pytest.mark.slow
@pytest.mark.usefixtures("in_empty_directory")
def test_readme_examples_run():
    namespace = run_python_blocks("../README.md")
    assert abs(namespace["residual"]).max() < 1e-7 and namespace["sensitivity"].min() < 0
    assert len(pd.read_csv("n-1/outages.csv")) == len(namespace["report"].outages) > 41
