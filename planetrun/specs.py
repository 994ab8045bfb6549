"""What an env observes and does, and the conversions between its units and the model's."""

import functools
import operator
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, model_serializer

from planetrun import images
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.trees import Route, by_key, nested

# One array a key, each with a row for the reset and a row for every action.
Episode = dict[str, np.ndarray]

_RESERVED = ("action", "reward", "discount", "value", "logprob", "stepid", "physics")
_RESERVED_PREFIXES = ("is_", "meta_", "log_", "dyn/")
_LARGEST_KEPT_SIDE = 128


def is_observation(key: str) -> bool:
    """Whether an episode's key names an observation."""
    return key not in _RESERVED and not key.startswith(_RESERVED_PREFIXES)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ActionPart(_Frozen):
    """One array of an action, as the env takes it."""

    route: Route
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def whole(self) -> bool:
        """Whether it takes whole numbers only."""
        return not self.dtype.startswith("float")

    @property
    def name(self) -> str:
        return ".".join(map(str, self.route))

    def pick(self, action: Any) -> np.ndarray:
        """This part of an action as the env takes it, with any leading axes."""
        what = f"Part '{self.name}' of the action" if self.route else "The action"
        try:
            value = np.asarray(functools.reduce(operator.getitem, self.route, action), np.float64)
        except (LookupError, TypeError, ValueError):
            raise PlanetrunError(f"{what} is missing, or does not hold numbers.") from None
        if value.size == self.size == 1 and value.ndim < len(self.shape):
            value = value.reshape(self.shape)
        if value.shape[value.ndim - len(self.shape) :] != self.shape:
            raise PlanetrunError(
                f"{what} should have shape {list(self.shape)}, but has {list(value.shape)}."
            )
        if not np.isfinite(value).all():
            raise PlanetrunError(f"{what} holds NaN or infinity. Make it finite.")
        return value


class ActionSpec(_Frozen):
    """An action space. `low` and `high` are flat and inclusive, also for discrete actions.

    The model sees continuous actions scaled to -1..1, and discrete ones as joined one-hot vectors.
    A choice in an action that also has continuous parts is one more number, which is rounded.
    """

    discrete: bool
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    # In the order of the flat action. None are needed for a float Box, Discrete or MultiDiscrete.
    parts: tuple[ActionPart, ...] = ()

    @model_serializer(mode="wrap")
    def _without_empty_parts(self, dump: Any) -> Any:
        return {key: value for key, value in dump(self).items() if value or key != "parts"}

    @property
    def rounded(self) -> list[bool]:
        """For each number of a continuous action, whether it is a choice. Empty if none is."""
        whole = [part.whole for part in self.parts for _ in range(part.size)]
        return whole if any(whole) and not self.discrete else []

    @property
    def bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.low, self.high

    @property
    def unit_bounds(self) -> bool:
        """Whether every number ranges from -1 to 1, as normalised actions do."""
        return set(self.low) == {-1} and set(self.high) == {1}

    @property
    def classes(self) -> list[int]:
        """How many choices each discrete dimension has."""
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]

    @property
    def size(self) -> int:
        """The width of the model's action vector."""
        return sum(self.classes) if self.discrete else len(self.low)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of one row of an episode's `action`."""
        return () if self.discrete and not self.shape else (len(self.low),)

    def describe(self) -> str:
        if self.discrete:
            return f"discrete actions with {self.classes} choices"
        return f"action shape {list(self.stored_shape)}"

    def encode(self, action: np.ndarray) -> np.ndarray:
        """Maps stored actions `[N, *stored_shape]` to the model's `[N, size]`."""
        low, high = np.array([self.low, self.high], np.float32)
        offset = np.reshape(action, (len(action), len(self.low))) - low
        if self.discrete:
            parts = [offset[:, [i]] == np.arange(n) for i, n in enumerate(self.classes)]
            return np.concatenate(parts, axis=1).astype(np.float32)
        return (2 * offset / np.where(high > low, high - low, 1) - 1).astype(np.float32)

    def decode(self, action: np.ndarray) -> np.ndarray:
        """Maps the model's `[N, size]` to stored actions, which are always within bounds."""
        if not np.isfinite(action).all():
            raise PlanetrunError("The model chose a NaN action. Use an earlier checkpoint.")
        low, high = np.array([self.low, self.high], np.float32)
        if self.discrete:
            parts = np.split(action, np.cumsum(self.classes)[:-1], axis=1)
            choice = np.stack([part.argmax(axis=1) for part in parts], axis=1) + low
            return choice.astype(np.int64).reshape(len(action), *self.stored_shape)
        return self.clip((low + (action + 1) / 2 * (high - low)).astype(np.float32))

    def clip(self, action: np.ndarray) -> np.ndarray:
        """Brings stored actions within bounds, and choices to whole numbers."""
        action = np.clip(action, *np.array([self.low, self.high], action.dtype))
        return np.where(self.rounded, np.rint(action), action) if self.rounded else action

    def to_env(self, action: np.ndarray) -> Any:
        """Shapes one stored action as the env takes it."""
        if not self.parts:
            return int(action) if self.discrete and not self.shape else action.reshape(self.shape)
        pieces = np.split(action.ravel(), np.cumsum([part.size for part in self.parts])[:-1])
        values = {}
        for part, piece in zip(self.parts, pieces, strict=True):
            value = piece.reshape(part.shape).astype(part.dtype)
            values[part.route] = value[()] if part.whole else value  # Discrete wants a scalar.
        return nested(values)

    def from_env(self, action: Any) -> np.ndarray:
        """Undoes `to_env`. The action's arrays may share leading axes."""
        pieces, leading = [], set()
        for part in self.parts or [ActionPart(route=(), shape=self.shape, dtype="float32")]:
            value = part.pick(action)
            leading.add(value.shape[: value.ndim - len(part.shape)])
            pieces.append(value.reshape(*value.shape[: value.ndim - len(part.shape)], part.size))
        if len(leading) > 1:
            raise PlanetrunError("The parts of the action have different numbers of rows.")
        flat = np.concatenate(pieces, axis=-1)
        if self.discrete and (flat != self.clip(np.rint(flat))).any():
            raise PlanetrunError(
                f"The action must hold whole numbers from {[int(x) for x in self.low]} to "
                f"{[int(x) for x in self.high]}."
            )
        flat = flat.astype(np.int64 if self.discrete else np.float32)
        return flat.reshape(flat.shape[:-1] + self.stored_shape)


def ask_for_units(evidence: str, name: str, env: ActionSpec) -> PlanetrunError:
    """The error for logged actions that may or may not have been normalised."""
    low, high = (", ".join(f"{x:g}" for x in side) for side in env.bounds)
    return PlanetrunError(
        f"{evidence}, but {name} takes [{low}] to [{high}]. If -1..1 stands for that range, as in "
        "logs of Dreamer and of stable-baselines3's SAC, pass --set data.action_units=normalised. "
        "If the actions are in the env's own units, pass --set data.action_units=env."
    )


class Spec(_Frozen):
    """Everything about an env or a data set that fixes the model's inputs and outputs."""

    observations: dict[str, ObservationSpec]
    action: ActionSpec
    reward: bool = True
    fps: float | None = None  # The rate of the logs, if they state one.
    names: dict[str, tuple[str, ...]] = {}  # Of the columns of `action` and of vectors, by key.

    def keys(self, kind: str) -> list[str]:
        """The sorted observation keys of one kind."""
        return sorted(key for key, spec in self.observations.items() if spec.kind == kind)

    def convert(self, observation: Any) -> dict[str, np.ndarray]:
        """Copies an observation, nested or a bare array, into the stored form."""
        flat = by_key(observation, self.observations)
        if missing := sorted(self.observations.keys() - flat.keys()):
            raise PlanetrunError(
                f"The observation lacks {missing}. Pass a dict with {sorted(self.observations)}."
            )
        return {key: spec.convert(key, flat[key]) for key, spec in self.observations.items()}

    def select(self, obs: str | None) -> "Spec":
        """Keeps the keys that `--obs` asks for. None keeps all."""
        kinds = {"pixels": ["image"], "state": ["vector"], "both": ["image", "vector"]}
        if obs is None:
            return self
        for kind in kinds[obs]:
            if not self.keys(kind):
                raise PlanetrunError(
                    f"--obs {obs} needs {kind} observations, but there are only "
                    f"{sorted(self.observations)}. Use --obs {self.obs}."
                )
        kept = {key: spec for key, spec in self.observations.items() if spec.kind in kinds[obs]}
        return self.model_copy(update={"observations": kept})

    def shrunk(self, size: tuple[int, int] | None) -> "Spec":
        """Brings images down to `size`, or else large ones to the size that the model works at."""
        observations = dict(self.observations)
        for key in self.keys("image"):
            height, width, channels = observations[key].shape
            large = max(height, width) > _LARGEST_KEPT_SIDE
            wanted = size or (images.fit(height, width) if large else (height, width))
            shape = (min(wanted[0], height), min(wanted[1], width), channels)
            observations[key] = observations[key].model_copy(update={"shape": shape})
        return self.model_copy(update={"observations": observations})

    @property
    def obs(self) -> str:
        """The `--obs` value that describes these keys."""
        if not self.keys("image"):
            return "state"
        return "both" if self.keys("vector") else "pixels"

    def difference(self, other: "Spec") -> tuple[str, str] | None:
        """The first thing that this spec needs and `other` lacks, as each of them has it."""
        mine, theirs = self.action, other.action
        if mine.describe() != theirs.describe():
            return mine.describe(), theirs.describe()
        routes = [[part.name for part in a.parts] for a in (mine, theirs)]
        if all(routes) and routes[0] != routes[1]:
            return f"the action parts {routes[0]}", f"the action parts {routes[1]}"
        for key, spec in self.observations.items():
            found = other.observations.get(key)
            if found is None:
                return f"observation '{key}'", f"observations {sorted(other.observations)}"
            if found.describe() != spec.describe():
                return f"'{key}' as {spec.describe()}", f"'{key}' as {found.describe()}"
        return None

    def in_env(self, env: "Spec", name: str, advice: str, units: str | None) -> "Spec":
        """A run's spec for acting in an env, with that env's raw forms.

        It keeps its own bounds, unless `units`, which is `data.action_units`, says that they were
        shares of the env's.
        """
        if found := self.difference(env):
            raise PlanetrunError(
                f"The run was trained on {found[0]}, but {name} gives {found[1]}. {advice}"
            )
        observations = {key: env.observations[key] for key in self.observations}
        form = {"shape": env.action.shape, "parts": env.action.parts}
        action = self.action.model_copy(update=form)
        if action.unit_bounds and not (action.discrete or env.action.unit_bounds):
            if units is None:
                raise ask_for_units("The run learned from actions within -1..1", name, env.action)
            action = env.action if units == "normalised" else action
        return self.model_copy(update={"observations": observations, "action": action})
