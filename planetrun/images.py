"""Recognises images by their shape, and resizes them."""

import functools
import re
from typing import Literal

import numpy as np
from PIL import Image

Layout = Literal["last", "first", "grey"]

MOST_CHANNELS = 16
_LARGEST_STORED = 256  # Pixels a side.
_NAMES = re.compile(r"image|img|pixel|depth|rgb|cam|frame|screen|video|gr[ae]y|visual|vision")


def layout(shape: tuple[int, ...]) -> Layout | None:
    """Where the channels of one observation are, or None if it is not an image."""
    if len(shape) == 2 and min(shape) >= 16:
        return "grey"
    if len(shape) == 3 and min(shape[:2]) >= max(shape[2], 4) and shape[2] <= MOST_CHANNELS:
        return "last"
    if len(shape) == 3 and min(shape[1:]) >= max(shape[0], 4) and shape[0] <= MOST_CHANNELS:
        return "first"
    return None


def channels_last(images: np.ndarray, layout: Layout) -> np.ndarray:
    """Rearranges images with any leading axes to `[..., H, W, C]`."""
    if layout == "grey":
        return images[..., None]
    return np.moveaxis(images, -3, -1) if layout == "first" else images


def channels_last_shape(shape: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    """The shape that `channels_last` gives."""
    return channels_last(np.broadcast_to(0, shape), layout).shape


def named_like_one(key: str) -> bool:
    """Whether a key's name says that it holds an image."""
    return _NAMES.search(key.lower()) is not None


def stack_axis(shape: tuple[int, ...]) -> int | None:
    """Which of an observation's four axes counts stacked frames, or None if it is no stack."""
    for axis in (0, 3) if len(shape) == 4 else ():
        frame = shape[:axis] + shape[axis + 1 :]
        if found := layout(frame):
            height, width, channels = channels_last_shape(frame, found)
            if channels <= 4 and min(height, width) >= 16:
                return axis
    return None


@functools.cache
def image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The `[H, W, C]` of a frame, or of a stack whose newest frames fill up to 16 channels."""
    if (axis := stack_axis(shape)) is None:
        return channels_last_shape(shape, layout(shape) or "last")
    height, width, colours = image_shape(shape[:axis] + shape[axis + 1 :])
    return height, width, colours * min(shape[axis], MOST_CHANNELS // colours)


def fit(height: int, width: int) -> tuple[int, int]:
    """Keeps a size of up to 96 pixels a side, and shrinks a larger one to a longer side of 64."""
    longer = max(height, width)
    if longer <= 96:
        return height, width
    return max(4, round(height * 64 / longer)), max(4, round(width * 64 / longer))


def stored_size(height: int, width: int, longest: int | None) -> tuple[int, int]:
    """The size at which a real camera is stored. It keeps its aspect ratio and is never enlarged.

    Args:
        longest: The most pixels on its longer side. With None, only frames above 256 are shrunk.
    """
    longer = max(height, width)
    if longest is None:
        return (height, width) if longer <= _LARGEST_STORED else fit(height, width)
    scale = min(1, longest / longer)
    return max(4, round(height * scale)), max(4, round(width * scale))


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Box-filters a uint8 or float32 `[H, W, C]` image. The result is always a new array."""
    if image.shape[:2] == (height, width):
        return image.copy()
    # Pillow would read a fourth channel as alpha, so only RGB goes through in one piece.
    rgb = image.dtype == np.uint8 and image.shape[2] == 3
    planes = [image] if rgb else list(np.moveaxis(image, 2, 0))
    resized = (Image.fromarray(p).resize((width, height), Image.Resampling.BOX) for p in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def resize_matrix(old: int, new: int) -> np.ndarray:
    """`[old, new]` weights that do along one axis what `resize` does."""
    return resize(np.eye(old, dtype=np.float32)[..., None], old, new)[..., 0]
