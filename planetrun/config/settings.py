"""Every setting, with the value that preset `fast` gives it. docs/settings.md explains them."""

import re
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic import NonNegativeFloat as Amount
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Size

from planetrun import usercode
from planetrun.errors import PlanetrunError

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=4, le=1024)]
Width = Annotated[int, Field(ge=1, le=16_384)]
# Counts of steps that are unrolled into a graph, each of which takes time to trace.
Unrolled = Annotated[int, Field(ge=1, le=500)]
# For every column of an action, or for each.
Bound = float | tuple[float, ...]
Schedule = Literal["constant", "linear", "cosine", "exponential"]
Codec = Literal["keypoints", "patches", "both", "conv"]
Summary = Literal[
    "loss",
    "learning_rate",
    "exploration_rate",
    "gradients",
    "variables",
    "activations",
    "input_images",
    "result_images",
]


def _or_users(*choices: str) -> AfterValidator:
    """Accepts one of `choices`, or a reference to the user's own part."""

    def check(value: str) -> str:
        if value not in choices and not re.fullmatch(usercode.REFERENCE, value):
            raise ValueError(f"it must be {' or '.join([*choices, 'my_module:name'])}")
        return value

    return AfterValidator(check)


def _square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _ordered(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether they are bounds. Some columns may be fixed, but not all."""
    alike = low.shape == high.shape or not (low.shape and high.shape)
    return bool(alike and (low <= high).all() and (low < high).any())


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _summary_names(value: Any) -> Any:
    if value in ("all", ["all"]):
        return get_args(Summary)
    if value in ("none", ["none"]):
        return ()
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        parts = value if isinstance(value, list | tuple) else [value]
        if bool not in (kind, *get_args(kind)) and any(isinstance(x, bool) for x in parts):
            raise ValueError("it takes no true or false")
        return value


class EnvSettings(_Section):
    name: str | None = None
    kwargs: dict[str, Any] = {}
    obs: Literal["pixels", "state", "both"] | None = None
    action_repeat: Size | None = None
    action_bounds: tuple[Bound, Bound] | None = None
    image_size: Annotated[tuple[Side, Side] | None, BeforeValidator(_square)] = None
    render: Literal["fast", "stock"] = "fast"
    camera: int | None = None
    revision: Literal[1, 2] = 2
    max_decisions: Size = 27_000
    workers: Annotated[int, Field(ge=1, le=256)] = 2
    timeout: Positive = 300.0

    def bounds_of(self, columns: int) -> np.ndarray | None:
        """`action_bounds` as `[2, columns]`, if it is set."""
        if self.action_bounds is None:
            return None
        if {np.shape(side) for side in self.action_bounds} - {(), (columns,)}:
            raise PlanetrunError(
                f"The action has {columns} columns, so each side of env.action_bounds must be one "
                f"number or a list of {columns}."
            )
        return np.array([np.broadcast_to(side, columns) for side in self.action_bounds], float)


class DataSettings(_Section):
    directories: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    demos: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    demo_share: Share = 0.25
    cache_mb: Positive = 1024
    max_episode_mb: Positive = 2048
    validation_share: BelowOne = 0.1
    action_units: Literal["env", "normalised"] | None = None
    reward_outlier_ratio: Amount = 20.0
    hindsight: Share = 0.5
    priority_exponent: Amount = 0.0
    importance_exponent: Share = 0.5

    @property
    def places(self) -> list[str]:
        """Every directory of episodes, once."""
        return list(dict.fromkeys((*self.directories, *self.demos)))


class ModelSettings(_Section):
    encoder: Annotated[str, _or_users(*get_args(Codec))] = "both"
    decoder: Codec = "both"
    map_gradient: Share = 0.1
    keypoints: Width = 16
    landmarks: Annotated[int, Field(ge=0, le=64)] = 16
    channels: Width = 32
    code_size: Width = 48
    deter_size: Width = 128
    stoch_size: Width = 16
    hidden_size: Width = 128
    editor: Annotated[int, Field(ge=0, le=1024)] = 32
    ensemble: Annotated[int, Field(ge=0, le=100)] = 4
    imitation: bool | None = None
    style: Literal["normed", "published"] = "normed"


class LossSettings(_Section):
    frames: Amount = 1.0
    vectors: Amount = 30.0
    reward: Amount = 1280.0
    prior_reward: Amount = 1280.0
    overshooting: Unrolled = 5
    landmarks: Amount = 30.0
    contrastive: Amount = 30.0
    termination: Amount = 100.0
    prior: Amount = 1.0
    posterior: Amount = 0.2
    prior_free_nats: Amount = 0.0
    free_nats: Amount = 1.0
    decoded_frames: Count = 3
    extra: Annotated[str, _or_users()] | None = None


class ImitationSettings(_Section):
    hidden_size: Width = 256
    examples: Annotated[int, Field(ge=1, le=10_000)] | None = None
    memory: Annotated[int, Field(ge=64, le=10**7)] = 32_768

    def examples_for(self, cameras: bool) -> int:
        """For each window of a batch. A frame costs far more than a vector."""
        return self.examples or (4 if cameras else 32)


class CriticSettings(_Section):
    enabled: bool = True
    hidden_size: Width = 128
    states: Annotated[int, Field(ge=64, le=10**7)] = 8192
    updates: Unrolled = 7
    imagined_updates: Annotated[int, Field(ge=0, le=500)] = 3
    imagined_steps: Unrolled = 4
    discount: BelowOne | None = None
    n_step: Unrolled = 3
    caution: Amount = 0.1
    polyak: Share = 0.02
    learning_rate: Positive = 1e-3
    target_entropy: float = -0.5
    target_entropy_share: Share = 0.3


class PlannerSettings(_Section):
    method: Annotated[str, _or_users("cem", "mppi", "policy")] = "cem"
    horizon: Unrolled = 3
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 2
    candidates: Annotated[int, Field(ge=1, le=10**6)] = 32
    elites: Size = 6
    policy_candidates: Annotated[int, Field(ge=0, le=10**6)] = 7
    std: Positive = 1.0
    min_std: Amount = 0.05
    correlation: BelowOne = 0.0
    temperature: Positive = 0.5
    warm_start: bool = True
    sample_latents: bool = False


class ExploreSettings(_Section):
    random_episodes: Count = 4
    random_std: Amount = 2.0
    noise: Amount = 0.15
    epsilon: Share = 0.1
    correlation: BelowOne = 0.0
    schedule: Schedule = "linear"
    final_share: Share = 0.4
    decay_env_steps: Size = 100_000
    bonus: Amount = 0.1
    reward_free: bool = False


class TrainSettings(_Section):
    online: bool = False
    steps: Count | None = None
    env_steps: Count | None = None
    init: str | None = None
    batch_size: Annotated[int, Field(ge=1, le=10**6)] = 16
    sequence_length: Annotated[int, Field(ge=2, le=10_000)] = 10
    burn_in: Annotated[int, Field(ge=0, le=10_000)] = 2
    shift: Annotated[int, Field(ge=0, le=64)] = 2
    optimizer: Literal["whitened", "adam", "rmsprop", "sgd"] = "whitened"
    averaging: BelowOne = 0.02
    learning_rate: Positive = 4e-3
    schedule: Schedule = "linear"
    final_share: Share = 0.25
    decay_steps: Size = 9000
    warmup_steps: Count = 100
    epsilon: Positive = 1e-6
    clip_norm: Positive = 1000.0
    weight_decay: Amount = 0.0
    editor_every: Size | None = None
    update_ratio: Amount = 0.08
    early_ratio: Amount = 0.25
    early_env_steps: Count = 4000
    wait_for_data: bool = False
    overlap: bool = True
    sync_every: Count = 25
    eval_every: Count = 20
    eval_episodes: Size = 2
    log_every: Size = 100
    checkpoint_every: Size = 500
    summaries: Annotated[tuple[Summary, ...], BeforeValidator(_summary_names)] = (
        "loss",
        "learning_rate",
        "exploration_rate",
        "result_images",
    )
    precision: Literal["float32", "bfloat16"] = "float32"
    xla: Literal["auto"] | bool = "auto"
    updates_per_call: Literal["auto"] | Size = "auto"
    logical_cpus: Annotated[int, Field(ge=1, le=1024)] = 2
    max_skipped: Size = 20
    stall_seconds: Positive = 300.0
    peer_timeout: Positive = 1800.0


class Settings(_Section):
    preset: Literal["fast", "large", "planet", "debug"] = "fast"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    env: EnvSettings = EnvSettings()
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    imitation: ImitationSettings = ImitationSettings()
    critic: CriticSettings = CriticSettings()
    planner: PlannerSettings = PlannerSettings()
    explore: ExploreSettings = ExploreSettings()
    train: TrainSettings = TrainSettings()

    @property
    def discount(self) -> float:
        """Unless it is set, it looks 50 decisions ahead, and at least 100 simulator steps."""
        if self.critic.discount is not None:
            return self.critic.discount
        return 1 - 1 / max(50, 100 / (self.env.action_repeat or 1))

    @property
    def editor_every(self) -> int:
        """Unless it is set, an online run spends little on pictures, which no policy needs."""
        return self.train.editor_every or (6 if self.train.online else 1)

    @property
    def sync_every(self) -> int:
        """New weights make an imitation policy encode its whole memory again, which takes long."""
        return 0 if self.model.imitation else self.train.sync_every

    @model_validator(mode="after")
    def _check_together(self) -> "Settings":
        planner, model, bounds = self.planner, self.model, self.env.action_bounds
        if planner.elites > planner.candidates:
            raise ValueError("planner.elites must not exceed planner.candidates")
        if planner.method == "policy" and not self.critic.enabled:
            raise ValueError("planner.method=policy needs a run with critic.enabled=true")
        if ":" not in model.encoder and (model.encoder == "conv") != (model.decoder == "conv"):
            raise ValueError("model.encoder and model.decoder must both be conv, or neither")
        if model.ensemble == 1:
            raise ValueError("model.ensemble must be 0, or at least 2 to disagree")
        if self.explore.reward_free and not (
            model.ensemble and self.critic.enabled and self.explore.bonus
        ):
            raise ValueError(
                "explore.reward_free needs model.ensemble, critic.enabled and explore.bonus"
            )
        if bounds and not _ordered(*map(np.array, bounds)):
            raise ValueError("env.action_bounds must be [low, high] with low below high")
        return self
