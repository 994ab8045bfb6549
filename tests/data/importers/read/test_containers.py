"""npz, HDF5, zarr and Parquet files: their less usual forms, and damage."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from logged import assert_runs, flat, follow, join, load, out_of, simulate, stopped, write_hdf5
from support import save

from planetrun.data.importers import arrays
from planetrun.data.store import Store

RUNS = simulate()
LOG = flat(RUNS, next_obs="after", truncated="last")


def write_zarr(store):
    root = zarr.open_group(store, mode="w", zarr_format=2)
    for key, values in (LOG | {"fps": np.array(30)}).items():
        root.create_array(key, data=values)


def test_a_zipped_zarr(tmp_path):
    with zarr.storage.ZipStore(path := tmp_path / "a.zarr.zip", mode="w") as store:
        write_zarr(store)
    assert_runs(load(path)[0], RUNS)


@pytest.mark.parametrize("codec", ["own", "pickle"])
def test_a_zarr_with_an_unknown_or_unsafe_codec_is_refused(tmp_path, codec):
    write_zarr(path := tmp_path / "a.zarr")
    header = path / "obs/.zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": {"id": codec}}))
    assert "zarr cannot open it" in stopped(path)


def test_scalars_in_hdf5_are_left_out(tmp_path):
    found, output = load(write_hdf5(tmp_path / "a.h5", LOG | {"fps": 30, "robot": "arm"}))
    assert_runs(found, RUNS)
    assert output.count("left out: metadata") == 2


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_a_file_that_was_cut_off_is_named(tmp_path, name):
    path = write_hdf5(tmp_path / name, LOG) if name == "a.h5" else save(tmp_path, "a", LOG)
    path.write_bytes(path.read_bytes()[:900])
    assert f"{name}: it is empty, truncated or unreadable" in stopped(path)


def test_a_failed_checksum_costs_the_episodes_that_were_read_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "SMALL_BYTES", 64)
    runs = simulate(*[500] * 3)
    path = save(tmp_path, "a", flat(runs) | {"episode_lengths": [500] * 3})
    path.write_bytes(path.read_bytes().replace(runs[0].state[3].tobytes(), bytes(12)))
    assert "Bad CRC" in stopped(path, "--alignment", "after")


def test_a_large_array_in_fortran_order_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "SMALL_BYTES", 0)
    path = save(tmp_path, "a", flat(RUNS) | {"obs": np.ones((42, 10**4), order="F")})
    assert "Fortran order" in stopped(path, "--max-episode-mb", 1)


def test_arrows_own_types(tmp_path):
    log = join(RUNS, obs="state")
    nulls = [row for run in RUNS for row in (*run.action.tolist(), None)]
    table = {
        "obs": pa.FixedShapeTensorArray.from_numpy_ndarray(log["obs"]),
        "action": nulls,
        "success": [row and False for row in nulls],
        "task": pa.array(["lift"] * 45).dictionary_encode(),
        "time": np.datetime64("2024-03-01", "ms") + 50 * np.arange(45),
    }
    pq.write_table(pa.table(table), path := tmp_path / "a.parquet")
    found, _ = load(path)
    assert_runs(found, RUNS, rewards=False)
    assert found[0]["meta_task"] == "lift" and not found[0]["log_success"].any()
    assert Store(out_of(path)).record().fps == 20


def test_parquet_lists_that_differ_in_length_can_be_dropped(tmp_path):
    table = {key: x.tolist() for key, x in LOG.items()}
    table["contacts"] = [[0.5] * (1 + row % 2) for row in range(42)]
    pq.write_table(pa.table(table), path := tmp_path / "a.parquet")
    assert_runs(follow(path, ["--key =contacts"])[0], RUNS)
