"""Summary statistics with bootstrap intervals."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

Statistic = Callable[..., np.ndarray]


class Estimate(NamedTuple):
    """A value with its 95% interval, which a single sample does not have."""

    value: float
    low: float | None
    high: float | None


def interquartile_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of what is left without the lowest and the highest quarter."""
    return stats.trim_mean(values, 0.25, axis=axis)


def estimate(strata: Sequence[Sequence[float]], statistic: Statistic = np.mean) -> Estimate:
    """Applies a statistic to the strata together, and resamples each by itself for the interval."""
    value = float(statistic(np.concatenate(strata), axis=-1))
    if min(map(len, strata)) < 2:
        return Estimate(value, None, None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", stats.DegenerateDataWarning)
        low, high = stats.bootstrap(
            [np.asarray(stratum, float) for stratum in strata],
            lambda *samples, axis: statistic(np.concatenate(samples, axis), axis=axis),
            n_resamples=2000,
            method="percentile",
            vectorized=True,
            rng=np.random.default_rng(0),
        ).confidence_interval
    return Estimate(value, float(low), float(high))
