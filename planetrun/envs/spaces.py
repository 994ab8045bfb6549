"""Describes Gymnasium spaces as specs."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from gymnasium import spaces

from planetrun import images
from planetrun.actions import ActionPart, ActionSpec
from planetrun.config.settings import EnvSettings
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.specs import is_observation
from planetrun.trees import Route

_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
# The model has an output for each value of an integer action.
_MOST_CHOICES = 1000


def _leaves(space: spaces.Space, route: Route = ()) -> Iterator[tuple[Route, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _leaves(part, (*route, str(key)))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*route, index))
    else:
        yield route, space


def _keyed(space: spaces.Space) -> dict[str, spaces.Space]:
    found = list(_leaves(space, () if isinstance(space, spaces.Dict) else ("state",)))
    keyed = {".".join(map(str, route)): leaf for route, leaf in found}
    if len(keyed) < len(found):
        raise PlanetrunError(
            f"Nested observation keys are joined with dots, and two of {sorted(keyed)} then "
            "clash. Rename one in the env."
        )
    return keyed


def text_keys(space: spaces.Space) -> list[str]:
    """The observations that hold text, which the model cannot use."""
    return [
        key
        for key, leaf in _keyed(space).items()
        if leaf.dtype is not None and leaf.dtype.kind in "US"
    ]


def observation_spaces(
    space: spaces.Space, settings: EnvSettings | None = None
) -> dict[str, spaces.Space]:
    """The leaves of an observation space, less text, by the keys that episodes give them."""
    text = text_keys(space)
    leaves = {key: leaf for key, leaf in _keyed(space).items() if key not in text}
    for key, leaf in leaves.items():
        if not isinstance(leaf, _ARRAYS):
            raise PlanetrunError(
                f"Observation '{key}' is a {type(leaf).__name__} space, which has no fixed shape. "
                "Declare it as a Box, a Discrete, or a Dict or Tuple of those."
            )
        if not is_observation(key):
            raise PlanetrunError(
                f"The observation key '{key}' is reserved in episode files. Rename it in the env."
            )
    return {"image": space} if _reads_as_image("", space, settings or EnvSettings()) else leaves


def _could_be_image(space: spaces.Space) -> bool:
    """Whether its shape could be that of one image."""
    return isinstance(space, spaces.Box) and images.layout(space.shape) is not None


def observation_specs(
    leaves: Mapping[str, spaces.Space], settings: EnvSettings
) -> dict[str, ObservationSpec]:
    """The spec of each leaf that `observation_spaces` gave."""
    return {
        key: _image_spec(leaf, settings.image_size)
        if isinstance(leaf, spaces.Box) and _reads_as_image(key, leaf, settings)
        else _vector_spec(leaf)
        for key, leaf in leaves.items()
    }


def _reads_as_image(key: str, space: spaces.Space, settings: EnvSettings) -> bool:
    if settings.revision == 1:
        return _could_be_image(space)
    evidence = evidence_of_image(key, space)
    return settings.obs != "state" if evidence is None else evidence


def evidence_of_image(key: str, space: spaces.Space) -> bool | None:
    """Whether a leaf's name, shape, type and bounds show it to be an image. None if it is open."""
    if not isinstance(space, spaces.Box):
        return False
    if images.stack_axis(space.shape) is not None:
        return True
    if (layout := images.layout(space.shape)) is None:
        return False
    short, long = sorted(images.channels_last_shape(space.shape, layout)[:2])
    low, high = float(space.low.min()), float(space.high.max())
    as_bytes = (low, high) == (0, 255) and long <= 4 * short
    if as_bytes or images.named_like_one(key) or (layout != "grey" and short >= 16):
        return True
    uniform = low == space.low.max() and high == space.high.min()
    return None if uniform and (low >= 0 or (low, high) in ((-1, 1), (-0.5, 0.5))) else False


def observation_spec(space: spaces.Space, size: tuple[int, int] | None) -> ObservationSpec:
    """The spec of one leaf, by its shape alone. Images are stored at `size`, if one is given."""
    if isinstance(space, spaces.Box) and _could_be_image(space):
        return _image_spec(space, size)
    return _vector_spec(space)


def _vector_spec(space: spaces.Space) -> ObservationSpec:
    if isinstance(space, spaces.Discrete):
        count, start = int(space.n), int(space.start)
        return ObservationSpec(
            kind="vector", shape=(count,), dtype="float32", raw_shape=(), start=start
        )
    raw = tuple(space.shape or ())
    # Of the shapes that an episode file takes for images, it can only mark a matrix as none.
    kept = images.layout(raw) is None or (len(raw) == 2 and isinstance(space, spaces.Box))
    shape = raw if kept else (int(np.prod(raw)),)
    return ObservationSpec(kind="vector", shape=shape, dtype="float32", raw_shape=raw)


def _image_spec(space: spaces.Box, size: tuple[int, int] | None) -> ObservationSpec:
    height, width, channels = images.image_shape(space.shape)
    top = float(space.high.max())
    floating = np.issubdtype(space.dtype, np.floating)
    # A float image with other channels than RGB may hold depth, so it keeps its precision.
    rgb = channels == 3 or (len(space.shape) == 4 and channels % 3 == 0)
    as_bytes = space.low.min() >= 0 and (rgb and top in (1, 255) if floating else top <= 255)
    # Frames of only zeros and ones are then taken as they are, and not as black and white.
    unscaled = as_bytes and (top == 255 if floating else top < 255)
    spec = ObservationSpec(
        kind="image",
        shape=(*(size or images.fit(height, width)), channels),
        dtype="uint8" if as_bytes else "float32",
        raw_shape=space.shape,
        gain=255 / top if as_bytes and floating else 1.0,
        white=255 if unscaled else None,
    )
    return spec.with_range(float(space.low.min()), top)


def action_spec(space: spaces.Space, settings: EnvSettings) -> ActionSpec:
    """Joins the parts of an action into one, which is discrete only if all of them are."""
    leaves = dict(_leaves(space))
    if not leaves:
        raise PlanetrunError(f"The action space of {settings.name} is empty. Give it a part.")
    ends = np.cumsum([math.prod(leaf.shape or ()) for leaf in leaves.values()])
    wanted = settings.bounds_of(int(ends[-1]))
    shares = [None] * len(leaves) if wanted is None else np.split(wanted, ends[:-1], axis=1)
    bounds = [_bounds(x, settings, share) for x, share in zip(leaves.values(), shares, strict=True)]
    low, high = np.concatenate(bounds, axis=1, dtype=np.float64)
    parts = tuple(
        ActionPart(route=route, shape=leaf.shape or (), dtype=np.dtype(leaf.dtype).name)
        for route, leaf in leaves.items()
    )
    discrete = all(part.whole for part in parts)
    plain = isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or (
        isinstance(space, spaces.Box) and not discrete
    )
    return ActionSpec(
        discrete=discrete,
        shape=tuple(space.shape or ()) if () in leaves else low.shape,
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        parts=() if plain else parts,
    )


def _bounds(space: spaces.Space, settings: EnvSettings, wanted: np.ndarray | None) -> np.ndarray:
    """The inclusive bounds `[2, N]` of one leaf of an action space. `wanted` narrows a Box's."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low = np.ravel(space.start).astype(np.int64)
        count = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return np.array([low, low + count - 1])
    if isinstance(space, spaces.MultiBinary):
        return np.repeat([[0], [1]], np.prod(space.shape), axis=1)
    if not isinstance(space, spaces.Box):
        raise PlanetrunError(
            f"The action space of {settings.name} holds {space}. Declare it as a Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
        )
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    if wanted is not None:
        low, high = np.clip(wanted, low, high)
    # Some envs write "unbounded" as the largest float.
    if not (np.abs([low, high]) < 1e30).all():
        raise PlanetrunError(
            f"The actions of {settings.name} have infinite bounds, and planning needs finite "
            "ones. Give them with --set 'env.action_bounds=[-1, 1]'."
        )
    if np.issubdtype(space.dtype, np.floating):
        return np.array([low, high])
    if (high - low).max() >= _MOST_CHOICES:
        raise PlanetrunError(
            f"An integer action of {settings.name} has over {_MOST_CHOICES} choices. Declare it "
            "as a float Box, or narrow it with --set 'env.action_bounds=[LOW, HIGH]'."
        )
    return np.array([np.ceil(low), np.floor(high)])
