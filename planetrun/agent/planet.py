"""PlaNet's world model and planner, with or without a critic: the agent of every preset."""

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
from planetrun.config.settings import Settings
from planetrun.demonstration import Demonstration
from planetrun.model import objectives
from planetrun.policy import critic, gradients
from planetrun.policy.controller import Controller
from planetrun.policy.goals import GoalSeeker
from planetrun.policy.imitation.imitator import Imitator
from planetrun.policy.imitation.learner import example_weights
from planetrun.policy.imitation.likeness import Likeness
from planetrun.policy.networks import Networks
from planetrun.policy.uncertainty import Departure
from planetrun.specs import NO_REWARDS, Spec
from planetrun.variables import trainable

_LANDMARKS_REVIEW = 300  # They lock on in about 200 updates.
_IMITATION_REVIEWS = range(100, sys.maxsize, 100)  # These include that of the landmarks.
_REVIEWED_BATCHES = 2


class PlaNet:
    """Follows `interface.Agent`."""

    def __init__(
        self, settings: Settings, spec: Spec, training: bool, original: "PlaNet | None" = None
    ) -> None:
        self._settings, self._spec = settings, spec
        precision = settings.train.precision if training else "float32"
        cpu = training and {x.device_type for x in tf.config.list_logical_devices()} == {"CPU"}
        self.networks = Networks(settings, spec, precision, cpu and precision == "float32")
        if original:  # No optimizer trains a user's planner, but acting may.
            self.networks.planners = original.networks.planners
        self._world = self.networks.world
        self.state_size = self._world.features
        self._imitation, shapes = self.networks.imitation, objectives.noise_shapes(settings, spec)
        if self._imitation:
            shapes |= self._imitation.noise_shapes
        self.noise_shapes: Mapping[str, tuple[int, ...]] = shapes
        self.reviews: Container[int] = (
            _IMITATION_REVIEWS if self._imitation else (_LANDMARKS_REVIEW,)
        )

    def weights(self, saved_keys: Iterable[str] | None = None) -> dict[str, Any]:
        return self.networks.parts(saved_keys)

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
            targets = networks.target_q.variables, rates.polyak
            groups["q"] = Parameters(trainable(networks.q), rates.learning_rate, *targets)
            groups["actor"] = Parameters(trainable(networks.actor), rates.learning_rate)
        if networks.ensemble:
            groups["ensemble"] = Parameters(trainable(networks.ensemble), rates.learning_rate)
        if self._imitation:
            groups["imitation"] = Parameters(trainable(self._imitation), rate, whiten=True)
        return groups

    def fit(
        self,
        sample: Mapping[str, np.ndarray],
        shown: Sequence[Demonstration],
        source: Trained | None,
    ) -> None:
        self._world.fit(sample)
        if self._imitation:
            self._imitation.fit(sample, shown)
        if source:
            assert isinstance(source.agent, PlaNet)
            inheritance.inherit(
                source, source.agent.networks, self.networks, self._spec, self._settings
            )

    def remember(self, shown: Sequence[Demonstration]) -> None:
        if self._imitation:
            self._imitation.remember(shown)

    def adapt(self, statistics: Statistics) -> None:
        world, imitation, review = self._world, self._imitation, statistics.review
        world.reward_scale.assign(statistics.reward_scale)
        if world.vectors:
            world.vectors.widen(statistics.ranges, statistics.mean)
        if imitation:
            imitation.share.assign(statistics.logged_share)
        if imitation and review and self._spec.reward:
            unseen = [x["examples"] for x in review.held_out if x["examples"]["weight"].any()]
            seen = (x["examples"] for x in itertools.islice(review.batches, _REVIEWED_BATCHES))
            imitation.review(unseen or list(seen), statistics.mean)
        if review and review.step == _LANDMARKS_REVIEW:
            world.review(review.batches, lambda x: [n > 0 for n in statistics.mean(x)])

    def losses(self, batch: Batch, tracing: Tracing) -> Losses:
        def on_device(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
            bound = functools.partial(function, self.networks, self._settings, *fixed)
            return tracing.compile(lambda *arguments: bound(*arguments))

        weights = objectives.row_weights(batch, self._settings)
        first, loss = on_device(gradients.joint, self._spec)(batch, weights, tracing.unroll)
        metrics = dict(loss.metrics)
        if self.networks.has_critic:
            replicas = tf.distribute.get_replica_context().num_replicas_in_sync
            metrics["critic/temperature"] = tf.exp(self.networks.actor.log_temperature) / replicas

        if imitation := self._imitation:
            copying = tracing.compile(lambda *inputs: gradients.imitating(imitation, *inputs))
            found, metrics["loss/imitation"] = copying(batch, example_weights(batch))
            first |= found

        def in_turn() -> Iterator[Gradients]:
            # The model's come last, so that the critic's updates can run beside its backward pass.
            of_model = {"model": first.pop("model")}
            yield first
            if self.networks.has_critic:
                yield from self._further_for_the_critic(batch, weights, loss, on_device)
            yield of_model

        return Losses(metrics, loss.by_window, in_turn())

    def _further_for_the_critic(
        self,
        batch: Batch,
        weights: objectives.Weights,
        loss: objectives.ModelLoss,
        on_device: Callable[..., Any],
    ) -> Iterator[Gradients]:
        counts = self._settings.critic
        latent, action = batch["noise"]["latent"], batch["noise"]["action"]
        for i in range(1, counts.updates):
            arguments = batch, weights, loss.features, action[:, i]
            yield on_device(gradients.replay_critic)(*arguments)
        starts, weight = gradients.rollout_starts(
            self.networks, self._settings, loss.features, weights.rows * (1 - batch["terminal"])
        )
        logged = critic.logged_actions(batch) if self._imitation else None
        for i in range(counts.imagined_updates):
            first = counts.updates + 2 * i
            draws = latent[:, 1 + i], action[:, first], action[:, first + 1]
            found, starts, weight = on_device(gradients.imagined_critic)(
                starts, weight, batch["bonus"][0], logged, *draws
            )
            yield found

    def report(self, batch: Batch) -> tuple[Tensors, Tensors]:
        weights = objectives.row_weights(batch, self._settings)
        loss = objectives.model_loss(self._world, self._settings, self._spec, batch, weights)
        if self._imitation:
            loss.metrics["loss/imitation"] = self._imitation.loss(batch, example_weights(batch))
        return loss.metrics, loss.activations

    def policy(self, goal: Collection[str] = (), score: Score | None = None) -> Policy:
        world, spec = self._world, self._spec
        if not goal:
            if not (score or spec.reward or self._imitation):
                raise NoPolicy(NO_REWARDS)
            controller = Controller(self.networks, self._settings, spec, score)
            if score or not self._imitation:
                return controller
            return Imitator(self._imitation, controller, self._settings, spec)
        if not world.landmarks and set(goal).isdisjoint(spec.keys("vector")):
            raise NoPolicy(
                "This run has no landmarks, so it cannot tell how far a picture is. Train one "
                "with model.landmarks above 0, as preset fast has it."
            )
        return GoalSeeker(world, self._settings, spec)

    def observe(self, state: tf.Tensor, observation: Tensors, action: tf.Tensor) -> tf.Tensor:
        rssm, leading = self._world.rssm, tf.unstack(tf.shape(action)[:2])
        rows = {key: tf.reshape(x, [-1, *x.shape[2:]]) for key, x in observation.items()}
        evidence = tf.reshape(self._world.see(rows).evidence, [*leading, rssm.evidence_size])
        noise = tf.zeros([*leading, rssm.sizes[1]])
        return rssm.observe(evidence, action, noise, state=rssm.split(state))[0].features

    def imagine(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._world.rssm.imagine(self._world.rssm.split(state), action).features

    def decode(self, state: tf.Tensor) -> Tensors:
        return self._world.decode(state)

    def outcome(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        reward, terminal = self._world.outcome(state)
        return reward * self._world.reward_scale, tf.sigmoid(terminal)

    def uncertainty(self, sample: Mapping[str, np.ndarray]) -> Uncertainty | None:
        likeness = Likeness(self._imitation, self._spec) if self._imitation else None
        ensemble = self.networks.ensemble
        return Departure(ensemble, likeness) if ensemble or likeness else None
