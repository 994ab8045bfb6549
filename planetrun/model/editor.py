"""Draws a predicted frame by editing the last one seen, so what does not move stays sharp.

It only draws. Nothing that the world model or a policy learns depends on it.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.clip import CONTEXT, HORIZON, Reference
from planetrun.config.settings import ModelSettings
from planetrun.model import constants
from planetrun.model.direct import DirectModel
from planetrun.model.layers import Dense, Maker
from planetrun.model.patches import channel_span, spaced
from planetrun.model.world import flat, recur
from planetrun.observations import ObservationSpec
from planetrun.specs import Spec

_CELLS = 16  # Along a frame's longer side.
_CONVOLUTIONS = 2
# Added to a frame's mean squared error under the square root. Less is below a camera's noise.
_LEAST_ERROR = 1e-5


class FrameEditor(tf.Module):
    """For each pixel of one camera, a gate chooses between the frame seen and a painted one.

    The paint starts from the world model's own drawing. Frames are handled as cells
    `[N * cells, pixels * colours]`, less the median frame, with a range of 2.
    """

    def __init__(
        self, maker: Maker, spec: ObservationSpec, model: ModelSettings, inputs: int, name: str
    ) -> None:
        super().__init__()
        self._shape, self._side = spec.shape, math.ceil(max(spec.shape[:2]) / _CELLS)
        self._rows, self._columns = (math.ceil(x / self._side) for x in spec.shape[:2])
        cells, width = self._rows * self._columns, self._side**2 * spec.shape[2]
        channels, wide = model.editor, 8 * model.editor
        self.first = maker.hidden(inputs, wide, f"{name}/first")
        self.second = maker.hidden(wide, wide, f"{name}/second")
        self.map = Dense(maker, wide, cells * math.ceil(channels / 4), f"{name}/map")
        self.points = Dense(maker, wide + inputs, 2 * model.keypoints, f"{name}/points", gain=2.0)
        self.mix = Dense(maker, math.ceil(channels / 4) + model.keypoints, channels, f"{name}/mix")
        self.whole = Dense(maker, wide, channels, f"{name}/whole", gain=0.3)
        self.stem = Dense(maker, 3 * width, channels, f"{name}/stem", gain=4.0)
        self.places = tf.Variable(np.zeros(cells * channels, "f"), name=f"{name}/places")
        self.kernels = [
            maker.weights((3, 3, channels, channels), 9 * channels, 1.0, f"{name}/kernel{i}")
            for i in range(_CONVOLUTIONS)
        ]
        self.gate = Dense(maker, channels, width, f"{name}/gate", gain=0.3)
        self.paint = Dense(maker, channels, width, f"{name}/paint", gain=0.1)
        self.background, self.gain = (
            tf.Variable(np.ones(cells * width, "f"), trainable=False, name=f"{name}/{part}")
            for part in ("background", "gain")
        )

    def fit(self, sample: np.ndarray) -> None:
        background = np.median(spaced(sample), axis=0, keepdims=True).astype(np.float32)
        self.background.assign(self._cut(background)[0])
        gain = np.tile(2 / channel_span(sample), self.gain.shape[0] // self._shape[2])
        self.gain.assign(gain)

    def cells(self, frames: tf.Tensor) -> tf.Tensor:
        x = (tf.cast(self._cut(frames), tf.float32) - self.background) * self.gain
        return tf.reshape(x, [-1, self.paint.kernel.shape[1]])

    def frames(self, cells: tf.Tensor) -> tf.Tensor:
        """Undoes `cells`."""
        (height, width, colours), side = self._shape, self._side
        x = tf.reshape(cells, [-1, self.gain.shape[0]]) / self.gain + self.background
        x = tf.transpose(tf.reshape(x, [-1, self._columns, side, side * colours]), [0, 2, 1, 3])
        x = tf.reshape(x, [-1, self._rows * side, self._columns * side, colours])
        return x[:, :height, :width]

    def __call__(
        self, seen: tf.Tensor, drawn_then: tf.Tensor, drawn: tf.Tensor, change: tf.Tensor
    ) -> tf.Tensor:
        """Takes cells of the frame seen, and of the drawings of it and of the one to predict."""
        channels, cells = self.stem.kernel.shape[1], self._rows * self._columns
        trunk = self.first(change)
        trunk += self.second(trunk)
        points = tf.tanh(constants.POINT_GAIN * self.points(tf.concat([trunk, change], -1)))
        blobs = self._blobs(points)
        sketch = tf.reshape(self.map(trunk), [-1, self.map.kernel.shape[1] // cells])
        local = self.stem(tf.concat([seen, drawn, 2 * (drawn - drawn_then)], -1))
        # Added as whole frames, since oneDNN's fusion of a sum with a dense layer fails.
        parts = (
            local,
            self.mix(tf.concat([sketch, blobs], -1)),
            tf.tile(self.whole(trunk), [1, cells]),
        )
        x = sum((tf.reshape(part, [-1, cells * channels]) for part in parts), self.places)
        for kernel in self.kernels:
            grid = tf.reshape(tf.nn.relu(x), [-1, self._rows, self._columns, channels])
            x += tf.reshape(tf.nn.conv2d(grid, kernel, 1, "SAME"), [-1, cells * channels])
        x = tf.reshape(tf.nn.relu(x), [-1, channels])
        return seen + tf.sigmoid(self.gate(x) + constants.GATE_BIAS) * (
            (drawn - seen) + self.paint(x)
        )

    def _blobs(self, points: tf.Tensor) -> tf.Tensor:
        """A Gaussian `[N * cells, K]` around each of `[N, 2 * K]` points."""
        down, across = (
            tf.exp(-0.5 * tf.square((x[:, None] - _places(count)) / constants.BLOB_WIDTH))
            for x, count in zip(tf.split(points, 2, -1), (self._rows, self._columns), strict=True)
        )
        return tf.reshape(2 * down[:, :, None] * across[:, None], [-1, points.shape[1] // 2])

    def _cut(self, frames: Any) -> tf.Tensor:
        (height, width, colours), side = self._shape, self._side
        x = tf.pad(frames, [[0, 0], [0, -height % side], [0, -width % side], [0, 0]])
        x = tf.transpose(tf.reshape(x, [-1, side, self._columns, side * colours]), [0, 2, 1, 3])
        return tf.reshape(x, [-1, self.gain.shape[0]])


class Editor(tf.Module):
    """A `FrameEditor` for each camera of a world model."""

    def __init__(self, maker: Maker, spec: Spec, model: ModelSettings, world: DirectModel) -> None:
        super().__init__()
        self._world, self.keys = lambda: world, tuple(spec.keys("image"))  # Hidden from variables.
        self.cameras = [
            FrameEditor(
                maker, spec.observations[key], model, 3 * world.novel_size + 2, f"editor{i}"
            )
            for i, key in enumerate(self.keys)
        ]

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        for key, camera in zip(self.keys, self.cameras, strict=True):
            camera.fit(sample[key])

    def __call__(self, state: tf.Tensor, reference: Reference) -> dict[str, tf.Tensor]:
        """The frames of `[N, F]` states, in the stored units."""
        edited = zip(self.keys, self.cameras, self._edit(state, reference), strict=True)
        return {key: camera.frames(cells) for key, camera, cells in edited}

    def loss(self, clips: Mapping[str, Any]) -> tf.Tensor:
        """`[B]`, for clips as `planetrun.clip` lays them out.

        It is the root of each frame's error, or far horizons would leave near ones unlearned.
        """
        world, steps, action = self._world(), clips["steps"], clips["action"]
        size, blank = steps.shape[0], tf.zeros([steps.shape[0], world.features])
        evidence = world.evidence({key: flat(x) for key, x in clips["seen"].items()})
        evidence = tf.reshape(evidence, [size, 1 + CONTEXT, -1])
        earlier = world.observe_step(blank, tf.zeros_like(action[:, 0]), evidence[:, 0])
        start = recur(world.observe_step, blank, (action[:, :CONTEXT], evidence[:, 1:]))[:, -1]
        state = tf.gather(world.imagine(start, action[:, CONTEXT:]), steps - 1, batch_dims=1)
        frames = {key: clips["seen"][key][:, 0] for key in self.keys}
        reference = Reference(frames, tf.where(clips["far"][:, None], earlier, start), steps)
        errors = []
        for key, camera, cells in zip(
            self.keys, self.cameras, self._edit(state, reference), strict=True
        ):
            missed = tf.math.squared_difference(cells, camera.cells(clips["target"][key]))
            errors.append(
                tf.sqrt(tf.reduce_mean(tf.reshape(missed, [size, -1]), -1) + _LEAST_ERROR)
            )
        return sum(errors) / len(errors)

    def _edit(self, state: tf.Tensor, reference: Reference) -> list[tf.Tensor]:
        world = self._world()
        drawings = world.decode(tf.concat([reference.state, state], 0))
        then, now = world.code_of(reference.state), world.code_of(state)
        size = tf.math.log(tf.reduce_mean(tf.square(now - then), -1) + 1e-4) / 2 + 1
        age = 2 * tf.math.log(tf.clip_by_value(tf.cast(reference.age, tf.float32), 1, HORIZON)) - 3
        change = tf.concat(
            [then, now, constants.CHANGE_GAIN * (now - then), tf.stack([size, age], 1)], -1
        )
        edited = []
        for key, camera in zip(self.keys, self.cameras, strict=True):
            drawn_then, drawn = tf.split(camera.cells(drawings[key]), 2)
            edited.append(camera(camera.cells(reference.frames[key]), drawn_then, drawn, change))
        return edited


def _places(count: int) -> np.ndarray:
    return np.linspace(-1, 1, count, dtype=np.float32)[:, None]
