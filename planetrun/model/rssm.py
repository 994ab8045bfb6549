"""The recurrent state-space model.

    stoch[t-1], action[t] --> deter[t] --> prior over stoch[t]
               deter[t-1] ------^  |
                                   v
                  embedding[t] --> posterior over stoch[t]

`observe` follows the posterior, and `imagine` follows the prior. With landmarks, `deter` holds
their `tracks` after the GRU's memory, and observing also corrects those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from planetrun.config.settings import ModelSettings
from planetrun.model.landmarks import Marks
from planetrun.model.layers import Dense, Maker, silu
from planetrun.model.tracks import Tracks

# Unrolling runs faster than a symbolic loop, but takes about 0.1 s a step to trace.
_LONGEST_UNROLL = 20


class State(NamedTuple):
    deter: tf.Tensor
    stoch: tf.Tensor

    @property
    def features(self) -> tf.Tensor:
        return tf.concat([self.deter, self.stoch], -1)


class Gaussian(NamedTuple):
    mean: tf.Tensor
    std: tf.Tensor

    def sample(self, noise: tf.Tensor | None) -> tf.Tensor:
        """No noise gives the mean."""
        return self.mean if noise is None else self.mean + self.std * noise


class Expected(NamedTuple):
    deter: tf.Tensor
    prior: Gaussian
    track_error: tf.Tensor | None


def _gaussian(x: tf.Tensor) -> Gaussian:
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


class NormedGRU(tf.Module):
    """A cell with a single normalised product, which starts out keeping most of its state."""

    def __init__(self, maker: Maker, inputs: int, size: int) -> None:
        super().__init__()
        self.gates = Dense(maker, inputs + size, 3 * size, "gru/gates", norm=True)

    def __call__(self, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        reset, update, new = tf.split(self.gates(tf.concat([x, state], -1)), 3, -1)
        return state + tf.sigmoid(update - 1) * (tf.tanh(tf.sigmoid(reset) * new) - state)


class RSSM(tf.Module):
    """`sizes` are those of the two parts of a state."""

    def __init__(
        self, maker: Maker, model: ModelSettings, actions: int, code: int, cameras: int = 0
    ) -> None:
        super().__init__()
        deter, stoch, hidden = model.deter_size, model.stoch_size, model.hidden_size
        self.tracks, tracked, width = None, 0, 0
        if cameras and model.landmarks:
            self.tracks = Tracks(maker, cameras, model.landmarks, deter)
            tracked, width = self.tracks.size, self.tracks.width
        self.sizes, self.evidence_size = (deter + tracked, stoch), hidden + 2 * width
        self._parts = (deter, width, width, tracked - 2 * width)
        self._activation = silu if maker.normed else tf.nn.relu
        inputs = hidden // 2 if maker.normed else hidden
        fed = stoch + actions + 2 * width
        self.input = Dense(maker, fed, inputs, "rssm/input", self._activation)
        self.cell = (NormedGRU if maker.normed else GRU)(maker, inputs, deter)
        self.prior_hidden = Dense(maker, deter, hidden, "rssm/prior_hidden", tf.nn.relu)
        self.prior_out = Dense(maker, hidden, 2 * stoch, "rssm/prior_out")
        # The posterior's first layer, in two parts: the observation's does not recur.
        self.embed = Dense(maker, code, hidden, "rssm/embed")
        self.posterior_hidden = Dense(maker, deter, hidden, "rssm/posterior_hidden")
        self.posterior_out = Dense(maker, hidden, 2 * stoch, "rssm/posterior_out")

    def initial(self, count: tf.Tensor | int) -> State:
        return State(*(tf.zeros([count, size]) for size in self.sizes))

    def fit(self, followed: Sequence[bool]) -> None:
        """Takes whether each camera's landmarks are worth following."""
        if self.tracks:
            self.tracks.fit(followed)

    @property
    def following(self) -> tf.Tensor | None:
        """Whether any camera's tracks are not muted. None if there are no tracks."""
        return self.tracks.following if self.tracks else None

    def split(self, features: tf.Tensor) -> State:
        return State(*tf.split(features, self.sizes, -1))

    def evidence(self, embedding: tf.Tensor, marks: Marks | None) -> tf.Tensor:
        """All that observing needs of `[N]` rows, as one tensor."""
        if not marks:
            return embedding
        gain = tf.tile(marks.gain, [1, 2])
        seen = gain * tf.reshape(marks.points, [-1, gain.shape[1]])
        return tf.concat([embedding, seen, 1 - gain], -1)

    def points(self, features: tf.Tensor) -> tf.Tensor:
        """Where `[N, F]` states have the landmarks, as `[N, 2, K]`."""
        points = self._unpack(self.split(features).deter)[1]
        return tf.reshape(points, [-1, 2, points.shape[1] // 2])

    def _unpack(self, deter: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """The GRU's memory, the landmarks' points, and what the GRU is told of them."""
        if not self.tracks:
            return deter, deter[:, :0], []
        memory, places, motion, _ = tf.split(deter, self._parts, -1)
        return memory, self.tracks.points(places), [places, motion]

    def _advance(self, state: State, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The next memory, and the points before it."""
        memory, points, told = self._unpack(state.deter)
        return self.cell(self.input(tf.concat([state.stoch, action, *told], -1)), memory), points

    def _predict(self, memory: tf.Tensor, before: tf.Tensor) -> tuple[tf.Tensor, Gaussian]:
        prior = _gaussian(self.prior_out(self.prior_hidden(memory)))
        if not self.tracks:
            return memory, prior
        tracks = self.tracks.describe(self.tracks.predict(before, memory), before)
        return tf.concat([memory, tracks], -1), prior

    def imagine_step(
        self, state: State, action: tf.Tensor, noise: tf.Tensor | None = None
    ) -> State:
        deter, prior = self._predict(*self._advance(state, action))
        return State(deter, prior.sample(noise))

    def observe_step(
        self, state: State, action: tf.Tensor, evidence: tf.Tensor, noise: tf.Tensor | None = None
    ) -> tuple[State, Gaussian]:
        memory, before = self._advance(state, action)
        deter, embedding = memory, evidence
        if self.tracks:
            embedding, seen, unseen = tf.split(evidence, [-1, *[self.tracks.width] * 2], -1)
            points = seen + unseen * self.tracks.predict(before, memory)
            deter = tf.concat([memory, self.tracks.describe(points, before)], -1)
        hidden = self._activation(self.posterior_hidden(memory) + embedding)
        posterior = _gaussian(self.posterior_out(hidden))
        return State(deter, posterior.sample(noise)), posterior

    def expected(self, deter: tf.Tensor, marks: Marks | None) -> Expected:
        """What was predicted of each of `[B, T]` observed states, as `[B * T]` rows."""
        length = deter.shape[1]

        def previous(x: tf.Tensor) -> tf.Tensor:
            windows = tf.reshape(x, [-1, length, x.shape[1]])
            return tf.reshape(tf.pad(windows[:, :-1], [[0, 0], [1, 0], [0, 0]]), x.shape)

        memory, points, _ = self._unpack(tf.reshape(deter, [-1, deter.shape[2]]))
        if not (self.tracks and marks):
            return Expected(*self._predict(memory, points), None)
        before = previous(points)
        error = self.tracks.error(before, memory, marks, marks.gain * previous(marks.gain))
        return Expected(*self._predict(memory, before), error)

    def observe(
        self,
        evidence: tf.Tensor,
        action: tf.Tensor,
        noise: tf.Tensor,
        unroll: bool = False,
        state: State | None = None,
    ) -> tuple[State, Gaussian]:
        """Filters `[B, T, ...]` sequences into posteriors, from `state` or else the empty one."""
        state = state or self.initial(action.shape[0] or tf.shape(action)[0])
        inputs = (action, evidence, noise)
        if unroll and action.shape[1] <= _LONGEST_UNROLL:
            steps = []
            for step in zip(*(tf.unstack(x, axis=1) for x in inputs), strict=True):
                steps.append(self.observe_step(state, *step))
                state = steps[-1][0]
            return tf.nest.map_structure(lambda *parts: tf.stack(parts, 1), *steps)
        outputs = tf.scan(
            lambda last, step: self.observe_step(last[0], *step),
            tf.nest.map_structure(_swap, inputs),
            (state, Gaussian(state.stoch, state.stoch)),
        )
        return tf.nest.map_structure(_swap, outputs)

    def imagine(self, state: State, action: tf.Tensor) -> State:
        """Follows the prior's mean from `[B, ...]` states through `[B, T, A]` actions."""
        return tf.nest.map_structure(_swap, tf.scan(self.imagine_step, _swap(action), state))


def _swap(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, 2])
