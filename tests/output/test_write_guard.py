"""No public writer replaces an input or an unrelated file, or writes a file concurrently."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import MATPOWER_CASES, TESTS

import higflow

STORED_MODEL = TESTS / "data/stored/format3_model.npz"
WRITERS = {
    "grid": lambda grid, path: grid.save(path),
    "model": lambda _, path: higflow.load_model(STORED_MODEL).save(path),
    "dataset": lambda grid, path: higflow.write_dataset(path, grid, count=5, overwrite=True),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_writer_preserves_source_file_of_grid(tmp_path, kind):
    path = shutil.copy(MATPOWER_CASES / "phase_shifter.m", tmp_path / "grid.m")
    with pytest.raises(higflow.InputError, match=f"is not a higflow {kind} file"):
        WRITERS[kind](higflow.load_grid(path), path)
    assert path.read_bytes() == (MATPOWER_CASES / "phase_shifter.m").read_bytes()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", WRITERS)
def test_writer_replaces_only_files_of_same_kind(tmp_path, small_grid, kind):
    path = tmp_path / "output"
    path.touch()  # as tempfile.mkstemp creates it
    WRITERS[kind](small_grid, path)
    WRITERS[kind](small_grid, path)
    original_bytes = path.read_bytes()
    for other_kind in WRITERS.keys() - {kind}:
        with pytest.raises(higflow.InputError, match="never replaced"):
            WRITERS[other_kind](small_grid, path)
    assert path.read_bytes() == original_bytes


def test_modified_grid_replaces_its_saved_file(tmp_path, small_grid):
    small_grid.save(path := tmp_path / "grid.npz")
    grid = higflow.load_grid(path)
    grid.replace(loads=grid.loads.assign(p_mw=2 * grid.loads.p_mw)).save(path)
    np.testing.assert_array_equal(higflow.load_grid(path).pd_mw, 2 * small_grid.pd_mw)


def test_dataset_is_not_replaced_by_data_read_from_it(tmp_path, small_grid):
    higflow.write_dataset(path := tmp_path / "d.parquet", small_grid, count=10)
    train = higflow.read_dataset(path).train
    for arguments in ((small_grid, train.scenarios), (train.grid, higflow.Sampling(), 3)):
        with pytest.raises(higflow.InputError, match="was read as an input"):
            higflow.write_dataset(path, *arguments, overwrite=True)
    assert len(higflow.read_dataset(path).flow) == 10
    assert higflow.write_dataset(path, small_grid, count=3, overwrite=True) == {"solved": 3}


def test_concurrent_dataset_writer_is_rejected(tmp_path, small_grid, monkeypatch):
    path = tmp_path / "d.parquet"

    def start_second_writer(_descriptor):
        monkeypatch.undo()
        with pytest.raises(higflow.InputError, match="another run is writing"):
            higflow.write_dataset(path, small_grid, count=3)
        second_writer_errors.append(path)

    second_writer_errors = []
    monkeypatch.setattr("os.fsync", start_second_writer)
    higflow.write_dataset(path, small_grid, count=10)
    assert second_writer_errors == [path]
    assert len(pd.read_parquet(path)) == 10


def test_scenario_file_with_result_columns_is_preserved(tmp_path, small_grid):
    text = "scenario,outage,generator,bus,p_mw\npeak,,2,12,30\n"
    (tmp_path / "generators.csv").write_text(text)
    flow = higflow.solve(small_grid)
    with pytest.raises(higflow.InputError, match="not an earlier result"):
        higflow.write_results(flow, tmp_path, file_format="csv", overwrite=True)
    higflow.write_results(flow, tmp_path, file_format="parquet", overwrite=True)
    assert (tmp_path / "generators.csv").read_text() == text


def test_report_preserves_unrelated_figure(tmp_path, small_grid):
    (tmp_path / "screen.png").write_text("a screenshot")
    with pytest.raises(higflow.InputError, match="not an earlier result"):
        higflow.screen(small_grid).write(tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a screenshot"]


@pytest.mark.parametrize("name", ["overwrite", "unseen_outages", "progress"])
def test_write_dataset_rejects_string_as_boolean(tmp_path, small_grid, name):
    with pytest.raises(higflow.InputError, match=f"{name} must be True or False"):
        higflow.write_dataset(tmp_path / "d.parquet", small_grid, count=5, **{name: "False"})


def test_write_results_rejects_string_as_overwrite(tmp_path, small_grid):
    higflow.write_results(flow := higflow.solve(small_grid), tmp_path)
    with pytest.raises(higflow.InputError, match="overwrite must be True or False"):
        higflow.write_results(flow, tmp_path, overwrite="False")
    higflow.write_results(flow, tmp_path, overwrite=np.True_)


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_earlier_result_read_as_scenarios_is_preserved(tmp_path, small_grid, file_format):
    higflow.screen(small_grid, 1000 * small_grid.pd_mw, each_outage="1").write(tmp_path)
    original_bytes = (path := tmp_path / "unsolved.csv").read_bytes()
    report = higflow.screen(small_grid, higflow.read_scenarios(path, small_grid))
    with pytest.raises(higflow.InputError, match="was read as an input"):
        report.write(tmp_path, file_format=file_format, overwrite=True)
    assert path.read_bytes() == original_bytes


def test_error_in_background_flush_keeps_earlier_results(case30, tmp_path, monkeypatch):
    higflow.write_results(higflow.solve(case30), tmp_path, tables="buses")
    earlier_bytes = (tmp_path / "buses.parquet").read_bytes()

    def raise_disk_full(path):
        raise OSError("disk full")

    monkeypatch.setattr("higflow.output.output_directory.flush_to_disk", raise_disk_full)
    flow = higflow.solve(case30, [0.9 * case30.pd_mw] * 1000)
    with pytest.raises(OSError, match="disk full"):
        higflow.write_results(flow, tmp_path, tables="buses", overwrite=True)
    assert (tmp_path / "buses.parquet").read_bytes() == earlier_bytes
