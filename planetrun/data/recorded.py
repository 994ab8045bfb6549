"""The form of recorded observations and actions, where no env declares one."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from planetrun import images, remote
from planetrun.config.settings import EnvSettings
from planetrun.data import catalog, numerics
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode, EpisodeInfo, Header
from planetrun.data.store import Store
from planetrun.envs import spaces
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.ops import as_array
from planetrun.trees import flatten


def first_episode(store: Store) -> EpisodeInfo | None:
    """The first usable one, which all that are recorded beside it must match."""
    for name in store.names():
        remote.fetch(store.path / name)
        try:
            return episode_file.read_info(store.path / name)
        except BadEpisode:
            continue
    return None


def specs_of_episode(info: EpisodeInfo) -> dict[str, ObservationSpec]:
    specs = catalog.spec_of([info]).observations
    if any(spec.kind == "image" and spec.dtype == "float32" for spec in specs.values()):
        _, episode = episode_file.read_small(info.path)
        return {key: _with_range(spec, episode[key]) for key, spec in specs.items()}
    return specs


def specs_of_observation(observation: Any, image_size: int | None) -> dict[str, ObservationSpec]:
    """Describes observations by one of them."""
    values = {
        key: _unbatched(as_array(f"Observation '{key or 'state'}'", value))
        for key, value in flatten(observation).items()
    }
    if not values or not all(value.size for value in values.values()):
        raise PlanetrunError("The observation, or a part of it, is empty. Give it some numbers.")
    boxes: dict[str, gym.Space] = {
        key: gym.spaces.Box(0, 255, x.shape, np.uint8)
        if x.dtype == np.uint8 or _is_colour(key, x)
        else gym.spaces.Box(-np.inf, np.inf, x.shape)
        for key, x in values.items()
    }
    leaves = spaces.observation_spaces(boxes[""] if "" in boxes else gym.spaces.Dict(boxes))
    specs = spaces.observation_specs(leaves, EnvSettings())
    for key, spec in specs.items():
        if spec.kind == "image":
            height, width, channels = images.image_shape(spec.raw_shape)
            shape = (*images.stored_size(height, width, image_size), channels)
            value = values[key if key in values else ""]
            specs[key] = _with_range(spec.model_copy(update={"shape": shape}), value)
    return specs


def _with_range(spec: ObservationSpec, sample: np.ndarray) -> ObservationSpec:
    """Whole numbers in other channels than RGB may be labels, or a depth camera warming up."""
    telling = spec.kind == "image" and (spec.shape[2] == 3 or np.modf(sample)[0].any())
    return spec.with_range(sample.min(), sample.max()) if telling else spec


def require_size(
    stored: Mapping[str, ObservationSpec], observation: Any, image_size: int, where: str
) -> None:
    """Refuses an `image_size` that would give other frames than those in the store."""
    for key, spec in specs_of_observation(observation, image_size).items():
        sides = stored.get(key, spec).shape[:2]
        if spec.kind == "image" and sides != spec.shape[:2]:
            raise PlanetrunError(
                f"{where} holds '{key}' at {list(sides)} pixels, but image_size={image_size} gives "
                f"{list(spec.shape[:2])}. Leave it out, or record into another directory."
            )


def _unbatched(value: np.ndarray) -> np.ndarray:
    """Without a leading axis of one, unless that is the channel of a grey frame."""
    batched = value.ndim > 1 and len(value) == 1 and images.layout(value.shape) != "first"
    return _unbatched(value[0]) if batched else value


def _is_colour(key: str, value: np.ndarray) -> bool:
    """Whether it is an RGB frame, or a stack of them, that can be read as bytes."""
    stack = images.stack_axis(value.shape) is not None
    if not (stack or images.layout(value.shape)) or "depth" in key.lower():
        return False
    shape = images.image_shape(value.shape)
    as_bytes = ObservationSpec(kind="image", shape=shape, dtype="uint8", raw_shape=value.shape)
    try:
        as_bytes.convert(key, value)
    except PlanetrunError:  # A map of points or normals.
        return False
    return shape[2] == 3 or (stack and shape[2] % 3 == 0)


def action_form(actions: list[np.ndarray]) -> Header:
    """How to store actions such as a first episode's: as choices, or as quantities."""
    flat = np.stack([action.ravel() for action in actions])
    low, high = flat.min(axis=0), flat.max(axis=0)
    bare = all(action.ndim == 0 for action in actions)
    # One integer on its own numbers a choice, among however many, if it starts near zero.
    if flat.dtype.kind != "f" and (are_choices(low, high) or (bare and abs(low) <= high / 4)):
        return Header(() if bare else low.shape, np.dtype(np.int64))
    return Header(low.shape, np.dtype(np.float32))


def are_choices(low: np.ndarray, high: np.ndarray) -> bool:
    """As for a whole log, except that one episode may lack any of the choices."""
    return numerics.are_choices(np.minimum(low, 0), high)
