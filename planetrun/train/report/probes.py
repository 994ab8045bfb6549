"""Looks into the model between updates. Each probe is traced only if it is used."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from planetrun.agent.factory import Mirror
from planetrun.agent.interface import Gradients, Tracing
from planetrun.agent.predictor import Origin, Predictor
from planetrun.data.windows import Batch
from planetrun.specs import Spec

Arrays = dict[str, np.ndarray]

_WINDOWS_SHOWN = 4


class Probes:
    """Runs weights that live on one device, outside the strategy."""

    def __init__(self, mirror: Mirror, spec: Spec) -> None:
        self._mirror, self._agent = mirror, mirror.agent
        self.predictor = Predictor(self._agent, spec)
        self._forward = tf.function(self._agent.report, autograph=False)
        self._backward = tf.function(self._traced_backward, autograph=False)
        self._trained = {
            name: list(group.variables.values()) for name, group in self._agent.parameters().items()
        }

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Within it, probes see the learner's present weights."""
        self._mirror.refresh()
        with tf.device(self._mirror.device):
            yield

    def _traced_backward(self, batch: Batch) -> Gradients:
        """The first gradients of each group."""
        losses = self._agent.losses(batch, Tracing())
        return losses.gradients | next(iter(losses.replayed), {})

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
        return {_name(v): v.numpy() for group in self._trained.values() for v in group}

    def gradients(self, batch: Batch) -> Arrays:
        return {
            _name(variable): tf.convert_to_tensor(gradient).numpy()
            for group, gradients in self._backward(batch).items()
            for variable, gradient in zip(self._trained[group], gradients, strict=True)
        }

    def l2_loss(self) -> float:
        """Of the kernels, which weight decay acts on."""
        trained = (v for group in self._trained.values() for v in group)
        return sum(float(tf.nn.l2_loss(v)) for v in trained if v.shape.rank > 1)

    def rewards(self, batch: Batch) -> np.ndarray:
        """The rewards `[B, L]` that the model reads from a batch's observations."""
        return self.predictor.outcome(
            self.predictor.observe(batch["observation"], batch["action"])
        )[0]

    def predictions(self, batch: Batch) -> list[tuple[Arrays, Arrays]]:
        """True and predicted rows of a few windows, of which the model sees the first third.

        `reward` is among the keys, and is read from all of the observations.
        """
        # The mask also leaves out the burn-in, so its last row says how many are stored.
        stored = (batch["mask"] > 0).cumsum(1).argmax(1) + 1
        longest = np.argsort(-stored, kind="stable")[:_WINDOWS_SHOWN]
        shown = tf.nest.map_structure(lambda x: x[longest], batch)
        seen = max(1, shown["mask"].shape[1] // 3)
        states = self.predictor.observe(shown["observation"], shown["action"])
        rewards = self.predictor.outcome(states)[0]
        states[:, seen:] = self.predictor.imagine(states[:, seen - 1], shown["action"][:, seen:])
        true = shown["observation"] | {"reward": shown["reward"]}
        size, length = rewards.shape
        rows = {k: x.reshape(size * length, *x.shape[2:]) for k, x in shown["observation"].items()}
        last = np.minimum(np.arange(length), seen - 1)
        origins = length * np.arange(size)[:, None] + last
        origin = Origin(rows, states.reshape(size * length, -1), origins, np.arange(length) - last)
        predicted = self.predictor.decode(states, origin) | {"reward": rewards}
        return [
            ({k: x[i, :n] for k, x in true.items()}, {k: x[i, :n] for k, x in predicted.items()})
            for i, n in enumerate(stored[longest])
        ]


def _name(variable: tf.Variable) -> str:
    return variable.name.removesuffix(":0")
