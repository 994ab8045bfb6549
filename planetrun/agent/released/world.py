"""The world model of config versions 1 and 2: PlaNet's, with landmarks tracked in its state."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.config.settings import ModelSettings, Settings
from planetrun.model.landmarks import Finder, Marks, pair_offsets
from planetrun.model.layers import Dense, Maker, silu
from planetrun.model.patches import Patches
from planetrun.model.published import Autoencoder
from planetrun.model.rssm import GRU, gaussian
from planetrun.model.world import Tensors
from planetrun.specs import Spec

# In an image that spans -1..1: a brisk step, the distance below which things count as touching,
# and that within which a direction fades out.
_STEP, _CLOSE, _NO_BEARING = 0.1, 0.05, 0.1
# These make places and nearness vary about as much as the rest of the state.
_PLACE, _NEAR = 2.0, 0.2


def _differences(cameras: int, count: int) -> np.ndarray:
    """Maps `[N, 2 * K]` points to the offsets `[N, 2 * pairs]` of all pairs in the same camera."""
    return np.kron(np.eye(2 * cameras, dtype="f"), pair_offsets(count))


def _tracked(cameras: int, count: int) -> int:
    return cameras * (4 * count + count * (count - 1) // 2)


def _gain(marks: Marks) -> tf.Tensor:
    """`[N, K]`, how far each landmark replaces its track."""
    return tf.clip_by_value(2 * marks.trust[:, 0] - 0.1, 0.1, 1.0)


class _JudgedFinder(Finder):
    def __init__(self, maker: Maker, layout: Patches, count: int) -> None:
        super().__init__(maker, layout, count, "landmarks")
        # Whether the background keeps still, and whether the landmarks were worth following.
        self.still, self.followed = tf.Variable(0.0), tf.Variable(1.0)


class _Landmarks(tf.Module):
    def __init__(self, maker: Maker, layouts: list[Patches], model: ModelSettings) -> None:
        super().__init__()
        self.finders = [_JudgedFinder(maker, layout, model.landmarks) for layout in layouts]
        self._total = model.landmarks * len(layouts)
        self._differences = _differences(len(layouts), model.landmarks)
        inputs = 5 * self._total + self._differences.shape[1]
        self.code = maker.hidden(inputs, 2 * model.hidden_size, "landmarks/code")

    def find(self, frames: list[tf.Tensor]) -> Marks:
        found = [x(x.layout.prepare(one)) for x, one in zip(self.finders, frames, strict=True)]
        return Marks(*(tf.concat(parts, -1) for parts in zip(*found, strict=True)))

    def encode(self, marks: Marks) -> tf.Tensor:
        """With the direction from each landmark to each other."""
        offsets = tf.matmul(tf.reshape(marks.points, [-1, 2 * self._total]), self._differences)
        y, x = tf.split(offsets, 2, -1)
        members = np.abs(self._differences[: self._total, : y.shape[1]])
        both_gains = tf.exp(tf.matmul(tf.math.log(_gain(marks)), members))
        used = tf.repeat([1 * x.followed for x in self.finders], y.shape[1] // len(self.finders))
        scale = used * both_gains * tf.math.rsqrt(y * y + x * x + _NO_BEARING**2)
        return self.code(tf.concat([marks.code, y * scale, x * scale], -1))


class _Tracks(tf.Module):
    """Describes `[N, 2 * K]` points by their places, their motion and the nearness of each pair."""

    def __init__(self, maker: Maker, cameras: int, model: ModelSettings) -> None:
        super().__init__()
        self.width = 2 * cameras * model.landmarks
        self._differences = _differences(cameras, model.landmarks)
        self.move = Dense(maker, model.deter_size, self.width, "tracks/move")
        self.strength = tf.Variable(np.ones(_tracked(cameras, model.landmarks), "f"))

    def points(self, places: tf.Tensor) -> tf.Tensor:
        return places / (_PLACE * self.strength[: self.width])

    def predict(self, before: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(before + _STEP * self.move(memory), -1.0, 1.0)

    def describe(self, points: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
        y, x = tf.split(tf.square(tf.matmul(points, self._differences)), 2, -1)
        near = -_NEAR * tf.math.log(y + x + _CLOSE**2)
        motion = tf.tanh((points - before) / _STEP)
        return self.strength * tf.concat([_PLACE * points, motion, near], -1)


class _NormedGRU(tf.Module):
    def __init__(self, maker: Maker, inputs: int, size: int) -> None:
        super().__init__()
        self.gates = Dense(maker, inputs + size, 3 * size, "gru/gates", norm=True)

    def __call__(self, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        reset, update, new = tf.split(self.gates(tf.concat([x, state], -1)), 3, -1)
        return state + tf.sigmoid(update - 1) * (tf.tanh(tf.sigmoid(reset) * new) - state)


class _RSSM(tf.Module):
    def __init__(
        self, maker: Maker, model: ModelSettings, actions: int, code: int, cameras: int
    ) -> None:
        super().__init__()
        deter, stoch, hidden = model.deter_size, model.stoch_size, model.hidden_size
        self.tracks = _Tracks(maker, cameras, model) if cameras and model.landmarks else None
        width = self.tracks.width if self.tracks else 0
        self._parts = (deter, width, width, _tracked(cameras, model.landmarks) - 2 * width, stoch)
        self._activation = silu if maker.normed else tf.nn.relu
        inputs = hidden // 2 if maker.normed else hidden
        self.input = Dense(maker, stoch + actions + 2 * width, inputs, "input", self._activation)
        self.cell = (_NormedGRU if maker.normed else GRU)(maker, inputs, deter)
        self.prior_hidden = Dense(maker, deter, hidden, "prior_hidden", tf.nn.relu)
        self.prior_out = Dense(maker, hidden, 2 * stoch, "prior_out")
        self.embed = Dense(maker, code, hidden, "embed")
        self.posterior_hidden = Dense(maker, deter, hidden, "posterior_hidden")
        self.posterior_out = Dense(maker, hidden, 2 * stoch, "posterior_out")

    def points(self, state: tf.Tensor) -> tf.Tensor:
        """`[N, 2 * K]`"""
        assert self.tracks
        return self.tracks.points(tf.split(state, self._parts, -1)[1])

    def step(
        self,
        state: tf.Tensor,
        action: tf.Tensor,
        evidence: tf.Tensor | None,
        noise: tf.Tensor | None,
    ) -> tf.Tensor:
        """Follows the posterior, or without evidence the prior."""
        memory, places, motion, _, stoch = tf.split(state, self._parts, -1)
        memory = self.cell(self.input(tf.concat([stoch, action, places, motion], -1)), memory)
        parts = [memory]
        if tracks := self.tracks:
            before = tracks.points(places)
            points = tracks.predict(before, memory)
            if evidence is not None:
                evidence, seen, unseen = tf.split(evidence, [-1, tracks.width, tracks.width], -1)
                points = seen + unseen * points
            parts.append(tracks.describe(points, before))
        if evidence is None:
            latent = self.prior_out(self.prior_hidden(memory))
        else:
            latent = self.posterior_out(self._activation(self.posterior_hidden(memory) + evidence))
        return tf.concat([*parts, gaussian(latent).sample(noise)], -1)


class Percept(NamedTuple):
    embedding: tf.Tensor
    marks: Marks | None


class TrackingModel(Autoencoder):
    def __init__(self, maker: Maker, spec: Spec, settings: Settings) -> None:
        model, cameras = settings.model, len(spec.keys("image"))
        features = model.deter_size + _tracked(cameras, model.landmarks) + model.stoch_size
        super().__init__(maker, spec, settings, features)
        self.landmarks, code = None, self._code_size
        if model.landmarks and cameras:
            layouts = [
                x if isinstance(x, Patches) else Patches(spec.observations[key], "layout")
                for key, x in zip(self._keys, self.cameras, strict=True)
            ]
            self.landmarks, code = _Landmarks(maker, layouts, model), code + 2 * model.hidden_size
        self.rssm = _RSSM(maker, model, spec.action.size, code, cameras)

    def see(self, observation: Tensors) -> Percept:
        codes, marks = self._encode(observation, self._prepare(observation)), None
        if self.landmarks:
            marks = self.landmarks.find([observation[key] for key in self._keys])
            if self._settings.model.encoder == "keypoints":  # They need a still background.
                for number, finder in enumerate(self.landmarks.finders):
                    codes[number] *= finder.still
            codes.append(self.landmarks.encode(marks))
        return Percept(self.rssm.embed(tf.concat(codes, -1)), marks)

    def evidence(self, observation: Tensors) -> tf.Tensor:
        return self.evidence_of(self.see(observation))

    def evidence_of(self, percept: Percept) -> tf.Tensor:
        embedding, marks = percept
        if not marks:
            return embedding
        gain = tf.tile(_gain(marks), [1, 2])
        seen = gain * tf.reshape(marks.points, [-1, gain.shape[1]])
        return tf.concat([embedding, seen, 1 - gain], -1)

    def observe_step(self, state: tf.Tensor, action: tf.Tensor, evidence: tf.Tensor) -> tf.Tensor:
        return self.rssm.step(state, action, evidence, None)

    def imagine_step(
        self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor | None = None
    ) -> tf.Tensor:
        return self.rssm.step(state, action, None, noise)

    def points(self, state: tf.Tensor) -> tf.Tensor:
        """Where `[N, F]` states have the landmarks, as `[N, 2, K]`."""
        points = self.rssm.points(state)
        return tf.reshape(points, [-1, 2, points.shape[1] // 2])
