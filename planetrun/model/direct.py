"""The default world model, whose state holds each observation's code directly."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import constants, landmarks, losses, objectives
from planetrun.model.angles import Angles
from planetrun.model.camera import Camera
from planetrun.model.layers import Maker
from planetrun.model.objectives import ModelLoss, Term, Weights
from planetrun.model.rssm import DirectRSSM
from planetrun.model.vectors import Standardiser
from planetrun.model.world import Tensors, WorldModel, flat, recur
from planetrun.specs import Spec


class DirectModel(WorldModel):
    """A code is the standardised vectors, and then the code of each camera."""

    cameras: list[Camera]

    def __init__(self, maker: Maker, spec: Spec, settings: Settings) -> None:
        model, keys = settings.model, spec.keys("image")
        vectors = {key: spec.observations[key] for key in spec.keys("vector")}
        self._per_camera = model.code_size + 2 * model.landmarks
        measured, pictured = sum(x.size for x in vectors.values()), len(keys) * self._per_camera
        width, pairs = measured + pictured, len(keys) * math.comb(model.landmarks, 2)
        features = model.deter_size + 2 * width + pairs + model.stoch_size
        super().__init__(maker, spec, settings, features)
        self._widths, self.novel_size = (measured, pictured), width
        of_camera = np.arange(self._per_camera) < model.code_size
        self._learned = np.append(np.zeros(measured, bool), np.tile(of_camera, len(keys)))
        # Learned numbers mix what the agent moves with what it does not, and landmarks do not.
        self.compared = ~self._learned | (not model.landmarks)
        self.vectors = Standardiser(vectors) if vectors else None
        self.angles = Angles(width)
        self.cameras = [
            Camera(maker, spec.observations[key], model, self.features, f"camera{number}")
            for number, key in enumerate(keys)
        ]
        self.rssm = DirectRSSM(maker, model, spec.action.size, width, pairs)
        gains = [1, 1, constants.POLICY_CHANGE_GAIN, 1, 0]
        self.gains = np.repeat(np.array(gains, np.float32), self.rssm.sizes)

    def widen(
        self, ranges: Mapping[str, np.ndarray], agree: Callable[[list[float]], Sequence[float]]
    ) -> None:
        super().widen(ranges, agree)
        if self.vectors:
            joined = np.concatenate([ranges[key] for key in self._spec.keys("vector")], -1)
            self.angles.fit(joined, self.vectors.squash, agree)

    def code(self, observation: Tensors) -> tf.Tensor:
        codes = [
            camera.encode(camera.prepare(observation[key]))[0]
            for key, camera in zip(self._keys, self.cameras, strict=True)
        ]
        return self._joined(observation, codes)

    evidence = code

    def code_of(self, state: tf.Tensor) -> tf.Tensor:
        return self.rssm.split(state).code

    describe = code_of

    def columns(self, keys: Collection[str]) -> np.ndarray:
        pictured = np.array([key in keys for key in self._keys], bool)
        return np.append(super().columns(keys), pictured.repeat(self._per_camera))

    def novel(self, state: tf.Tensor) -> tf.Tensor:
        return self.rssm.split(state).change

    def observe_step(self, state: tf.Tensor, action: tf.Tensor, evidence: tf.Tensor) -> tf.Tensor:
        rssm, before = self.rssm, self.rssm.split(state)
        memory = rssm.cell(rssm.drive(before.code, before.change, action), before.memory)
        begun = tf.sign(tf.reduce_max(tf.abs(state), -1, keepdims=True))
        stoch = rssm.posterior(rssm.embed(evidence)).mean
        change = self.angles.shortest(evidence - before.code)
        return self._state(memory, evidence, begun * change, stoch)

    def imagine_step(
        self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor | None = None
    ) -> tf.Tensor:
        rssm, before = self.rssm, self.rssm.split(state)
        drive = rssm.drive(before.code, before.change, action)
        memory = rssm.cell(drive, before.memory)
        change, prior = rssm.predict(drive, memory)
        change = tf.clip_by_value(change, -constants.LARGEST_CHANGE, constants.LARGEST_CHANGE)
        code = self.angles.within(before.code + change)
        return self._state(memory, code, change, prior.sample(noise))

    def decode(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        observation = {k: x.draw(state) for k, x in zip(self._keys, self.cameras, strict=True)}
        if self.vectors:
            observation |= self.vectors.restore(self.code_of(state)[:, : self._widths[0]])
        return observation

    def loss(self, batch: Mapping[str, Any], weights: Weights, unroll: bool = False) -> ModelLoss:
        scales, shift = self._settings.loss, self._settings.train.shift
        size = batch["mask"].shape[0]

        def windows(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [size, -1, *x.shape[1:]])

        observation = tf.nest.map_structure(flat, batch["observation"])
        offsets = objectives.window_seeds(batch) % (2 * shift + 1) - shift if shift else None
        cameras = dict(zip(self._keys, self.cameras, strict=True))
        seen = {key: camera.prepare(observation[key], offsets) for key, camera in cameras.items()}
        encoded = [camera.encode(seen[key]) for key, camera in cameras.items()]
        code = windows(self._joined(observation, [x for x, _ in encoded]))
        latent, change = self._filter(code, batch, unroll)
        states = latent.states

        terms = self._shared_terms(batch, weights, states, latent.embedding)
        error = self._code_error(change[:, 1:], code[:, 1:] - code[:, :-1])
        name = "reconstruction/vectors" if self.vectors else "loss/codes"
        terms[name] = Term(error, weights.transitions, scales.vectors)
        terms |= self._overshooting_terms(batch, weights, states, code, unroll)
        for key, camera in cameras.items():
            error = camera.error(*objectives.decoded(batch, weights, (flat(states), seen[key])))
            terms[f"reconstruction/{key}"] = Term(windows(error), weights.decoded, scales.frames)
        if cameras:
            blur = windows(tf.reduce_mean([x for _, x in encoded], 0))
            terms["loss/landmarks"] = Term(blur, weights.rows, scales.landmarks)
            predicted, real = (
                tf.gather(x, np.flatnonzero(self._learned), axis=2)
                for x in (code[:, :-1] + change[:, 1:], code)
            )
            temperature = constants.CONTRASTIVE_TEMPERATURE
            error = losses.contrastive(predicted, real, batch["mask"], temperature)
            terms["loss/contrastive"] = Term(error, weights.transitions, scales.contrastive)
        return objectives.total(terms, latent, weights, scales)

    def _state(
        self, memory: tf.Tensor, code: tf.Tensor, change: tf.Tensor, stoch: tf.Tensor
    ) -> tf.Tensor:
        count, measured = self._settings.model.landmarks, self._widths[0]
        ends = range(measured + self._per_camera, code.shape[1] + 1, self._per_camera)
        near = [landmarks.nearness(code[:, end - 2 * count : end]) for end in ends if count > 1]
        return tf.concat([memory, code, change, *near, stoch], -1)

    def _joined(self, observation: Tensors, codes: list[tf.Tensor]) -> tf.Tensor:
        return tf.concat(
            [*([self.vectors.prepare(observation)] if self.vectors else []), *codes], -1
        )

    def _filter(
        self, code: tf.Tensor, batch: Mapping[str, Any], unroll: bool
    ) -> tuple[objectives.Latent, tf.Tensor]:
        """`observe` for `[B, L, W]` codes. Also gives the change that was predicted for each."""
        rssm, (size, length) = self.rssm, code.shape[:2]

        def windows(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [size, length, -1])

        def earlier(x: tf.Tensor) -> tf.Tensor:
            return flat(tf.pad(x[:, :-1], [[0, 0], [1, 0], [0, 0]]))

        embedding = rssm.embed(flat(code))
        posterior = tf.nest.map_structure(windows, rssm.posterior(embedding))
        change = tf.pad(self.angles.shortest(code[:, 1:] - code[:, :-1]), [[0, 0], [1, 0], [0, 0]])
        stoch = posterior.sample(batch["noise"]["latent"])
        blank = tf.zeros([size, rssm.sizes[0]])
        drive = rssm.drive(earlier(code), earlier(change), flat(batch["action"]))
        memory = recur(lambda last, x: rssm.cell(x, last), blank, (windows(drive),), unroll)
        expected, prior = tf.nest.map_structure(windows, rssm.predict(drive, flat(memory)))
        states = windows(self._state(*map(flat, (memory, code, change, stoch))))
        return objectives.Latent(states, windows(embedding), memory, posterior, prior), expected

    def _overshooting_terms(
        self,
        batch: Mapping[str, Any],
        weights: Weights,
        states: tf.Tensor,
        code: tf.Tensor,
        unroll: bool,
    ) -> dict[str, Term]:
        """The losses of imagining each window in stretches, as the planner will have to."""
        scales, (size, length) = self._settings.loss, code.shape[:2]
        steps = min(scales.overshooting, length - 1)
        first = length - (length - 1) // steps * steps  # The first row that is imagined.
        starts = flat(states[:, first - 1 : -1 : steps])
        action = tf.reshape(batch["action"][:, first:], [starts.shape[0], steps, -1])
        imagined = tf.reshape(self.imagine(starts, action, unroll), [size, length - first, -1])
        weight = weights.acted[:, first:]
        origin = tf.reshape(tf.repeat(self.code_of(starts), steps, 0), code[:, first:].shape)
        error = self._code_error(self.code_of(imagined) - origin, code[:, first:] - origin)
        terms = {"loss/overshooting": Term(error, weight, scales.vectors)}
        truth = batch["reward"][:, first:], batch["terminal"][:, first:]
        reward, ending = self._outcome_errors(imagined, *truth)
        terms["loss/prior_termination"] = Term(ending, weight, scales.termination)
        if self._spec.reward:
            terms["loss/prior_reward"] = Term(reward, weight, scales.prior_reward)
        return terms

    def _code_error(self, predicted: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        """`[B, T]`, of changes in the code. It never pulls at the real ones, which would vanish.

        The learned numbers together count as much as the vectors and the landmarks together.
        """
        learned = self._learned
        sizes = np.where(learned, constants.LEARNED_ERROR, constants.MEASURED_ERROR).astype("f")
        error = losses.pseudo_huber(
            self.angles.shortest(predicted - tf.stop_gradient(change)), sizes
        )
        counts = np.where(learned, learned.sum(), (~learned).sum()).astype("f")
        return tf.reduce_sum(error / counts, -1)
