from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config import resolve
from planetrun.policy.goals import GoalSeeker
from planetrun.specs import Spec

SPEC = Spec(observations={}, action=ActionSpec(discrete=False, shape=(1,), low=(-1,), high=(1,)))


def imagine(state, actions, unroll):
    """The goal is at 20, and a wall at 0. Pushing on that for four steps leaks to the goal."""
    places = state[:, None] + tf.cumsum(actions, 1)
    return tf.where(places < -3, 20.0, tf.maximum(places, 0))


def test_a_plan_follows_the_distance_and_not_a_leak_far_ahead_in_the_model():
    world = SimpleNamespace(
        features=1,
        evidence=lambda seen: seen["place"],
        observe_step=lambda belief, action, evidence: evidence,
        columns=lambda keys: np.array(["place" in keys]),
        code=lambda seen: seen["place"],
        code_of=lambda state: state,
        imagine=imagine,
    )
    seeker = GoalSeeker(world, lambda code, goal: abs(code - goal)[:, 0], resolve.resolve({}), SPEC)
    state = seeker.initial_state(1) | {"time": tf.zeros(1, tf.int32), "action": tf.zeros([1, 1])}
    here, goal = ({"place": tf.constant([[place]])} for place in (0.0, 20.0))
    assert seeker.act(here, state, seeker.noise(0), goal)[0] > 0.9
