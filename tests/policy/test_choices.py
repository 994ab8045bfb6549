import math
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config import resolve
from planetrun.policy.actor_critic import categorical
from planetrun.policy.controller import Controller
from planetrun.specs import Spec

SPEC = Spec(observations={}, action=ActionSpec(discrete=True, shape=(), low=(0,), high=(1,)))


class Actor:
    """Takes the second of two choices with a fixed probability, and pays 0.1 for a nat."""

    log_temperature = math.log(0.1)

    def __init__(self, chance):
        self.logits = tf.math.log([1 - chance, chance])

    def __call__(self, state, noise):
        return categorical(self.logits + 0 * state, [2], noise)


def test_the_spread_of_choices_is_that_of_their_samples():
    noise = np.random.default_rng(0).standard_normal((20_000, 2), np.float32)
    choice = Actor(0.1)(tf.zeros([len(noise), 1]), noise)
    np.testing.assert_allclose(choice.spread[0], [0.3, 0.3], rtol=1e-5)
    np.testing.assert_allclose(np.std(choice.action, axis=0), [0.3, 0.3], atol=0.01)


@pytest.mark.parametrize(
    ("chance", "gain", "overruled"), [(0.4, 0.5, 1), (0.05, 0.5, 0), (0.05, 2, 1)]
)
def test_the_surer_the_policy_the_more_another_choice_must_gain(chance, gain, overruled):
    settings = resolve.resolve({"planner": {"horizon": 1, "elites": 1, "candidates": 512}})
    world = SimpleNamespace(features=1, imagine_step=lambda state, _: state)
    networks = SimpleNamespace(world=world, actor=Actor(chance), has_critic=True, planners={})
    policy = Controller(networks, settings, SPEC)
    policy._score = lambda _, actions, __: gain * actions[:, :, 0, 1]
    state = policy.initial_state(1) | {"time": tf.zeros(1, tf.int32)}
    planned, own = policy.proposals(state["belief"], state, policy.noise(0))[0][0]
    assert (np.argmax(planned), np.argmax(own)) == (overruled, 0)
