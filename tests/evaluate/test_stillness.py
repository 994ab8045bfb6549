"""Standing still, in a world where a point goes to a goal and rests there."""

import numpy as np
import pytest

from planetrun.evaluate import stillness
from planetrun.evaluate.stillness import Stillness, Trajectory

STEPS = 40
MOVES = np.array([[1, 0], [0, 1], [0, 0], [-1, 0], [0, -1]])
KINDS = "velocity", "target", "choice"


def command(kind, place, wish):
    """The action that moves towards `wish`. No velocity is zero, and no choice is special."""
    step = np.clip(0.5 * (wish - place), -0.1, 0.1)
    if kind == "choice":
        return np.array([np.linalg.norm(place + 0.1 * MOVES - wish, axis=1).argmin()], float)
    return 5 * step + 0.4 if kind == "velocity" else place + 2 * step


def moved(kind, place, action):
    if kind == "choice":
        return place + 0.1 * MOVES[int(action[0])]
    return place + ((action - 0.4) / 5 if kind == "velocity" else (action - place) / 2)


def play(kind, seed, share=1.0, noise=0.0, back=False, vectors=True):
    """Goes a share of the way, and perhaps back. Returns the episode and how much moved in it."""
    rng = np.random.default_rng(seed)
    start, goal = 0.1 * rng.integers(3, 7, (2, 2)) * rng.choice([-1, 1], 2) * [[1], [-1]]
    places, actions = [start], []
    for step in range(STEPS):
        wish = start + share * (goal - start) * (not back or step < 12)
        actions.append(command(kind, places[-1], wish + rng.normal(0, noise, 2)))
        places.append(moved(kind, places[-1], actions[-1]))
    seen = np.array(places) if vectors else np.zeros((STEPS + 1, 0))
    return Trajectory(np.array(actions), seen, None), stillness.motion(np.array(places), [])


def learned(kind, **options):
    logs, motions = zip(
        *(play(kind, seed, noise=0.01, **options) for seed in range(12)), strict=True
    )
    return Stillness(kind == "choice", logs, motions), logs


@pytest.mark.parametrize("vectors", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("share", "stalls"), [(0, True), (0.5, True), (1, False)])
def test_resting_is_fine_only_where_the_logs_get_to(kind, vectors, share, stalls):
    still, _ = learned(kind, vectors=vectors)
    found = [still.stalls(play(kind, seed, share, vectors=vectors)[0], seed) for seed in range(12)]
    assert found == [stalls] * 12


@pytest.mark.parametrize("kind", ["velocity", "target"])
def test_never_leaving_is_not_coming_back(kind):
    still, _ = learned(kind, back=True)
    assert still.stalls(play(kind, 3, share=0)[0], 3)
    assert not still.stalls(play(kind, 3, back=True)[0], 3)


def test_a_target_that_follows_a_drifting_place_stands_still():
    still, logs = learned("target")
    drift = logs[0].vectors[0] + 0.03 * np.arange(STEPS + 1)[:, None] * np.sign(logs[0].vectors[0])
    assert still.stalls(Trajectory(drift[:-1], drift, None), 0)


@pytest.mark.parametrize("kind", KINDS)
def test_what_keeps_moving_does_not_stall(kind):
    still, _ = learned(kind)
    assert not still.stalls(play(kind, 0, share=0, noise=1)[0], 0)


@pytest.mark.parametrize(("first", "last", "stalls"), [(0, 9, False), (0, 5, True), (9, 9, True)])
def test_rising_to_the_logs_best_reward_is_arriving(first, last, stalls):
    logs, motions = zip(*(play("velocity", seed) for seed in range(12)), strict=True)
    still = Stillness(False, [x._replace(rewards=np.linspace(0, 10, STEPS)) for x in logs], motions)
    played = play("velocity", 0, share=0.3)[0]._replace(rewards=np.linspace(first, last, STEPS))
    assert still.stalls(played, 0) == stalls


@pytest.mark.parametrize("vectors", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_agreement_runs_from_standing_still_to_the_same_actions(kind, vectors):
    still, logs = learned(kind, vectors=vectors)
    actions = np.concatenate([x.actions for x in logs])
    places = np.concatenate([play(kind, seed, noise=0.01)[0].vectors[:-1] for seed in range(12)])
    frozen = np.array([command(kind, place, place) for place in places])
    previous = np.concatenate([np.vstack([x.actions[:1], x.actions[:-1]]) for x in logs])
    assert still.agreement(actions, logs) == 1
    assert still.agreement(frozen, logs) == pytest.approx(0, abs=1e-6)
    if kind == "target":
        assert still.agreement(previous, logs) == 0
    if kind == "velocity":  # Smooth logs do not raise the bar.
        assert still.agreement((actions + frozen) / 2, logs) == pytest.approx(0.75, abs=0.01)


def test_logs_that_stand_still_have_no_agreement():
    log = Trajectory(np.ones((9, 1)), np.zeros((10, 1)), None)
    assert Stillness(False, [log], [np.zeros(9)]).agreement(log.actions, [log]) is None


def test_frames_tell_motion_where_there_are_no_vectors():
    frames = np.uint8([9, 9, 0, 200]).reshape(4, 1, 1, 1)
    assert stillness.motion(np.zeros((4, 0)), [frames]).tolist() == [0, 81, 40000]
