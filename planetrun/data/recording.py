"""Records episodes from inside the user's own program, without TensorFlow."""

import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from planetrun import images, remote
from planetrun.config.settings import EnvSettings
from planetrun.data import catalog
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode, Header
from planetrun.data.store import Record, Store
from planetrun.envs import policies, spaces
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.specs import Episode, Spec
from planetrun.trees import by_key, flatten

_ADVICE = "Record into another directory."


class Recorder:
    """Writes each episode to a directory as it ends. As a context manager, it ends the last one.

    A call that raises adds nothing, so the episode so far can still be ended and kept.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._store = Store(directory)
        if env := self._store.record().env:
            raise PlanetrunError(f"{directory} holds episodes collected in {env.name}. {_ADVICE}")
        self._store.create(Record())  # Now, so that a bad path fails before the robot moves.
        self._columns = self._stored_columns()
        self._specs: dict[str, ObservationSpec] = {}
        self._rows: list[Episode] = []

    def reset(self, observation: Any) -> None:
        """Starts an episode. One that is in progress is kept, as cut by a time limit."""
        self.end()
        self._specs = self._specs or _specs_of(observation)
        self._rows = [self._observed(observation)]

    def step(self, action: Any, observation: Any, reward: float | None = None) -> None:
        """Adds an action, and the observation and the reward that followed it."""
        if not self._rows:
            raise PlanetrunError("No episode is in progress. Call reset(observation) first.")
        row = self._observed(observation) | {"action": _numbers("action", action)}
        if reward is not None:
            row["reward"] = _numbers("reward", reward).astype(np.float32)
        if row["action"].dtype.kind == "f" or self._continuous:
            row["action"] = row["action"].astype(np.float32).ravel()
        columns = episode_file.check_headers(self._store.path, _headers(row))
        if row["action"].dtype.kind == "f" and not (self._continuous or self._store.names()):
            self._make_continuous(row["action"].size)
        if reason := self._columns and catalog.column_difference(
            columns, self._columns, "earlier steps"
        ):
            raise PlanetrunError(
                f"{reason} All that is recorded in {self._store.path} must match, and whole-number "
                "actions count as discrete."
            )
        self._columns = columns
        self._rows.append(row)

    def end(self, terminal: bool = False) -> None:
        """Writes the episode, if it has a step. `terminal` is false for a mere time limit."""
        if len(self._rows) > 1:
            first = {key: np.zeros_like(x) for key, x in self._rows[-1].items()} | self._rows[0]
            rows = [first, *self._rows[1:]]
            episode = {key: np.stack([row.get(key, x) for row in rows]) for key, x in first.items()}
            episode["is_terminal"] = (np.arange(len(rows)) == len(rows) - 1) & bool(terminal)
            self._store.add(self._store.claim(1)[0], episode)
        self._rows = []

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: Any) -> None:
        self.end()

    @property
    def _continuous(self) -> bool:
        return bool(self._columns) and self._columns["action"].dtype.kind == "f"

    def _make_continuous(self, size: int) -> None:
        """Takes a first episode's whole-number actions so far, such as zeros, as continuous."""
        if self._rows[1:] and self._rows[-1]["action"].size == size:
            for row in self._rows[1:]:
                row["action"] = row["action"].astype(np.float32).ravel()
            self._columns = episode_file.check_headers(self._store.path, _headers(self._rows[-1]))

    def _observed(self, observation: Any) -> Episode:
        flat = by_key(observation, self._specs)
        if missing := sorted(self._specs.keys() - flat.keys()):
            raise PlanetrunError(f"The observation lacks {missing}, which the first one had.")
        return {key: spec.convert(key, flat[key]) for key, spec in self._specs.items()}

    def _stored_columns(self) -> dict[str, Header]:
        for name in self._store.names():
            remote.fetch(self._store.path / name)
            try:
                return episode_file.read_info(self._store.path / name).columns
            except BadEpisode:
                continue
        return {}


class _EnvRecorder(Recorder):
    """A recorder that is told the spaces, and so records the bounds of the actions too."""

    def __init__(self, directory: str | os.PathLike[str], env: gym.Env) -> None:
        # The bounds stand in for infinite ones, which cannot be recorded.
        settings = EnvSettings(name=type(env.unwrapped).__name__, action_bounds=(-1e29, 1e29))
        leaves = spaces.observation_spaces(env.observation_space, settings)
        self.action = spaces.action_spec(env.action_space, settings)
        spec = Spec(observations=spaces.observation_specs(leaves, settings), action=self.action)
        super().__init__(directory)
        self._specs, record = spec.observations, self._store.record()
        columns = dict(catalog.columns_of(spec))
        reason = self._columns and catalog.column_difference(columns, self._columns, str(directory))
        if reason or (record.spec and record.spec.action != spec.action):
            raise PlanetrunError(f"{reason or f'{directory} has other action bounds.'} {_ADVICE}")
        if np.abs([self.action.low, self.action.high]).max() < 1e28 and not self._columns:
            self._store.create(Record(spec=spec))

    def note(self, info: Mapping[str, Any]) -> None:
        if (success := info.get("is_success", info.get("success"))) is not None:
            self._rows[-1]["log_success"] = np.asarray(success, np.float32).reshape(())

    @property
    def recording(self) -> bool:
        return bool(self._rows)


class RecordEpisodes(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Writes each episode that is played in an env to a directory, and changes nothing else."""

    def __init__(self, env: gym.Env, directory: str | os.PathLike[str]) -> None:
        if not isinstance(env, gym.Env):
            raise PlanetrunError(
                f"RecordEpisodes takes one gymnasium.Env, not a {type(env).__name__}. In a vector "
                "env, wrap each env; they can share a directory."
            )
        gym.utils.RecordConstructorArgs.__init__(self, directory=os.fspath(directory))
        gym.Wrapper.__init__(self, env)
        self._recorder = _EnvRecorder(directory, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._recorder.end()
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorder.reset(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        stored = policies.stored_action(self._recorder.action, action)  # The env may change it.
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if not self._recorder.recording:  # An env that resets by itself has just done so.
            self._recorder.reset(observation)
            return result
        self._recorder.step(stored, observation, float(np.asarray(reward).item()))
        self._recorder.note(info)
        if terminated or truncated:
            self._recorder.end(terminated)
        return result

    def close(self) -> None:
        self._recorder.end()
        self.env.close()


def _specs_of(observation: Any) -> dict[str, ObservationSpec]:
    """Describes observations by one of them. Images keep their size."""
    values = {key: _numbers(key or "observation", x) for key, x in flatten(observation).items()}
    boxes: dict[str, gym.Space] = {
        key: gym.spaces.Box(0, 255, x.shape, np.uint8)
        if x.dtype == np.uint8
        else gym.spaces.Box(-np.inf, np.inf, x.shape)
        for key, x in values.items()
    }
    leaves = spaces.observation_spaces(boxes[""] if "" in boxes else gym.spaces.Dict(boxes))
    specs = spaces.observation_specs(leaves, EnvSettings())
    for key, spec in specs.items():
        if spec.kind == "image":
            whole = images.as_image(np.zeros(spec.raw_shape, bool))
            assert whole is not None
            specs[key] = spec.model_copy(update={"shape": whole.shape})
    return specs


def _numbers(name: str, value: Any) -> np.ndarray:
    array = np.array(value)  # A copy, because programs reuse their buffers.
    if array.dtype.kind not in "buif" or not np.isfinite(array).all():
        raise PlanetrunError(f"'{name}' must hold finite numbers, but is {value!r:.60}.")
    return array


def _headers(row: Episode) -> dict[str, Header]:
    """Of the shortest episode of such rows."""
    return {key: Header((2, *value.shape), value.dtype) for key, value in row.items()}
