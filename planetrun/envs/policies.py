"""The user's own policy, `my_module:name`."""

import inspect
from typing import Any, Protocol

import numpy as np

from planetrun import usercode
from planetrun.actions import ActionSpec
from planetrun.errors import PlanetrunError


class Policy(Protocol):
    """A function, an object, or a class that takes no arguments. It may also have `reset()`."""

    def __call__(self, observation: Any) -> Any:
        """Maps an observation, as an agent's `act` takes it, to an action as the env takes it."""


class UserPolicy:
    def __init__(self, reference: str, action: ActionSpec) -> None:
        self._reference, self._action = reference, action
        found = usercode.find(reference)
        with usercode.blamed(reference):
            self._policy: Any = found() if inspect.isclass(found) else found
        usercode.check(reference, self._policy, Policy)

    def __call__(self, observation: Any, first: bool) -> np.ndarray:
        """Gives a stored action. `first` marks the start of an episode."""
        with usercode.blamed(self._reference):
            if first and hasattr(self._policy, "reset"):
                self._policy.reset()
            action = self._policy(observation)
        try:
            return stored_action(self._action, action)
        except PlanetrunError as error:
            raise PlanetrunError(f"{self._reference}: {error}") from None


def stored_action(spec: ActionSpec, action: Any) -> np.ndarray:
    """One action, and not a batch of them, in the stored form."""
    stored = spec.from_env(action)
    if stored.size != len(spec.low):
        raise PlanetrunError(
            f"The action should have shape {list(spec.shape)}, but holds {stored.size} numbers."
        )
    return stored.reshape(spec.stored_shape)
