"""The episodes of other world-model tools, and a data set that Minari wrote."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from logged import assert_episodes, load, load_twice, random_episode, stopped, write_hdf5
from support import save

TIME, ID = "20240102T030405", "0123456789abcdef0123456789abcdef"


E = random_episode()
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
    found, errors = load_twice(tmp_path)
    assert_episodes(found, [expected])
    assert f"{TIME}-stray.npz: it is not an episode" in errors


def test_exorl_says_that_its_rewards_are_the_stored_ones(tmp_path):
    save(
        tmp_path / "source",
        "episode_000003_6",
        COLUMNS | {"observation": np.ones((7, 5)), "physics": np.ones((7, 4))},
    )
    (found,), errors = load_twice(tmp_path)
    assert sorted(found) == ["action", "is_terminal", "reward", "state"] and "recomputes" in errors


@pytest.mark.parametrize("flags", [(), ("--done-means", "terminal")])
def test_dreamer_v1s_zero_discount_is_never_silently_terminal(tmp_path, flags):
    one_hot = np.eye(4, dtype=np.float16)[[0, 2, 1, 1, 0, 2, 2]] * ~FIRST[:, None]
    save(
        tmp_path / "source",
        f"{TIME}-{ID}-7",
        CORE | {"discount": np.float16(~LAST), "action": one_hot},
    )
    (found,), errors = load_twice(tmp_path, *flags)
    assert found["is_terminal"][-1] == bool(flags) and ("--done-means" in errors) != bool(flags)
    assert found["action"].tolist() == [0, 2, 1, 1, 0, 2, 2]
    assert '"high": [\n        3.0' in (tmp_path / "out/store.json").read_text()


def test_vd4rl_hdf5_is_split_on_step_type(tmp_path):
    parts = [random_episode(1, 3), random_episode(2, 5)]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in E}
    arrays = {
        "observation": joined.pop("image").transpose(0, 3, 1, 2),
        "discount": 1.0 - joined.pop("is_terminal"),
        "step_type": [0, 1, 1, 2, 0, 1, 1, 1, 1, 2],
    }
    write_hdf5(tmp_path / "source/shard.hdf5", joined | arrays)
    assert_episodes(load_twice(tmp_path)[0], parts)


@pytest.mark.parametrize("seed", range(6))
def test_dreamerv3_chunks_are_chained_split_and_realigned(tmp_path, seed):
    rng, expected = np.random.default_rng(seed), []
    for stream in range(2):
        parts = [random_episode(10 * seed + 5 * stream + i, rng.integers(1, 9)) for i in range(5)]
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
    assert_episodes(load_twice(tmp_path)[0], expected)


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
    found, _ = load_twice(tmp_path)
    for ours, theirs in zip(found, dataset.iterate_episodes(), strict=True):
        np.testing.assert_array_equal(ours["state"], theirs.observations)
        assert ours["action"].tolist() == [0, *theirs.actions]
        assert ours["reward"].tolist() == [0, *theirs.rewards]
        assert ours["is_terminal"].tolist() == [False, *theirs.terminations]


@pytest.mark.parametrize("change", [{"reward": np.ones(6)}, {"is_first": np.arange(7) % 4 == 0}])
def test_a_log_that_is_only_named_like_a_tools_episode_is_refused(tmp_path, change):
    assert "--format logs" in stopped(save(tmp_path, f"{TIME}-{ID}", CORE | change))


@pytest.mark.parametrize("change", [{"image": E["image"][:, :8]}, {"is_last": None}])
def test_no_dreamerv3_episode_spans_a_bad_chunk(tmp_path, change):
    none = np.zeros(7, bool)
    chunks = [{"is_first": FIRST, "is_last": none}, {"is_first": none, "is_last": LAST} | change]
    chunks += [{"is_first": none, "is_last": LAST}, {"is_first": FIRST, "is_last": LAST}]
    for n, chunk in enumerate(chunks):
        rows = {key: x for key, x in (CORE | chunk).items() if x is not None}
        save(tmp_path / "a", f"{TIME}F000000-id{n}-id{n + 1}-7", rows)
    found, output = load(tmp_path / "a")
    assert [len(x["action"]) for x in found] == [7] and "id1-id2-7.npz: it" in output
