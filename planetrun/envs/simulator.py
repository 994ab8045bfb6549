"""One env as planetrun steps it: checked, with the action repeat, in the stored form."""

import contextlib
import random
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from planetrun import images
from planetrun.actions import ActionSpec
from planetrun.config.settings import EnvSettings, Settings
from planetrun.envs import legacy, make, spaces
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec, Reader
from planetrun.ops import as_array
from planetrun.specs import Spec
from planetrun.trees import by_key

GOAL_KEYS = {"achieved_goal", "desired_goal"}
_ONE_ENV = (
    "It must be one env, and not a batch of them. For ManiSkill, leave num_envs at 1, with or "
    "without its CPUGymWrapper."
)


class Description(NamedTuple):
    """What an env turned out to be."""

    spec: Spec
    settings: EnvSettings  # With `obs`, `action_repeat` and `camera` filled in.
    has_goals: bool
    notes: tuple[str, ...] = ()  # What the user should know of how it was read.

    def actions_for(self, run: Spec, settings: Settings) -> ActionSpec:
        """How a trained run acts here. It raises an error if the run does not fit this env."""
        make.warn_of_assumed_repeat(settings.env, self.settings)
        name, units = str(settings.env.name), settings.data.action_units
        return run.in_env(self.spec, name, "Use the run's own env.", units).action


class Step(NamedTuple):
    """The outcome of a reset or of one decision."""

    row: dict[str, np.ndarray]  # Observations, and `log_*` values.
    reward: float = 0.0
    terminal: bool = False
    done: bool = False
    env_steps: int = 0


class Simulator:
    """Builds and checks an env.

    With `video`, an env whose observations hold no image adds its frames as `log_video`, if it
    can render.

    Attributes:
        observation: The latest one, in the form that an agent's `act` takes.
    """

    def __init__(self, settings: EnvSettings, video: bool = False) -> None:
        self._name, obs = str(settings.name), settings.obs or "pixels"
        repeat = settings.action_repeat or make.default_action_repeat(self._name)
        camera = make.default_camera(self._name) if settings.camera is None else settings.camera
        filled = {"obs": obs, "action_repeat": repeat, "camera": camera}
        settings = settings.model_copy(update=filled)
        # What an env draws as it is built, such as a set of goals, is the same in every worker.
        _seed_global_streams(0)
        self._built = _build(settings, needs_frames=obs != "state", wants_frames=video)
        self._env = legacy.Adapter(self._built)
        self._unwrapped = getattr(self._built, "unwrapped", self._built)
        # The Atari preprocessing repeats actions itself, to pool the last two frames.
        self._atari = isinstance(self._built, gym.wrappers.AtariPreprocessing)
        self._repeat = 1 if self._atari else repeat
        self._frame_number = 0
        self.observation: Any = None
        action = spaces.action_spec(self._env.action_space, settings)
        self._spaces = spaces.observation_spaces(self._env.observation_space, settings)
        observations = spaces.observation_specs(self._spaces, settings)
        first = self._named(self._reset(0)[0])
        notes = self._notes(observations)
        self._rendered: dict[str, ObservationSpec] = {}
        if obs != "state" and all(spec.kind == "vector" for spec in observations.values()):
            observations["image"] = self._rendered["image"] = self._frame_spec(settings)
        elif obs == "state" and video:
            with contextlib.suppress(Exception):
                self._rendered["log_video"] = self._frame_spec(settings)
        self._spec = Spec(observations=observations, action=action).select(obs)
        self._readers = self._new_readers()
        self._stored(first, self._spec.observations.keys() & self._spaces.keys())
        goals = self._spec.observations.keys() >= GOAL_KEYS
        self._description = Description(
            self._spec, settings, goals and hasattr(self._unwrapped, "compute_reward"), tuple(notes)
        )

    def describe(self) -> Description:
        return self._description

    def reset(self, seed: int) -> Step:
        observation, info = self._reset(seed)
        self._frame_number = info.get("episode_frame_number", 0)
        self._readers = self._new_readers()
        return Step(self._row(observation))

    def step(self, action: np.ndarray) -> Step:
        """Holds a stored action for the action repeat, or until the episode ends."""
        total, steps, successes = 0.0, 0, []
        for _ in range(self._repeat):
            # A copy each time, because some envs change the action in place.
            result = self._env.step(self._spec.action.to_env(action.copy()))
            if not isinstance(result, tuple) or len(result) != 5:
                raise PlanetrunError(
                    f"step() of {self._name} must return Gymnasium's five values: observation, "
                    "reward, terminated, truncated, info."
                )
            observation, reward, terminated, truncated, info = result
            total, steps = total + self._number(reward), steps + 1
            successes.append(success(info))
            if terminated or truncated:
                break
        if self._atari:
            steps = info["episode_frame_number"] - self._frame_number
            self._frame_number += steps
        row = self._row(observation)
        if any(flag is not None for flag in successes):
            row["log_success"] = np.array(successes[-1] or 0, np.float32)
            if self._repeat > 1:
                row["log_any_success"] = np.array(max(x or 0 for x in successes), np.float32)
        return Step(row, total, bool(terminated), bool(terminated or truncated), steps)

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The reward of one decision for each row of a goal env's `[N, ...]` goals."""
        find = getattr(self._built, "get_wrapper_attr", None)
        compute = find("compute_reward") if find else self._built.compute_reward
        reward = [
            self._number(compute(*goals, {})) for goals in zip(achieved, desired, strict=True)
        ]
        return np.asarray(reward, np.float32) * self._repeat

    def stop_video(self) -> None:
        self._rendered.pop("log_video", None)

    def close(self) -> None:
        if hasattr(self._built, "close"):
            self._built.close()

    def _reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        _seed_global_streams(seed)
        return self._env.reset(seed)

    def _notes(self, observations: dict[str, ObservationSpec]) -> list[str]:
        """Whatever was left out, or read in one of two possible ways."""
        notes = [
            f"Leaving out observation '{key}' of {self._name}, which is text."
            for key in spaces.text_keys(self._env.observation_space)
        ]
        for key, spec in observations.items():
            name = "" if self._spaces[key] is self._env.observation_space else key
            if spec.kind == "image" and spaces.evidence_of_image(name, self._spaces[key]) is None:
                notes.append(
                    f"Reading observation '{key}' {list(spec.raw_shape)} of {self._name} as an "
                    "image. If it is a table of numbers, use --obs state."
                )
        if self._env.old:
            notes.append(
                f"{self._name} has the old Gym API, so an ending counts as terminal unless "
                "info['TimeLimit.truncated'] is set."
            )
        return notes

    def _number(self, reward: Any) -> float:
        value = as_array(f"The reward of {self._name}", reward)
        if value.size > 1:
            raise PlanetrunError(f"{self._name} gave {value.size} rewards for one step. {_ONE_ENV}")
        if value.size != 1 or not np.isfinite(value).all():
            raise PlanetrunError(
                f"{self._name} gave the reward {reward}. Return one finite number, never NaN."
            )
        return float(value.item())

    def _frame_spec(self, settings: EnvSettings) -> ObservationSpec:
        if "image" in self._spaces:
            raise PlanetrunError(
                f"The vector 'image' of {self._name} takes the key of rendered frames. Rename it, "
                "or use --obs state."
            )
        frame = np.empty(0)
        with contextlib.suppress(NotImplementedError, PlanetrunError):  # The second is for None.
            frame = as_array("The frame", self._env.render())
        if frame.ndim == 4 and len(frame) > 1 and hasattr(self._unwrapped, "num_envs"):
            raise PlanetrunError(f"{self._name} renders {len(frame)} frames at once. {_ONE_ENV}")
        frame = frame[0] if frame.ndim == 4 and len(frame) == 1 else frame
        if images.layout(frame.shape) is None:
            raise PlanetrunError(
                f"{self._name} has no image observation and its render() gives no frame. Use "
                "--obs state, or support render_mode='rgb_array'."
            )
        top = 1 if frame.dtype.kind == "f" and frame.max() <= 1 else 255
        space = gym.spaces.Box(0, top, frame.shape, frame.dtype.type)
        return spaces.observation_spec(space, settings.image_size or (64, 64))

    def _named(self, observation: Any) -> dict[str, Any]:
        """Flattens an observation, which must have every declared key."""
        wants_dict = isinstance(self._env.observation_space, gym.spaces.Dict)
        no_dict = wants_dict and not isinstance(observation, Mapping)
        flat = {} if no_dict else by_key(observation, self._spaces)
        for key in self._spaces:
            if key not in flat:
                came = "no dict" if no_dict else f"only {sorted(flat)}"
                raise PlanetrunError(
                    f"{self._declared(key)}, but gave {came}. Make observation_space and the "
                    "observations agree."
                )
        return flat

    def _declared(self, key: str) -> str:
        space = self._spaces[key]
        return (
            f"{self._name} declares observation '{key}' as {space.dtype} {list(space.shape or ())}"
        )

    def _row(self, observation: Any) -> dict[str, np.ndarray]:
        frames = {key: self._env.render() for key in self._rendered}
        flat = self._named(observation) | frames
        self.observation = observation
        if "image" in frames and self._spec.obs == "pixels":
            self.observation = frames["image"]
        elif "image" in frames:
            parts = observation if isinstance(observation, Mapping) else {"state": observation}
            self.observation = {**parts, "image": frames["image"]}
        return self._stored(flat, self._spec.observations | self._rendered)

    def _stored(self, flat: Mapping[str, Any], keys: Iterable[str]) -> dict[str, np.ndarray]:
        row: dict[str, np.ndarray] = {}
        for key in keys:
            try:
                row |= self._readers[key]({key: flat[key]})
            except PlanetrunError as error:
                source = self._declared(key) if key in self._spaces else f"{self._name} rendered it"
                raise PlanetrunError(f"{error} {source}.") from None
        return row

    def _new_readers(self) -> dict[str, Reader]:
        """One for each key, so that an error can say what the env declared for it."""
        specs = self._spec.observations | self._rendered
        return {key: Reader({key: spec}) for key, spec in specs.items()}


def success(info: Mapping[str, Any]) -> float | None:
    """What a step's info says of success, if anything."""
    flag = info.get("is_success", info.get("success"))
    if flag is None:
        return None
    value = as_array("The success in an env's info", flag)
    if value.size != 1:
        raise PlanetrunError(f"The success in an env's info must be one flag, but is {flag!r:.60}.")
    return float(value.item())


def _seed_global_streams(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def _build(settings: EnvSettings, needs_frames: bool, wants_frames: bool) -> Any:
    try:
        env = make.make(settings, needs_frames or wants_frames)
    except PlanetrunError:
        if needs_frames or not wants_frames:
            raise
        env = make.make(settings, False)
    for attribute in ("observation_space", "action_space", "reset", "step"):
        if getattr(env, attribute, None) is None:
            raise PlanetrunError(
                f"{settings.name} has no {attribute}. Subclass gymnasium.Env and define it."
            )
    return env
