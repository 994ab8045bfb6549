"""A run's weights, with all that is needed to use them."""

from typing import NamedTuple

from planetrun.config.settings import Settings
from planetrun.model.networks import Networks
from planetrun.rundir import RunDir
from planetrun.specs import Spec


class Trained(NamedTuple):
    run: RunDir
    settings: Settings
    spec: Spec
    networks: Networks
    step: int
