"""RLDS: the last step, nested actions, instructions, cameras, and damaged shards."""

import io
import shutil
import tracemalloc
import zlib

import numpy as np
import pytest
from data.importers.streamed_logs import rlds_episode, write_rlds
from logged import assert_film, assert_runs, film, load, out_of, simulate, stopped
from PIL import Image
from support import cli

from planetrun.data.store import Store

RUNS = simulate()


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def flipped(data, place):
    """Protobuf orders a record's keys anew in each process, so any fixed byte may be there."""
    return data[:place] + bytes([data[place] ^ 255]) + data[place + 1 :]


def padded(steps, rows):
    return {
        k: padded(x, rows) if isinstance(x, dict) else np.concatenate([x, np.zeros_like(x[:rows])])
        for k, x in steps.items()
    }


def test_the_last_step_gives_only_its_observation_and_its_ending(tmp_path):
    episodes = [rlds_episode(run, terminal=n == 1) for n, run in enumerate(RUNS)]
    episodes[0]["steps"]["action"][-1] = np.nan
    episodes[0]["steps"]["is_last"][:] = False  # As where a data set was cut to a length.
    episodes[2]["steps"] = padded(episodes[2]["steps"], 4)
    assert_runs(load(write_rlds(tmp_path / "a", episodes, shards=2))[0], RUNS, terminal=[1])


def test_a_reward_that_stands_alone_on_the_last_step_is_kept(tmp_path):
    episodes = [rlds_episode(run, reward=np.float32([*0 * run.reward, 1])) for run in RUNS]
    found, _ = load(write_rlds(tmp_path / "a", episodes))
    assert_runs(found, [run._replace(reward=np.float32(run.last)) for run in RUNS])


def test_nested_actions_are_joined_in_the_order_of_their_names(tmp_path):
    episodes = [rlds_episode(run) for run in RUNS]
    for steps in (episode["steps"] for episode in episodes):
        parts = {"world_vector": steps["action"][:, 1:], "gripper": steps["action"][:, 0]}
        steps["action"] = parts | {"terminate_episode": np.int32(steps["is_last"])}
    path = write_rlds(tmp_path / "a", episodes)
    assert_runs(load(path)[0], RUNS)
    assert Store(out_of(path)).record().names["action"][0] == "action/gripper"
    found, _ = load(path.rename(tmp_path / "b"), "--key", "action=action/world_vector")
    assert_runs(found, [run._replace(action=run.action[:, 1:]) for run in RUNS])


@pytest.mark.parametrize("place", ["step", "observation", "numbers", "episode"])
def test_an_instruction_becomes_the_task(tmp_path, place):
    episode, rows, task = rlds_episode(RUNS[0]), len(RUNS[0].state), "öffne die Tür"
    seen = episode["steps"]["observation"]
    seen["natural_language_embedding"] = np.ones((rows, 8), np.float32)
    episode["episode_metadata"] = {"success": [True]}
    where, key, value = {
        "step": (episode["steps"], "language_instruction", ["", *[task] * (rows - 1)]),
        "observation": (seen, "natural_language_instruction", [task] * rows),
        "numbers": (seen, "instruction", np.int32([[*task.encode(), 0, 0]] * rows)),
        "episode": (episode["episode_metadata"], "language_instruction", [task]),
    }[place]
    where[key] = value
    found, _ = load(write_rlds(tmp_path / "a", [episode]))
    assert_runs(found, RUNS[:1])
    assert found[0]["meta_task"] == task and found[0]["log_success"].nonzero()[0] == rows - 1


def test_cameras_and_each_way_to_store_numbers(tmp_path):
    rows = len(RUNS[0].state)
    depth = np.random.default_rng(0).uniform(1, 2, (rows, 16, 20, 1)).astype(np.float32)
    counts = np.int64([[-1, 300, -(2**40)]]) * np.arange(rows)[:, None]
    sensed = np.where(depth > 1.9, np.inf, depth)
    stored = {"image": [*map(png, film(rows))], "depth": [png(x.view("u1")) for x in sensed]}
    stored |= {"counts": counts, "packed": [zlib.compress(x.tobytes()) for x in counts / 2]}
    described = {
        "depth": {"image": {"shape": {"dimensions": ["16", "20", "1"]}, "dtype": "float32"}},
        "packed": {
            "tensor": {"shape": {"dimensions": [3]}, "dtype": "float64", "encoding": "zlib"}
        },
        "absent": {"tensor": {"shape": {"dimensions": ["-1"]}, "dtype": "float32"}},
    }
    path = write_rlds(tmp_path / "a", [rlds_episode(RUNS[0], **stored)], **described)
    (episode,), output = load(path, *(x for key in stored for x in ("--key", f"{key}={key}")))
    assert_film(episode["image"])
    np.testing.assert_array_equal(episode["depth"], np.where(depth > 1.9, 0, depth))
    np.testing.assert_array_equal(episode["counts"], np.float32(counts))
    np.testing.assert_array_equal(episode["packed"], np.float32(counts / 2))
    assert "Left out 'absent'" in output


@pytest.mark.parametrize(
    ("harm", "kept", "said"),
    [
        (lambda data, _: data[:-9], [0, 1], "to its end"),
        (lambda data, size: data[: 2 * size], [0, 1], "cut off after 2 of its 3 episodes"),
        (lambda data, n: flipped(data, n + 99), [0, 2], "damaged"),
        (lambda data, n: bytes(n + 99) + data[n + 99 :], [2], "from byte 0 to"),
    ],
)
def test_a_damaged_shard_gives_its_whole_episodes(tmp_path, harm, kept, said):
    runs = simulate(9, 9, 9)
    (shard,) = write_rlds(tmp_path / "a", [*map(rlds_episode, runs)]).glob("*.tfrecord*")
    shard.write_bytes(harm(data := shard.read_bytes(), len(data) // 3))
    found, output = load(shard.parent)
    assert_runs(found, [runs[n] for n in kept])
    assert said in output and str(shard) in output


def test_a_part_of_a_download(tmp_path):
    path = write_rlds(tmp_path / "a", [*map(rlds_episode, RUNS)], shards=3)
    first, second, _ = sorted(path.glob("*.tfrecord*"))
    first.unlink()
    found, output = load(path)
    assert_runs(found, RUNS[1:])
    assert "lacks 1 of its 3 shards" in output
    assert_runs(load(second)[0], RUNS[1:2])
    shutil.rmtree(out_of(second))
    (path / "features.json").unlink()
    assert "features.json: it is missing" in stopped(path.rename(tmp_path / "b"))


def test_memory_does_not_grow_with_a_shards_length(tmp_path):
    rng, peaks = np.random.default_rng(0), []
    frames = [png(x) for x in rng.integers(256, size=(4, 128, 128, 3), dtype=np.uint8)]
    for count in (1, 2, 20):  # The first fills the caches.
        runs = simulate(*[3] * count)
        episodes = [rlds_episode(x, observation={"state": x.state, "rgb": frames}) for x in runs]
        path = write_rlds(tmp_path / f"{count}", episodes)
        tracemalloc.start()
        cli("import", path, "--out", out_of(path))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
