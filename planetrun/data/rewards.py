"""What the stored rewards and endings decide: the rewards' scale, and how much to explore."""

from collections.abc import Sequence

import numpy as np
from absl import logging

from planetrun.config.settings import Settings
from planetrun.data.episode import EpisodeInfo

# A large reward in more of the rewarded episodes than this is part of the task, such as a bonus.
_RARE_SHARE = 0.02
# With fewer rewarded episodes, nothing can be called unusual.
FEWEST_EPISODES = 4
# Once this share of all steps tells good from bad, the task's own rewards can lead.
_ENOUGH_TO_FOLLOW = 0.05
# With this many such steps the reward has been found, and a bonus would only drown it.
_ENOUGH_TO_FIND = 30
# So many of a run's first episodes show what copying the demonstrations returns.
_COPYING_EPISODES = 8
# The share of an episode that counts if it does just as well as those. Without it, a policy that is
# held to the demonstrations would never get the room to do better.
_BENEFIT_OF_THE_DOUBT = 0.25


def usual_largest(infos: Sequence[EpisodeInfo], ratio: float) -> tuple[float, list[EpisodeInfo]]:
    """The largest absolute reward short of outliers, and the episodes that hold those."""
    sizes = sorted((info.largest_reward for info in infos if info.largest_reward), reverse=True)
    if not ratio or len(sizes) < FEWEST_EPISODES:
        return max(sizes, default=0.0), []
    limit = ratio * sizes[max(1, int(_RARE_SHARE * len(sizes)))]
    largest = next((size for size in sizes if size <= limit), sizes[-1])
    return largest, [info for info in infos if info.largest_reward > largest]


def exploration(infos: Sequence[EpisodeInfo], settings: Settings) -> tuple[float, float | None]:
    """The weight of the reward for exploring, and the reward whose persistence brings bursts.

    Only a run that decides what it gets has either.
    """
    explore, train = settings.explore, settings.train
    if not (settings.model.ensemble and explore.bonus and (train.online or train.wait_for_data)):
        return 0.0, None
    if explore.reward_free:
        return explore.bonus, None
    telling, steps = sum(info.telling for info in infos), sum(info.rows - 1 for info in infos)
    enough = min(max(1.0, _ENOUGH_TO_FOLLOW * steps), _ENOUGH_TO_FIND)
    idle = [info.idle_reward for info in infos]
    # A reward for staying alive never changes, and then nothing is amiss.
    least = None if None in idle else min((x for x in idle if x is not None), default=None)
    return explore.bonus * max(0, 1 - telling / enough), least


def pessimism(infos: Sequence[EpisodeInfo]) -> float:
    """The share of episodes that terminate, by which Q leans to the lower of its two values.

    Where an overrated move ends the episode, Q goes on expecting to recover, and its error grows.
    Elsewhere the policy tries the move and learns better, so optimism is how it explores.
    """
    return sum(info.terminal for info in infos) / max(1, len(infos))


def earned_rows(infos: Sequence[EpisodeInfo]) -> float:
    """How many rows of a run's own episodes, in order, may loosen its hold to demonstrations.

    Each counts by how many standard deviations its return is above that of the first episodes,
    and a worse one takes rows back. So a policy that strays and does worse is drawn in again.
    """
    if not infos:
        return 0.0
    scores = np.array([info.score or 0.0 for info in infos])
    gains = (scores - scores[:_COPYING_EPISODES].mean()) / (scores.std() if np.ptp(scores) else 1)
    earned = played = 0.0
    for info, gain in zip(infos, gains, strict=True):
        played += info.rows
        earned = min(played, max(0.0, earned + info.rows * (gain + _BENEFIT_OF_THE_DOUBT)))
    return earned


def compress(reward: np.ndarray, limit: float) -> np.ndarray:
    """Leaves rewards up to `limit` alone, and brings larger ones, in order, below twice that."""
    size = np.maximum(np.abs(reward), limit)
    return np.where(size > limit, np.sign(reward) * limit * (2 - limit / size), reward)


def warn(outliers: Sequence[EpisodeInfo], largest: float) -> None:
    worst = max(outliers, key=lambda info: info.largest_reward)
    logging.warning(
        "%s holds a reward of size %.4g, where nearly all episodes stay within %.4g. Such rewards "
        "count as at most %.4g while they are rare. If they are meant, set "
        "data.reward_outlier_ratio=0.",
        worst.path,
        worst.largest_reward,
        largest,
        2 * largest,
    )
