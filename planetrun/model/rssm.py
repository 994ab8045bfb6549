"""The recurrent state-space models, whose states are `[N, F]`.

stoch[t-1], action[t] --> memory[t] --> prior over stoch[t]
          memory[t-1] ------^  |
                               v
              embedding[t] --> posterior over stoch[t]
"""

from typing import NamedTuple

import tensorflow as tf

from planetrun.config.settings import ModelSettings
from planetrun.model import constants
from planetrun.model.layers import Dense, Maker, silu


class Gaussian(NamedTuple):
    mean: tf.Tensor
    std: tf.Tensor

    def sample(self, noise: tf.Tensor | None) -> tf.Tensor:
        """No noise gives the mean."""
        return self.mean if noise is None else self.mean + self.std * noise


def gaussian(x: tf.Tensor) -> Gaussian:
    mean, std = tf.split(x, 2, -1)
    return Gaussian(mean, tf.nn.softplus(std) + 0.1)


class GRU(tf.Module):
    """The standard cell, with the three gates of each input in one product."""

    def __init__(self, maker: Maker, inputs: int, size: int) -> None:
        super().__init__()
        self.from_input = Dense(maker, inputs, 3 * size, "gru/from_input")
        self.from_state = Dense(maker, size, 3 * size, "gru/from_state")

    def __call__(self, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        x_reset, x_keep, x_new = tf.split(self.from_input(x), 3, -1)
        reset, keep, new = tf.split(self.from_state(state), 3, -1)
        new = tf.tanh(x_new + tf.sigmoid(x_reset + reset) * new)
        return new + tf.sigmoid(x_keep + keep) * (state - new)


class MinimalGRU(tf.Module):
    """A cell with one gate and one normalised product. Each step replaces at least `leak` of it."""

    def __init__(self, maker: Maker, inputs: int, size: int, leak: float = 0.0) -> None:
        super().__init__()
        self._leak = leak
        self.gates = Dense(maker, inputs + size, 2 * size, "gru/gates", norm=True)

    def __call__(self, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        update, new = tf.split(self.gates(tf.concat([x, state], -1)), 2, -1)
        return state + (self._leak + (1 - self._leak) * tf.sigmoid(update)) * (tf.tanh(new) - state)


class RSSM(tf.Module):
    """PlaNet's. A state is the memory and the latent."""

    def __init__(self, maker: Maker, model: ModelSettings, actions: int, code: int) -> None:
        super().__init__()
        deter, stoch, hidden = model.deter_size, model.stoch_size, model.hidden_size
        self.sizes = (deter, stoch)
        self.input = Dense(maker, stoch + actions, hidden, "rssm/input", tf.nn.relu)
        self.cell = GRU(maker, hidden, deter)
        self.prior_hidden = Dense(maker, deter, hidden, "rssm/prior_hidden", tf.nn.relu)
        self.prior_out = Dense(maker, hidden, 2 * stoch, "rssm/prior_out")
        # The posterior's first layer, in two parts: the observation's does not recur.
        self.embed = Dense(maker, code, hidden, "rssm/embed")
        self.posterior_hidden = Dense(maker, deter, hidden, "rssm/posterior_hidden")
        self.posterior_out = Dense(maker, hidden, 2 * stoch, "rssm/posterior_out")

    def advance(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The next memory."""
        memory, stoch = tf.split(state, self.sizes, -1)
        return self.cell(self.input(tf.concat([stoch, action], -1)), memory)

    def prior(self, memory: tf.Tensor) -> Gaussian:
        return gaussian(self.prior_out(self.prior_hidden(memory)))

    def posterior(self, memory: tf.Tensor, embedding: tf.Tensor) -> Gaussian:
        return gaussian(self.posterior_out(tf.nn.relu(self.posterior_hidden(memory) + embedding)))


class Parts(NamedTuple):
    """Of a `DirectRSSM`'s states."""

    memory: tf.Tensor
    code: tf.Tensor  # Of the last observation, as seen or as predicted.
    change: tf.Tensor  # In the code, since the observation before. It is 0 at a reset.
    nearness: tf.Tensor  # Of the landmarks in the code.
    stoch: tf.Tensor


class DirectRSSM(tf.Module):
    """An RSSM whose state also holds the observation's code, which a step moves and never redraws.

    So what is at rest stays where it was at no cost. The next step does not read the latent, whose
    noise would blur contacts. The posterior does not read the memory, as in STORM (Zhang et al.,
    2023), so only the GRU recurs.
    """

    def __init__(
        self, maker: Maker, model: ModelSettings, actions: int, code: int, pairs: int
    ) -> None:
        super().__init__()
        deter, stoch, hidden = model.deter_size, model.stoch_size, model.hidden_size
        self.sizes = (deter, code, code, pairs, stoch)
        self.input = Dense(maker, actions + 2 * code, hidden, "rssm/input", silu, gain=1.4)
        self.cell = MinimalGRU(maker, hidden, deter, constants.MEMORY_LEAK)
        self.prior_hidden = Dense(maker, hidden + deter, hidden, "rssm/prior_hidden", silu, 1.4)
        self.prior_out = Dense(maker, hidden, 2 * (code + stoch), "rssm/prior_out", gain=0.05)
        self.embed = Dense(maker, code, hidden, "rssm/embed")
        self.posterior_out = Dense(maker, hidden, 2 * stoch, "rssm/posterior_out", gain=0.3)

    def split(self, state: tf.Tensor) -> Parts:
        return Parts(*tf.split(state, self.sizes, -1))

    def drive(self, code: tf.Tensor, change: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The GRU's input, which does not depend on its memory."""
        return self.input(tf.concat([action, code, constants.CHANGE_GAIN * change], -1))

    def predict(self, drive: tf.Tensor, memory: tf.Tensor) -> tuple[tf.Tensor, Gaussian]:
        """The code's change and the prior, from a step's input and the memory after it."""
        x = self.prior_out(self.prior_hidden(tf.concat([drive, memory], -1)))
        change, gate, prior = tf.split(x, [self.sizes[1], self.sizes[1], -1], -1)
        # A gate can give exactly no change, so that what nothing touches does not drift.
        return 2 * change * tf.sigmoid(constants.GATE_GAIN * gate), gaussian(prior)

    def posterior(self, embedding: tf.Tensor) -> Gaussian:
        return gaussian(self.posterior_out(tf.nn.relu(embedding)))
