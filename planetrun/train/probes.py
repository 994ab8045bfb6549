"""Looks into the model between updates. Each probe is traced only if it is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.data.windows import Batch
from planetrun.model import objectives
from planetrun.model.networks import Networks
from planetrun.model.predictor import Predictor
from planetrun.specs import Spec
from planetrun.train.learner import joint_gradients

Arrays = dict[str, np.ndarray]

_WINDOWS_SHOWN = 4


class Probes:
    """Runs weights that live on one device, outside the strategy."""

    def __init__(self, networks: Networks, settings: Settings, spec: Spec) -> None:
        self._networks, self._settings, self._spec = networks, settings, spec
        self.predictor = Predictor(networks.world, spec)
        self._forward = tf.function(self._traced_forward, autograph=False)
        self._backward = tf.function(self._traced_backward, autograph=False)

    def _traced_forward(self, batch: Batch) -> Any:
        weights = objectives.row_weights(batch, self._settings)
        loss = objectives.model_loss(self._networks, self._settings, self._spec, batch, weights)
        return loss.metrics, loss.activations

    def _traced_backward(self, batch: Batch) -> Any:
        weights = objectives.row_weights(batch, self._settings)
        return joint_gradients(self._networks, self._settings, self._spec, batch, weights, False)[0]

    def losses(self, batches: Sequence[Batch]) -> dict[str, float]:
        """The mean of each loss, by its name less `loss/`."""
        results = [self._forward(batch)[0] for batch in batches]
        return {
            tag.removeprefix("loss/"): float(np.mean([result[tag] for result in results]))
            for tag in results[0]
            if tag.startswith("loss/")
        }

    def activations(self, batch: Batch) -> Arrays:
        return {name: x.numpy()[batch["mask"] > 0] for name, x in self._forward(batch)[1].items()}

    def variables(self) -> Arrays:
        return {_name(v): v.numpy() for group in self._trained().values() for v in group}

    def gradients(self, batch: Batch) -> Arrays:
        trained = self._trained()
        return {
            _name(variable): tf.convert_to_tensor(gradient).numpy()
            for group, gradients in self._backward(batch).items()
            for variable, gradient in zip(trained[group], gradients, strict=True)
        }

    def _trained(self) -> dict[str, Sequence[tf.Variable]]:
        networks = self._networks
        critic: dict[str, Any] = (
            {"q": networks.q, "actor": networks.actor} if networks.has_critic else {}
        )
        return {k: m.trainable_variables for k, m in ({"model": networks.world} | critic).items()}

    def rewards(self, batch: Batch) -> np.ndarray:
        """The rewards `[B, L]` that the model reads from a batch's observations."""
        return self.predictor.outcome(
            self.predictor.observe(batch["observation"], batch["action"])
        )[0]

    def predictions(self, batch: Batch) -> list[tuple[Arrays, Arrays]]:
        """True and predicted rows of a few windows, of which the model sees the first third.

        `reward` is among the keys, and is read from all of the observations.
        """
        shown = tf.nest.map_structure(lambda x: x[:_WINDOWS_SHOWN], batch)
        lengths = [np.flatnonzero(mask)[-1] + 1 for mask in shown["mask"]]
        seen = max(1, shown["mask"].shape[1] // 3)
        states = self.predictor.observe(shown["observation"], shown["action"])
        rewards = self.predictor.outcome(states)[0]
        states[:, seen:] = self.predictor.imagine(states[:, seen - 1], shown["action"][:, seen:])
        true = shown["observation"] | {"reward": shown["reward"]}
        predicted = self.predictor.decode(states) | {"reward": rewards}
        return [
            ({k: x[i, :n] for k, x in true.items()}, {k: x[i, :n] for k, x in predicted.items()})
            for i, n in enumerate(lengths)
        ]


def _name(variable: tf.Variable) -> str:
    return variable.name.removesuffix(":0")
