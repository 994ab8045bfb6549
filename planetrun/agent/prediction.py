"""The world model as users call it: on NumPy arrays, in their env's own units."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from planetrun.agent import packing
from planetrun.agent.predictor import Origin, Predictor
from planetrun.errors import PlanetrunError
from planetrun.observations import Reader
from planetrun.specs import Spec
from planetrun.trees import by_key


class Prediction:
    """States `[..., T, F]`, the actions that led to them, and what they stand for."""

    def __init__(
        self,
        predictor: Predictor,
        spec: Spec,
        states: np.ndarray,
        actions: np.ndarray,
        origin: Origin,
    ) -> None:
        self._predictor, self._rewarded, self._origin = predictor, spec.reward, origin
        self._states, self.actions = states, actions

    @functools.cached_property
    def states(self) -> np.ndarray:
        return packing.pack(self._predictor.edited, self._states, self._origin)

    @functools.cached_property
    def observations(self) -> dict[str, np.ndarray]:
        """By key, `[..., T, *shape]` as episodes store them. Decoded on first use."""
        return self._predictor.decode(self._states, self._origin)

    @property
    def rewards(self) -> np.ndarray:
        """`[..., T]`, received on entering each state."""
        if not self._rewarded:
            raise PlanetrunError("This run was trained without rewards, so it predicts none.")
        return self._outcome[0]

    @property
    def terminals(self) -> np.ndarray:
        """`[..., T]`, the chance that each state ends the episode."""
        return self._outcome[1]

    @functools.cached_property
    def _outcome(self) -> tuple[np.ndarray, np.ndarray]:
        return self._predictor.outcome(self._states)


# Scores `[N]` candidate futures `[N, horizon, ...]`. Higher is better.
Objective = Callable[[Prediction], Any]


class Model:
    """Filters and predicts. It keeps no state between calls."""

    def __init__(self, predictor: Predictor, spec: Spec) -> None:
        self._predictor, self._spec = predictor, spec

    def observe(self, observations: Any, actions: Any) -> Prediction:
        """Follows one episode from its start.

        Args:
            observations: T+1 of them: a list of what the env gave, or arrays by key as in an
                episode file.
            actions: The T between them, or T+1 that start with a placeholder.
        """
        read = Reader(self._spec.observations)
        if isinstance(observations, Mapping):
            keys = self._spec.observations
            columns = {k: x for k, x in by_key(observations, keys).items() if k in keys}
            read({key: column[0] for key, column in columns.items()})  # Names what is missing.
            observations = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
        rows = [read(observation) for observation in observations]
        if not rows or len(actions) not in (len(rows) - 1, len(rows)):
            raise PlanetrunError(
                f"observe takes T+1 observations with T or T+1 actions, but got {len(rows)} "
                f"observations and {len(actions)} actions."
            )
        stored = np.zeros((len(rows), *self._spec.action.stored_shape), np.float32)
        if len(rows) > 1:
            stored[1:] = self._stored(actions)[len(actions) - len(rows) + 1 :]
        encoded = self._spec.action.encode(stored)
        encoded[0] = 0
        batch = {key: np.stack([row[key] for row in rows])[None] for key in rows[0]}
        states = self._predictor.observe(batch, encoded[None])[0]
        origin = Origin({key: x[0] for key, x in batch.items()}, states, np.arange(len(rows)), 0)
        return Prediction(self._predictor, self._spec, states, stored, origin)

    def imagine(self, state: Any, actions: Any) -> Prediction:
        """Predicts from one state `[F]` through actions `[T, ...]`, or `[N, T, ...]`."""
        stored = self._stored(actions)
        leading = stored.shape[: stored.ndim - len(self._spec.action.stored_shape)]
        size = packing.size(self._spec, self._predictor.edited, self._predictor.features)
        if len(leading) not in (1, 2) or 0 in leading or np.shape(state) != (size,):
            raise PlanetrunError(
                f"imagine takes one state of shape [{size}] and actions "
                f"[T, ...] or [N, T, ...], but got shapes "
                f"{list(np.shape(state))} and {list(np.shape(actions))}."
            )
        encoded = self._spec.action.encode(stored.reshape(int(np.prod(leading)), -1))
        encoded = encoded.reshape(-1, leading[-1], encoded.shape[-1])
        start, origin = packing.unpack(self._spec, self._predictor.edited, np.asarray(state, "f"))
        states = self._predictor.imagine(np.tile(start, (len(encoded), 1)), encoded)
        origin = origin._replace(ages=origin.ages + np.arange(1, leading[-1] + 1))
        return Prediction(self._predictor, self._spec, states.reshape(*leading, -1), stored, origin)

    def _joined(self, actions: Any) -> Any:
        """Replaces each dict or tuple that `act` gave, in lists of any depth, by its flat form."""
        if isinstance(actions, list):
            return [self._joined(action) for action in actions]
        nested = self._spec.action.parts[0].route and isinstance(actions, Mapping | tuple)
        return self._spec.action.from_env(actions) if nested else actions

    def _stored(self, actions: Any) -> np.ndarray:
        """Flattens each action, if it has the env's shape and not the stored one."""
        spec = self._spec.action
        actions = np.asarray(self._joined(actions) if spec.parts else actions)
        for shape in (spec.stored_shape, spec.shape):
            leading = actions.shape[: actions.ndim - len(shape)]
            if leading and actions.shape == leading + shape and np.isfinite(actions).all():
                return actions.reshape(leading + spec.stored_shape)
        raise PlanetrunError(
            f"Each action must be finite and have shape {list(spec.shape)}, but the actions have "
            f"shape {list(actions.shape)}."
        )
