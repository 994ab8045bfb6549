"""Records episodes from inside the user's own program, without TensorFlow."""

import contextlib
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from planetrun import remote
from planetrun.data import agreement, recorded
from planetrun.data.episode import Header
from planetrun.data.store import Record, Store
from planetrun.data.take import Step, Take
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec, Reader
from planetrun.ops import NUMPY, as_array
from planetrun.specs import Episode
from planetrun.trees import by_key

ADVICE = "Record into another directory."


class Recorder:
    """Writes each episode to a directory as it ends. As a context manager, it ends the last one.

    A step that raises leaves a gap, at which the episode is split. The program may go on.

    Args:
        fps: How many steps the program takes a second.
        names: The names of the columns of `action` and of any vectors, by key.
        image_size: The most pixels on the longer side of a stored frame. By default, frames of
            up to 256 keep their size, and larger ones get 64.
    """

    # Whether an env's spaces say what to record. Other keys are then left out, as `collect` does,
    # and there is time to compress every episode.
    _declared = False

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        fps: float | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        image_size: int | None = None,
    ) -> None:
        if fps is not None and not (isinstance(fps, numbers.Real) and 0 < float(fps) < math.inf):
            raise PlanetrunError(f"fps must be a number above zero, but is {fps!r}.")
        if image_size is not None and not (isinstance(image_size, int) and image_size >= 4):
            raise PlanetrunError(f"image_size must be one whole number from 4, not {image_size!r}.")
        self._store, self._image_size = Store(directory), image_size
        self._record = Record(fps=fps, names=_checked_names(names))
        self._where = remote.shown(self._store.path)
        self._column_orders(self._store.record())
        self._store.create(Record())  # Now, so that a bad path fails before the robot moves.
        self._orders: dict[str, list[int]] | None = None  # Known once the record is written.
        self._take: Take | None = None
        self._ended: Take | None = None  # One that is yet to be written.
        # The store's first episode settles these.
        self._specs: dict[str, ObservationSpec] = {}
        self._action: Header | None = None
        self._rewarded = False
        self._few_choices = False
        self._first = recorded.first_episode(self._store)
        if self._first:
            self._action, self._rewarded = (
                self._first.columns["action"],
                self._first.score is not None,
            )
            self._few_choices = recorded.are_choices(
                self._first.action_low, self._first.action_high
            )

    def reset(self, observation: Any, task: str | None = None) -> None:
        """Starts an episode. One that is in progress is kept, as cut by a time limit."""
        self.end()
        if not isinstance(task, str | None):
            raise PlanetrunError(f"task must be text, but is {task!r:.60}.")
        self._settle(observation)
        self._read = Reader(self._specs)
        self._take = Take(
            self._store, self._observed(observation), task, hurried=not self._declared
        )

    def step(
        self,
        action: Any,
        observation: Any,
        reward: float | None = None,
        intervention: bool | None = None,
    ) -> None:
        """Adds an action, and the observation and the reward that followed it.

        Args:
            intervention: Whether a person took over from a policy for this action.
        """
        with self._stepping() as take:
            self._add(take, action, observation, reward=reward, log_intervention=intervention)

    def end(self, terminal: bool = False, success: bool | None = None) -> None:
        """Writes the episode, if it has a step. After a failed write, any later call tries again.

        Args:
            terminal: Whether the task ended it, and not a mere time limit.
            success: Whether it achieved its task, if that is known.
        """
        if self._take:
            self._take.terminal = bool(_number("terminal", terminal))
            self._take.success = None if success is None else bool(_number("success", success))
            self._ended, self._take = self._take, None
        if not self._ended:
            return
        if self._action is None and (steps := list(self._ended.steps)):
            self._action = recorded.action_form([step.action for step in steps])
            self._rewarded, self._few_choices = "reward" in steps[0].scalars, True
        with remote.urls_in_errors():
            faults = self._ended.write(self._action, self._orders or {}) if self._action else []
        self._ended = None
        if faults:
            raise faults[0]

    def discard(self) -> None:
        """Drops the episode in progress, which is all since the last `reset`."""
        self._take = None

    def close(self) -> None:
        """Keeps the episode in progress, as cut by a time limit."""
        self.end()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[Take]:
        if not self._take:
            raise PlanetrunError("No episode is in progress. Call reset(observation) first.")
        try:
            yield self._take
        except BaseException:
            self._take.cut()
            raise

    def _add(self, take: Take, action: Any, observation: Any, **scalars: Any) -> None:
        given = {key: _number(key, value) for key, value in scalars.items() if value is not None}
        step, row = Step(_numbers("action", action), given), self._observed(observation)
        self._check(step, next(take.steps, step))
        if self._orders is None:  # Only now, so that names that fit nothing are never stored.
            self._orders = self._write_record()
        take.add(step, row)

    def _check(self, step: Step, first: Step) -> None:
        """Refuses a step unlike those in the store or, before there are any, the `first` one."""
        action, form = step.action, self._action
        size = math.prod(form.shape) if form else first.action.size
        rewarded = self._rewarded if form else "reward" in first.scalars
        self._check_names("action", action.size)
        reason = None
        if action.size != size or not size:
            reason = f"'action' has {action.size} numbers, but in earlier steps it has {size}."
        elif ("reward" in step.scalars) != rewarded:
            reason = f"'reward' is {'missing' if rewarded else 'given'}, unlike in earlier steps."
        elif form and form.dtype.kind == "i":
            wide = form.shape and self._few_choices and not recorded.are_choices(action, action)
            if action.dtype.kind == "f" or wide:
                reason = (
                    f"'action' is {action.tolist()}, but earlier episodes have only small whole "
                    "numbers, which count as discrete choices. Pass quantities as floats."
                )
        if reason:
            raise PlanetrunError(f"{reason} All that is recorded in {self._where} must match.")

    def _settle(self, observation: Any) -> None:
        """Takes the form of observations from the store or, while that is empty, from this one."""
        if self._action is None:
            self._specs = recorded.specs_of_observation(observation, self._image_size)
        elif self._first and not self._specs:
            specs = recorded.specs_of_episode(self._first)
            if self._image_size:
                recorded.require_size(specs, observation, self._image_size, self._where)
            self._specs = specs
        vectors = {key: spec.size for key, spec in self._specs.items() if spec.kind == "vector"}
        for key in self._record.names.keys() - {"action"}:
            if key not in vectors:
                raise PlanetrunError(
                    f"names has '{key}', but its keys must be among {['action', *vectors]}."
                )
            self._check_names(key, vectors[key])

    def _check_names(self, key: str, size: int) -> None:
        if key in self._record.names and len(names := self._record.names[key]) != size:
            raise PlanetrunError(f"'{key}' has {size} numbers, but its names are {list(names)}.")

    def _observed(self, observation: Any) -> Episode:
        """In the stored form, except that vectors keep all their digits."""
        flat, row = by_key(observation, self._specs), self._read(observation)
        if not self._declared and (new := sorted(flat.keys() - self._specs.keys())):
            raise PlanetrunError(
                f"The observation has {new}, but what is recorded in {self._where} has only "
                f"{sorted(self._specs)}. Give every key from the first reset on, or leave it out."
            )
        for key, spec in self._specs.items():
            if spec.kind == "vector" and spec.start is None:
                row[key] = as_array(key, flat[key]).astype(np.float64).reshape(spec.shape)
        return row

    def _column_orders(self, held: Record) -> dict[str, list[int]]:
        """By key, what puts this program's columns in the store's order. Refuses other episodes."""
        if held.env:
            raise PlanetrunError(
                f"{self._where} holds episodes collected in {held.env.name}. {ADVICE}"
            )
        places = "this recording", self._where, ADVICE
        agreement.require_rate(self._record.fps, held.fps, *places)
        return {
            key: agreement.column_order(key, names, held.names[key], *places)
            for key, names in self._record.names.items()
            if key in held.names
        }

    def _write_record(self) -> dict[str, list[int]]:
        if self._record == Record():
            return {}
        held = self._store.record()  # Another program may have written it meanwhile.
        orders = self._column_orders(held)
        names = self._record.names | held.names
        self._store.create(self._record.model_copy(update={"names": names}), ADVICE)
        return orders


def _checked_names(names: Any) -> dict[str, tuple[str, ...]]:
    if names is None:
        return {}
    if isinstance(names, Mapping):
        found = {
            str(key): tuple(x) if isinstance(x, Iterable) and not isinstance(x, str | set) else ()
            for key, x in names.items()
        }
        if all(
            x and all(isinstance(name, str) for name in x) and len(set(x)) == len(x)
            for x in found.values()
        ):
            return found
    raise PlanetrunError(
        "names must give a list of different names for each key, such as "
        f"{{'action': ['pan', 'lift']}}, but is {names!r:.80}."
    )


def _numbers(name: str, value: Any) -> np.ndarray:
    array = as_array(f"'{name}'", value)
    if not NUMPY.finite(array):
        raise PlanetrunError(f"'{name}' must hold finite numbers, but is {value!r:.60}.")
    # A copy, because programs reuse their buffers.
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def _number(name: str, value: Any) -> float:
    array = _numbers(name.removeprefix("log_"), value)
    if array.size != 1:
        raise PlanetrunError(f"'{name.removeprefix('log_')}' must be one number, not {array.size}.")
    return float(array.item())
