"""What `uncertainty` passes 1 for, and what it lets be."""

import numpy as np
import pytest
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.observations import ObservationSpec
from planetrun.policy.monitor.monitor import Monitor
from planetrun.specs import Spec

ROOMS = np.random.default_rng(1).integers(40, 200, (2, 4, 4, 3)).repeat(6, 1).repeat(6, 2)
PIXELS = np.arange(24)


def film(joints, rng, grain):
    """Two cameras see an arm's tip, whose joints are in degrees."""
    row, column = (np.exp(-np.square(PIXELS - x[:, None] / 4) / 4) for x in joints.T)
    tip = 55 * (row[:, :, None] * column[:, None])[..., None]
    top, wrist = (
        np.uint8(room + tip + rng.normal(0, grain, (*tip.shape[:3], 3))) for room in ROOMS
    )
    return {"top": top, "wrist": wrist, "joints": np.float32(joints)}


def episode(seed, grain=0.0, pause=0):
    rng = np.random.default_rng(seed)
    joints = np.linspace(rng.uniform(15, 35, 2), rng.uniform(55, 75, 2), 30)
    return film(joints.repeat(1 + pause * (np.arange(30) % 10 == 0), 0), rng, grain)


def calibrated(keys=("top", "wrist", "joints"), grain=0.0, count=30):
    first = episode(0)
    specs = {
        key: ObservationSpec(
            kind="image" if (x := first[key][0]).ndim > 1 else "vector",
            shape=x.shape,
            raw_shape=x.shape,
            dtype=x.dtype.name,
        )
        for key in keys
    }
    action = ActionSpec(discrete=False, shape=(1,), low=(0,), high=(1,))
    monitor = Monitor(Spec(observations=specs, action=action))
    assert not monitor.calibrated
    monitor.calibrate({str(i): lambda i=i: episode(i, grain) for i in range(count)})
    return monitor


def highest(monitor, episodes):
    step, state, found = tf.function(monitor.step), monitor.initial_state(len(episodes)), []
    for t in range(len(episodes[0]["top"])):
        state = step({key: np.stack([x[key][t] for x in episodes]) for key in episodes[0]}, state)
        found.append(state["uncertainty"])
    return np.max(found, 0)


@pytest.fixture(scope="module", params=[0.0, 3.0], ids=["clean", "grainy"])
def watching(request):
    return calibrated(grain=request.param), request.param


def test_good_episodes_with_pauses_stay_below_one(watching):
    monitor, grain = watching
    assert (highest(monitor, [episode(100 + i, grain, 8) for i in range(100)]) > 1).mean() <= 0.05


def test_live_frames_may_be_a_little_off_the_compressed_logs(watching):
    monitor, grain = watching
    live = [
        x | {"top": x["top"] + np.uint8([3, 1, 2])} for x in (episode(i, grain) for i in range(9))
    ]
    assert highest(monitor, live).max() < 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: {"top": 0 * x["top"]},
        lambda x: {"wrist": x["wrist"][:1].repeat(4, 0)},
        lambda x: {"top": x["wrist"], "wrist": x["top"]},
        lambda x: {"top": x["top"][:, ::-1, ::-1]},
        lambda x: {"joints": np.radians(x["joints"])},
        lambda x: {"joints": 1e36 * x["joints"]},
    ],
    ids=["black", "frozen", "swapped", "upside down", "radians", "huge"],
)
def test_a_faulty_sensor_passes_one_within_three_steps(watching, fault):
    monitor, grain = watching
    parts = [{k: x[i : i + 4] for k, x in episode(100 + i, grain).items()} for i in range(20)]
    found = highest(monitor, [part | fault(part) for part in parts])
    assert np.isfinite(found).all() and found.min() > 1


@pytest.mark.parametrize(("grain", "alarmed"), [(0.0, False), (3.0, True)])
def test_a_lone_camera_has_frozen_only_if_its_noise_has_gone(grain, alarmed):
    still = {"top": episode(100, grain)["top"][[9, 10, 10, 10]]}
    assert (highest(calibrated(["top"], grain), [still])[0] > 1) == alarmed


def test_one_episode_is_enough_to_know_a_black_frame():
    monitor, own = calibrated(count=1), episode(0)
    assert highest(monitor, [own, own | {"top": 0 * own["top"]}]).round().tolist() in (
        [0, 100],
        [1, 100],
    )
