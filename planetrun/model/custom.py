"""The user's own encoder, loss and planner: their protocols, and where their weights live."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from planetrun import usercode
from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.specs import Spec
from planetrun.variables import named_variables

# Of a trial call. They differ, so that a result with the wrong axes cannot pass.
_ROWS, _LENGTH = 2, 3


class Encoder(Protocol):
    """Made as `name(shape, rng)`, for each camera."""

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Maps float `[N, H, W, C]` to codes `[N, D]`. Bytes arrive scaled to 0..1."""


class Loss(Protocol):
    """Made as `name(shapes, rng)`, with the shape of one row of each array that it is given."""

    def __call__(self, rows: Mapping[str, Any]) -> tf.Tensor:
        """Maps `[B, L, ...]` arrays to a loss `[B, L]`, which is masked and averaged afterwards."""


class Planner(Protocol):
    """Made as `name(planner_settings, rng)`."""

    def __call__(
        self, score: Callable[[tf.Tensor], tf.Tensor], start: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        """Improves on plans `[envs, horizon, A]`, of which the first action is then taken.

        Args:
            score: Maps candidates `[envs, N, horizon, A]` to predicted returns `[envs, N]`.
            seed: `[2]`, for stateless random numbers. It is new at each decision.
        """


class Custom(tf.Module):
    """Holds a user's part, whose weights it offers by name to checkpoints, optimizers and exports.

    Args:
        trial: Arguments for a first call, which makes lazy weights and tests the result.
        shape: Of that call's result. None is any size.
    """

    def __init__(
        self, reference: str, part: Any, trial: tuple[Any, ...], shape: list[int | None]
    ) -> None:
        super().__init__()
        self._reference = reference
        self._part = lambda: part  # Behind a function, so that only `weights` is tracked.
        self(*trial)
        with tf.GradientTape() as tape:
            result = self(*trial)
        self.weights = named_variables(part)
        if not (
            tf.is_tensor(result)
            and result.dtype == tf.float32
            and result.shape.is_compatible_with(shape)
        ):
            found = f"{result.dtype.name} {result.shape}" if tf.is_tensor(result) else type(result)
            raise PlanetrunError(
                f"{reference} must return a float32 tensor, here of shape {tf.TensorShape(shape)}, "
                f"but returned {found}."
            )
        self.size = result.shape[-1]
        held = {id(variable) for variable in self.weights.values()}
        if tf.distribute.has_strategy():
            return  # There a tape sees each variable's copies, and not the variable.
        if lost := [v.name for v in tape.watched_variables() if id(v) not in held]:
            raise PlanetrunError(
                f"{reference} uses the variable {lost[0]}, which would be neither trained nor "
                "saved. Make it once, and keep it in an attribute."
            )

    def __call__(self, *arguments: Any) -> tf.Tensor:
        with usercode.blamed(self._reference):
            return self._part()(*arguments)


def encoder(reference: str, spec: ObservationSpec, rng: np.random.Generator) -> Custom:
    part = usercode.build(reference, Encoder, spec.shape, rng)
    return Custom(reference, part, (tf.zeros([_ROWS, *spec.shape]),), [_ROWS, None])


def encoder_input(frames: tf.Tensor) -> tf.Tensor:
    frames = tf.convert_to_tensor(frames)
    return tf.cast(frames, tf.float32) / 255 if frames.dtype == tf.uint8 else frames


def loss(settings: Settings, spec: Spec, features: int, rng: np.random.Generator) -> Custom:
    reference, model = str(settings.loss.extra), settings.model
    shapes: dict[str, Any] = {
        "features": (features,),
        "embedding": (model.hidden_size,),
        "action": (spec.action.size,),
        **dict.fromkeys(("reward", "terminal", "mask"), ()),
    }
    rows = {key: tf.zeros([_ROWS, _LENGTH, *shape]) for key, shape in shapes.items()}
    shapes["observation"] = {key: s.shape for key, s in spec.observations.items()}
    rows["observation"] = {
        key: tf.zeros([_ROWS, _LENGTH, *s.shape], s.dtype) for key, s in spec.observations.items()
    }
    part = usercode.build(reference, Loss, shapes, rng)
    return Custom(reference, part, (rows,), [_ROWS, _LENGTH])


def planner(settings: Settings, spec: Spec) -> Custom:
    reference, rng = settings.planner.method, np.random.default_rng([settings.seed, 1])
    part = usercode.build(reference, Planner, settings.planner, rng)
    start = tf.zeros([_ROWS, settings.planner.horizon, spec.action.size])
    trial = lambda actions: tf.reduce_sum(actions, [2, 3]), start, tf.zeros([2], tf.int32)
    return Custom(reference, part, trial, start.shape.as_list())
