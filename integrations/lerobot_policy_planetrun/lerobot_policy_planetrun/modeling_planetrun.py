"""An export as a LeRobot policy.

It runs this package's own `policy.py`, because LeRobot lets no checkpoint bring code with it.
"""

import copy
import logging
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy

from lerobot_policy_planetrun.configuration_planetrun import NO_TRAINING, PlanetrunConfig
from lerobot_policy_planetrun.policy import Policy

# How LeRobot renames the keys of a Gymnasium env.
_FROM_GYM = {"agent_pos": "state", "pixels": "image"}


class PlanetrunPolicy(PreTrainedPolicy):
    """Each env of a batch has its own state, and all share one model."""

    config_class, name = PlanetrunConfig, "planetrun"

    def __init__(self, config: PlanetrunConfig, **_: Any) -> None:
        super().__init__(config)
        self._loaded = Policy(config.export)
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: PlanetrunConfig | None = None, **_: Any
    ) -> "PlanetrunPolicy":
        config = config or PlanetrunConfig()
        config.pretrained_path = Path(pretrained_name_or_path)
        return cls(config).eval()

    def reset(self) -> None:
        self._policies: list[Policy] = []
        self._steps, self._unfamiliar = 0, False

    drop_queued_actions = reset  # A chunk is part of the state.

    def select_action(self, batch: dict[str, Any], **_: Any) -> torch.Tensor:
        columns = {key: _column(batch, key) for key in self._loaded.keys}
        if not self._policies:
            count = len(next(iter(columns.values())))
            self._policies = [copy.copy(self._loaded) for _ in range(count)]
            tasks = np.broadcast_to(batch.get("task") or "", count).tolist()
            for policy, task in zip(self._policies, tasks, strict=True):
                policy.reset((task or None) if len(policy.tasks) > 1 else None)
        if self._steps % self._loaded.action_repeat == 0:
            self._actions = [
                np.ravel(policy.act({key: x[row] for key, x in columns.items()}))
                for row, policy in enumerate(self._policies)
            ]
            self._warn()
        self._steps += 1
        return torch.from_numpy(np.stack(self._actions))

    def predict_action_chunk(self, batch: dict[str, Any], **_: Any) -> torch.Tensor:
        """One action, since the policy must see every observation."""
        return self.select_action(batch)[:, None]

    def forward(self, batch: dict[str, Any]) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def _warn(self) -> None:
        unfamiliar = any((policy.uncertainty or 0) > 1 for policy in self._policies)
        if unfamiliar and not self._unfamiliar:
            logging.warning("An observation is unlike the training data. Check cameras and units.")
        self._unfamiliar = unfamiliar


def _column(batch: dict[str, Any], key: str) -> torch.Tensor:
    gym = _FROM_GYM.get(key, key.replace("pixels.", "images.", 1))
    for name in (f"observation.{key}", key, f"observation.{gym}"):
        if name in batch:
            return batch[name]
    given = sorted(name for name in batch if name.startswith("observation"))
    raise ValueError(
        f"The policy needs observation.{key}, but is given {given}. Use --rename_map to rename one."
    )
