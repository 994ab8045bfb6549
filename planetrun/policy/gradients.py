"""The gradients of each loss, by the name of the optimizer that takes them."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import objectives
from planetrun.model.world import flat
from planetrun.policy import backward, critic_losses
from planetrun.policy.critic_losses import DRAWS
from planetrun.policy.networks import Networks
from planetrun.policy.recent import Rows, Transitions
from planetrun.specs import Spec

Gradients = dict[str, list[tf.Tensor]]

_EDITOR_SCALE = 100.0  # Lifts its gradients above the optimizer's epsilon.


def noise_shapes(networks: Networks, settings: Settings, spec: Spec) -> dict[str, tuple[int, ...]]:
    """The standard normal noise that one window needs for one update."""
    shapes, counts = objectives.noise_shapes(settings), settings.critic
    if networks.distance:
        shapes |= {"steps": (DRAWS,), "jitter": (DRAWS, networks.world.novel_size)}
    if networks.has_critic:
        updates = counts.updates + counts.imagined_updates
        shapes |= {"transitions": (updates, DRAWS), "action": (updates, 2, DRAWS, spec.action.size)}
    return shapes | dict(networks.imitation.noise_shapes if networks.imitation else {})


def of_model(
    networks: Networks, batch: Mapping[str, Any], weights: objectives.Weights, unroll: bool
) -> tuple[Gradients, objectives.ModelLoss]:
    """For the world model and its ensemble."""
    world, ensemble = networks.world, networks.ensemble
    loss = world.loss(batch, weights, unroll)
    found = _of("model", world, loss.loss)
    if ensemble:
        before, after = flat(loss.states[:, :-1]), world.novel(flat(loss.states[:, 1:]))
        error = ensemble.loss(before, flat(batch["action"][:, 1:]), after)
        found |= _of("ensemble", ensemble, tf.reduce_sum(flat(weights.transitions) * error))
    return found, loss


def of_imitation(
    networks: Networks, batch: Mapping[str, Any], weight: tf.Tensor
) -> tuple[Gradients, tf.Tensor]:
    """Also returns the loss."""
    imitation = networks.imitation
    assert imitation
    loss = imitation.loss(batch, weight)
    return _of("imitation", imitation, loss), loss


def of_editor(networks: Networks, clips: Mapping[str, Any]) -> tuple[Gradients, tf.Tensor]:
    """Also returns the loss. Both are zero, at no cost, in an update that it sits out."""
    editor = networks.editor
    assert editor

    def learn() -> tuple[Gradients, tf.Tensor]:
        loss = tf.reduce_sum(clips["weight"] * editor.loss(clips))
        return _of("editor", editor, _EDITOR_SCALE * loss), loss

    def rest() -> tuple[Gradients, tf.Tensor]:
        return {"editor": [tf.zeros(x.shape) for x in editor.trainable_variables]}, tf.zeros([])

    return tf.cond(clips["weight"][0] > 0, learn, rest)


def of_distance(
    networks: Networks, replicas: int, drawn: Transitions, noise: tf.Tensor
) -> tuple[Gradients, tf.Tensor]:
    """From `[B, DRAWS]` transitions. Also returns the loss."""
    distance, ends = networks.distance, (drawn.first.state, drawn.following)
    assert distance
    here, there = (tf.reshape(networks.world.code_of(flat(x)), noise.shape) for x in ends)
    loss = tf.reduce_mean(distance.loss(here, there, noise)) / replicas
    return _of("distance", distance, loss), loss


def of_replay(
    networks: Networks, settings: Settings, replicas: int, drawn: Transitions, noise: tf.Tensor
) -> tuple[Gradients, objectives.Metrics]:
    """For the critic, from `[B, DRAWS]` transitions and `[B, 2, DRAWS, A]` noise."""
    lesson = critic_losses.replayed(networks, tf.nest.map_structure(flat, drawn))
    return critic_losses.gradients(networks, settings, lesson, flat(noise[:, 0])[None], replicas)


def of_rollouts(
    networks: Networks,
    settings: Settings,
    replicas: int,
    first: Rows,
    noise: tf.Tensor,
    bonus: tf.Tensor,
) -> Gradients:
    """The same from rollouts, which start at so few of the rows that they have no more steps."""
    steps = critic_losses.imagined_steps(settings)
    count = DRAWS // steps

    def by_step(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(x[:, : count * steps], [-1, steps, x.shape[-1]]), [1, 0, 2])

    starts = Rows(*(flat(x[:, :count]) for x in first))
    lesson = critic_losses.imagined(networks, settings, starts, by_step(noise[:, 0]), bonus)
    return critic_losses.gradients(networks, settings, lesson, by_step(noise[:, 1]), replicas)[0]


def _of(name: str, module: tf.Module, loss: tf.Tensor) -> Gradients:
    return {name: backward.gradients(loss, module.trainable_variables)}
