"""What is remembered of each new episode, whose arrays wait on disk until the checks pass."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from planetrun.actions import ActionSpec
from planetrun.data import agreement
from planetrun.data.episode import EpisodeInfo
from planetrun.data.importers.check import origins


class Staged(NamedTuple):
    info: EpisodeInfo  # Its path says where the episode came from.
    digest: str
    labels: str
    action: ActionSpec | None
    file: Path
    origin: origins.Origin
    spreads: agreement.Spreads
    seen: np.ndarray  # As `digests.seen`.
    whole: np.ndarray  # As `digests.whole`.

    @property
    def identity(self) -> tuple[str | None, str]:
        return self.digest, self.labels
