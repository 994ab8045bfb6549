"""Large frames are shrunk as they are read."""

import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import robot_logs
from logged import assert_film, film, load, simulate, stopped
from support import cli, episodes, save

from planetrun import images


def filmed(directory, frames):
    return save(directory, "a", {"obs": frames, "action": np.ones((len(frames) - 1, 2))})


@pytest.mark.parametrize("layout", ["video", "image", "aloha"])
@pytest.mark.parametrize(("flags", "size"), [((), (32, 64)), (("--image-size", 100), (50, 100))])
def test_large_frames_are_shrunk(tmp_path, layout, flags, size):
    runs, root = simulate(5, 4), tmp_path / "a"
    if layout == "aloha":
        robot_logs.aloha(root, runs, (256, 512))
    else:
        robot_logs.lerobot(root, runs, "v3.0", layout, (256, 512))
    found, output = load(root, *flags)
    assert ("256x512 were shrunk to 32x64" in output) == (not flags)
    for channel, key in enumerate(["images.top", "images.wrist"]):
        assert found[1][key].shape == (4, *size, 3)
        assert_film(found[1][key], channel)


@pytest.mark.parametrize("shape", [(300, 400, 3), (240, 320, 3), (240, 320, 1)])
def test_frames_are_shrunk_as_an_envs_are(tmp_path, shape):
    frames = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    (found,), _ = load(filmed(tmp_path, frames))
    expected = np.stack([images.resize(frame, 48, 64) for frame in frames])
    np.testing.assert_allclose(found["image"], expected.astype(int), atol=1)


def test_small_frames_are_never_enlarged(tmp_path):
    (found,), _ = load(filmed(tmp_path, film(3)), "--image-size", 128)
    np.testing.assert_array_equal(found["image"], film(3))


@pytest.mark.parametrize("container", ["hdf5", "npz"])
def test_an_episode_is_never_held_at_full_size(tmp_path, container):
    shape, action = (200, 480, 640, 3), np.ones((199, 2))
    if container == "npz":
        path = save(tmp_path, "a", {"obs": np.broadcast_to(np.uint8(7), shape), "action": action})
    else:
        with h5py.File(path := tmp_path / "a.h5", "w") as file:
            file.create_dataset("obs", shape, np.uint8, fillvalue=7)
            file["action"] = action
    tracemalloc.start()
    try:
        (found,), _ = load(path, "--max-episode-mb", 5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    path.unlink()
    assert (found["image"] == 7).all() and peak < np.prod(shape) / 2


@pytest.mark.parametrize("shape", [(10**12, 3), (5, 10**11)])
def test_an_absurd_size_is_refused_unread(tmp_path, shape):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("obs", shape, np.float32, chunks=(1, 3))
        file.create_dataset("action", (shape[0] - 1, 2), np.float32, chunks=(1, 2))
    assert f"'obs' has shape {list(shape)}" in stopped(tmp_path / "a.h5")


@pytest.mark.parametrize("fault", ["size", "cut off"])
def test_a_bad_image_file_is_named_by_its_row(tmp_path, fault):
    files = [bytes(robot_logs.encoded(frame, "PNG")) for frame in film(4)]
    files[2] = (
        bytes(robot_logs.encoded(film(1, 16)[0], "PNG")) if fault == "size" else files[2][:50]
    )
    pq.write_table(pa.table({"obs": files, "action": [0.5] * 4}), path := tmp_path / "a.parquet")
    assert "row 2 of 'obs' is a bad image" in stopped(path, "--alignment", "before")


def test_frames_keep_the_size_that_the_store_has(tmp_path):
    for name, flags in (("a", ("--image-size", 300)), ("b", ())):
        frames = film(3, 20, 300, channel=len(flags))
        cli("import", filmed(tmp_path / name, frames), "--out", tmp_path / "out", *flags)
    assert [x["image"].shape for x in episodes(tmp_path / "out")] == [(3, 20, 300, 3)] * 2
