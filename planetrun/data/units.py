"""Decides whether a store's actions are in the env's units, or shares of the env's bounds."""

import numpy as np
from absl import logging

from planetrun.actions import ActionSpec, ask_for_units
from planetrun.data.store import Store


def normalised(store: Store, logged: np.ndarray, spec: ActionSpec, units: str | None) -> bool:
    """Whether the actions must be stretched from -1..1 to the bounds of `spec`.

    Args:
        logged: `[2, N]`, the range of the store's actions.
        units: `data.action_units`. With None, a store that could be either is refused.
    """
    if spec.discrete or spec.unit_bounds or spec.source != "declared" or units == "env":
        return False
    record = store.record()
    if record.env or (record.spec and record.spec.action.bounds == spec.bounds):
        return False
    if not units and spec.leaves_units_open(*logged):
        raise ask_for_units(f"The actions in {store.path} lie within -1..1", "the env", spec)
    if units and not spec.could_be_normalised(*logged):
        logging.warning(
            "The actions in %s reach %.4g, so they are not normalised and stay as they are.",
            store.path,
            np.abs(logged).max(),
        )
        return False
    return bool(units)
