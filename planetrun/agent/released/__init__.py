"""The networks of earlier releases, where today's differ. They act and predict, and never train.

When networks are replaced, move their forward pass here, delete their training code, and name them
in `builder`. The fixtures hold them to their numbers.
"""

from collections.abc import Callable

from planetrun.agent.interface import Agent
from planetrun.agent.released.cautious import CautiousPlaNet
from planetrun.agent.released.tracking import TrackingPlaNet
from planetrun.config.settings import Settings
from planetrun.specs import Spec

Builder = Callable[[Settings, Spec], Agent]


def builder(version: int, settings: Settings) -> Builder | None:
    """For a run with this version of config.toml, or None if its networks are today's."""
    model = settings.model
    if version > 2:
        return None
    if model.imitation:
        return CautiousPlaNet
    added = settings.critic.enabled or model.landmarks or model.ensemble
    return TrackingPlaNet if added or model.style == "normed" else None
