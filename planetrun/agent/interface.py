"""All that the rest of planetrun knows of an agent. An agent need not inherit from any of it.

Observations and rewards are in the stored units, and actions in the model's, as `ActionSpec.encode`
gives them. A state is one vector `[F]`, which is zero before an episode. Nothing here keeps state
between calls or draws its own noise: both are passed in.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from planetrun.clip import Reference
from planetrun.config.settings import Settings
from planetrun.demonstration import Demonstration, Demonstrations
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.specs import Episode, Spec

Tensors = dict[str, tf.Tensor]
# As `data.windows` lays it out. Its "noise" has the agent's `noise_shapes`.
Batch = Mapping[str, Any]
# By the name of a group of `Parameters`, in the order of its variables.
Gradients = dict[str, list[tf.Tensor]]
# Maps states `[envs, F]` and candidates `[envs, N, horizon, A]` to scores `[envs, N]`, eagerly.
Score = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class NoPolicy(PlanetrunError):
    """An agent has not learned what it would need to act in the way that was asked."""


class Parameters(NamedTuple):
    """The variables that one optimizer trains, by the names under which its state is saved."""

    variables: Mapping[str, tf.Variable]
    learning_rate: float
    followers: Sequence[tf.Variable] = ()  # They track the variables by `polyak`.
    polyak: float = 0.0
    whiten: bool = False  # Whether `train.optimizer` and `train.averaging` apply in full.


class Tracing(NamedTuple):
    """How the device wants an update traced."""

    compile: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function
    unroll: bool = False  # Whether unrolled loops are faster there.
    updating: bool = False  # Whether the gradients will be applied, so that `buffers` may change.


class Losses(NamedTuple):
    """One replica's share of an update. Summed over the replicas, each metric is the whole."""

    metrics: Tensors  # "loss/total" is among them.
    by_window: tf.Tensor  # `[B]`, for prioritized replay.
    gradients: Gradients
    # Of steps that come first, and learn from earlier batches. Each is applied before the next is
    # asked for.
    replayed: Iterable[Gradients] = ()


class Review(NamedTuple):
    """What an agent is shown at each of its `reviews`."""

    step: int
    batches: Iterator[Batch]
    held_out: Sequence[Batch]


class Statistics(NamedTuple):
    """What is known of the episodes before a range of updates."""

    reward_scale: float  # The largest usual reward.
    logged_share: float  # Of the experience, how much was given and not collected by this run.
    pessimism: float  # From 0 to 1, how far to trust the lower of two values.
    # Each vector's `[episodes, 4, D]`: the lowest, the highest, and the ends of the largest step.
    ranges: Mapping[str, np.ndarray]
    mean: Callable[[Sequence[float]], list[float]]  # Over the workers, which all call it together.
    review: Review | None = None


class Normalisation(NamedTuple):
    """What an agent has measured of its data."""

    reward_scale: float
    # Each `[D]`, of the vectors joined in the order of their keys. A fixed column has the scale 0.
    mean: np.ndarray
    scale: np.ndarray
    levels: Mapping[str, tuple[float, float]] = {}  # Each camera's lowest and highest value.
    action_change: float | None = None  # From one imitated action to the next, on average.


class Policy(Protocol):
    """Decides for any number of envs at once."""

    def initial_state(self, envs: int) -> Tensors:
        """What it carries between decisions, `[envs, ...]` each.

        "belief" is the model's state. "spread", if it is there, is the standard deviation of the
        noise that would suit each action, for exploring.
        """

    def noise(self, time: tf.Tensor) -> Any:
        """The noise of the decision with this number, which all envs share."""

    def act(
        self, observation: Tensors, state: Tensors, noise: Any, goal: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """Gives actions `[envs, A]`, and the entries of the state that have changed.

        The caller adds "action", which led to the observation, and "time", the decisions so far.
        If the run has several tasks, it also adds "task", an index into them.
        """

    def candidates(self, belief: tf.Tensor, noise: Any) -> tuple[tf.Tensor, tf.Tensor] | None:
        """The best plans `[envs, N, horizon, A]` and their returns, or None if it makes none."""


class Uncertainty(Protocol):
    """Follows `[N]` imagined episodes, and says when they leave what the data covers."""

    def initial_state(self, observation: Tensors, task: tf.Tensor) -> Any: ...

    def step(
        self, carry: Any, state: tf.Tensor, action: tf.Tensor, reached: tf.Tensor, seen: Tensors
    ) -> tuple[tf.Tensor, Any]:
        """Gives `[N]` values, which are above 1 outside the data, and the next `carry`."""


class Monitor(Protocol):
    """Follows `[N]` real episodes, and says when an observation is unlike the data."""

    @property
    def calibrated(self) -> bool: ...

    def calibrate(self, episodes: Mapping[str, Callable[[], Episode | None]]) -> None:
        """Takes a way to read each of some good episodes, by its identity."""

    def initial_state(self, envs: int) -> Tensors: ...

    def step(self, observation: Tensors, state: Tensors) -> Tensors:
        """The next state, whose "uncertainty" `[N]` is above 1 for what is unlike the data."""


class Agent(Protocol):
    """Networks that learn, act and predict. `factory.build` makes them."""

    state_size: int
    edited: Sequence[str]  # The cameras that `decode` draws better with a reference.
    monitor: Monitor | None  # Its variables are among the `weights`.
    noise_shapes: Mapping[str, tuple[int, ...]]  # Standard normal, for one window of one update.
    reviews: Container[int]  # The updates after which `adapt` is to see batches.

    def weights(self, saved_keys: Iterable[str] | None = None) -> dict[str, Any]:
        """What a checkpoint holds, by name, or what to restore from one with these keys."""

    def buffers(self) -> dict[str, Any]:
        """What updates carry over beside the weights, by name. Only training restores it."""

    def normalisation(self) -> Normalisation: ...

    def parameters(self) -> dict[str, Parameters]: ...

    def fit(
        self,
        sample: Mapping[str, np.ndarray],
        shown: Sequence[Demonstration],
        source: "Trained | None",
    ) -> None:
        """Once, before training: takes some stored observations, and the run of `--init`."""

    def remember(self, shown: Demonstrations) -> None:
        """Before it is saved or acts. It may change how the agent acts, but no update."""

    def adapt(self, statistics: Statistics) -> None: ...

    def losses(self, batch: Batch, tracing: Tracing) -> Losses:
        """For the traced update. It is called in a replica context."""

    def report(self, batch: Batch) -> tuple[Tensors, Tensors]:
        """A batch's metrics, and activations `[B, L, ...]` for histograms."""

    def policy(self, goal: Collection[str] = (), score: Score | None = None) -> Policy:
        """For its own task, towards a `goal` with these keys, or for a `score`. Or `NoPolicy`."""

    def observe(self, state: tf.Tensor, observation: Tensors, action: tf.Tensor) -> tf.Tensor:
        """From `[B, F]`, filters `[B, T, ...]` rows and the actions that led to them."""

    def imagine(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The states `[B, T, F]` that `[B, T, A]` actions lead to, from `[B, F]`."""

    def decode(self, state: tf.Tensor, reference: Reference | None = None) -> Tensors:
        """The observations that `[N, F]` states stand for, as float32."""

    def describe(self, state: tf.Tensor) -> tf.Tensor:
        """What `[N, F]` states say of how things stand, without how they came to."""

    def outcome(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rewards `[N]` for entering states, and the chances that those end the episode."""

    def uncertainty(self, sample: Mapping[str, np.ndarray]) -> Uncertainty | None:
        """Takes some stored observations. None if it cannot tell where its data ends."""


class Trained(NamedTuple):
    """A run's agent, with all that is needed to use it."""

    run: RunDir
    settings: Settings
    spec: Spec
    agent: Agent
    step: int
