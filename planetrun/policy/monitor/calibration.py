"""Sets the monitor's limits, with every episode held out in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.model.patches import channel_span
from planetrun.policy.monitor.glance import FAR, STALE_STEPS, Glance
from planetrun.specs import Episode

_ROWS, _FOLDS = 100, 5  # The rows are those that are kept of an episode.
# Differences that are always allowed: in a pixel and in a colour's brightness, as shares of the
# range, and in a column of a vector, in its standard deviations.
_PIXEL_STD, _BRIGHTNESS_STD, _COLUMN_STD = 0.01, 0.03, 0.3
# The share of the episodes that are taken to be sound. A limit is so many times the highest value
# that they reach, or so many times fainter than their lowest.
_SOUND, _MARGIN, _FAINTER = 0.97, 1.5, 3.0
# The lowest limits. A thumbnail's leaves room for the artefacts of compression in very still logs.
_LEAST_OF_CAMERAS, _LEAST_DISTANCE = 8.0, 3.0


class Digest(NamedTuple):
    """What calibration needs of an episode."""

    rows: np.ndarray  # Some of its glances, joined.
    faintest: np.ndarray  # `[keys]`, the lowest of its strengths.
    span: np.ndarray  # `[cameras]`, of its pixels.
    poses: np.ndarray  # `[T, columns]`, the last part of every glance.
    changed: np.ndarray  # `[cameras, T - 1]`, the share of a thumbnail that each step changed.


def digest(glance: Glance, episode: Episode) -> Digest:
    observation = {key: episode[key] for key in glance.cameras + glance.vectors}
    *thumbnails, poses = parts = [x.numpy() for x in glance(observation)]
    faintest = glance.strengths(observation, thumbnails).numpy().min(axis=0)
    for number, key in enumerate(glance.vectors, len(thumbnails)):
        # One that swings about zero, such as a velocity, may well come to rest there.
        faintest[number] *= np.abs(episode[key].mean(0)).sum() > episode[key].std(0).sum()
    kept = np.unique(np.linspace(0, len(poses) - 1, _ROWS).astype(int))
    changed = np.array([(x[1:] != x[:-1]).mean(axis=1) for x in thumbnails])
    span = np.array([channel_span(episode[key]).max() for key in glance.cameras])
    return Digest(np.hstack(parts)[kept], faintest, span, poses, changed)


def fit(glance: Glance, digests: Sequence[Digest]) -> dict[str, np.ndarray]:
    """The values of the monitor's variables, by name."""
    spans = np.max([x.span for x in digests], axis=0).repeat(glance.sizes[:-1])
    poses = np.concatenate([x.poses for x in digests]).astype(np.float64)
    scale = np.where(np.ptp(poses, axis=0) > 0, poses.std(axis=0), np.inf)
    mean = np.concatenate([x.rows for x in digests]).mean(axis=0, dtype=np.float64).astype("f")
    gain = (1 / np.append(spans, scale)).astype("f")
    # With too few episodes to hold some out, parts of them are.
    pieces = 1 if len(digests) >= _FOLDS else _FOLDS
    units = [x for each in digests for x in np.array_split(each.rows, pieces) if len(x)]
    folds = [units[i::_FOLDS] for i in range(min(_FOLDS, len(units)))]
    centred = [(np.concatenate(fold) - mean) * gain for fold in folds]
    whole, *partial = _whitenings(centred, _prior(glance, mean * gain, np.concatenate(centred)))
    highest = []
    for fold, whitening in zip(folds, partial, strict=True):
        distances = glance.distances(np.concatenate(fold), mean, gain, whitening).numpy()
        highest += [
            x.max(axis=0) for x in np.split(distances, np.cumsum(list(map(len, fold))))[:-1]
        ]
    cameras = range(len(glance.cameras))
    least = [_LEAST_OF_CAMERAS] * len(cameras) + [_LEAST_DISTANCE] * 2
    return {
        "mean": mean,
        "gain": gain,
        "whitening": whole,
        "limits": np.maximum(_limit(np.array(highest)), least),
        "faintest": np.quantile([x.faintest for x in digests], 1 - _SOUND, axis=0) / _FAINTER,
        "stale": np.array([_stale(digests, i, 1 / scale, bool(glance.vectors)) for i in cameras]),
    }


def _prior(glance: Glance, mean: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The covariance of the differences that are always allowed, for centred `[N, D]` rows."""
    stds = np.repeat([_PIXEL_STD] * len(glance.cameras) + [_COLUMN_STD], glance.sizes)
    prior, first = np.diag(stds**2), 0
    for size, colours in zip(glance.sizes, glance.colours, strict=False):
        part, first = slice(first, first + size), first + size
        # What moves in one place may turn up in any other.
        pixels, cells = rows[:, part].reshape(-1, colours), size // colours
        prior[part, part] += np.kron(np.eye(cells), pixels.T @ pixels / len(pixels))
        same_colour = np.tile(np.eye(colours), (cells, cells))
        # A gain and an offset. Compressed video is a level or two off the live frames.
        light = np.outer(mean[part], mean[part]) + 0.25
        prior[part, part] += _BRIGHTNESS_STD**2 * light * same_colour
    return prior


def _whitenings(folds: Sequence[np.ndarray], prior: np.ndarray) -> list[np.ndarray]:
    """For centred `[N, D]` rows: of all the folds, and then of all but each."""
    products = [tf.matmul(x, x, transpose_a=True).numpy().astype(np.float64) for x in folds]
    total, count, found = sum(products), sum(map(len, folds)), []
    for product, rows in [(0, 0), *zip(products, map(len, folds), strict=True)]:
        # Not NumPy's, which can take seconds on a busy machine.
        lower = tf.linalg.cholesky((total - product) / max(1, count - rows) + prior)
        found.append(tf.linalg.triangular_solve(lower, np.eye(len(prior))).numpy().T.astype("f"))
    return found


def _stale(digests: Sequence[Digest], camera: int, gain: np.ndarray, measured: bool) -> float:
    """How far the vectors may move while a camera shows one frame or, without any, for how long."""
    missed, steps = [], []
    for each in digests:
        rows = np.arange(len(each.poses))
        new = np.maximum.accumulate(rows * np.append(True, each.changed[camera] > 0))
        moved = np.linalg.norm((each.poses - each.poses[new]) * gain, axis=1)
        late = rows - new >= STALE_STEPS
        missed.append((moved if measured else rows - new).max(initial=0, where=late))
        steps.append(np.linalg.norm(np.diff(each.poses, axis=0) * gain, axis=1))
    if measured:
        moving = np.concatenate(steps)
        least = np.median(moving[moving > 0]) / 2 if moving.any() else FAR
    else:  # Without noise, a camera that has frozen looks just like a robot that waits.
        changed = np.concatenate([x.changed[camera] for x in digests])
        noisy = changed.any() and np.quantile(changed[changed > 0], 0.1) > 0.5
        least = STALE_STEPS - 0.5 if noisy else FAR
    return max(least, float(_limit(np.array(missed))))


def _limit(highest: np.ndarray) -> np.ndarray:
    """From the highest values `[episodes, ...]` of held-out episodes. A few say less than many."""
    return (_MARGIN + 2 / len(highest)) * np.quantile(highest, _SOUND, axis=0)
