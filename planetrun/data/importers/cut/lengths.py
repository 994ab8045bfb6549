"""Checks that a log's arrays have numbers of rows that fit each other and its episodes."""

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, names
from planetrun.data.importers.cut import aligning
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles.table import Table
from planetrun.errors import PlanetrunError


def check(table: Table, options: Options) -> None:
    """Names the arrays that do not fit the actions. A reward for the reset is dropped."""
    action = table.steps["action"]
    count = action.rows
    lengths = [field.rows for field in table.observations.values()]
    fitting = [rows for rows in lengths if count <= rows <= 2 * count] or lengths
    rows = max(fitting, key=lambda n: (fitting.count(n), n == count))
    for group in (table.records, table.identifiers):
        for key in [key for key, field in group.items() if field.rows not in (count, rows)]:
            table.left_out[group.pop(key).theirs] = "not one row a step"
    for group in (table.flags, table.steps, table.identifiers) if rows == count + 1 else ():
        for key, field in group.items():
            if field.rows == rows:
                if key == "reward" and options.alignment is None:
                    raise PlanetrunError(
                        f"{table.where}: '{field.theirs}' has one row more than '{action.theirs}', "
                        f"so which reward is whose is ambiguous. {aligning.ADVICE}"
                    )
                early = options.alignment == "after" if key == "reward" else key == names.FIRST
                group[key] = field._replace(
                    array=arrays.window(field.array, 1 - early, rows - early)
                )
    odd = [field for field in table.observations.values() if field.rows != rows]
    for group in (table.steps, table.flags, table.next_observations):
        odd += [field for field in group.values() if field.rows != count]
    if odd:
        raise BadEpisode(
            table.where,
            f"{', '.join(f'{field.theirs!r} has length {field.rows}' for field in odd)}, but "
            f"'{action.theirs}' has {count}. If that is as it should be, drop what does not fit: "
            f"{' '.join(f'--key ={field.theirs}' for field in odd)}.",
        )
    if not count:
        raise BadEpisode(table.where, f"'{action.theirs}' has no rows.")


def uneven(table: Table, episodes: int) -> BadEpisode:
    seen, action = next(iter(table.observations.values())), table.steps["action"]
    more = seen.rows - action.rows
    advice = ""
    if more > 1 and episodes == 1 and action.rows % more == 0:
        advice = f" If it holds {more} episodes, pass --episode-length {action.rows // more}."
    return BadEpisode(
        table.where,
        f"'{seen.theirs}' has {seen.rows} rows, but '{action.theirs}' has {action.rows}. It needs "
        f"as many, or one more for each episode.{advice}",
    )


def declared_ends(table: Table, log: Log) -> list[int] | None:
    count, ends = table.action_rows, log.ends
    if ends is None and table.lengths is not None:
        ends = np.cumsum(arrays.column(table.where, table.lengths.array), dtype=np.int64).tolist()
    if ends is None:
        return None
    if not len(ends) or ends[-1] != count or min(np.diff(ends, prepend=0)) < 0:
        raise BadEpisode(
            table.where,
            f"its episodes should end in order, the last at row {count} as "
            f"'{table.steps['action'].theirs}' does, but they end at {list(map(int, ends[-5:]))}.",
        )
    return list(map(int, ends))
