"""The world model: codecs, the RSSM, and the head for reward and termination."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import custom, tracks
from planetrun.model.convolutions import ConvCodec
from planetrun.model.frames import PatchCodec
from planetrun.model.landmarks import Landmarks, Marks
from planetrun.model.layers import MLP, Maker
from planetrun.model.patches import Patches
from planetrun.model.rssm import RSSM
from planetrun.model.vectors import VectorCodec
from planetrun.specs import Spec

# Makes an untrained model expect episodes to go on.
_TERMINAL_BIAS = -5.0


class Percept(NamedTuple):
    embedding: tf.Tensor  # `[N, E]`
    marks: Marks | None
    evidence: tf.Tensor  # Both, for the RSSM.


class WorldModel(tf.Module):
    """Its methods take `[N, ...]` rows. Rewards are in units of `reward_scale`."""

    def __init__(self, maker: Maker, spec: Spec, settings: Settings) -> None:
        super().__init__()
        model = settings.model
        self._keys = tuple(spec.keys("image"))
        tracked = tracks.size(len(self._keys), model.landmarks)
        features = self.features = model.deter_size + tracked + model.stoch_size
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
        self._needs_still = model.encoder == "keypoints"
        sizes = [encoder.size for encoder in self.encoders]
        sizes += [codec.code_size for codec in self.codecs[len(sizes) :]]
        self.landmarks = None
        if model.landmarks and self.cameras:
            layouts = [
                x if isinstance(x, Patches) else Patches(spec.observations[key], f"layout{number}")
                for number, (key, x) in enumerate(zip(self._keys, self.cameras, strict=True))
            ]
            shapes = model.landmarks, model.hidden_size, spec.action.size
            self.landmarks = Landmarks(maker, layouts, *shapes)
            sizes.append(self.landmarks.code_size)
        self.rssm = RSSM(maker, model, spec.action.size, sum(sizes), len(self._keys))
        self.head = MLP(maker, features, model.hidden_size, 2, "outcome", gain=0.0)
        self.reward_scale = tf.Variable(1.0, trainable=False, name="reward_scale")
        self.extra_loss = (
            custom.loss(settings, spec, features, maker.rng.spawn(1)[0])
            if settings.loss.extra
            else None
        )

    @property
    def codecs(self) -> list[PatchCodec | ConvCodec | VectorCodec]:
        """One for each camera, then one for all vectors."""
        return [*self.cameras, *([self.vectors] if self.vectors else [])]

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        """Sets the normalisation from some stored observations, once, before training."""
        for key, camera in zip(self._keys, self.cameras, strict=True):
            camera.fit(sample[key])
        if self.landmarks:
            self.rssm.fit(self.landmarks.fit([sample[key] for key in self._keys]))
        if self.vectors:
            self.vectors.fit(sample)

    def review(
        self, batches: Iterable[Mapping[str, Any]], agree: Callable[[list[bool]], Sequence[bool]]
    ) -> None:
        """Mutes the tracks that actions do not steer, once the landmarks have locked on.

        Args:
            agree: Gives every worker the same verdicts.
        """
        if not self.landmarks or all(self.landmarks.still):
            return
        steps, actions = [], []
        for batch in batches:
            frames = [np.concatenate(batch["observation"][key]) for key in self._keys]
            points = self.landmarks.find(self.landmarks.prepare(frames)).points.numpy()
            moved = np.diff(points.reshape(*batch["acted"].shape, *points.shape[1:]), axis=1)
            real = batch["acted"][:, 1:] > 0
            steps.append(moved[real])
            actions.append(batch["action"][:, 1:][real])
        unsteered = self.landmarks.unsteered(np.concatenate(steps), np.concatenate(actions))
        self.rssm.fit(self.landmarks.mute(agree(unsteered)))

    def prepare(
        self, observation: Mapping[str, tf.Tensor], seeds: tf.Tensor | None = None, shift: int = 0
    ) -> list[tf.Tensor]:
        """Normalises stored observations into an `[N, D]` input and target for each codec.

        Args:
            seeds: `[B, 2]` for the shift, or for the pixel noise of the published model, where
                the rows are B sequences of one length.
            shift: The most pixels by which each sequence moves, so that it cannot be memorised.
        """
        inputs = []
        for key, camera in zip(self._keys, self.cameras, strict=True):
            frames = observation[key]
            if seeds is not None and isinstance(camera, ConvCodec):
                shape = [frames.shape[0] // seeds.shape[0], 64, 64, frames.shape[3]]
                dither = [tf.random.stateless_uniform(shape, seed) for seed in tf.unstack(seeds)]
                inputs.append(camera.prepare(frames, tf.concat(dither, 0)))
            elif seeds is not None and shift and not self.encoders:
                offsets = seeds % (2 * shift + 1) - shift
                inputs.append(camera.prepare_shifted(frames, offsets))
            else:
                inputs.append(camera.prepare(frames))
        return inputs + ([self.vectors.prepare(observation)] if self.vectors else [])

    def see(self, observation: Mapping[str, tf.Tensor]) -> Percept:
        return self.perceive(observation, self.prepare(observation))

    def perceive(self, observation: Mapping[str, tf.Tensor], inputs: list[tf.Tensor]) -> Percept:
        """Encodes stored observations, given what `prepare` made of them."""
        codes = [
            encoder(custom.encoder_input(observation[key]))
            for key, encoder in zip(self._keys, self.encoders, strict=False)
        ]
        rest = list(zip(self.codecs, inputs, strict=True))[len(codes) :]
        codes += [codec.encode(x) for codec, x in rest]
        marks = None
        if self.landmarks:
            patches = inputs[: len(self.cameras)]
            if isinstance(self.cameras[0], ConvCodec):
                patches = self.landmarks.prepare([observation[key] for key in self._keys])
            marks = self.landmarks.find(patches)
            # Keypoints weigh every pixel that differs from the background, so need a still one.
            for number, still in enumerate(self.landmarks.still if self._needs_still else ()):
                codes[number] *= still
            codes.append(self.landmarks.encode(marks))
        embedding = self.rssm.embed(tf.concat(codes, -1))
        return Percept(embedding, marks, self.rssm.evidence(embedding, marks))

    def decode(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """Predicts observations, as float32 in the stored units."""
        observation = {
            key: camera.restore(camera.decode(features))
            for key, camera in zip(self._keys, self.cameras, strict=True)
        }
        if self.vectors:
            observation |= self.vectors.restore(self.vectors.decode(features))
        return observation

    def outcome(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The reward `[N]` for entering each state, and the logit `[N]` of its being terminal."""
        reward, terminal = tf.unstack(self.head(features), 2, axis=-1)
        return reward, terminal + _TERMINAL_BIAS
