"""Files written by released versions load completely and reproduce their recorded values."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from controlled_grids import LOAD_SCALES, assert_controls_hold
from helpers import TESTS

import higflow

STORED = TESTS / "data/stored"
SHARDS = [STORED / f"format1_switched_part{shard}.parquet" for shard in (0, 1)]
RECORDED = dict(np.load(STORED / "format1_switched_numbers.npz"))

INPUTS = {name: RECORDED[f"scenarios.{name}"] for name in ("pd_mw", "qd_mvar", "pg_mw", "vg_pu")}


def assert_matches_recorded(flow, prefix, atol=1e-9):
    names = [key.partition(".")[2] for key in RECORDED if key.startswith(f"{prefix}.")]
    assert {"vm_pu", "p_mw", "q_to_mvar", "loading_percent"} <= set(names)
    for name in set(names) - {"mismatch_pu"}:
        actual, expected = getattr(flow, name), RECORDED[f"{prefix}.{name}"]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, atol=atol, rtol=0, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def test_format1_sharded_dataset_reproduces_recorded_values():
    flow = higflow.read_dataset(SHARDS).flow
    assert_matches_recorded(flow, "dataset")
    np.testing.assert_array_equal(flow.outage_ids, RECORDED["outage_ids"])
    assert flow.status_counts.keys() == {"solved", "islanded", "stranded_load"}
    assert flow.converged.sum() == 9  # Format 1 did not solve rows with stranded load.


def test_format1_grid_reproduces_recorded_solutions():
    grid = higflow.load_grid(STORED / "format1_switched_grid.npz")
    flow = higflow.solve(grid, **INPUTS, enforce_q_limits=True, tolerance_pu=1e-11)
    assert_matches_recorded(flow, "solved", atol=1e-5)


def test_format1_resaved_model_reproduces_recorded_predictions(tmp_path):
    higflow.load_model(STORED / "format1_switched_model.npz").save(tmp_path / "resaved.npz")
    flow = higflow.load_model(tmp_path / "resaved.npz").predict(**INPUTS, raw=True)
    assert_matches_recorded(flow, "predicted", atol=1e-5)


def test_format1_matpower_files_reproduce_recorded_voltages():
    model = higflow.load_model(STORED / "format1_model.npz")
    dataset = higflow.read_dataset(STORED / "format1_dataset.parquet")
    assert dataset.header["counts"] == {"solved": 20}
    assert (len(dataset.train), dataset.flow.grid.bus_ids.tolist()) == (16, [730, 12, 55, 90001, 8])
    solved = higflow.solve(dataset.flow.grid, dataset.flow.scenarios)
    np.testing.assert_allclose(dataset.flow.voltage, solved.voltage, atol=1e-8)
    predicted = model.predict(solved.scenarios, raw=True)
    np.testing.assert_allclose(
        predicted.voltage, np.load(STORED / "format1_predictions.npy"), atol=1e-8
    )
    assert model.sampling.vg_pu == (0.99, 1.03)


def test_stored_seed_reproduces_the_stored_scenarios():
    dataset = higflow.read_dataset(STORED / "format1_dataset.parquet")
    settings, stored = dataset.header["provenance"]["settings"], dataset.flow.scenarios
    sampled = higflow.Sampling(**settings["sampling"]).draw(stored.grid, 20, settings["seed"])
    for name in stored.fields:
        np.testing.assert_array_equal(sampled.get_array(name), stored.get_array(name))


def test_read_dataset_rejects_shards_with_different_outages(tmp_path):
    table = pq.read_table(SHARDS[1])
    other = pa.array([name.replace("line 0", "line 1") for name in table["outage"].to_pylist()])
    table = table.set_column(table.column_names.index("outage"), "outage", other)
    metadata = pq.read_metadata(SHARDS[1]).metadata
    table = table.replace_schema_metadata({k: v for k, v in metadata.items() if b"higflow" in k})
    pq.write_table(table, tmp_path / "other.parquet")
    with pytest.raises(higflow.InputError, match="their outages differ"):
        higflow.read_dataset([SHARDS[0], tmp_path / "other.parquet"])


def test_format1_model_with_permuted_nodes_reproduces_recorded_predictions():
    path = STORED / "format1_renumbered_model.npz"
    model = higflow.load_model(path)
    assert not np.array_equal(model.grid.bus_node, np.load(path)["bus_node"])
    flow = model.predict(model.grid.pd_mw * [[0.6], [1.4]], model.grid.qd_mvar, raw=True)
    expected = np.load(STORED / "format1_renumbered_predictions.npy")
    np.testing.assert_allclose([flow.vm_pu, flow.va_deg], expected, atol=1e-7, rtol=0)


def test_format2_files_reproduce_recorded_voltages():
    model = higflow.load_model(STORED / "format2_model.npz")
    flow = model.predict(model.sampling.draw(model.grid, 4, seed=5), raw=True)
    np.testing.assert_allclose(flow.voltage, np.load(STORED / "format2_predictions.npy"), atol=1e-9)
    stored = higflow.read_dataset(STORED / "format2_dataset.parquet").flow
    solved = higflow.solve(stored.grid, stored.scenarios)
    np.testing.assert_allclose(stored.voltage, solved.voltage, atol=1e-8)


def test_two_step_model_uses_the_solver_for_outages():
    model = higflow.load_model(STORED / "format2_model.npz")
    assert model.linear_solves == 2
    assert model.predict(outage=[None, "line 1"], raw=True).corrected.tolist() == [False, True]
    with pytest.raises(higflow.InputError, match="supports only the intact grid"):
        model.forward(outage="line 1")


@pytest.mark.slow
def test_format3_files_with_outages_reproduce_recorded_voltages():
    dataset = higflow.read_dataset(STORED / "format3_dataset.parquet")
    stored = dataset.flow
    assert (len(dataset.train), len(dataset.test)) == (16, 4)
    assert len(set(stored.outage_ids)) > 2
    solved = higflow.solve(stored.grid, stored.scenarios)
    np.testing.assert_allclose(stored.voltage, solved.voltage, atol=1e-8)
    flow = higflow.load_model(STORED / "format3_model.npz").predict(stored.scenarios, raw=True)
    assert not flow.corrected.any()
    np.testing.assert_allclose(flow.voltage, np.load(STORED / "format3_predictions.npy"), atol=1e-7)


def test_format4_dataset_restores_devices_and_named_outages():
    stored = higflow.read_dataset(STORED / "format4_dataset.parquet").flow
    assert stored.outage_ids.tolist() == ["", "plant"] * 3
    intact = stored[::2]
    va_rad = np.radians(intact.va_deg)
    assert_controls_hold(intact.vm_pu, va_rad, intact.tap_position, intact.shunt_section)
    solved = higflow.solve(stored.grid, stored.scenarios)
    np.testing.assert_allclose(stored.q_from_mvar, solved.q_from_mvar, atol=1e-4)


def test_format4_grid_restores_devices():
    grid = higflow.load_grid(STORED / "format4_grid.npz")
    flow = higflow.solve(grid, LOAD_SCALES * grid.pd_mw, LOAD_SCALES * grid.qd_mvar)
    va_rad = np.radians(flow.va_deg)
    assert_controls_hold(flow.vm_pu, va_rad, flow.tap_position, flow.shunt_section)


@pytest.mark.slow
def test_format4_model_reproduces_recorded_predictions():
    model = higflow.load_model(STORED / "format4_model.npz")
    flow = model.predict(model.sampling.draw(model.grid, 8, seed=5), raw=True)
    assert len(set(flow.outage_ids)) > 2 and not flow.corrected.any()
    np.testing.assert_allclose(flow.voltage, np.load(STORED / "format4_predictions.npy"), atol=1e-7)
