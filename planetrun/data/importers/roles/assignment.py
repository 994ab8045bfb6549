"""Says what each array of a log is: from --key, then from its format, then from its name."""

import re
from collections.abc import Mapping

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, frames, names
from planetrun.data.importers.options import Options, natural, stem
from planetrun.data.importers.reader import Array, Log
from planetrun.data.importers.roles import observations
from planetrun.data.importers.roles.table import Field, Table
from planetrun.specs import is_observation

_MOST_ROWS = _MOST_VALUES = 10**8
_OUTCOMES = ("action", "reward", *names.FLAGS)


def assign(log: Log, options: Options, counters: dict[str, bool]) -> Table:
    """`counters` remembers which columns only count, so that all logs of an import agree."""
    table, chosen = Table(log.where), _chosen(log, options)
    defaults = {key: ours for key, ours in log.keys.items() if key in log.arrays}
    given = chosen | {key: ours for key, ours in defaults.items() if key not in chosen}
    usable = _usable(log, given, table)
    ours = {key: given[key] for key in given if key in usable}
    ours |= _by_name([key for key in usable if key not in ours], set(ours.values()), log, usable)
    fields = _join(log, ours, usable, given, chosen)
    if "action" not in fields:
        raise BadEpisode(
            log.where,
            f"it is not an episode: it has no 'action' among {sorted(log.arrays)}. If it has "
            "another name, pass --key action=NAME, or --key action=NAME,NAME for several columns. "
            "If there are as many actions as observations, --alignment is needed too.",
        )
    _pair_next_observations(fields, table)
    for key, field in fields.items():
        _place(key, field, table, log, declared=field.chosen or field.theirs in defaults)
    if not log.verbatim:
        observations.set_counters_aside(table, counters)
        observations.rename_generic(table)
    if not table.observations:
        raise BadEpisode(
            log.where,
            f"it has no observation among {sorted(log.arrays)}. To make one of them an "
            "observation, pass --key state=NAME.",
        )
    return table


def _chosen(log: Log, options: Options) -> dict[str, str]:
    chosen = options.named(log.arrays)
    renames = options._replace(keys={k: ours for k, ours in options.keys.items() if ours})
    if missing := renames.unknown(log.arrays):
        raise BadEpisode(
            log.where, f"--key names '{missing[0]}', but its keys are {sorted(log.arrays)}."
        )
    for theirs, ours in chosen.items():
        if ours in log.arrays and ours not in chosen and log.keys.get(ours) != "":
            raise BadEpisode(
                log.where, f"--key {ours}={theirs} would hide its own '{ours}'. Add --key ={ours}."
            )
    return chosen


def _usable(log: Log, given: Mapping[str, str], table: Table) -> dict[str, Array]:
    """The arrays that hold numbers or images. The others are never read."""
    usable = {}
    for key, array in log.arrays.items():
        if given.get(key, given.get(names.precedes(key) or "")) == "":
            table.left_out[key] = "dropped" if log.keys.get(key) != "" else "not an observation"
        elif not array.shape or (names.is_metadata(key) and key not in given and not log.verbatim):
            table.left_out[key] = "metadata"
        else:
            if frames.is_pickled(array) and not isinstance(array, np.ndarray):
                array[:1]  # Its container refuses, with the advice.
            _check_size(log.where, key, array)
            array = frames.decoded(log.where, key, array)
            if arrays.is_numeric(array) or given.get(key) == "episode" or names.is_identifier(key):
                usable[key] = array
            elif given.get(key, names.plain(key)) in names.TASKS and array.shape[1:] == ():
                table.records[names.TASK] = Field(key, array)
            elif key in given or names.plain(key) in names.USUAL:
                raise BadEpisode(log.where, f"'{key}' holds text or nothing, not numbers.")
            else:
                table.left_out[key] = "text"
    return usable


def _check_size(where: str, key: str, array: Array) -> None:
    if array.shape[0] > _MOST_ROWS or arrays.width(array) > _MOST_VALUES:
        raise BadEpisode(
            where,
            f"'{key}' has shape {list(array.shape)}, and the limit is {_MOST_ROWS:,} rows of "
            f"{_MOST_VALUES:,} values. Split the file, or drop the array with --key ={key}.",
        )


def _by_name(
    keys: list[str], taken: set[str], log: Log, usable: Mapping[str, Array]
) -> dict[str, str]:
    """Our names for the arrays that nothing has named. Equal ones are joined."""
    ours = {key: key if log.verbatim else names.safe(key) for key in keys}
    if log.verbatim:
        return ours
    taken = {names.USUAL.get(name, name) for name in taken}
    for aliases in (names.USUAL, names.RARER):
        for key in keys:
            role = aliases.get(re.sub(r"^next[_./]", "", names.plain(key)))
            narrow = role == "action" or arrays.width(usable[key]) == 1 or aliases is names.USUAL
            outright = aliases is names.USUAL and not key.startswith("next")
            rival = any(names.USUAL.get(names.plain(other)) == role for other in keys)
            if role and narrow and (outright or not (rival or role in taken)):
                ours[key] = role
                taken.add(role)
    if "action" not in taken:
        parts = [
            k for k in keys if names.is_other_action(k) or stem(names.plain(k)) in names.ACTIONS
        ]
        parts = [k for k in parts if not names.is_record(k, 1)]
        numbered = all(map(stem, parts))
        for key in sorted(parts, key=natural) if numbered else parts:
            ours[key] = ours.pop(key) and "action"
    return ours


def _join(
    log: Log,
    ours: Mapping[str, str],
    usable: Mapping[str, Array],
    given: Mapping[str, str],
    chosen: Mapping[str, str],
) -> dict[str, Field]:
    where, members = log.where, dict[str, list[str]]()
    for key, name in ours.items():
        members.setdefault(names.USUAL.get(name, name), []).append(key)
    fields, place = {}, {key: number for number, key in enumerate(usable)}
    for name, keys in sorted(members.items(), key=lambda pair: place[pair[1][0]]):
        parts = name == "action" and not any(names.plain(key) in names.USUAL for key in keys)
        meant = all(key in chosen for key in keys) or all(
            key in given and key not in chosen for key in keys
        )
        if len(keys) > 1 and (name in _OUTCOMES[1:] or not (meant or parts)):
            raise BadEpisode(
                where, f"{keys} all stand for '{name}'. Keep one, as with --key ={keys[-1]}."
            )
        if len({usable[key].shape[0] for key in keys}) > 1:
            raise BadEpisode(where, f"{keys} differ in length, so they cannot be joined.")
        array = arrays.joined([usable[key] for key in keys])
        columns = names.of_columns({key: arrays.width(usable[key]) for key in keys}, log.names)
        fields[name] = Field(",".join(keys), array, keys[0] in chosen, columns)
    return fields


def _pair_next_observations(fields: dict[str, Field], table: Table) -> None:
    """Takes out the arrays that hold the observation after each action."""
    by_theirs = {field.theirs: key for key, field in fields.items()}
    generic = [key for key in fields if key in names.GENERIC]
    for key, field in list(fields.items()):
        before = [names.precedes(name) or "" for name in field.theirs.split(",")]
        partner = by_theirs.get(",".join(before), names.precedes(key))
        if partner in names.GENERIC and partner not in fields and generic:
            partner = generic[0]
        if key in _OUTCOMES or (field.chosen and not key.startswith("next_")):
            continue
        if partner in fields and partner not in _OUTCOMES:
            shapes = field.array.shape[1:], fields[partner].array.shape[1:]
            if shapes[0] != shapes[1]:
                raise BadEpisode(
                    table.where,
                    f"'{field.theirs}' has rows of {list(shapes[0])}, but "
                    f"'{fields[partner].theirs}' of {list(shapes[1])}. Drop it with --key "
                    f"={field.theirs}.",
                )
            table.next_observations[partner] = fields.pop(key)
        elif re.match(r"next[_./]", key) and not names.is_record(key, arrays.width(field.array)):
            table.left_out[fields.pop(key).theirs] = "of the next step"


def _place(key: str, field: Field, table: Table, log: Log, declared: bool) -> None:
    width = arrays.width(field.array)
    known = declared or log.action is not None  # A source with spaces says what is observed.
    record = names.is_record(field.theirs, width) or names.is_other_action(field.theirs)
    numbering = width == 1 and not known and names.is_identifier(key)
    if key in ("action", "reward"):
        table.steps[key] = field
    elif key in names.FLAGS and (not log.verbatim or key != names.DONE):
        table.flags[key] = field
    elif log.verbatim and key == names.DONE:
        table.left_out[field.theirs] = "not an observation"
    elif key in names.LENGTHS and field.rows < _most_rows(log):
        table.lengths = field
    elif not log.verbatim and (key == "episode" or numbering):
        table.identifiers[key] = field
    elif key.startswith("log_") and declared:
        table.records[key] = field
    elif (mark := _mark(key, field, table, known)) is not None:
        table.records[mark] = field
    elif not is_observation(key):
        table.left_out[field.theirs] = "not an observation"
    elif record and not known:
        table.records[f"log_{names.plain(key)}"] = field
    else:
        table.observations[key] = field
        observations.settle_kind(key, table, log)
    if key not in table.observations and key in table.next_observations:
        table.left_out[table.next_observations.pop(key).theirs] = "of the next step"


def _mark(key: str, field: Field, table: Table, known: bool) -> str | None:
    """Our name for a column of success or intervention flags, unless it is said to be observed."""
    mark = names.mark(key)
    free = arrays.width(field.array) == 1 and mark not in table.records
    return mark if free and not (known and is_observation(key)) else None


def _most_rows(log: Log) -> int:
    return max(array.shape[0] for array in log.arrays.values() if array.shape)
