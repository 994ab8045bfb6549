"""Gives the columns of every source one order, by their names, and converts their units."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from planetrun.data import agreement, numerics
from planetrun.data.episode import Header, Rounded
from planetrun.data.importers import arrays, names
from planetrun.data.importers.options import Options
from planetrun.data.importers.roles.table import Field, Table
from planetrun.errors import PlanetrunError
from planetrun.specs import Episode

Names = tuple[str, ...]


class Columns:
    """The order is that of the store, or else of the first log that names its columns."""

    def __init__(self, options: Options, held: Mapping[str, Names], out: str) -> None:
        self._options = options
        # By key and width, since a log of another width is refused for that.
        self._first = {(key, len(found)): (out, found) for key, found in held.items()}

    def recorded(self, columns: Mapping[str, Header]) -> dict[str, Names]:
        """The names to record for episodes with these columns."""
        return {
            key: found
            for (key, width), (_, found) in self._first.items()
            if key in columns and (columns[key].shape or (1,)) == (width,)
        }

    def conversion(self, table: Table) -> "Conversion":
        """Adds to the table's notes if its columns move."""
        options = self._options
        fields = table.steps | {
            k: x for k, x in table.observations.items() if not table.is_image(k)
        }
        _check_flag("--origin", options.origin, table.where, fields, shared=True)
        _check_flag("--scale", options.scale, table.where, fields, shared=True)
        _check_flag("--names", options.names, table.where, fields, shared=False)
        orders = {}
        labels: dict[str, Names] = {key: (field.theirs,) for key, field in fields.items()}
        for key, field in fields.items():
            if not (found := options.names.get(key, field.columns)):
                continue
            other, labels[key] = self._first.setdefault((key, len(found)), (table.where, found))
            order = self._order(key, found, labels[key], table.where, other)
            if order != sorted(order):
                orders[key] = order
                table.notes.append(
                    f"The columns of '{key}' were matched by name, and put in the order of "
                    f"{other}: {', '.join(labels[key])}."
                )
        return Conversion(options, orders, labels)

    def _order(self, key: str, found: Names, wanted: Names, where: str, other: str) -> list[int]:
        if found == wanted:
            return list(range(len(found)))
        advice = (
            "If they are the same columns, import each source by itself, and give its columns the "
            f"other's names, in its own order: --names {shlex.quote(key + '=' + ','.join(wanted))}."
        )
        if sorted(found) != sorted(wanted):
            # Capitals do not count, nor a unit that only one of them states.
            spelled = {names.plain(name): name for name in wanted}
            pairs = [(name, spelled.get(names.plain(name), name)) for name in found]
            for ours, theirs in pairs if key not in self._options.scale else ():
                if len({names.unit(ours), names.unit(theirs)} - {None}) > 1:
                    raise PlanetrunError(
                        f"{where} has '{ours}' where {other} has '{theirs}'. Import each by "
                        f"itself, and convert one with --scale {key}=FACTOR."
                    )
            found = tuple(theirs for _, theirs in pairs)
        return agreement.column_order(key, found, wanted, where, other, advice)


def _check_flag(
    flag: str,
    given: Mapping[str, Sequence[object]],
    where: str,
    fields: Mapping[str, Field],
    shared: bool,
) -> None:
    """With `shared`, one value may stand for all columns."""
    for key, values in given.items():
        if key not in fields:
            raise PlanetrunError(
                f"{flag} names '{key}', but the vectors of {where} become {sorted(fields)}."
            )
        width = arrays.width(fields[key].array)
        if len(values) != width and not (shared and len(values) == 1):
            raise PlanetrunError(
                f"{flag} has {len(values)} entries for '{key}', which has {width} columns in "
                f"{where}. Give one for each column."
            )


class Conversion:
    """What is done to the columns of one log. `labels` names them in messages."""

    def __init__(
        self, options: Options, orders: Mapping[str, list[int]], labels: Mapping[str, Names]
    ) -> None:
        self._origin, self._scale, self._labels = options.origin, options.scale, labels
        self.orders = orders
        self.changed = {*orders, *options.origin, *options.scale}

    def apply(self, raw: Episode) -> Episode:
        """Sorts the columns, subtracts the origin and multiplies by the scale, in that order."""
        result = dict(raw)
        for key in self.changed:
            rows = raw[key].reshape(len(raw[key]), -1)[:, self.orders.get(key, slice(None))]
            if key in self._origin or key in self._scale:
                rows = (rows - np.array(self._origin.get(key, 0.0))) * self._scale.get(key, 1.0)
            result[key] = rows.reshape(raw[key].shape)
        return result

    def refusal(self, where: str, raw: Episode, fault: Rounded) -> PlanetrunError:
        """The error for columns that lie too far from zero, with the flags that move them."""
        flags = []
        for key in (key for key in self._labels if key != "reward"):
            rows = raw[key].reshape(len(raw[key]), -1)[key == "action" :]
            if (lost := numerics.rounded_away(rows)).any():
                shift = np.where(lost, rows[0], 0) / self._scale.get(key, 1.0)
                origin = np.round(shift + self._origin.get(key, 0.0), 2)
                flags.append(shlex.quote(f"{key}={','.join(f'{x:.15g}' for x in origin)}"))
        column, labels = fault.column, self._labels[fault.key]
        named = len(labels) == raw[fault.key][0].size
        name = f"'{labels[column]}'" if named else f"column {column} of '{labels[0]}'"
        return PlanetrunError(
            f"{where}: {name} lies near {fault.near:.9g}, where float32, which episodes "
            "and models use, would round its motion away. Measure from a nearer origin, with "
            f"--origin {' --origin '.join(flags)}. Use the same origin in later imports, and in "
            "what you give to the policy."
        )
