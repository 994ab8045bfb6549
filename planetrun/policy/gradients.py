"""The gradients of each loss, by the name of the optimizer that takes them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import objectives
from planetrun.model.layers import scale_gradient
from planetrun.policy import critic
from planetrun.policy.imitation.learner import Imitation
from planetrun.policy.networks import Networks
from planetrun.specs import Spec

Gradients = dict[str, list[tf.Tensor]]


def joint(
    networks: Networks,
    settings: Settings,
    spec: Spec,
    batch: Mapping[str, Any],
    weights: objectives.Weights,
    unroll: bool,
) -> tuple[Gradients, objectives.ModelLoss]:
    """For every optimizer, from one pass over a batch."""
    sources = {name: list(x.trainable_variables) for name, x in networks.trained().items()}
    # The ensemble is watched only once its bonus, which has no gradient, has been taken.
    with _tape([x for name, x in sources.items() if name != "ensemble"]) as tape:
        loss = objectives.model_loss(networks.world, settings, spec, batch, weights, unroll)
        total = loss.loss
        if networks.has_critic:
            features = scale_gradient(loss.features, settings.loss.value)
            noise = batch["noise"]["action"][:, 0]
            replayed = critic.replay_critic_loss(
                networks, settings, batch, weights, features, noise
            )
            total += replayed.q
        if networks.ensemble:
            tape.watch(sources["ensemble"])
            pairs = loss.features[:, :-1], batch["action"][:, 1:]
            rows = (*pairs, loss.activations["posterior_mean"][:, 1:])
            error = networks.ensemble.loss(*(tf.reshape(x, [-1, x.shape[-1]]) for x in rows))
            total += tf.reduce_sum(tf.reshape(weights.transitions, [-1]) * error)
    actor = sources.pop("actor", None)
    # A weight of the user's own part may take no part in the loss.
    gradients = tape.gradient(total, sources, unconnected_gradients="zero")
    if actor:
        gradients["actor"] = tape.gradient(replayed.actor, actor)
        loss = loss._replace(metrics=loss.metrics | replayed.metrics)
    return gradients, loss


def imitating(
    imitation: Imitation, batch: Mapping[str, Any], weight: tf.Tensor
) -> tuple[Gradients, tf.Tensor]:
    """Also returns the loss."""
    sources = list(imitation.trainable_variables)
    with _tape(sources) as tape:
        loss = imitation.loss(batch, weight)
    return {"imitation": tape.gradient(loss, sources, unconnected_gradients="zero")}, loss


def replay_critic(networks: Networks, settings: Settings, *arguments: Any) -> Gradients:
    """Takes what `critic.replay_critic_loss` does."""
    with _tape([networks.q.variables, networks.actor.variables]) as tape:
        loss = critic.replay_critic_loss(networks, settings, *arguments)
    return _of_critic(tape, networks, loss)


def rollout_starts(
    networks: Networks, settings: Settings, features: tf.Tensor, weight: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Of `[B, L, ...]` rows, so few that their rollouts hold no more states than the batch."""
    steps = critic.imagined_steps(networks, settings, features.shape[1])
    picked = slice(features.shape[1] % steps + steps - 1, None, steps)
    starts = tf.reshape(features[:, picked], [-1, features.shape[-1]])
    return starts, tf.reshape(weight[:, picked], [-1])


def imagined_critic(
    networks: Networks,
    settings: Settings,
    starts: tf.Tensor,
    weight: tf.Tensor,
    bonus: tf.Tensor,
    logged: critic.Logged | None,
    *noise: tf.Tensor,
) -> tuple[Gradients, tf.Tensor, tf.Tensor]:
    """Also returns the features `[N, F]` that the rollouts reached, and their weights.

    Args:
        noise: Each `[B, L, ...]`: for the latents, the actions, and the actions after the last.
    """
    steps = critic.imagined_steps(networks, settings, noise[0].shape[1])

    def by_step(x: tf.Tensor) -> tf.Tensor:
        used = x[:, : x.shape[1] // steps * steps]
        return tf.transpose(tf.reshape(used, [-1, steps, x.shape[-1]]), [1, 0, 2])

    latent, action, after = map(by_step, noise)
    features = critic.roll_out(networks, networks.world.rssm.split(starts), latent, action)
    action = tf.concat([action, after[:1]], 0)
    with _tape([networks.q.variables, networks.actor.variables]) as tape:
        loss, weight = critic.imagined_critic_loss(
            networks, settings, features, weight, action, bonus, logged
        )
    return _of_critic(tape, networks, loss), features[-1], weight


@contextlib.contextmanager
def _tape(watched: Any) -> Iterator[tf.GradientTape]:
    """A branch that reads watched weights has its gradient traced, asked for or not, and slowly."""
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(watched)
        yield tape


def _of_critic(tape: tf.GradientTape, networks: Networks, loss: critic.CriticLoss) -> Gradients:
    return {
        "q": tape.gradient(loss.q, list(networks.q.variables)),
        "actor": tape.gradient(loss.actor, list(networks.actor.variables)),
    }
