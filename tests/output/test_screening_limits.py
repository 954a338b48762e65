"""Emergency limits and the monitored set of a screening."""

import numpy as np
import pandas as pd
import pytest

import higflow


def build_parallel_grid(max_loading_percent, emergency_rating_mva):
    """Without B, A carries the whole load, of which it otherwise has a half."""
    return higflow.Grid.from_tables(
        {"id": ["north", "south"], "name": ["", "Harbour"], "vm_min_pu": 0.9, "vm_max_pu": 1.1},
        {
            "id": ["A", "B"],
            "name": ["Coast", ""],
            "from_bus": "north",
            "to_bus": "south",
            "r_pu": 0,
            "x_pu": 0.001,
            "rating_mva": 100,
            "max_loading_percent": max_loading_percent,
            "emergency_rating_mva": emergency_rating_mva,
        },
        {"bus": ["north"], "vm_pu": 1, "slack": True},
        {"bus": ["south"], "p_mw": 120},
    )


@pytest.mark.parametrize(
    ("normal", "emergency", "options", "limit", "verdict", "caused", "worsened"),
    [
        (100, 130, {}, None, "clean", 0, 0),
        (50, 130, {}, None, "clean", 0, 0),
        (100, np.nan, {}, 100, "violations", 1, 0),
        (100, 130, {"ratings": "normal"}, 100, "violations", 1, 0),
        (100, 130, {"max_loading_percent": 90}, 90, "violations", 1, 0),
        (50, 110, {}, 110, "violations", 1, 0),  # the emergency limit holds before the outage
        (50, 55, {}, 55, "violations", 0, 1),
        (100, 55, {}, 55, "violations", 1, 0),  # the intact grid has no violation to worsen
    ],
)
def test_limit_depends_on_outage(normal, emergency, options, limit, verdict, caused, worsened):
    grid = build_parallel_grid(normal, emergency)
    report = higflow.screen(grid, each_outage="B", monitor="A", **options)
    outage = report.outages.set_index("outage").loc["B"]
    assert outage.verdict == verdict
    assert (outage.violations_caused, outage.violations_worsened) == (caused, worsened)
    expected = {"": (normal, 60)} if normal < 60 else {}
    expected |= {"B": (limit, 120)} if limit else {}
    assert set(report.violations.outage) == expected.keys()
    for row in report.violations.itertuples():
        limit, loading = expected[row.outage]
        assert row.limit == limit
        assert row.excess_percent == pytest.approx(100 * (loading / limit - 1), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_random_emergency_limits_and_monitor_match_solve(case30, seed):
    random = np.random.default_rng(seed)

    def draw_limits(low, high, count):
        return np.where(random.random(count) < 0.3, np.nan, random.uniform(low, high, count))

    branches = case30.branches.assign(
        emergency_rating_mva=case30.branches.rating_mva * draw_limits(0.5, 1.3, 41)
    )
    buses = case30.buses.assign(
        emergency_vm_min_pu=draw_limits(0.9, 0.97, 30),
        emergency_vm_max_pu=draw_limits(0.975, 1.01, 30),
    )
    grid = case30.replace(branches=branches, buses=buses)
    pd_mw = grid.pd_mw * random.uniform(0.6, 1.4, (4, 30))
    bus_labels = [f"bus {bus}" for bus in grid.bus_ids]
    monitor = random.choice([*grid.branch_ids, *bus_labels], 50, replace=False)
    report = higflow.screen(grid, pd_mw, monitor=monitor)

    flow, expected = higflow.solve(grid, pd_mw, each_outage=[None, "all"]), {}
    emergency_percent = 100 * branches.emergency_rating_mva / branches.rating_mva
    for kind, sign, labels, values, normal, emergency in (
        ("overload", 1, grid.branch_ids, flow.loading_percent, 100, emergency_percent),
        ("low_voltage", -1, bus_labels, flow.vm_pu, buses.vm_min_pu, buses.emergency_vm_min_pu),
        ("high_voltage", 1, bus_labels, flow.vm_pu, buses.vm_max_pu, buses.emergency_vm_max_pu),
    ):
        values = values.reshape(4, 42, -1)
        limits = np.tile(emergency.fillna(normal), (42, 1))
        limits[0] = normal
        is_violated = sign * (values - limits) > 0
        was_violated = is_violated[:, :1] & (sign * (values[:, :1] - limits) > 0)
        for outage, element in np.argwhere(is_violated.any(axis=0) & np.isin(labels, monitor)):
            expected[flow.outage_ids[outage], labels[element], kind] = (
                limits[outage, element],
                is_violated[:, outage, element].sum(),
                (is_violated & ~was_violated)[:, outage, element].sum(),
            )
    actual = {
        (row.outage, row.element, row.kind): (row.limit, row.scenarios, row.caused)
        for row in report.violations.query("element != 'slack'").itertuples()
    }
    assert len({kind for *_, kind in actual}) == 3 and actual == expected
    assert set(report.outages.most_loaded) | set(report.outages.lowest_bus) <= set(monitor)


def test_monitor_accepts_names_and_groups_and_counts_the_rest():
    grid = build_parallel_grid(50, np.nan)
    report = higflow.screen(grid, monitor=["coast", "Harbour"])
    assert report.screening.settings["monitor"] == ["A", "bus south"]
    assert "1 of 2 branches are not monitored\nUnchecked: 1 of 2 buses are not" in str(report)
    everything = higflow.screen(grid, monitor=["branches", "north", "bus south"])
    pd.testing.assert_frame_equal(everything.violations, higflow.screen(grid).violations)
    assert set(higflow.screen(grid, monitor="buses").outages.verdict) == {"clean"}
    with pytest.raises(higflow.InputError, match=r"(?s)'C' is not.*'bus east' is not"):
        higflow.screen(grid, monitor=["C", "A", "bus east"])


def test_checkpoint_of_other_limits_is_not_resumed(tmp_path):
    grid, checkpoint = build_parallel_grid(100, 130), tmp_path / "checkpoint"
    identities = {
        higflow.screen(grid, checkpoint=checkpoint, **options).screening._archive.identity
        for options in ({}, {"ratings": "normal"}, {"monitor": "A"}, {"monitor": "B"})
    }
    assert len(identities) == 4


def test_schedule_has_normal_limits_and_applies_with_and_without_an_outage():
    grid = build_parallel_grid(100, 130)
    schedule = pd.DataFrame({"B": [True, False]})
    report = higflow.screen(grid, in_service=schedule, each_outage="B")
    assert report.violations[["outage", "element", "limit", "worst_scenario"]].values.tolist() == [
        ["", "A", 100, 1]
    ]
    planned = higflow.screen(
        grid, in_service=schedule, outage="B", each_outage=None, ratings="normal"
    )
    (row,) = planned.violations.itertuples()
    assert (row.outage, row.scenarios, row.caused) == ("B", 2, 1)
