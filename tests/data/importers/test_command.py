"""Users' own logs through the whole command, and the files that it refuses."""

import numpy as np
import pytest
from logged import assert_episodes, load_twice, random_episode, write_hdf5
from support import refused, save

E = random_episode()


def own(episode):
    """T+1 float images in 0..1, T float64 actions, and a reward column, under other names."""
    steps = {key: value[1:] for key, value in episode.items()}
    return {
        "rgb": episode["image"] / 255,
        "u": np.float64(steps["action"]),
        "r": steps["reward"][:, None],
        "terminated": steps["is_terminal"],
    }


KEYS = ("--key", "image=rgb", "--key", "action=u", "--key", "reward=r")


@pytest.mark.parametrize("layout", ["files", "joined npz", "joined hdf5", "groups", "next"])
@pytest.mark.parametrize("seed", range(3))
def test_own_logs_come_back_as_they_happened(tmp_path, layout, seed):
    rng, source = np.random.default_rng(seed), tmp_path / "source"
    parts = [random_episode(seed * 10 + i, rng.integers(1, 7)) for i in range(3)]
    logs = [own(part) for part in parts]
    if layout == "next":
        logs = [log | {"rgb": log["rgb"][:-1], "next_rgb": log["rgb"][1:]} for log in logs]
    joined = {key: np.concatenate([log[key] for log in logs]) for key in logs[0]}
    if layout == "files":
        for i, log in enumerate(logs):
            save(source, f"día [{i}]", log | {"fps": 30})
    elif layout == "groups":
        write_hdf5(
            source / "a.h5",
            {f"data/demo_{i}/{k}": x for i, log in enumerate(logs) for k, x in log.items()},
        )
    elif layout == "joined hdf5":
        write_hdf5(source / "a.h5", joined)
    else:
        save(source, "all", joined)
    assert_episodes(load_twice(tmp_path, *KEYS)[0], parts)


ROWS = {
    "obs": np.float32([[0], [1], [2], [10], [11]]),
    "actions": np.float32([1, 2, 3, 4, 5]),
    "rewards": np.float32([6, 7, 8, 9, 10]),
    "done": np.array([0, 0, 1, 0, 0]),
}


def test_ambiguous_logs_stop_and_name_every_flag(tmp_path):
    message = refused("import", save(tmp_path, "a", ROWS), "--out", tmp_path / "out")
    assert "a.npz" in message and "--alignment after" in message and "--done-means" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("alignment", "done", "state", "action", "reward"),
    [
        ("before", "terminal", [0, 1, 2], [0, 2, 3], [0, 7, 8]),
        ("action-after", "timeout", [0, 1, 2], [0, 1, 2], [0, 7, 8]),
        ("after", "timeout", [0, 1, 2], [0, 1, 2], [0, 6, 7]),
        ("after", "terminal", [0, 1, 2, 2], [0, 1, 2, 3], [0, 6, 7, 8]),
    ],
)
def test_the_flags_settle_it(tmp_path, alignment, done, state, action, reward):
    save(tmp_path / "source", "a", ROWS)
    (first, second), errors = load_twice(tmp_path, "--alignment", alignment, "--done-means", done)
    assert [first[key].ravel().tolist() for key in ("state", "action", "reward")] == [
        state,
        action,
        reward,
    ]
    assert first["is_terminal"][-1] == (done == "terminal") and not second["is_terminal"].any()
    assert ("no observation" in errors) == (alignment == "after")


def test_identical_episodes_are_all_kept(tmp_path):
    for name in "ab":
        save(tmp_path / "source", name, own(E))
    assert len(load_twice(tmp_path, *KEYS)[0]) == 2


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"goal": np.array([{}] * 6)}, "'goal' is a pickled"),
        ({"r": np.full(6, np.nan)}, "'r' holds NaN"),
        ({"r": np.zeros(3)}, "'r' has length 3"),
        ({"joints": np.zeros((3, 2))}, "'joints' has length 3"),
        ({"scan": np.zeros((7, 2**20), np.uint8)}, "the limit is 5 MB"),
    ],
)
def test_a_bad_file_is_named_with_its_key(tmp_path, change, expected):
    bad = save(tmp_path / "source", "bad", own(E) | change)
    flags = (*KEYS, "--max-episode-mb", 5)
    message = refused("import", bad, "--out", tmp_path / "out", *flags)
    assert "bad.npz" in message and expected in message and not (tmp_path / "out").exists()
    save(tmp_path / "source", "good", own(E))
    found, errors = load_twice(tmp_path, *flags)
    assert len(found) == 1 and expected in errors and "1 were left out" in errors


def test_a_dropped_key_is_never_read(tmp_path):
    save(tmp_path / "source", "a", own(E) | {"goal": np.array([{}] * 6)})
    assert_episodes(load_twice(tmp_path, *KEYS, "--key", "=goal")[0], [E])


def test_shapes_that_differ_stop_the_import(tmp_path):
    save(tmp_path / "source", "a", own(E))
    save(tmp_path / "source", "b", own(E) | {"u": np.zeros((6, 3))})
    message = refused("import", tmp_path / "source", "--out", tmp_path / "out", *KEYS)
    assert "b.npz: 'action' is float32 [3]" in message and not (tmp_path / "out").exists()


def test_import_keeps_out_of_sources_and_collected_stores(tmp_path, store):
    source = save(tmp_path, "a", own(E))
    assert "never changes" in refused("import", tmp_path, "--out", tmp_path)
    assert "collected in" in refused("import", source, "--out", store)
    assert "Choose from" in refused("import", source, "--out", tmp_path / "out", "--format", "x")
