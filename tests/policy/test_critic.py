import math
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from support import counting_episode, save, train

import planetrun
from planetrun.config import resolve
from planetrun.config.settings import TrainSettings
from planetrun.model.ensemble import Ensemble
from planetrun.model.layers import Maker
from planetrun.policy import critic_losses, recent
from planetrun.policy.actor_critic import Choice
from planetrun.train.optim.optimizer import Optimizer
from planetrun.variables import trainable

SETTINGS = resolve.resolve({"critic": {"discount": 0.8, "n_step": 2}})


class Actor(tf.Module):
    """Acts by its noise and a bias, with an entropy of 2."""

    def __init__(self):
        self.bias, self.log_temperature = tf.Variable(0.0), tf.Variable(math.log(0.5))
        self.target_entropy = -1.0

    def __call__(self, state, noise):
        action = noise + self.bias
        return Choice(action, 0 * noise, action, tf.fill([len(noise)], 2.0), 0 * noise)


class Q(tf.Module):
    """A multiple of the sum of state and action. Its effects are `effect` and twice that."""

    def __init__(self, factor):
        self.effect, self.factor = tf.Variable(0.0), tf.Variable(factor)

    def __call__(self, state, action):
        return self.factor * (state + action)[:, 0]

    def with_effects(self, state, action):
        effects = self.effect * tf.constant([[1.0, 2]] * len(state))
        return self(state, action) + tf.constant([[-1.0], [1]]), tf.stack([effects, effects])


def column(*values):
    return tf.constant(values, tf.float32)[:, None]


def imagining():
    """An action adds to the state, which is the reward. Each step is the last at even odds."""
    world = SimpleNamespace(
        imagine_step=lambda state, action: state + action,
        outcome=lambda state: (state[:, 0], 0 * state[:, 0]),
        novel=lambda state: -state,
        reward_scale=10.0,
    )
    critics = {"actor": Actor(), "q": Q(1.0), "target_q": Q(2.0)}
    return SimpleNamespace(world=world, ensemble=None, imitation=None, **critics)


def window_rows(first=0):
    """Of a window whose states count up to a terminal one, before a row of padding."""
    counting = first + tf.range(5.0)[None]
    batch = {"action": counting[..., None], "reward": 10 * counting, "bonus": tf.zeros(1)}
    mask = tf.constant([[1.0, 1, 1, 1, 0]])
    batch |= {"mask": mask, "copied": 0 * mask, "terminal": tf.constant([[0.0, 0, 0, 1, 0]])}
    weights = SimpleNamespace(transitions=mask[:, 1:])
    return critic_losses.rows_of(imagining(), SETTINGS, batch, weights, counting[..., None])


def test_a_replayed_step_has_its_own_action_and_ends_where_its_rewards_do():
    lesson = critic_losses.replayed(
        imagining(), recent.draw(window_rows(), tf.constant([-2.0, 0, 2]))
    )
    state, action, effects, total, discount, reached, _, weight, acting = (
        x.numpy().squeeze().tolist() for x in lesson[:9]
    )
    assert (state, action, reached) == ([0, 1, 2], [1, 2, 3], [2, 3, 3])
    assert effects == [[1, -1], [2, -2], [3, -3]] and (weight, acting) == ([1, 1, 1], [1, 0, 0])
    assert total == pytest.approx([2.6, 4.4, 3]) and discount == pytest.approx([0.64, 0, 0])


def test_recent_rows_keep_what_followed_them_as_the_ring_turns_and_a_bad_batch_adds_none():
    ring, noise = recent.Recent(12, 1, 1), tf.linspace(-3.0, 3, 200)
    for first in range(0, 60, 10):
        ring.add(window_rows(first), tf.constant(True))
        drawn = recent.draw(ring.rows, noise)
        np.testing.assert_array_equal(drawn.following, drawn.first.state + 1)
        np.testing.assert_array_equal(
            drawn.last.state, drawn.first.state + drawn.first.steps[:, None]
        )
    assert np.unique(drawn.first.state).tolist() == [40, 41, 42, 50, 51, 52]
    ring.add(window_rows(np.nan), tf.constant(False))
    drawn = recent.draw(ring.rows, noise)
    assert np.unique(drawn.first.state).tolist() == [50, 51, 52]


def test_q_learns_the_return_and_the_effects_and_the_policy_only_before_the_end():
    networks = imagining()
    lesson = critic_losses.replayed(networks, recent.draw(window_rows(), tf.constant([-2.0, 0, 2])))
    found, metrics = tf.function(
        lambda: critic_losses.gradients(networks, SETTINGS, lesson, column(1, 2, 3)[None], 1)
    )()
    estimate, target = np.array([1, 3, 5]), np.array([2.6 + 0.64 * 2 * (2 + 1), 4.4, 3])
    assert metrics["critic/q_loss"].numpy() == pytest.approx(np.mean((estimate - target) ** 2) + 1)
    assert metrics["critic/q_target"].numpy() == pytest.approx(target.mean())
    # The rewards have a mean of 2, and what was novel has one of -2. Effects have a weight of 3.
    expected = [3 * 2 * (-2 + 2 * 2), np.mean(2 * (estimate - target) * estimate)]
    assert [x.numpy() for x in found["q"]] == pytest.approx(expected, 1e-5)
    # Only the first goes on. There the policy's entropy is worth 1, and is 3 above its target.
    assert metrics["critic/actor_loss"].numpy() == pytest.approx(-(6 + 1) / 3)
    assert [x.numpy() for x in found["actor"]] == pytest.approx([-2 / 3, 3 / 3])


def test_a_rollout_passes_rewards_back_and_counts_less_after_a_likely_end():
    networks, start = imagining(), recent.draw(window_rows(), tf.constant([-2.0])).first
    lesson = critic_losses.imagined(
        networks, SETTINGS, start, column(1, 2)[:, None], tf.constant(0.0)
    )
    assert lesson.reached.numpy().ravel().tolist() == [1, 3]
    found, metrics = tf.function(
        lambda: critic_losses.gradients(networks, SETTINGS, lesson, column(2, 3)[:, None], 1)
    )()
    last = 3 + 0.4 * 2 * (3 + 3)
    first = 1 + 0.4 * (0.1 * 2 * (1 + 2) + 0.9 * last)
    # The two steps have the weights 1/2 and 1/4, and Q is 1 and 3 in them.
    assert metrics["critic/q_target"].numpy() == pytest.approx(first / 2 + last / 4)
    assert found["q"][1].numpy() == pytest.approx((1 - first) + 1.5 * (3 - last))
    # The policy's weights are half as large. Its entropy is worth 1, and is 3 above its target.
    assert metrics["critic/actor_loss"].numpy() == pytest.approx(-(6 + 1) / 4 - (12 + 1) / 8)
    assert [x.numpy() for x in found["actor"]] == pytest.approx([-2 * 3 / 8, 3 * 3 / 8])


def test_a_doubtful_step_counts_for_less_with_all_after_it_and_in_the_return_before_it():
    networks, start = imagining(), recent.draw(window_rows(), tf.constant([-2.0])).first
    networks.ensemble = SimpleNamespace(disagreement=lambda *_: tf.constant([0.5, 2, 1]))
    noise = column(1, 1, 1)[:, None]
    lesson = critic_losses.imagined(networks, SETTINGS, start, noise, tf.constant(0.0))
    assert lesson.weight.numpy().ravel().tolist() == [1, 1 / 2 / 4, 1 / 4 / 4]
    _, metrics = tf.function(
        lambda: critic_losses.gradients(networks, SETTINGS, lesson, 0 * noise, 1)
    )()
    last = 3 + 0.4 * 6
    doubtful = 2 + 0.4 * (4 + 0.9 * (last - 4))
    first = 1 + 0.4 * (2 + 0.9 / 4 * (doubtful - 2))
    expected = (first + doubtful / 8 + last / 16) / 3
    assert metrics["critic/q_target"].numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weight", "free", "expected"),
    [(0.0, False, [5, 6, 7]), (0.5, False, [4.5, 6, 11.5]), (0.5, True, [-0.5, 0, 4.5])],
)
def test_the_bonus_is_centred_capped_and_alone_without_rewards(weight, free, expected):
    networks = imagining()
    networks.ensemble = SimpleNamespace(disagreement=lambda *_: tf.constant([0.0, 1, 50]))
    settings = resolve.resolve({"explore": {"reward_free": free}, "critic": {"n_step": 1}})
    ones, states = tf.ones([1, 4]), column(0, 5, 6, 7)[None]
    batch = {"action": states, "reward": 10 * states[..., 0], "bonus": tf.constant([weight])}
    batch |= {"mask": ones, "copied": 0 * ones, "terminal": 0 * ones}
    weights = SimpleNamespace(transitions=ones[:, 1:])
    rows = critic_losses.rows_of(networks, settings, batch, weights, states)
    assert rows.total.numpy()[:3].tolist() == expected
    start, noise = recent.draw(window_rows(), tf.constant([-2.0])).first, column(5, 1, 1)[:, None]
    lesson = critic_losses.imagined(networks, settings, start, noise, tf.constant(weight))
    assert lesson.total.numpy().ravel().tolist() == expected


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


@pytest.mark.parametrize(("terminal", "joined"), [(False, np.mean), (True, np.min)])
def test_a_saved_q_is_the_lower_of_two_only_where_episodes_terminate(tmp_path, terminal, joined):
    ending = {"is_terminal": (np.arange(9) == 8) & terminal}
    save(tmp_path / "logs", "0", counting_episode(8) | ending)
    train(tmp_path / "run", "--data", tmp_path / "logs", "--steps", 1)
    networks = planetrun.load(tmp_path / "run")._agent.networks
    rng = np.random.default_rng(0)
    state, action = (rng.normal(size=(5, n)).astype("f") for n in (networks.world.features, 1))
    for q in networks.q, networks.target_q:
        values = q.with_effects(state, action)[0].numpy()
        assert np.ptp(values, axis=0).min() > 1e-3
        np.testing.assert_allclose(q(state, action), joined(values, axis=0), atol=1e-5)
