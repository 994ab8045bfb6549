"""The few array operations that the rules for observations need, and their NumPy form."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from planetrun import images
from planetrun.errors import PlanetrunError


class Ops(Protocol):
    """Numbers and conditions may be symbolic, so Python's `if` and `and` do not work on them."""

    # `numpy` or `tensorflow`, for the functions that have one name and meaning in both.
    xp: Any

    def dtype(self, x: Any) -> np.dtype: ...
    def shape(self, x: Any) -> Any: ...
    def size(self, x: Any) -> Any: ...
    def min(self, x: Any) -> Any: ...
    def max(self, x: Any) -> Any: ...
    def all(self, conditions: Any) -> Any: ...
    def clip(self, x: Any, low: float, high: float) -> Any: ...
    def cast(self, x: Any, dtype: str) -> Any: ...
    def take(self, x: Any, indices: Any) -> Any: ...

    def sides(self, x: Any, count: int) -> list[Any]:
        """The shape with `count` axes. Missing leading axes are 1, and extra ones are merged."""

    def finite(self, x: Any) -> Any:
        """Whether every value is finite as a float32."""

    def branch(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """Calls only one of the two."""

    def require(self, condition: Any, x: Any, *message: Any) -> Any:
        """Gives `x`, or raises an error whose message joins the texts and numbers."""

    def resize(self, image: Any, shape: tuple[int, ...]) -> Any:
        """`images.resize`, to `[H, W, C]`."""


class _NumPy:
    xp: Any = np

    def dtype(self, x: np.ndarray) -> np.dtype:
        return x.dtype

    def shape(self, x: np.ndarray) -> list[int]:
        return list(x.shape)

    def size(self, x: np.ndarray) -> np.int64:
        return np.int64(x.size)

    def min(self, x: np.ndarray) -> Any:
        return x.min()

    def max(self, x: np.ndarray) -> Any:
        return x.max()

    def all(self, conditions: Any) -> Any:
        return np.all(conditions)

    def clip(self, x: np.ndarray, low: float, high: float) -> np.ndarray:
        return np.clip(x, low, high)

    def cast(self, x: np.ndarray, dtype: str) -> np.ndarray:
        return x.astype(dtype)  # A copy, because programs reuse their buffers.

    def sides(self, x: np.ndarray, count: int) -> list[Any]:
        shape = (1,) * count + x.shape
        return list(np.array([math.prod(shape[: 1 - count]), *shape[1 - count :]]))

    def finite(self, x: np.ndarray) -> Any:
        with np.errstate(over="ignore"):
            return np.isfinite(x.astype(np.float32, copy=False)).all()

    def take(self, x: Any, indices: Any) -> Any:
        return np.asarray(x)[indices]

    def branch(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        return yes() if condition else no()

    def require(self, condition: Any, x: np.ndarray, *message: Any) -> np.ndarray:
        if not condition:
            words = (f"{p:.4g}" if isinstance(p, np.floating) else str(p) for p in message)
            raise PlanetrunError("".join(words))
        return x

    def resize(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return images.resize(image, shape[0], shape[1])


NUMPY: Ops = _NumPy()


def as_array(name: str, value: Any) -> np.ndarray:
    """Numbers, lists, arrays or tensors as a NumPy array, which may share their memory."""
    if hasattr(value, "detach"):  # PyTorch's may have a gradient, be on a GPU, or be bfloat16.
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PlanetrunError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "buif":
        raise PlanetrunError(f"{name} holds {value!r:.60}, not numbers.")
    return array
