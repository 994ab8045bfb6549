"""The one place that knows which agent a run gets."""

import tensorflow as tf

from planetrun import variables
from planetrun.agent.interface import Agent
from planetrun.agent.planet import PlaNet
from planetrun.config.settings import Settings
from planetrun.policy.networks import Networks
from planetrun.specs import Spec


def build(
    settings: Settings, spec: Spec, training: bool = False, original: Agent | None = None
) -> Agent:
    """An agent with fresh weights, on the current device or strategy.

    Args:
        training: Computes in `train.precision` and in the forms that train fastest.
        original: An agent of which this is to be a copy. They share what acting changes.
    """
    precision = settings.train.precision if training else "float32"
    cpu = training and {x.device_type for x in tf.config.list_logical_devices()} == {"CPU"}
    networks = Networks(settings, spec, precision, cpu and precision == "float32")
    if original:  # No optimizer trains a user's planner, but acting may.
        assert isinstance(original, PlaNet)
        networks.planners = original.networks.planners
    return PlaNet(networks, settings, spec, training)


class Mirror:
    """An agent on one device that follows `source` at each `refresh`. Without `copy`, it is it."""

    def __init__(
        self, source: Agent, settings: Settings, spec: Spec, device: str, copy: bool
    ) -> None:
        self._source, self.device = source, device
        with tf.device(device):
            self.agent = build(settings, spec, original=source) if copy else source

    def refresh(self) -> None:
        if self.agent is not self._source:
            variables.copy(self._source.weights(), self.agent.weights())
