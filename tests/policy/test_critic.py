import math
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from planetrun.config import resolve
from planetrun.config.settings import TrainSettings
from planetrun.model.ensemble import Ensemble
from planetrun.model.layers import Maker
from planetrun.model.rssm import State
from planetrun.policy import critic
from planetrun.policy.actor_critic import Choice
from planetrun.train.optim.optimizer import Optimizer
from planetrun.variables import trainable


class Actor:
    """Acts by its noise, with an entropy of 2."""

    log_temperature, target_entropy, discrete = tf.constant(math.log(0.5)), -1.0, False

    def __call__(self, features, noise):
        return Choice(noise, 0 * noise, noise, tf.fill([len(noise)], 2.0))


def imagine_step(state, action, noise=None):
    return State(state.deter + action, 0 * action if noise is None else noise)


def split(features):
    return State(features[:, :1], features[:, 1:])


def twins(first, second):
    def q(features, action):
        total = tf.reduce_sum(features, -1) + action[:, 0]
        return tf.stack([first * total, second * total])

    return q


def column(*values):
    return tf.constant(values, tf.float32)[:, None]


def imagining(*terminal, following=None):
    """The reward is the deterministic part of a state."""
    world = SimpleNamespace(
        rssm=SimpleNamespace(imagine_step=imagine_step, split=split, following=following),
        outcome=lambda features: (features[:, 0], tf.constant(terminal, tf.float32)),
    )
    critics = {"actor": Actor(), "q": twins(1, 2), "target_q": twins(3, 2)}
    return SimpleNamespace(world=world, ensemble=None, imitation=None, **critics)


def test_the_imagined_critic_loss():
    networks = imagining(0, math.log(3))  # The chances of going on are 1/2 and 1/4.
    noise = tf.stack([column(1, -1), column(2, 0)])
    start = State(column(1, 0), column(0, -1))
    features = critic.roll_out(networks, start, column(1, -2)[None], noise[:1])
    loss, weight = critic.imagined_critic_loss(
        networks,
        resolve.resolve({"critic": {"discount": 0.8, "pessimism": 1.0}}),
        features,
        tf.constant([0.75, 0.25]),
        noise,
        tf.constant(0.0),
    )
    assert features[1].numpy().tolist() == [[2, 1], [-1, -2]]
    assert weight.numpy() == pytest.approx([0.375, 0.0625])
    # The lower twins' values are 10 and -9, so the targets are 2 + 4 and -1 - 1.8.
    assert loss.metrics["critic/q_target"].numpy() == pytest.approx(0.75 * 6 - 0.25 * 2.8)
    # Q is 2 and 4 in the first state, and -2 and -4 in the second.
    assert loss.q.numpy() == pytest.approx(0.75 * (16 + 4) / 2 + 0.25 * (0.64 + 1.44) / 2)
    # A mean value of 1.5, and an entropy worth 1, which is 3 above its target.
    assert loss.metrics["critic/actor_loss"].numpy() == pytest.approx(-2.5)
    assert loss.actor.numpy() == pytest.approx(-2.5 + 3 * math.log(0.5))


@pytest.mark.parametrize(
    ("following", "discrete", "free", "value", "slope"),
    [
        (True, False, False, 3 + 0.4 * 1.5 * 3, 1 + 0.4 * 1.5),
        (True, False, True, 0.4 * 1.5 * 3, 0.4 * 1.5),
        (True, True, False, 1.5 * 8, 1.5),
        (False, False, False, 1.5 * 8, 1.5),
        (None, False, False, 1.5 * 8, 1.5),
    ],
)
def test_the_policy_climbs_through_the_model_only_where_landmarks_are_followed(
    following, discrete, free, value, slope
):
    networks, action = imagining(0, following=following), column(2)
    networks.actor.discrete = discrete
    settings = resolve.resolve({"critic": {"discount": 0.8}, "explore": {"reward_free": free}})
    with tf.GradientTape() as tape:
        tape.watch(action)
        worth = critic.imagined_q_value(networks, settings, tf.constant([[1.0, 5.0]]), action)
    assert worth.numpy() == pytest.approx([value])
    assert tape.gradient(worth, action).numpy().item() == pytest.approx(slope)


def test_a_longer_rollout_passes_rewards_back_and_counts_less_after_a_likely_end():
    networks, noise = imagining(0, 0), column(1, 2, 3)[:, None]
    features = critic.roll_out(networks, State(column(0), column(0)), 0 * noise[:2], noise[:2])
    settings = resolve.resolve({"critic": {"discount": 0.8}})
    loss, weight = critic.imagined_critic_loss(
        networks, settings, features, tf.ones(1), noise, tf.constant(0.0)
    )
    assert features[:, 0, 0].numpy().tolist() == [0, 1, 3]
    assert weight.numpy() == pytest.approx([0.25])
    last = 3 + 0.4 * 2.5 * (3 + 3)  # By default, the twins' mean.
    first = 1 + 0.4 * (0.1 * 2.5 * (1 + 2) + 0.9 * last)
    assert loss.metrics["critic/q_target"].numpy() == pytest.approx(first + last / 2)


@pytest.mark.parametrize(
    ("weight", "free", "expected"),
    [(0.0, False, [5, 6, 7]), (0.5, False, [4.5, 6, 11.5]), (0.5, True, [-0.5, 0, 4.5])],
)
def test_the_bonus_is_centred_capped_and_alone_without_rewards(weight, free, expected):
    networks = SimpleNamespace(
        ensemble=SimpleNamespace(disagreement=lambda *_: tf.constant([0.0, 1, 50]))
    )
    settings, rows = resolve.resolve({"explore": {"reward_free": free}}), column(0, 0, 0)
    reward = tf.constant([5.0, 6, 7])
    sought = critic._sought(networks, settings, reward, rows, rows, tf.constant(weight))
    assert sought.numpy().tolist() == expected


def test_the_ensemble_agrees_only_where_it_has_data():
    rng = np.random.default_rng(0)
    members = Ensemble(Maker(rng), 4, 3, 2)
    optimizer = Optimizer(trainable(members), TrainSettings(), 2e-3)
    state, action = np.split(rng.uniform(-1, 1, (256, 3)).astype(np.float32) * [1, 1, 0.1], [2], 1)
    state, action = state.astype(np.float32), action.astype(np.float32)

    @tf.function(autograph=False)
    def learn():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(members.loss(state, action, state + action))
        optimizer.apply(tape.gradient(loss, members.trainable_variables), tf.constant(1.0))

    for _ in range(800):
        learn()
    assert np.mean(members.disagreement(state, action)) == pytest.approx(1, rel=0.3)
    assert np.mean(members.disagreement(state, action + 1)) > 10
