"""A state as users hold it: one vector, with all that is needed to draw what follows it.

That is the model's state and, if it edits frames, the steps imagined, the last state that was
observed, and that one's frames.
"""

from collections.abc import Sequence

import numpy as np

from planetrun.agent.predictor import Origin
from planetrun.specs import Spec


def size(spec: Spec, edited: Sequence[str], features: int) -> int:
    pixels = sum(spec.observations[key].size for key in edited)
    return 2 * features + 1 + pixels if edited else features


def pack(edited: Sequence[str], states: np.ndarray, origin: Origin) -> np.ndarray:
    """For the model's states `[..., F]`."""
    if not edited:
        return states
    rows, ages = (np.broadcast_to(x, states.shape[:-1]) for x in (origin.rows, origin.ages))
    parts = [states, ages[..., None], origin.states[rows]]
    for frames in map(origin.observation.__getitem__, edited):
        parts.append(frames[rows].reshape(*rows.shape, -1) / _white(frames.dtype))
    return np.concatenate(parts, -1, dtype=np.float32)


def unpack(spec: Spec, edited: Sequence[str], state: np.ndarray) -> tuple[np.ndarray, Origin]:
    """Undoes `pack` for one state."""
    if not edited:
        return state, Origin({}, state[None], 0, 0)
    cameras = [spec.observations[key] for key in edited]
    features = (len(state) - 1 - sum(x.size for x in cameras)) // 2
    edges = np.cumsum([features, 1, features, *(x.size for x in cameras)])[:-1]
    own, age, observed, *pixels = np.split(state, edges)
    frames = {}
    for key, camera, values in zip(edited, cameras, pixels, strict=True):
        if camera.dtype == "uint8":
            values = np.rint(values * 255).clip(0, 255)
        frames[key] = values.reshape(1, *camera.shape).astype(camera.dtype)
    return own, Origin(frames, observed[None], 0, round(age.item()))


def _white(dtype: np.dtype) -> np.float32:
    return np.float32(255 if dtype == np.uint8 else 1)
