"""The monitor's limits, and its check of one observation."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from planetrun.policy.monitor import calibration
from planetrun.policy.monitor.glance import STALE_STEPS, Glance, Tensors, scaled
from planetrun.specs import Episode, Spec


class Monitor(tf.Module):
    """Follows `agent.interface.Monitor`. An observation is unfamiliar if:

    - one of its `Glance.distances` is large,
    - a sensor is much fainter than ever, as a black frame is, or radians in place of degrees, or
    - a camera's frame stays the same while the robot moves.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._glance = glance = Glance(spec)

        def kept(name: str, *shape: int) -> tf.Variable:
            return tf.Variable(np.zeros(shape, "f"), trainable=False, name=f"monitor/{name}")

        width = sum(glance.sizes)
        self.mean, self.gain = kept("mean", width), kept("gain", width)
        self.whitening = kept("whitening", width, width)
        self.limits = kept("limits", len(glance.sizes) + 1)
        self.faintest = kept("faintest", len(spec.observations))
        if glance.cameras:  # Sharing an empty variable between workers crashes them.
            self.stale = kept("stale", len(glance.cameras))
        digests: dict[str, calibration.Digest | None] = {}
        self._digests = lambda: digests  # Hidden from checkpoints and exports.

    @property
    def calibrated(self) -> bool:
        return bool(self.limits.numpy().any())

    def calibrate(self, episodes: Mapping[str, Callable[[], Episode | None]]) -> None:
        known = self._digests()
        if known.keys() == episodes.keys():
            return
        for identity in known.keys() - episodes.keys():
            del known[identity]
        with tf.device("CPU:0"):
            for identity in episodes.keys() - known.keys():
                episode = episodes[identity]()
                known[identity] = calibration.digest(self._glance, episode) if episode else None
            digests = [x for identity in episodes if (x := known[identity])]
            values = calibration.fit(self._glance, digests) if digests else {}
        for name, value in values.items():
            if value.size:
                getattr(self, name).assign(value.astype(np.float32))

    def initial_state(self, envs: int) -> dict[str, tf.Tensor]:
        """For each camera: its last thumbnail, the pose when that was new, and the steps since."""
        *thumbnails, pose = self._glance.sizes
        seen = {
            f"glance{i}": tf.zeros([envs, size + pose + 1]) for i, size in enumerate(thumbnails)
        }
        return seen | {"uncertainty": tf.zeros([envs])}

    def step(self, observation: Tensors, state: Tensors) -> dict[str, tf.Tensor]:
        glance, following = self._glance, {}
        *thumbnails, pose = parts = glance(observation)
        distances = glance.distances(tf.concat(parts, -1), self.mean, self.gain, self.whitening)
        strengths = glance.strengths(observation, thumbnails) + 0.01 * self.faintest + 1e-30
        scores = [distances / self.limits, self.faintest / strengths]
        pose = scaled(pose, *(x[-glance.sizes[-1] :] for x in (self.mean, self.gain)))
        for number, now in enumerate(thumbnails):
            name = f"glance{number}"
            before, anchor, steps = tf.split(state[name], [now.shape[1], pose.shape[1], 1], -1)
            same = tf.reduce_max(tf.abs(now - before), -1, keepdims=True) == 0
            anchor, steps = tf.where(same, anchor, pose), tf.where(same, steps + 1, 0.0)
            moved = tf.sqrt(tf.reduce_sum(tf.square(pose - anchor), -1, keepdims=True))
            missed = (moved if glance.vectors else steps) / self.stale[number]
            scores.append(tf.where(steps < STALE_STEPS, 0.0, missed))
            following[name] = tf.concat([now, anchor, steps], -1)
        return following | {"uncertainty": tf.reduce_max(tf.concat(scores, -1), -1)}
