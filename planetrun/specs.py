"""What an env or a data set observes and does."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from planetrun import images
from planetrun.actions import ActionSpec, ask_for_units
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec, Reader
from planetrun.trees import by_key

# One array a key, each with a row for the reset and a row for every action.
Episode = dict[str, np.ndarray]

_RESERVED = ("action", "reward", "discount", "value", "logprob", "stepid", "physics")
_RESERVED_PREFIXES = ("is_", "meta_", "log_", "dyn/")
_LARGEST_KEPT_SIDE = 128
_MOST_LISTED = 50

NO_REWARDS = (
    "This run was trained on episodes without rewards, so it has nothing to plan for. It predicts "
    "video (visualize --data), and plans for a goal or for an objective."
)


def is_observation(key: str) -> bool:
    """Whether an episode's key names an observation."""
    return key not in _RESERVED and not key.startswith(_RESERVED_PREFIXES)


def task_of(episode: Episode) -> str | None:
    """The name of the task of an episode that has been read."""
    return str(episode["meta_task"]) if "meta_task" in episode else None


def list_tasks(tasks: Collection[str]) -> str:
    """Their names, for a message."""
    more = f", and {len(tasks) - _MOST_LISTED:,} more" if len(tasks) > _MOST_LISTED else ""
    return ", ".join(map(repr, sorted(tasks)[:_MOST_LISTED])) + more


class Spec(BaseModel, frozen=True, extra="forbid"):
    """Everything about an env or a data set that fixes the model's inputs and outputs."""

    observations: dict[str, ObservationSpec]
    action: ActionSpec
    reward: bool = True
    fps: float | None = None  # The rate of the logs, if they state one.
    # Of the columns of `action` and of vectors, by key.
    names: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    tasks: tuple[str, ...] = ()  # The names of those that a run imitates, in order.

    def keys(self, kind: str) -> list[str]:
        """The sorted observation keys of one kind."""
        return sorted(key for key, spec in self.observations.items() if spec.kind == kind)

    def task_number(self, task: str | None) -> int:
        """The index of a task. A run that knows only one need not be told it."""
        if task in self.tasks:
            return self.tasks.index(task)
        if task is None and len(self.tasks) <= 1:
            return 0
        if not self.tasks:
            raise PlanetrunError(f"This run's episodes name no tasks, so leave out {task!r:.80}.")
        fault = "This run knows several tasks" if task is None else f"Unknown task {task!r:.80}"
        raise PlanetrunError(
            f"{fault}. Give one of {list_tasks(self.tasks)}, as --task or as reset(task=...)."
        )

    def task_number_of(self, episode: Episode) -> int:
        """The index of an episode's task, and 0 if the run does not know it."""
        task = task_of(episode)
        return self.tasks.index(task) if task in self.tasks else 0

    def convert(self, observation: Any) -> dict[str, np.ndarray]:
        """Copies an observation, nested or a bare array, into the stored form."""
        return Reader(self.observations)(observation)

    def convert_goal(self, goal: Any) -> dict[str, np.ndarray]:
        """Converts an observation, of which any whole camera or vector may be left out."""
        cameras = self.keys("image")
        if len(cameras) == 1 and not isinstance(goal, Mapping) and np.ndim(goal) > 1:
            goal = {cameras[0]: goal}
        flat = by_key(goal, self.observations)
        given = {
            key: s.convert(key, flat[key]) for key, s in self.observations.items() if key in flat
        }
        if not given:
            raise PlanetrunError(
                f"The goal has none of the run's observations. Pass a dict with some of "
                f"{sorted(self.observations)}."
            )
        return given

    def select(self, obs: str | None) -> "Spec":
        """Keeps the keys that `--obs` asks for. None keeps all."""
        kinds = {"pixels": ["image"], "state": ["vector"], "both": ["image", "vector"]}
        if obs is None:
            return self
        for kind in kinds[obs]:
            if not self.keys(kind):
                raise PlanetrunError(
                    f"--obs {obs} needs {kind} observations, but there are only "
                    f"{sorted(self.observations)}. Use --obs {self.obs}."
                )
        kept = {key: spec for key, spec in self.observations.items() if spec.kind in kinds[obs]}
        return self.model_copy(update={"observations": kept})

    def shrunk(self, size: tuple[int, int] | None, longest: int = 64) -> "Spec":
        """Brings images down to `size`, or else large ones to `longest` pixels a side."""
        observations = dict(self.observations)
        for key in self.keys("image"):
            height, width, channels = observations[key].shape
            side = longest if max(height, width) > _LARGEST_KEPT_SIDE else _LARGEST_KEPT_SIDE
            wanted = size or images.stored_size(height, width, side)
            shape = (min(wanted[0], height), min(wanted[1], width), channels)
            observations[key] = observations[key].model_copy(update={"shape": shape})
        return self.model_copy(update={"observations": observations})

    @property
    def obs(self) -> str:
        """The `--obs` value that describes these keys."""
        if not self.keys("image"):
            return "state"
        return "both" if self.keys("vector") else "pixels"

    def difference(self, other: "Spec") -> tuple[str, str] | None:
        """The first thing that this spec needs and `other` lacks, as each of them has it."""
        mine, theirs = self.action, other.action
        if mine.describe() != theirs.describe():
            return mine.describe(), theirs.describe()
        routes = [[part.name for part in a.parts] for a in (mine, theirs)]
        if all(routes) and routes[0] != routes[1]:
            return f"the action parts {routes[0]}", f"the action parts {routes[1]}"
        for key, spec in self.observations.items():
            found = other.observations.get(key)
            if found is None:
                return f"observation '{key}'", f"observations {sorted(other.observations)}"
            if found.describe() != spec.describe():
                return f"'{key}' as {spec.describe()}", f"'{key}' as {found.describe()}"
        return None

    def in_env(self, env: "Spec", name: str, advice: str, units: str | None) -> "Spec":
        """A run's spec for acting in an env, with that env's raw forms.

        It keeps its own bounds, which are converted if `units`, which is `data.action_units`, says
        that they were shares of the env's.
        """
        if found := self.difference(env):
            if "choices" in found[0] and self.action.source == "logs":
                advice = "If its logs lack a choice, train with env.action_bounds=[LOW, HIGH]."
            raise PlanetrunError(
                f"The run was trained on {found[0]}, but {name} gives {found[1]}. {advice}"
            )
        observations = {key: env.observations[key] for key in self.observations}
        form = {"shape": env.action.shape, "parts": env.action.parts}
        action = self.action.model_copy(update=form)
        if action.source == "logs" or action.unit_bounds:
            if units is None and env.action.leaves_units_open(*action.bounds):
                raise ask_for_units("The run learned from actions within -1..1", name, env.action)
            if units == "normalised" and env.action.could_be_normalised(*action.bounds):
                action = action.as_shares_of(env.action)
        return self.model_copy(update={"observations": observations, "action": action})
