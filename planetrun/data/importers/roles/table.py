"""A log's arrays by role, which is what the later steps work on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from planetrun import images
from planetrun.data.importers import arrays
from planetrun.data.importers.reader import Array


class Field(NamedTuple):
    theirs: str  # The file's own name, as --key takes it.
    array: Array
    chosen: bool = False  # Whether --key gave it its role.
    columns: tuple[str, ...] = ()  # Their names, if those are known.

    @property
    def rows(self) -> int:
        return int(self.array.shape[0])


@dataclasses.dataclass
class Table:
    """A log's arrays by our names."""

    where: str
    steps: dict[str, Field] = dataclasses.field(default_factory=dict)  # Action and reward.
    flags: dict[str, Field] = dataclasses.field(default_factory=dict)
    observations: dict[str, Field] = dataclasses.field(default_factory=dict)
    next_observations: dict[str, Field] = dataclasses.field(default_factory=dict)
    records: dict[str, Field] = dataclasses.field(default_factory=dict)  # Kept as log_*.
    identifiers: dict[str, Field] = dataclasses.field(default_factory=dict)
    matrices: set[str] = dataclasses.field(default_factory=set)  # Shaped like images, but not.
    lengths: Field | None = None  # Of the episodes.
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # Their name, and why.
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def groups(self) -> tuple[dict[str, Field], ...]:
        return (
            *(self.observations, self.next_observations, self.steps),
            *(self.flags, self.identifiers, self.records),
        )

    @property
    def action_rows(self) -> int:
        return self.steps["action"].rows

    @property
    def observation_rows(self) -> int:
        return next(iter(self.observations.values())).rows

    def flag(self, key: str) -> np.ndarray:
        """One of `flags` as bool `[rows]`."""
        return arrays.flags(self.where, self.flags[key].theirs, self.flags[key].array)

    def is_image(self, key: str) -> bool:
        shape = self.observations[key].array.shape[1:]
        return key not in self.matrices and images.layout(shape) is not None
