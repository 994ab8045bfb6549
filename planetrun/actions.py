"""Action spaces, and the conversions between an env's units and the model's."""

import functools
import operator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, model_serializer

from planetrun.errors import PlanetrunError
from planetrun.trees import Route, nested

# The lowest and the highest value of each column.
Bounds = tuple[tuple[float, ...], tuple[float, ...]]

# Rounding, as from float16, can take an action this share past its bound.
_SLACK = 1e-3


class ActionPart(BaseModel, frozen=True, extra="forbid"):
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


class ActionSpec(BaseModel, frozen=True, extra="forbid"):
    """An action space. `low` and `high` are flat and inclusive, also for discrete actions.

    The model sees continuous actions scaled to -1..1, and discrete ones as joined one-hot vectors.
    A choice in an action that also has continuous parts is one more number, which is rounded.

    Attributes:
        source: Of the bounds. An env or `env.action_bounds` declares them, or they are the range
            of the logs. Runs of config version 2 or lower guessed -1..1 for logs within that.
        scale: The actions that the model sees as -1 and as 1, if those are not the bounds. It
            lets the bounds of a trained model change.
    """

    discrete: bool
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    # In the order of the flat action. None are needed for a float Box, Discrete or MultiDiscrete.
    parts: tuple[ActionPart, ...] = ()
    source: Literal["declared", "logs", "guess"] = "declared"
    scale: Bounds | None = None

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: Any) -> Any:
        fields = type(self).model_fields
        return {k: x for k, x in dump(self).items() if getattr(self, k) != fields[k].default}

    @property
    def rounded(self) -> list[bool]:
        """For each number of a continuous action, whether it is a choice. Empty if none is."""
        whole = [part.whole for part in self.parts for _ in range(part.size)]
        return whole if any(whole) and not self.discrete else []

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    @property
    def unit_bounds(self) -> bool:
        """Whether every number ranges from -1 to 1, as normalised actions do."""
        return set(self.low) == {-1} and set(self.high) == {1}

    @property
    def limits(self) -> np.ndarray:
        """The bounds `[2, size]` in the model's units."""
        if self.scale is None:
            return np.array([[-1], [1]], np.float32).repeat(self.size, axis=1)
        return self.encode(np.array(self.bounds, np.float32))

    def require_bounds(self) -> None:
        """Refuses to act within bounds that are only a guess."""
        if self.source == "guess":
            raise PlanetrunError(
                "This run did not record the range of its logged actions, and its logs are not "
                "where they were. Put them back, or give the range, as in --set "
                "'env.action_bounds=[-0.02, 0.02]' or planetrun.load(run, settings="
                "{'env.action_bounds': [-0.02, 0.02]})."
            )

    def bounded(self, bounds: Any, source: Literal["declared", "logs"]) -> "ActionSpec":
        """With other `[2, N]` bounds. To the model, every continuous action stays what it was."""
        low, high = map(tuple, np.asarray(bounds, np.float64).tolist())
        scale = self.scale or self.bounds
        kept = None if self.discrete or scale == (low, high) else scale
        return self.model_copy(update={"low": low, "high": high, "source": source, "scale": kept})

    def rescaled(self) -> "ActionSpec":
        """For a new model, which sees the bounds as -1..1, and a column that is fixed as 0."""
        low, high = np.array(self.bounds)
        margin = (low == high) * np.maximum(1, np.abs(low))
        scale = tuple((low - margin).tolist()), tuple((high + margin).tolist())
        needed = margin.any() and not self.discrete
        return self.model_copy(update={"scale": scale if needed else None})

    def stretch(self, shares: np.ndarray) -> np.ndarray:
        """Maps normalised actions, for which -1..1 stands for the bounds, to the env's units."""
        low, high = np.array(self.bounds, shares.dtype)
        return low + (shares + 1) / 2 * (high - low)

    def as_shares_of(self, env: "ActionSpec") -> "ActionSpec":
        """The same actions in an env's units, where they were normalised."""
        low, high = map(tuple, env.stretch(np.array(self.bounds)).tolist())
        scale = self.scale and tuple(map(tuple, env.stretch(np.array(self.scale)).tolist()))
        return self.model_copy(update={"low": low, "high": high, "scale": scale})

    def exceeded(self, low: Any, high: Any) -> np.ndarray:
        """For each column of actions from `low` to `high`, whether it leaves the bounds."""
        slack = _SLACK * np.subtract(self.high, self.low)
        return (low < self.low - slack) | (high > self.high + slack)

    def could_be_normalised(self, low: Any, high: Any) -> bool:
        """Whether logged actions from `low` to `high` could be shares of these bounds."""
        small = np.abs([low, high]).max() <= 1 + _SLACK
        return bool(small and not (self.discrete or self.unit_bounds))

    def leaves_units_open(self, low: Any, high: Any) -> bool:
        """Whether such actions could be either shares of these bounds, or in their units."""
        # Normalised actions would not keep to bounds that are narrower than their own.
        either = np.abs(self.bounds).max() > 1 or self.exceeded(low, high).any()
        return bool(either and self.could_be_normalised(low, high))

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
        low, high = np.array(self.scale or self.bounds, np.float32)
        offset = np.reshape(action, (len(action), len(self.low))) - low
        if self.discrete:
            parts = [offset[:, [i]] == np.arange(n) for i, n in enumerate(self.classes)]
            return np.concatenate(parts, axis=1).astype(np.float32)
        return (2 * offset / np.where(high > low, high - low, 1) - 1).astype(np.float32)

    def decode(self, action: np.ndarray) -> np.ndarray:
        """Maps the model's `[N, size]` to stored actions, which are always within bounds."""
        if not np.isfinite(action).all():
            raise PlanetrunError("The model chose a NaN action. Use an earlier checkpoint.")
        low, high = np.array(self.scale or self.bounds, np.float32)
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
