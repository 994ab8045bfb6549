"""Reads one episode of a log, in planetrun's alignment and the types of an episode file."""

from typing import NamedTuple

import numpy as np

from planetrun import images
from planetrun.actions import ActionSpec
from planetrun.data import episode as episode_file
from planetrun.data import npz
from planetrun.data.episode import BadEpisode, Header
from planetrun.data.importers import arrays, frames, names
from planetrun.data.importers.cut import aligning
from planetrun.data.importers.cut.boundaries import Span
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles.columns import Conversion
from planetrun.data.importers.roles.table import Field, Table
from planetrun.specs import Episode


class Found(NamedTuple):
    episode: Episode | None  # None if it has a single observation.
    action: ActionSpec | None
    notes: list[str]


class Episodes:
    """The episodes of one log."""

    def __init__(
        self,
        log: Log,
        table: Table,
        alignment: str,
        options: Options,
        sizes: frames.Sizes,
        conversion: Conversion,
    ) -> None:
        self._log, self._table, self._alignment, self._options = log, table, alignment, options
        self._conversion, self.sizes, self.notes = conversion, {}, []
        for key in filter(table.is_image, table.observations):
            height, width, _ = frames.shape_of(table.observations[key].array)
            self.sizes[key] = size = sizes.of(key, (height, width))
            if size != (height, width) and not options.image_size:
                self.notes.append(
                    f"Frames of {height}x{width} were shrunk to {size[0]}x{size[1]}, which is what "
                    "the model sees. --image-size N keeps a longer side of N."
                )

    @property
    def form(self) -> object:
        """What its episodes depend on, besides the log and the flags."""
        return self.sizes, self._conversion.orders

    def read(self, where: str, span: Span, blind: bool = False) -> Found:
        """With `blind`, a column of zeros stands in for each camera."""
        table, notes = self._table, list[str]()
        self._check_size(where, span)
        acted = {k: self._rows(where, x, span.acted) for k, x in table.steps.items()}
        seen = {k: self._observe(where, k, span, blind) for k in table.observations}
        _trim_nan(seen, acted)
        rows = len(next(iter(seen.values())))
        acted = aligning.align(
            seen,
            acted,
            self._alignment,
            span.terminal,
            bool(table.flags.keys() - {names.FIRST, names.DONE}),
            notes,
        )
        if len(acted["action"]) < 2 and not self._log.verbatim:
            return Found(None, None, ["Left out episodes that have a single observation."])
        for key, value in (seen | acted).items():
            start = span.seen.start if key in seen else span.acted.start
            self._check_finite(where, key, value, start, moved=key in acted)
        terminal = np.zeros(len(acted["action"]), bool)
        terminal[-1:] = span.terminal
        if self._log.verbatim and names.TERMINAL in table.flags:
            terminal[1:] = table.flag(names.TERMINAL)[1:]
        episode, action = self._standardise(where, seen | acted | {"is_terminal": terminal})
        for key, field in table.records.items():
            episode[key] = self._record(where, key, field, span, rows, len(terminal))
        listed = episode.pop(names.TASK, np.zeros(0))[:1]
        if task := self._log.task or episode_file.text(listed):
            episode[names.TASK] = np.array(str(task))
        return Found(episode, action, notes)

    def _check_size(self, where: str, span: Span) -> None:
        table, headers = self._table, {}
        for group in (table.observations, table.steps, table.records):
            for key, (theirs, array, *_) in group.items():
                shape = array.shape[1:]
                if key in self.sizes:
                    shape = (*self.sizes[key], frames.shape_of(array)[2])
                headers[theirs] = Header((len(span.seen), *shape), array.dtype)
        npz.check_size(where, headers, self._options.max_episode_mb)

    def _rows(self, where: str, field: Field, rows: range) -> np.ndarray:
        return arrays.take(where, field.array, rows.start, rows.stop)

    def _observe(self, where: str, key: str, span: Span, blind: bool) -> np.ndarray:
        field = self._table.observations[key]
        if blind and key in self.sizes:
            return np.zeros((len(span.seen) + span.final, 1), np.uint8)
        if span.final:
            last = span.acted.stop - 1
            final = arrays.take(where, self._table.next_observations[key].array, last, last + 1)
            field = field._replace(array=_with_row(field.array, span.seen.stop, final))
        rows = range(span.seen.start, span.seen.stop + span.final)
        if key in self.sizes:
            return frames.read(where, key, field.array, rows, self.sizes[key])
        values = self._rows(where, field, rows)
        flatten = values.ndim > 3 and images.layout(values.shape[1:])
        return values.reshape(len(values), -1) if flatten else values

    def _check_finite(
        self, where: str, key: str, value: np.ndarray, start: int, moved: bool
    ) -> None:
        if value.dtype.kind != "f" or not value.size:
            return
        finite = np.isfinite(value).reshape(len(value), -1).all(axis=1)
        finite[:1] |= moved
        if not finite.all():
            late = (
                moved
                and self._alignment != "before"
                and (key, self._alignment) != ("reward", "action-after")
            )
            field = (self._table.steps if moved else self._table.observations)[key]
            row = start + finite.argmin() - late
            raise BadEpisode(where, f"'{field.theirs}' holds NaN or infinity in row {row}.")

    def _standardise(self, where: str, raw: Episode) -> tuple[Episode, ActionSpec | None]:
        """Checks an episode as a reader would, so that what is imported can be trained on."""
        log, raw = self._log, self._conversion.apply(raw)
        action = None if "action" in self._conversion.changed else log.action
        raw |= {episode_file.matrix_marker(key): np.array(True) for key in self._table.matrices}
        raw |= {
            k: log.arrays[k]
            for k in ("meta_env_steps", "meta_seed")
            if log.verbatim and k in log.arrays
        }
        _check(where, raw)
        for key in raw.keys() & {"action", "reward"}:
            raw[key] = raw[key].copy()
            raw[key][0] = 0  # A placeholder, which some logs fill with NaN.
        if action is None:
            theirs = self._table.steps["action"].theirs
            raw["action"], action = _actions(
                where, theirs, raw["action"], self._options.actions, log.one_hot
            )
        columns = _check(where, raw)
        episode = episode_file.standard(where, raw, raw.keys(), columns)
        if fault := episode_file.rounding(raw, columns):
            raise self._conversion.refusal(where, raw, fault)
        return episode, action

    def _record(
        self, where: str, key: str, field: Field, span: Span, seen: int, rows: int
    ) -> np.ndarray:
        """A `log_*` array. It keeps its rows, unless it speaks of actions and moves with them."""
        of_actions = field.rows == self._table.action_rows
        values = self._rows(where, field, span.acted if of_actions else span.seen)[:seen]
        values = values.reshape(len(values)) if arrays.width(field.array) == 1 else values
        if key in (names.SUCCESS, names.INTERVENTION):
            # Success is an outcome, like the reward, and an intervention is part of the action.
            late = ("after",) if key == names.SUCCESS else ("after", "action-after")
            return aligning.align_flags(
                values, rows, of_actions and self._alignment in late, key == names.SUCCESS
            )
        return np.concatenate([values] + [values[-1:]] * (rows - len(values)))[:rows]


def _with_row(array: arrays.Array, row: int, value: np.ndarray) -> arrays.View:
    """An array that ends with `value` at `row`."""

    def read(start: int, stop: int) -> np.ndarray:
        own = [np.asarray(array[start : min(stop, row)])] if start < row else []
        return np.concatenate(own + [value] * (stop > row))

    return arrays.View((row + 1, *array.shape[1:]), np.result_type(array.dtype, value.dtype), read)


def _trim_nan(seen: Episode, acted: Episode) -> None:
    """Drops the last rows if they have neither an observation nor an action."""
    values = [*(x for x in seen.values() if x.dtype.kind == "f"), acted["action"]]
    if len(values) < 2 or acted["action"].dtype.kind != "f" or not all(x.size for x in values):
        return
    blank = min(np.isnan(x).reshape(len(x), -1).all(axis=1)[::-1].argmin() for x in values)
    for group in (seen, acted):
        group |= {key: value[: len(value) - blank] for key, value in group.items()}


def _check(where: str, raw: Episode) -> dict[str, Header]:
    headers = {key: Header(value.shape, value.dtype) for key, value in raw.items()}
    return episode_file.check_headers(where, headers)


def _actions(
    where: str, theirs: str, action: np.ndarray, kind: str | None, one_hot: bool
) -> tuple[np.ndarray, ActionSpec | None]:
    flat = action.reshape(len(action), -1)
    if kind == "continuous":
        return flat if flat.dtype.kind == "f" else flat.astype(np.float64), None
    binary = np.isin(flat, (0, 1)).all() and (flat[1:].sum(axis=1) == 1).all()
    if binary and flat.shape[1] > 1 and (one_hot or kind == "discrete"):
        spec = ActionSpec(discrete=True, shape=(), low=(0,), high=(flat.shape[1] - 1,))
        return flat.argmax(axis=1), spec
    if kind == "discrete" and (flat != np.round(flat)).any():
        raise BadEpisode(where, f"'{theirs}' holds fractions, so it cannot be --actions discrete.")
    if kind == "discrete" or flat.dtype.kind != "f":
        return (flat[:, 0] if flat.shape[1] == 1 else flat).astype(np.int64), None
    return flat, None
