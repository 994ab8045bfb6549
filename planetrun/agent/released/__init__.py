"""The networks of earlier releases, where today's differ. They act and predict, and never train.

When networks are replaced, move their forward pass here, delete their training code, and name them
in `builder`. The fixtures hold them to their numbers.
"""

from collections.abc import Callable

from planetrun.agent.interface import Agent
from planetrun.agent.released.cautious import CautiousPlaNet
from planetrun.config.settings import Settings
from planetrun.specs import Spec

Builder = Callable[[Settings, Spec], Agent]


def builder(version: int, settings: Settings) -> Builder | None:
    """For a run with this version of config.toml, or None if its networks are today's."""
    return CautiousPlaNet if version == 2 and settings.model.imitation else None
