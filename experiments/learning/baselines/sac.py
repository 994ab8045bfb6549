"""Model-free soft actor-critic (Haarnoja et al., 2018) from vectors.

As in SimBa (Lee et al., 2024), observations are standardised, the networks are residual with
normalised features, and there is one critic. Targets sum three rewards.
"""

import time
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
import tqdm

from experiments.learning.job import Figures

WIDTH, BATCH, CRITIC_UPDATES = 128, 128, 2
DISCOUNT, N_STEP, POLYAK = 0.98, 3, 0.02
LEARNING_RATE, FINAL_SHARE, WARMUP_UPDATES, WEIGHT_DECAY = 1e-3, 0.3, 200, 0.01
Q_SCALE = 10.0  # Lets a critic with small weights reach the returns of rewards in 0..1.
RANDOM_SHARE = 0.04  # Of the steps, played at random first.
SAVE_SECONDS = 30


class Residual(tf.Module):
    def __init__(self, inputs: int, outputs: int, blocks: int, rng: np.random.Generator) -> None:
        def dense(rows: int, columns: int, gain: float) -> list[tf.Variable]:
            kernel = rng.normal(0, gain / np.sqrt(rows), (rows, columns))
            return [tf.Variable(x, dtype=tf.float32) for x in (kernel, np.zeros(columns))]

        self.first, self.last = dense(inputs, WIDTH, 1), dense(WIDTH, outputs, 0.05)
        self.blocks = [
            [dense(WIDTH, 2 * WIDTH, 1.4), dense(2 * WIDTH, WIDTH, 0.5)] for _ in range(blocks)
        ]

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        x = _affine(tf.concat(inputs, -1), self.first)
        for wide, narrow in self.blocks:
            x += _affine(tf.nn.relu(_affine(_unit_rms(x), wide)), narrow)
        return _affine(_unit_rms(x), self.last)


class Sac:
    """Works with actions in -1..1, and `act` gives the policy's mode in the env's units."""

    def __init__(self, env: gym.Env, updates: int, seed: int) -> None:
        (inputs,), (self.actions,) = env.observation_space.shape, env.action_space.shape
        self._low, self._high = env.action_space.low, env.action_space.high
        self._mean, self._spread = tf.Variable(tf.zeros(inputs)), tf.Variable(tf.ones(inputs))
        self._actor = Residual(inputs, 2 * self.actions, 1, np.random.default_rng([seed, 0]))
        self._critic, self._target = (
            Residual(inputs + self.actions, 1, 2, np.random.default_rng([seed, 1]))
            for _ in range(2)
        )
        self._log_temperature = tf.Variable(np.log(0.01), dtype=tf.float32)
        self._policy_weights = [*self._actor.variables, self._log_temperature]
        self._policy_adam = _adam(self._policy_weights, updates)
        self._critic_adam = _adam(self._critic.variables, CRITIC_UPDATES * updates)
        self.variables = [self._mean, self._spread, *self._policy_weights]
        for part in (self._critic, self._target, self._policy_adam, self._critic_adam):
            self.variables += part.variables

    def standardise_by(self, observations: np.ndarray) -> None:
        self._mean.assign(observations.mean(0))
        self._spread.assign(observations.std(0) + 1e-3)

    def reset(self) -> None:
        """The policy has no memory."""

    def act(self, observation: np.ndarray) -> np.ndarray:
        mode = self.sample(np.float32(observation), np.zeros(self.actions, np.float32))
        return self.in_env_units(mode.numpy())

    def in_env_units(self, action: np.ndarray) -> np.ndarray:
        return self._low + (action + 1) / 2 * (self._high - self._low)

    @tf.function(jit_compile=True, autograph=False)
    def sample(self, observation: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self._policy(observation[None], noise[None])[0][0]

    @tf.function(jit_compile=True, autograph=False)
    def update(self, rows: tf.Tensor, noise: tf.Tensor) -> None:
        """Trains the critic on each batch, and then the policy on the last.

        Args:
            rows: `[CRITIC_UPDATES, BATCH, columns]`, as `transitions` gives them.
            noise: `[CRITIC_UPDATES + 1, BATCH, actions]`, standard normal.
        """
        sizes = [self._mean.shape[0], self.actions, 1, 1, -1]
        temperature = tf.exp(self._log_temperature)
        for index, batch in enumerate(tf.unstack(rows)):
            observation, action, reward, discount, later = tf.split(batch, sizes, -1)
            later_action, log_density = self._policy(later, noise[index])
            value = self._q(self._target, later, later_action) - temperature * log_density
            with tf.GradientTape() as tape:
                error = self._q(self._critic, observation, action) - (reward + discount * value)
                loss = tf.reduce_mean(tf.square(error))
            self._critic_adam.apply(tape.gradient(loss, self._critic.variables))
        for slow, fast in zip(self._target.variables, self._critic.variables, strict=True):
            slow.assign_add(POLYAK * (fast - slow))
        with tf.GradientTape() as tape:
            action, log_density = self._policy(observation, noise[-1])
            q = self._q(self._critic, observation, action)
            spare_entropy = tf.stop_gradient(self.actions / 2 - log_density)
            loss = temperature * log_density - q + self._log_temperature * spare_entropy
            loss = tf.reduce_mean(loss)
        self._policy_adam.apply(tape.gradient(loss, self._policy_weights))

    def _policy(self, observation: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action `[N, actions]` from a squashed Gaussian, and its log density `[N, 1]`."""
        mean, raw = tf.split(self._actor((observation - self._mean) / self._spread), 2, -1)
        log_std = 3 * tf.tanh(raw + 0.5) - 2
        drawn = mean + tf.exp(log_std) * noise
        gaussian = -0.5 * (tf.square(noise) + np.log(2 * np.pi)) - log_std
        log_slope = 2 * (np.log(2) - drawn - tf.nn.softplus(-2 * drawn))
        return tf.tanh(drawn), tf.reduce_sum(gaussian - log_slope, -1, keepdims=True)

    def _q(self, critic: Residual, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return Q_SCALE * critic((observation - self._mean) / self._spread, action)


def train(env: gym.Env, repeat: int, steps: int, seed: int, file: Path) -> tuple[Sac, Figures]:
    """Plays whole episodes until `steps` simulator steps are done, going on from `file`."""
    began = last_saved = time.process_time()
    agent = Sac(env, steps // repeat, seed)
    replay, episodes, done, spent = None, 0, 0, 0.0
    if file.exists():
        with np.load(file) as saved:
            replay, (episodes, done), spent = saved["replay"], saved["counts"], saved["seconds"]
            for number, variable in enumerate(agent.variables):
                variable.assign(saved[f"arr_{number}"])
    with tqdm.tqdm(desc="sac", total=steps, initial=done, unit="step", disable=None) as bar:
        while done < steps:
            learning = done >= RANDOM_SHARE * steps
            if learning:
                agent.standardise_by(replay[:, : env.observation_space.shape[0]])
            rng = np.random.default_rng([seed, 2, episodes])
            rows, taken = _episode(agent, env, repeat, rng, replay if learning else None)
            replay = rows if replay is None else np.concatenate([replay, rows])
            episodes, done = episodes + 1, done + taken
            bar.update(taken)
            if done >= steps or time.process_time() - last_saved > SAVE_SECONDS:
                last_saved, partial = time.process_time(), file.with_suffix(".partial.npz")
                counts = {"counts": [episodes, done], "seconds": spent + last_saved - began}
                np.savez(partial, *(x.numpy() for x in agent.variables), replay=replay, **counts)
                partial.replace(file)
    return agent, {"core_minutes": float(spent + last_saved - began) / 60, "env_steps": int(done)}


def transitions(
    observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, terminal: bool
) -> np.ndarray:
    """An episode's rows of observation, action, n-step reward, discount and later observation.

    Args:
        observations: `[T + 1, inputs]`.
        actions: `[T, actions]`.
        rewards: `[T]`, each following its action.
        terminal: Whether nothing follows the last observation.
    """
    now = np.arange(len(rewards))
    later = np.minimum(now + N_STEP, len(rewards))
    summed = np.correlate(np.pad(rewards, (0, N_STEP - 1)), DISCOUNT ** np.arange(N_STEP))
    discount = DISCOUNT ** (later - now) * ~(terminal & (later == len(rewards)))
    columns = observations[:-1], actions, summed, discount, observations[later]
    return np.column_stack(columns).astype(np.float32)


def _episode(
    agent: Sac, env: gym.Env, repeat: int, rng: np.random.Generator, replay: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """Updates once a decision, or without `replay` acts at random. Also counts the steps."""
    observations, actions, rewards = [env.reset(seed=int(rng.integers(2**31)))[0]], [], []
    steps, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        if replay is None:
            action = rng.uniform(-1, 1, agent.actions)
        else:
            noise = rng.standard_normal((CRITIC_UPDATES + 1, BATCH, agent.actions), np.float32)
            agent.update(replay[rng.integers(len(replay), size=(CRITIC_UPDATES, BATCH))], noise)
            noise = rng.standard_normal(agent.actions, np.float32)
            action = agent.sample(np.float32(observations[-1]), noise).numpy()
        total = 0.0
        for _ in range(repeat):
            observation, reward, terminated, truncated, _ = env.step(agent.in_env_units(action))
            total, steps = total + reward, steps + 1
            if terminated or truncated:
                break
        observations.append(observation)
        actions.append(action)
        rewards.append(total / repeat)
    return transitions(*map(np.array, (observations, actions, rewards)), terminated), steps


def _adam(weights: list[tf.Variable], updates: int) -> keras.Optimizer:
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, updates, FINAL_SHARE, warmup_target=LEARNING_RATE, warmup_steps=WARMUP_UPDATES
    )
    adam = keras.optimizers.AdamW(rate, WEIGHT_DECAY, beta_2=0.99)
    adam.build(weights)
    return adam


def _affine(x: tf.Tensor, layer: list[tf.Variable]) -> tf.Tensor:
    return x @ layer[0] + layer[1]


def _unit_rms(x: tf.Tensor) -> tf.Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)
