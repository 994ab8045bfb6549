"""Images as ROS sends them, raw or compressed, to RGB, grey or depth."""

import struct
from typing import Any

import numpy as np
from PIL import Image

from planetrun import images
from planetrun.data.importers import frames
from planetrun.data.importers.frames import Size

# The type of a value, how many make a pixel, and which of them are kept.
_RAW = {
    "rgb8": ("u1", 3, [0, 1, 2]),
    "rgba8": ("u1", 4, [0, 1, 2]),
    **dict.fromkeys(("bgr8", "8uc3"), ("u1", 3, [2, 1, 0])),
    **dict.fromkeys(("bgra8", "8uc4"), ("u1", 4, [2, 1, 0])),
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1, [0])),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", 1, [0])),
    "32fc1": ("f4", 1, [0]),
    "64fc1": ("f8", 1, [0]),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, [1, 0])),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, [0, 1])),
    **{f"bayer_{order}8": ("u1", 1, [0]) for order in ("rggb", "bggr", "gbrg", "grbg")},
}
_DEPTH_HEADER = struct.Struct("<iff")  # Of compressed_depth_image_transport.


def frame(message: Any, full: Size | None = None, size: Size | None = None) -> np.ndarray:
    """`[H, W, C]`, shrunk from `full` to `size`. Raises a ValueError if it cannot be decoded."""
    if hasattr(message, "encoding"):
        pixels = _raw(message)
    elif "compressedDepth" in message.format:
        pixels = _depth(message.data.tobytes(), message.format)
    else:
        # OpenCV's encoder takes any frame for BGR, so the file of an RGB one has them swapped.
        swapped = "compressed rgb" in message.format
        return frames.unpack(message.data.tobytes(), full, size)[..., :: -1 if swapped else 1]
    if full and pixels.shape[:2] != full:
        raise ValueError("its size differs from the first one's")
    if pixels.dtype != np.uint8:
        pixels = frames.as_depth(pixels)
    return images.resize(pixels, *size) if size else pixels


def _raw(message: Any) -> np.ndarray:
    encoding, height, width = message.encoding.lower(), message.height, message.width
    if encoding not in _RAW:
        raise ValueError(f"its encoding is {message.encoding}, and not one of {', '.join(_RAW)}")
    kind, count, kept = _RAW[encoding]
    dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}{kind}")
    rows = message.data.reshape(height, -1)[:, : width * count * dtype.itemsize]  # Less padding.
    pixels = np.ascontiguousarray(rows).view(dtype).reshape(height, width, count)
    pixels = pixels if kept == list(range(count)) else pixels[..., kept]
    if count == 2:  # Two pixels share their U and V.
        colour = pixels[..., 1].reshape(height, -1, 2).repeat(2, axis=1)
        planes = np.dstack([pixels[..., 0], colour]).tobytes()
        return np.asarray(Image.frombytes("YCbCr", (width, height), planes).convert("RGB"))
    if encoding.startswith("bayer"):  # Each square of four pixels takes its colours from them.
        places = (divmod(encoding[6:].index(colour), 2) for colour in "rgb")
        squares = np.dstack([pixels[row::2, column::2, 0] for row, column in places])
        return squares.repeat(2, axis=0).repeat(2, axis=1)
    return pixels


def _depth(data: bytes, kind: str) -> np.ndarray:
    if "rvl" in kind:
        raise ValueError("it is compressed with RVL. Record depth as PNG or raw")
    levels = frames.unpack(data[_DEPTH_HEADER.size :])
    if not kind.startswith("32FC1"):
        return levels
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)  # Floats are sent as inverse depth.
    return np.divide(scale, levels - offset, out=np.zeros_like(levels), where=levels > 0)
