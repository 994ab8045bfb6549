"""What a log's numbers allow: storing them as float32, and reading them as discrete choices."""

import numpy as np

_MOST_CHOICES = 20  # Atari has 18.
_LARGEST_FIRST_CHOICE = 2  # A short log may lack the first two.


def are_choices(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether whole-number actions within `low` to `high`, a column each, number some choices.

    Others, such as servo angles or motor speeds, are as likely to be quantities.
    """
    count = high - np.minimum(low, 0) + 1
    return bool((low <= _LARGEST_FIRST_CHOICE).all() and (count <= _MOST_CHOICES).all())


def rounded_away(values: np.ndarray) -> np.ndarray:
    """For each column of `[rows, columns]`, whether float32 would blur its motion.

    That happens far from zero, as with map coordinates. It is not the case for a column at rest,
    whose last digits only jitter.
    """
    if len(values) < 2 or np.can_cast(values.dtype, np.float32):
        return np.zeros(values.shape[1], bool)
    values = values.astype(np.float64, copy=False)
    error = np.abs(values - values.astype(np.float32)).max(axis=0)
    steps, extent = np.abs(np.diff(values, axis=0)), np.ptp(values, axis=0)
    # Weighted by size, so that rows at rest do not count.
    step = np.square(steps).sum(axis=0) / np.maximum(steps.sum(axis=0), 1e-300)
    coarse = (error > 1e-4) & (error > step / 100) & (extent > error / 1000)
    # A small error can matter too, as in degrees of latitude, if the column keeps travelling.
    fine = (error > 4e-7) & (error > step / 10) & (extent > np.maximum(error, 4 * step))
    if fine.any():
        fine &= np.median(steps, axis=0) > step / 4
    return coarse | fine
