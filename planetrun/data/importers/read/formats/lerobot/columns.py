"""What the columns of a LeRobot episode mean: their roles, its ending, its alignment, its task."""

import re
from collections.abc import Mapping

import numpy as np

from planetrun.data.importers import arrays, names
from planetrun.data.importers.options import Options
from planetrun.data.importers.read.formats.lerobot.meta import Entry, Info
from planetrun.data.importers.reader import Array
from planetrun.errors import PlanetrunError

Columns = Mapping[str, Array]

_DONE = ("next.done", "done")
_MARKS = {
    "log_success": re.compile(r"(next\.)?(is_)?(episode_)?success(ful)?"),
    "log_intervention": re.compile(r"(complementary_info\.(.*\.)?)?(is_)?intervention"),
}
_NEVER_OBSERVED = ("annotation.", "complementary_info.", "next.")
# In the order in which they are trusted. The first two are GR00T's.
_TASKS = (
    *("annotation.human.action.task_description", "annotation.human.task_description"),
    *("task_index", "task"),
)


def keys(found: Columns, info: Info, options: Options) -> dict[str, str]:
    """Our names for the columns that are neither observations, actions, rewards nor flags."""
    ours = {}
    # Some converters, such as openpi's, call their observations `image` and `state`.
    prefixed = any(key.startswith("observation") for key in found)
    for key, array in found.items():
        role = names.USUAL.get(key.removeprefix("next."))
        camera = len(array.shape) == 4 or info.features.get(key, {}).get("dtype") == "image"
        record = key.startswith(_NEVER_OBSERVED) or names.is_record(key, arrays.width(array))
        observed = not record and (camera or not prefixed)
        if not (key.startswith(("observation", "action")) or role or observed):
            small = arrays.is_numeric(array) and len(array.shape) in (1, 2)
            ours[key] = f"log_{names.safe(key.removeprefix('next.'))}" if small else ""
    chosen = options.named(found)
    for name, pattern in _MARKS.items():
        marks = [key for key in found if pattern.fullmatch(key.lower()) and key not in chosen]
        for place, key in enumerate(sorted(marks, key=lambda x: (not x.startswith("next."), x))):
            first = not place and name not in chosen.values()
            ours[key] = name if first and _is_scalar(found[key]) else ""
    return ours


def numbers(where: object, found: Columns, key: str) -> np.ndarray | None:
    """That column as `[rows]`, if it is there and has one number a row."""
    if key in found and _is_scalar(found[key]):
        return arrays.column(where, found[key]).astype(np.float64)
    return None


def _is_scalar(array: Array) -> bool:
    return bool(array.shape) and arrays.is_numeric(array) and arrays.width(array) == 1


def done(where: str, found: Columns, options: Options, notes: list[str]) -> dict[str, str]:
    """LeRobot sets the flag for either kind of ending, and often on the last few rows."""
    flags = [key for key in _DONE if key in found and key not in options.keys]
    if options.done_means == "terminal" or not flags:
        return {}
    key = flags[0]
    if options.done_means is None and arrays.column(where, found[key]).any():
        reward = next((found[k][:] for k in ("next.reward", "reward") if k in found), np.zeros(1))
        if reward[-1].any() and not reward[:-1].any() and options.alignment != "before":
            raise PlanetrunError(
                f"{where}: its only reward is on its last row, and '{key}' may mark a terminal "
                "state or a time limit. Pass --done-means terminal, which keeps that reward, "
                "or --done-means timeout."
            )
        notes.append(
            f"LeRobot sets '{key}' at any ending, so none was taken as terminal. If they all "
            "are, import into a new --out with --done-means terminal."
        )
    return dict.fromkeys(flags, "") | {key: "log_done"}


def check_alignment(where: object, found: Columns, info: Info, options: Options) -> None:
    """Asks about HIL-SERL's recordings, whose files do not say which release wrote them."""
    # Without a gripper there is no penalty, but there are its rewards and its end-effector moves.
    moves = info.names("action", 3) == ("delta_x", "delta_y", "delta_z")
    rewarded = {key for key in found if key.startswith("next.")} == {"next.reward", "next.done"}
    penalised = "complementary_info.discrete_penalty" in found
    if not options.alignment and (penalised or (moves and rewarded)):
        raise PlanetrunError(
            f"{where}: it has the columns of LeRobot's HIL-SERL recorder (gym_manipulator), whose "
            "alignment depends on the release. Pass --alignment before if LeRobot 0.5.1 or earlier "
            "recorded it, where a row holds the observation after its action. Pass --alignment "
            "after if 0.6.0 or later did, or if it is a learner's saved replay buffer."
        )


def task(
    where: str, found: Columns, entry: Entry, texts: Mapping[int, str], notes: list[str]
) -> str | None:
    """An episode's task. One that changes on the way is the sequence of its parts."""
    column = next((found[k] for k in _TASKS if k in found and arrays.width(found[k]) == 1), None)
    values = [] if column is None else list(dict.fromkeys(arrays.column(where, column).tolist()))
    values = [x for x in values if isinstance(x, str) or (isinstance(x, int | float) and x >= 0)]
    parts = [x if isinstance(x, str) else texts.get(x) for x in values]
    if not parts or None in parts:
        listed = entry.get("tasks")
        listed = listed if isinstance(listed, list) else [listed]
        # GR00T lists its mark of a usable episode among the tasks.
        parts = [x for x in listed if isinstance(x, str) and x != "valid"]
        if values and not parts:
            parts = [texts.get(x, f"task {x:g}") for x in values]
            notes.append("Some tasks have no text in meta/, and are named by their numbers.")
    distinct = list(dict.fromkeys(x.strip() for x in parts if x and x.strip()))
    if len(distinct) > 1:
        notes.append(
            "The task changes within some episodes. Each stays whole, and its task names the parts "
            "in order, as in 'open the lid; pour'."
        )
    return "; ".join(distinct) or None
