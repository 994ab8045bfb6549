"""A world model, a planner, and the learners that a run needs: the agent of every preset."""

import functools
import itertools
import sys
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.agent import inheritance
from planetrun.agent.interface import (
    Batch,
    Gradients,
    Losses,
    Monitor,
    NoPolicy,
    Normalisation,
    Parameters,
    Policy,
    Score,
    Statistics,
    Tensors,
    Tracing,
    Trained,
    Uncertainty,
)
from planetrun.clip import Reference
from planetrun.config.settings import Settings
from planetrun.demonstration import Demonstration, Demonstrations
from planetrun.model import objectives
from planetrun.policy import critic_losses, gradients, recent
from planetrun.policy.controller import Controller
from planetrun.policy.goals import GoalSeeker
from planetrun.policy.imitation.imitator import Imitator
from planetrun.policy.imitation.learner import example_weights
from planetrun.policy.imitation.likeness import Likeness
from planetrun.policy.networks import Networks
from planetrun.policy.uncertainty import Departure
from planetrun.specs import NO_REWARDS, Spec
from planetrun.variables import trainable

_REVIEWS = range(100, sys.maxsize, 100)
_REVIEWED_BATCHES = 2


class PlaNet:
    """Follows `interface.Agent`."""

    def __init__(
        self, networks: Networks, settings: Settings, spec: Spec, training: bool = False
    ) -> None:
        self.networks, self._settings, self._spec = networks, settings, spec
        self._world, self._imitation = networks.world, networks.imitation
        self.state_size = self._world.features
        self.edited: Sequence[str] = networks.editor.keys if networks.editor else ()
        self.monitor: Monitor | None = networks.monitor
        self.noise_shapes: Mapping[str, tuple[int, ...]] = gradients.noise_shapes(
            networks, settings, spec
        )
        self.reviews: Container[int] = _REVIEWS if self._imitation and spec.reward else ()
        self._recent = None
        if training and (networks.has_critic or networks.distance):
            self._recent = recent.Recent(settings.critic.states, self.state_size, spec.action.size)

    def weights(self, saved_keys: Iterable[str] | None = None) -> dict[str, Any]:
        return self.networks.parts(saved_keys)

    def buffers(self) -> dict[str, Any]:
        return {"recent": self._recent} if self._recent else {}

    def normalisation(self) -> Normalisation:
        world, vectors = self._world, self._world.vectors
        mean, scale = [vectors.mean.numpy(), vectors.scale.numpy()] if vectors else np.zeros((2, 0))
        cameras = zip(self._spec.keys("image"), world.cameras, strict=True)
        levels = {key: camera.levels() for key, camera in cameras}
        change = self._imitation.action_change if self._imitation else None
        return Normalisation(float(world.reward_scale.numpy()), mean, scale, levels, change)

    def parameters(self) -> dict[str, Parameters]:
        networks, rates = self.networks, self._settings.critic
        rate = self._settings.train.learning_rate
        groups = {"model": Parameters(trainable(self._world), rate, whiten=True)}
        if networks.has_critic:
            targets = networks.target_q.trainable_variables, rates.polyak
            groups["q"] = Parameters(trainable(networks.q), rates.learning_rate, *targets)
            groups["actor"] = Parameters(trainable(networks.actor), rates.learning_rate)
        for name in ("ensemble", "distance"):
            if module := getattr(networks, name):
                groups[name] = Parameters(trainable(module), rate / 2)
        if self._imitation:
            groups["imitation"] = Parameters(trainable(self._imitation), rate, whiten=True)
        if networks.editor:
            # Adam lengthens the steps of rare gradients, by the root of their rarity.
            slower = rate / self._settings.editor_every**0.5
            groups["editor"] = Parameters(trainable(networks.editor), slower, whiten=True)
        return groups

    def fit(
        self,
        sample: Mapping[str, np.ndarray],
        shown: Sequence[Demonstration],
        source: Trained | None,
    ) -> None:
        self._world.fit(sample)
        if self.networks.editor:
            self.networks.editor.fit(sample)
        if self._imitation:
            self._imitation.fit(sample, shown)
        if source:
            assert isinstance(source.agent, PlaNet)
            inheritance.inherit(
                source, source.agent.networks, self.networks, self._spec, self._settings
            )

    def remember(self, shown: Demonstrations) -> None:
        if self._imitation:
            self._imitation.remember(shown)

    def adapt(self, statistics: Statistics) -> None:
        world, imitation, review = self._world, self._imitation, statistics.review
        world.reward_scale.assign(statistics.reward_scale)
        world.widen(statistics.ranges, statistics.mean)
        if self.networks.has_critic:
            for q in self.networks.q, self.networks.target_q:
                q.pessimism.assign(statistics.pessimism)
        if imitation:
            imitation.share.assign(statistics.logged_share)
        if imitation and review:
            unseen = [x["examples"] for x in review.held_out if x["examples"]["weight"].any()]
            seen = (x["examples"] for x in itertools.islice(review.batches, _REVIEWED_BATCHES))
            imitation.review(unseen or list(seen), statistics.mean)

    def losses(self, batch: Batch, tracing: Tracing) -> Losses:
        networks, settings, noise = self.networks, self._settings, batch["noise"]
        context = tf.distribute.get_replica_context()
        replicas = context.num_replicas_in_sync

        def on_device(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
            bound = functools.partial(function, networks, *fixed)
            return tracing.compile(lambda *arguments: bound(*arguments))

        weights = objectives.row_weights(batch, settings)
        once, loss = on_device(gradients.of_model)(batch, weights, tracing.unroll)
        metrics = dict(loss.metrics)
        if self._imitation:
            found, metrics["loss/imitation"] = on_device(gradients.of_imitation)(
                batch, example_weights(batch)
            )
            once |= found
        if networks.editor:
            found, metrics["loss/editor"] = on_device(gradients.of_editor)(batch["clips"])
            once |= found
        rows = fresh = critic_losses.rows_of(networks, settings, batch, weights, loss.states)
        ring = self._recent if tracing.updating else None
        if ring:  # It lacks this batch, so the critic learns beside the model and never waits.
            rows = ring.rows
        if networks.distance:
            found, metrics["goals/loss"] = on_device(gradients.of_distance, replicas)(
                recent.draw(rows, noise["steps"]), noise["jitter"]
            )
            once |= found
        of_critic: Iterable[Gradients] = ()
        if networks.has_critic:
            steps = self._for_the_critic(batch, rows, metrics, on_device)
            of_critic = itertools.chain([next(steps)], steps)
        if ring:
            ring.add(fresh, tf.math.is_finite(context.all_reduce("sum", loss.loss)))
        return Losses(metrics, loss.by_window, once, of_critic)

    def _for_the_critic(
        self, batch: Batch, rows: recent.Rows, metrics: Tensors, on_device: Callable[..., Any]
    ) -> Iterator[Gradients]:
        """Replayed updates, with the imagined ones among them.

        The first draws for all from `rows`, and adds `metrics`.
        """
        counts, replicas = self._settings.critic, tf.distribute.get_strategy().num_replicas_in_sync
        replay, rollouts = (
            # As functions, so that each is traced once.
            tf.function(on_device(x, self._settings, replicas), autograph=False)
            for x in (gradients.of_replay, gradients.of_rollouts)
        )
        total = counts.updates + counts.imagined_updates
        replayed = {i * total // counts.updates for i in range(counts.updates)}
        drawn = recent.draw(rows, tf.transpose(batch["noise"]["transitions"], [1, 0, 2]))
        arrays = zip(*map(tf.unstack, tf.nest.flatten(drawn)), strict=True)
        for i, noise in enumerate(tf.unstack(batch["noise"]["action"], axis=1)):
            transitions = tf.nest.pack_sequence_as(drawn, next(arrays))
            if i in replayed:
                found, figures = replay(transitions, noise)
                metrics |= {} if i else figures
                yield found
            else:
                yield rollouts(transitions.first, noise, batch["bonus"][0])

    def report(self, batch: Batch) -> tuple[Tensors, Tensors]:
        loss = self._world.loss(batch, objectives.row_weights(batch, self._settings))
        if self._imitation:
            loss.metrics["loss/imitation"] = self._imitation.loss(batch, example_weights(batch))
        return loss.metrics, loss.activations

    def policy(self, goal: Collection[str] = (), score: Score | None = None) -> Policy:
        spec = self._spec
        if not goal:
            if not (score or spec.reward or self._imitation):
                raise NoPolicy(NO_REWARDS)
            controller = Controller(self.networks, self._settings, spec, score)
            if score or not self._imitation:
                return controller
            return Imitator(self._imitation, controller, self._settings, spec)
        if not self._world.columns(goal).any():
            raise NoPolicy(
                "The published model cannot tell how far a picture is. Train a run with preset "
                "fast, or give a goal with vectors."
            )
        return GoalSeeker(self._world, self.networks.distance, self._settings, spec)

    def observe(self, state: tf.Tensor, observation: Tensors, action: tf.Tensor) -> tf.Tensor:
        return self._world.observe(state, observation, action)

    def imagine(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._world.imagine(state, action)

    def decode(self, state: tf.Tensor, reference: Reference | None = None) -> Tensors:
        editor = self.networks.editor
        return self._world.decode(state) | (
            editor(state, reference) if editor and reference else {}
        )

    def describe(self, state: tf.Tensor) -> tf.Tensor:
        return self._world.describe(state)

    def outcome(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        reward, terminal = self._world.outcome(state)
        return reward * self._world.reward_scale, tf.sigmoid(terminal)

    def uncertainty(self, sample: Mapping[str, np.ndarray]) -> Uncertainty | None:
        likeness = Likeness(self._imitation, self._spec) if self._imitation else None
        ensemble = self.networks.ensemble
        return Departure(ensemble, likeness) if ensemble or likeness else None
