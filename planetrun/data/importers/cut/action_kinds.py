"""Tells whether each action column is a target, a move or a velocity, which resampling needs."""

from collections.abc import Sequence

import numpy as np

from planetrun.errors import PlanetrunError
from planetrun.specs import Episode, is_observation

ENOUGH_ROWS = 20_000  # To tell what the actions are.
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2000, 512
_FITS = 0.4  # The largest miss, as a share of the action's size.


def check_kinds(where: str, action: np.ndarray, kinds: Sequence[str]) -> None:
    width = action[0].size
    if len(kinds) not in (1, width):
        raise PlanetrunError(
            f"{where} has {width} action columns, but --resample has {len(kinds)} entries. Give "
            "one for each column, or one for all."
        )
    if action.dtype.kind != "f" and set(kinds) != {"last"}:
        raise PlanetrunError(
            f"{where} has discrete actions, which have no sum or mean. Pass --resample last, or "
            "--actions continuous if they are quantities."
        )


def infer_kinds(sample: Sequence[tuple[Episode, float]], where: str) -> tuple[str, ...]:
    """Tells what each action column is from how the observed vectors follow it, or asks.

    Args:
        sample: Episodes of one shape, each with its rate.
    """
    actions = [x["action"][1:].reshape(len(x["action"]) - 1, -1) for x, _ in sample]
    action, vectors = np.concatenate(actions).astype(float), [_vectors(x) for x, _ in sample]
    switches = np.concatenate([np.diff(x, axis=0) != 0 for x in actions])
    held = switches.sum(axis=0) <= len(switches) / 10
    if actions[0].dtype.kind != "f":
        if held.all():
            return ("last",)
        raise PlanetrunError(
            f"{where}: its discrete actions change from row to row, so no one choice stands for "
            "the several in a longer step. Import it at its own rate, or pass --resample last to "
            "keep the last choice of each step."
        )
    rows = np.random.default_rng(0).permutation(len(action))[:_SAMPLE_ROWS]
    level = np.concatenate([x[1:] for x in vectors])[rows]
    change = np.concatenate([np.diff(x, axis=0) for x in vectors])[rows]
    fps = np.concatenate([np.full((len(x["action"]) - 1, 1), rate) for x, rate in sample])[rows]
    jumps = np.concatenate([np.abs(np.diff(x, axis=0)) for x in actions]).sum(axis=0) / len(action)
    kinds = [
        _kind(column[rows, None], jump, level, change, fps)
        for column, jump in zip(action.T, jumps, strict=True)
    ]
    for number, column in enumerate(action.T):
        switch = any(kinds) and held[number] and len(np.unique(column)) == 2  # Such as a gripper.
        kinds[number] = kinds[number] or ("last" if switch or not column.any() else "")
    if not all(kinds):
        example = f", as in {','.join(kind or 'KIND' for kind in kinds)}" if any(kinds) else ""
        raise PlanetrunError(
            f"{where}: its observations do not show what action columns "
            f"{[n for n, kind in enumerate(kinds) if not kind]} are, which --fps must know to "
            "make one action of several. Pass --resample last for absolute targets, --resample "
            "sum for moves per step, or --resample mean for velocities and forces. A list gives "
            f"each column its own{example}."
        )
    return tuple(kinds)


def _vectors(episode: Episode) -> np.ndarray:
    keys = sorted(key for key in episode if is_observation(key))
    parts = [episode[key].reshape(len(episode[key]), -1) for key in keys]
    return np.hstack(parts, dtype=float)[:, :_SAMPLE_COLUMNS]


def _kind(
    action: np.ndarray, jump: float, level: np.ndarray, change: np.ndarray, fps: np.ndarray
) -> str:
    """What one column `[rows, 1]` is, or "". `jump` is its usual change from row to row."""
    size, spread = np.abs(action).mean(), np.abs(action - np.median(action)).mean()
    if not size:
        return ""

    def miss(error: np.ndarray) -> float:
        # Capped, so that an angle that wraps now and then still fits.
        return float(np.minimum(np.abs(error), 2 * np.abs(action).max()).mean(axis=0).min())

    gap = level - action
    target = miss(gap) / size * 8  # A joint that is held still shows in this alone.
    if spread:
        target = min(target, miss(gap - np.median(gap, axis=0)) / spread)
    moves = {"sum": miss(change - action) / size, "mean": miss(change * fps - action) / size}
    best = min(moves, key=moves.__getitem__)
    # An observation that repeats the action exactly may be a record of it, whatever it is.
    echo = bool(spread) and miss(gap) < spread / 1000
    if moves[best] < _FITS and (echo or moves[best] < max(target, _FITS / 2)):
        return best
    if echo and (jump > spread / 2 or _drives(action, change)):
        return ""
    return "last" if target < _FITS else ""


def _drives(action: np.ndarray, change: np.ndarray) -> bool:
    """Whether some column changes in proportion to the action."""
    action, change = action - action.mean(), change - change.mean(axis=0)
    norms = np.linalg.norm(action) * np.linalg.norm(change, axis=0)
    return bool((np.abs(action.T @ change) > 0.95 * norms + 1e-12).any())
