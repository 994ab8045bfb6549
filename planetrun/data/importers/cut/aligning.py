"""Moves actions, rewards and flags to the row of the observation that they led to."""

import numpy as np

from planetrun.specs import Episode

ADVICE = (
    "Pass --alignment after if a row's action and reward follow its observation, --alignment "
    "before if they led to it, or --alignment action-after if only the action follows it."
)


def align(
    seen: Episode, acted: Episode, alignment: str, terminal: bool, explicit: bool, notes: list[str]
) -> Episode:
    """Puts each action and reward in the row of the observation that it led to."""
    if alignment == "before":
        return acted
    if alignment == "action-after":
        return acted | {"action": np.roll(acted["action"], 1, axis=0)}
    if len(next(iter(seen.values()))) == len(acted["action"]):
        taken = not np.isnan(acted["action"][-1]).all()
        if terminal and taken:
            seen |= {key: np.concatenate([value, value[-1:]]) for key, value in seen.items()}
            notes.append(
                "Terminal states have no observation in these logs, so the one before stands in."
            )
        else:
            reward = acted.get("reward", np.zeros(1))
            if taken and not explicit and reward[-1].any() and not reward[:-1].any():
                notes.append(
                    "Some episodes have their only reward on the last row, which was left out. If "
                    "they end in terminal states, import into a new --out with --done-means "
                    "terminal, which keeps it."
                )
            acted = {key: value[:-1] for key, value in acted.items()}
            notes += [
                "An episode's last action and reward have no observation, and were left out."
            ] * taken
    blank = {key: np.zeros((1, *value.shape[1:]), value.dtype) for key, value in acted.items()}
    return {key: np.concatenate([blank[key], acted[key]]) for key in acted}


def align_flags(values: np.ndarray, rows: int, late: bool, lasting: bool) -> np.ndarray:
    """Flags as float32 `[rows]`, each in the row of its action. With `late`, that is the next.

    With `lasting`, a flag on a row whose action was left out goes to the last action.
    """
    values = np.nan_to_num(values.astype(np.float32)).reshape(len(values), -1).max(axis=1)
    values = np.r_[np.zeros(int(late)), values, np.zeros(rows)].astype(np.float32)
    marks = values[:rows]
    marks[0] = 0
    if lasting:
        marks[-1] = values[rows - 1 :].max()
    return marks
