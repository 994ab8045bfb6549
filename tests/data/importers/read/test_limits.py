"""Files that claim far more than can be imported."""

import resource
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from logged import assert_runs, cut, flat, follow, simulate, stopped, write_hdf5
from support import refused

from planetrun.data.importers import arrays
from planetrun.data.importers.read import containers
from planetrun.data.importers.read.containers import parquet


def hollow(path, **shapes):
    """A small file that declares arrays, and holds none of their values."""
    if path.suffix == ".h5":
        with h5py.File(path, "a") as file:
            for key, shape in shapes.items():
                file.create_dataset(key, shape, "f4", chunks=True)
    elif path.suffix == ".zarr":
        for key, shape in shapes.items():
            zarr.open_group(path, mode="a").create_array(key, shape=shape, dtype="f4")
    else:
        with zipfile.ZipFile(path, "w") as archive:
            for key, shape in shapes.items():
                with archive.open(f"{key}.npy", "w") as member:
                    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
    return path


@pytest.fixture
def unread(monkeypatch):
    """Fails the test if any array is read."""
    monkeypatch.setattr(arrays.View, "__getitem__", lambda *_: pytest.fail("An array was read."))
    monkeypatch.setattr(parquet, "columns", lambda *_: pytest.fail("A table was read."))


def cap_memory(monkeypatch, size):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (size, size))


@pytest.mark.parametrize("name", ["a.h5", "a.zarr", "a.npz"])
@pytest.mark.parametrize(
    ("steps", "row"), [((80_000_000,), (120,)), ((900, 9000), (500,)), ((2_000_000,), (64, 64, 3))]
)
def test_an_array_that_was_never_filled_is_refused_unread(tmp_path, unread, name, steps, row):
    message = stopped(hollow(tmp_path / name, obs=(*steps, *row), actions=(*steps, 1)))
    assert f"'obs' has shape {[*steps, *row]}" in message and "never written" in message


def test_such_an_array_can_be_dropped(tmp_path):
    runs = simulate()
    path = hollow(write_hdf5(tmp_path / "a.h5", flat(runs, timeouts="last")), map=(42, 10**8))
    assert_runs(follow(path, ["--key =map"], "--alignment", "after")[0], cut(runs))


@pytest.mark.parametrize("name", ["a.h5", "a.zarr", "a.npz"])
def test_more_rows_than_memory_holds_are_refused_unread(tmp_path, monkeypatch, unread, name):
    cap_memory(monkeypatch, 4 * 2**30)
    path = hollow(tmp_path / name, obs=(80_000_000, 1), actions=(80_000_000, 1))
    assert "at least 4.2 GB of memory, and this process may use 4.0 GB" in stopped(path)


@pytest.mark.parametrize("lists", [False, True])
def test_a_table_that_unpacks_beyond_memory_is_refused_unread(tmp_path, monkeypatch, unread, lists):
    cap_memory(monkeypatch, 2**22)  # Enough for its rows, and not for its values.
    columns = {f"q{n}": np.zeros(10_000) for n in range(100)}
    if lists:
        columns = {"q": pa.FixedSizeListArray.from_arrays(np.zeros(10**6), 100)}
    pq.write_table(pa.table(columns | {"action": np.zeros(10_000)}), tmp_path / "a.parquet")
    message = stopped(tmp_path / "a.parquet")
    assert "10,000 rows" in message and "Split it" in message


def test_running_out_of_memory_all_the_same_is_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "stored_bytes", lambda path: np.empty(2**60, np.uint8))
    message = refused("import", hollow(tmp_path / "a.npz"), "--out", tmp_path / "out")
    assert "ran out of memory (Unable to allocate" in message
