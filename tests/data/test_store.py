import errno
import io
import json
import os
import zipfile

import av
import numpy as np
import pytest
from PIL import Image
from support import cli, counting_episode, json_of, refused, save, snapshot

from planetrun.data import episode as episode_file
from planetrun.data.catalog import Catalog
from planetrun.data.store import Record, Store

GOOD = counting_episode(4)


@pytest.mark.parametrize("seed", range(15))
def test_any_episode_survives_a_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows, image = rng.integers(2, 30), (*rng.integers(4, 20, 2), rng.choice([1, 3, 4]))
    episode = {
        "camera": rng.integers(256, size=(rows, *image), dtype=np.uint8),
        "depth": rng.random((rows, 16, 16, 1), np.float32),
        "file": rng.random((rows, *rng.integers(1, 4, rng.integers(3))), np.float32),
        "action": [
            rng.random((rows, 2), np.float32),
            rng.integers(5, size=rows),
            rng.integers(5, size=(rows, 2)),
        ][seed % 3],
        "reward": rng.standard_normal(rows, np.float32),
        "is_terminal": np.arange(rows) == rng.integers(rows - 1, rows + 1),
        "meta_seed": np.int64(rng.integers(2**32)),
    }
    store = Store(tmp_path / "é [1] *")
    store.create(Record())
    store.add(store.claim(1)[0], episode)
    path = store.path / store.names()[0]
    for found in (episode_file.read(path), dict(np.load(path, allow_pickle=False))):
        np.testing.assert_equal(found, episode)
        assert all(found[key].dtype == episode[key].dtype for key in episode)


@pytest.mark.parametrize("version", [(1, 0), (2, 0)])
def test_either_npy_version_is_read_in_any_memory_and_byte_order(tmp_path, version):
    state = np.asfortranarray(np.arange(12, dtype=">f8").reshape(4, 3))
    with zipfile.ZipFile(tmp_path / "e.npz", "w") as archive:
        for key, value in (counting_episode(3) | {"state": state}).items():
            with archive.open(f"{key}.npy", "w") as member:
                np.lib.format.write_array(member, value, version)
    np.testing.assert_array_equal(episode_file.read(tmp_path / "e.npz")["state"], state)


def test_readers_cast_types_and_skip_what_is_not_an_observation(tmp_path):
    extras = {key: np.zeros(5) for key in ("discount", "value", "log_x", "is_first", "logprob")}
    loose = {
        "image": np.full((5, 8, 8, 3), 200, np.int32),
        "reward": np.float16(GOOD["reward"])[:, None],
    }
    episode = episode_file.read(save(tmp_path, "a", GOOD | extras | loose))
    assert sorted(episode) == ["action", "image", "is_terminal", "reward", "state"]
    assert episode["image"].dtype == np.uint8 and (episode["image"] == 200).all()
    assert episode["reward"].tolist() == [0, 1, 2, 3, 4] and not episode["is_terminal"].any()


@pytest.mark.parametrize(
    ("episode", "expected"),
    [
        (GOOD | {"info": np.array([{}] * 5)}, "'info' is a pickled object array"),
        (
            GOOD | {"state": np.float32([[0], [1], [np.nan], [3], [4]])},
            "'state' holds NaN or infinity in row 2",
        ),
        (
            GOOD | {"state": np.float16([[0], [np.inf], [2], [3], [4]])},
            "'state' holds NaN or infinity in row 1",
        ),
        (GOOD | {"reward": np.full(5, 1e300)}, "'reward' holds NaN or infinity"),
        (GOOD | {"reward": np.zeros(4)}, "'reward' has shape [4], but 'action' has 5 rows"),
        (GOOD | {"image": np.full((5, 8, 8, 3), 256)}, "'image' has pixel values outside"),
        (GOOD | {"note": np.array(["a"] * 5)}, "'note' holds <U1"),
        (GOOD | {"is_first": np.array([1, 0, 1, 0, 0])}, "several episodes"),
        (GOOD | {"stepid": np.zeros(5)}, "planetrun import"),
        (counting_episode(0), "at least two"),
        ({"true": np.zeros(3), "pred": np.zeros(3)}, "not an episode"),
    ],
)
def test_inspect_names_each_bad_file_and_key(tmp_path, episode, expected):
    save(tmp_path, "good", GOOD)
    save(tmp_path, "bad", episode)
    result = json_of("inspect", tmp_path)
    assert (result["episodes"], result["steps"], result["returns"]) == (1, 4, [10])
    (bad,) = result["unreadable"]
    assert bad["file"] == "bad.npz" and expected in bad["reason"]


def test_a_header_that_claims_too_much_is_refused_unread(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (5, 2**40)}
    )
    with zipfile.ZipFile(save(tmp_path, "a", GOOD), "a") as archive:
        archive.writestr("image.npy", header.getvalue())
    save(tmp_path, "b", counting_episode(100_000))
    result = json_of("inspect", tmp_path)
    assert "'image', and the limit is 2048 MB" in result["unreadable"][0]["reason"]
    assert result["episodes"] == 1
    assert json_of("inspect", tmp_path, "--max-episode-mb", 1)["episodes"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_damage_anywhere_is_reported_and_never_misread(tmp_path, seed):
    episode_file.write(tmp_path / "a.npz", GOOD)
    whole, rng = (tmp_path / "a.npz").read_bytes(), np.random.default_rng(seed)
    failures = 0
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] ^= rng.integers(1, 256)
        (tmp_path / "a.npz").write_bytes(damaged)
        try:
            found = episode_file.read(tmp_path / "a.npz")
        except episode_file.BadEpisode:
            failures += 1
        else:
            assert all(np.array_equal(found[key], GOOD[key]) for key in GOOD.keys() & found.keys())
    assert failures > 30


def test_truncated_files_get_one_warning_and_are_kept(tmp_path, caplog):
    whole = save(tmp_path, "good", GOOD).read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:200])
    (tmp_path / "empty.npz").touch()
    before, catalog = snapshot(tmp_path), Catalog([Store(tmp_path)], 10)
    assert (catalog.refresh(), catalog.refresh()) == (["0/good.npz"], [])
    assert (caplog.text.count("cut.npz"), caplog.text.count("empty.npz")) == (1, 1)
    assert snapshot(tmp_path) == before
    (tmp_path / "cut.npz").write_bytes(whole)  # As when a copy finishes.
    assert catalog.refresh() == ["0/cut.npz"]


def test_refreshing_reads_only_new_files(tmp_path, monkeypatch):
    save(tmp_path, "a", GOOD)
    catalog, read, original = Catalog([Store(tmp_path)], 10), [], episode_file.read_info
    monkeypatch.setattr(
        episode_file, "read_info", lambda p, *a: read.append(p.name) or original(p, *a)
    )
    catalog.refresh()
    save(tmp_path, "b", GOOD)
    catalog.refresh()
    assert read == ["a.npz", "b.npz"]


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        assert not list(tmp_path.glob("*.npz"))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"a\.npz"):
        episode_file.write(tmp_path / "a.npz", GOOD)
    assert not list(tmp_path.iterdir())


def test_a_newer_store_is_refused_by_name(tmp_path):
    save(tmp_path, "a", GOOD)
    (tmp_path / "store.json").write_text(json.dumps({"format_version": 4}))
    assert "store.json has format version 4" in refused("inspect", tmp_path)


def test_inspect_describes_and_draws(tmp_path, store):
    gif, sheet = tmp_path / "a.gif", tmp_path / "a.png"
    text = cli("inspect", store, "--episode", 2, "--gif", gif, "--sheet", sheet).stdout
    assert "6, of 20 to 20 steps" in text and "[64, 64, 3]" in text and "median" in text
    assert Image.open(gif).n_frames > 5 and Image.open(sheet).size == (660, 198)


def test_inspect_names_files_of_another_shape(tmp_path):
    for name in "ab":
        save(tmp_path, name, GOOD)
    save(tmp_path, "c", GOOD | {"state": np.zeros((5, 2))})
    (odd,) = json_of("inspect", tmp_path)["mismatched"]
    assert odd == {
        "file": "c.npz",
        "reason": "'state' is float32 [2], but in most files it is float32 [1].",
    }


def test_inspect_writes_the_format_that_a_name_promises(tmp_path, store):
    cli("inspect", store, "--gif", tmp_path / "a.mp4")
    with av.open(tmp_path / "a.mp4") as video:
        assert "mp4" in video.format.name and len(list(video.decode())) == 21
    assert ".gif or .mp4" in refused("inspect", store, "--gif", tmp_path / "a.avi")
    assert ".png" in refused("inspect", store, "--sheet", tmp_path / "a.jpg")


@pytest.mark.parametrize(("flag", "suffix"), [("--gif", "gif"), ("--sheet", "png")])
def test_inspect_replaces_only_its_own_pictures(tmp_path, store, flag, suffix):
    first, second = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    for path, number in ((first, 0), (second, 1), (first, 1)):
        cli("inspect", store, flag, path, "--episode", number)
    assert first.read_bytes() == second.read_bytes()
    first.write_text("the user's")
    before = snapshot(tmp_path)
    assert f"use another {flag}" in refused("inspect", store, flag, first)
    assert snapshot(tmp_path) == before


def test_an_episodes_summary_has_each_columns_range_and_largest_step(tmp_path):
    state = np.float32([[6.0, 0], [6.2, 1], [0.1, 5], [0.3, 6]])
    np.savez(tmp_path / "a.npz", state=state, action=np.zeros((4, 1), "f"))
    catalog = Catalog([Store(tmp_path)], 100)
    (name,) = catalog.refresh()
    expected = np.float32([[0.1, 0], [6.2, 6], [6.2, 1], [0.1, 5]])
    np.testing.assert_array_equal(catalog.summary(name)["state"], expected)
