"""An agent that shares no code with PlaNet: a linear model of one vector, and a greedy policy."""

import numpy as np
import tensorflow as tf

from planetrun.agent.interface import Losses, NoPolicy, Normalisation, Parameters


class Linear:
    reviews, state_size, monitor, edited = (), 1, None, ()

    def __init__(self, settings, spec, training=False, original=None):
        self.noise_shapes, self.net = {}, tf.Module()
        self.net.gain = tf.Variable([0.0], name="gain")  # How far an action moves the state.
        self.net.centre = tf.Variable([0.0], trainable=False)

    def weights(self, saved_keys=None):
        return {"net": self.net}

    def buffers(self):
        return {}

    def normalisation(self):
        return Normalisation(1.0, self.net.centre.numpy(), np.ones(1))

    def parameters(self):
        return {"linear": Parameters({"gain": self.net.gain}, 0.01)}

    def fit(self, sample, shown, source):
        self.net.centre.assign(sample["state"].mean(axis=0))

    def remember(self, shown):
        pass

    def adapt(self, statistics):
        pass

    def losses(self, batch, tracing):
        with tf.GradientTape() as tape:
            metrics, _ = self.report(batch)
        gradients = tape.gradient(metrics["loss/total"], [self.net.gain])
        return Losses(metrics, tf.zeros_like(batch["weight"]), {"linear": gradients})

    def report(self, batch):
        place, real = batch["observation"]["state"], batch["acted"][:, 1:, None]
        miss = place[:, :-1] + self.net.gain * batch["action"][:, 1:] - place[:, 1:]
        return {"loss/total": tf.reduce_mean(real * tf.square(miss))}, {}

    def observe(self, state, observation, action):
        return observation["state"]

    def imagine(self, state, action):
        return state[:, None] + self.net.gain * tf.cumsum(action, 1)

    def decode(self, state, reference=None):
        return {"state": state}

    def describe(self, state):
        return state

    def outcome(self, state):
        return 1 - tf.abs(state[:, 0]), 0 * state[:, 0]

    def uncertainty(self, sample):
        return None

    def policy(self, goal=(), score=None):
        if goal or score:
            raise NoPolicy("It only goes to the middle.")
        return self

    def initial_state(self, envs):
        return {"belief": tf.zeros([envs, 1])}

    def noise(self, time):
        return None

    def act(self, observation, state, noise, goal):
        wish = tf.math.divide_no_nan(-observation["state"], self.net.gain)
        return tf.clip_by_value(wish, -1, 1), {"belief": observation["state"]}

    def candidates(self, belief, noise):
        return None
