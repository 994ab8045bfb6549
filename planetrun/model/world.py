"""What every world model does. `direct` is the default one, and `published` is PlaNet's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import constants, custom
from planetrun.model.layers import MLP, Maker
from planetrun.model.objectives import ModelLoss, Term, Weights
from planetrun.model.vectors import Standardiser
from planetrun.specs import Spec

Tensors = Mapping[str, tf.Tensor]


class WorldModel(tf.Module):
    """A state is `[F]`, and zero before an episode. Rewards are in units of `reward_scale`.

    Attributes:
        features: F.
        gains: `[F]`, by which the policy and Q multiply a state.
        novel_size: Of what `novel` gives.
        compared: True for the columns of a code in which a goal is compared.
    """

    cameras: list[Any]
    vectors: Standardiser | None
    gains: np.ndarray
    novel_size: int
    compared: np.ndarray

    def __init__(self, maker: Maker, spec: Spec, settings: Settings, features: int) -> None:
        super().__init__()
        self._spec, self._settings, self.features = spec, settings, features
        self._keys = tuple(spec.keys("image"))
        self.head = MLP(maker, features, settings.model.hidden_size, 2, "outcome", gain=0.0)
        self.reward_scale = tf.Variable(1.0, trainable=False, name="reward_scale")
        self.extra_loss = (
            custom.loss(settings, spec, features, maker.rng.spawn(1)[0])
            if settings.loss.extra
            else None
        )

    def evidence(self, observation: Tensors) -> tf.Tensor:
        """All that `observe_step` needs of `[N, ...]` stored rows, as `[N, E]`."""
        raise NotImplementedError

    def observe_step(self, state: tf.Tensor, action: tf.Tensor, evidence: tf.Tensor) -> tf.Tensor:
        """The posterior's mean, after `[N, A]` actions."""
        raise NotImplementedError

    def imagine_step(
        self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The prior's mean or, with `[N, stoch_size]` noise, a sample."""
        raise NotImplementedError

    def decode(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Predicts observations, as float32 in the stored units."""
        raise NotImplementedError

    def loss(self, batch: Mapping[str, Any], weights: Weights, unroll: bool = False) -> ModelLoss:
        raise NotImplementedError

    def code(self, observation: Tensors) -> tf.Tensor:
        """What goals are compared in: `[N, W]` numbers that describe stored rows."""
        raise NotImplementedError

    def code_of(self, state: tf.Tensor) -> tf.Tensor:
        """The same, as `[N, F]` states have it."""
        raise NotImplementedError

    def describe(self, state: tf.Tensor) -> tf.Tensor:
        """The least of `[N, F]` states that stands for their whole observations."""
        return state

    def columns(self, keys: Collection[str]) -> np.ndarray:
        """`[W]`, true where a code describes one of these keys."""
        sizes = {key: self._spec.observations[key].size for key in self._spec.keys("vector")}
        return np.repeat(np.array([key in keys for key in sizes], bool), list(sizes.values()))

    def novel(self, state: tf.Tensor) -> tf.Tensor:
        """The part of `[N, F]` states that their last observation added."""
        raise NotImplementedError

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        """Sets the normalisation from some stored observations, once, before training."""
        for key, camera in zip(self._keys, self.cameras, strict=True):
            camera.fit(sample[key])
        if self.vectors:
            self.vectors.fit(sample)

    def widen(
        self, ranges: Mapping[str, np.ndarray], agree: Callable[[list[float]], Sequence[float]]
    ) -> None:
        """Follows the ranges of the episodes so far, as `Standardiser.widen` takes them."""
        if self.vectors:
            self.vectors.widen(ranges, agree)

    def observe(self, state: tf.Tensor, observation: Tensors, action: tf.Tensor) -> tf.Tensor:
        """From `[B, F]`, filters `[B, T, ...]` rows and the actions that led to them."""
        evidence = self.evidence({key: flat(x) for key, x in observation.items()})
        evidence = tf.reshape(evidence, [*tf.unstack(tf.shape(action)[:2]), evidence.shape[1]])
        return recur(self.observe_step, state, (action, evidence))

    def imagine(self, state: tf.Tensor, action: tf.Tensor, unroll: bool = False) -> tf.Tensor:
        """The states `[B, T, F]` that `[B, T, A]` actions lead to, from `[B, F]`."""
        return recur(self.imagine_step, state, (action,), unroll)

    def outcome(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The reward `[N]` for entering each state, and the logit `[N]` of its being terminal."""
        reward, terminal = tf.unstack(self.head(state), 2, axis=-1)
        return reward, terminal + constants.TERMINAL_BIAS

    def _outcome_errors(
        self, states: tf.Tensor, reward: tf.Tensor, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The losses `[B, T]` of the rewards and the endings of `[B, T, F]` states."""
        paid, ended = (tf.reshape(x, reward.shape) for x in self.outcome(flat(states)))
        ending = tf.nn.sigmoid_cross_entropy_with_logits(terminal, ended)
        return 0.5 * tf.square(paid - reward / self.reward_scale), ending

    def _shared_terms(
        self, batch: Mapping[str, Any], weights: Weights, states: tf.Tensor, embedding: tf.Tensor
    ) -> dict[str, Term]:
        scales = self._settings.loss
        reward, ending = self._outcome_errors(states, batch["reward"], batch["terminal"])
        terms = {"loss/termination": Term(ending, weights.rows, scales.termination)}
        if self._spec.reward:
            terms["loss/reward"] = Term(reward, weights.acted, scales.reward)
        if self.extra_loss:
            shown = {k: batch[k] for k in ("observation", "action", "reward", "terminal", "mask")}
            error = self.extra_loss(shown | {"features": states, "embedding": embedding})
            terms["loss/extra"] = Term(error, weights.rows, 1.0)
        return terms


# Unrolling runs faster than a symbolic loop, but takes about 0.1 s a step to trace.
_LONGEST_UNROLL = 20


def recur(
    step: Callable[..., Any], first: Any, inputs: tuple[tf.Tensor, ...], unroll: bool = False
) -> Any:
    """Carries `first` through `step(carried, *row)` for `[B, T, ...]` inputs, to `[B, T, ...]`."""
    if unroll and inputs[0].shape[1] <= _LONGEST_UNROLL:
        steps = [first]
        for row in zip(*(tf.unstack(x, axis=1) for x in inputs), strict=True):
            steps.append(step(steps[-1], *row))
        return tf.nest.map_structure(lambda *parts: tf.stack(parts, 1), *steps[1:])
    outputs = tf.scan(lambda last, row: step(last, *row), tuple(map(_swap, inputs)), first)
    return tf.nest.map_structure(_swap, outputs)


def flat(x: tf.Tensor) -> tf.Tensor:
    """From `[B, T, ...]` to `[B * T, ...]`."""
    return tf.reshape(x, [-1, *x.shape[2:]])


def _swap(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, 2])
