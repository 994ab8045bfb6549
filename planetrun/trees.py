"""Flattens nested dicts and tuples, and builds them again."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

# The way to a part of a nested value: the keys of dicts, and the positions in tuples.
Route = tuple[str | int, ...]


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Flattens nested mappings, joining their keys with dots."""
    if not isinstance(tree, Mapping):
        return {prefix: tree}
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}.{key}" if prefix else str(key))
    return flat


def by_key(observation: Any, keys: Collection[str]) -> dict[str, Any]:
    """Flattens an observation as an env gives it. `keys` tell a tuple of parts from a vector."""
    if not isinstance(observation, Mapping):
        in_parts = isinstance(observation, tuple | list) and _has_parts("state", keys)
        if len(keys) == 1 and not in_parts:
            return dict.fromkeys(keys, observation)
        observation = {"state": observation}
    flat = flatten(observation)
    for key, value in list(flat.items()):
        if _has_parts(key, keys) and (isinstance(value, tuple | list) or np.ndim(value)):
            flat |= by_key({key: dict(enumerate(flat.pop(key)))}, keys)
    return flat


def _has_parts(key: str, keys: Collection[str]) -> bool:
    return key not in keys and any(other.startswith(f"{key}.") for other in keys)


def nested(parts: Mapping[Route, Any]) -> Any:
    """Builds the dicts and tuples in which each route leads to its value."""
    if () in parts:
        return parts[()]
    branches = {
        first: nested({route[1:]: value for route, value in parts.items() if route[0] == first})
        for first in dict.fromkeys(route[0] for route in parts)
    }
    return tuple(branches.values()) if 0 in branches else branches
