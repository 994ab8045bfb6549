"""Finds the settings that were given to a command which would not use them."""

from collections.abc import Iterator, Mapping
from typing import Any

from planetrun.config import resolve
from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError
from planetrun.specs import Spec
from planetrun.trees import flatten

# Each is the start of a name. A run refuses a change to one of its fixed settings itself.
_ACTING = (
    *resolve.FIXED,
    "planner.",
    "critic.caution",
    "critic.discount",
    "explore.reward_free",
    "data.directories",
    "data.max_episode_mb",
)
_PLAYING = (*_ACTING, "env.", "data.action_units")
_NOISE = ("explore.noise", "explore.epsilon", "explore.correlation")
_READ_BY = {
    "collect with random actions": ("preset", "seed", "env."),
    "collect with your own policy": ("preset", "seed", "env.", *_NOISE),
    "collect": (*_PLAYING, *_NOISE, "explore.schedule", "explore.final_share", "explore.decay_"),
    "visualize": (*_PLAYING, "data.demos"),
    "export": _ACTING,
    "planetrun.load": _ACTING,
}
_OF_CAMERAS = (
    *(
        f"model.{x}"
        for x in ("encoder", "decoder", "map_", "keypoints", "landmarks", "channels", "code_")
    ),
    *(f"loss.{x}" for x in ("frames", "landmarks", "contrastive", "decoded_frames")),
    "model.editor",
    "train.editor_every",
    "train.shift",
)
_OF_THE_DEFAULT_MODEL = (
    *(f"loss.{x}" for x in ("prior_reward", "overshooting", "landmarks", "contrastive")),
    "model.code_size",
    "model.landmarks",
    "model.editor",
    "train.editor_every",
    "train.shift",
)


def refuse(command: str, assigned: Mapping[str, Any]) -> None:
    """Raises if a command that does not train is given a setting that it never reads."""
    for name in flatten(assigned):
        # An unknown one gets another error, with what may have been meant.
        known = name in resolve.setting_names() or name.startswith("env.kwargs.")
        if known and not name.startswith(_READ_BY[command]):
            raise PlanetrunError(f"{command} does not use the setting {name}. Leave it out.")


def in_training(settings: Settings, spec: Spec, given: Mapping[str, Any]) -> list[str]:
    """A sentence for each reason why some of the `given` settings do nothing in this run.

    They are not refused, since the runs of a sweep share settings, and a run saves them for later.
    """
    usual, values = (
        flatten(x.model_dump()) for x in (resolve.resolve({"preset": settings.preset}), settings)
    )
    changed = [name for name in flatten(given) if values.get(name) != usual.get(name)]
    sentences = []
    for applies, starts, reason in _conditions(settings, spec):
        if idle := [name for name in changed if not applies and name.startswith(starts)]:
            changed = [name for name in changed if name not in idle]
            sentences.append(f"Not using {', '.join(idle)}, because {reason}.")
    return sentences


def _conditions(settings: Settings, spec: Spec) -> Iterator[tuple[Any, tuple[str, ...], str]]:
    train, data, size = settings.train, settings.data, settings.env.image_size
    cameras = [spec.observations[key].shape[:2] for key in spec.keys("image")]
    offline = "this run collects no episodes"
    pacing = "explore.", "train.update_ratio", "train.early_"
    yield train.online or train.wait_for_data, pacing, offline
    yield train.online, ("train.overlap", "train.sync_", "train.eval_", "explore.random_"), offline
    yield not settings.model.imitation, ("train.sync_",), "this run has an imitation policy"
    played = "kwargs", "render", "camera", "max_decisions", "workers", "timeout"
    of_envs = (*(f"env.{name}" for name in played), "data.hindsight")
    yield settings.env.name, of_envs, "this run has no env"
    yield not train.online, ("data.validation_share", "train.wait_for_data"), "this run is online"
    yield cameras, _OF_CAMERAS, "this run has no images"
    yield train.online or size in cameras, ("env.image_size",), "the logs have no frames that large"
    direct = settings.model.style == "normed"
    yield direct, _OF_THE_DEFAULT_MODEL, "the published model has no such part"
    yield direct or spec.keys("vector"), ("loss.vectors",), "this run has no vectors"
    of_rewards = "critic.", "loss.reward", "loss.prior_reward", "data.reward_"
    yield spec.reward, of_rewards, "this run has no rewards"
    yield data.demos, ("data.demo_share",), "this run has no --demos"
    yield settings.model.imitation, ("imitation.", "critic.caution"), "nothing is imitated"
    yield data.priority_exponent, ("data.importance_exponent",), "data.priority_exponent is 0"
    yield settings.planner.method == "mppi", ("planner.temperature",), "the planner is not mppi"
    discrete = spec.action.discrete
    yield discrete, ("explore.epsilon", "critic.target_entropy_share"), "actions are continuous"
    yield not discrete, ("explore.noise", "explore.random_std"), "actions are discrete"
