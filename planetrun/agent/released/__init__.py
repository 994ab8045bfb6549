"""The networks of earlier releases, where today's differ. They act and predict, and never train.

When a preset's networks are replaced, move their forward pass here, delete their training code, and
list them below for each released version of config.toml. The fixtures hold them to their numbers.
"""

from collections.abc import Callable

from planetrun.agent.interface import Agent
from planetrun.config.settings import Settings
from planetrun.specs import Spec

Builder = Callable[[Settings, Spec], Agent]

# By the version of config.toml and the preset.
NETWORKS: dict[tuple[int, str], Builder] = {}
