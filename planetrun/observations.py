"""The one way in for observations: what is accepted, and how it is stored.

The rules are written against `Ops`. Agents, envs and recorders run them in NumPy, and an export
traces the same code into its graph, where shapes and values are not known until it is called.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from planetrun import images
from planetrun.errors import PlanetrunError
from planetrun.ops import NUMPY, Ops, as_array
from planetrun.trees import by_key

# The share of its range by which a float frame may overshoot, as it does after a cubic resize.
_OVERSHOOT = 0.15
# A frame of fractions that peaks between 1 and this is neither clearly 0..1 nor clearly 0..255.
_DIM = 8
# From four axes to frames, height, width and channels. The first that fits the camera is taken.
_AXES = np.array([[0, 1, 2, 3], [0, 2, 3, 1], [3, 0, 1, 2], [3, 1, 2, 0]])


class ObservationSpec(BaseModel, frozen=True, extra="forbid"):
    """One observation key: how it is stored, and what the env gives for it."""

    kind: Literal["image", "vector"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32"]
    raw_shape: tuple[int, ...]
    # 255 if the env gives floats in 0..1 that are stored as uint8. An export then takes floats.
    gain: float = 1.0
    # The first value of a Discrete observation, which is stored one-hot.
    start: int | None = None
    # The value of a white pixel in this camera's float frames, where that is known.
    white: Literal[1, 255] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def describe(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    def with_range(self, low: float, high: float) -> "ObservationSpec":
        """Notes `white` for a camera that is stored as floats, if their range shows it."""
        if self.kind != "image" or self.dtype == "uint8" or self.white or low < 0:
            return self
        if high <= 1 + _OVERSHOOT:
            return self.model_copy(update={"white": 1})
        colour = self.shape[2] == 3 and 4 * _DIM <= high <= 255 * (1 + _OVERSHOOT)
        return self.model_copy(update={"white": 255}) if colour else self

    def convert(self, key: str, raw: Any) -> np.ndarray:
        """Copies one observation that has no history, such as a goal, into the stored form."""
        return Reader({key: self})({key: raw})[key]

    def read(self, ops: Ops, key: str, value: Any, was_255: Any) -> tuple[Any, Any]:
        """Checks one observation, and gives it in the stored form.

        Args:
            was_255: Whether this camera's last float frame was in 0..255. It decides how to read
                a frame that is too dark to tell, and is returned as it stands after this one.
        """
        name = f"Observation '{key}'"
        if ops.dtype(value).kind == "f":
            value = ops.require(
                ops.finite(value),
                value,
                f"{name} holds NaN or infinity, or a number too large for float32. Make it finite.",
            )
        if self.kind == "vector":
            stored = self._vector if self.start is None else self._choice
            return stored(ops, name, ops.cast(value, "float32")), was_255
        image = self._upright(ops, name, value)
        if self.dtype == "uint8":
            image, was_255 = self._bytes(ops, name, image, was_255)
        else:
            image, was_255 = self._floats(ops, image, was_255)
        return ops.resize(image, self.shape), was_255

    def _vector(self, ops: Ops, name: str, value: Any) -> Any:
        fits = ops.size(value) == self.size
        if sum(side > 1 for side in self.raw_shape) > 1:
            # A matrix may come flat, but its transpose would scramble it.
            sides = ops.sides(value, len(self.raw_shape))
            same = ops.all([x == side for x, side in zip(sides, self.raw_shape, strict=True)])
            fits &= same | (sides[-1] == self.size)
        wanted = f"{name} should be a vector of shape {list(self.raw_shape)}, but has shape "
        return ops.xp.reshape(ops.require(fits, value, wanted, ops.shape(value), "."), self.shape)

    def _choice(self, ops: Ops, name: str, value: Any) -> Any:
        """A Discrete observation, as a number or one-hot already."""
        assert self.start is not None
        choices = np.arange(self.start, self.start + self.size, dtype=np.float32)
        wanted = f"{name} should be one whole number from {self.start} to {int(choices[-1])}"
        single = ops.size(value) == 1
        fits = single | (ops.size(value) == self.size)
        value = ops.require(fits, value, f"{wanted}, but has shape ", ops.shape(value), ".")
        flat = ops.xp.reshape(value, [-1])
        one_hot = ops.xp.where(single, ops.cast(flat == choices, "float32"), flat)
        known = ~single | (ops.max(one_hot) == 1)
        return ops.xp.reshape(
            ops.require(known, one_hot, f"{wanted}, but is ", flat, "."), self.shape
        )

    def _upright(self, ops: Ops, name: str, value: Any) -> Any:
        """`[H, W, C]`, from a frame or a stack of them, with any leading axes of one."""
        batch, *sides = ops.sides(value, 5)
        fitting = self._fits(ops, *(ops.take(sides, axis) for axis in _AXES.T))
        value = ops.require(
            (batch == 1) & ~ops.all(~fitting),
            value,
            f"{name} should be an image of shape {list(self.raw_shape)}, or of another size with "
            "the same aspect ratio, but has shape ",
            ops.shape(value),
            ". Check the camera and its rotation, or crop or resize its frames as the training "
            "frames were.",
        )
        axes = ops.take(_AXES, ops.xp.argmax(ops.cast(fitting, "int32")))
        frames = ops.xp.transpose(ops.xp.reshape(value, sides), axes)
        count, height, width, colours = ops.sides(frames, 4)
        newest = (count - 1 - np.arange(images.MOST_CHANNELS))[: self.shape[2] // colours]
        joined = ops.xp.transpose(ops.take(frames, newest), (1, 2, 0, 3))
        return ops.xp.reshape(joined, [height, width, self.shape[2]])

    def _fits(self, ops: Ops, frames: Any, height: Any, width: Any, colours: Any) -> Any:
        """For each reading of the sides, whether such frames can be this camera's."""
        xp = ops.xp
        kept = xp.minimum(frames, images.MOST_CHANNELS // xp.maximum(colours, 1))
        channels = xp.where(frames == 1, colours, kept * colours) == self.shape[2]
        rows, columns = images.image_shape(self.raw_shape)[:2]
        # Within a pixel of the smaller of the two, which is what rounding on a resize can do.
        pixel = xp.maximum(xp.maximum(height, width), max(rows, columns))
        alike = (xp.abs(height * columns - width * rows) <= pixel) & (height >= 4) & (width >= 4)
        # Stored frames may have been squeezed on purpose, and are given back by ModelEnv.
        stored = (height == self.shape[0]) & (width == self.shape[1])
        return channels & ((frames == 1) | (colours <= 4)) & (alike | stored)

    def _bytes(self, ops: Ops, name: str, image: Any, was_255: Any) -> tuple[Any, Any]:
        if ops.dtype(image) == np.uint8:
            return image, was_255
        floating = ops.dtype(image).kind == "f"
        image = image if ops.dtype(image) == np.float64 else ops.cast(image, "float32")
        low, high = ops.min(image), ops.max(image)
        if floating or self.gain != 1:
            is_255 = was_255 = _is_255(ops, image, high, was_255)
            readable = _within(ops, low, high, is_255)
        else:
            is_255, readable = np.True_, (low >= 0) & (high <= 255)
        wanted = f"{name} should hold pixel values in 0..255, or floats in 0..1, but has "
        advice = ". Pass the camera's frames before any normalisation or added noise."
        image = ops.require(readable, image, wanted, low, " to ", high, advice)
        scaled = ops.branch(is_255, lambda: image, lambda: image * 255)
        return ops.cast(ops.clip(ops.xp.round(scaled), 0, 255), "uint8"), was_255

    def _floats(self, ops: Ops, image: Any, was_255: Any) -> tuple[Any, Any]:
        """Rescales only what is clearly a picture in the other range. Depth can be anything."""
        given_bytes, image = ops.dtype(image) == np.uint8, ops.cast(image, "float32")
        if self.white is None:
            return image, was_255
        low, high = ops.min(image), ops.max(image)
        if self.shape[2] != 3:
            is_255 = (high >= (2 if given_bytes else _DIM)) & _whole(ops, image)
        elif given_bytes:
            is_255 = np.True_
        else:
            is_255 = was_255 = _is_255(ops, image, high, was_255)
        other = _within(ops, low, high, is_255) & (is_255 != (self.white == 255))
        rescaled = (lambda: image / 255) if self.white == 1 else (lambda: image * 255)
        return ops.branch(other, rescaled, lambda: image), was_255


def _is_255(ops: Ops, image: Any, high: Any, was_255: Any) -> Any:
    """Whether a float frame is in 0..255, and not in 0..1."""

    def dark() -> Any:
        # Fractions that are all steps of 1/255 were bytes once, whatever came before them.
        return _whole(ops, image) | ~_whole(ops, image * 255)

    return ops.branch(
        high > 1 + _OVERSHOOT,
        lambda: ops.branch(was_255 | (high >= _DIM), lambda: np.True_, lambda: _whole(ops, image)),
        lambda: ops.branch(was_255, dark, lambda: np.False_),
    )


def _whole(ops: Ops, values: Any) -> Any:
    return ops.max(ops.xp.abs(values - ops.xp.round(values))) < 1e-3


def _within(ops: Ops, low: Any, high: Any, is_255: Any) -> Any:
    """Whether a frame keeps to its range. One that was centred on zero goes too far below it."""
    below_top = (high <= 1 + _OVERSHOOT) | (is_255 & (high <= 255 * (1 + _OVERSHOOT)))
    return below_top & (low >= -_OVERSHOOT * ops.xp.maximum(high, 1))


class Reader:
    """Copies the observations of one episode, nested or bare arrays, into the stored form."""

    def __init__(self, specs: Mapping[str, ObservationSpec]) -> None:
        self._specs = specs
        self._was_255 = {key: np.bool_(spec.white == 255) for key, spec in specs.items()}

    def __call__(self, observation: Any) -> dict[str, np.ndarray]:
        flat = by_key(observation, self._specs)
        if missing := sorted(self._specs.keys() - flat.keys()):
            raise PlanetrunError(
                f"The observation lacks {missing}. Pass a dict with {sorted(self._specs)}."
            )
        row, was_255 = {}, {}
        for key, spec in self._specs.items():
            value = as_array(f"Observation '{key}'", flat[key])
            row[key], was_255[key] = spec.read(NUMPY, key, value, self._was_255[key])
        self._was_255 = was_255  # Only now, so that a refused observation leaves no trace.
        return row
