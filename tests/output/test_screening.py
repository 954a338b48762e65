import numpy as np
import pandas as pd
import pytest
from helpers import load_cached_grid

import higflow
from higflow.output.screening import batch, run
from higflow.output.screening.report import Report
from higflow.powerflow.options import SolverOptions

OUTAGES = ["all", "generators", "line 0 + line 3", "line 9 + gen 1"]


@pytest.fixture(scope="module")
def scenarios():
    grid, hours = load_cached_grid("case30"), pd.date_range("2027-01-01", periods=21, freq="h")
    sample = higflow.Sampling(system=(0.5, 2.6), impedance=(0.9, 1.1)).draw(grid, 21)
    return higflow.Scenarios.of(
        grid, sample.pd_mw, sample.qd_mvar, x_scale=sample.x_scale, ids=hours
    )


def assert_reports_equal(actual, expected):
    for table in ("violations", "outages", "unsolved"):
        pd.testing.assert_frame_equal(
            getattr(actual, table), getattr(expected, table), check_exact=True
        )


def use_smallest_batches(monkeypatch):
    monkeypatch.setattr(run, "VALUES_PER_BATCH", 1)  # 16 outages per batch
    monkeypatch.setattr(run, "MIN_SCENARIOS_PER_BATCH", 8)
    monkeypatch.setattr(run, "count_looped_chunk_values", lambda _: 1)


def screen_by_brute_force(scenarios, vm_band, max_loading_percent, **options):
    """Call `solve` once per outage. Return each violated element's values and violation mask."""
    grid, violations, unsolved = scenarios.grid, {}, set()
    for outage in dict.fromkeys(["", *scenarios[0].under(OUTAGES).outage_ids]):
        flow = higflow.solve(grid, scenarios, each_outage=outage or [None], **options)
        unsolved |= {(outage, hour) for hour in scenarios.index[~flow.converged]}
        vm_pu = pd.DataFrame(flow.vm_pu, scenarios.index, [f"bus {bus}" for bus in grid.bus_ids])
        loading = pd.DataFrame(flow.loading_percent, scenarios.index, grid.branch_ids)
        excess_mw = pd.DataFrame({"slack": flow.slack_excess_mw}, scenarios.index)
        if not outage:
            scenarios = scenarios[flow.converged]
            vm_pu, loading = vm_pu[flow.converged], loading[flow.converged]
            excess_mw = excess_mw[flow.converged]
        for kind, values, is_violated in (
            ("overload", loading, loading > max_loading_percent),
            ("low_voltage", vm_pu, vm_pu < vm_band[0] - 1e-7),
            ("high_voltage", vm_pu, vm_pu > vm_band[1] + 1e-7),
            ("slack_above_max", excess_mw, excess_mw > 1e-3),
            ("slack_below_min", excess_mw, excess_mw < -1e-3),
        ):
            for element in values.columns[is_violated.any()]:
                violations[outage, element, kind] = values[element][is_violated[element]]
    return violations, unsolved


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"enforce_q_limits": True, "distributed_slack": True},
        {"enforce_q_limits": True, "max_pq_to_pv_switches": 0},
    ],
)
def test_screening_equals_brute_force(scenarios, options, monkeypatch):
    use_smallest_batches(monkeypatch)
    limits = {"vm_band": (0.96, 0.9999), "max_loading_percent": 90}
    report = higflow.screen(scenarios.grid, scenarios, each_outage=OUTAGES, **limits, **options)
    expected, unsolved = screen_by_brute_force(scenarios, **limits, **options)
    assert unsolved and set(report.unsolved.itertuples(index=False, name=None)) == unsolved
    assert len(report.violations) == len(expected) and report.violations.kind.nunique() >= 4
    for row in report.violations.itertuples():
        values = expected[row.outage, row.element, row.kind]
        intact = expected.get(("", row.element, row.kind), values[:0])
        sign = -1 if row.kind in ("low_voltage", "slack_below_min") else 1
        worst_hour = (sign * values).idxmax()
        # The screening starts from the pre-outage solution, so it agrees only to the tolerance.
        assert row.worst == pytest.approx(values[worst_hour], rel=1e-6)
        assert values[row.worst_scenario] == pytest.approx(values[worst_hour], rel=1e-6)
        assert row.scenarios == len(values)
        assert row.caused == len(values.index.difference(intact.index))
        min_change = 1 if row.kind == "overload" else 0.8 if row.element == "slack" else 0.001
        assert row.worsened == (sign * (values - intact) > min_change).sum()
        if row.worst_scenario in intact:
            assert row.before_outage == intact[row.worst_scenario]

    by_outage = report.outages.set_index("outage")
    assert (by_outage.verdict[[outage for outage, _ in unsolved]] == "no_solution").all()
    assert by_outage.not_converged.sum() == len(unsolved)
    lost_load_mw = pd.Series(scenarios.pd_mw[:, 25], scenarios.index)
    lost_load_mw = lost_load_mw.drop([hour for outage, hour in unsolved if not outage])
    assert by_outage.lost_load_mw["line 33"] == pytest.approx(lost_load_mw.max())
    assert by_outage.lost_load_scenario["line 33"] == lost_load_mw.idxmax()
    overloads = report.violations.query("kind == 'overload'").groupby("outage").worst.max()
    np.testing.assert_array_equal(by_outage.highest_loading_percent[overloads.index], overloads)


@pytest.mark.parametrize("has_small_batches", [False, True])
def test_first_of_equal_scenarios_is_the_worst(case30, has_small_batches, monkeypatch):
    if has_small_batches:
        use_smallest_batches(monkeypatch)
    factors = np.ones((40, 1))
    factors[[3, 5, 38]] = 1.1
    limits = {"monitor": "line 9", "max_loading_percent": 50}
    report = higflow.screen(case30, case30.pd_mw * factors, each_outage="line 1", **limits)
    overloads = report.violations.query("kind == 'overload'")
    assert overloads.worst_scenario.tolist() == [3, 3]
    assert overloads.scenarios.tolist() == [40, 40]


def test_grid_without_limits_has_verdict_unchecked(case30):
    grid = case30.replace(
        buses=case30.buses.drop(columns=["vm_min_pu", "vm_max_pu"]),
        branches=case30.branches.assign(rating_mva=500, rating_to_mva=500),
    )
    report = higflow.screen(grid, each_outage="line 1")
    assert report.violations.empty and set(report.outages.verdict) == {"unchecked"}
    assert "30 of 30 buses lack a voltage limit" in str(report)
    checked = higflow.screen(grid, each_outage="line 1", vm_band=(0.9, 1.1))
    assert set(checked.outages.verdict) == {"clean"} and checked.unchecked.empty


@pytest.mark.slow
@pytest.mark.parametrize("outage", [None, ["line 9", None, "line 33 + line 2"] * 7])
def test_result_is_independent_of_shard_count(scenarios, outage, tmp_path, monkeypatch):
    grid = scenarios.grid
    scenarios = higflow.Scenarios.of(grid, **scenarios.export_inputs() | {"outage": outage})
    expected = higflow.screen(grid, scenarios)
    use_smallest_batches(monkeypatch)
    screening = run.Screening(grid, scenarios, SolverOptions.from_keywords(grid))
    for shard_count in (3, 20):  # Without scenario outages, 20 exceeds the batch count.
        paths = [tmp_path / f"{shard_count}.{index}" for index in range(shard_count)]
        for index, path in enumerate(paths):
            screening.run_to_file(path, (index, shard_count), tmp_path / "checkpoint")
        assert_reports_equal(Report(screening, screening.merge_shards(paths[::-1])), expected)
    with pytest.raises(higflow.InputError, match="not all the shards"):
        screening.merge_shards([tmp_path / "3.0", tmp_path / "3.2"])


def test_interrupted_screening_resumes_after_finished_batches(scenarios, tmp_path, monkeypatch):
    grid, reduce_rows, reduced_outages = scenarios.grid, batch.reduce_rows, []
    expected = higflow.screen(grid, scenarios)
    monkeypatch.setattr(run, "VALUES_PER_BATCH", 1)  # 16 outages per batch

    def interrupt_at_outage_16(rows, before, checks, labels):
        reduced_outages.append(labels.outage[0])
        if reduced_outages.count(16) == 1 and labels.outage[0] == 16:
            raise KeyboardInterrupt
        return reduce_rows(rows, before, checks, labels)

    monkeypatch.setattr(batch, "reduce_rows", interrupt_at_outage_16)
    options = {"checkpoint": tmp_path / "checkpoint", "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        higflow.screen(grid, scenarios, **options)
    assert_reports_equal(higflow.screen(grid, scenarios, **options), expected)
    assert [reduced_outages.count(outage) for outage in (1, 16)] == [1, 2]
    higflow.screen(grid, scenarios, vm_band=(0.9, 1.1), **options)
    assert reduced_outages.count(1) == 2


def test_shard_rejects_unrelated_file(case30, tmp_path):
    (path := tmp_path / "notes.txt").write_text("notes")
    screening = run.Screening(
        case30, higflow.Scenarios.of(case30), SolverOptions.from_keywords(case30)
    )
    with pytest.raises(higflow.InputError, match="never replaced"):
        screening.run_to_file(path, (0, 1), tmp_path / "checkpoint")
    assert path.read_text() == "notes"


def test_report_files_escape_element_ids(tmp_path):
    branches = {
        "id": ["=$x^", "b"],
        "from_bus": 0,
        "to_bus": 1,
        "r_pu": 0.01,
        "x_pu": 0.1,
        "rating_mva": 30,
    }
    grid = higflow.Grid.from_tables(
        {"id": [0, 1]},
        branches,
        {"bus": [0], "vm_pu": 1, "slack": True},
        {"bus": [1], "p_mw": 40},
        name="$a^$",
    )
    higflow.screen(grid).write(tmp_path)
    assert set(pd.read_csv(tmp_path / "violations.csv").outage) == {"'=$x^", "b"}
    assert pd.read_csv(tmp_path / "already_violated.csv").empty
    assert (tmp_path / "screen.png").read_bytes().startswith(b"\x89PNG")
