import contextlib
import errno
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium.utils.env_checker import check_env
from support import TOY, cli, episodes, json_of, save, snapshot

import planetrun
from planetrun import PlanetrunError, files
from planetrun.data import episode as episode_file
from planetrun.data.store import Store

CRASH = """
import os, sys
import numpy as np
import planetrun

recorder = planetrun.Recorder(sys.argv[1])
for episode in range(3):
    recorder.reset([0.0])
    recorder.step([0.5], [1.0], episode)
    if episode == 2:
        print("tensorflow" in sys.modules, flush=True)
        os._exit(1)
    recorder.end()
"""


def test_a_recorder_aligns_rows_and_copies_reused_buffers(tmp_path):
    seen = {"camera": np.zeros((120, 160, 3), np.uint8), "arm": {"joints": np.zeros(2)}}
    with planetrun.Recorder(tmp_path) as recorder:
        for terminal in (True, False):
            seen["camera"][:] = seen["arm"]["joints"][:] = 0
            recorder.reset(seen)
            for t in (1, 2):
                seen["camera"][:] = seen["arm"]["joints"][:] = t
                recorder.step([t / 10], seen, 10 * t)
            if terminal:
                recorder.end(terminal=True)
    first, second = episodes(tmp_path)
    assert first["camera"].shape == (3, 120, 160, 3)
    assert first["camera"][:, 0, 0, 0].tolist() == first["arm.joints"][:, 0].tolist() == [0, 1, 2]
    np.testing.assert_allclose(first["action"], [[0], [0.1], [0.2]])
    assert first["reward"].tolist() == [0, 10, 20]
    assert first["is_terminal"].tolist() == [0, 0, 1] and not second["is_terminal"].any()
    assert json_of("inspect", tmp_path)["returns"] == [30, 30]


def test_a_crash_loses_only_the_episode_in_progress_and_tensorflow_stays_out(tmp_path):
    done = subprocess.run([sys.executable, "-c", CRASH, tmp_path], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    with planetrun.Recorder(tmp_path) as recorder:
        recorder.reset([0.0])
        recorder.step([0.5], [1.0], 7)
    assert [episode["reward"][1] for episode in episodes(tmp_path)] == [0, 1, 7]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (([np.nan], [1.0], 1), "'action' must hold finite numbers"),
        (([0.5], [np.inf], 1), "NaN or infinity"),
        (([0.5], [1.0, 2.0], 1), "shape"),
        (([0.5, 0.5], [1.0], 1), "'action'"),
        (([0.5], [1.0]), "'reward'"),
    ],
)
def test_a_bad_step_is_refused_and_the_episode_is_kept(tmp_path, step, expected):
    recorder = planetrun.Recorder(tmp_path)
    with pytest.raises(PlanetrunError, match="Call reset"):
        recorder.step([0.5], [1.0], 1)
    recorder.reset([0.0])
    recorder.step([0.5], [1.0], 1)
    with pytest.raises(PlanetrunError, match=expected):
        recorder.step(*step)
    recorder.end()
    assert [len(episode["action"]) for episode in episodes(tmp_path)] == [2]


def test_a_continuous_action_may_begin_as_whole_numbers(tmp_path):
    with planetrun.Recorder(tmp_path) as recorder:
        recorder.reset([0.0])
        recorder.step([0, 0], [1.0])
        recorder.step([0.5, 1], [2.0])
    (episode,) = episodes(tmp_path)
    assert episode["action"].tolist() == [[0, 0], [0, 0], [0.5, 1]] and "reward" not in episode


def test_the_wrapper_stores_what_collect_does_with_the_envs_bounds(tmp_path):
    settings = ["env.kwargs.low=2", "env.kwargs.high=6", "env.kwargs.terminal=true"]
    flags = ("--obs", "state", "--episodes", 1, "--out", tmp_path / "collected")
    cli("collect", "--env", f"{TOY}:Counter", *flags, set=settings)
    (collected,) = episodes(tmp_path / "collected")
    env = planetrun.RecordEpisodes(toy_envs.Counter(terminal=True, low=2, high=6), tmp_path / "own")
    env.reset()
    for action in collected["action"][1:]:
        env.step(action)
    (recorded,) = episodes(tmp_path / "own")
    np.testing.assert_equal(recorded, {k: x for k, x in collected.items() if "meta_" not in k})
    assert Store(tmp_path / "own").record().spec.action.high == (6,)

    before = snapshot(tmp_path)
    for folder in ("collected", "own"):
        with pytest.raises(PlanetrunError, match="Record into another directory"):
            planetrun.RecordEpisodes(toy_envs.Counter(), tmp_path / folder)
    assert snapshot(tmp_path) == before


def test_wrapped_envs_pass_the_checker_and_share_a_directory_in_a_vector_env(tmp_path):
    def make(folder="shared"):
        return planetrun.RecordEpisodes(gym.make("CartPole-v1"), tmp_path / folder)

    with pytest.warns(UserWarning):  # That it is wrapped.
        check_env(make("checked"), skip_render_check=True)
    envs = gym.vector.SyncVectorEnv([make, make])
    envs.reset(seed=0)
    total = sum(envs.step([1, 1])[1].sum() for _ in range(25))
    envs.close()
    stored = episodes(tmp_path / "shared")
    assert sum(episode["reward"].sum() for episode in stored) == total
    assert sum(episode["is_terminal"][-1] for episode in stored) == 4
    assert all(abs(episode["state"][0]).max() <= 0.05 for episode in stored)


def count(recorder, *values, **flags):
    """Takes a step for each value, which is its action and its observation."""
    for value in values:
        recorder.step([float(value)], [value], **flags)


def column(directory, key):
    return [x[key].ravel().tolist() if key in x else None for x in episodes(directory)]


@pytest.mark.parametrize(
    "bad", [([np.nan], [9]), ([9.0], [1e39]), ([9.0], {"state": [9], "force": [1]}), ([1e39], [9])]
)
def test_a_refused_step_splits_the_episode_and_the_program_goes_on(tmp_path, bad):
    recorder = planetrun.Recorder(tmp_path)
    recorder.reset([0], task="count")
    count(recorder, 1, 2)
    with pytest.raises(PlanetrunError):
        recorder.step(*bad)
    count(recorder, 4, 5, 6)
    recorder.end(terminal=True, success=True)
    assert column(tmp_path, "state") == [[0, 1, 2], [4, 5, 6]]
    assert column(tmp_path, "action") == [[0, 1, 2], [0, 5, 6]]
    assert column(tmp_path, "is_terminal") == [[0, 0, 0], [0, 0, 1]]
    assert column(tmp_path, "log_success") == [None, [0, 0, 1]]
    assert column(tmp_path, "meta_task") == [["count"]] * 2


def test_the_wrapper_splits_an_episode_at_a_refused_step_too(tmp_path):
    env = planetrun.RecordEpisodes(toy_envs.Counter(length=5, fault="nan"), tmp_path)
    env.reset()
    for step in range(1, 6):
        with pytest.raises(PlanetrunError) if step == 3 else contextlib.nullcontext():
            env.step(np.float32([0]))
    assert [x["state"][:, 0].tolist() for x in episodes(tmp_path)] == [[0, 1, 2], [4, 5]]


def test_labels_are_stored_and_a_discarded_episode_is_not(tmp_path):
    recorder = planetrun.Recorder(tmp_path)
    recorder.reset([7, 7])
    recorder.step([1, 1], [8, 8])
    recorder.discard()
    recorder.reset([0], task="hebe den Würfel")
    count(recorder, 1)
    count(recorder, 2, intervention=True)
    count(recorder, 3)
    recorder.end(success=False)
    recorder.reset([0])
    count(recorder, 1)
    recorder.close()
    recorder.close()
    assert column(tmp_path, "log_intervention") == [[0, 0, 1, 0], None]
    assert column(tmp_path, "log_success") == [[0, 0, 0, 0], None]
    assert column(tmp_path, "meta_task") == [["hebe den Würfel"], None]
    assert sorted(x.suffix for x in tmp_path.glob("*.*") if x.suffix) == [".json", ".npz", ".npz"]


def test_a_key_that_appears_later_is_named_also_on_another_day(tmp_path):
    with planetrun.Recorder(tmp_path) as recorder:
        recorder.reset({"arm": [0]})
        recorder.step([0.5], {"arm": [1]})
        with pytest.raises(PlanetrunError, match=r"has \['hand.force'\]"):
            recorder.step([0.5], {"arm": [2], "hand": {"force": [1]}})
    with pytest.raises(PlanetrunError, match=r"has \['force'\]"):
        planetrun.Recorder(tmp_path).reset({"arm": [0], "force": [1]})


def test_columns_are_matched_by_name_and_another_rate_or_name_is_refused(tmp_path):
    values = {"pan": 1.0, "lift": 2.0, "grip": 3.0}
    orders = ["pan", "lift", "grip"], ["grip", "pan", "lift"]
    recorders = [
        planetrun.Recorder(tmp_path, fps=fps, names={"action": order, "state": order[::-1]})
        for fps, order in zip((30, 29.97), orders, strict=True)
    ]
    for recorder, order in zip(recorders, orders, strict=True):
        row = [values[name] for name in order]
        recorder.reset(row[::-1])
        recorder.step(row, row[::-1])
        recorder.close()
    assert column(tmp_path, "action") == [[0, 0, 0, 1, 2, 3]] * 2
    assert column(tmp_path, "state") == [[3, 2, 1] * 2] * 2
    record, before = Store(tmp_path).record(), snapshot(tmp_path)
    assert (record.fps, record.names["action"]) == (30, ("pan", "lift", "grip"))
    for flags, words in [
        ({"fps": 10}, "10 fps in this recording, but 30 fps"),
        ({"names": {"action": ["pan", "lift", "roll"]}}, "roll"),
        ({"fps": 0}, "above zero"),
        ({"fps": np.nan}, "above zero"),
        ({"names": ["pan"]}, "for each key"),
        ({"names": {"action": "pan"}}, "for each key"),
        ({"names": {"action": ["pan", "pan"]}}, "different names"),
    ]:
        with pytest.raises(PlanetrunError, match=words):
            planetrun.Recorder(tmp_path, **flags)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("names", [{"action": ["a", "b"]}, {"state": ["a", "b"]}, {"arm": ["a"]}])
def test_names_that_fit_nothing_are_refused_and_not_stored(tmp_path, names):
    recorder = planetrun.Recorder(tmp_path, names=names)
    with pytest.raises(PlanetrunError, match="names"):
        recorder.reset([0])
        count(recorder, 1)
    assert not Store(tmp_path).record().names


@pytest.mark.parametrize(
    ("actions", "dtype"),
    [
        ([[90, 60], [91, 120]], "float32"),
        ([[-200], [0]], "float32"),
        ([90, 95], "float32"),
        ([3, 4], "int64"),
        ([2, 45], "int64"),
        ([[1, 0], [4, 2]], "int64"),
        ([[True], [False]], "int64"),
    ],
)
def test_whole_numbers_are_choices_only_if_they_could_number_some(tmp_path, actions, dtype):
    for _ in range(2):
        with planetrun.Recorder(tmp_path) as recorder:
            recorder.reset([0])
            for action in actions:
                recorder.step(action, [1])
    for episode in episodes(tmp_path):
        assert episode["action"].dtype == dtype
        assert episode["action"][1:].ravel().tolist() == np.ravel(actions).tolist()


def test_servo_angles_cannot_join_episodes_that_were_taken_for_choices(tmp_path):
    recorder = planetrun.Recorder(tmp_path)
    recorder.reset([0])
    recorder.step([0, 0], [1])
    recorder.reset([0])
    with pytest.raises(PlanetrunError, match="as floats"):
        recorder.step([90, 60], [1])


def test_far_coordinates_are_kept_exactly_and_named(tmp_path):
    places = 5_334_760 + 0.07 * np.arange(9.0)[:, None]
    recorder = planetrun.Recorder(tmp_path)
    recorder.reset(places[0])
    for place in places[1:]:
        recorder.step([0.07], place)
    with pytest.raises(PlanetrunError, match=r"Column 0 of 'state' lies near 5334760.*origin"):
        recorder.end()
    recorder.close()
    assert column(tmp_path, "state") == [places.ravel().tolist()]


def test_large_cameras_are_shrunk_and_memory_does_not_grow(tmp_path):
    large, medium = np.zeros((3, 480, 640), np.float32), np.zeros((240, 240, 3), np.uint8)
    recorder = planetrun.Recorder(tmp_path / "large")
    recorder.reset(large)
    recorder.step([0.5], large + 0.2)
    recorder.end()
    (stored,) = (x["image"] for x in episodes(tmp_path / "large"))
    assert (stored.shape, stored.dtype, stored[1].min()) == ((2, 48, 64, 3), np.uint8, 51)
    with pytest.raises(PlanetrunError, match=r"at \[48, 64\] pixels"):
        planetrun.Recorder(tmp_path / "large", image_size=128).reset(large)

    tracemalloc.start()
    with planetrun.Recorder(tmp_path / "long") as recorder:
        recorder.reset(medium)
        for step in range(1, 500):
            recorder.step([0.5], medium + step % 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    frames = episode_file.read(next(tmp_path.glob("long/*.npz")))["image"]
    assert frames[:, -1, -1, -1].tolist() == [step % 256 for step in range(500)]
    assert peak < frames.nbytes / 2


def test_bytes_join_a_store_of_float_frames_in_its_range(tmp_path):
    frames = np.full((2, 16, 16, 3), 0.2, np.float32)
    save(tmp_path, "earlier", {"image": frames, "action": np.zeros((2, 1))})
    with planetrun.Recorder(tmp_path) as recorder:
        recorder.reset(frames[0])
        recorder.step([0.5], np.full((16, 16, 3), 51, np.uint8))
    np.testing.assert_array_equal(episodes(tmp_path)[1]["image"], frames, strict=True)


def test_an_episode_too_large_to_train_on_goes_on_in_another_file(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_file, "DEFAULT_MAX_MB", 150 / 2**20)
    with planetrun.Recorder(tmp_path) as recorder:
        recorder.reset([0])
        count(recorder, 1, 2, 3, 4)
        recorder.end(terminal=True)
    assert column(tmp_path, "state") == [[0, 1, 2], [2, 3, 4]]
    assert column(tmp_path, "is_terminal") == [[0, 0, 0], [0, 0, 1]]


def test_a_failed_write_is_raised_and_tried_again_with_its_labels(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    recorder = planetrun.Recorder(tmp_path)
    recorder.reset([0])
    count(recorder, 1)
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full)
        for call in (lambda: recorder.end(success=True), lambda: recorder.reset([0])):
            with pytest.raises(OSError, match="No space"):
                call()
    recorder.close()
    assert column(tmp_path, "log_success") == [[0, 1]]


@pytest.mark.parametrize(
    ("dt", "render_fps", "fps"),
    [(0.05, None, 20), (None, 10, 10), (0.008, 125, 125), (0.01, 10, None), (None, None, None)],
)
def test_the_wrapper_records_its_repeat_and_a_rate_that_is_not_in_doubt(
    tmp_path, dt, render_fps, fps
):
    env = toy_envs.Counter()
    env.dt, env.metadata = dt, {"render_fps": render_fps}
    planetrun.RecordEpisodes(env, tmp_path)
    record = Store(tmp_path).record()
    assert (record.action_repeat, record.fps) == (1, fps)
