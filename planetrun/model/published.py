"""PlaNet's world model as published, in which all that is seen passes through the latent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import custom, losses, objectives
from planetrun.model.convolutions import ConvCodec
from planetrun.model.frames import PatchCodec
from planetrun.model.layers import Maker
from planetrun.model.objectives import ModelLoss, Term, Weights
from planetrun.model.rssm import RSSM, Gaussian
from planetrun.model.vectors import VectorCodec
from planetrun.model.world import Tensors, WorldModel, flat, recur
from planetrun.specs import Spec


class Autoencoder(WorldModel):
    """The encoders and decoders of such a model."""

    vectors: VectorCodec | None

    def __init__(self, maker: Maker, spec: Spec, settings: Settings, features: int) -> None:
        super().__init__(maker, spec, settings, features)
        model = settings.model
        codec = ConvCodec if model.decoder == "conv" else PatchCodec
        self.cameras = [
            codec(maker, spec.observations[key], model, features, f"camera{number}")
            for number, key in enumerate(self._keys)
        ]
        vectors = {key: spec.observations[key] for key in spec.keys("vector")}
        self.vectors = VectorCodec(maker, vectors, model.hidden_size, features) if vectors else None
        # The user's own, in place of the cameras'.
        self.encoders = [
            custom.encoder(model.encoder, spec.observations[key], maker.rng)
            for key in (self._keys if ":" in model.encoder else ())
        ]
        self._code_size = sum(x.size for x in self.encoders) + model.hidden_size * bool(vectors)
        for camera in self.cameras[len(self.encoders) :]:
            if isinstance(camera, PatchCodec):
                camera.code = maker.hidden(camera.raw_size, 2 * model.hidden_size, "camera/code")
            self._code_size += camera.raw_size if codec is ConvCodec else 2 * model.hidden_size
        self.gains, self.novel_size = np.ones(features, np.float32), model.stoch_size

    def decode(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        observation = {
            key: camera.restore(camera.decode(state))
            for key, camera in zip(self._keys, self.cameras, strict=True)
        }
        if self.vectors:
            observation |= self.vectors.restore(self.vectors.decode(state))
        return observation

    def code(self, observation: Tensors) -> tf.Tensor:
        assert self.vectors
        return self.vectors.prepare(observation)

    def code_of(self, state: tf.Tensor) -> tf.Tensor:
        assert self.vectors
        return self.vectors.decode(state)

    def novel(self, state: tf.Tensor) -> tf.Tensor:
        return state[:, -self.novel_size :]

    def _prepare(self, observation: Tensors, seeds: tf.Tensor | None = None) -> list[tf.Tensor]:
        """An `[N, D]` input and target for each camera, and one for all vectors.

        Args:
            seeds: `[B, 2]` for the noise on pixels, where the rows are B windows of one length.
        """
        inputs = []
        for key, camera in zip(self._keys, self.cameras, strict=True):
            frames = observation[key]
            if seeds is not None and isinstance(camera, ConvCodec):
                shape = [frames.shape[0] // seeds.shape[0], 64, 64, frames.shape[3]]
                dither = [tf.random.stateless_uniform(shape, seed) for seed in tf.unstack(seeds)]
                inputs.append(camera.prepare(frames, tf.concat(dither, 0)))
            else:
                inputs.append(camera.prepare(frames))
        return inputs + ([self.vectors.prepare(observation)] if self.vectors else [])

    def _encode(self, observation: Tensors, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        codes = [
            encoder(custom.encoder_input(observation[key]))
            for key, encoder in zip(self._keys, self.encoders, strict=False)
        ]
        for camera, x in list(zip(self.cameras, inputs, strict=False))[len(codes) :]:
            raw = camera.raw_code(x)
            codes.append(camera.code(raw) if isinstance(camera, PatchCodec) else raw)
        return codes + ([self.vectors.encode(inputs[-1])] if self.vectors else [])


class PublishedModel(Autoencoder):
    def __init__(self, maker: Maker, spec: Spec, settings: Settings) -> None:
        model = settings.model
        super().__init__(maker, spec, settings, model.deter_size + model.stoch_size)
        self.rssm = RSSM(maker, model, spec.action.size, self._code_size)

    def evidence(self, observation: Tensors) -> tf.Tensor:
        return self.rssm.embed(tf.concat(self._encode(observation, self._prepare(observation)), -1))

    def observe_step(self, state: tf.Tensor, action: tf.Tensor, evidence: tf.Tensor) -> tf.Tensor:
        return self._filter(state, action, evidence, None)[0]

    def imagine_step(
        self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor | None = None
    ) -> tf.Tensor:
        memory = self.rssm.advance(state, action)
        return tf.concat([memory, self.rssm.prior(memory).sample(noise)], -1)

    def loss(self, batch: Mapping[str, Any], weights: Weights, unroll: bool = False) -> ModelLoss:
        scales, size = self._settings.loss, batch["mask"].shape[0]

        def windows(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [size, -1, *x.shape[1:]])

        observation = tf.nest.map_structure(flat, batch["observation"])
        inputs = self._prepare(observation, objectives.window_seeds(batch))
        embedding = windows(self.rssm.embed(tf.concat(self._encode(observation, inputs), -1)))
        blank = tf.zeros([size, self.novel_size])
        states, posterior = recur(
            lambda last, *row: self._filter(last[0], *row),
            (tf.zeros([size, self.features]), Gaussian(blank, blank)),
            (batch["action"], embedding, batch["noise"]["latent"]),
            unroll,
        )
        memory = tf.split(states, self.rssm.sizes, -1)[0]
        prior = tf.nest.map_structure(windows, self.rssm.prior(flat(memory)))

        terms = self._shared_terms(batch, weights, states, embedding)
        for key, camera, target in zip(self._keys, self.cameras, inputs, strict=False):
            source, target = objectives.decoded(batch, weights, (flat(states), target))
            error = windows(losses.squared_error(camera.decode(source), target))
            terms[f"reconstruction/{key}"] = Term(error, weights.decoded, scales.frames)
        if self.vectors:
            error = losses.squared_error(self.vectors.decode(flat(states)), inputs[-1])
            terms["reconstruction/vectors"] = Term(windows(error), weights.rows, scales.vectors)
        latent = objectives.Latent(states, embedding, memory, posterior, prior)
        return objectives.total(terms, latent, weights, scales)

    def _filter(
        self, state: tf.Tensor, action: tf.Tensor, embedding: tf.Tensor, noise: tf.Tensor | None
    ) -> tuple[tf.Tensor, Gaussian]:
        memory = self.rssm.advance(state, action)
        posterior = self.rssm.posterior(memory, embedding)
        return tf.concat([memory, posterior.sample(noise)], -1), posterior
