"""The bounds of a run's actions where no env gives them: a setting's, or the logged range."""

import numpy as np

from planetrun.actions import ActionSpec
from planetrun.config.settings import EnvSettings
from planetrun.data.catalog import Catalog
from planetrun.errors import PlanetrunError

# Further logs of one robot can be this many times as wide or as narrow, but not other units.
_MOST_CHANGE = 15


def as_set(action: ActionSpec, env: EnvSettings) -> ActionSpec:
    """Applies `env.action_bounds`, which narrows an env's bounds and replaces a logged range."""
    bounds = env.bounds_of(len(action.low))
    if bounds is None:
        return action
    if action.source == "declared":
        bounds = np.clip(bounds, *action.bounds)
    if action.discrete:
        bounds = np.array([np.ceil(bounds[0]), np.floor(bounds[1])])
    elif action.rounded:  # As in an env, choices beside continuous parts keep their own.
        bounds = np.where(action.rounded, action.bounds, bounds)
    return action.bounded(bounds, "declared")


def of_trained(action: ActionSpec, env: EnvSettings, told: bool) -> ActionSpec:
    """A trained run's bounds under `env.action_bounds`, which this command may have been `told`."""
    changed = as_set(action, env) if told or action.source == "guess" else action
    if action.discrete and changed.bounds != action.bounds:
        raise PlanetrunError(
            f"This run has {action.describe()}, which env.action_bounds cannot change. Start a "
            "run in another --logdir."
        )
    return changed


def as_logged(action: ActionSpec, catalog: Catalog) -> ActionSpec:
    """A trained run's bounds, given its logs. A range that came from logs grows with them."""
    if action.source == "declared" or action.discrete:
        return action
    if any(store.record().spec for store in catalog.stores):
        return action.bounded(action.bounds, "declared") if action.source == "guess" else action
    logged = catalog.logged_range(catalog.episodes)
    if action.source == "guess":
        return action.bounded(logged, "logs")
    new, old = np.ptp(logged, axis=0), np.ptp(action.bounds, axis=0)
    moving = (new > 0) & (old > 0)
    factor = np.median(new[moving] / old[moving]) if moving.any() else 1
    if not 1 / _MOST_CHANGE < factor < _MOST_CHANGE:
        raise PlanetrunError(
            f"The range of these actions is {factor:.3g} times that of the logs that the run has "
            "learned from, so they seem to be in other units. Use another --logdir."
        )
    low, high = np.minimum(logged[0], action.low), np.maximum(logged[1], action.high)
    return action.bounded([low, high], "logs")
