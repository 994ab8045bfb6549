"""Finds episodes that are copies, that hold freak rewards, or whose actions are a row off."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun.config.settings import DataSettings
from planetrun.data import rewards
from planetrun.data.episode import EpisodeInfo
from planetrun.data.findings import alignment
from planetrun.data.findings.finding import FEWEST_COLLECTED_ROWS, Finding, listed
from planetrun.specs import Episode, Spec

_PIECES = 16
_ROWS_AN_EPISODE, _MOST_ROWS, _MOST_COLUMNS, _MOST_CAMERAS = 500, 4000, 256, 2


class Copies:
    """Compares observations and actions, so that other rewards or seeds do not hide a copy."""

    def __init__(self, spec: Spec) -> None:
        self._keys = ["action", *spec.observations]
        self._first: dict[bytes, str] = {}
        self._copies: list[str] = []

    def add(self, name: str, episode: Episode) -> None:
        digest = hashlib.sha256()
        for key in self._keys:
            digest.update(episode[key].tobytes())
        if (first := self._first.setdefault(digest.digest(), name)) != name:
            self._copies.append(f"{name} = {first}")

    def findings(self) -> Iterator[Finding]:
        if self._copies:
            yield Finding(
                "duplicated_episodes",
                None,
                f"Some episodes duplicate others: {listed(self._copies)}. They add nothing, and "
                "outweigh the rest. Delete the copies.",
            )


class Rewards:
    """Applies training's rule for outliers: to episodes or, if they are few, to pieces of them."""

    def __init__(self) -> None:
        self._episodes: list[EpisodeInfo] = []
        self._pieces: list[EpisodeInfo] = []

    def add(self, name: str, episode: Episode) -> None:
        def info(reward: np.ndarray) -> EpisodeInfo:
            largest, nothing = float(np.abs(reward).max(initial=0)), np.empty(0)
            return EpisodeInfo(
                Path(name), len(reward), {}, None, None, largest, nothing, nothing, {}
            )

        if "reward" in episode and episode["reward"].any():
            self._episodes.append(info(episode["reward"]))
            if len(self._episodes) < rewards.FEWEST_EPISODES:
                self._pieces += map(info, np.array_split(episode["reward"], _PIECES))

    def findings(self) -> Iterator[Finding]:
        infos = self._pieces if len(self._episodes) < rewards.FEWEST_EPISODES else self._episodes
        usual, outliers = rewards.usual_largest(infos, DataSettings().reward_outlier_ratio)
        if outliers:
            yield Finding(
                "reward_outliers",
                "reward",
                f"Rewards have outliers (in {listed(sorted({i.path.name for i in outliers}))}): "
                f"up to {max(i.largest_reward for i in outliers):.4g} in size, where the others "
                f"stay within {usual:.4g}. Check for a glitch, or a code for a missing value.",
            )


class Alignment:
    """Judges the first few thousand rows, by the vectors if there are any, or else the frames."""

    def __init__(self, spec: Spec, collected: bool) -> None:
        self._spec, self._collected, self._rows = spec, collected, 0
        self._stretches: list[alignment.Stretch] = []

    def add(self, name: str, episode: Episode) -> None:
        if self._rows >= _MOST_ROWS:
            return
        start = slice(_ROWS_AN_EPISODE)
        action = episode["action"][start]
        parts = [episode[key][start].reshape(len(action), -1) for key in self._spec.keys("vector")]
        cameras = [] if parts else self._spec.keys("image")[:_MOST_CAMERAS]
        features = np.hstack(parts + [alignment.motion(episode[key][start]) for key in cameras])
        stride = -(-features.shape[1] // _MOST_COLUMNS)
        stretch = features[:, ::stride].copy(), action.reshape(len(action), -1)
        self._stretches.append(alignment.Stretch(*stretch))
        self._rows += len(action)

    def findings(self) -> Iterator[Finding]:
        if self._collected and self._rows < FEWEST_COLLECTED_ROWS:
            return
        if offset := alignment.offset(self._stretches):
            other, when = ("previous", "late") if offset > 0 else ("next", "early")
            advice = "Import the logs again with another --alignment."
            if self._collected:
                advice = "Check whether the env delays its actions or its observations."
            yield Finding(
                "misaligned_actions",
                "action",
                f"Actions explain the {other} transition better than their own, so they are likely "
                f"misaligned, a step {when}: row t should hold the action that led to it. {advice}",
                grave=not self._collected,
            )
