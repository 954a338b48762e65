"""The fair comparison's plan, search and report, which need no training."""

import math

import pandas as pd
import pytest
import yaml
from helpers import ROOT
from snakemake.utils import update_config

from higflow.experiments.config import parse_config
from higflow.experiments.fair import plan
from higflow.experiments.fair.search import list_boundary_names, run_final_seeds, run_search
from higflow.experiments.fair.table import build_fair_table
from higflow.experiments.optimizer_names import KRONECKER_HIG

SPACE = {"rate": [1, 2, 3, 4, 5], "weight_decay": [0, 1, 2], "batch": [8, 16, 32]}
START = {"rate": 3, "weight_decay": 1, "batch": 16}


def parse_overrides(overrides):
    values = {}
    for text in ((ROOT / "config/config.yaml").read_text(), overrides):
        update_config(values, yaml.safe_load(text))
    return parse_config(values)


def test_default_comparison_gives_equal_budgets_within_three_cpu_hours():
    config = parse_overrides("{}")
    jobs = pd.DataFrame(
        {"case": key.case} | plan.build_search_settings(config, key)
        for key in plan.list_searches(config)
    )
    assert (jobs[["budget", "rounds"]].astype(str).groupby(jobs.case).nunique() == 1).all(axis=None)
    assert (jobs.seeds.map(len) == 3).all() and (jobs.budget_unit == "seconds").all()
    assert jobs.apply(plan.compute_total_budget, axis=1).sum() < 3 * 3600


def test_optimizer_entry_of_release_0_2_adds_one_job():
    entry = "{function: optax.lion, fair: {case30: {epochs: 15, rates: [1.0e-3, 1.0e-4]}}}"
    config = parse_overrides(f"optimizers: {{Lion: {entry}}}")
    (key,) = set(plan.list_searches(config)) - set(plan.list_searches(parse_overrides("{}")))
    settings = plan.build_search_settings(config, key)
    assert key == ("case30", "MLP", "Lion")
    assert (settings["budget"], settings["budget_unit"]) == (15, "epochs")
    assert settings["space"] == {
        "rate": [1e-4, 1e-3],
        "weight_decay": config.fair.weight_decays,
        "batch": config.fair.batches,
    }


@pytest.mark.parametrize("optimum", [(1, 2, 8), (5, 0, 32), (3, 1, 16)])
def test_search_finds_minimum_without_repeating_a_trial(optimum):
    trials = []

    def run_trial(_fraction, hyperparameters):
        trials.append(tuple(hyperparameters.values()))
        return math.dist(trials[-1], optimum)

    assert tuple(run_search(SPACE, START, [(1, 99)], run_trial).values()) == optimum
    assert len(set(trials)) == len(trials) < 15


def test_longer_round_corrects_the_rate_within_its_trial_count():
    fractions = []

    def run_trial(fraction, hyperparameters):
        fractions.append(fraction)
        return abs(hyperparameters["rate"] - {0.1: 5, 0.5: 1}[fraction])

    assert run_search(SPACE, START, [(0.1, 20), (0.5, 3)], run_trial)["rate"] == 3
    assert fractions.count(0.5) == 3


def test_only_the_last_round_changes_the_weight_decay():
    trials = []

    def run_trial(fraction, hyperparameters):
        trials.append((fraction, hyperparameters["weight_decay"]))
        return -hyperparameters["weight_decay"]

    assert run_search(SPACE, START, [(0.1, 20), (0.5, 4)], run_trial)["weight_decay"] == 2
    assert {decay for fraction, decay in trials if fraction == 0.1} == {1}


def test_search_lowers_the_rate_until_a_run_does_not_diverge():
    selected = run_search(SPACE, START, [(1, 3)], lambda _, h: math.inf if h["rate"] > 1 else 1)
    assert selected == START | {"rate": 1}
    assert list_boundary_names(SPACE, selected | {"weight_decay": 0}) == ["rate"]


def build_table(kronecker_errors):
    methods = [
        ("Adam", "optax.adam", "", [5, 6]),
        ("SOAP", "user.soap", "", [2, 3]),
        ("Kronecker", KRONECKER_HIG, "", kronecker_errors),
        ("Full", KRONECKER_HIG, "-1", [1.8, 1.9]),
    ]
    rows = [
        {"part": "final", "method": method, "function": function, "exponent": exponent}
        | {"metric": metric, "value": error, "diverged": math.isnan(error)}
        for method, function, exponent, errors in methods
        for error in errors
        for metric in ("rmse", "worst_error")
    ]
    baseline = {"part": "baseline", "method": "Linear", "metric": "rmse", "value": 1.5}
    results = pd.DataFrame([*rows, *[baseline | {"diverged": False}] * 2])
    return build_fair_table(results.assign(case="case", network="MLP", boundary_names=""))


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([1, 1.2], "is ahead of the best other optimizer, SOAP .*Half inversion matters.*, 1.1.$"),
        ([1.5, 2.5], "is level with the best .*no resolvable.*Linear beats every optimizer"),
        ([3.5, 4], r"is behind the best other optimizer, SOAP \(RMSE 3.8 against 2.5\).*is worse"),
        ([1, math.nan], r"is behind the best other optimizer, SOAP \(RMSE not finite"),
    ],
)
def test_findings_compare_kronecker_hig_by_ranges_over_seeds(errors, expected):
    assert pd.Series(build_table(errors).findings).str.contains(expected).tolist() == [True]


def test_table_has_one_figure_in_each_cell():
    cells = build_table([1, 3]).merge_published(None).format_cells().set_index("method")
    assert cells.loc["Kronecker", "RMSE":].to_dict() == {
        "RMSE": "2",
        "RMSE spread": "1.4",
        "worst row": "3",
    }
    assert cells.loc["Linear", "RMSE":].tolist() == ["1.5", "", ""]


@pytest.mark.parametrize(
    ("max_stable_rate", "expected_rate", "expected_run_count"),
    [(1.0, 0.1, 3), (0.01, 0.01, 5), (0.0, 0.001, 7)],
)
def test_diverged_seed_lowers_the_rate_of_all_seeds(
    max_stable_rate, expected_rate, expected_run_count
):
    runs = []

    def run_seed(hyperparameters, seed):
        is_diverged = seed == 1 and hyperparameters["rate"] > max_stable_rate
        runs.append(hyperparameters | {"seed": seed, "diverged": is_diverged})
        return runs[-1]

    space = {"rate": [0.001, 0.01, 0.1, 1.0]}
    selected, records = run_final_seeds(space, {"rate": 0.1, "batch": 8}, [0, 1, 2], run_seed)
    assert selected == {"rate": expected_rate, "batch": 8}
    assert [(run["rate"], run["seed"]) for run in records] == [(expected_rate, i) for i in range(3)]
    assert len(runs) == expected_run_count
