"""Large frames, interruptions, and what an import does to its --out."""

import tracemalloc

import h5py
import numpy as np
import pytest
import robot_logs
from click.testing import CliRunner
from logged import assert_film, assert_runs, film, flat, join, load, out_of, simulate, stopped
from support import cli, episodes, refused, save, snapshot

from planetrun import images
from planetrun.cli import main
from planetrun.data import episode as episode_file

RUNS = simulate()
LOG = flat(RUNS, next_obs="after", truncated="last")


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


def test_a_dry_run_prints_the_same_summary_and_writes_nothing(tmp_path):
    path = save(tmp_path, "a", LOG | {"time": np.arange(42) / 10})
    command = ("import", path, "--out", tmp_path / "new/store")
    dry = cli(*command, "--dry-run")
    assert not (tmp_path / "new").exists() and "Would add 3 episodes" in dry.stderr
    assert dry.stdout == cli(*command).stdout
    lines = [" ".join(line.split()) for line in dry.stdout.splitlines()]
    returns = ", ".join(f"{run.reward.sum():g}" for run in RUNS)
    assert {"lengths 14, 11, 17", f"returns {returns}", "rewards reward"} < {*lines}
    assert {"obs observation 'state': vector [3]", "actions action: continuous [3]"} < {*lines}
    assert "time kept as 'log_time', not a model input" in lines


def interrupted(monkeypatch, path, error):
    """Stops an import at its third episode. Gives the files that are written from then on."""
    write, written = episode_file.write, []

    def failing(file, episode):
        written.append(file)
        if len(written) == 3:
            raise error
        write(file, episode)

    monkeypatch.setattr(episode_file, "write", failing)
    result = CliRunner().invoke(main, ["import", str(path), "--out", str(out_of(path))])
    assert result.exit_code and not episodes(out_of(path))
    return lambda: written[3:]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_import_goes_on(tmp_path, monkeypatch, error):
    path = save(tmp_path, "a", LOG)
    written = interrupted(monkeypatch, path, error)
    with next(out_of(path).glob(".import-*/journal.jsonl")).open("a") as journal:
        journal.write('\n{"key": "cut sh')
    found, output = load(path)
    assert_runs(found, RUNS)
    assert len(written()) == 1 and "Went on from 2 episodes" in output
    assert not list(out_of(path).glob(".import-*"))


def test_a_source_that_changed_is_read_again(tmp_path, monkeypatch):
    interrupted(monkeypatch, save(tmp_path, "a", LOG), KeyboardInterrupt())
    runs = simulate(seed=1)
    path = save(tmp_path, "a", flat(runs, next_obs="after", truncated="last") | {"fps": 5})
    assert_runs(load(path)[0], runs)


@pytest.mark.parametrize("name", ["store.json", ".next", ".lock", ".origins.json"])
def test_a_users_file_that_is_in_the_way_stops_the_import(tmp_path, name):
    path, out = save(tmp_path, "a", LOG), tmp_path / "out"
    out.mkdir()
    (out / name).write_text("mine")
    assert name in refused("import", path, "--out", out)
    assert {k: x for k, x in snapshot(out).items() if x} == {out / name: b"mine"}


def test_a_users_other_files_stay(tmp_path):
    path = save(tmp_path, "a", LOG)
    (out_of(path) / ".import-notes").mkdir(parents=True)
    for name in ("episode-00000000.npz", "notes.txt", ".import-notes/lock"):
        (out_of(path) / name).write_text("mine")
    before = snapshot(out_of(path))
    assert "Added 3 episodes" in cli("import", path, "--out", out_of(path)).stderr
    assert snapshot(out_of(path)).items() > before.items()


# The last column is what release 485cbcc named the store's last file, which digests its contents.
RELEASED = [
    (LOG, "", "00000002-0f9a85be7f6b413873aa267e_1"),
    (
        flat(RUNS, dones="last"),
        "--alignment after --done-means terminal",
        "00000002-9e3fe0a0fad430545728adc9_1",
    ),
    (
        flat(RUNS, dones="last"),
        "--alignment before --done-means timeout",
        "00000002-11bd6169351b08f6edcf898f_1",
    ),
    (
        flat(RUNS, is_first="first"),
        "--alignment action-after --key q=obs",
        "00000002-ca01ab73dd07169f69a8c21f_1",
    ),
    (
        flat(RUNS, terminated="last") | join(RUNS, obs="state"),
        "--key =rewards",
        "00000002-9183aaf38a700c2f1327e312_1",
    ),
    (
        {"obs": film(9, 128, 160) / 255, "actions": np.arange(8) % 3},
        "",
        "00000000-8344b25de07c9f505734af52_1",
    ),
]


@pytest.mark.parametrize(("log", "flags", "name"), RELEASED, ids=range(len(RELEASED)))
def test_the_release_gave_the_same_store(tmp_path, log, flags, name):
    load(path := save(tmp_path, "a", log), *flags.split())
    assert max(out_of(path).glob("*.npz")).stem == f"episode-{name}"
