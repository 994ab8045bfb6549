import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from support import cli, episodes, refused, save, snapshot

TIME, ID = "20240102T030405", "0123456789abcdef0123456789abcdef"


def truth(seed=0, steps=6):
    rng = np.random.default_rng(seed)
    episode = {
        "image": rng.integers(256, size=(steps + 1, 16, 16, 3), dtype=np.uint8),
        # Eighths, which float16 holds exactly.
        "action": rng.integers(-8, 9, (steps + 1, 2)).astype(np.float32) / 8,
        "reward": rng.integers(1, 9, steps + 1).astype(np.float32) / 8,
        "is_terminal": np.arange(steps + 1) == steps,
    }
    episode["action"][0] = episode["reward"][0] = 0
    return episode


def imported(tmp_path, *flags):
    """Imports `source` twice, checking that it stays untouched and that nothing is added again."""
    before, command = (
        snapshot(tmp_path / "source"),
        ("import", tmp_path / "source", "--out", tmp_path / "out", *flags),
    )
    result = cli(*command)
    stored = snapshot(tmp_path / "out")
    assert "Added 0 episodes" in cli(*command).stderr
    assert snapshot(tmp_path / "source") == before and snapshot(tmp_path / "out") == stored
    return episodes(tmp_path / "out"), result.stderr


def assert_episodes(found, expected):
    np.testing.assert_equal(found, expected)
    assert all(
        f[key].dtype == e[key].dtype for f, e in zip(found, expected, strict=True) for key in e
    )


def write_hdf5(path, arrays):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, value in arrays.items():
            file[key] = value


E = truth()
FIRST, LAST = np.arange(7) == 0, np.arange(7) == 6
CORE = {key: E[key] for key in ("image", "action", "reward")}
NO_TERMINAL = E | {"is_terminal": np.zeros(7, bool)}
STACKED = np.concatenate([np.roll(E["image"], lag, 0) for lag in (2, 1, 0)], -1).transpose(
    0, 3, 1, 2
)
COLUMNS = {
    "action": E["action"],
    "reward": E["reward"][:, None],
    "discount": np.float32(~LAST)[:, None],
}
TOOLS = {
    "world_models": (
        f"{TIME}-{ID}",
        CORE
        | {"image": np.int32(E["image"]), "reward": E["reward"][:, None], "value": np.ones((7, 1))},
        NO_TERMINAL,
    ),
    "planet": (f"{TIME}-{ID}", CORE | {"reward": np.float64(E["reward"])}, NO_TERMINAL),
    "dreamer": (
        f"{TIME}-{ID}-7",
        CORE
        | {
            k: np.float16(x)
            for k, x in (("action", E["action"]), ("reward", E["reward"]), ("discount", np.ones(7)))
        },
        NO_TERMINAL,
    ),
    "dreamerv2": (
        f"{TIME}-{ID}-6",
        E | {"is_first": FIRST, "is_last": LAST, "log_x": np.ones(7)},
        E,
    ),
    "dreamerv3-torch": (
        f"{TIME}-{ID}-7",
        E | {"is_first": FIRST, "discount": ~LAST, "logprob": np.ones(7)},
        E,
    ),
    "drqv2": (f"{TIME}_12_6", COLUMNS | {"observation": STACKED}, E),
    "vd4rl": (f"{TIME}-{ID}-501", CORE | {"discount": np.ones(7)}, NO_TERMINAL),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_tools_are_recognised_unasked(tmp_path, tool):
    name, arrays, expected = TOOLS[tool]
    save(tmp_path / "source", name, arrays)
    save(tmp_path / "source/rewards", f"{TIME}-stray", {"true": np.ones(3), "pred": np.ones(3)})
    found, errors = imported(tmp_path)
    assert_episodes(found, [expected])
    assert f"{TIME}-stray.npz: it is not an episode" in errors


def test_exorl_says_that_its_rewards_are_the_stored_ones(tmp_path):
    save(
        tmp_path / "source",
        "episode_000003_6",
        COLUMNS | {"observation": np.ones((7, 5)), "physics": np.ones((7, 4))},
    )
    (found,), errors = imported(tmp_path)
    assert sorted(found) == ["action", "is_terminal", "reward", "state"] and "recomputes" in errors


@pytest.mark.parametrize("flags", [(), ("--done-means", "terminal")])
def test_dreamer_v1s_zero_discount_is_never_silently_terminal(tmp_path, flags):
    one_hot = np.eye(4, dtype=np.float16)[[0, 2, 1, 1, 0, 2, 2]] * ~FIRST[:, None]
    save(
        tmp_path / "source",
        f"{TIME}-{ID}-7",
        CORE | {"discount": np.float16(~LAST), "action": one_hot},
    )
    (found,), errors = imported(tmp_path, *flags)
    assert found["is_terminal"][-1] == bool(flags) and ("--done-means" in errors) != bool(flags)
    assert found["action"].tolist() == [0, 2, 1, 1, 0, 2, 2]
    assert '"high": [\n        3.0' in (tmp_path / "out/store.json").read_text()


def test_vd4rl_hdf5_is_split_on_step_type(tmp_path):
    parts = [truth(1, 3), truth(2, 5)]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in E}
    arrays = {
        "observation": joined.pop("image").transpose(0, 3, 1, 2),
        "discount": 1.0 - joined.pop("is_terminal"),
        "step_type": [0, 1, 1, 2, 0, 1, 1, 1, 1, 2],
    }
    write_hdf5(tmp_path / "source/shard.hdf5", joined | arrays)
    assert_episodes(imported(tmp_path)[0], parts)


@pytest.mark.parametrize("seed", range(6))
def test_dreamerv3_chunks_are_chained_split_and_realigned(tmp_path, seed):
    rng, expected = np.random.default_rng(seed), []
    for stream in range(2):
        parts = [truth(10 * seed + 5 * stream + i, rng.integers(1, 9)) for i in range(5)]
        rows = {key: np.concatenate([part[key] for part in parts]) for key in E}
        rows |= {
            "is_last": rows["is_terminal"],
            "is_first": np.roll(rows["is_terminal"], 1),
            "dyn/deter": rows["action"],
        }
        rows["action"] = np.roll(rows["action"], -1, 0)
        rows["action"][rows["action"] == 1] = 1.7  # It stores actions before they are clipped.
        rows = {key: value[1:-1] for key, value in rows.items()}  # No first start, and no last end.
        expected += parts[1:-1]
        size, total = rng.integers(3, 12), len(rows["action"])
        ids = [f"{stream}x{rng.integers(1e9)}" for _ in range(0, total, size)] + ["0" * 22]
        for i, start in enumerate(range(0, total, size)):
            count = min(size, total - start)
            garbage = {
                k: np.concatenate([x[start : start + count], np.ones_like(x[:2])])
                for k, x in rows.items()
            }
            save(
                tmp_path / "source", f"{TIME}F00000{stream}-{ids[i]}-{ids[i + 1]}-{count}", garbage
            )
    assert_episodes(imported(tmp_path)[0], expected)


@pytest.mark.filterwarnings("ignore")
def test_a_dataset_that_minari_wrote(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "source"))
    env, buffers = gym.make("CartPole-v1"), []
    for seed in range(3):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and steps[-1][2]):
            observation, *outcome, _ = env.step(action := len(steps) // (seed + 2) % 2)
            observations.append(observation)
            steps.append((action, *outcome))
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                seed, seed, None, observations, *map(list, zip(*steps, strict=True))
            )
        )
    dataset = minari.create_dataset_from_buffers("toy/cartpole-v0", buffers, env)
    found, _ = imported(tmp_path)
    for ours, theirs in zip(found, dataset.iterate_episodes(), strict=True):
        np.testing.assert_array_equal(ours["state"], theirs.observations)
        assert ours["action"].tolist() == [0, *theirs.actions]
        assert ours["reward"].tolist() == [0, *theirs.rewards]
        assert ours["is_terminal"].tolist() == [False, *theirs.terminations]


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
    parts = [truth(seed * 10 + i, rng.integers(1, 7)) for i in range(3)]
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
    assert_episodes(imported(tmp_path, *KEYS)[0], parts)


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
    (first, second), errors = imported(tmp_path, "--alignment", alignment, "--done-means", done)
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
    assert len(imported(tmp_path, *KEYS)[0]) == 2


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
    found, errors = imported(tmp_path, *flags)
    assert len(found) == 1 and expected in errors and "1 were left out" in errors


def test_a_dropped_key_is_never_read(tmp_path):
    save(tmp_path / "source", "a", own(E) | {"goal": np.array([{}] * 6)})
    assert_episodes(imported(tmp_path, *KEYS, "--key", "=goal")[0], [E])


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
