"""Gymnasium spaces and observations for a spec, where there is no env to give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from planetrun.actions import ActionPart, ActionSpec
from planetrun.observations import ObservationSpec
from planetrun.specs import Spec
from planetrun.trees import Route, nested


def observation(spec: Spec, row: Mapping[str, np.ndarray]) -> Any:
    """One stored observation as `act` takes it: a bare array, or dicts of several."""
    parts: dict[Route, Any] = {}
    for key, route in _routes(spec).items():
        one, value = spec.observations[key], row[key]
        if one.start is not None:
            parts[route] = np.int64(value.argmax() + one.start)
        else:
            parts[route] = value.reshape(
                one.raw_shape if one.kind == "vector" else one.shape
            ).copy()
    return nested(parts)


def observation_space(spec: Spec) -> spaces.Space:
    leaves = {route: _space(spec.observations[key]) for key, route in _routes(spec).items()}
    return _joined(nested(leaves))


def action_space(spec: ActionSpec) -> spaces.Space:
    whole = ActionPart(route=(), shape=spec.shape, dtype="int64" if spec.discrete else "float32")
    leaves: dict[Route, spaces.Space] = {}
    first = 0
    for part in spec.parts or [whole]:
        low, high = (
            np.array(side[first : first + part.size]).reshape(part.shape).astype(part.dtype)
            for side in spec.bounds
        )
        first += part.size
        if not part.whole:
            leaves[part.route] = spaces.Box(low, high, dtype=low.dtype.type)
        elif part.shape:
            leaves[part.route] = spaces.MultiDiscrete(high - low + 1, start=low)
        else:
            leaves[part.route] = spaces.Discrete(int(high - low + 1), start=int(low))
    return _joined(nested(leaves))


def _routes(spec: Spec) -> dict[str, Route]:
    if len(spec.observations) == 1 and spec.observations.keys() <= {"image", "state"}:
        return dict.fromkeys(spec.observations, ())
    routes: dict[str, Route] = {key: tuple(key.split(".")) for key in spec.observations}
    # In logs, `a` may stand beside `a.b`, which no nesting can hold.
    clash = any(other.startswith(f"{key}.") for key in routes for other in routes)
    return {key: (key,) for key in routes} if clash else routes


def _space(spec: ObservationSpec) -> spaces.Space:
    if spec.start is not None:
        return spaces.Discrete(spec.size, start=spec.start)
    if spec.dtype == "uint8":
        return spaces.Box(0, 255, spec.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, spec.raw_shape if spec.kind == "vector" else spec.shape)


def _joined(tree: Any) -> spaces.Space:
    if isinstance(tree, dict):
        return spaces.Dict({key: _joined(part) for key, part in tree.items()})
    return spaces.Tuple(map(_joined, tree)) if isinstance(tree, tuple) else tree
