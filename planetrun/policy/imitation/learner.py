"""The imitation policy's weights, and how they learn."""

import itertools
import math
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.demonstration import CHUNK, Demonstration, Demonstrations, Examples
from planetrun.model.layers import Maker
from planetrun.model.world import flat
from planetrun.policy.imitation.memory import UNTRIED, Entries, Memory
from planetrun.policy.imitation.network import Network, View, join_vectors
from planetrun.policy.imitation.profile import LONGEST_PLAYED, ActionProfile
from planetrun.specs import Spec

_PROFILED_EXAMPLES = 20_000
_ENCODED_AT_ONCE = 128
_GROUPED = 8 * _ENCODED_AT_ONCE  # The frames of all examples would be a second cache.
# Two numbers of a chunk are averaged if they differ by less than a scale and so many usual steps.
_STEPS_APART = 3
# How much of an offset from the logs each action of a chunk has made good.
_WAY_BACK = np.minimum(np.arange(1, CHUNK + 1, dtype=np.float32) / LONGEST_PLAYED, 1)[:, None]


class Imitation(tf.Module):
    """The network, the memory, and what the logs show about their actions.

    Attributes:
        explained: The share of the actions' variance that the network predicts, on held-out
            episodes if there are any. It is near 0 for random logs.
        share: Of the run's experience, how much is the logs that it copies.
    """

    def __init__(self, maker: Maker, settings: Settings, spec: Spec) -> None:
        super().__init__()
        self._spec, sizes = spec, settings.imitation
        self.network, self.profile = Network(maker, settings, spec), ActionProfile(spec.action)
        self.memory = Memory(sizes.memory, sizes.hidden_size, spec.action.size)
        self.explained = tf.Variable(1.0, trainable=False, name="imitation/explained")
        self.share = tf.Variable(1.0, trainable=False, name="imitation/share")
        examples = sizes.examples_for(cameras=bool(spec.keys("image")))
        self.noise_shapes = types.MappingProxyType(self.network.noise_shapes(examples))
        traced = tf.function(self._encode, autograph=False)
        self._encoded = lambda examples: traced(examples)  # Hidden from checkpoints and exports.

    @property
    def action_change(self) -> float:
        return float(self.profile.change.numpy())

    @property
    def action_variance(self) -> tf.Tensor:
        return tf.reduce_mean(self.profile.variance) + 1e-8

    @property
    def chunk_spread(self) -> tf.Tensor:
        """`[A]`. For targets it is about the pose, and so far less than that of the actions."""
        return self.profile.scale

    def fit(self, sample: Mapping[str, np.ndarray], shown: Sequence[Demonstration]) -> None:
        self.network.fit(sample)
        if not shown:
            return
        keys, stride = self._spec.keys("vector"), math.ceil(_count(shown) / _PROFILED_EXAMPLES)
        cut = _joined(
            x.examples(keys, slice(i % stride, None, stride)) for i, x in enumerate(shown)
        )
        poses = join_vectors(self._spec, cut["observation"]).numpy() if keys else None
        self.profile.fit(cut["action"], poses)

    def loss(self, batch: Mapping[str, Any], weight: tf.Tensor) -> tf.Tensor:
        """The error of the predicted chunks, for a batch's examples with the weights `[B, K]`."""
        examples, network, played = _flat(batch["examples"]), self.network, self.profile.played
        now, before = network.view(examples["observation"]), network.view(examples["before"])
        views = network.augment(now, before, batch["noise"], played / LONGEST_PLAYED)
        error = network.chunk(network.features(*views, examples["task"])) - self._target(examples)
        # The median of one-hot choices is zero unless one of them has a majority.
        error = tf.square(error) if self._spec.action.discrete else tf.abs(error)
        soon = tf.nn.softmax(-np.arange(CHUNK, dtype=np.float32) / (2 * played))
        return tf.reduce_sum(tf.reshape(weight, [-1, 1]) * soon * tf.reduce_mean(error, -1))

    def review(
        self, batches: Sequence[Examples], mean: Callable[[Sequence[float]], Sequence[float]]
    ) -> None:
        """Measures `explained` on the examples of some batches.

        Args:
            mean: Gives every worker the same figures.
        """
        examples = _joined(map(_flat, batches))
        weight = examples.pop("weight")
        _, target, _, predicted = self._in_pieces(examples)
        scale = self.profile.scale.numpy()
        guess, truth, taken = (
            np.sqrt(weight)[:, None] * (x - weight @ x / max(weight.sum(), 1e-6))
            for x in (predicted[:, 0] * scale, target[:, 0] * scale, examples["action"][:, 0])
        )
        # A network that has memorised noise overshoots, which would hide what it does predict.
        shrink = np.clip(np.vdot(guess, truth) / max(np.vdot(guess, guess), 1e-12), 0, 1)
        missed, varied = mean([float(np.square(x).sum()) for x in (shrink * guess - truth, taken)])
        if varied:
            now, before = max(0, 1 - missed / varied), self.explained.numpy()
            # The batches are few, so each review after the first counts for half.
            self.explained.assign(now if before == 1 else (before + now) / 2)

    def remember(self, shown: Demonstrations) -> None:
        """Fills the memory, with the features that the network now gives."""
        if not shown.lengths:
            return
        keys = self._spec.observations
        stride = self.memory.stride(shown.lengths[: self.memory.size])
        runs: list[tuple[np.ndarray, Examples]] = []
        entries: list[Entries] = []
        group: list[Examples] = []
        for one in itertools.islice(shown.reading, self.memory.size):
            runs += one.runs(keys)
            group.append(one.examples(keys, slice(None, None, stride)))
            if sum(len(x["task"]) for x in group) >= _GROUPED:
                entries, group = entries + self._entries(group), []
        if not runs:
            return
        actions, firsts = zip(*runs, strict=True)
        self.profile.measure_changes(actions, join_vectors(self._spec, _joined(firsts)))
        entries += self._entries(group) if group else []
        self.memory.fill(entries, math.ceil(self.profile.played.numpy() / stride))

    def chunk(
        self, now: View, before: View, pose: tf.Tensor, task: tf.Tensor, tried: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The next `[N, CHUNK, A]` actions, and the entries `[N]` that lead them.

        Without a memory of the task, the actions are the network's.
        """
        profile, features = self.profile, self.network.features(now, before, task)
        neighbours = self.memory.look_up(features, task, tried)
        farthest = 1 + _STEPS_APART * profile.step / profile.scale
        recalled = neighbours.consensus(math.inf if self._spec.action.discrete else farthest)
        # A chunk that is measured from the pose would otherwise keep any offset from the logs.
        origin = profile.origin(pose)
        astray = origin - tf.clip_by_value(origin, neighbours.low, neighbours.high)
        recalled -= _WAY_BACK * (astray / profile.scale)[:, None]
        chunk = tf.where(neighbours.found[:, :1, None], recalled, self.network.chunk(features))
        return profile.absolute(chunk, pose), neighbours.index[:, 0]

    def alternatives(self, now: View, before: View, pose: tf.Tensor, task: tf.Tensor) -> tf.Tensor:
        """The actions `[N, M, A]` that the logs take in the nearest states."""
        features = self.network.features(now, before, task)
        neighbours = self.memory.look_up(features, task, tf.fill([1, 1], UNTRIED))
        return self.profile.absolute(neighbours.chunks[:, :, 0], pose)

    def _entries(self, group: Sequence[Examples]) -> list[Entries]:
        """From the examples of each of some demonstrations."""
        edges = np.cumsum([len(x["task"]) for x in group])[:-1]
        features, chunks, origins, _ = (np.split(x, edges) for x in self._in_pieces(_joined(group)))
        return list(map(Entries, features, chunks, origins, (int(x["task"][0]) for x in group)))

    def _target(self, examples: Examples) -> tf.Tensor:
        pose = join_vectors(self._spec, examples["observation"])
        return self.profile.relative(examples["action"], pose)

    def _encode(self, examples: Examples) -> tuple[tf.Tensor, ...]:
        """The features, the logged chunks, their origins, and the predicted chunks."""
        now, before = (self.network.view(examples[name]) for name in ("observation", "before"))
        features = self.network.features(now, before, examples["task"])
        origin = self.profile.origin(join_vectors(self._spec, examples["observation"]))
        return features, self._target(examples), origin, self.network.chunk(features)

    def _in_pieces(self, examples: Examples) -> tuple[np.ndarray, ...]:
        """`_encode` for any number of examples, through a graph of one shape."""
        count, pieces = len(examples["task"]), []
        for first in range(0, count, _ENCODED_AT_ONCE):
            rows = np.arange(first, first + _ENCODED_AT_ONCE) % count
            piece = tf.nest.map_structure(lambda x, rows=rows: x[rows], examples)
            pieces.append([x.numpy() for x in self._encoded(piece)])
        return tuple(np.concatenate(parts)[:count] for parts in zip(*pieces, strict=True))


def example_weights(batch: Mapping[str, Any]) -> tf.Tensor:
    """What each of a batch's `[B, K]` examples counts for. They sum to 1 over all replicas."""
    weight = batch["examples"]["weight"]
    total = tf.distribute.get_replica_context().all_reduce("sum", tf.reduce_sum(weight))
    return weight / tf.maximum(total, 1.0)


def _count(shown: Iterable[Demonstration]) -> int:
    return sum(len(x.starts) for x in shown)


def _joined(parts: Iterable[Examples]) -> Examples:
    return tf.nest.map_structure(lambda *x: np.concatenate(x), *parts)


def _flat(examples: Examples) -> Examples:
    """From `[B, K, ...]` to `[B * K, ...]`."""
    return tf.nest.map_structure(flat, examples)
