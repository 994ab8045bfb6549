"""Runs a policy that planetrun exported for LiteRT. It needs only NumPy and ai-edge-litert.

policy = Policy(DIR)
policy.reset()
action = policy.act(observation)  # Once for each decision. Then look at policy.uncertainty.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

_FORMAT_VERSION = 2
_OVERSHOOT = 1.15  # Of its range, which a float frame may reach, as it does after a cubic resize.
_DIM = 8  # Fractions that peak between 1 and this are neither clearly 0..1 nor clearly 0..255.


class PlanetrunError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


class Policy:
    """Takes and gives what planetrun's agent does.

    Attributes:
        fps: The rate of the logs, or None.
        action_repeat: For how many steps to hold each action.
        names: Of the columns of "action" and of the vectors, where the logs gave them.
        tasks: The names of the tasks that it learned.
        keys: Of an observation.
        uncertainty: Above 1 if the last observation was unlike the data. None if it cannot tell.
    """

    uncertainty: float | None
    _state: dict[str, np.ndarray]
    _was_255: dict[str, bool]

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        model = Path(directory, "policy.tflite")
        _require(model.is_file(), f"{directory} holds no export of the format litert.")
        about = json.loads(Path(directory, "planetrun.json").read_bytes())
        known = about["format_version"] <= _FORMAT_VERSION
        _require(known, f"{directory} is newer than this policy.py. Use its own.")
        self.fps, self.action_repeat = about["fps"], about["action_repeat"]
        self.names, self.tasks = about["names"], tuple(about["tasks"])
        self._inputs, self._action, self._first = about["inputs"], about["action"], about["state"]
        self.keys = tuple(spec["key"] for spec in self._inputs.values())
        self._decide = Interpreter(str(model), num_threads=1).get_signature_runner()
        self._begin(None)
        blank = {name: np.zeros(x["shape"], x["dtype"]) for name, x in self._inputs.items()}
        self._decide(**self._state, **blank)  # The first call is slow, so the robot must not wait.

    def reset(self, task: str | None = None) -> None:
        """Forgets the episode so far. `task` is needed only if there are several."""
        self._task_number(task)
        self._begin(task)

    def act(self, observation: Any) -> Any:
        """Takes an observation as the robot gives it, and returns an action in its units."""
        given, state, was_255 = _by_key(observation, self.keys), dict(self._state), {}
        missing = sorted(set(self.keys) - given.keys())
        _require(
            not missing, f"The observation lacks {missing}. Pass a dict with {sorted(self.keys)}."
        )
        for name, spec in self._inputs.items():
            state[name], was_255[name] = _read(spec, given[spec["key"]], self._was_255[name])
        if "state_task" in state:
            state["state_task"] = np.array(self._task_number(self._task), np.int32)
        state = self._decide(**state)
        action = state.pop("action")
        _require(
            np.isfinite(action).all(), "The model chose a NaN action. Use an earlier checkpoint."
        )
        self._state, self._was_255 = state, was_255
        if self.uncertainty is not None:
            self.uncertainty = float(state["state_uncertainty"])
        return _for_the_env(self._action, action)

    def _begin(self, task: str | None) -> None:
        self._task = task
        self._state = {
            k: np.full(x["shape"], x["value"], x["dtype"]) for k, x in self._first.items()
        }
        self._was_255 = {name: spec["white"] == 255 for name, spec in self._inputs.items()}
        self.uncertainty = 0.0 if "state_uncertainty" in self._state else None

    def _task_number(self, task: str | None) -> int:
        if task is None and len(self.tasks) <= 1:
            return 0
        _require(self.tasks, f"This run's episodes name no tasks, so leave out {task!r:.80}.")
        fault = "This run knows several tasks" if task is None else f"Unknown task {task!r:.80}"
        listed = ", ".join(map(repr, sorted(self.tasks)))
        _require(task in self.tasks, f"{fault}. Give one of {listed}, as reset(task=...).")
        return self.tasks.index(task)


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise PlanetrunError(message)


def _by_key(observation: Any, keys: tuple[str, ...], path: str = "") -> dict[str, Any]:
    """Flattens nested dicts and tuples, joining their keys with dots."""
    name = path or "state"
    in_parts = name not in keys and any(key.startswith(f"{name}.") for key in keys)
    if not isinstance(observation, Mapping):
        if not (in_parts and (isinstance(observation, tuple | list) or np.ndim(observation))):
            return {keys[0] if len(keys) == 1 and not path else name: observation}
        observation, path = dict(enumerate(observation)), name
    flat: dict[str, Any] = {}
    for key, value in observation.items():
        flat |= _by_key(value, keys, f"{path}.{key}" if path else str(key))
    return flat


def _for_the_env(spec: dict[str, Any], action: np.ndarray) -> Any:
    if "parts" not in spec:
        return int(action) if spec["discrete"] and not spec["shape"] else action
    parts, flat = {}, action.ravel()
    for part in spec["parts"]:
        piece, flat = np.split(flat, [int(np.prod(part["shape"]))])
        value = piece.reshape(part["shape"]).astype(part["dtype"])
        parts[tuple(part["route"])] = value if value.dtype.kind == "f" else value[()]
    return _nested(parts)


def _nested(parts: dict[tuple[Any, ...], Any]) -> Any:
    if () in parts:
        return parts[()]
    firsts = dict.fromkeys(route[0] for route in parts)
    tree = {x: _nested({r[1:]: value for r, value in parts.items() if r[0] == x}) for x in firsts}
    return tuple(tree.values()) if 0 in tree else tree


def _read(spec: dict[str, Any], value: Any, was_255: bool) -> tuple[np.ndarray, bool]:
    """One key as the model takes it, and whether this camera's float frames are in 0..255."""
    name = f"Observation '{spec['key']}'"
    try:
        x = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PlanetrunError(f"{name} is not an array of numbers: {error}") from None
    if x.dtype.kind not in "buif":
        raise PlanetrunError(f"{name} holds {value!r:.60}, not numbers.")
    _require(
        x.dtype.kind != "f" or np.abs(x).max(initial=0) <= np.finfo(np.float32).max,
        f"{name} holds NaN or infinity, or a number too large for float32. Make it finite.",
    )
    if spec["kind"] == "vector":
        return _vector(spec, name, x.astype(np.float32)), was_255
    levels = _bytes if spec["dtype"] == "uint8" else _floats
    frame, was_255 = levels(spec, name, _upright(spec, name, x), was_255)
    for axis in (1, 0):
        frame = _resized(frame, axis, spec["shape"][axis])
    return np.ascontiguousarray(frame), was_255


def _vector(spec: dict[str, Any], name: str, x: np.ndarray) -> np.ndarray:
    size, raw, first = int(np.prod(spec["shape"])), spec["raw_shape"], spec["start"]
    if first is not None:  # A choice, as a number or one-hot already.
        wanted = f"{name} should be one whole number from {first} to {first + size - 1}"
        _require(x.size in (1, size), f"{wanted}, but has shape {list(x.shape)}.")
        if x.size == 1:
            _require(x.item() in range(first, first + size), f"{wanted}, but is {x.ravel()}.")
            x = np.arange(first, first + size) == x.item()
    # A matrix may come flat, but its transpose would scramble it.
    in_order = (
        sum(n > 1 for n in raw) < 2 or x.shape[-1:] == (size,) or list(x.shape[-len(raw) :]) == raw
    )
    wanted = f"{name} should be a vector of shape {raw}, but has shape {list(x.shape)}."
    _require(x.size == size and in_order, wanted)
    return x.reshape(spec["shape"]).astype(np.float32)


def _upright(spec: dict[str, Any], name: str, x: np.ndarray) -> np.ndarray:
    """`[H, W, C]`, from a frame or a stack of them, with channels first or last."""
    (rows, columns), channels = spec["aspect"], spec["shape"][2]
    sides = (1, 1, 1, 1, *x.shape)[-4:]
    for axes in ([0, 1, 2, 3], [0, 2, 3, 1], [3, 0, 1, 2], [3, 1, 2, 0]):
        count, height, width, colours = (sides[axis] for axis in axes)
        kept = min(count, 16 // max(colours, 1))
        alike = abs(height * columns - width * rows) <= max(height, width, rows, columns)
        sized = (alike and min(height, width) >= 4) or [height, width] == spec["shape"][:2]
        stacked = count == 1 or colours <= 4
        if sized and stacked and kept * colours == channels and x.size == np.prod(sides):
            newest = x.reshape(sides).transpose(axes)[::-1][:kept]
            return newest.transpose(1, 2, 0, 3).reshape(height, width, channels)
    raise PlanetrunError(
        f"{name} should be an image of shape {spec['raw_shape']}, or of another size with the same "
        f"aspect ratio, but has shape {list(x.shape)}. Check the camera and its rotation, or crop "
        "or resize its frames as the training frames were."
    )


def _bytes(spec: dict[str, Any], name: str, x: np.ndarray, was_255: bool) -> tuple[Any, bool]:
    if x.dtype == np.uint8:
        return x, was_255
    floating = x.dtype.kind == "f" or spec["gain"] != 1
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    is_255 = not floating or _is_255(x, was_255)
    _require(
        _within(x, is_255) if floating else x.min() >= 0 and x.max() <= 255,
        f"{name} should hold pixel values in 0..255, or floats in 0..1, but has {x.min():.4g} to "
        f"{x.max():.4g}. Pass the camera's frames before any normalisation or added noise.",
    )
    stored = np.round(x if is_255 else x * 255).clip(0, 255).astype(np.uint8)
    return stored, is_255 if floating else was_255


def _floats(spec: dict[str, Any], name: str, x: np.ndarray, was_255: bool) -> tuple[Any, bool]:
    """Rescales only what is clearly a picture in the other range. Depth can be anything."""
    given_bytes, x = x.dtype == np.uint8, x.astype(np.float32)
    if spec["white"] is None:
        return x, was_255
    if spec["shape"][2] != 3:
        is_255 = x.max() >= (2 if given_bytes else _DIM) and _whole(x)
    elif given_bytes:
        is_255 = True
    else:
        is_255 = was_255 = _is_255(x, was_255)
    if _within(x, is_255) and is_255 != (spec["white"] == 255):
        x = x / 255 if is_255 else x * 255
    return x, was_255


def _is_255(x: np.ndarray, was_255: bool) -> bool:
    if x.max() > _OVERSHOOT:
        return was_255 or x.max() >= _DIM or _whole(x)
    # Fractions that are all steps of 1/255 were bytes once, whatever came before them.
    return was_255 and (_whole(x) or not _whole(x * 255))


def _whole(x: np.ndarray) -> bool:
    return np.abs(x - np.round(x)).max() < 1e-3


def _within(x: np.ndarray, is_255: bool) -> bool:
    high = x.max()
    return high <= _OVERSHOOT * (255 if is_255 else 1) and x.min() >= (1 - _OVERSHOOT) * max(
        high, 1
    )


def _resized(x: np.ndarray, axis: int, new: int) -> np.ndarray:
    """Box-filters one axis, and rounds as Pillow did for the training frames."""
    if x.shape[axis] == new:
        return x
    scale = x.shape[axis] / new
    width, centres = max(scale, 1), (np.arange(new) + 0.5) * scale
    first, stop = (np.floor(centres + side * width + 0.5).astype(int) for side in (-0.5, 0.5))
    first += (first - centres + 0.5) * (1 / width) <= -0.5
    stop -= (stop - 1 - centres + 0.5) * (1 / width) > 0.5
    edges, counts = np.stack([first, stop], 1).ravel()[:-1], np.maximum(stop - first, 1)
    if np.array_equal(first[1:], stop[:-1]):  # As is usual, and twice as quick.
        edges = first
    exact = np.float64 if x.dtype != np.uint8 else np.uint16 if scale < 256 else np.uint32
    if axis == 1 and scale.is_integer() and edges is first and x.dtype == np.uint8:
        # The same sums as one product, which is far quicker for a camera's whole frame.
        adding = np.tile(np.eye(x.shape[2], dtype=np.float32), (int(scale), 1))
        rows = [part.reshape(-1, len(adding)) @ adding for part in np.array_split(x, 8)]
        sums = np.concatenate(rows, dtype=exact, casting="unsafe").reshape(len(x), new, -1)
    else:
        sums = np.add.reduceat(x, edges.clip(max=x.shape[axis] - 1), axis, exact)
    sums = sums if edges is first else sums.take(range(0, len(edges), 2), axis)
    # Laid out as a whole row, because broadcasting over three colours is slow.
    counts = np.broadcast_to(counts.reshape(-1, *[1] * (2 - axis)), sums.shape[axis:])
    if x.dtype != np.uint8:
        return (sums / counts).astype(np.float32)
    return ((sums * np.rint(2**22 / counts).astype(np.uint32) + 2**21) >> 22).astype(np.uint8)
